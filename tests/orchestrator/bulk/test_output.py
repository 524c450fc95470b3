"""The table comes back row for row, and its text stays text."""

import csv
import datetime
import json

import openpyxl
import pytest

from budgets import Budget
from budgets.errors import ConfigError
from tests.support.provider import say


def read(path):
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file))
    return [["" if cell is None else cell for cell in row] for row in openpyxl.load_workbook(path).active.values]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_every_row_comes_back_in_order_even_when_the_input_is_gone(table_job, database_url, suffix):
    job = table_job(database=database_url)
    table = job.workspace / "rows.csv"
    table.write_text(
        ",text,Status,label,label\n007,ticket 1,a,b,c\n008,,a,b,c\n,,,,\n009,hard,a,b,c\n010,ticket 4,a,b,c\n"
    )
    result = job.run_here(limit=2, output=job.folder / f"new/first{suffix}")
    header, *rows = first = read(job.folder / f"new/first{suffix}")
    assert header == [
        "",
        "text",
        "Status",
        "label",
        "label",
        "result_label",
        "intent_status",
        "error",
        "tokens",
        "cost_usd",
    ]
    assert [(row[0], row[5], row[6], row[7][:14]) for row in rows] == [
        ("007", "1", "done", ""),
        ("008", "", "skipped", "nothing in tex"),
        ("", "", "skipped", "empty"),
        ("009", "", "failed", "Invalid output"),
        ("010", "", "skipped", "past --limit"),
    ]
    assert sum(float(row[-1]) for row in rows) == pytest.approx(result.spent.usd)
    table.unlink()
    job.resume_here(output=job.folder / f"second{suffix}")
    assert read(job.folder / f"second{suffix}") == first


TEXTS = ["=1+1", "@SUM(A1)", " +x", "-5", "-2+3", "0012", "https://example.com", "<r>a</r>", 'a,"b"\nc', "Zoë 😀"]


def test_text_stays_text_and_numbers_stay_numbers(table_job):
    job = table_job(lambda request: say(json.dumps({"label": TEXTS[int(request.opening.split()[1])], "n": [1]})))
    job.entry.update(for_each="rows.jsonl", description="Row ${item.id}")
    rows = [{"id": n, "=cell": text, "big": 12345678901234567890} for n, text in enumerate(TEXTS)]
    (job.workspace / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    job.run_here(output=job.folder / "out.xlsx")
    job.resume_here(output=job.folder / "out.csv")
    cells = list(openpyxl.load_workbook(job.folder / "out.xlsx").active.rows)
    assert [[cell.value for cell in row[:5]] for row in cells[1:]] == [
        [n, text, "12345678901234567890", text, "[1]"] for n, text in enumerate(TEXTS)
    ]
    assert not any(cell.data_type == "f" or cell.hyperlink for row in cells for cell in row)
    guarded = ["'=1+1", "'@SUM(A1)", "' +x", "-5", "'-2+3", *TEXTS[5:]]
    header, *lines = read(job.folder / "out.csv")
    assert header[1] == "'=cell" and [line[1] for line in lines] == [line[3] for line in lines] == guarded


def test_rows_that_the_budget_did_not_reach_are_there_and_a_top_up_fills_them(table_job):
    job = table_job(budget={"task": {"turns": 2}}).tickets(3)
    out = job.folder / "out.csv"
    job.run_here(output=out)
    assert [row[2:5] for row in read(out)[2:]] == [
        ["1", "done", ""],
        ["", "queued", "the task stopped before it started"],
    ]
    job.resume_here(add=Budget(turns=5), output=out)
    assert [row[2] for row in read(out)] == ["label", "0", "1", "2"]


def test_files_groups_and_plain_intents_make_tables_too(table_job):
    each = {"name": "each", "for_each": "*.txt", "description": "${item.text}"}
    job = table_job(lambda request: say("Fine."), intents=[each, {"description": "Go.", "files": "*.txt", "split": 2}])
    (job.workspace / "a.txt").write_text("")
    (job.workspace / "b.txt").write_text("Text.")
    job.run_here(output=job.folder / "out.csv")
    assert [row[:6] for row in read(job.folder / "out.csv")] == [
        ["file", "files", "result", "intent", "status", "error"],
        ["a.txt", "", "", "each", "skipped", "a.txt is empty"],
        ["b.txt", "", "Fine.", "each", "done", ""],
        ["", "a.txt\nb.txt", "Fine.", "intents[1]", "done", ""],
    ]
    job.task["intents"] = ["Go."]
    job.run_here(output=job.folder / "out.csv")
    assert [row[:3] for row in read(job.folder / "out.csv")] == [
        ["description", "result", "status"],
        ["Go.", "Fine.", "done"],
    ]


def test_a_cell_that_excel_cannot_hold_is_cut_by_utf_16_units_and_warned_of(table_job):
    job = table_job()
    (job.workspace / "rows.csv").write_text(f"text,long\nticket 1,{'😀' * 20_000}\n")
    assert "cut to Excel's limit" in job.run_here(output=job.folder / "out.xlsx").warnings[0]
    assert read(job.folder / "out.xlsx")[1][1] == "😀" * 16_383


def test_each_cell_of_a_sheet_comes_back_with_its_type_and_format_even_when_the_input_is_gone(table_job):
    cells = [
        (0.077, "0.0%"),
        ("7.7%", "@"),
        (2134, "00000"),
        (-48.5, '"€"#,##0.00'),
        (1200.5, "#,##0.00"),
        (datetime.datetime(2026, 3, 4), "dd/mm/yyyy"),
        ("2026-03-04", "@"),
        (datetime.datetime(2026, 3, 4, 9, 30), "mm-dd-yy"),
        (datetime.time(9, 30), "h:mm"),
        (datetime.timedelta(hours=26), "[h]:mm"),
        (True, "General"),
        (3, "General"),
    ]
    job, book = table_job(), openpyxl.Workbook()
    job.entry["for_each"] = "rows.xlsx"
    book.active["B2"], book.active["C2"] = "text", "cell"
    for number, (value, number_format) in enumerate(cells, 3):
        book.active[f"B{number}"], book.active[f"C{number}"] = "ticket 1" * (number != 4), value
        book.active[f"C{number}"].number_format = number_format
    book.save(job.workspace / "rows.xlsx")
    job.run_here(limit=2, output=job.folder / "out.csv")
    assert [row[1] for row in read(job.folder / "out.csv")[1:7]] == [
        "7.7%",
        "7.7%",
        "02134",
        "-€48.5",
        "1200.5",
        "2026-03-04",
    ]
    (job.workspace / "rows.xlsx").unlink()
    job.resume_here(output=job.folder / "out.xlsx")
    returned = openpyxl.load_workbook(job.folder / "out.xlsx").active["B"][1:]
    assert [(cell.value, cell.number_format) for cell in returned] == cells


def test_the_numbers_of_several_csv_files_come_back_as_numbers_and_their_codes_as_text(table_job):
    job = table_job()
    job.entry.update(for_each="*.csv", description="${item.text} ${item.n}")
    (job.workspace / "a.csv").write_text("text,n\nticket 1,1200.50\nticket 2,n/a\n")
    (job.workspace / "b.csv").write_text("text,n\nticket 3,12\nticket 4,007\n")
    job.run_here(limit=1, output=job.folder / "out.xlsx")
    assert [row[1] for row in read(job.folder / "out.xlsx")[1:]] == [1200.5, "n/a", "12", "007"]


@pytest.mark.parametrize("name", ["out.txt", "workspace/rows.csv", "link.csv", "folder.csv", "task.yaml/out.csv"])
def test_a_bad_path_is_refused_before_any_spend(table_job, name):
    job = table_job().tickets(1)
    (job.folder / "folder.csv").mkdir()
    (job.folder / "link.csv").symlink_to("workspace/rows.csv")
    with pytest.raises(ConfigError, match=r"^--output: "):
        job.run_here(output=job.folder / name)
    assert not job.provider.bill


def test_a_table_that_cannot_be_written_fails_the_run_and_loses_nothing(table_job, tmp_path):
    def model(request):
        (tmp_path / "out.csv").mkdir()
        return say('{"label": "x"}')

    job = table_job(model).tickets(1)
    result = job.run_here(output=tmp_path / "out.csv")
    assert result.status == "failed" and "cannot write" in result.error and not list(tmp_path.glob(".orchestrate-*"))
    assert job.resume_here(output=tmp_path / "again.csv").status == "completed" and len(job.provider.bill) == 1


def test_an_intents_fields_keep_their_types_when_it_fails(table_job):
    done, failed = table_job().tickets(2, hard=[1]).run_here().intents
    assert (done["output"], done["text"], done["error"]) == ({"label": "0"}, None, None)
    assert (failed["output"], failed["text"]) == (None, None) and failed["error"].startswith("Invalid output")
