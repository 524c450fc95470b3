"""The README's example on its real model, under a smaller budget. The weights are downloaded once."""

import sqlite3
from contextlib import closing
from pathlib import Path

import orchestrator

TASK = Path(__file__).parents[3] / "config" / "examples" / "invoices" / "task.yaml"
CAP = 7500


def test_granite_plans_reads_takes_notes_and_answers_when_the_budget_runs_out(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATE_TASK_BUDGET_TOKENS", str(CAP))
    result = orchestrator.run(TASK, database=f"sqlite:///{tmp_path / 'runs.db'}")

    with closing(sqlite3.connect(tmp_path / "runs.db")) as db:
        used = {name for (name,) in db.execute("SELECT name FROM tool_calls WHERE status = 'ok'")}
        [[tokens]] = db.execute("SELECT sum(input_tokens + output_tokens) FROM llm_usage")
        [[wrap_ups]] = db.execute("SELECT count(*) FROM llm_usage WHERE phase = 'wrap_up' AND status = 'ok'")
    assert (result.status, result.stop_reason, len(result.intents), wrap_ups) == ("wrapped_up", "token_budget", 20, 1)
    assert used >= {"add_intents", "read_file", "record_fact"}
    assert tokens == result.spent.tokens <= CAP
    assert "Alder Print" in result.answer and "$365" in result.answer and "Left undone" in result.answer
