"""Gives the text of any file that a task or a worker names."""

from __future__ import annotations

from workers.documents.decoding import Warn, decode
from workers.documents.extraction import document_text, is_document


def file_text(data: bytes, name: str, encoding: str | None = None, warn: Warn | None = None) -> str:
    """Return the text of a text file, or of a PDF, Word or Excel file. Blocks, and raises Unreadable."""
    return document_text(data, name) if is_document(name, data) else decode(data, name, encoding, warn)
