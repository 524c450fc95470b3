"""Reads an office file by what it holds, since its name is often wrong. anydoc reads what no module here does."""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterator
from functools import partial

import anydoc

from workers.documents.archives import Archive
from workers.documents.decoding import Unreadable, decode, encrypted
from workers.documents.extraction import COMPOUND_FILE
from workers.documents.notation import odf_position, styled
from workers.documents.old_office import with_styles

_OWN_READERS = {"docx": "word", "pptx": "slides", "xlsx": "sheet_text", "ods": "sheet_text"}
_OLD = ("doc", "ppt", "rtf")
_EXPORTS = (".doc", ".xls", ".rtf")  # names that programs also give to HTML and plain text
_ODF_SHIFT = re.compile(r'<style:style [^>]*?style:name="([^"]+)"[^>]*>\s*<[^>]*text-position="([^"]+)')
_ODF_SPAN = re.compile(r'(<text:span text:style-name="([^"]+)">)([^<]+)')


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
        data = Archive(data, name).rewritten(lambda _, xml: _odf_shifted(xml))
    if not (text := markdown(data, name)):
        raise Unreadable(f"{name} has no text. If it holds scans, save it as a PDF")
    return iter([with_styles(text, data, kind, partial(markdown, name=name)) if kind in _OLD else text])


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


def markdown(data: bytes, name: str) -> str:
    try:
        text = anydoc.to_markdown_bytes(data, ocr="reject")  # never "hosted", which uploads the file
    except anydoc.EncryptedError:
        raise encrypted(name) from None
    # Nothing renders this Markdown, and its escapes would hide words from a search.
    text = re.sub(r'<a id="[^"]*"></a>|\\([^\w\s|]|_|\n)', r"\1", text)
    return re.sub(r"\n\s*\n", "\n", text).strip()


def _read_with(reader: str, data: bytes, name: str) -> Iterator[str]:
    yield from importlib.import_module(f"workers.documents.{reader}").read(data, name)


def _export(data: bytes, name: str) -> Iterator[str]:
    text = decode(data, name)
    if re.search(r"(?im)^MIME-Version:", text[:1000]):
        return _read_with("mail", data, name)
    return _read_with("web_page", data, name) if re.search(r"(?i)<(html|table)\b", text[:2000]) else iter([text])


def _odf_shifted(xml: str) -> str:
    """anydoc drops raising and lowering, so it is put into the text beforehand."""
    positions = {style: odf_position(value) for style, value in _ODF_SHIFT.findall(xml)}
    return _ODF_SPAN.sub(lambda span: span[1] + styled(span[3], positions.get(span[2])), xml)
