"""The text of an RTF file. What anydoc would drop or misread is rewritten in the file first."""

from __future__ import annotations

import re
from typing import NamedTuple

from workers.documents.blocks import markdown
from workers.documents.notation import Look, lowered, moved_by, raised, symbol_font, symbols, tick_box

_TOKEN = re.compile(
    rb"(?P<text>(?:\\u-?\d+ ?|\\'..|\\(?:endash|emdash|tab)\b ?|\\[\\{}_~-]|[^\\{}]+)++)"
    rb"|(?P<open>\{\s*(?:\\\*\s*)?(?=\\))|\\(?P<word>[a-z]+)(?P<number>-?\d+)? ?|\\.|.",
    re.DOTALL,
)
_FONT = re.compile(rb"\\f(\d+)(?:\\[a-z]+\d* ?|\{[^{}]*\}|\s)++([A-Z][\w ]*)[;{]")
_POSITIONS = {b"super": raised, b"sub": lowered, b"nosupersub": None}
_NO_TEXT = (b"pict", b"fonttbl", b"colortbl", b"stylesheet", b"info", b"listtext", b"pntext", b"sp")
_ASIDES = {b"annotation": b"Comment", b"atnauthor": b"By"}
_MARGINS = {b"shptxt": b"Text box"} | {
    kind + pages: kind.title() for kind in (b"header", b"footer") for pages in (b"", b"l", b"r", b"f")
}
_SYMBOL_FIELD = re.compile(rb'\{\\field\s*\{\\\*\\fldinst\s+SYMBOL (\d{2,3}) \\\\f "([\w ]+)"[^{}]*\}\s*\{[^{}]*\}\}')
_CHECK_BOX = re.compile(
    rb"\{\\field\b[^{}]*\{\\\*\\fldinst(?:(?!\\fldinst|\\fldrslt).){0,400}?FORMCHECKBOX((?:(?!\\fldrslt|\\field).)*)",
    re.DOTALL,
)
_EQUATION = re.compile(rb"\{\\object\b[^{}]*\{\\\*\\objclass Equation")
_EMPTY_PART = re.compile(r"(?:^|\n)\[(?:Header|Footer|Text box)\](?=\n\[(?:Header|Footer|Text box)\]|$)")
_FIRST_MARK, _END_MARK = 0xFDD1, 0xFDD0  # which Unicode keeps for a program's own use
_MARKED = re.compile("([\ufdd1-\ufdef])([^\ufdd0-\ufdef]*)\ufdd0")


class _Group(NamedTuple):
    look: Look = Look()
    is_deleted: bool = False
    is_text: bool = True
    is_margin: bool = False
    end: bytes = b""  # what to write before it closes


_MOVED = _Group(is_margin=True, end=rb"\par ")


def rtf_text(data: bytes, name: str) -> str:
    looks: dict[Look, int] = {}
    data = _EQUATION.sub(rb"[Unread equation]\g<0>", data)
    text = markdown(_rewritten(_SYMBOL_FIELD.sub(_sign, _CHECK_BOX.sub(_with_box, data)), looks), name)
    by_mark = {chr(mark): look for look, mark in looks.items()}
    text = re.sub("([\ufdd1-\ufdef])([^\ufdd0]*)\ufdd0(?:\\1([^\ufdd0]*)\ufdd0)+", _joined, text)
    text = _EMPTY_PART.sub("", text)
    return re.sub("[\ufdd0-\ufdef]", "", _MARKED.sub(lambda run: by_mark[run[1]].show(run[2]), text))


def _joined(runs: re.Match[str]) -> str:
    return runs[0].replace(chr(_END_MARK) + runs[1], "")


def _with_box(field: re.Match[bytes]) -> bytes:
    """LibreOffice does not save the state."""
    states = [*re.findall(rb"\\ffres([01])\b", field[1]), *re.findall(rb"\\ffdefres([01])", field[1])]
    sign = _character(ord(tick_box(states[:1] == [b"1"]))) if b"\\fftype" in field[1] else b"[?]"
    return sign + field[0]


def _sign(field: re.Match[bytes]) -> bytes:
    return _character(ord(symbols(chr(int(field[1])), symbol_font(field[2].decode()))))


def _character(code: int) -> bytes:
    units = memoryview(chr(code).encode("utf-16-le")).cast("H")
    return rb"{\uc1%s}" % b"".join(rb"\u%d?" % unit for unit in units)


def _rewritten(data: bytes, marks: dict[Look, int]) -> bytes:
    """Leaves out what is deleted or hidden, opens up comments and headers, and puts `marks` around each look."""
    fonts = {number: symbol_font(name.decode().strip()) for number, name in reversed(_FONT.findall(data[:200_000]))}
    groups, body, margins, at = [_Group()], bytearray(), bytearray(), 0
    while token := _TOKEN.match(data, at):
        piece, word, at, group = token[0], token["word"], token.end(), groups[-1]
        if token["text"] and group.is_text and piece.strip(b"\r\n"):
            if group.is_deleted or group.look.is_hidden:
                piece = b"{}"
            elif any(group.look):
                piece = _character(marks.setdefault(group.look, _FIRST_MARK + len(marks))) + piece
                piece += _character(_END_MARK)
        elif piece[:1] == b"{":
            first = _TOKEN.match(data, at) if token["open"] else None
            kind, group = first and first["word"], group._replace(end=b"")
            if first and kind in _ASIDES:
                piece, at, group = b"{[%s: " % _ASIDES[kind], first.end(), _Group(is_margin=group.is_margin, end=b"]")
            elif first and kind in _MARGINS:
                piece, at, group = rb"{\pard\plain [%s]\par " % _MARGINS[kind], first.end(), _MOVED
            elif kind == b"footnote":  # which begins afresh
                group = _Group(is_margin=group.is_margin)
            elif kind in _NO_TEXT or b"*" in piece:
                group = group._replace(is_text=False)
            groups.append(group)
        elif piece == b"}" and len(groups) > 1:
            piece = groups.pop().end + piece
        elif word == b"bin":
            at += max(int(token["number"] or 0), 0)
            piece = data[token.start() : at]
        elif word:
            groups[-1] = _after(group, word, token["number"], fonts)
        (margins if group.is_margin else body).extend(piece)
    head, *end = body.rpartition(b"}")
    return b"".join([head, margins and rb"\par " + margins, *end])


def _after(group: _Group, word: bytes, number: bytes | None, fonts: dict[bytes, str | None]) -> _Group:
    look, is_on = group.look, number != b"0"
    if word == b"plain":
        return group._replace(look=Look(), is_deleted=False)
    if word == b"deleted":
        return group._replace(is_deleted=is_on)
    if word == b"v":
        look = look._replace(is_hidden=is_on)
    elif word == b"f":
        look = look._replace(font=fonts.get(number or b""))
    elif word in (b"up", b"dn"):
        look = look._replace(position=moved_by(int(number or 6) * (1 if word == b"up" else -1)))
    elif word in _POSITIONS:
        look = look._replace(position=_POSITIONS[word] if is_on else None)
    return group if look is group.look else group._replace(look=look)
