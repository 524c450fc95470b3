import json
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest

from orchestrator.cli import main
from orchestrator.pools.definitions import set_pool
from orchestrator.pools.leases import open_lease
from tests.support.rows import NOON, add, add_task, intent, tool_call, usage

CENT = 10**7


@pytest.fixture
def books(db):
    """Two tasks. t1 has a row of every kind and drew on a pool; t2 ran a day later on an unpriced model."""
    set_pool(db, "team", tokens=10_000)
    add_task(db, "t1", status="wrapped_up", pool="team", cap_tokens=5000, cap_nanousd=100 * CENT)
    add(db, "intents", intent(1, status="done", description="=cmd|'/c calc'\x1b[2J"), intent(2, status="queued"))
    lease = open_lease(db, id="l", task_id="t1", pool="team", now=NOON)
    cached = {"cache_read_tokens": 600, "cache_write_tokens": 100, "cache_saved_nanousd": 3 * CENT}
    rows = [
        usage(500, role="planner", phase="wrap_up", model="big", cost_nanousd=20 * CENT),
        usage(1000, intent_id="t1-1", output_tokens=200, reasoning_tokens=50, held_tokens=1500, **cached),
        usage(300, intent_id="t1-1", status="unknown", cost_nanousd=4 * CENT, error="timed out"),
        usage(0, intent_id="t1-1", status="error", cost_nanousd=0, error="429"),
    ]
    add(db, "llm_usage", *rows, pool="team", lease_id="l", cost_nanousd=10 * CENT)
    calls = tool_call(cost_nanousd=CENT), tool_call(name="shell", status="refused")
    add(db, "tool_calls", *calls, intent_id="t1-1", pool="team", lease_id="l")
    lease.close()
    later = NOON + timedelta(days=1)
    add_task(db, "t2", created_at=later)
    add(db, "llm_usage", usage(70, model="local", started_at=later), task_id="t2")
    return db


@pytest.fixture
def cli(database_url, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATE_DATABASE_URL", database_url)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["orchestrate", *arguments])
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=end.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run
