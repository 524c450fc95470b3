"""No output takes the place of a file that the task reads, or of one that is not ours."""

import errno
from dataclasses import replace

import pytest

from budgets import Budget
from budgets.errors import ConfigError
from orchestrator.bulk.output_dir import write_outputs
from orchestrator.result import Result, Spent
from orchestrator.store.database import open_database
from orchestrator.views.report.page import write_report
from tests.support.provider import say
from tests.workers.tools.samples import excel

RESULT = Result("t", "completed", "finished", "Text.", Spent(0, 0, 0, 0), Budget())


@pytest.mark.parametrize(
    "keys",
    [
        {"intents": [{"description": "Sum up.", "files": "*.txt"}]},
        {"intents": [{"description": "Sum up ${item}.", "for_each": "*.txt"}]},
        {"intents": ["Sum up."], "context": [{"id": "prices", "file": "workspace/*.txt"}]},
    ],
)
def test_an_input_is_not_written_over_by_any_name(table_job, keys):
    job = table_job(lambda request: say("Fine."), **keys)
    (job.workspace / "prices.txt").write_text("bolt,417")
    for name in ("out.csv", "out.html"):
        (job.folder / name).symlink_to(job.workspace / "prices.txt")
    with pytest.raises(ConfigError, match="the task reads"):
        job.run_here(output=job.folder / "out.csv")
    assert not job.provider.bill
    job.run_here()
    with pytest.raises(ConfigError, match="the task reads"):
        job.resume_here(output=job.folder / "out.csv")
    with open_database(job.database) as db, pytest.raises(ConfigError, match="the task reads"):
        write_report(db, job.task_id, job.folder / "out.html", transcripts=False)


@pytest.mark.parametrize("name", ["prices.csv", "prices.xlsx"])
def test_a_file_that_workers_could_look_up_is_not_written_over_but_an_earlier_output_is(table_job, name):
    job = table_job(lambda request: say("Fine."), intents=["Look up the price."], workers={"tools": ["read_file"]})
    (file := job.workspace / name).write_bytes(excel(Prices={1: ["bolt", 417]}) if "x" in name else b"bolt,417")
    with pytest.raises(ConfigError, match="the task reads"):
        job.run_here(output=file)
    assert not job.provider.bill
    file.unlink()
    assert [job.run_here(output=file).status for _ in range(2)] == ["completed"] * 2


def test_the_output_folder_may_not_replace_the_table(table_job):
    job = table_job(intents=[{"description": "Check ${item.text}", "for_each": "intents.jsonl"}])
    (job.workspace / "intents.jsonl").write_text('{"text": "a"}\n')
    outcome = job.run("run", "task.yaml", "--output-dir", "workspace")
    assert (outcome.code, "the task reads" in outcome.stderr, job.provider.bill) == (2, True, [])


def test_only_an_answer_that_we_wrote_is_removed(tmp_path):
    write_outputs(replace(RESULT, answer="{}", output={}), tmp_path)
    write_outputs(RESULT, tmp_path)
    assert not (tmp_path / "answer.json").exists()
    (tmp_path / "answer.json").write_text("{}\n")
    write_outputs(RESULT, tmp_path)
    assert (tmp_path / "answer.json").exists()


def test_a_full_disk_leaves_the_earlier_outputs_whole(tmp_path):
    class Unwritable(str):
        def encode(self, **_):
            raise OSError(errno.ENOSPC, "No space left on device")

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    write_outputs(RESULT, tmp_path)
    before = files()
    with pytest.raises(OSError, match="No space"):
        write_outputs(replace(RESULT, answer="New.", artifacts=[{"name": "a", "content": Unwritable("b")}]), tmp_path)
    assert files() == before
