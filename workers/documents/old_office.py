"""Puts raised and lowered text back into what anydoc reads from a DOC, PPT or RTF file.

The file is read again with the characters of one style exchanged for others. Where the two texts differ, it applies.
"""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby
from operator import itemgetter

import olefile  # type: ignore[import-untyped]

from workers.documents.notation import Style
from workers.documents.styled_runs import Run, doc_runs, ppt_runs, rtf_runs

_STREAMS = {"doc": "WordDocument", "ppt": "PowerPoint Document"}
_PLAIN = b"0123456789+-=(),.abcdefghijklmnopqrstuvwxyABCDEFGHIJKLMNOPQRSTUVWXYZ"
_EXCHANGED = bytes.maketrans(_PLAIN + b"z", b"z" * len(_PLAIN) + b"y")  # which works in UTF-16 too
_STYLES_LOST = "[Raised and lowered characters are not all marked in this text, so 10⁶ may read as 106.]"


def with_styles(text: str, data: bytes, kind: str, convert: Callable[[bytes], str]) -> str:
    """`text` is what `convert` made of `data`."""
    lines, styles, are_lost = text.split("\n"), defaultdict[int, dict[int, Style]](dict), False
    for style, changed in _variants(data, kind):
        others = convert(changed).split("\n")
        are_lost |= len(others) != len(lines)
        for number, (line, other) in enumerate(zip(lines, others, strict=False) if len(others) == len(lines) else ()):
            if len(line) != len(other):
                are_lost = True
            elif line != other:
                styles[number] |= {at: style for at in range(len(line)) if line[at] != other[at]}
    for number, by_column in styles.items():
        characters = ((by_column.get(at, str), character) for at, character in enumerate(lines[number]))
        runs = groupby(characters, itemgetter(0))
        lines[number] = "".join(style("".join(map(itemgetter(1), run))) for style, run in runs)
    return "\n".join([_STYLES_LOST] * are_lost + lines)


def _variants(data: bytes, kind: str) -> Iterable[tuple[Style, bytes]]:
    """For each style that the file has, the file with that style's characters exchanged."""
    if kind == "rtf":
        yield from _exchanged(data, rtf_runs(data))
        return
    with olefile.OleFileIO(file := io.BytesIO(data)) as container:
        stream = container.openstream(_STREAMS[kind]).read()
        runs = doc_runs(stream, lambda name: container.openstream(name).read()) if kind == "doc" else ppt_runs(stream)
        for style, changed in _exchanged(stream, runs):
            container.write_stream(_STREAMS[kind], changed)
            yield style, file.getvalue()


def _exchanged(stream: bytes, runs: Iterable[Run]) -> list[tuple[Style, bytes]]:
    copies = defaultdict[Style, bytearray](lambda: bytearray(stream))
    for start, end, style in runs:
        copies[style][start:end] = stream[start:end].translate(_EXCHANGED)
    return [(style, bytes(copy)) for style, copy in copies.items()]
