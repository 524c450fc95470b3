import json
import shlex

import pytest

from budgets import Budget
from budgets.errors import ConfigError
from tests.end_to_end.features.scripts import turns
from tests.support.programs import require
from tests.support.provider import API_KEY, Reply, call, say, steps

SCORE = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}
RUN = ("run", "task.yaml", "--json", "--output-dir")


def test_an_intents_output_is_repaired_twice_at_most_and_one_failure_spares_the_rest(job_for):
    replies = {
        "good": steps(say('{"score": 1}')),
        "fenced": steps(say('```json\n{"score": 2}\n```')),
        "mended": steps(say("Three."), say('{"score": "three"}'), say('{"score": 3}')),
        "hopeless": steps(say("{}")),
    }
    intents = [{"for_each": "rows.jsonl", "description": "${item}", "output_schema": SCORE}]
    job = job_for(lambda request: replies[request.opening.split()[0]](request), planner="none", intents=intents)
    (job.workspace / "rows.jsonl").write_text("\n".join(map(json.dumps, replies)))
    result = job.run_here()
    assert [intent["result"] for intent in result.intents[:3]] == [{"score": n} for n in (1, 2, 3)]
    assert [intent["cost"]["turns"] for intent in result.intents] == [1, 1, 3, 3]
    assert [(i["item"], i["status"], i["stop_reason"]) for i in result.undone] == [
        ("hopeless", "failed", "output_schema")
    ]
    assert "score" in turns(job, "mended")[-1].news and result.status == "completed"
    assert job.value("SELECT count(*) FROM llm_usage WHERE intent_id IS NULL") == 0
    job.reconcile()


def test_valid_output_in_a_write_back_is_kept_but_is_not_done(job_for):
    def worker(request):
        return say('{"score": 9}') if request.told("[Budget reached]") else call("list_files", path=f"{request.step}")

    intents = [{"description": "Score it.", "output_schema": SCORE}]
    result = job_for(worker, planner="none", intents=intents, budget={"intent": {"turns": 3}}).run_here()
    assert (result.intents[0]["status"], result.intents[0]["result"]) == ("partial", '{"score": 9}')


def test_a_run_in_which_every_intent_fails_has_failed(job_for):
    result = job_for(
        steps(say("No.")), planner="none", intents=[{"description": "x", "output_schema": SCORE}]
    ).run_here()
    assert (result.status, result.error) == ("failed", "Every intent failed.")


def test_artifacts_stay_in_their_folder_whatever_they_are_called(job_for, tmp_path):
    names = [
        "../../task.yaml",
        f"{tmp_path}/abs",
        "..",
        ".bashrc",
        "-rf",
        "a\nb\x1b[2J",
        "é" * 300,
        "A.md",
        "a.md",
        "a/b",
    ]
    saves = sum((call("save_artifact", name=name, content=f"text {n}") for n, name in enumerate(names)), Reply())
    job = job_for(steps(saves, say("Saved.")), planner="none", intents=["Save."])
    result = job.run(*RUN, "out/deep").result
    out = job.folder / "out/deep"
    assert {path.name for path in out.iterdir()} == {"answer.md", "result.json", "intents.jsonl", "artifacts"}
    files = list((out / "artifacts").iterdir())
    assert sorted(path.read_text() for path in files) == [f"text {n}" for n in range(len(names))]
    assert all(path.name.isprintable() and path.name[0] not in ".-" for path in files)
    assert json.loads((job.folder / "task.yaml").read_text()) == job.task and not (tmp_path / "abs").exists()
    assert json.loads((out / "result.json").read_text()) == result


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("ln -s {0}/answer.md out/answer.md; ln -s {0} out/artifacts", 0),
        ("rm -r out", 0),
        ("rm -r out; ln -s {0} out", 1),
    ],
)
def test_a_worker_cannot_redirect_an_output_folder_in_the_workspace(job_for, tmp_path, command, code):
    require("bwrap")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    work = call("shell", command=command.format(elsewhere)) + call("save_artifact", name="a", content="b")
    job = job_for(steps(work, say("Done.")), planner="none", intents=["Go."], workers={"tools": ["shell"]})
    outcome = job.run(*RUN, "workspace/out")
    assert (outcome.code, list(elsewhere.iterdir())) == (code, [])
    assert (job.workspace / "out/artifacts/a").exists() == (code == 0) and "Done." in outcome.json["answer"]


def test_an_unwritable_output_folder_is_refused_before_any_spend(job_for):
    job = job_for(steps(say("Done.")), planner="none", intents=["Go."])
    outcome = job.run(*RUN, "task.yaml/out")
    assert outcome.code == 2 and "--output-dir" in outcome.stderr and job.provider.bill == []


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("cap", [{"tokens": 60_000}, {"usd": 0.25}])
def test_an_item_that_the_task_cannot_afford_does_not_hold_up_the_rest(job_for, cap, concurrency):
    job = job_for(
        lambda request: say("Fine."),
        planner="none",
        workers={"tools": [], "concurrency": concurrency},
        intents=[{"for_each": "*.txt", "description": "Sum up: ${item.text}"}],
        budget={"task": cap},
    )
    for number in range(40):
        (job.workspace / f"{number:02}.txt").write_text("the crew logged each tide " * (16_000 if number == 2 else 20))
    result = job.run_here()
    assert (result.status, [intent["item"] for intent in result.undone]) == ("wrapped_up", ["02.txt"])
    # Each try stores the item again.
    assert job.value("SELECT count(*) FROM events WHERE kind = 'intent_started'") <= 39 + 8
    job.reconcile()


def test_the_first_workers_are_expected_to_pay_for_their_tools(job_for):
    def worker(request):
        if request.told("[Budget reached]"):
            return call("record_fact", text="Not yet.")
        return say("Scored.") if request.step >= 4 else call("look", query=str(request.step))

    def look(query: str) -> str:
        """Look it up."""
        return query

    job = job_for(
        worker,
        planner="none",
        tools={"look": {"price": 0.05}},
        workers={"tools": ["look"], "concurrency": 32},
        intents=[f"Score row {number}." for number in range(40)],
        budget={"task": {"usd": 3}},
    )
    result = job.run_here(tools=[look])
    assert sum(intent["status"] == "done" for intent in result.intents) >= 12 and result.spent.usd <= 3


@pytest.mark.parametrize(("failing", "status"), [(("Row 1", "Row 3"), "completed"), (("Row",), "failed")])
def test_the_summary_s_command_tries_the_failed_rows_again_and_updates_the_outputs(job_for, failing, status):
    broken = [True]
    job = job_for(
        lambda request: say("No idea." if broken and request.opening.startswith(failing) else '{"score": 1}'),
        planner="none",
        workers={"tools": []},
        intents=[{"description": f"Row {number}", "output_schema": SCORE} for number in range(5)],
    )
    first = job.run(*RUN, "out")
    assert first.json["status"] == status
    broken.clear()
    requests = len(job.provider.bill)
    job.resume_here()
    assert len(job.provider.bill) == requests

    command = shlex.split(first.stderr.partition("Go on")[2].splitlines()[0])
    assert job.run(*command[1:]).code == 0
    assert len(job.provider.bill) == requests + len(first.json["undone"])
    lines = (job.folder / "out" / "intents.jsonl").read_text().splitlines()
    assert [json.loads(line)["result"] for line in lines] == [{"score": 1}] * 5
    assert job.resume_here(retry_failed=True).status == "completed"
    job.reconcile()


def test_failed_intents_are_tried_again_only_within_the_caps(job_for):
    broken = [True]
    job = job_for(
        lambda request: say("No idea." if broken and "Hard" in request.opening else '{"score": 1}'),
        planner="none",
        workers={"tools": [], "concurrency": 1},
        intents=[{"description": text, "output_schema": SCORE} for text in ("Easy", "Hard")],
        budget={"task": {"turns": 4}},
    )
    assert job.run_here().status == "completed"
    broken.clear()
    with pytest.raises(ConfigError, match="--add-turns"):
        job.resume_here(retry_failed=True)
    assert not job.resume_here(retry_failed=True, add=Budget(turns=5)).undone
    assert len(job.provider.bill) == 5


def test_a_key_in_an_item_or_in_the_context_is_not_stored_shown_or_sent(job_for):
    intents = [
        {"for_each": "*.py", "description": "Review ${item.text}"},
        {"for_each": "rows.csv", "description": "Review ${item.note}"},
    ]
    job = job_for(lambda request: say("Fine."), planner="none", intents=intents, context=[{"file": "workspace/a.py"}])
    (job.workspace / "a.py").write_text(f"KEY = '{API_KEY}'")
    (job.workspace / "rows.csv").write_text(f"id,note\n1,{API_KEY}\n")
    outcome = job.run()
    assert [intent["status"] for intent in outcome.result["intents"]] == ["done", "done"]
    sent = "".join(request.text for request in job.provider.requests)
    stored = "".join(file.read_bytes().decode("latin-1") for file in job.folder.glob("runs.db*") if file.is_file())
    assert "KEY = '[redacted]'" in sent and API_KEY not in sent + stored + outcome.stdout + outcome.stderr
