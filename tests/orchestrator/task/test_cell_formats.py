from datetime import datetime

import pytest
import xlsxwriter

from orchestrator.task.schema import TableSection
from orchestrator.task.tables.cell_formats import FormattedCell, typed_format, with_formats
from orchestrator.task.tables.formats import read_table
from orchestrator.task.tables.table import Reading


@pytest.mark.parametrize(
    ("delimiter", "cells", "returned"),
    [
        (",", ["1200.50", "-80", "n/a", ""], [(1200.5, "0.00"), (-80, "0"), "n/a", ""]),
        (",", ["1,200.5", "80"], [(1200.5, "#,##0.0"), (80, "0")]),
        (";", ["1.200,5", "1.234", "80"], [(1200.5, "#,##0.0"), (1234, "#,##0"), (80, "0")]),
        (";", ["1.25", "1.234"], [(1.25, "0.00"), (1.234, "0.000")]),
        (
            ",",
            ["0.30000000000000004", "0.1234567890123456789"],
            [(0.1 + 0.2, f"0.{'0' * 17}"), "0.1234567890123456789"],
        ),
        (",", ["\u22123", "(3.5)", "3.5-", "1e-05"], [(-3, "0"), (-3.5, "0.0;(0.0)"), (-3.5, "0.0"), (1e-5, "0E+00")]),
        (",", ["7.7%", "-$48", "$-2"], [(0.077, "0.0%"), (-48, '"$"0'), (-2, '"$"0')]),
        (";", ["1 200,5 €", "1\xa0200"], [(1200.5, '#,##0.0" €"'), (1200, "#,##0")]),
        (",", ["612 345 678", "(1)", "2)", "3-"], None),
        (";", ["1.234", "80"], None),
        (",", ["1.5", "2,5"], None),
        (",", ["02134", "90210"], None),
        (",", ["+4412345", "12345"], None),
        (",", ["1234567890123456", "1"], None),
        (",", ["1E5", "3-4", "1.2.3", "١٢"], None),
    ],
)
def test_a_csv_column_comes_back_as_numbers_only_where_that_is_what_it_holds(delimiter, cells, returned):
    formats = {"n": [(0, typed_format(cells, delimiter))]}
    found = [with_formats({"n": cell}, formats, index)["n"] for index, cell in enumerate(cells)]
    assert [cell[1:] if isinstance(cell, FormattedCell) else cell for cell in found] == (returned or cells)


def test_rows_that_are_hidden_or_struck_out_are_named_in_a_warning(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["fee", 400, 500, 600])
        sheet.write(2, 0, 500, book.add_format({"font_strikeout": True}))
        sheet.set_row(3, options={"hidden": True})
    warnings = []
    table = read_table(path, Reading("a.xlsx", ["fee"], TableSection(), None, warnings.append))
    assert [row["fee"] for row in table.rows] == [400, 500, 600]
    assert warnings == [
        f"a.xlsx: what is {what} is read like any other cell." for what in ("struck out in row 3", "hidden in row 4")
    ]


def test_a_column_of_iso_dates_comes_back_as_dates_and_any_other_as_text():
    def back(*cells):
        formats = {"d": [(0, typed_format(cells, ","))]}
        return [with_formats({"d": cell}, formats, 0)["d"] for cell in cells]

    date = FormattedCell("2026-03-04", datetime(2026, 3, 4), "yyyy-mm-dd")
    assert back("2026-03-04", "open", "2026-13-45") == [date, "open", "2026-13-45"]
    assert back("03/04/2026") == ["03/04/2026"] and back("1815-06-18") == ["1815-06-18"]
