"""The gateway as an agent meets it, over real sockets. The test makes the requests, while the program only waits."""

import http.client
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from tests.support.dialects import DIALECTS
from tests.support.job import PATIENCE, Job
from tests.support.provider import API_KEY, KEY_VARIABLE, Provider, say
from workers.gateway.server import LONGEST_BODY

HELLO = {"model": "scripted", "messages": [{"role": "user", "content": "Hello."}]}
WAITS = "mkfifo done; env > env.part; mv env.part env; cat done"


class Agent:
    def __init__(self, env):
        self.env, self.port = env, urlsplit(env["OPENAI_BASE_URL"]).port

    def send(self, path, body=None, headers=None, method="POST"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        headers = {"authorization": f"Bearer {self.env['OPENAI_API_KEY']}"} if headers is None else headers
        connection.request(method, path, body if isinstance(body, bytes | None) else json.dumps(body), headers)
        return connection

    def post(self, *request, **more):
        connection = self.send(*request, **more)
        response = connection.getresponse()
        body = response.read()
        connection.close()
        return response.status, json.loads(body) if body.startswith(b"{") else body.decode()


@contextmanager
def running(job, **keys):
    job.task |= {"planner": "none", "sandbox": "none", "intents": ["Wait."]}
    job.task["workers"] = {"agent": {"command": ["sh", "-c", WAITS], **keys}}
    with ThreadPoolExecutor(1) as thread:
        run, env = thread.submit(job.run_here), job.workspace / "env"
        while not env.exists():
            assert not run.done(), run.result()
            time.sleep(0.005)
        try:
            yield Agent(dict(line.split("=", 1) for line in env.read_text().splitlines()))
        finally:
            (job.workspace / "done").write_text("Waited.")
            job.result = run.result()


def test_only_the_token_of_a_running_intent_is_served_and_the_real_key_stays_behind(tmp_path):
    with Provider(lambda _: say("Hi.")) as provider:
        job = Job(tmp_path, provider)
        with running(job) as agent:
            token = agent.env["OPENAI_API_KEY"]
            assert API_KEY not in str(agent.env) and KEY_VARIABLE not in agent.env
            for headers in ({}, {"authorization": "Bearer "}, {"x-api-key": API_KEY}, {"x-api-key": token[:-1]}):
                assert agent.post("/v1/chat/completions", HELLO, headers)[0] == 401
            assert agent.post("/v1/models", headers={}, method="GET")[0] == 401
            assert not provider.bill
            assert agent.post("/chat/completions", HELLO, {"x-api-key": token})[0] == 200
            assert agent.post("/v1/models", method="GET")[1]["data"][0]["id"] == "scripted"
        with pytest.raises(ConnectionRefusedError):
            agent.post("/v1/chat/completions", HELLO)
    job.reconcile()
    assert (job.result.status, job.result.answer) == ("completed", "Waited.")


def test_what_it_cannot_serve_is_refused_with_the_reason_and_costs_nothing(tmp_path):
    with Provider(lambda _: say("Hi.")) as provider:
        job = Job(tmp_path, provider, budget={"task": {"usd": 1}})
        with running(job) as agent:
            key = {"x-api-key": agent.env["ANTHROPIC_API_KEY"]}
            chat = "/v1/chat/completions"
            for status, reason, request in [
                (404, "no other call", ("/v1/images/generations", {"prompt": "a"})),
                (400, "not JSON", (chat, b"{")),
                (413, "at most 32 MiB", (chat, None, key | {"content-length": str(LONGEST_BODY + 1)})),
                (400, "compressed", (chat, b"x", key | {"content-encoding": "zstd"})),
                (400, "translates nothing", ("/v1/messages?beta=true", HELLO)),
                (400, "price of home-made is not known", (chat, HELLO | {"model": "home-made"})),
                (400, "web_search", ("/v1/responses", {"input": "a", "tools": [{"type": "web_search"}]})),
            ]:
                got, body = agent.post(*request)
                assert got == status and reason in body["error"]["message"], body
    assert not provider.bill and job.result.status == "failed"
    assert any("web_search" in warning for warning in job.result.warnings)


def test_another_model_is_billed_at_its_own_price(tmp_path):
    with Provider(lambda _: say("Hi.")) as provider:
        job = Job(tmp_path, provider, budget={"task": {"usd": 1}})
        with running(job) as agent:
            usage = agent.post("/v1/chat/completions", HELLO | {"model": "gpt-5.4-mini"})[1]["usage"]
    [row] = job.rows("SELECT model, cost_nanousd FROM llm_usage")
    assert tuple(row) == ("gpt-5.4-mini", 750 * usage["prompt_tokens"] + 4500 * usage["completion_tokens"])


def test_a_throttle_is_waited_out_and_an_overflow_is_passed_on_in_the_providers_words(tmp_path):
    with Provider(lambda _: say("Hi."), window=9000, faults=lambda r: 429 if r.number == 1 else None) as provider:
        job = Job(tmp_path, provider, protocol="anthropic")
        with running(job) as agent:
            status, events = agent.post("/messages", HELLO | {"stream": True})
            assert status == 200 and events.rstrip().endswith('"message_stop"}')
            long = HELLO | {"messages": [{"role": "user", "content": "word " * 10_000}]}
            status, body = agent.post("/v1/messages", long)
            assert status == 400 and body["error"]["message"].startswith("prompt is too long")
            assert agent.post("/v1/messages/count_tokens", long)[1]["input_tokens"] >= 10_000
    job.reconcile()


@contextmanager
def slow_stream(go_on):
    """A provider that sends half of a Chat stream, and the rest only when told to."""
    first = b'data: {"choices": [{"delta": {"content": "One"}}]}\n\n'
    rest = (
        b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n'
        b'data: {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}\n\ndata: [DONE]\n\n'
    )

    def serve():
        with listener.accept()[0] as connection:
            connection.recv(1 << 16)
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(first + rest), first))
            go_on.wait(PATIENCE)
            connection.sendall(rest)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


def test_a_stream_is_relayed_as_it_comes_and_settled_exactly_though_its_client_leaves(tmp_path):
    with Provider(say) as provider, slow_stream(go_on := threading.Event()) as url:
        job = Job(tmp_path, provider, model=provider.settings(base_url=url))
        with running(job) as agent:
            connection = agent.send("/v1/chat/completions", HELLO | {"stream": True})
            response = connection.getresponse()
            assert b"One" in response.readline()
            assert job.value("SELECT status FROM llm_usage") == "pending"
            response.close(), connection.close()
            go_on.set()
    assert job.rows("SELECT status, input_tokens, output_tokens FROM llm_usage") == [("ok", 7, 3)]


@pytest.mark.usefixtures("trickling")
@pytest.mark.parametrize("protocol", DIALECTS)
def test_a_stream_in_pieces_arrives_unchanged_and_one_that_breaks_ends_with_an_error(tmp_path, protocol):
    dialect, text = DIALECTS[protocol], "word " * 200
    body = HELLO | {"input": "Hello.", "stream": True, "stream_options": {"include_usage": True}}
    del body["messages" if protocol == "openai-responses" else "input"]
    with Provider(lambda _: say(text), faults=lambda request: "cut" if request.number == 2 else None) as provider:
        job = Job(tmp_path, provider, protocol=protocol)
        with running(job) as agent:
            (_, whole), (_, broken) = agent.post(dialect.path, body), agent.post(dialect.path, body)
    first = provider.bill[0]
    assert whole == "".join(dialect.stream(first.id, body, first.reply, first.charge))
    assert "ended its reply early" in broken.rstrip().splitlines()[-1]
    assert job.rows("SELECT status FROM llm_usage ORDER BY id") == [("ok",), ("unknown",)]
    assert job.result.intents[0]["stop_reason"] == "provider"
