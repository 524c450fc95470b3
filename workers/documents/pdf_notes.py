"""What a PDF's page shows beside its text: comments, what was struck out, and what was filled in."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator

from liteparse import ParsedPage
from liteparse.types import AnnotationRect, FormField, WordBox

from workers.documents.notation import tick_box

_NO_COMMENT = ("link", "popup", "widget")
_STRIKE_HEIGHT = (0.4, 0.68)  # of a word's box, from its top. An underline is lower


def page_notes(page: ParsedPage, text: str) -> Iterator[str]:
    """Yield a line for each. `text` is the page's own, which has some of the fields' values already."""
    words = sorted((word for item in page.text_items if not item.rotation for word in item.words), key=_middle)
    for field in page.form_fields or ():
        if value := _filled_in(field, text):
            yield _note(f"Field {field.alternate_name or field.name}", value)
    for note in page.annotations or ():
        marked = " ".join(word.text for area in note.quadpoint_rects for word in _inside(area, words))
        if note.subtype == "strikeout" and marked:
            yield _note("Struck out", marked)
        if note.subtype == "fileattachment":
            yield _note("Attachment, not read", note.contents or "a file")
        elif note.contents and note.subtype not in _NO_COMMENT:
            by, on = f" by {note.title}" if note.title else "", f' on "{marked}"' if marked else ""
            yield _note(f"Comment{by}{on}", note.contents)
    yield from dict.fromkeys(_note("Struck out", struck) for struck in _lined_through(page, words))


def _note(label: str, text: str) -> str:
    return " ".join(f"[{label}: {text}]".split())


def _filled_in(field: FormField, text: str) -> str:
    if field.type == "checkbox":
        return tick_box(bool(field.checked))
    if field.type == "radio":
        return f"☒ {field.export_value or field.value}" if field.checked else ""
    value = ", ".join(field.selected_options).strip() or (field.value or "").strip()
    return "" if len(value) > 20 and value in text else value  # a short one could be there by chance


def _lined_through(page: ParsedPage, words: list[WordBox]) -> Iterator[str]:
    """The words under each line that was drawn through them and no further, as a rule or a chart's grid would be."""
    for line in page.vector_graphics.lines if page.vector_graphics else ():
        left, right = sorted((line.x1, line.x2))
        if abs(line.y1 - line.y2) > 0.5 or (line.stroke_width or 0) > 2:
            continue
        near = _inside(AnnotationRect(left, line.y1 - 8, right - left, 16), words)
        struck = [w for w in near if _STRIKE_HEIGHT[0] * w.height < line.y1 - w.y < _STRIKE_HEIGHT[1] * w.height]
        if struck:
            first, last = struck[0], struck[-1]
            if max(abs(left - first.x), abs(right - last.x - last.width)) < first.height / 2:
                yield " ".join(word.text for word in struck)


def _inside(area: AnnotationRect, words: list[WordBox]) -> list[WordBox]:
    """The words whose middles are in the area, from left to right."""
    level = words[bisect(words, area.y, key=_middle) : bisect(words, area.y + area.height, key=_middle)]
    return sorted((w for w in level if 0 < w.x + w.width / 2 - area.x < area.width), key=lambda word: word.x)


def _middle(word: WordBox) -> float:
    return word.y + word.height / 2
