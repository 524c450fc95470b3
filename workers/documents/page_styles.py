"""Turns the CSS and MathML that bear on a page's meaning into plain tags and text."""

from __future__ import annotations

import re
from collections import defaultdict
from contextlib import suppress

from bs4 import BeautifulSoup, Tag

from workers.documents.notation import symbol_font, symbols

_CONDITIONAL = re.compile(r"/\*.*?(?:\*/|$)|@[^{};@]*+\{(?:[^{}]*+\{[^{}]*+\})*+[^{}]*+\}", re.DOTALL)  # or a comment
_SIMPLE_SELECTOR = re.compile(r"\w*\.[\w-]+")
_DECLARATION = re.compile(r"(?<![\w-])(text-decoration|vertical-align|display|font-family)(?:-line)?\s*:\s*([^;!]+)")
_INLINE = ("span", "font", "b", "i", "em", "strong", "small")
_MATH = {"mfrac": "({}/{})", "msup": "{}^{}", "msub": "{}_{}", "msubsup": "{}_{}^{}", "mroot": "root({1}, {0})"}


def apply_styles(page: BeautifulSoup, sheets: str) -> None:
    """Of a style sheet, only the rules for a single class count."""
    rules = defaultdict[str, dict[str, str]](dict)
    for rule in _CONDITIONAL.sub("", sheets).split("}"):
        selectors, _, body = rule.removeprefix("<!--").partition("{")
        for selector in filter(_SIMPLE_SELECTOR.fullmatch, map(str.strip, selectors.split(","))):
            rules[selector].update(_DECLARATION.findall(body))
    for tag in reversed(page.find_all(lambda tag: bool(tag.attrs))):
        own = {"display": "none"} if tag.has_attr("hidden") else {}
        own |= dict(_DECLARATION.findall(str(tag.get("style", ""))))
        style = {"font-family": str(tag.get("face", ""))}
        for name in tag.get_attribute_list("class"):
            style |= rules.get(f".{name}", {}) | rules.get(f"{tag.name}.{name}", {})
        if tag.name in _INLINE and own.get("display", "").strip() == "none":
            tag.clear()
        else:
            _apply(tag, {key: value.strip() for key, value in (style | own).items()}, page)
    for formula in page.select("math:not(math math)"):
        with suppress(RecursionError):  # thousands of unclosed tags
            formula.replace_with(_formula(formula))


def _apply(tag: Tag, style: dict[str, str], page: BeautifulSoup) -> None:
    font = symbol_font(style["font-family"].replace('"', "'"))
    position = {"super": "sup", "sub": "sub"}.get(style.get("vertical-align", "")) if tag.name in _INLINE else None
    is_struck, is_hidden = "line-through" in style.get("text-decoration", ""), style.get("display") == "none"
    if font and tag.name in _INLINE and tag.string and not tag.find(True):
        tag.string = symbols(tag.string, font)
    if is_struck or is_hidden:
        texts = [text for text in tag.strings if text.strip()]
        for text in texts if is_struck else ():
            if not text.find_parent(["del", "s", "strike"]):
                text.wrap(page.new_tag("del"))
        if is_hidden and texts:  # and kept, since a click may show it
            texts[0].insert_before("[Hidden: ")
            texts[-1].insert_after("]")
    if position:
        tag.name = position
    elif tag.name in _INLINE and style.get("display") == "block":
        tag.name = "div"


def _formula(tag: Tag) -> str:
    parts = [_formula(part) for part in tag.find_all(True, recursive=False) if not part.name.startswith("annotation")]
    if (form := _MATH.get(tag.name, "")) and len(parts) == form.count("{"):
        return form.format(*(part if re.fullmatch(r"[\d.]*|.", part) else f"({part})" for part in parts)) + " "
    text = (" " if tag.name in ("mtable", "mtr") else "").join(parts).strip() if parts else tag.text.strip()
    return f"√({text})" if tag.name == "msqrt" else text
