"""The answer as HTML. Its Markdown can set type and link to a web page, and nothing else."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from orchestrator.text.terminal import printable

LONGEST_MARKDOWN = 200_000  # characters; a longer answer is shown as written
_WEB_ADDRESS = re.compile(r"https?://[^\s/\\]\S*", re.IGNORECASE)


def is_web_address(text: str) -> bool:
    return _WEB_ADDRESS.fullmatch(text) is not None


class _WebLinksOnly(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return is_web_address(url)


def markdown(text: str) -> Markup | None:
    if len(text) > LONGEST_MARKDOWN:
        return None
    # References and entities are off because each would make some of the text vanish.
    parser = _WebLinksOnly("commonmark", {"html": False, "breaks": True}).enable("table")
    parser.disable(["image", "reference", "entity", "html_block", "html_inline"])
    tokens = parser.parse(printable(text))
    for token in tokens:
        _keep_asterisks_in_words(token.children or [])
    for token in _walk(tokens):
        if token.type in ("heading_open", "heading_close"):  # below the page's own
            token.tag = "h3" if token.tag in ("h1", "h2") else "h4"
        elif token.type == "table_open":  # it may scroll
            token.attrSet("tabindex", "0")
        elif token.type == "link_open":  # a link's words must not be all that tells where it leads
            href = str(token.attrs.get("href", ""))
            token.attrs = {"href": href, "rel": "noopener noreferrer"} if href else {}
            if href and token.markup != "autolink":
                token.attrSet("data-host", re.split(r"[/?#]", href)[2].rpartition("@")[2])
        elif style := token.attrs.pop("style", None):  # the policy allows no inline style
            token.attrSet("class", str(style).removeprefix("text-align:"))
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def _keep_asterisks_in_words(inline: Sequence[Token]) -> None:
    """CommonMark reads `2*3*4` as emphasis. Straight after a letter or digit, an asterisk is taken as typed."""
    opened: list[bool] = []
    before = ""
    for token in inline:
        is_literal = False
        if token.type in ("em_open", "strong_open"):
            is_literal = before.isascii() and (before.isalnum() or before == ")")
            opened.append(is_literal)
        elif token.type in ("em_close", "strong_close"):
            is_literal = opened.pop()
        if is_literal:
            token.type, token.content = "text", token.markup
        if token.type != "text" or token.content:
            before = token.content[-1:] if token.type == "text" else ""


def indented_json(text: str) -> str | None:
    """The text indented, if it is a JSON object or array, or else None."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict | list):
            return json.dumps(value, indent=2, ensure_ascii=False)
    return None


def _walk(tokens: Sequence[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from token.children or ()
