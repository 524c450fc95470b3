"""What calamine leaves out of a sheet: number formats, errors, unsaved formulas, and what is hidden or struck out."""

from __future__ import annotations

import io
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from xml.etree.ElementTree import Element, iterparse
from xml.parsers import expat

from workers.documents.archives import Archive
from workers.documents.decoding import encrypted
from workers.documents.notation import odf_position, styled
from workers.documents.number_formats import NumberFormat

_FIRST_CUSTOM_FORMAT = 164
_MOST_COLUMNS = 16_384
_OFF = ("0", "false")
_XLS_POSITIONS = {1: "superscript", 2: "subscript"}


@dataclass
class CellDetails:
    """Of one sheet. Cells are kept by row and then by column, both from 0."""

    formats: dict[int, dict[int, NumberFormat]] = field(default_factory=lambda: defaultdict(dict))
    texts: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))  # in place of the values
    struck: set[tuple[int, int]] = field(default_factory=set)
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)


def cell_details(data: bytes, name: str) -> dict[str, CellDetails]:
    """Return them by the sheet's name. An XLSB file has none."""
    if not data.startswith(b"PK"):
        return _of_xls(data, name)
    archive = Archive(data, name)
    if "content.xml" in archive.zip.namelist():
        return _of_ods(archive)
    if not archive.main_part.endswith(".xml"):
        return {}
    scanner = _XlsxScanner(archive)
    return {entry.attrib["name"]: scanner.scan(part) for entry, part in archive.listed("sheet", "worksheet")}


class _XlsxScanner:
    """Looks at little but each cell's attributes, which is several times as fast as openpyxl."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        styles = next(iter(archive.linked("styles")), Element(""))
        codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
        struck = {str(n) for n, font in enumerate(styles.iterfind("{*}fonts/*")) if _is_struck(font)}
        self._formats: dict[str, NumberFormat] = {}
        self._struck_styles = set()
        for index, style in enumerate(styles.iterfind("{*}cellXfs/*")):
            if number_format := _format(int(style.get("numFmtId", 0)), codes.get(style.get("numFmtId"))):
                self._formats[str(index)] = number_format
            if style.get("fontId") in struck:
                self._struck_styles.add(str(index))
        self._rich: dict[str, str] = {}  # shared strings that are partly raised, lowered or struck out
        for part in archive.links(archive.main_part, "sharedStrings").values():
            if re.search(rb"<(\w+:)?(vertAlign|strike)\b", archive.zip.read(part)):
                strings = enumerate(archive.xml(part))
                self._rich = {
                    str(n): text for n, each in strings if (text := "".join(map(_run, each.iterfind("{*}r"))))
                }
        # Libraries that cannot calculate save a 0 for each formula, and ask for this.
        calculation = archive.xml(archive.main_part).find("{*}calcPr")
        self._zeros_are_unsaved = calculation is not None and calculation.get("fullCalcOnLoad", "0") not in _OFF

    def scan(self, part: str) -> CellDetails:
        details, parser = CellDetails(), expat.ParserCreate()
        row = column = -1
        kind: str | None = None
        is_read = False  # whether the present cell's content is needed
        content: dict[str, list[str]] = {}

        def start(tag: str, attributes: dict[str, str]) -> None:
            nonlocal row, column, kind, is_read
            if ":" in tag:
                tag = tag.partition(":")[2]
            if tag == "c":
                column = _column(place.rstrip("0123456789")) if (place := attributes.get("r")) else column + 1
                kind, style = attributes.get("t"), attributes.get("s", "0")
                is_read = kind == "e" or (kind == "s" and bool(self._rich))
                if style in self._formats and kind != "s":
                    details.formats[row][column] = self._formats[style]
                if style in self._struck_styles:
                    details.struck.add((row, column))
            elif (tag == "v" and is_read) or tag == "f":
                is_read = True
                parser.CharacterDataHandler, parser.EndElementHandler = content.setdefault(tag, []).append, end
            elif tag == "row":
                row, column = int(attributes.get("r", row + 2)) - 1, -1
                if attributes.get("hidden", "0") not in _OFF:
                    details.hidden_rows.add(row)
            elif tag == "col" and attributes.get("hidden", "0") not in _OFF:
                details.hidden_columns.update(
                    range(int(attributes["min"]) - 1, min(int(attributes["max"]), _MOST_COLUMNS))
                )
            elif tag == "extLst":  # which has formulas that belong to no cell
                parser.StartElementHandler = None

        def end(tag: str) -> None:
            parser.CharacterDataHandler = None
            if tag.rpartition(":")[2] == "c":
                parser.EndElementHandler = None
                if text := self._text(kind, {name: "".join(parts) for name, parts in content.items()}):
                    details.texts[row][column] = text
                content.clear()

        parser.StartElementHandler = start
        with self._archive.zip.open(part) as file:
            parser.ParseFile(file)
        return details

    def _text(self, kind: str | None, content: dict[str, str]) -> str | None:
        value = content.get("v", "")
        is_saved = ("v" in content and kind == "str") or (value and not (value == "0" and self._zeros_are_unsaved))
        if "f" in content and not is_saved and kind != "inlineStr":
            return f"[formula{content['f'] and ' =' + content['f']}, with no saved value]"
        return value if kind == "e" else self._rich.get(value) if kind == "s" else None


@cache
def _column(letters: str) -> int:
    return (_column(letters[:-1]) + 1) * 26 + ord(letters[-1].upper()) - ord("A") if letters else -1


def _format(number: int, code: str | None) -> NumberFormat | None:
    if code:
        return None if code.lower() == "general" else code
    return number if 0 < number < _FIRST_CUSTOM_FORMAT else None


def _is_struck(font: Element) -> bool:
    return any(strike.get("val") not in _OFF for strike in font.iterfind(".//{*}strike"))


def _run(run: Element) -> str:
    position = run.find(".//{*}vertAlign")
    return styled(run.findtext("{*}t", ""), None if position is None else position.get("val"), _is_struck(run))


def _of_xls(data: bytes, name: str) -> dict[str, CellDetails]:
    import xlrd  # type: ignore[import-untyped]

    try:
        book = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise encrypted(name) from None
        raise
    found = {}
    for sheet in book.sheets():
        details = found[sheet.name] = CellDetails()
        details.hidden_rows = {row for row, about in sheet.rowinfo_map.items() if about.hidden}
        details.hidden_columns = {column for column, about in sheet.colinfo_map.items() if about.hidden}
        for row, cells in enumerate(sheet.get_rows()):
            for column, cell in enumerate(cells):
                style = book.xf_list[cell.xf_index]
                is_built_in = style.format_key < 5 or 9 <= style.format_key < 23
                code = None if is_built_in else getattr(book.format_map.get(style.format_key), "format_str", None)
                if cell.ctype == xlrd.XL_CELL_ERROR:
                    details.texts[row][column] = xlrd.error_text_from_code.get(cell.value, "#ERROR")
                elif number_format := _format(style.format_key, code):
                    details.formats[row][column] = number_format
                if runs := sheet.rich_text_runlist_map.get((row, column)):
                    fonts = [(at, book.font_list[font]) for at, font in [(0, style.font_index), *runs]]
                    details.texts[row][column] = _in_fonts(cell.value, fonts)
                elif book.font_list[style.font_index].struck_out:
                    details.struck.add((row, column))
    return found


def _in_fonts(text: str, fonts: list[tuple[int, Any]]) -> str:
    """`fonts` has where each of an XLS cell's fonts begins."""
    ends = [at for at, _ in fonts[1:]] + [len(text)]
    runs = ((text[start:end], font) for (start, font), end in zip(fonts, ends, strict=True))
    return "".join(styled(run, _XLS_POSITIONS.get(font.escapement), font.struck_out) for run, font in runs)


def _of_ods(archive: Archive) -> dict[str, CellDetails]:
    """Each cell there has the text that was shown for it, from which its format is told."""
    found, details, row = {}, CellDetails(), 0
    looks: dict[str | None, tuple[str | None, bool]] = {}  # of the styles that raise, lower or strike out
    for _, element in iterparse(archive.zip.open("content.xml")):
        if element.tag.endswith("}s"):  # spaces
            element.text = " "
        elif element.tag.endswith("}style"):
            if any(look := _ods_look(element)):
                looks[_attributes(element).get("name")] = look
        elif element.tag.endswith("}span") and (look_of_span := looks.get(_attributes(element).get("style-name"))):
            element.text = styled(element.text or "", *look_of_span)
            element.set("is-styled", "true")
        elif element.tag.endswith("}table"):
            found[_attributes(element).get("name", "")], details, row = details, CellDetails(), 0
        elif element.tag.endswith("}table-row"):
            about, column = _attributes(element), 0
            rows = range(row, row := row + int(about.get("number-rows-repeated", 1)))
            for cell in element:
                own = _attributes(cell)
                columns = range(column, column := column + int(own.get("number-columns-repeated", 1)))
                text = "\n".join("".join(line.itertext()) for line in cell.iterfind("{*}p"))
                for each in rows if text else ():
                    if about.get("visibility") in ("collapse", "filter"):
                        details.hidden_rows.add(each)
                    if looks and looks.get(own.get("style-name"), (None, False))[1]:
                        details.struck.update((each, column) for column in columns)
                    if own.get("value-type") == "error" or (looks and cell.find(".//*[@is-styled]") is not None):
                        details.texts[each].update(dict.fromkeys(columns, text))
                    elif "value" in own and (code := _code_of(text)):
                        details.formats[each].update(dict.fromkeys(columns, code))
            element.clear()
    return found


def _ods_look(style: Element) -> tuple[str | None, bool]:
    """Its position, in Office's words, and whether it strikes out."""
    found = {name: value for each in style.iterfind("{*}text-properties") for name, value in _attributes(each).items()}
    is_struck = found.get("text-line-through-type", found.get("text-line-through-style", "none")) != "none"
    return odf_position(found.get("text-position", "0")), is_struck


def _attributes(element: Element) -> dict[str, str]:
    return {key.rpartition("}")[2]: value for key, value in element.attrib.items()}


def _code_of(text: str) -> str | None:
    if re.fullmatch(r"0\d+", text):
        return "0" * len(text)
    parts = re.fullmatch(r'[-(]*([^\d"]*?)-?\d[\d\s.,\']*?(?:[.,](\d{1,2}))?(\s?[^\d\s.,")]*)\)?', text)
    if not parts or not (parts[1] or parts[3]):
        return None
    number = f"0.{'0' * len(parts[2] or '')}".rstrip(".")
    return f"{number}%" if "%" in text else f'"{parts[1]}"#,##{number}"{parts[3]}"'.replace('""', "")
