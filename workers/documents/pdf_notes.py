"""What a PDF's page shows beside its text: comments, what was filled in, and where it was struck out."""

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
    words = _words(page)
    for field in page.form_fields or ():
        if value := _filled_in(field, text):
            yield _note(f"Field {field.alternate_name or field.name}", value)
    for note in page.annotations or ():
        marked = " ".join(word.text for area in note.quadpoint_rects for word in _inside(area, words))
        if note.subtype == "fileattachment":
            yield _note("Attachment, not read", note.contents or "a file")
        elif note.contents and note.subtype not in _NO_COMMENT:
            by, on = f" by {note.title}" if note.title else "", f' on "{marked}"' if marked else ""
            yield _note(f"Comment{by}{on}", note.contents)


def struck_areas(page: ParsedPage) -> Iterator[AnnotationRect]:
    for note in page.annotations or ():
        yield from note.quadpoint_rects if note.subtype == "strikeout" else ()
    yield from _lined_through(page, _words(page))


def _words(page: ParsedPage) -> list[WordBox]:
    return sorted((word for item in page.text_items if not item.rotation for word in item.words), key=_middle)


def _note(label: str, text: str) -> str:
    return " ".join(f"[{label}: {text}]".split())


def _filled_in(field: FormField, text: str) -> str:
    if field.type == "checkbox":
        return tick_box(bool(field.checked))
    if field.type == "radio":
        return f"☒ {field.export_value or field.value}" if field.checked else ""
    value = ", ".join(field.selected_options).strip() or (field.value or "").strip()
    return "" if len(value) > 20 and value in text else value  # a short one could be there by chance


def _lined_through(page: ParsedPage, words: list[WordBox]) -> Iterator[AnnotationRect]:
    """Each line that was drawn through words and no further, as a rule or a chart's grid would be."""
    for line in page.vector_graphics.lines if page.vector_graphics else ():
        left, right = sorted((line.x1, line.x2))
        if abs(line.y1 - line.y2) > 0.5 or (line.stroke_width or 0) > 2:
            continue
        near = words[bisect(words, line.y1 - 8, key=_middle) : bisect(words, line.y1 + 8, key=_middle)]
        level = (w for w in near if _STRIKE_HEIGHT[0] * w.height < line.y1 - w.y < _STRIKE_HEIGHT[1] * w.height)
        if struck := sorted((w for w in level if w.x < right and w.x + w.width > left), key=lambda word: word.x):
            first, last, size = struck[0], struck[-1], struck[0].height
            if first.x - size / 2 < left < right - size / 4 and right < last.x + last.width + size / 2:
                yield AnnotationRect(left, line.y1 - size / 5, right - left, 2 * size / 5)  # which a fraction is not in


def _inside(area: AnnotationRect, words: list[WordBox]) -> list[WordBox]:
    """The words whose middles are in the area, from left to right."""
    level = words[bisect(words, area.y, key=_middle) : bisect(words, area.y + area.height, key=_middle)]
    return sorted((w for w in level if 0 < w.x + w.width / 2 - area.x < area.width), key=lambda word: word.x)


def _middle(word: WordBox) -> float:
    return word.y + word.height / 2
