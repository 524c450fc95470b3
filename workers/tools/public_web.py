"""What `http.hosts: ["*"]` allows: addresses on the public internet, reached with no proxy."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.request import getproxies

import trio

from budgets.errors import ConfigError
from workers.tools.base import ToolRefused

_PROXY_SCHEMES = ("http", "https", "all")
_GLOBAL_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some versions of Python call these global: protocol assignments, 6to4 relays, Azure's host agent, documentation.
_NOT_PUBLIC = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "3fff::/20")))


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(inner)
        if address not in _GLOBAL_IPV6:
            return False
    return address.is_global and not address.is_multicast and not any(address in each for each in _NOT_PUBLIC)


async def public_addresses(host: str) -> list[str]:
    """Resolve a host, and refuse it unless all its addresses are public. Connect to these, and not to the name."""
    found = await trio.socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not all(is_public(ip_address(address)) for address in addresses):
        raise ToolRefused(f"{host} is not allowed: its address is not on the public web.")
    return addresses


def refuse_proxy(env: Mapping[str, str]) -> None:
    """A proxy resolves the name itself, so the address that it reaches could not be checked."""
    named = [name for name, value in env.items() if value and name.lower() in {f"{s}_proxy" for s in _PROXY_SCHEMES}]
    named += (f"{scheme.upper()}_PROXY" for scheme in getproxies() if scheme in _PROXY_SCHEMES)
    if named:
        raise ConfigError(
            f'http.hosts has "*", but a proxy is set ({named[0]}), so the addresses reached could not be checked. '
            "List the hosts by name, or unset the proxy."
        )
