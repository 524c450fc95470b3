"""What calamine leaves out of a sheet: number formats, errors, unsaved formulas, and what is hidden or struck out."""

from __future__ import annotations

import io
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from xml.etree.ElementTree import Element, iterparse
from xml.parsers import expat

from workers.documents.archives import Archive
from workers.documents.decoding import encrypted
from workers.documents.notation import POSITIONS, Look, comment, lowered, raised, symbol_font
from workers.documents.number_formats import NumberFormat
from workers.documents.odf_styles import Styles, attributes, tag_of
from workers.documents.open_document import annotation_text

ODS_TIME = "[hh]:mm:ss"
_FIRST_CUSTOM_FORMAT = 164
_MOST_COLUMNS = 16_384
_OFF = ("0", "false")
_ODS_HIDDEN = ("collapse", "filter")
_XLS_POSITIONS = {1: raised, 2: lowered}


@dataclass
class CellDetails:
    """Of one sheet. Cells are kept by row and then by column, both from 0."""

    formats: dict[int, dict[int, NumberFormat]] = field(default_factory=lambda: defaultdict(dict))
    texts: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))  # in place of the values
    struck: set[tuple[int, int]] = field(default_factory=set)
    fonts: dict[tuple[int, int], str] = field(default_factory=dict)  # those that draw signs, such as ticks
    comments: dict[tuple[int, int], str] = field(default_factory=dict)
    merged: list[tuple[range, range]] = field(default_factory=list)  # only in an ODS
    text_boxes: list[str] = field(default_factory=list)
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)

    def add_look(self, place: tuple[int, int], look: Look) -> None:
        if look.is_struck:
            self.struck.add(place)
        if look.font:
            self.fonts[place] = look.font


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
        looks = {str(n): _look(font) for n, font in enumerate(styles.iterfind("{*}fonts/*"))}
        self._formats: dict[str, NumberFormat] = {}
        self._looks: dict[str, Look] = {}
        for index, style in enumerate(styles.iterfind("{*}cellXfs/*")):
            if number_format := _format(int(style.get("numFmtId", 0)), codes.get(style.get("numFmtId"))):
                self._formats[str(index)] = number_format
            if any(look := looks.get(style.get("fontId", ""), Look())):
                self._looks[str(index)] = look
        self._rich: dict[str, str] = {}  # shared strings that are partly raised, lowered or struck out
        for part in archive.links(archive.main_part, "sharedStrings").values():
            if re.search(
                rb"<(\w+:)?(vertAlign|strike|rFont val=.(Symbol|Wingdings|Webdings))\b", archive.zip.read(part)
            ):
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
                if style in self._looks:
                    details.add_look((row, column), self._looks[style])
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
        self._add_notes(part, details)
        return details

    def _add_notes(self, part: str, details: CellDetails) -> None:
        for notes in map(self._archive.xml, self._archive.links(part, "comments").values()):
            for note in notes.iterfind(".//{*}comment"):
                if place := re.match(r"([A-Z]+)(\d+)", note.get("ref", "")):
                    text = "".join(each.text or "" for each in note.iterfind(".//{*}t"))
                    text = re.sub(r"(?s)^\[Threaded comment\].*?\nComment:", "", text)  # Excel's notice to old readers
                    details.comments[int(place[2]) - 1, _column(place[1])] = comment(None, text)
        for drawing in map(self._archive.xml, self._archive.links(part, "drawing").values()):
            for box in drawing.iterfind(".//{*}txBody"):
                lines = ("".join(each.text or "" for each in line.iterfind(".//{*}t")) for line in box.iterfind("{*}p"))
                details.text_boxes += filter(None, [" ".join(lines).strip()])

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


def _look(font: Element) -> Look:
    """Of a style's font, or of a run of a cell's text."""
    found = {tag_of(each): each.get("val") for each in font.iter()}
    name = symbol_font(found.get("name") or found.get("rFont"))
    return Look(POSITIONS.get(found.get("vertAlign")), found.get("strike", "0") not in _OFF, font=name)


def _run(run: Element) -> str:
    return _look(run).show(run.findtext("{*}t", ""))


def _of_xls(data: bytes, name: str) -> dict[str, CellDetails]:
    import xlrd  # type: ignore[import-untyped]

    try:
        book = xlrd.open_workbook(file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO())
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise encrypted(name) from None
        raise
    found = {}
    looks = [Look(_XLS_POSITIONS.get(f.escapement), f.struck_out, font=symbol_font(f.name)) for f in book.font_list]
    for sheet in book.sheets():
        details = found[sheet.name] = CellDetails()
        details.hidden_rows = {row for row, about in sheet.rowinfo_map.items() if about.hidden}
        details.hidden_columns = {column for column, about in sheet.colinfo_map.items() if about.hidden}
        details.comments = {place: comment(None, note.text) for place, note in sheet.cell_note_map.items()}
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
                    fonts = [(at, looks[font]) for at, font in [(0, style.font_index), *runs]]
                    details.texts[row][column] = _in_fonts(cell.value, fonts)
                else:
                    details.add_look((row, column), looks[style.font_index])
    return found


def _in_fonts(text: str, fonts: list[tuple[int, Look]]) -> str:
    """`fonts` has where each of an XLS cell's fonts begins."""
    ends = [at for at, _ in fonts[1:]] + [len(text)]
    return "".join(look.show(text[start:end]) for (start, look), end in zip(fonts, ends, strict=True))


def _of_ods(archive: Archive) -> dict[str, CellDetails]:
    found, details, row = {}, CellDetails(), 0
    styles = Styles(*map(archive.xml, {"styles.xml"} & set(archive.zip.namelist())))
    look_of, format_of = cache(styles.look), cache(styles.number_format)
    column_styles: list[str | None] = []
    for _, element in iterparse(archive.zip.open("content.xml")):
        tag = tag_of(element)
        if tag in ("p", "table-cell"):
            continue
        about = attributes(element)
        styles.add(element)
        if tag == "s":  # spaces
            element.text = " "
        elif tag == "span" and any(look := look_of(about.get("style-name"))):
            element.text = look.show(element.text or "")
            element.set("is-styled", "true")
        elif tag == "table":
            found[about.get("name", "")], details, row, column_styles = details, CellDetails(), 0, []
        elif tag == "table-column":
            count = min(int(about.get("number-columns-repeated", 1)), _MOST_COLUMNS - len(column_styles))
            if about.get("visibility") in _ODS_HIDDEN:
                details.hidden_columns.update(range(len(column_styles), len(column_styles) + count))
            column_styles += [about.get("default-cell-style-name")] * count
        elif tag == "table-row":
            rows, column = range(row, row := row + int(about.get("number-rows-repeated", 1))), 0
            for cell in element:
                own = attributes(cell)
                columns = range(column, column := column + int(own.get("number-columns-repeated", 1)))
                if len(cell) or "number-rows-spanned" in own:
                    if about.get("visibility") in _ODS_HIDDEN:
                        details.hidden_rows.update(rows)
                    for place in product(rows, columns):
                        usual = column_styles[place[1]] if place[1] < len(column_styles) else None
                        style = own.get("style-name") or about.get("default-cell-style-name") or usual
                        _note_ods_cell(details, place, cell, own, look_of(style), format_of(style))
            element.clear()
    return found


def _note_ods_cell(
    details: CellDetails, place: tuple[int, int], cell: Element, own: dict[str, str], look: Look, code: str | None
) -> None:
    (row, column), kind = place, own.get("value-type")
    if "number-rows-spanned" in own or "number-columns-spanned" in own:
        height, width = (int(own.get(f"number-{side}-spanned", 1)) for side in ("rows", "columns"))
        details.merged.append((range(row, row + height), range(column, column + width)))
    details.add_look(place, look)
    is_simple = len(cell) == 1 and not len(cell[0])
    if not is_simple and (note := cell.find("{*}annotation")) is not None:
        details.comments[place] = annotation_text(note)
    if kind == "time":
        details.formats[row][column] = ODS_TIME
    elif kind == "error" or (not is_simple and cell.find(".//*[@is-styled]") is not None):
        details.texts[row][column] = "\n".join("".join(line.itertext()) for line in cell.iterfind("{*}p"))
    elif "value" in own and (code := code or _code_of(kind, (cell[-1].text or "") if len(cell) else "")):
        details.formats[row][column] = code


def _code_of(kind: str | None, text: str) -> str | None:
    """The format of an ODS cell that names none, told from the text that was shown for it."""
    if kind == "currency" and (parts := re.fullmatch(r'[-(]*([^\d"]*?)-?\d[\d\s.,\']*?(\s?[^\d\s.,")]*)\)?', text)):
        return f'"{parts[1]}"#,##0.00"{parts[2]}"'.replace('""', "")
    return "0%" if kind == "percentage" else "0" * len(text) if text[:1] == "0" != text and text.isdecimal() else None
