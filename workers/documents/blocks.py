"""The text of what anydoc has parsed. Its own Markdown hides merged cells, and splits words with marks for bold."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

import anydoc

from workers.documents.decoding import encrypted
from workers.documents.notation import MERGED_LEFT, MERGED_UP, in_cell, struck, tick_box
from workers.documents.word_numbering import written


def markdown(data: bytes, name: str) -> str:
    try:
        document = anydoc.to_document(data)  # which, unlike to_markdown, has no way to upload the file
    except anydoc.EncryptedError:
        raise encrypted(name) from None
    notes = (f"[^{note.id}] {' '.join(_lines(note.blocks))}" for note in document.notes)
    return "\n".join([*_lines(document.blocks), *notes])


def _lines(blocks: Iterable[anydoc.Block] | None) -> Iterator[str]:
    for block in blocks or ():
        if table := block.table:
            yield from _table(table)
        elif items := block.list:
            yield from _list(items)
        elif block.kind == "block_quote":
            yield from (f"> {line}" for line in _lines(block.blocks))
        elif text := (block.text or _inline(block.content)).strip():
            yield from filter(None, map(str.rstrip, f"{'#' * (block.level or 0)} {text}".lstrip().split("\n")))


def _table(table: anydoc.Table) -> Iterator[str]:
    width = max(map(len, grid := table.grid), default=0)
    for row in grid:
        if table.kind == "layout":
            yield from (line for slot in row if slot.cell for line in _lines(slot.cell.blocks))
            continue
        cells = (
            " ".join(_lines(cell.blocks))
            if (cell := slot.cell)
            else MERGED_LEFT
            if slot.origin_col != at
            else MERGED_UP
            for at, slot in enumerate(row)
        )
        yield "| " + " | ".join(map(in_cell, cells)) + " |" + "  |" * (width - len(row))


def _list(items: anydoc.List) -> Iterator[str]:
    form = re.sub("_(.)", lambda letter: letter[1].upper(), items.marker).replace("Alpha", "Letter")
    for number, item in enumerate(items.items, items.start):
        label = item.marker_label or ("-" if form == "bullet" else f"{written(number, form)}.")
        yield from (f"{' ' if at else label} {line}" for at, line in enumerate(_lines(item.blocks)))


def _inline(parts: Iterable[anydoc.Inline] | None) -> str:
    runs = groupby(parts or (), lambda part: bool((style := part.style) and style.strike))
    return "".join((struck if is_struck else str)("".join(map(_part, run))) for is_struck, run in runs)


def _part(part: anydoc.Inline) -> str:
    match part.kind:
        case "link":
            text, target = _inline(part.content), part.target
            return f"[{text}]({target.value})" if target and target.kind != "anchor" and target.value != text else text
        case "image":
            return " ".join(f"[Picture, not shown{f': {part.alt}' if part.alt else ''}]".split())
        case "note_ref":
            return f"[^{part.note_id}]"
        case "line_break":
            return "\n"
        case "math":
            return f"${part.text}$"
        case "checkbox":
            return tick_box(bool(part.checked))
    return part.text or ""
