"""The scripted provider is the yardstick for other tests, so the vendors' own clients check it."""

import json
import socket
import sqlite3
import time
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import anthropic
import openai
import pytest

from tests.support.billing import Charge
from tests.support.job import Job
from tests.support.provider import API_KEY, Provider, Reply, Request, call, say, steps
from tests.support.script import Turn
from tests.support.survey import Survey, codes_in, codes_paid_for

LONG = "word " * 2000
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
SCRIPT = steps(say("Looking now, at some length.") + call("read", path="a-rather-long-name.txt"), say("Done."))


def openai_client(provider, key=API_KEY):
    return openai.OpenAI(base_url=f"{provider.url}/v1", api_key=key, max_retries=0)


def anthropic_client(provider):
    return anthropic.Anthropic(base_url=provider.url, api_key=API_KEY, max_retries=0)


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize("streamed", [False, True])
def test_the_openai_client_holds_a_chat_conversation(streamed):
    with Provider(SCRIPT) as provider, openai_client(provider) as client:

        def ask(*messages):
            tools = [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]
            if not streamed:
                return client.chat.completions.create(model="m", messages=messages, tools=tools)
            usage = {"include_usage": True}
            with client.chat.completions.stream(model="m", messages=messages, tools=tools, stream_options=usage) as s:
                return s.get_final_completion()

        first = ask(user(LONG))
        message = first.choices[0].message
        [made] = message.tool_calls
        second = ask(user(LONG), message.to_dict(), {"role": "tool", "tool_call_id": made.id, "content": "text"})
    assert json.loads(made.function.arguments) == {"path": "a-rather-long-name.txt"}
    assert second.choices[0].message.content == "Done."
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.prompt_tokens
    assert first.usage.total_tokens + second.usage.total_tokens == provider.tokens


@pytest.mark.parametrize("streamed", [False, True])
def test_the_openai_client_holds_a_responses_conversation(streamed):
    with Provider(SCRIPT) as provider, openai_client(provider) as client:
        common = {"model": "m", "tools": [{"type": "function", "name": "read", "parameters": SCHEMA}]}

        def ask(*items):
            if not streamed:
                return client.responses.create(input=items, **common)
            with client.responses.stream(input=items, **common) as stream:
                return stream.get_final_response()

        counted = client.responses.input_tokens.count(input=[user(LONG)], **common).input_tokens
        first = ask(user(LONG))
        result = {"type": "function_call_output", "call_id": first.output[1].call_id, "output": "text"}
        second = ask(user(LONG), *(item.to_dict() for item in first.output), result)
    assert (first.output_text, second.output_text) == ("Looking now, at some length.", "Done.")
    assert counted == first.usage.input_tokens
    assert first.usage.total_tokens + second.usage.total_tokens == provider.tokens


@pytest.mark.parametrize("streamed", [False, True])
def test_the_anthropic_client_holds_a_signed_and_cached_conversation(streamed):
    with Provider(SCRIPT, signed=True) as provider, anthropic_client(provider) as client:
        common = {"model": "m", "tools": [{"name": "read", "input_schema": SCHEMA}]}

        def ask(*messages):
            options = {**common, "messages": messages, "max_tokens": 100, "cache_control": {"type": "ephemeral"}}
            if not streamed:
                return client.messages.create(**options)
            with client.messages.stream(**options) as stream:
                return stream.get_final_message()

        counted = client.messages.count_tokens(messages=[user(LONG)], **common).input_tokens
        first = ask(user(LONG))
        reply = {"role": "assistant", "content": [block.to_dict() for block in first.content]}
        result = user([{"type": "tool_result", "tool_use_id": first.content[2].id, "content": "text"}])
        second = ask(user(LONG), reply, result)
        with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
            ask(user("edited"), reply, result)
        with pytest.raises(anthropic.BadRequestError, match="have no result"):
            ask(user(LONG), reply, user("Go on."))
    assert first.content[2].input == {"path": "a-rather-long-name.txt"}
    assert first.usage.cache_creation_input_tokens == second.usage.cache_read_input_tokens == counted
    kinds = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    assert sum(getattr(message.usage, kind) for message in (first, second) for kind in kinds) == provider.tokens


@pytest.mark.parametrize(
    ("fault", "error", "billed"),
    [
        (429, openai.RateLimitError, False),
        ("quota", openai.RateLimitError, False),
        (500, openai.InternalServerError, False),
        (504, openai.InternalServerError, True),
        ("drop", openai.APIConnectionError, True),
        ("stall", openai.APITimeoutError, True),
        ("stream-error", openai.APIError, True),
    ],
)
def test_a_fault_reaches_the_client_and_is_billed_as_documented(fault, error, billed):
    timeout = 0.3 if fault == "stall" else 30
    with Provider(SCRIPT, faults={fault: 1}) as provider, openai_client(provider) as client, pytest.raises(error):
        list(client.chat.completions.create(model="m", messages=[user("Hi")], stream=True, timeout=timeout))
    assert (len(provider.bill), provider.tokens > 0) == (1, billed)


@pytest.mark.parametrize(("fault", "finished"), [("cut", False), ("no-usage", True)])
def test_a_stream_can_end_without_its_usage(fault, finished):
    with Provider(SCRIPT, faults=lambda request: fault) as provider, openai_client(provider) as client:
        options = {"stream": True, "stream_options": {"include_usage": True}}
        chunks = list(client.chat.completions.create(model="m", messages=[user("Hi")], **options))
    assert provider.tokens and not any(chunk.usage for chunk in chunks)
    assert bool(chunks[-1].choices[0].finish_reason) == finished


def test_overflow_a_wrong_key_and_a_missing_counter_cost_nothing():
    with Provider(SCRIPT, window=1000, counting=False) as provider, openai_client(provider) as client:
        with pytest.raises(openai.BadRequestError, match="maximum context length"):
            client.responses.create(model="m", input=LONG)
        with pytest.raises(openai.NotFoundError):
            client.responses.input_tokens.count(model="m", input="Hi")
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").responses.create(model="m", input="Hi")
    assert ([entry.fault for entry in provider.bill], provider.tokens) == (["overflow", 401], 0)


@pytest.mark.parametrize("reply", [say(LONG), say("So:") + call("f", text=LONG), Reply("Hi", reasoning_tokens=500)])
def test_the_output_cap_is_obeyed_unless_told_otherwise(reply):
    request = Request([Turn("user", "Hi")], max_output=50)
    entry = Provider(steps(reply)).answer(request)
    assert (entry.charge.output, entry.reply.cut) == (50, True)
    assert Provider(steps(reply), obeys_cap=False).answer(request).charge.output > 500


def test_each_kind_of_token_has_its_price():
    charge = Charge(input=1000, output=10, cache_read=600, cache_write=300, reasoning=5)
    assert charge.nanousd(Provider(SCRIPT).price) == 100 * 3000 + 10 * 15_000 + 600 * 300 + 300 * 3750


def test_a_script_that_crashes_fails_its_test():
    with (
        pytest.raises(ZeroDivisionError),
        Provider(lambda request: 1 / 0) as provider,
        openai_client(provider) as client,
        pytest.raises(openai.BadRequestError),
    ):
        client.responses.create(model="m", input="Hi")


def test_a_thousand_callers_can_wait_at_once():
    body = json.dumps({"model": "m", "input": "Hi"})
    message = f"POST /v1/responses HTTP/1.1\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
    with Provider(SCRIPT, faults={"stall": 1}) as provider, ExitStack() as sockets:
        address = urlsplit(provider.url)
        for _ in range(1000):
            sockets.enter_context(socket.create_connection((address.hostname, address.port))).sendall(message)
        patience = time.monotonic() + 60
        while provider.in_flight < 1000 and time.monotonic() < patience:
            time.sleep(0.01)
        assert provider.in_flight == len(provider.bill) == 1000


@pytest.mark.parametrize(("script", "notes"), [("model", 0), ("note_taking_model", 2)])
def test_the_survey_can_be_played_with_no_server(script, notes):
    survey = Survey(documents=3, per_intent=3)
    provider = Provider(getattr(survey, script))
    planning = {"add_intents": "", "finish": ""}
    [added] = provider.answer(Request([Turn("user", survey.goal)], planning)).reply.calls
    turns = [Turn("user", added.args["intents"][0]["description"])]
    while (reply := provider.answer(Request(list(turns))).reply).calls:
        turns.append(Turn("assistant", calls=reply.calls))
        for made in reply.calls:
            result = survey.text(int(made.args["path"][5:10])) if made.name == "read_file" else "Recorded."
            turns.append(Turn("tool", result, call_id=made.id))
    [finish] = provider.answer(Request([Turn("user", reply.text)], planning)).reply.calls
    assert codes_in(finish.args["answer"]) == codes_paid_for(provider) == survey.codes
    assert sum(made.name == "record_fact" for made in Request(turns).calls) == notes


def test_reconciling_notices_rows_that_differ_from_the_bill(tmp_path):
    with Provider(SCRIPT) as provider:
        job = Job(tmp_path, provider)
    entry = provider.answer(Request([Turn("user", "Hi")]))
    with closing(sqlite3.connect(tmp_path / "runs.db", isolation_level=None)) as database:
        counts = ", ".join(f"{kind}_tokens" for kind in Charge._fields)
        database.execute(f"CREATE TABLE llm_usage (status, request_id, cost_nanousd, {counts})")
        row = ("ok", entry.id, provider.nanousd, *entry.charge)
        database.execute("INSERT INTO llm_usage VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        job.reconcile()
        database.execute("UPDATE llm_usage SET output_tokens = output_tokens + 1")
        with pytest.raises(AssertionError, match="was billed as"):
            job.reconcile(exact=False)
        database.execute("UPDATE llm_usage SET status = 'unknown'")
        job.reconcile(exact=False)
        with pytest.raises(AssertionError, match="the rows have"):
            job.reconcile()
