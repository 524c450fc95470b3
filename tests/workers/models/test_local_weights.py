"""Fetching and converting, on a checkpoint of one tensor and a stand-in for the hub client."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import gguf
import httpx2
import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import HfHubHTTPError

from budgets.errors import ConfigError
from workers.models.local import describe, gguf_path
from workers.models.settings import ModelSettings

CONFIG = {
    "model_type": "llama",
    "vocab_size": 3,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
    "eos_token_id": 0,
}
TOKENIZER = {
    "added_tokens": [],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
}


@pytest.fixture(autouse=True)
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = tmp_path / "tiny"
    folder.mkdir()
    for name, content in {"config": CONFIG, "tokenizer": TOKENIZER, "tokenizer_config": {"chat_template": "x"}}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    write_tensor(folder, "model.layers.0.self_attn.q_proj.weight")
    return folder


def write_tensor(folder, name):
    """Each of its eight rows holds its own number."""
    rows = np.repeat(np.arange(8, dtype="<f4"), 8).tobytes()
    entry = {"dtype": "F32", "shape": [8, 8], "data_offsets": [0, len(rows)]}
    header = json.dumps({name: entry}).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + rows)


@pytest.fixture
def fetch(tmp_path):
    def fetch(name, notify=lambda text: None):
        return gguf_path(describe(ModelSettings(provider="local", name=name), tmp_path), notify)

    return fetch


@pytest.fixture
def downloads(checkpoint, monkeypatch):
    """Makes the checkpoint's folder the content of every repository, and lists what is taken from it."""
    taken = []

    def download(repository, file, local_dir, **_):
        taken.append(file)
        local_dir.mkdir(exist_ok=True)
        shutil.copy(checkpoint / file, local_dir)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: [file.name for file in checkpoint.iterdir()])
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return taken


def test_conversion_interleaves_the_rotary_halves_of_each_head(fetch):
    (tensor,) = gguf.GGUFReader(fetch("tiny")).tensors
    assert (tensor.name, tensor.data[:, 0].tolist()) == ("blk.0.attn_q.weight", [0, 2, 1, 3, 4, 6, 5, 7])


def test_runs_that_start_together_convert_once(fetch):
    said = []
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: fetch("tiny", said.append), range(4)))) == 1
    assert sum("Converting" in text for text in said) == 1


def test_a_conversion_that_was_cut_short_is_done_again(fetch, monkeypatch):
    def die(writer):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(gguf.GGUFWriter, "write_tensors_to_file", die)
        fetch("tiny")
    assert gguf.GGUFReader(fetch("tiny")).tensors[0].data.shape == (8, 8)


def test_a_folder_that_changed_is_converted_again_and_damage_is_reported(fetch, checkpoint):
    fetch("tiny")
    weights = checkpoint / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-16])
    with pytest.raises(ConfigError, match="damaged"):
        fetch("tiny")


def test_the_hub_is_needed_only_once(fetch, downloads, monkeypatch):
    first = fetch("maker/tiny")
    monkeypatch.setattr(huggingface_hub, "list_repo_files", pytest.fail)
    assert fetch("maker/tiny") == first
    assert not list(first.parent.rglob("*.safetensors"))


def test_another_architecture_is_refused_before_its_weights_are_downloaded(fetch, checkpoint, downloads):
    (checkpoint / "config.json").write_text(json.dumps({**CONFIG, "model_type": "mamba"}))
    with pytest.raises(ConfigError, match=r"'mamba'.*Name a GGUF build"):
        fetch("maker/tiny")
    assert "model.safetensors" not in downloads


@pytest.mark.parametrize(
    ("choice", "files"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        (":f16", ["m-F16.gguf"]),
        (":m-BF16.gguf", ["m-BF16.gguf"]),
        (":Q8_0", ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"]),
    ],
)
def test_a_gguf_file_is_chosen_by_name_or_quantisation(fetch, checkpoint, downloads, choice, files):
    for name in ("m-Q4_K_M", "m-F16", "m-BF16", "mmproj-F16", "m-Q8_0-00001-of-00002", "m-Q8_0-00002-of-00002"):
        (checkpoint / f"{name}.gguf").touch()
    assert fetch(f"maker/m-GGUF{choice}").name == files[0]
    assert downloads == files
    with pytest.raises(ConfigError, match=r"one of: m-BF16\.gguf, m-F16\.gguf"):
        fetch("maker/m-GGUF:Q2_K")


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (HfHubHTTPError("no", response=httpx2.Response(404, request=httpx2.Request("GET", "/"))), "HF_TOKEN"),
        (httpx2.ConnectError("no route"), "no route. Check the connection"),
    ],
)
def test_a_failure_of_the_hub_comes_with_the_fix(fetch, monkeypatch, error, fix):
    def fail(repository):
        raise error

    monkeypatch.setattr(huggingface_hub, "list_repo_files", fail)
    with pytest.raises(ConfigError, match=fix):
        fetch("maker/tiny")


GRANITE = CONFIG | {
    "model_type": "granitemoehybrid",
    "layer_types": ["attention"],
    "position_embedding_type": "rope",
    "shared_intermediate_size": 4,
    "attention_multiplier": 0.25,
    "embedding_multiplier": 12,
    "residual_multiplier": 0.5,
    "logits_scaling": 4,
}


def test_granite_keeps_its_scales_and_its_joined_matrix_becomes_gate_and_up(fetch, checkpoint):
    (checkpoint / "config.json").write_text(json.dumps(GRANITE))
    write_tensor(checkpoint, "model.layers.0.shared_mlp.input_linear.weight")
    converted = gguf.GGUFReader(fetch("tiny"))
    assert {tensor.name: tensor.data[:, 0].tolist() for tensor in converted.tensors} == {
        "blk.0.ffn_gate.weight": [0, 1, 2, 3],
        "blk.0.ffn_up.weight": [4, 5, 6, 7],
    }
    scales = ("attention.scale", "embedding_scale", "residual_scale", "logit_scale")
    assert [converted.fields[f"granite.{name}"].contents() for name in scales] == [0.25, 12, 0.5, 4]


@pytest.mark.parametrize("change", [{"layer_types": ["mamba"]}, {"num_local_experts": 8}])
def test_a_granite_with_experts_or_mamba_layers_is_refused(fetch, checkpoint, change):
    (checkpoint / "config.json").write_text(json.dumps(GRANITE | change))
    with pytest.raises(ConfigError, match="GGUF build"):
        fetch("tiny")
