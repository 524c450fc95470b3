"""Model settings in a whole task: what is stored of them, what is warned of, and what they do to holds."""

import pytest

from budgets import Budget
from budgets.bounds import PER_MESSAGE
from budgets.errors import ConfigError
from tests.support.provider import Reply, call, say, steps

SECRET = "gate-0123456789abcdef"


def test_no_header_or_fallback_key_is_stored_and_a_resume_has_them_again(scripted):
    job = scripted(
        steps(call("read_file", path="a.txt"), call("list_files"), say("Done.")), planner="none", intents=["Read."]
    )
    (job.workspace / "a.txt").write_text(f"{SECRET}-1 {SECRET}-2 {SECRET}-3")
    job.env["SPARE_KEY"] = f"{SECRET}-3"
    spare = job.provider.settings(api_key_env="SPARE_KEY", headers={"X-Gate-Key": f"{SECRET}-2"})
    job.task["model"] |= {"headers": {"X-Gate-Key": f"{SECRET}-1"}, "fallback": spare, "patience": "1m"}
    job.task["budget"] = {"task": {"turns": 2}}
    assert job.run_here().status == "wrapped_up"
    assert job.resume_here(add=Budget(turns=20)).status == "completed"
    assert not any(SECRET.encode() in path.read_bytes() for path in job.folder.glob("runs.db*"))


@pytest.mark.parametrize("budget", [{"task": {"usd": 1}}, {"intent": {"tokens": 100_000}}])
def test_a_fallback_that_searches_by_itself_is_refused_under_a_cap(scripted, budget):
    job = scripted(steps(say("Done.")), planner="none", intents=["Work."], budget=budget)
    job.task["model"]["fallback"] = job.provider.settings() | {"name": "gpt-5-search-api"}
    with pytest.raises(ConfigError, match="gpt-5-search-api searches the web"):
        job.run_here()
    assert not job.provider.bill


def test_the_bound_after_a_reply_allows_for_reasoning_that_was_rounded_down(scripted):
    first = call("list_files") + Reply(reasoning_tokens=128)
    job = scripted(steps(first, say("Done.")), planner="none", intents=["Work."], protocol="openai-responses")
    job.run_here()
    before, after = job.rows("SELECT * FROM llm_usage ORDER BY started_at")
    input_held = after.held_tokens - job.provider.requests[-1].max_output
    assert input_held >= before.input_tokens + before.output_tokens + 64 + 3 * PER_MESSAGE
