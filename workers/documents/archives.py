"""Opens an office file, which is a zip archive of XML parts."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable
from urllib.parse import unquote
from xml.etree import ElementTree

from workers.documents.decoding import Unreadable

MAX_UNPACKED_BYTES = 500_000_000
# A file that was saved as Strict Open XML differs in little but its namespaces.
_STRICT = re.compile(rb"http://purl\.oclc\.org/ooxml/(\w+)/")
_LINK_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


class Archive:
    """An office file's parts. Raises Unreadable if the file is broken, or too large once unpacked."""

    def __init__(self, data: bytes, name: str) -> None:
        try:
            self.zip = zipfile.ZipFile(io.BytesIO(data))
            if sum(part.file_size for part in self.zip.infolist()) > MAX_UNPACKED_BYTES:
                raise Unreadable(f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**6} MB")
            # The checksums also catch a part that is larger than it claims.
            if part := self.zip.testzip():
                raise Unreadable(f"{name} is broken: {part} is damaged")
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
            raise Unreadable(f"{name} is broken, or is not what its name says: {error}") from None
        self._names = {part.replace("\\", "/").lower(): part for part in self.zip.namelist()}

    @property
    def main_part(self) -> str:
        return next(iter(self.links("", "officeDocument").values()), "")

    def xml(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(_STRICT.sub(rb"http://schemas.openxmlformats.org/\1/2006/", self.zip.read(part)))

    def links(self, part: str, kind: str) -> dict[str, str]:
        """The parts of one kind that a part refers to, by the links' ids."""
        folder, file = posixpath.split(part)
        listing = self._names.get(posixpath.join(folder, "_rels", f"{file}.rels").lower())
        found = {}
        for link in self.xml(listing) if listing else ():
            target = posixpath.normpath(posixpath.join(folder, unquote(link.get("Target", "")))).lstrip("/").lower()
            if link.get("Type", "").endswith(f"/{kind}") and target in self._names:
                found[link.attrib["Id"]] = self._names[target]
        return found

    def linked(self, kind: str) -> list[ElementTree.Element]:
        """The content of the main part's parts of one kind."""
        return [self.xml(part) for part in self.links(self.main_part, kind).values()]

    def listed(self, tag: str, kind: str) -> list[tuple[ElementTree.Element, str]]:
        """The sheets or slides in the main part's order: each one's entry there, and its own part."""
        parts = self.links(self.main_part, kind)
        entries = self.xml(self.main_part).iterfind(f".//{{*}}{tag}")
        return [(entry, part) for entry in entries if (part := parts.get(entry.get(_LINK_ID, "")))]

    def rewritten(self, change: Callable[[str, str], str]) -> bytes:
        """A copy of the file, with `change` applied to each XML part's name and text, and with its pictures empty."""
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as copy:
            for part in self.zip.namelist():
                content = b"" if "/media/" in part else self.zip.read(part)
                if part.endswith(".xml"):
                    content = change(part, content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
                copy.writestr(part, content)
        return file.getvalue()
