"""Opens a client for a model, with the key and the proxy that the environment gives it."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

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
