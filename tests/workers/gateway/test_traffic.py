"""Ordinary traffic beyond plain chat, against a client that records what is forwarded. On virtual time."""

import json

import pytest
import trio

from budgets import Usage
from budgets.price_list import look_up
from tests.support import virtual
from tests.support.provider import Provider, say
from tests.support.virtual import VirtualRun
from tests.support.virtual_agent import AS_AGENT, playing
from tests.workers.gateway.test_images_are_held import CLAUDE
from tests.workers.gateway.test_request import CHAT, HELLO, MESSAGES, MODEL, RESPONSES, request, with_part
from workers.gateway.conversations import MOST_IDLE
from workers.gateway.downstream import Downstream
from workers.gateway.last_turn import LastTurn
from workers.gateway.refusal import Refusal
from workers.gateway.request import EmbeddingRequest
from workers.models.base import ModelError
from workers.models.messages import Message, Reply, ToolCall

IMAGE = {"type": "image", "source": {"type": "base64", "data": "A" * 500_000}}
PDF = {"type": "document", "source": {"type": "base64", "data": "AAAA"}}
TOOLS = [{"name": "look", "input_schema": {}}]


def prose(body):
    return Message("assistant", "Fine."), Usage(1000, 10)


@pytest.fixture
def play(tmp_path, monkeypatch):
    def play(agent, answer=prose, count=None, settings=CLAUDE, **cap):
        sent = []

        class Client(virtual.DirectClient):
            async def count_forwarded(self, body, wire, headers):
                return count

            async def forward(self, body, headers=None, *, wire=None, relay=None):
                sent.append(body)
                (message, usage), id = answer(body), f"r{len(sent)}"
                await trio.sleep(1)
                return Reply(message, "done", usage, response_id=id), id.encode()

            async def embed(self, body):
                sent.append(body)
                return Reply(Message("assistant"), usage=Usage(1000, 0)), b"{}"

        async def program(gateway, prompt):
            async def ask(wire, *items, **fields):
                given = request(wire, *items, model=settings["name"], max_tokens=100, **fields)
                return (await gateway._calls.serve(given, Downstream())).body.decode()

            await agent(ask, gateway._calls)
            return ""

        monkeypatch.setattr(virtual, "DirectClient", Client)
        keys = {"planner": "none", "intents": ["Work."], "budget": {"task": cap or {"usd": 100}}}
        run = VirtualRun(tmp_path, Provider(say), settings=settings, **keys, **AS_AGENT)
        with playing(program):
            run.start()
        run.sent, run.held = sent, [n for (n,) in run.sql("select held_tokens from llm_usage order by started_at")]
        return run

    return play


def test_an_image_is_held_at_its_most_once_and_never_as_text(play):
    async def agent(ask, calls):
        await ask(MESSAGES, with_part(**IMAGE))
        await ask(MESSAGES, with_part(**IMAGE), {"role": "assistant", "content": "Fine."}, HELLO)

    first, second = play(agent).held
    assert 4784 < first < 6500 and 1000 < second < 1500


@pytest.mark.parametrize(
    ("provider", "name", "is_sent"),
    [("openai", "our-deployment", True), ("openai", "qwen3-vl-plus", False), ("vllm", "our-model", False)],
)
def test_another_makers_image_is_not_held_at_openais_figure(play, provider, name, is_sent):
    image = with_part(type="input_image", image_url="data:image/png;base64,AAAA")
    run = play(lambda ask, _: ask(RESPONSES, image), settings=CLAUDE | {"provider": provider, "name": name})
    assert run.held[0] > 48_169 if is_sent else (not run.sent and "image_tokens" in run.result.warnings[0])


def test_after_a_fatal_error_the_agent_is_told_of_that_and_not_of_the_budget(play):
    told = []

    def answer(body):
        raise ModelError("No credit is left.", kind="fatal", cause="credit", billed=False)

    async def agent(ask, calls):
        for _ in range(2):
            with pytest.raises(Refusal) as refused:
                await ask(MESSAGES)
            told.append(str(refused.value))

    play(agent, answer)
    assert "No credit" in told[1] and "Budget" not in told[1]


@pytest.mark.parametrize("count", [30_000, None])
def test_a_pdf_is_sent_only_if_the_provider_counts_it(play, count):
    run = play(lambda ask, _: ask(MESSAGES, with_part(**PDF)), count=count)
    assert run.held == [30_100] if count else (not run.sent and "must be counted" in run.result.warnings[0])


def test_a_response_that_came_through_may_be_gone_on_from(play):
    async def agent(ask, calls):
        await ask(RESPONSES, previous_response_id=await ask(RESPONSES))
        await ask(RESPONSES, previous_response_id="r2", instructions="Other.")
        await ask(RESPONSES, previous_response_id="elsewhere")

    run = play(agent, settings=CLAUDE | {"provider": "openai-responses", "name": "gpt-6.2-sol"})
    assert len(run.held) == 3 and 1110 < run.held[1] < 1300 < run.held[2]
    assert "previous_response_id" in run.result.warnings[0]


def test_embeddings_are_priced_rows_that_a_cap_ends(play):
    async def agent(ask, calls):
        while True:
            await calls.serve(
                EmbeddingRequest.parse(CHAT, json.dumps({"input": "x" * 3000}).encode(), {}), Downstream()
            )

    run = play(agent, settings=CLAUDE | {"provider": "openai", "name": "gpt-4o"}, tokens=20_000)
    assert len(run.sent) == len(run.held) == 17 and run.result.stop_reason == "token_budget"
    assert look_up("text-embedding-3-small", provider="openai").price.ceiling(1_000_000, 0) == 20_000_000


@pytest.mark.parametrize("pause", [0, 5])
def test_only_a_client_that_gave_up_is_given_the_earlier_reply(play, pause):
    answers = []

    async def agent(ask, calls):
        async with trio.open_nursery() as nursery:
            given = request(MESSAGES, model=CLAUDE["name"], max_tokens=100)
            nursery.start_soon(calls.serve, given, impatient := Downstream())
            await trio.sleep(0.5)
            impatient.hang_up()
            await trio.sleep(pause)
            answers.extend([await ask(MESSAGES), await ask(MESSAGES)])

    assert len(play(agent).sent) == 2 and answers == ["r1", "r2"]


@pytest.mark.parametrize("obeys", [True, False])
def test_claudes_last_turn_keeps_its_cache_and_still_brings_an_answer(play, obeys):
    def answer(body):
        tokens, is_off = sum(len(message["content"]) for message in body["messages"]), "tool_choice" in body
        usage = Usage(tokens, 10, 0 if is_off else max(tokens - 2000, 0), tokens if is_off else min(tokens, 2000))
        if is_off or (obeys and "[Budget reached]" in str(body["messages"][-1])):
            return Message("assistant", "Found it."), usage
        return Message("assistant", "", (ToolCall("c", "look", "{}"),)), usage

    async def agent(ask, calls):
        items = [HELLO]
        while not calls.reason:
            await ask(MESSAGES, *items, tools=TOOLS)
            items += [{"role": "assistant", "content": "."}, {"role": "user", "content": "x" * 2000}]

    run = play(agent, answer, usd=1)
    assert "Found it." in run.result.answer and 0.6 < run.result.spent.usd <= 1
    assert ["tool_choice" in body for body in run.sent[-2:]] == [False, not obeys]


@pytest.mark.parametrize(
    ("name", "choice"), [("final_result", "required"), ("Weather", "required"), ("final_result", "auto")]
)
def test_a_typed_agents_last_turn_may_call_its_output_tool(name, choice):
    used = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look"}}]}
    given = request(CHAT, HELLO, used, tools=[{"function": {"name": n}} for n in ("look", name)], tool_choice=choice)
    last = LastTurn.of(given, {"agent-last-typed-turn": "Stop."}, keeps_choice=False)
    forced = {"type": "function", "function": {"name": name}}
    assert last.applied_to(given.body, given, MODEL)["tool_choice"] == (forced if choice == "required" else "auto")
    replies = (Reply(Message("assistant", "", (ToolCall("d", called, "{}"),))) for called in (name, "look"))
    assert [*map(last.answer_in, replies)] == ["{}", ""]


def test_the_notice_goes_before_a_closing_system_message():
    given = request(MESSAGES, HELLO, {"role": "system", "content": "A file changed."})
    sent = LastTurn("Stop.").applied_to(given.body, given, MODEL)["messages"]
    assert [message["role"] for message in sent] == ["user", "user", "system"]


@pytest.mark.parametrize("wire", [CHAT, RESPONSES, MESSAGES])
def test_a_stream_ends_with_the_providers_own_error(wire):
    error = {"code": "context_length_exceeded", "message": "Too long."}
    cause = ModelError("", kind="overflow", billed=False, body=json.dumps({"error": error}, indent=1).encode())
    last = json.loads(Refusal("", "provider_error", 400, cause).events(wire).rpartition(b"data: ")[2])
    assert last.get("response", last)["error"] == error


def test_independent_requests_with_an_example_are_forgotten(play):
    kept = []

    async def agent(ask, calls):
        for number in range(MOST_IDLE + 60):
            await ask(
                MESSAGES, HELLO, {"role": "assistant", "content": "Hi."}, {"role": "user", "content": str(number)}
            )
        kept.extend(calls.conversations.all)

    assert len(play(agent).sent) == MOST_IDLE + 60 and len(kept) < MOST_IDLE + 30
