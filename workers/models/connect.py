"""Opens a client for a model, with the key and the proxy that the environment gives it."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from budgets.errors import ConfigError
from workers.models.base import ForwardingClient, Model
from workers.models.extras import header_secrets


@asynccontextmanager
async def connect(
    model: Model, env: Mapping[str, str], notify: Callable[[str], None]
) -> AsyncIterator[ForwardingClient]:
    """Open a client, first starting a local model's server. Raises ConfigError for an unusable key or proxy."""
    from workers.models.client import HttpClient  # imported late, since `orchestrate check` never needs it

    async with AsyncExitStack() as stack:
        key: str | None
        if model.provider == "local":
            from workers.models.local import serve

            base_url, key = await stack.enter_async_context(serve(model, notify))
            model = replace(model, base_url=base_url)
        else:
            key = read_key(model.api_key_env, env) if model.api_key_env else None
        client = HttpClient(model, key, env, notify)
        stack.push_async_callback(client.aclose)
        yield client


def model_secrets(models: Iterable[Model], env: Mapping[str, str]) -> set[str]:
    """The keys and secret header values of these models and their fallbacks."""
    chain = [model for first in models for model in first.chain]
    keys = {env.get(model.api_key_env or "", "").strip() for model in chain}
    return keys.union(*(header_secrets(model.headers, env) for model in chain)) - {""}


def read_key(variable: str, env: Mapping[str, str]) -> str:
    key = env.get(variable, "").strip()
    if not key:
        raise ConfigError(
            f"model: the environment variable {variable} is not set. "
            "Set it to the provider's API key, or name another variable with api_key_env."
        )
    if not re.fullmatch(r"[ -~]+", key):
        raise ConfigError(f"model: {variable} holds a line break or another character that no key has. Set it again.")
    return key


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return (env.get(name) or env.get(name.upper()) or "").strip()

    parts = urlsplit(url)
    proxy = setting(f"{parts.scheme}_proxy") or setting("all_proxy")
    exempt = setting("no_proxy").lower().replace(",", " ").split()
    if not proxy or is_loopback(url) or any(_covers(rule, parts.hostname or "", parts.netloc) for rule in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(rule: str, host: str, host_and_port: str) -> bool:
    try:
        return ip_address(host) in ip_network(rule, strict=False)
    except ValueError:
        domain = rule.lstrip("*.")
        return rule == "*" or any(f".{name}".endswith(f".{domain}") for name in (host, host_and_port.lower()))
