"""Gives a document's text. Each document is parsed once, in a child process, under limits."""

from __future__ import annotations

import atexit
import hashlib
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import zlib
from collections import OrderedDict
from contextlib import suppress

from workers.documents.decoding import Unreadable

ReaderOptions = tuple[object, ...]

MAX_DOCUMENT_BYTES = 200_000_000
MAX_SECONDS = 30.0
MAX_TABLE_SECONDS = 120.0  # for the rows of `for_each`, where no tool call is waiting
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # how encrypted office files begin, and those of before 2007
_CACHE_BYTES = 64_000_000  # compressed, so about 200 million characters
_CHILDREN = 2
_OFFICE = ".docx .docm .dotx .doc .odt .rtf .xlsx .xlsm .xlsb .xls .ods .pptx .pptm .ppsx .ppt .odp"
# Modules of this package, by the end of the name.
_READERS = {".pdf": "pdf", ".eml": "mail", ".mht": "mail", ".mhtml": "mail"} | dict.fromkeys(_OFFICE.split(), "office")
_START = "import sys; sys.path[:] = sys.argv[1:]; from workers.documents.child import main; main()"


def is_document(name: str, head: bytes = b"") -> bool:
    """Whether the name, or the first bytes, are those of a PDF, an office file or an e-mail."""
    return _reader(name, head) is not None


def document_text(data: bytes, name: str, reader: str | None = None, options: ReaderOptions = ()) -> str:
    """Return a document's text, with a mark at each page or sheet. Blocks, and raises Unreadable.

    `reader` names a module of this package, to use in place of the one for the document's kind.
    `options` are further arguments to its `read`.
    """
    if len(data) > MAX_DOCUMENT_BYTES:
        raise Unreadable(f"{name} is larger than the limit of {MAX_DOCUMENT_BYTES // 10**6} MB")
    answer = json.loads(_extractor.answer(data, name, reader or _reader(name, data), options))
    if "problem" in answer:
        raise Unreadable(answer["problem"])
    return str(answer["text"])


def _reader(name: str, head: bytes) -> str | None:
    suffix = os.path.splitext(name)[1].lower()
    if suffix == ".msg" and head.startswith(COMPOUND_FILE):  # source code has such names too
        return "office"
    return "pdf" if head.startswith(b"%PDF-") else _READERS.get(suffix)


class _Child:
    """One process that parses documents. It is started when it is needed, and again after it has died."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, data: bytes, name: str, reader: str | None, options: ReaderOptions) -> bytes:
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # away from the terminal and its Ctrl-C
            )
        process = self._process
        assert process.stdin and process.stdout
        answer, seconds = b"", MAX_TABLE_SECONDS if reader == "cells" else MAX_SECONDS
        try:
            with suppress(BrokenPipeError):
                pickle.dump((reader, data, name, options, seconds), process.stdin)
                process.stdin.flush()
                answer = process.stdout.readline()
        finally:
            if not answer.endswith(b"\n"):
                self.stop()
        if answer.endswith(b"\n"):
            return answer
        timed_out = process.returncode == -signal.SIGALRM
        cause = f"takes more than {seconds:g} s to read" if timed_out else "is broken, or too large to read"
        return json.dumps({"problem": f"{name} {cause}"}).encode()

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()


class _Extractor:
    """Hands documents to the children, and keeps the latest answers by the documents' content."""

    def __init__(self) -> None:
        self._children = [_Child() for _ in range(_CHILDREN)]
        self._answers: OrderedDict[tuple[bytes, str], bytes] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def answer(self, data: bytes, name: str, reader: str | None, options: ReaderOptions) -> bytes:
        digest = hashlib.sha256(data).digest()
        key = (digest, f"{reader}:{options}:{name}")
        if known := self._known(key):
            return known
        # The same document always goes to the same child, so a second reader waits for the first one's answer.
        child = self._children[digest[0] % _CHILDREN]
        with child.lock:
            if known := self._known(key):
                return known
            answer = child.ask(data, name, reader, options)
            self._keep(key, zlib.compress(answer, 1))
            return answer

    def _known(self, key: tuple[bytes, str]) -> bytes | None:
        with self._lock:
            if (packed := self._answers.get(key)) is None:
                return None
            self._answers.move_to_end(key)
        return zlib.decompress(packed)

    def _keep(self, key: tuple[bytes, str], packed: bytes) -> None:
        with self._lock:
            self._answers[key] = packed
            self._size += len(packed)
            while self._size > _CACHE_BYTES:
                self._size -= len(self._answers.popitem(last=False)[1])

    def stop(self) -> None:
        for child in self._children:
            child.stop()


_extractor = _Extractor()
atexit.register(_extractor.stop)
