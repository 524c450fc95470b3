"""A real server and real weights. A relay reads the usage off the wire, and the server's metrics confirm it."""

import re
import socket
import sqlite3
import subprocess
import urllib.error
import urllib.request
from contextlib import closing, suppress

import pytest

import orchestrator
from tests.support.loopback import Response, Server
from tests.support.programs import require
from tests.support.promises import eventually
from workers.models.local import describe, gguf_path
from workers.models.settings import ModelSettings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAP = 900


@pytest.fixture
def llama_server(tmp_path):
    """Its URL."""
    program = require("llama-server")
    weights = gguf_path(describe(ModelSettings(provider="local", name=MODEL), tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    options = ["--host", "127.0.0.1", "--port", str(port), "-c", "1024", "-np", "1", "-t", "1", "--metrics"]

    def healthy():
        assert server.poll() is None, (tmp_path / "server.log").read_text()
        with suppress(OSError):
            return fetch(f"{url}/health").status == 200

    with (tmp_path / "server.log").open("w") as log:
        server = subprocess.Popen([program, "-m", weights, *options], stdout=log, stderr=log)
        try:
            eventually(healthy, patience=120)
            yield url
        finally:
            server.kill()
            server.wait()


def fetch(url, body=None):
    request = urllib.request.Request(url, body, {"content-type": "application/json"})
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Response(response.status, response.read(), (("content-type", response.headers["content-type"]),))


def figure(name, response):
    return int(re.findall(rf'(?m)(?:"{name}":|^llamacpp:{name} )(\d+)', response.body.decode())[-1])


def test_the_rows_equal_what_llama_server_reported(llama_server, tmp_path):
    replies = []

    def relay(path, _, body):
        response = fetch(llama_server + path, body)
        if path.endswith("/chat/completions"):
            replies.append(response)
        return response

    with Server(relay).running() as url:
        model = {"provider": "llamacpp", "base_url": f"{url}/v1", "tools": False}
        task = {
            "goal": "Say which numbers are even.",
            "workspace": str(tmp_path),
            "model": model | {"context_window": 1024, "max_output_tokens": 16},
            "workers": {"concurrency": 1},
            "intents": [f"Is {number} even?" for number in range(100)],
            "budget": {"task": {"tokens": CAP}, "reserve": {"tokens": 300}},
        }
        result = orchestrator.run(task, database=f"sqlite:///{tmp_path / 'runs.db'}")

    with closing(sqlite3.connect(tmp_path / "runs.db")) as db:
        query = "SELECT input_tokens, output_tokens, cache_read_tokens, phase FROM llm_usage ORDER BY id"
        inputs, outputs, cached, phases = zip(*db.execute(query), strict=True)
    assert list(inputs) == [figure("prompt_tokens", reply) for reply in replies]
    assert list(outputs) == [figure("completion_tokens", reply) for reply in replies]
    metrics = fetch(f"{llama_server}/metrics")
    assert sum(inputs) - sum(cached) == figure("prompt_tokens_total", metrics)
    assert sum(outputs) == figure("tokens_predicted_total", metrics)
    assert CAP / 2 < sum(inputs) + sum(outputs) == result.spent.tokens <= CAP
    assert (result.status, phases[-1], phases.count("wrap_up")) == ("wrapped_up", "wrap_up", 1)
    assert result.answer
