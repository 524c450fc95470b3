"""The text of a PowerPoint file. anydoc drops slide numbers and raised text, so they are written into it first."""

from __future__ import annotations

import re
from collections.abc import Iterator
from html import escape, unescape

from workers.documents.archives import Archive
from workers.documents.blocks import markdown
from workers.documents.decoding import Unreadable
from workers.documents.marks import slide_mark, with_notes_marked
from workers.documents.notation import PRIVATE_SIGNS, Look, comment, lowered, raised, symbol_font, symbols
from workers.documents.number_formats import shown

_SHAPES = re.compile(r"<(\w+:|)spTree\b[^>]*(?<!/)>")
_HIDDEN = re.compile(r"<(\w+:)?sld\s[^>]*\bshow=\"(0|false)\"")
_RUN = re.compile(r"(<a:rPr\b(?:(?!</a:(?:r|fld)>|<a:rPr\b).)*?<a:t>)([^<]+)", re.DOTALL)
_SHIFT = re.compile(r'\bbaseline="(-?)[1-9]')
_FONT = re.compile(r'<a:(latin|sym) typeface="([^"]*)')
_POINTS = re.compile(r"<c:(numCache|strCache|numLit|strLit)>(.*?)</c:\1>", re.DOTALL)
_POINT = re.compile(r'<c:pt idx="(\d{1,4})"[^>]*>\s*<c:v>([^<]*)')
_LABEL = (
    '<{p}sp xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main">'
    "<{p}txBody><a:p><a:pPr><a:buNone/></a:pPr><a:r><a:t>\ue000{label}\ue000</a:t></a:r></a:p></{p}txBody></{p}sp>"
)
_WRITTEN_LABEL = re.compile("^.*\ue000(\\d+)( hidden)?\ue000.*$", re.MULTILINE)


def read(data: bytes, name: str) -> Iterator[str]:
    archive = Archive(data, name)
    numbers = {part: number for number, (_, part) in enumerate(archive.listed("sldId", "slide"), 1)}
    if not numbers:
        raise Unreadable(f"{name} has no slides")
    comments = {number: list(_comments(archive, part)) for part, number in numbers.items()}

    def labelled(part: str, xml: str) -> str:
        xml = _POINTS.sub(_with_gaps, _RUN.sub(_as_shown, xml))
        if part not in numbers:
            return xml
        label = f"{numbers[part]}{' hidden' * bool(_HIDDEN.search(xml))}"
        return _SHAPES.sub(lambda start: start[0] + _LABEL.format(p=start[1], label=label), xml, count=1)

    def mark(label: re.Match[str]) -> str:
        notes = "\n[This slide is hidden.]" * bool(label[2])
        return "\n".join([slide_mark(int(label[1])) + notes, *comments[int(label[1])]])

    text = _WRITTEN_LABEL.sub(mark, markdown(archive.rewritten(labelled), name))
    yield with_notes_marked(text)


def _as_shown(run: re.Match[str]) -> str:
    shift, fonts = _SHIFT.search(run[1]), {kind: symbol_font(name) for kind, name in _FONT.findall(run[1])}
    if not shift and not any(fonts.values()):
        return run[0]
    text = PRIVATE_SIGNS.sub(lambda signs: symbols(signs[0], fonts.get("sym") or fonts.get("latin")), unescape(run[2]))
    font = fonts.get("latin") if text == unescape(run[2]) else None
    return run[1] + escape(Look(shift and (lowered if shift[1] else raised), font=font).show(text))


def _with_gaps(series: re.Match[str]) -> str:
    """A chart's empty point is not saved, and anydoc would move the later values up into its place."""
    values = {int(index): value for index, value in _POINT.findall(series[2])}
    if len(values) != series[2].count("<c:pt "):
        return series[0]
    if code := re.search("<c:formatCode>([^<]*)", series[2]):
        numbers = ((index, value) for index, value in values.items() if re.fullmatch(r"-?\d[\d.]*(E-?\d+)?", value))
        values |= {index: escape(str(shown(float(value), unescape(code[1])))) for index, value in numbers}
    count = max(values, default=-1) + 1
    points = (f'<c:pt idx="{index}"><c:v>{values.get(index, "")}</c:v></c:pt>' for index in range(count))
    return f"<c:{series[1]}>{''.join(points)}</c:{series[1]}>"


def _comments(archive: Archive, slide: str) -> Iterator[str]:
    for part in archive.links(slide, "comments").values():
        for note in archive.xml(part):
            yield comment(None, " ".join(each.text or "" for each in note.iter() if each.tag.endswith(("}text", "}t"))))
