"""The text of a PowerPoint file. anydoc drops slide numbers and raised text, so they are written into it first."""

from __future__ import annotations

import re
from collections.abc import Iterator

from workers.documents.archives import Archive
from workers.documents.decoding import Unreadable
from workers.documents.marks import slide_mark
from workers.documents.notation import lowered, raised
from workers.documents.office import markdown

_SHAPES = re.compile(r"<(\w+:|)spTree\b[^>]*(?<!/)>")
_HIDDEN = re.compile(r"<(\w+:)?sld\s[^>]*\bshow=\"(0|false)\"")
_SHIFTED = re.compile(r'(<a:rPr\b[^>]*\bbaseline="(-?)[1-9](?:(?!</a:(?:r|fld)>).)*?<a:t>)([^<]+)', re.DOTALL)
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
    pictured = {number for part, number in numbers.items() if archive.links(part, "image")}

    def labelled(part: str, xml: str) -> str:
        xml = _SHIFTED.sub(lambda run: run[1] + (lowered if run[2] else raised)(run[3]), xml)
        if part not in numbers:
            return xml
        label = f"{numbers[part]}{' hidden' * bool(_HIDDEN.search(xml))}"
        return _SHAPES.sub(lambda start: start[0] + _LABEL.format(p=start[1], label=label), xml, count=1)

    def mark(label: re.Match[str]) -> str:
        notes = "\n[This slide is hidden.]" * bool(label[2]) + "\n[Picture, not shown]" * (int(label[1]) in pictured)
        return slide_mark(int(label[1])) + notes

    text = _WRITTEN_LABEL.sub(mark, markdown(archive.rewritten(labelled), name))
    yield re.sub(r"(?m)(?:^>.*\n?)+", "[Speaker's notes]\n\\g<0>", text)
