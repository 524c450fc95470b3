"""An equation of Word's, on one line."""

from __future__ import annotations

import re
from collections.abc import Callable
from xml.etree.ElementTree import Element

M = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_ONE_TERM = re.compile(r"[\d.]*|.|\([^()]*\)")
_SEPARATORS = {"mr": ", ", "eqArr": "; ", "oMathPara": "; "}


def equation_part(element: Element, text_of: Callable[[Element], str]) -> str:
    """The text of an equation or of one of its parts. `text_of` gives that of the parts inside."""
    tag = element.tag.removeprefix(M)
    parts = [(child.tag.removeprefix(M), text_of(child)) for child in element if not child.tag.endswith("Pr")]
    texts, named = [text for _, text in parts], dict(parts)

    def setting(name: str, default: str) -> str:
        found = element.find(f"{M}{tag}Pr/{M}{name}")
        return default if found is None else found.get(f"{M}val", "")

    def term(name: str, sign: str = "") -> str:
        text = named.get(name, "").strip()
        return text and sign + (text if _ONE_TERM.fullmatch(text) else f"({text})")

    scripts = term("sub", "_") + term("sup", "^")
    match tag:
        case "f":  # in brackets, so that 1 and a half is not 11/2
            return f"({term('num')}{' choose ' if setting('type', '') == 'noBar' else '/'}{term('den')})"
        case "sSup" | "sSub" | "sSubSup":
            base = named.get("e", "")
            return f"{base if base.isalnum() else term('e')}{scripts} "
        case "sPre":
            return f" {scripts} {term('e')}"
        case "rad":
            return f"root({named['deg']}, {named.get('e', '')})" if named.get("deg") else f"√({named.get('e', '')})"
        case "nary":
            return f"{setting('chr', '∫')}{scripts} {term('e')}"
        case "d":
            return setting("begChr", "(") + setting("sepChr", "|").join(texts).strip() + setting("endChr", ")")
        case "func":
            return f"{named.get('fName', '')} {term('e')} "
        case "limLow" | "limUpp":
            return named.get("e", "") + term("lim", "_" if tag == "limLow" else "^")
        case "acc" | "bar":
            return term("e") + setting("chr", "\u0302" if tag == "acc" else "\u0305")
        case "m":
            return f"[{'; '.join(texts)}]"
    text = _SEPARATORS.get(tag, "").join(texts)
    return re.sub(" +", " ", text).strip() if tag == "oMath" else text
