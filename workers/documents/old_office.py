"""Puts back what anydoc drops from a DOC, PPT or RTF file.

A DOC or PPT is read again with the characters of one look exchanged for others. Where the two texts differ, it applies.
"""

from __future__ import annotations

import io
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby
from operator import itemgetter

import anydoc
import olefile  # type: ignore[import-untyped]

from workers.documents.blocks import markdown
from workers.documents.doc_runs import DocFile
from workers.documents.notation import LOOKS_LOST, Look
from workers.documents.ppt_runs import StyledRun, ppt_runs
from workers.documents.rtf import rtf_text

_STREAMS = {"doc": "WordDocument", "ppt": "PowerPoint Document"}
_PRINTED = re.compile(r"[^\s\x00-\x1f\x7f\xad\u200b-\u200f\ufeff\ud800-\udfff]")
_PPT_TABLE = re.compile(rb"\x22\xf1.{4}(?:.{6}){0,8}\x9f\x03", re.DOTALL)  # tableProperties, among a shape's options
_TABLES_LOST = "[Tables are given a cell to a line, without their empty cells, so a value's column is not certain.]"


def with_styles(data: bytes, name: str, kind: str) -> str:
    plain = markdown(data, name)  # first, so that its errors are the ones reported
    try:
        return rtf_text(data, name) if kind == "rtf" else _compound_text(data, name, kind)
    except (struct.error, LookupError, ValueError, OSError, anydoc.ConvertError):  # such as Word 95's layout
        return plain and f"{LOOKS_LOST}\n{plain}"


def _compound_text(data: bytes, name: str, kind: str) -> str:
    with olefile.OleFileIO(file := io.BytesIO(data)) as container:
        stream = container.openstream(_STREAMS[kind]).read()
        doc = DocFile(stream, lambda other: container.openstream(other).read()) if kind == "doc" else None

        def convert(changed: bytes) -> list[str]:
            container.write_stream(_STREAMS[kind], changed)
            return [*markdown(file.getvalue(), name).splitlines(), *(doc.other_parts(changed) if doc else ())]

        if doc:
            return _with_looks(doc.as_shown(), doc.runs, convert)
        return f"{_TABLES_LOST}\n" * bool(_PPT_TABLE.search(stream)) + _with_looks(stream, ppt_runs(stream), convert)


def _with_looks(stream: bytes, runs: Iterable[StyledRun], convert: Callable[[bytes], list[str]]) -> str:
    by_look = defaultdict[Look, list[StyledRun]](list)
    for run in runs:
        if any(run.look) and not run.look.is_hidden:
            by_look[run.look].append(run)
    lines, looks, are_lost = convert(stream), defaultdict[int, dict[int, Look]](dict), False
    for look, own in by_look.items():
        others = convert(_exchanged(stream, own))
        are_lost |= len(others) != len(lines)
        for number, (line, other) in enumerate(zip(lines, others, strict=False) if len(others) == len(lines) else ()):
            if len(line) != len(other):
                are_lost = True
            elif line != other:
                looks[number] |= {at: look for at in range(len(line)) if line[at] != other[at]}
    for number, by_column in looks.items():
        characters = ((by_column.get(at, Look()), character) for at, character in enumerate(lines[number]))
        shown = (look.show("".join(map(itemgetter(1), run))) for look, run in groupby(characters, itemgetter(0)))
        lines[number] = "".join(shown).replace("~~ ~~", " ")
    return "\n".join([LOOKS_LOST] * are_lost + lines)


def _exchanged(stream: bytes, runs: Iterable[StyledRun]) -> bytes:
    copy = bytearray(stream)
    for start, end, width, _ in runs:
        for at in range(start, end, width):
            if _PRINTED.match(character := chr(int.from_bytes(stream[at : at + width], "little"))):
                copy[at : at + width] = ord("y" if character == "z" else "z").to_bytes(width, "little")
    return bytes(copy)
