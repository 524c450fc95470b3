"""tiktoken's own loader is replaced throughout, so that nothing here can start its download."""

import hashlib
import json
import threading
from dataclasses import replace

import pytest
import tiktoken
from tiktoken_ext import openai_public

from budgets.bounds import HIDDEN_PROMPT
from tests.workers.models.canned import ask, resolve
from workers.models import tokenizers
from workers.models.base import Model
from workers.models.counting import TiktokenCounter
from workers.models.messages import Message
from workers.models.tokenizers import load_estimator

OPENAI = Model("openai", "gpt", "openai-chat", "https://api.openai.com/v1", None, None, 100, 100, None)
ELSEWHERE = replace(OPENAI, base_url="http://127.0.0.1:8080/v1")
ONE_A_BYTE = tiktoken.Encoding(
    "bytes", pat_str=r"\S+|\s", mergeable_ranks={bytes([n]): n for n in range(256)}, special_tokens={"<|end|>": 256}
)


@pytest.fixture(autouse=True)
def loads(tmp_path, monkeypatch):
    names = []
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tokenizers, "_fetched", None)
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: names.append(name) or ONE_A_BYTE)
    return names


def test_the_file_looked_for_is_the_one_that_tiktoken_asks_for(monkeypatch):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda url, expected_hash: (url, expected_hash))
    assert openai_public.o200k_base()["mergeable_ranks"] == (tokenizers._URL, tokenizers._SHA256)


def test_another_server_gets_the_fallback_and_no_download(loads):
    estimator = load_estimator(ELSEWHERE, pytest.fail)
    assert (estimator("12345678"), "fallback" in estimator.name, loads) == (2, True, [])


def test_a_cached_encoding_is_used_only_if_whole_and_is_loaded_on_first_use(loads, monkeypatch):
    monkeypatch.setattr(tiktoken.load, "read_file", lambda url: b"ranks")
    tiktoken.load.read_file_cached(tokenizers._URL)
    assert "fallback" in load_estimator(ELSEWHERE, pytest.fail).name

    monkeypatch.setattr(tokenizers, "_SHA256", hashlib.sha256(b"ranks").hexdigest())
    estimator = load_estimator(ELSEWHERE, pytest.fail)
    assert (estimator.name, loads) == ("tiktoken, o200k_base", [])
    assert (estimator("<|end|>"), estimator("ab"), loads) == (7, 2, ["o200k_base"])


def test_the_encoding_is_fetched_for_openai_itself():
    assert load_estimator(OPENAI, pytest.fail)("12345678") == 8


def test_a_fetch_that_stalls_is_given_up_and_reported_once(monkeypatch):
    release, said = threading.Event(), []
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: release.wait())
    monkeypatch.setattr(tokenizers, "_FETCH_SECONDS", 0.01)
    try:
        assert all("fallback" in load_estimator(OPENAI, said.append).name for _ in range(2))
    finally:
        release.set()
    assert len(said) == 1


def test_a_local_model_counts_any_text_with_its_own_tokenizer(tmp_path):
    model = replace(OPENAI, provider="local", base_url="", options={"path": str(tmp_path)})
    assert "fallback" in load_estimator(model, pytest.fail).name

    tokenizer = {
        "added_tokens": [{"content": "<|end|>"}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "model": {"type": "BPE", "vocab": {"<|end|>": 0, "a": 1, "b": 2, "Ġ": 3, "ab": 4, "Ġab": 5}},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    estimator = load_estimator(model, pytest.fail)
    assert [estimator(text) for text in ("ab ab", "<|end|>", "\x04", "\ud800")] == [2, 7, 1, 3]
    assert estimator(" " * 1_000_000) == 1_000_000


@pytest.mark.parametrize(
    ("settings", "is_exact"),
    [
        ({"provider": "openai", "name": "gpt-5.4-mini"}, True),
        ({"provider": "openai", "name": "gpt-5.4-mini", "base_url": "http://127.0.0.1:1/v1"}, False),
        ({"provider": "openai-responses", "name": "gpt-6.2-sol"}, False),
        ({"provider": "openrouter", "name": "openai/gpt-5.4-mini"}, False),
        ({"provider": "openai", "name": "gpt-5-search-api"}, False),
        ({"provider": "anthropic"}, False),
    ],
)
def test_tiktoken_bounds_only_a_model_that_is_known_to_use_it_at_its_makers_own_host(settings, is_exact):
    assert resolve(settings | {"api_key_env": "KEY"}, KEY="made-up").dialect.tiktoken_is_exact == is_exact


async def test_a_request_is_counted_here_only_with_the_encoding_and_with_nothing_hidden(monkeypatch, loads):
    assert (await TiktokenCounter().count(ask()), loads) == (None, [])
    monkeypatch.setattr(tokenizers, "_is_cached", lambda: True)
    counter = TiktokenCounter()
    short, long = [await counter.count(ask(Message("user", "x" * size))) for size in (1, 1001)]
    assert long - short == 1000 and short < HIDDEN_PROMPT
    assert await counter.count(ask(Message("assistant", "a", native={"openai-chat": {}}))) is None
    assert await counter.count(ask(output_schema={"$ref": "#/$defs/row"})) is None
