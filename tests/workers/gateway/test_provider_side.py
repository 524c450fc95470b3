"""What a provider adds to an agent's request, and what it may refuse of our additions."""

import json
import sys
import threading
from email.message import Message
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.job import Job
from tests.support.provider import Provider, _error, call, say, steps
from tests.workers.gateway.test_request import HELLO, MESSAGES, request, with_part
from tests.workers.gateway.test_server import running
from workers.gateway.input_bounds import InputBounds

COMPLAINTS = {
    "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
    "stream_options": "Unknown field: stream_options",
}


@pytest.mark.parametrize("settled", [True, False])
def test_a_deferred_tool_is_held_for_each_time_that_a_result_loads_it(settled):
    tools = [{"name": name, "description": "1 2 " * 5000, "defer_loading": True} for name in ("a", "b", "c")]
    first, bounds = request(MESSAGES, tools=tools), InputBounds()
    if settled:
        bounds.learn(first, "m", 100)  # a deferred definition is not billed
    found = with_part(type="tool_result", content=[{"type": "tool_reference", "tool_name": "a"}] * 2)
    loading = request(MESSAGES, HELLO, {"role": "assistant", "content": "Searching."}, found, tools=tools)
    assert 40_000 < bounds.size(loading, "m", None, 0).bound - bounds.size(first, "m", None, 0).bound < 41_000


@pytest.mark.parametrize("field", COMPLAINTS)
def test_a_field_that_only_the_gateway_added_does_not_fail_the_agent(tmp_path, monkeypatch, field):
    serve, refused = Provider._serve, []

    def serve_without_it(provider, dialect, path, headers, payload):
        if field not in json.loads(payload):
            return serve(provider, dialect, path, headers, payload)
        refused.append(path)
        return _error(dialect, 400, COMPLAINTS[field])

    monkeypatch.setattr(Provider, "_serve", serve_without_it)
    body = {"model": "scripted", "messages": [HELLO], "max_completion_tokens": 50, "stream": True}
    with Provider(lambda _: say("Hi.")) as provider, running(Job(tmp_path, provider)) as agent:
        assert [agent.post("/v1/chat/completions", body)[0] for _ in range(2)] == [200, 200]
    assert len(refused) == 1 and [sent.max_output for sent in provider.requests] == [50, 50]


def test_under_a_cap_an_unknown_field_needs_leave_and_a_model_that_searches_is_refused(tmp_path):
    body = {"model": "scripted", "messages": [HELLO]}
    with Provider(lambda _: say("Hi.")) as provider:
        job = Job(tmp_path, provider)
        job.task["budget"] = {"task": {"tokens": "100k"}}
        with running(job, allow=["mood"]) as agent:
            changes = {"mood": 1}, {"other": 1}, {"model": "gpt-5-search-api"}, {"model": "openai/gpt-5:online"}
            statuses = [agent.post("/v1/chat/completions", body | change)[0] for change in changes]
    assert statuses == [200, 400, 400, 400] and len(provider.bill) == 1


def test_moderation_embeddings_and_every_beta_reach_the_provider(tmp_path):
    seen, usage = [], {"prompt_tokens": 7}
    answers = {"/v1/moderations": {"results": [{"flagged": False}]}, "/v1/embeddings": {"data": [], "usage": usage}}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            seen.append((self.path, self.headers["openai-beta"]))
            self.send_response(200), self.end_headers()
            self.wfile.write(json.dumps(answers.get(self.path, {"input_tokens": 9})).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server, Provider(say) as provider:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        job = Job(tmp_path, provider, model=provider.settings(base_url=f"http://127.0.0.1:{server.server_port}/v1"))
        with running(job) as agent:
            assert [agent.post(path, {"input": "a"})[1] for path in answers] == [*answers.values()]
            assert agent.post("/v1/moderations", {"input": "a", "model": "mistral-moderation-latest"})[0] == 400
            headers = Message()  # which may have a name twice
            headers["x-api-key"], headers["openai-beta"], headers["openai-beta"] = agent.env["OPENAI_API_KEY"], "a", "b"
            assert agent.post("/v1/responses/input_tokens", {"input": "a"}, headers)[1] == {"input_tokens": 9}
        server.shutdown()
    assert seen == [*((path, None) for path in answers), ("/v1/responses/input_tokens", "a,b")]
    assert job.rows("SELECT status, input_tokens, output_tokens FROM llm_usage") == [("ok", 7, 0)]


def test_anthropics_tool_runner_is_served_though_it_asks_for_a_thread(tmp_path):
    script = """
import anthropic
@anthropic.beta_tool
def look() -> str:
    "Look."
    return "Seen."
asked = {"model": "scripted", "max_tokens": 50, "tools": [look], "messages": [{"role": "user", "content": "Go."}]}
print(anthropic.Anthropic().beta.messages.tool_runner(**asked).until_done().content[0].text)
"""
    with Provider(steps(call("look"), call("look"), say("Found."))) as provider:
        job = Job(tmp_path, provider, protocol="anthropic")
        (job.workspace / "runner.py").write_text(script)
        result = job.run("exec", "--task", "task.yaml", "--usd", "1", "--json", sys.executable, "runner.py").result
    assert (result["answer"], result["intents"][0]["status"], result["warnings"]) == ("Found.", "done", [])
    assert [sent.results for sent in provider.requests] == [[], ["Seen."], ["Seen."] * 2]
