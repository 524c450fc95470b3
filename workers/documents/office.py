"""Reads an office file by what it holds, since its name is often wrong. anydoc reads what no module here does."""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterator

import anydoc

from workers.documents.archives import Archive
from workers.documents.blocks import markdown
from workers.documents.decoding import Unreadable, decode, encrypted
from workers.documents.extraction import COMPOUND_FILE
from workers.documents.old_office import with_styles
from workers.documents.open_document import open_document_text

_OWN_READERS = {"docx": "word", "pptx": "slides", "xlsx": "sheet_text", "ods": "sheet_text"}
_OLD = ("doc", "ppt", "rtf")
_EXPORTS = (".doc", ".xls", ".rtf")  # names that programs also give to HTML and plain text


def read(data: bytes, name: str) -> Iterator[str]:
    if name.lower().endswith(_EXPORTS) and not data.lstrip().startswith((COMPOUND_FILE, b"PK", b"{\\rtf")):
        return _export(data, name)
    check_container(data, name)
    kind = anydoc.format_from_bytes(data)
    if kind in _OWN_READERS and not name.lower().endswith(".xlsb"):  # whose number formats only anydoc reads
        return _read_with(_OWN_READERS[kind], data, name)
    if kind is None and "__properties_version1.0".encode("utf-16-le") in data:
        return _read_with("mail", data, name)
    if kind in (None, "pdf"):
        raise Unreadable(f"{name} is broken, or is no kind of document that can be read")
    if kind in ("odt", "odp"):
        text = open_document_text(data, name)
    else:
        text = with_styles(data, name, kind) if kind in _OLD else markdown(data, name)
    if not re.sub(r"\[Picture, not shown\]|\s", "", text):
        raise Unreadable(f"{name} has no text. If it holds scans, save it as a PDF")
    return iter([text])


def check_container(data: bytes, name: str) -> None:
    """Raise Unreadable if the file is encrypted, or is no office file at all."""
    if not data.lstrip().startswith((COMPOUND_FILE, b"{\\rtf")):
        archive = Archive(data, name)
        if "META-INF/manifest.xml" in archive.zip.namelist() and b"encryption-data" in archive.zip.read(
            "META-INF/manifest.xml"
        ):
            raise encrypted(name)
    elif "EncryptedPackage".encode("utf-16-le") in data or (name[-1:] in "xX" and not anydoc.format_from_bytes(data)):
        raise encrypted(name)


def _read_with(reader: str, data: bytes, name: str) -> Iterator[str]:
    yield from importlib.import_module(f"workers.documents.{reader}").read(data, name)


def _export(data: bytes, name: str) -> Iterator[str]:
    text = decode(data, name)
    if re.search(r"(?im)^MIME-Version:", text[:1000]):
        return _read_with("mail", data, name)
    return _read_with("web_page", data, name) if re.search(r"(?i)<(html|table)\b", text[:2000]) else iter([text])
