"""No table silently becomes one intent, loses a row or merges rows."""

import csv
import datetime
import gzip
import io
import json
import sys
from decimal import Decimal

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from budgets.errors import ConfigError
from orchestrator.task.load import load_task
from orchestrator.task.seeds import expand_intents

TEXTS = ["My card is late", "Refund it, please"]
RECORDS = [{"id": 1, "body": TEXTS[0]}, {"id": 2, "body": TEXTS[1]}]
CSV = 'id,body\n1,My card is late\n2,"Refund it, please"\n'
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


GRID = [("id", "body"), (1, TEXTS[0]), (2, TEXTS[1])]


@pytest.fixture
def read(write):
    """Returns the descriptions that a table gives, and all of the warnings as one text."""

    def read(name, content, description="${item.body}", encoding=None, **keys):
        write(name, content)
        entry = {"for_each": name, "description": description, **keys}
        seeds, report = expand_intents(load_task({"goal": "g", "encoding": encoding, "intents": [entry]}), "t")
        return [seed.description for seed in seeds], " ".join(report.warnings)

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv.gz", gzip.compress(CSV.encode())),
        ("T.CSV", CSV.replace("\n", "\r\r\n") + "\x1a"),
        ("t.csv", 'id,body\r\n1,My card is late\r2,"Refund it, please"\n'),
        ("t.csv", ',body\n0,My card is late\n1,"Refund it, please"\n'),
        ("t.csv", 'id,id,body\n1,2,My card is late\n3,4,"Refund it, please"\n'),
        ("t.csv", 'body,body\nMy card is late,My card is late\n"Refund it, please","Refund it, please"\n'),
        ("t.csv", 'body , id\n"My card is late"   , 1\n"Refund it, please" , 2\n'),
        ("t.txt", "id\tbody\r\n1\tMy card is late\r\n2\tRefund it, please\r\n".encode("utf-16")),
        ("t.ndjson", LINES),
        ("t.jsonl.gz", gzip.compress(LINES.encode())),
        ("t.json", json.dumps(RECORDS, indent=2)),
        ("t.json", json.dumps({"count": 2, "links": [{"next": None}], "data": RECORDS})),
        ("t.json", LINES),
        ("t.xlsx", saved(workbook(Tickets=GRID, Empty=[]))),
        ("t.xlsx", saved(workbook(Tickets=[(), *((None, *row) for row in GRID)]))),
        ("t.xlsx", saved(workbook(Tickets=[row[1:] for row in GRID]))),
        ("t.csv", saved(workbook(Renamed=GRID))),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_a_table_gives_the_same_rows_however_it_was_saved(read, name, content):
    assert read(name, content) == (TEXTS, "")


@pytest.mark.parametrize(
    ("name", "content", "description", "rows", "warning"),
    [
        ("t.tsv", 'a\tb\n1\t"Premium" plan\n2\tok\n', "${item.b}", ['"Premium" plan', "ok"], "quotes in line 2"),
        ("t.tsv", 'a\tb\n1\t"Open\n2\tok\n3\tthe 7"\n', "${item.b}", ['"Open', "ok", 'the 7"'], "quotes in line 2"),
        ("t.tsv", 'a\tb\n1\t"Two\nlines"\n2\t5" nail\n', "${item.b}", ["Two\nlines", '5" nail'], ""),
        ("t.csv", 'a,b\n1,"Said \\"no\\", twice"\n', "${item.b}", ['Said "no", twice'], ""),
        ("t.csv", 'a,b\n1,"Open\n2,the 7"\n', "${item.b}", ["Open\n2,the 7"], "lines that look like rows"),
        ("t.csv", "a,b\n1,Two\nlines\n2,x\n", "${item.a}", ["1", "lines", "2"], "too few cells in line 3"),
        ("t.csv", "a,b\n1,x\n2,\n,\na,b\n3,y\n,\n", "Say ${item.b}", ["Say x", "Say y"], "skipped 3 of 5 rows"),
        ("t.csv", "Report\n\na,b\n1,x\n", "${item.b}", ["x"], "skipped line 1, above the table"),
        ("t.csv", "a,kg\nx,1\ny,2\nTotal,3\n", "${item.a}", ["x", "y", "Total"], "totals seems to be in line 4"),
        ("t.csv", "a,kg\nx,1\ny,2\n,3\n", "${item.kg}", ["1", "2", "3"], "totals seems to be in line 4"),
        ("t.csv", "a,mass\n,kg\nx,1\n", "${item.mass}", ["kg", "1"], "line 2 looks like a row of units"),
        ("t.csv", "a,n\nx,n/a\nTotal loss,1\n", "${item.n}", ["n/a", "1"], ""),
        ("t.csv", "7\n8\n", "${item}", ["7", "8"], "read as having no header"),
        ("t.csv", "\n".join(TEXTS), "${item.text}", TEXTS, "read as having no header"),
        (
            "t.csv",
            "Bob,Help\nAl,It is late\n",
            "${item}",
            ['{"Bob": "Al", "Help": "It is late"}'],
            "taken for the header",
        ),
        ("t.tsv", 'b\n"Open\nthe 7"\n', "${item.b}", ["Open\nthe 7"], "lines that look like rows"),
        ("t.csv", ",,b\n0,a,x\n1,a,y\n\ufeff,,b\n2,a,z\n", "${item.b}", ["x", "y", "z"], "a repeat of the header"),
        ("t.json", '{"b": ["x", "y"]}', "${item.b}", ['["x", "y"]'], "one object, so it is one row"),
        ("t.json.gz", gzip.compress(b'{"text": "", "rows": [{"text": "x"}]}'), "${item.text}", ["x"], ""),
        ("t.csv", "red\nblue\n", "${item}", ['{"red": "blue"}'], "'red' was taken for the header"),
        ("t.csv", "town,2024\nUlm,5\n", "${item.town}", ["Ulm"], ""),
        ("t.csv", "a,a\n1,2\n", "${item.a (2)}", ["2"], ""),
        ("t.json", '[{"text": "a"}]', "${item.text}", ['[{"text": "a"}]'], "a whole file is one item"),
        ("t.txt", "id\ttext\n1\ta", "${item.text}", ["id\ttext\n1\ta"], "a whole file is one item"),
        ("t.xlsx", saved(workbook(Notes=[("x",)], Data=GRID)), "${item.body}", TEXTS, "and not: Notes"),
    ],
    ids=lambda value: value[:16] if isinstance(value, str) else "",
)
def test_what_could_be_read_another_way_is_said(read, name, content, description, rows, warning):
    found, warnings = read(name, content, description)
    assert found == rows and warning in warnings and bool(warning) == bool(warnings)


@pytest.mark.parametrize(
    ("name", "content", "description", "message", "table", "rows"),
    [
        (
            "t.csv",
            "a\nHi, all\nBye, all\n",
            "${item}",
            "cannot tell",
            {"header": 1},
            ['{"a": "Hi, all"}', '{"a": "Bye, all"}'],
        ),
        ("t.csv", "a,x\nb,y\n", "${item.2}", "header: false", {"header": False}, ["x", "y"]),
        (
            "t.csv",
            "Who,,What\na,b,c\n1,2,3\n",
            "${item}",
            "cannot tell",
            {"header": 2},
            ['{"a": "1", "b": "2", "c": "3"}'],
        ),
        ("t.csv", "a~b\n1~2\n", "${item.b}", "no column 'b'", {"delimiter": "~"}, ["2"]),
        ("t.xlsx", saved(workbook(May=GRID, June=GRID[:2])), "${item.body}", "May, June", {"sheet": "june"}, TEXTS[:1]),
        ("t.log", "a,b\n1,2\n", "${item.b}", "table: true", True, ["2"]),
    ],
    ids=lambda value: value[:16] if isinstance(value, str) else "",
)
def test_a_refusal_names_a_setting_that_mends_it(read, name, content, description, message, table, rows):
    with pytest.raises(ConfigError, match=message):
        read(name, content, description)
    assert read(name, content, description, table=table) == (rows, "")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv.gz", gzip.compress(CSV.encode())[:-9], "broken gzip"),
        ("t.csv", ",".join(map("c{}".format, range(3000))) + ",body" + "\n1" * 1000, "most cells are missing"),
        ("t.xlsx", CSV, "is broken, or is not what its name says"),
        ("t.parquet", CSV, "cannot be read as Parquet"),
        ("t.json", '{"id": {"0": 1}, "body": {"0": "a"}}', "column by column"),
        ("t.json", '[{"body": "a"},\n{"body": }]', "t.json:2: not valid JSON"),
        ("t.jsonl", '{"body": "a"}\n"b"', "line 2 is not a JSON object"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "bytes",
)
def test_a_file_that_is_not_a_table_says_why(read, name, content, message):
    with pytest.raises(ConfigError, match=message):
        read(name, content)


def test_a_sheets_cells_read_as_excel_shows_them(read):
    day, moment = datetime.date(2026, 3, 1), datetime.datetime(2026, 3, 1, 9, 30)
    book = workbook(Data=[("team", "a", "b", "c"), ("north", "007", 3.0, day), (None, 0, 0.1 + 0.2, moment)])
    book["Data"].merge_cells("A2:A3")
    rows, _ = read("t.xlsx", saved(book), "${item.team} ${item.a} ${item.b} ${item.c}")
    assert rows == ["north 007 3 2026-03-01", "north 0 0.3 2026-03-01 09:30:00"]


def test_parquet_is_read_where_pyarrow_is_installed(read, monkeypatch):
    import pyarrow.parquet

    columns = {"on": [datetime.date(2026, 3, 1)], "sum": [Decimal("1.10")], "tags": [["a"]], "x": [float("nan")]}
    pyarrow.parquet.write_table(pyarrow.table(columns), file := io.BytesIO())
    row = '{"on": "2026-03-01", "sum": "1.10", "tags": ["a"], "x": null}'
    assert read("t.parquet", file.getvalue(), "${item}") == ([row], "")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ConfigError, match="needs the package pyarrow"):
        read("t.parquet", file.getvalue())


def test_a_glob_of_tables_gives_their_rows_if_it_names_a_column_and_else_warns(read, write):
    write("a.csv", CSV)
    assert read("b.csv", CSV, for_each="*.csv") == (TEXTS * 2, "")
    rows, warnings = read("b.csv", CSV, "${item.text}", for_each="*.csv")
    assert rows == [CSV, CSV] and "a whole file is one item" in warnings
    assert read("b.csv", CSV, "${item.text}", for_each="*.csv", table=False) == ([CSV, CSV], "")


def test_a_guessed_encoding_is_named_and_the_key_replaces_it(read):
    russian, polish = "Моя карта до сих пор не пришла", "Zażółć gęślą jaźń"
    rows, warnings = read("t.csv", f"id,body\n1,{russian}\n".encode("cp1251"))
    assert rows == [russian] and "cp1251" in warnings
    assert read("t.csv", f"id,body\n1,{polish}\n".encode("cp1250"), encoding="cp1250") == ([polish], "")


def test_documents_are_items_and_context_and_a_broken_one_is_skipped_aloud(read, write):
    write("docs/broken.pdf", "%PDF-1.4 nothing")
    [text], warnings = read("docs/a.xlsx", saved(workbook(Terms=GRID)), "${item.text}", for_each="docs/*")
    assert TEXTS[0] in text and "skipped 1 of 2 files: docs/broken.pdf is broken" in warnings
    assert load_task({"goal": "g", "context": [{"file": "docs/a.xlsx"}]}).context[0].text == text


@pytest.mark.parametrize("delimiter", ",;\t")
def test_whatever_a_csv_writer_wrote_is_read_back_or_warned_of(read, delimiter):
    cell = st.text('ab1 ,;\t|"\\\n', max_size=6).map(lambda text: f"x{text}".strip())

    @given(st.lists(st.tuples(cell, cell), min_size=1, max_size=4))
    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    def check(rows):
        csv.writer(file := io.StringIO(), delimiter=delimiter).writerows([("one", "two"), *rows])
        found, warnings = read("t.csv", file.getvalue(), "${item.one}/${item.two}")
        assert found == [f"{one}/{two}" for one, two in rows] or "quote" in warnings

    check()
