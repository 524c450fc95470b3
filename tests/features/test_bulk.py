import json

import pytest

from tests.features.scripts import turns
from tests.support.programs import require
from tests.support.provider import Reply, call, say, steps

SCORE = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}
RUN = ("run", "task.yaml", "--json", "--output-dir")


def test_an_intents_output_is_repaired_twice_at_most_and_one_failure_spares_the_rest(job_for):
    replies = {
        "good": steps(say('{"score": 1}')),
        "fenced": steps(say('```json\n{"score": 2}\n```')),
        "mended": steps(say("Three."), say('{"score": "3"}'), say('{"score": 3}')),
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


def test_valid_output_in_a_write_back_counts_as_done(job_for):
    def worker(request):
        return say('{"score": 9}') if request.told("[Budget reached]") else call("list_files", path=f"{request.step}")

    intents = [{"description": "Score it.", "output_schema": SCORE}]
    result = job_for(worker, planner="none", intents=intents, budget={"intent": {"turns": 3}}).run_here()
    assert (result.intents[0]["status"], result.intents[0]["result"]) == ("done", {"score": 9})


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
