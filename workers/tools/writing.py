"""write_file and edit_file."""

from __future__ import annotations

import codecs
import fcntl
import os
import re
import stat
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import trio

from workers.documents.decoding import Unreadable, detect_encoding
from workers.documents.extraction import is_document
from workers.models.messages import Json
from workers.tools.base import Effect, Tool, ToolError, ToolRefused, tool_spec
from workers.tools.lines import file_lines, until_cancelled
from workers.tools.reading import LINE_NUMBER
from workers.tools.scope import ToolScope
from workers.tools.versions import is_stale, note_written
from workers.tools.workspace import Parts, Workspace, as_tool_errors

_LARGEST_EDIT_BYTES = 32 * 1024 * 1024
_LOCK_TRIES, _LOCK_PAUSE_SECONDS = 1000, 0.005
_MARK = "\ufeff"
_thread_lock = threading.Lock()


def write_file(scope: ToolScope) -> Tool:
    spec = tool_spec("write_file", "Create or replace a file.", {"path": "string", "content": "string"})
    return Tool(spec, partial(_change, _write, scope), frozenset({Effect.WRITE}))


def edit_file(scope: ToolScope) -> Tool:
    description = "Replace exact text in a file. old must occur once, unless all is true."
    spec = tool_spec("edit_file", description, {"path": "string", "old": "string", "new": "string"}, {"all": "boolean"})
    return Tool(spec, partial(_change, _edit, scope), frozenset({Effect.READ, Effect.WRITE}))


async def _change(change: Callable[[ToolScope, Parts, Json], str], scope: ToolScope, arguments: Json) -> str:
    def job() -> str:
        with as_tool_errors(arguments["path"]), _one_change_at_a_time(scope.files):
            trio.from_thread.check_cancelled()
            return change(scope, scope.files.locate(arguments["path"], writing=True), arguments)

    return await trio.to_thread.run_sync(job)  # never abandoned, so no write lands after its call has ended


@contextmanager
def _one_change_at_a_time(files: Workspace) -> Iterator[None]:
    """Lock the workspace against this process's other workers, and those of a fleet's other processes."""
    with _thread_lock, files.folder(()) as root:
        # A command could hold the lock for ever, and some file systems have none, so it is not insisted on.
        for _ in range(_LOCK_TRIES):
            try:
                fcntl.flock(root, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                trio.from_thread.check_cancelled()
                time.sleep(_LOCK_PAUSE_SECONDS)
                continue
            except OSError:
                pass
            break
        yield


def _write(scope: ToolScope, parts: Parts, arguments: Json) -> str:
    path, content = arguments["path"], arguments["content"]
    if path.endswith("/"):
        raise ToolError("path must name a file. Its folders are created as needed.")
    with suppress(FileNotFoundError), scope.files.open(parts) as file:
        if is_document(path, file.read(8)):
            raise ToolRefused(f"{path} is a document, and text written over it would destroy it. Write another file.")
    if is_stale(scope.files, parts):
        raise ToolRefused(
            f"Not written: another worker or a command has changed {path} since you read it. "
            "Read it again from the start, and keep that change."
        )
    if _has_line_numbers(scope, parts, content):
        raise ToolRefused("Not written: content has read_file's line numbers, such as 5|. Leave them out.")
    data = _as_the_file_is_saved(scope, parts, content)
    _replace(scope.files, parts, data)
    note_written(scope.files, parts)
    return f"Wrote {len(data)} bytes."


def _as_the_file_is_saved(scope: ToolScope, parts: Parts, content: str) -> bytes:
    """The content in the encoding, and with the byte-order mark and line ends, of the text file that it replaces."""
    path = "/".join(parts)
    try:
        with scope.files.open(parts) as file:
            data = file.read(_LARGEST_EDIT_BYTES)
        encoding = _exact_encoding(scope, data, path) if data else "utf-8"
    except (FileNotFoundError, Unreadable):
        return content.encode()
    old = data.decode(encoding.removesuffix("-sig"), "replace")
    if old.startswith(_MARK):
        old, content = old[1:], _MARK + content.removeprefix(_MARK)
    if "\r" in old or "\n" in old:
        content = _with_line_ends_of(old, content)
    return _encoded(content, encoding.removesuffix("-sig"), "strict", path)


def _with_line_ends_of(old: str, new: str) -> str:
    """Where the old text mixes them, a line that is kept keeps its own."""
    usual, lines = _usual_line_end(old), new.replace("\r\n", "\n").split("\n")
    if old.count("\r\n") in (0, old.count("\n")):
        return usual.join(lines)
    ends: dict[str, deque[str]] = defaultdict(deque)
    for line in old.split("\n")[:-1]:
        ends[line.removesuffix("\r")].append("\r\n" if line.endswith("\r") else "\n")
    return "".join(line + (ends[line].popleft() if ends.get(line) else usual) for line in lines[:-1]) + lines[-1]


def _encoded(text: str, encoding: str, errors: str, path: str) -> bytes:
    try:
        return text.encode(encoding, errors)
    except UnicodeEncodeError as error:
        raise ToolError(f"{path} is in {encoding}, which cannot hold {text[error.start]!r}.") from None


def _has_line_numbers(scope: ToolScope, parts: Parts, content: str) -> bool:
    """Whether lines of the file that is being replaced were copied with the numbers that read_file put on them."""
    if not LINE_NUMBER.search(content):
        return False
    with suppress(OSError, Unreadable), scope.files.open(parts) as file:
        lines = until_cancelled(file_lines(scope, file, "/".join(parts)).lines)
        new = set(content.splitlines())
        return any(f"{number}|{line}".rstrip("\n") in new for number, line in enumerate(lines, 1))
    return False


def _edit(scope: ToolScope, parts: Parts, arguments: Json) -> str:
    path = arguments["path"]
    old, new = (arguments[key].replace("\r\n", "\n") for key in ("old", "new"))
    if not old:
        raise ToolError("old is empty. Give the text to replace.")
    with scope.files.open(parts) as file:
        if os.fstat(file.fileno()).st_size > _LARGEST_EDIT_BYTES:
            raise ToolRefused(f"{path} is too large to edit.")
        data = file.read()
    if is_document(path, data):
        raise ToolRefused(f"{path} is a document, which can be read but not edited.")
    # Decoded without loss, so that stray bytes and mixed line ends outside the edit stay as they are.
    encoding = _exact_encoding(scope, data, path)
    errors = "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    text = data.decode(encoding, errors)
    newline = _usual_line_end(text)
    pattern = r"(?:\r\n|\n|\r(?!\n))".join(map(re.escape, old.split("\n")))
    text, count = re.subn(pattern, lambda _: new.replace("\n", newline), text)
    if not count:
        how = "without the line numbers, such as 5|" if LINE_NUMBER.search(old) else "exactly"
        raise ToolError(f"old does not occur in {path}. Read the file and copy the text {how}.")
    if count > 1 and not arguments.get("all"):
        raise ToolError(f"old occurs {count} times in {path}. Include more of the text around it, or set all.")
    data = _encoded(text, encoding, errors, path)
    # An edit keeps what others have changed, so it goes through. But the worker has still not seen their changes.
    stale = is_stale(scope.files, parts)
    _replace(scope.files, parts, data)
    done = f"Replaced {count} occurrence{'s' if count > 1 else ''}."
    if stale:
        return f"{done} The file also has changes that you have not read."
    note_written(scope.files, parts)
    return done


def _exact_encoding(scope: ToolScope, data: bytes, path: str) -> str:
    """The file's codec, in the form that keeps a byte-order mark as a character, and so keeps the byte order."""
    encoding = detect_encoding(data, path, scope.encoding, scope.warn_once)
    if encoding in ("utf-16", "utf-32"):
        return f"{encoding}-le" if data.startswith(codecs.BOM_UTF16_LE) else f"{encoding}-be"
    return encoding


def _usual_line_end(text: str) -> str:
    lf, cr, crlf = map(text.count, ("\n", "\r", "\r\n"))
    return "\r\n" if crlf * 2 > lf else "\r" if cr and not lf else "\n"


def _replace(files: Workspace, parts: Parts, data: bytes) -> None:
    """Replace a file atomically: readers see the old one or the new one, even after a crash."""
    with files.folder(parts[:-1], create=True) as folder:
        try:
            before = files.inspect(parts, folder)
        except FileNotFoundError:
            before = None
        if before and not before.st_mode & 0o222:
            raise ToolRefused(f"{'/'.join(parts)} is read-only.")
        draft = f".orchestrate-{os.urandom(8).hex()}.tmp"
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        try:
            with open(descriptor, "wb") as file:
                if before:
                    with suppress(OSError):  # only root may give a file away
                        os.fchown(descriptor, before.st_uid, before.st_gid)
                    os.fchmod(descriptor, stat.S_IMODE(before.st_mode))
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, parts[-1], src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)
            raise
