"""Opens a client for a model, first starting the child process that serves a local one."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from workers.models.access import proxy_for, read_key
from workers.models.base import Client, Model


@asynccontextmanager
async def connect(model: Model, env: Mapping[str, str], notify: Callable[[str], None]) -> AsyncIterator[Client]:
    """Sends nothing by itself. Raises ConfigError for a key or a proxy that cannot be used."""
    from workers.models.client import HttpClient  # `check` has no use for it

    async with AsyncExitStack() as stack:
        key: str | None
        if model.provider == "local":
            from workers.models.local import serve

            base_url, key = await stack.enter_async_context(serve(model, notify))
            model = replace(model, base_url=base_url)
        else:
            key = read_key(model.api_key_env, env) if model.api_key_env else None
        client = HttpClient(model, key, proxy_for(model.base_url, env))
        stack.push_async_callback(client.aclose)
        yield client
