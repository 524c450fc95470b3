"""How the gateway ends an agent, on virtual time."""

import itertools
import random

import pytest
import trio

from budgets import Budget
from tests.support import virtual
from tests.support.agent_scripts import surveyor, with_planner
from tests.support.provider import Provider, call, say
from tests.support.survey import Survey, codes_in, codes_paid_for
from tests.support.virtual import VirtualRun
from tests.support.virtual_agent import AS_AGENT, Forwarding, playing, reader, team_of
from workers.gateway.refusal import Refusal
from workers.gateway.worker import QUIET_SECONDS, SAVING_SECONDS

LONG = Survey(80, 80)


@pytest.fixture(autouse=True)
def _clients_forward(monkeypatch):
    monkeypatch.setattr(virtual, "DirectClient", type("Client", (Forwarding, virtual.DirectClient), {}))


def run_agent(folder, agent, model=surveyor, survey=LONG, workers=None, provider=None, **keys):
    keys = {"planner": "none", "sandbox": "none", "workers": AS_AGENT["workers"] | (workers or {})} | keys
    run = VirtualRun(folder, Provider(model, **(provider or {})), survey, **keys)
    with playing(agent):
        run.start()
    assert run.sql("select coalesce(sum(input_tokens + output_tokens), 0) from llm_usage") == [(run.provider.tokens,)]
    return run


def last_turns(run):
    return [entry for entry in run.provider.bill if entry.request.told("[Budget reached]")]


def test_the_last_turn_reports_all_that_was_read_and_what_follows_is_refused(tmp_path):
    refusals = []

    async def stubborn(gateway, prompt):
        await reader(gateway, prompt)
        while True:
            try:
                rewritten = [{"role": role, "content": "Once more."} for role in ("user", "assistant", "user")]
                await gateway.chat(rewritten, ["read_file"])
            except Refusal as refusal:
                refusals.append(refusal.status)
                await trio.sleep(1)

    run = run_agent(tmp_path, stubborn, budget={"intent": {"tokens": "100k"}})
    [last], [intent] = last_turns(run), run.result.intents
    assert last is run.provider.bill[-1] and not last.request.tools
    assert (intent["status"], intent["stop_reason"]) == ("partial", "intent_budget")
    assert codes_in(intent["result"]) == codes_paid_for(run.provider)
    assert 80_000 < run.provider.tokens <= 100_000
    assert set(refusals) == {400} and len(refusals) <= QUIET_SECONDS + SAVING_SECONDS + 1
    assert run.sql("select count(*) from llm_usage where phase = 'write_back'") == [(1,)]


def test_an_agent_is_not_bound_by_the_default_of_max_turns_but_by_one_that_is_set(tmp_path):
    survey = Survey(42, 42, size=20)
    free = run_agent(tmp_path / "free", reader, survey=survey)
    assert codes_in(free.result.answer) == survey.codes and not last_turns(free)
    bound = run_agent(tmp_path / "bound", reader, survey=survey, workers={"max_turns": 5})
    assert len(bound.provider.bill) == 5 and len(codes_in(bound.result.answer)) == 4
    assert bound.result.intents[0]["stop_reason"] == "max_turns"


def test_each_sub_agent_has_a_last_turn(tmp_path):
    run = run_agent(tmp_path, team_of(8, Survey(80, 10).descriptions), budget={"intent": {"tokens": "120k"}})
    assert len({entry.request.opening for entry in last_turns(run)}) == 8
    assert codes_in(run.result.answer) == codes_paid_for(run.provider)
    assert 100_000 < run.provider.tokens <= 120_000


def test_sub_agents_that_cannot_start_do_not_cost_the_work_of_those_that_did(tmp_path):
    run = run_agent(tmp_path, team_of(40, Survey(80, 2).descriptions), budget={"intent": {"tokens": "50k"}})
    assert codes_in(run.result.answer) == codes_paid_for(run.provider) > set()
    assert 36_000 < run.provider.tokens <= 50_000


def test_a_crowd_of_sub_agents_does_not_take_its_last_turns_one_by_one(tmp_path):
    survey, keys = Survey(256, 4), {"intents": ["Survey it all."], "budget": {"intent": {"tokens": "200k"}}}
    run = run_agent(tmp_path, team_of(64, survey.descriptions), survey=survey, **keys)
    assert run.result.spent.seconds < 50  # virtual, at a second a call
    assert 170_000 < run.provider.tokens <= 200_000


def test_a_last_turn_that_is_not_prose_leaves_the_last_results_on_the_board(tmp_path):
    def deaf(request):
        return call("read_file", path=f"page-{request.step:05}.txt")

    run = run_agent(tmp_path, reader, deaf, budget={"intent": {"tokens": "40k"}})
    assert len(last_turns(run)) == 1
    assert codes_in(run.result.answer) >= codes_paid_for(run.provider) > set()


def test_a_result_too_large_to_pay_for_is_clipped_in_the_last_turn(tmp_path):
    survey = Survey(3, 3, size=400_000)
    run = run_agent(tmp_path, reader, survey=survey, budget={"intent": {"tokens": "30k"}}, provider={"counting": False})
    [last] = last_turns(run)
    assert 15_000 < len(last.request.results[0]) < 30_000 and "fit the budget.]" in last.request.results[0]


def test_a_call_that_is_refused_after_the_answer_takes_no_last_turn_and_keeps_the_answer(tmp_path):
    async def titled(gateway, prompt):
        await gateway.chat([{"role": "user", "content": "Name this."}])
        answer = await reader(gateway, prompt)
        with pytest.raises(Refusal):
            await gateway.chat([{"role": "user", "content": "Remember this. " * 10_000}])
        return answer

    survey = Survey(3, 3)
    run = run_agent(tmp_path, titled, survey=survey, budget={"intent": {"tokens": "30k"}})
    assert run.result.intents[0]["status"] == "partial" and codes_in(run.result.answer) == survey.codes
    assert not last_turns(run)


@pytest.mark.parametrize("level", ["task", "intent"])
def test_at_a_deadline_the_gateway_takes_the_last_turn_of_an_agent_that_is_busy(tmp_path, level):
    async def slow(gateway, prompt):
        with trio.move_on_after(4.5):
            await reader(gateway, prompt)
        await trio.sleep_forever()

    run = run_agent(tmp_path, slow, budget={level: {"seconds": 100}})
    assert len(last_turns(run)) == 1 and run.result.spent.seconds < 100
    assert run.result.intents[0]["stop_reason"] == {"task": "deadline", "intent": "intent_deadline"}[level]
    assert codes_in(run.result.intents[0]["result"]) == codes_paid_for(run.provider) > set()


def test_an_agent_whose_answer_comes_during_the_wind_down_is_done(tmp_path):
    keys = {"budget": {"intent": {"seconds": 100}}, "provider": {"latency": 95}}
    assert run_agent(tmp_path, reader, lambda _: say("Done."), **keys).result.intents[0]["status"] == "done"


def test_an_exit_with_0_after_a_failed_or_cut_request_is_not_done(tmp_path):
    async def careless(gateway, prompt):
        try:
            return (await gateway.chat([{"role": "user", "content": prompt}], max_tokens=20))["content"]
        except Refusal:
            return "All done!"

    cut = run_agent(tmp_path / "cut", careless, lambda _: say("word " * 100)).result.intents[0]
    failed = run_agent(tmp_path / "failed", careless, provider={"faults": lambda _: 400}).result.intents[0]
    assert (cut["status"], cut["stop_reason"]) == ("partial", "output_cap")
    assert (failed["status"], failed["stop_reason"]) == ("failed", "provider")


def test_a_cap_too_small_for_the_first_request_says_what_it_needs(tmp_path):
    async def wordy(gateway, prompt):
        return await reader(gateway, "word " * 20_000)

    run = run_agent(tmp_path, wordy, budget={"task": {"tokens": "20k"}})
    assert run.result.status == "wrapped_up" and not run.provider.bill
    assert "first request and its last turn need" in run.result.warnings[0]


def test_a_request_whose_client_has_gone_is_not_sent(tmp_path):
    async def impatient(gateway, prompt):
        async def ask(text, seconds):
            with trio.move_on_after(seconds):
                await gateway.chat([{"role": "user", "content": text}])

        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask, "First.", 100)
            await trio.sleep(0.5)
            nursery.start_soon(ask, "Second.", 5)
        await trio.sleep(100)
        return "Done."

    run = run_agent(tmp_path, impatient, budget={"task": {"tokens": "9k"}}, provider={"latency": 20})
    assert [request.opening for request in run.provider.requests] == ["First."]
    assert run.sql("select count(*) from llm_usage") == [(1,)]


def test_runs_that_end_on_a_tool_call_do_not_strand_their_last_turns(tmp_path):
    async def typed(gateway, prompt):
        for number in itertools.count():
            await gateway.chat([{"role": "user", "content": f"Item {number}. " + "word " * 2000}], ["final_result"])

    run = run_agent(tmp_path, typed, lambda _: call("final_result"), budget={"intent": {"tokens": "200k"}})
    assert run.provider.tokens > 160_000 and not last_turns(run)


def test_an_agent_that_edits_its_history_keeps_one_conversation_and_each_message_is_stored_once(tmp_path):
    async def editor(gateway, prompt):
        messages = [{"role": "system", "content": "The time is 0."}, {"role": "user", "content": prompt}]
        for step in range(1, 5):
            messages.append(reply := await gateway.chat(messages, ["read_file"]))
            [made] = reply["tool_calls"]
            messages.append({"role": "tool", "tool_call_id": made["id"], "content": LONG.text(step - 1)})
            messages[0] = {"role": "system", "content": f"The time is {step}."}
        return "Enough."

    stored = run_agent(tmp_path, editor).sql("select conversation, role, text, calls from messages")
    assert len({row[0] for row in stored}) == 1 and len(set(stored)) == len(stored)
    assert [sum(row[1] == role for row in stored) for role in ("user", "assistant", "tool")] == [1, 4, 3]


def test_agents_and_built_in_roles_share_a_task_and_a_top_up_goes_on_from_the_last_turns(tmp_path):
    survey = Survey(40, 10)
    intents = [{"description": text, "role": "outside" if n else None} for n, text in enumerate(survey.descriptions)]

    def model(request):
        return survey.model(request) if "record_fact" in request.tools else with_planner(survey)(request)

    keys = {"roles": {"outside": AS_AGENT["workers"]}, "intents": intents, "budget": {"task": {"tokens": "110k"}}}
    run = VirtualRun(tmp_path, Provider(model), survey, sandbox="none", **keys)
    with playing(reader):
        assert run.start().status == "wrapped_up" and run.provider.tokens <= 110_000
        assert codes_in(run.result.answer) >= codes_paid_for(run.provider)
        assert codes_in(run.resume(Budget(tokens=400_000)).answer) == survey.codes
    assert {role for (role,) in run.sql("select role from llm_usage")} == {"planner", "worker", "outside"}


def test_stdout_must_fit_the_schema_of_the_intent(tmp_path):
    async def echo(gateway, prompt):
        assert '"required": ["n"]' in prompt
        return (await gateway.chat([{"role": "user", "content": prompt}]))["content"]

    schema = {"type": "object", "required": ["n"]}
    intents = [{"description": text, "output_schema": schema} for text in ('{"n": 1}', '{"m": 1}')]
    run = run_agent(tmp_path, echo, lambda request: say(request.opening.splitlines()[0]), intents=intents)
    good, bad = run.result.intents
    assert (good["result"], bad["status"], bad["stop_reason"]) == ({"n": 1}, "failed", "output_schema")


@pytest.mark.parametrize("seed", range(4))
def test_the_cap_holds_with_many_holds_on_one_intent(tmp_path, seed):
    rng = random.Random(seed)
    survey = Survey(60, rng.choice([3, 10, 30]), size=rng.choice([500, 3000, 12_000]), seed=seed)
    unit, cap = rng.choice([("tokens", rng.randrange(30_000, 150_000)), ("usd", rng.uniform(0.3, 0.6)), ("turns", 25)])
    provider = {"counting": rng.random() < 0.5, "latency": lambda _: rng.uniform(0.05, 2)}
    keys = {"budget": {rng.choice(["task", "intent"]): {unit: cap}}, "intents": ["Survey it all."]}
    run = run_agent(
        tmp_path, team_of(rng.choice([2, 8, 20]), survey.descriptions), survey=survey, provider=provider, **keys
    )
    billed = {"tokens": run.provider.tokens, "usd": run.provider.usd, "turns": len(run.provider.bill)}
    assert 0 < billed[unit] <= cap
    assert not [warning for warning in run.result.warnings if "billed more" in warning]
    assert codes_in(run.result.answer) >= codes_paid_for(run.provider)
