"""The rule is tried on addresses as values. Every connection here goes to a server of the test's own, on loopback."""

import socket
from ipaddress import ip_address

import pytest
import trio

from budgets.errors import ConfigError
from tests.support.loopback import Response, Server
from tests.support.tools import call
from workers.tools import public_web
from workers.tools.base import ToolRefused
from workers.tools.scope import ToolScope
from workers.tools.settings import HttpSettings

NOT_PUBLIC = """
0.0.0.0 10.0.0.1 100.64.0.1 127.0.0.1 127.9.9.9 169.254.1.1 172.16.0.1 192.0.0.100 192.0.2.1 192.168.1.1 198.18.0.1
224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 ::ffff:169.254.1.1 64:ff9b::10.0.0.1
64:ff9b:1::1 2002:a00:1:: 2001::1 2001:db8::1 fc00::1 fd00::1 fe80::1 fe80::1%eth0 fec0::1 ff02::1
"""


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def site():
    """Its port, and the path and Host of each request. /to/URL redirects there."""
    seen = []

    def page(path, headers, body):
        seen.append((path, headers["host"]))
        moved = path.startswith("/to/")
        return Response(302, b"", (("location", path[4:]),)) if moved else Response(200, b"A page.")

    with Server(page).running() as url:
        yield url.rpartition(":")[2], seen


def get(folder, url, *more_hosts, **fields):
    return call(ToolScope(folder, http=HttpSettings(hosts=["*", *more_hosts]), **fields), "http_get", url=url)


def test_which_addresses_are_public():
    assert [each for each in NOT_PUBLIC.split() if public_web.is_public(ip_address(each))] == []
    public = ["93.184.215.14", "172.32.0.1", "2606:2800::1", "::ffff:93.184.215.14", "64:ff9b::93.184.215.14"]
    assert all(public_web.is_public(ip_address(each)) for each in public)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "127.1", "[::ffff:127.0.0.1]"])
async def test_this_machine_is_refused_however_it_is_spelled(tmp_path, site, host):
    port, seen = site
    with pytest.raises(ToolRefused, match="not on the public web"):
        await get(tmp_path, f"http://{host}:{port}/")
    assert seen == []


async def test_a_host_listed_by_name_is_reached_and_its_redirect_is_checked(tmp_path, site):
    port, seen = site
    with pytest.raises(ToolRefused, match="not on the public web"):
        await get(tmp_path, f"http://127.0.0.1:{port}/to/http://localhost:{port}/", f"127.0.0.1:{port}")
    assert len(seen) == 1


async def test_the_address_that_was_checked_is_the_one_connected_to_at_each_redirect(tmp_path, site, monkeypatch):
    port, seen = site
    names = {"open.test": ["127.0.0.1"], "mixed.test": ["127.0.0.1", "127.0.0.2"]}
    looked_up, resolve = [], trio.socket.getaddrinfo

    async def getaddrinfo(host, *arguments, **options):
        if host == "127.0.0.1":
            return await resolve(host, *arguments, **options)
        looked_up.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, 0)) for address in names[host]]

    monkeypatch.setattr(trio.socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(public_web, "is_public", lambda address: str(address) == "127.0.0.1")
    assert (
        await get(tmp_path, f"http://open.test:{port}/to//b") == f"[Redirected to http://open.test:{port}/b]\nA page."
    )
    assert looked_up == ["open.test"] * 2 and seen[-1] == ("/b", f"open.test:{port}")
    with pytest.raises(ToolRefused, match=r"mixed\.test is not allowed"):
        await get(tmp_path, f"http://open.test:{port}/to/http://mixed.test:{port}/")
    assert len(seen) == 3


@pytest.mark.parametrize("name", ["HTTPS_PROXY", "http_proxy", "ALL_PROXY"])
async def test_it_is_refused_with_a_proxy(tmp_path, site, monkeypatch, name):
    port, seen = site
    url = f"http://127.0.0.1:{port}"
    with pytest.raises(ConfigError, match=name):
        await get(tmp_path, url, env={name: url})
    monkeypatch.setenv(name, url)
    with pytest.raises(ConfigError, match="a proxy is set"):
        await get(tmp_path, url)
    assert seen == []
