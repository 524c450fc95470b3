import io

import pytest
import xlsxwriter
import xlwt

from tests.workers.tools.samples import open_document
from workers.documents import office
from workers.documents.number_formats import shown, stored


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.015, "0.0%", "1.5%"),
        (0.07712, 9, "7.712%"),
        (-1.2, "0%;[Red]-0%", "-120%"),
        (5, '0"%"', "5%"),
        (48, '"€"0.00', "€48"),
        (1200.5, "#,##0.00\\ [$€-407]", "1200.5 €"),
        (-48, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "-$48"),
        (100, "[$CHF-807] #,##0", "CHF 100"),
        (48, 7, "$48"),
        (2.5, '0.0" kg"', "2.5 kg"),
        (2500, '$#,##0,"K"', "$2500"),
        (2134, "00000", "02134"),
        (21341234, "00000\\-0000", "02134-1234"),
        (6175550100, "\\(000\\) 000\\-0000", "(617) 555-0100"),
        (42, '"INV-"0000', "INV-0042"),
        (7, '"2026-"000', "2026-007"),
    ],
)
def test_a_number_is_shown_with_what_its_format_means_and_can_be_had_back(value, number_format, text):
    assert shown(value, number_format) == text
    assert stored(text, number_format) == value


@pytest.mark.parametrize("number_format", [None, 4, "#,##0.00", "0.00E+00", "# ?/?", "0;(0)", "[$-409]0.0", "00", "@"])
def test_a_format_that_adds_no_meaning_leaves_the_number(number_format):
    assert [shown(value, number_format) for value in (1234.0, -12.345)] == [1234, -12.345]


def test_what_a_sheet_hides_lacks_or_strikes_out_is_marked():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet, struck = book.add_worksheet("Terms"), book.add_format({"font_strikeout": True})
        sheet.write("A1", 0.015, book.add_format({"num_format": 10}))
        sheet.write_formula("B1", "=1/0", None, "#DIV/0!")
        sheet.write_formula("C1", "=A1*2")
        sheet.write_formula("D1", "=1+1", None, 2)
        sheet.write("A2", 500, struck)
        sheet.write_rich_string("B2", "10", book.add_format({"font_script": 1}), "6")
        sheet.merge_range("A3:B4", "Both", None)
        sheet.write_column("C3", ["x", "y"])
        sheet.set_row(3, options={"hidden": True})
        sheet.set_column("D:D", options={"hidden": True})
        book.add_worksheet("Draft").hide()
    assert list(office.read(file.getvalue(), "misnamed.docx")) == [
        "[Sheet Terms]",
        "[Hidden columns: D]",
        "row 1: 1.5% | #DIV/0! | [formula =A1*2, with no saved value] | 2",
        "row 2: ~~500~~ | 10⁶",
        "row 3: Both | (merged left) | x",
        "row 4 (hidden): (merged up) | (merged left) | y",
        "[Sheet Draft]",
        "[This sheet is hidden.]",
    ]


def test_an_old_workbook_has_its_formats_and_errors_too():
    book, file = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("Old")
    for column, (value, code) in enumerate([(0.015, "0.00%"), (48, '"€"0.00'), (2134, "00000"), (46085, "M/D/YY")]):
        sheet.write(1, column, value, xlwt.easyxf(num_format_str=code))
    sheet.row(1).set_cell_error(4, "#DIV/0!")
    book.save(file)
    assert list(office.read(file.getvalue(), "a.xls")) == [
        "[Sheet Old]",
        "row 2: 1.5% | €48 | 02134 | 2026-03-04 | #DIV/0!",
    ]


def test_an_open_document_sheet_has_its_formats_too():
    cells = [
        ("percentage", 0.015, "1,5 %"),
        ("currency", 48, "48,00 €"),
        ("float", 2134, "02134"),
        ("float", 1200, "1.200"),
    ]
    row = "".join(
        f'<table:table-cell office:value-type="{kind}" office:value="{n}"><text:p>{text}</text:p></table:table-cell>'
        for kind, n, text in cells
    )
    table = f'<table:table table:name="A"><table:table-row>{row}</table:table-row></table:table>'
    data = open_document("spreadsheet", table)
    assert list(office.read(data, "a.ods")) == ["[Sheet A]", "row 1: 1.5% | 48 € | 02134 | 1200"]


def test_an_html_table_that_was_exported_under_excels_name_is_read():
    assert "| a | 1 |" in "\n".join(office.read(b"<table><tr><td>a<td>1</table>", "export.xls"))


def test_a_tick_in_a_symbol_font_is_a_tick_and_a_bar_starts_no_column():
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet("A")
        sheet.write(0, 0, "ü", book.add_format({"font_name": "Wingdings"}))
        sheet.write_rich_string(0, 1, "5 ", book.add_format({"font_name": "Symbol"}), "m", "g")
        sheet.write_row(0, 2, ["a | b", "ü"])
        sheet.insert_textbox("F2", "In thousands")
    row = "row 1: ✓ | 5 \u03bcg | a \\| b | ü"
    assert list(office.read(file.getvalue(), "a.xlsx")) == ["[Sheet A]", row, "[Text box: In thousands]"]
