"""The styles of an OpenDocument file: how each makes text look, and its number format as Excel would write it."""

from __future__ import annotations

from functools import lru_cache
from xml.etree.ElementTree import Element

from workers.documents.notation import Look, lowered, raised, symbol_font


def attributes(element: Element) -> dict[str, str]:
    return {_local(key): value for key, value in element.items()}


def tag_of(element: Element) -> str:
    return _local(element.tag)


@lru_cache(maxsize=1024)
def _local(name: str) -> str:
    return name.rpartition("}")[2]


class Styles:
    """Elements are added as they are met, and a later one replaces an earlier one of its name."""

    def __init__(self, *parts: Element) -> None:
        self._styles: dict[str, dict[str, str]] = {}
        self._fonts: dict[str, str] = {}
        self._numbers: dict[str, Element] = {}
        for part in parts:
            for element in part.iter():
                self.add(element)

    def add(self, element: Element) -> None:
        if element.tag.endswith("}style"):
            found = {key: value for each in [*element, element] for key, value in attributes(each).items()}
            self._styles[found.get("name", "")] = self.properties(found.get("parent-style-name")) | found
        elif element.tag.endswith("}font-face"):
            self._fonts[attributes(element).get("name", "")] = attributes(element).get("font-family", "")
        elif element.tag.endswith(("}number-style", "}percentage-style", "}currency-style", "}text-style")):
            self._numbers[attributes(element).get("name", "")] = element

    def properties(self, name: str | None) -> dict[str, str]:
        return self._styles.get(name or "", {})

    def look(self, name: str | None, look: Look = Look()) -> Look:  # noqa: B008
        """`look` is that of the text around it."""
        found = self.properties(name)
        if position := found.get("text-position"):  # such as "super 58%" or "-33% 58%"
            is_level = position.startswith("0") or position.split("%")[0].removeprefix("-") in tuple("123456789")
            look = look._replace(
                position=None if is_level else lowered if position.startswith(("sub", "-")) else raised
            )
        if line := found.get("text-line-through-style", found.get("text-line-through-type")):
            look = look._replace(is_struck=line != "none")
        if font := found.get("font-name", found.get("font-family")):
            look = look._replace(font=symbol_font(self._fonts.get(font, font)))
        return look._replace(is_hidden=found["display"] == "none") if "display" in found else look

    def number_format(self, name: str | None) -> str | None:
        style = self._numbers.get(self.properties(name).get("data-style-name", ""))
        if style is None:
            return None
        cases = [attributes(case) for case in style.iterfind("{*}map")]
        parts = [self._numbers.get(case.get("apply-style-name", ""), style) for case in cases]
        conditions = [case.get("condition", "").removeprefix("value()") for case in cases]
        is_by_sign = conditions[:2] in ([], [">=0"], [">0", "<0"])
        heads = ["" if is_by_sign else f"[{condition}]" for condition in conditions]
        code = ";".join(head + _section(part) for head, part in zip([*heads, ""], [*parts, style], strict=True))
        return None if code == "General" else code


def _section(style: Element) -> str:
    code = ""
    for part in style:
        tag, about, text = tag_of(part), attributes(part), part.text or ""
        if tag == "number":
            code += _digits(part, about)
        elif tag == "scientific-number":
            code += "0.00E+00"
        elif tag == "text-content":
            code += "@"
        elif tag == "fraction":
            code += "# ?/?"
        elif tag in ("text", "currency-symbol"):
            text = text.replace('"', "") or "$" * (tag != "text")  # with none, it is the writer's own
            quoted = f'"{text}"'.replace("%", '"%"') if tag_of(style) == "percentage-style" else f'"{text}"'
            code += quoted
    return code.replace('""', "")


def _digits(number: Element, about: dict[str, str]) -> str:
    if "decimal-places" not in about:
        return "General"
    places = ["0"] * min(int(about.get("min-integer-digits", 1)), 30)
    texts = {min(int(attributes(text).get("position", 0)), 30): text.text or "" for text in number}
    places += ["#"] * (max([*texts, 3 if about.get("grouping") == "true" else 0]) + 1 - len(places))
    if about.get("grouping") == "true":
        places[3] += ","
    whole = "".join(reversed([place + f'"{texts.get(at, "")}"'.replace('""', "") for at, place in enumerate(places)]))
    fraction = f".{'0' * min(int(about['decimal-places']), 30)}".rstrip(".")
    return whole + fraction + "," * about.get("display-factor", "").count("000")
