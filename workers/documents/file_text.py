"""Gives the text of any file that a task or a worker names."""

from __future__ import annotations

import os
from itertools import takewhile
from pathlib import Path

from workers.documents.decoding import Warn, decode
from workers.documents.extraction import document_text, is_document

_HTML = (".html", ".htm", ".xhtml")
_SIGNS_OF_CODE = ".git .hg .svn .jj package.json pyproject.toml setup.py manage.py go.mod Cargo.toml pom.xml Gemfile"


def is_saved_page(path: Path) -> bool:
    """Whether a file is HTML that is there to be read. In a code repository, HTML is source."""
    if path.suffix.lower() not in _HTML:
        return False
    home = Path(os.path.expanduser("~"))  # which may be a repository of settings
    folders = takewhile(lambda folder: folder != home, Path(os.path.abspath(path)).parents)
    return not any(os.path.lexists(folder / sign) for folder in folders for sign in _SIGNS_OF_CODE.split())


def file_text(
    data: bytes, name: str, encoding: str | None = None, warn: Warn | None = None, *, is_page: bool = False
) -> str:
    """Return the text of a text file, a document or a saved page. Blocks, and raises Unreadable."""
    if is_document(name, data):
        return document_text(data, name)
    return document_text(data, name, "web_page", (encoding,)) if is_page else decode(data, name, encoding, warn)
