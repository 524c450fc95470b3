"""The process in which documents are parsed, so that one that hangs, crashes or swells ends only this process.

It reads pickled requests from stdin until that closes, and answers each with a line of JSON.
"""

from __future__ import annotations

import importlib
import json
import os
import pickle
import resource
import signal
from contextlib import suppress

from workers.documents.decoding import Unreadable

MAX_TEXT_CHARS = 32_000_000
_MAX_MEMORY_BYTES = 2 * 1024**3


def _extract(reader: str, data: bytes, name: str, options: tuple[object, ...]) -> str:
    parts, size = [], 0
    for part in importlib.import_module(f"workers.documents.{reader}").read(data, name, *options):
        parts.append(part)
        size += len(part)
        if size > MAX_TEXT_CHARS:
            raise Unreadable(f"{name} has more text than the limit of {MAX_TEXT_CHARS:,} characters")
    return "\n".join(parts) + "\n"


def main() -> None:
    with suppress(OSError, ValueError):  # macOS has no such limit, and a lower one may be in force
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints is no answer
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        reader, data, name, options, seconds = pickle.load(requests)
        signal.setitimer(signal.ITIMER_REAL, seconds)  # with no handler, so it ends native code too
        try:
            answer = {"text": _extract(reader, data, name, options)}
        except Unreadable as error:
            answer = {"problem": str(error)}
        except MemoryError:
            answer = {"problem": f"{name} takes too much memory to read"}
        except Exception as error:
            answer = {"problem": f"{name} is broken, or is not what its name says: {str(error)[:200].rstrip('.')}"}
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(answer), file=answers, flush=True)
