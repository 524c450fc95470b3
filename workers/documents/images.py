"""Tells an image from other files, and gets pictures of images and PDF pages from the child process."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from workers.documents.extraction import document_text

_SUFFIXES = {".png", ".jpg", ".jpeg", ".gif", ".webp", ".tif", ".tiff", ".bmp", ".avif", ".heic", ".heif"}
_SIGNATURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*", re.DOTALL)
_PAGES_AT_ONCE = 4  # the child's time limit is for each request


def is_image(name: str, head: bytes = b"") -> bool:
    return os.path.splitext(name)[1].lower() in _SUFFIXES or bool(_SIGNATURE.match(head))


def image_text(data: bytes, name: str) -> str:
    """An image as a document, all of whose pages have to be seen. Blocks, and raises Unreadable."""
    return document_text(data, name, "rendering")


def page_pictures(data: bytes, name: str, pages: Sequence[int], *limits: int) -> Iterator[tuple[str, str]]:
    """Each page's media type and base64. `limits` are those of rendering.read. Blocks, and raises Unreadable."""
    for start in range(0, len(pages), _PAGES_AT_ONCE):
        options = (tuple(pages[start : start + _PAGES_AT_ONCE]), *limits)
        for line in document_text(data, name, "rendering", options).splitlines():
            media_type, _, encoded = line.partition(" ")
            yield media_type, encoded
