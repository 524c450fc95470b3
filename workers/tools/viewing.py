"""Shows images and pages to a model that can see, and keeps a record of those that it could not be shown."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import trio

from workers.documents.extraction import MAX_DOCUMENT_BYTES
from workers.documents.images import is_image, page_pictures
from workers.models.base import Model
from workers.models.messages import Picture
from workers.models.sight import MOST_PICTURE_BYTES
from workers.tools.base import ToolError
from workers.tools.lookup import find
from workers.tools.scope import ToolScope
from workers.tools.workspace import as_tool_errors

TOO_MANY = "One request cannot carry so many pictures. Give an intent fewer pages, or have it use read_file."
_LARGEST_PICTURE = 1_400_000  # bytes


class UnreadPage(NamedTuple):
    """A page that needs a picture, and has none."""

    path: str
    page: int
    why: str


@dataclass(slots=True)
class Viewer:
    """Gathers the pictures of one message."""

    model: Model | None
    room: int = MOST_PICTURE_BYTES  # that is left
    expected: int = 1  # the pictures that are to share the room
    pictures: list[Picture] = field(default_factory=list)
    unread: list[UnreadPage] = field(default_factory=list)

    @property
    def sees(self) -> bool:
        return bool(self.model and self.model.sight)

    async def look(self, scope: ToolScope, path: str, pages: Sequence[int]) -> list[int]:
        """Add pictures of these pages, as far as it can, and return the pages that got one."""
        before, why = len(self.pictures), TOO_MANY if self.sees else why_blind(self.model)
        if pages and self.sees and self.room > 0:
            try:
                with as_tool_errors(path):
                    await trio.to_thread.run_sync(self._render, scope, path, pages, abandon_on_cancel=True)
            except ToolError as error:
                why = scope.redact(str(error))
        count = len(self.pictures) - before
        self.unread += [UnreadPage(path, page, why) for page in pages[count:]]
        return list(pages[:count])

    def _render(self, scope: ToolScope, path: str, pages: Sequence[int]) -> None:
        sight = self.model and self.model.sight
        assert sight
        with scope.files.open(find(scope.files, path).parts) as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, MAX_DOCUMENT_BYTES) + 1)
        share = self.room * 3 // 4 // max(self.expected - len(self.pictures), len(pages))  # before base64
        pictures = page_pictures(data, path, pages, sight.side, sight.pixels, min(share, _LARGEST_PICTURE))
        for page, picture in zip(pages, pictures, strict=True):
            trio.from_thread.check_cancelled()
            self.room -= len(picture[1])
            if self.room < 0:
                return
            self.pictures.append(Picture(picture_label(path, page), *picture))


_viewer: ContextVar[Viewer] = ContextVar("viewer")


@contextmanager
def viewing(model: Model | None) -> Iterator[Viewer]:
    """Gather what the tool that runs in the block shows. Tools are shared by roles, whose models differ."""
    token = _viewer.set(viewer := Viewer(model))
    try:
        yield viewer
    finally:
        _viewer.reset(token)


def current_viewer() -> Viewer:
    return _viewer.get(None) or Viewer(None)


def why_blind(model: Model | None) -> str:
    return (
        f"{model.name if model else 'The model'} is not known to see scans or images. "
        "Use a model that is, or if this one can, give its `image_tokens`."
    )


def picture_label(path: str, page: int) -> str:
    return f"[Picture of {pages_of(path, [page])}]"


def pages_of(path: str, pages: Iterable[int]) -> str:
    """Such as "a.pdf, pages 2-4, 7". An image that is one page has only its name."""
    numbers = sorted(set(pages))
    if numbers == [1] and is_image(path) and not path.lower().endswith((".tif", ".tiff")):
        return path
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"{path}, page{'s' if numbers[1:] else ''} {spans}"


def list_pages(unread: Iterable[UnreadPage]) -> str:
    by_path: dict[str, list[int]] = {}
    for path, page, _ in unread:
        by_path.setdefault(path, []).append(page)
    return "; ".join(pages_of(path, pages) for path, pages in by_path.items())


def explain_unread(unread: Sequence[UnreadPage], longest: int = sys.maxsize) -> str:
    """For the user: the pages, in at most so many characters, and each cause."""
    pages = textwrap.shorten(list_pages(unread), longest)
    return " ".join([f"Not read: {pages}.", *dict.fromkeys(page.why for page in unread)])
