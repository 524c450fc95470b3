"""The embedded model, on real weights: SmolLM2-135M-Instruct is downloaded once into the user's cache."""

import json
import os
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx2
import pytest
import trio

from budgets.errors import ConfigError
from tests.workers.models.canned import CONFIG
from workers.models.local import gguf_path, serve
from workers.models.resolve import resolve_model
from workers.models.settings import ModelSettings
from workers.models.tokenizers import load_estimator

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


def local(folder, **settings):
    return resolve_model(ModelSettings(provider="local", **settings), env={}, config=CONFIG, folder=folder)


@pytest.fixture
def model(tmp_path):
    model = local(tmp_path, name=SMALLEST, context_window=512)
    gguf_path(model)
    return model


def asking(question):
    return {"messages": [{"role": "user", "content": question}], "max_tokens": 10}


def listens(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def test_the_default_is_a_free_model_with_tools_and_describing_it_fetches_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model = local(tmp_path)
    assert (model.name, model.tools, model.json_schema) == ("ibm-granite/granite-4.0-350m", True, True)
    assert model.price.ceiling(10**6, 10**6) == 0
    assert not list(tmp_path.iterdir())


def test_settings_override_the_profile(tmp_path):
    assert not local(tmp_path, name=SMALLEST).tools
    sizes = {"context_window": 1024, "max_output_tokens": 64}
    model = local(tmp_path, name=SMALLEST, tools=True, price={"input": 1, "output": 2}, **sizes)
    assert (model.tools, model.context_window, model.max_output_tokens, model.output_floor) == (True, 1024, 64, 64)
    assert model.price.uncached(10**6) == 10**9
    assert local(tmp_path, name="maker/other-GGUF:other.gguf").tools


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "models/absent.gguf"}, "does not exist"),
        ({"name": "llama3"}, "does not exist"),
        ({"name": "notes.txt"}, "not a GGUF file"),
        ({"name": "."}, "no model.safetensors"),
        ({"base_url": "http://127.0.0.1:1/v1"}, "llamacpp"),
    ],
)
def test_a_model_that_cannot_work_is_refused_with_the_fix(tmp_path, settings, message):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(ConfigError, match=message):
        local(tmp_path, **settings)


def test_without_the_extra_the_error_has_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match=r"`local` extra.*xllamacpp"):
        local(tmp_path)


async def test_the_server_answers_only_with_its_key_within_its_window_and_prints_nothing(model, capfd):
    capfd.readouterr()
    async with serve(model, pytest.fail) as (url, key), httpx2.AsyncClient(timeout=120, trust_env=False) as http:
        assert urlsplit(url).hostname == "127.0.0.1"
        endpoint, question = f"{url}/chat/completions", asking("What is the capital of France?")
        assert (await http.post(endpoint, json=question)).status_code == 401
        http.headers["Authorization"] = f"Bearer {key}"
        assert "Paris" in (await http.post(endpoint, json=question)).json()["choices"][0]["message"]["content"]
        assert (await http.post(endpoint, json=asking("word " * 600))).json()["error"]["n_ctx"] == 512

        text = "Invoice  2024-0317 for the café: 1,299.50 €.\n\n\tIt's 遅い!   "
        tokens = (await http.post(url.removesuffix("v1") + "tokenize", json={"content": text})).json()["tokens"]
        assert load_estimator(model, pytest.fail)(text) == len(tokens)
    assert not listens(url)
    assert capfd.readouterr() == ("", "")


async def test_granite_is_counted_with_its_own_tokenizer_as_its_server_counts(tmp_path):
    model = local(tmp_path, name="ibm-granite/granite-4.0-350m", context_window=512)
    assert model.tools and model.quirks.plans_once
    text = "Invoice  2024-031789 for the café: 1,299.50 €.\r\n\n\tIT'S 遅い!   "
    async with serve(model, print) as (url, key), httpx2.AsyncClient(timeout=120, trust_env=False) as http:
        http.headers["Authorization"] = f"Bearer {key}"
        tokens = (await http.post(url.removesuffix("v1") + "tokenize", json={"content": text})).json()["tokens"]
    assert load_estimator(model, pytest.fail)(text) == len(tokens)


async def test_the_server_stops_with_a_request_in_flight(model):
    endless = {**asking("Count."), "max_tokens": 400, "ignore_eos": True, "stream": True}
    async with httpx2.AsyncClient(timeout=120, trust_env=False) as http:
        with trio.CancelScope() as scope:
            async with serve(model, pytest.fail) as (url, key):
                headers = {"Authorization": f"Bearer {key}"}
                request = http.build_request("POST", f"{url}/chat/completions", json=endless, headers=headers)
                response = await http.send(request, stream=True)
                scope.cancel()
                await trio.sleep_forever()
        assert not listens(url)
        await response.aclose()


HOST = """
import json, pathlib, sys, trio
from workers.models.local import describe, serve
from workers.models.settings import ModelSettings

async def main():
    model = describe(ModelSettings(provider="local", name=sys.argv[1], context_window=256), pathlib.Path())
    async with serve(model, print) as (url, _):
        with trio.open_signal_receiver(2) as interrupts:
            print(json.dumps(url), flush=True)
            async for _ in interrupts:
                print("interrupted", flush=True)

trio.run(main)
"""


async def test_the_server_outlasts_ctrl_c_but_not_its_parent(model):
    with subprocess.Popen([sys.executable, "-c", HOST, SMALLEST], stdout=subprocess.PIPE, process_group=0) as host:
        try:
            url = json.loads(host.stdout.readline())
            os.killpg(host.pid, signal.SIGINT)
            assert host.stdout.readline() == b"interrupted\n"
            assert httpx2.get(f"{url}/health", trust_env=False).status_code == 200
        finally:
            host.kill()
    with trio.fail_after(60):
        while listens(url):
            await trio.sleep(0.05)


async def test_a_damaged_gguf_file_is_refused_with_llama_cpps_reason(model, tmp_path):
    with gguf_path(model).open("rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(5_000_000))
    with pytest.raises(ConfigError, match=r"could not load .*cut\.gguf: .*corrupted"):
        async with serve(local(tmp_path, name="cut.gguf"), pytest.fail):
            pass
