"""Checks a Word or Excel file, which is a zip archive, before a library unpacks it."""

from __future__ import annotations

import io
import zipfile
import zlib

from workers.documents.decoding import Unreadable

MAX_UNPACKED_BYTES = 500_000_000
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # holds both encrypted documents and the formats of before 2007


def check_archive(data: bytes, name: str) -> None:
    """Raise Unreadable if the file is encrypted, broken, or too large once unpacked."""
    if data.startswith(_COMPOUND_FILE):
        raise Unreadable(f"{name} is encrypted, or in an old Office format. Save it again, with no password")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise Unreadable(f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**6} MB")
            # The checksums also catch a part that is larger than it claims.
            if part := archive.testzip():
                raise Unreadable(f"{name} is broken: {part} is damaged")
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
        raise Unreadable(f"{name} is broken, or is not what its name says: {error}") from None
