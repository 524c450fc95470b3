import json

from orchestrator.bulk.result_json import result_json
from planner import fallback_answer


def test_the_json_that_is_printed_in_pieces_is_the_results_own(table_job):
    result = table_job().tickets(3, hard=[1]).run_here()
    assert type(result.intents) is type(result.undone) is list
    assert "".join(result_json(result)) == json.dumps(result.to_dict(), indent=2) + "\n"


def test_a_huge_answer_is_stored_in_part_and_still_given_whole(table_job, monkeypatch):
    monkeypatch.setattr(fallback_answer, "STORED_CHARS", 200)
    job = table_job().tickets(9)
    answer = job.run_here().answer
    assert "ticket 8" in answer and "ticket 8" not in job.value("SELECT answer FROM tasks")
    assert job.resume_here().answer == answer
