"""Starts and stops the embedded model's server."""

from __future__ import annotations

import json
import secrets
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO

import trio

from budgets.errors import ConfigError
from workers.models.base import Model
from workers.models.local.weights import gguf_path


@asynccontextmanager
async def serve(model: Model, notify: Callable[[str], None]) -> AsyncIterator[tuple[str, str]]:
    """Serve the model on loopback, fetching it first if need be. Yields the base URL and the API key."""
    path = await trio.to_thread.run_sync(
        gguf_path, model, lambda text: trio.from_thread.run_sync(notify, text), abandon_on_cancel=True
    )
    key = secrets.token_urlsafe(24)
    with tempfile.TemporaryFile() as log:
        process = await trio.lowlevel.open_process(
            [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C is for the run, which lets the calls in flight settle
        )
        assert process.stdin and process.stdout
        async with process.stdin, process.stdout:
            try:
                settings = {"path": str(path), "context_window": model.context_window, "api_key": key}
                with suppress(trio.BrokenResourceError):  # it has died already, and its log says why
                    await process.stdin.send_all(json.dumps(settings).encode() + b"\n")
                address = bytes(await process.stdout.receive_some()).decode().strip()
                if not address:
                    raise ConfigError(
                        f"model.name: llama.cpp could not load {path}: {_first_error(log)}. "
                        "Check that it is a whole GGUF file, and that it fits in memory at this context_window."
                    )
                yield f"{address}/v1", key
            finally:
                process.kill()  # it has nothing to save
                with trio.CancelScope(shield=True):
                    await process.wait()


def _first_error(log: IO[bytes]) -> str:
    log.seek(0)
    lines = log.read().decode(errors="replace").strip().splitlines() or ["it stopped without a message"]
    line = lines[-1] if lines[0].startswith("Traceback") else lines[0]
    return line.rpartition(" E ")[2].strip(" .")[:300]
