"""Converts a Llama or Granite safetensors checkpoint to an 8-bit GGUF file, with numpy and no torch."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from budgets.errors import ConfigError
from workers.models.local.tokenizer import splitting

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_Q8 = gguf.GGMLQuantizationType.Q8_0


class Checkpoint:
    """A checkpoint's description. It is read and refused before any weights are downloaded."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name = name
        self._folder = folder
        self._config = config = self._read("config.json")
        if (architecture := _architecture(config)) is None:
            kind = config.get("model_type")
            raise self._refusal(f"its architecture is {kind!r}, and only Llama and all-attention Granite are converted")
        self._architecture = architecture
        self._rope = config.get("rope_scaling") or config.get("rope_parameters") or {"rope_type": "default"}
        if self._rope.get("rope_type") != "default" or config.get("attention_bias") or config.get("mlp_bias"):
            raise self._refusal("it uses RoPE scaling or biases")
        self._tokenizer = self._read("tokenizer.json")
        if (split := splitting(self._tokenizer)) is None:
            raise self._refusal("its tokenizer is not a byte-level BPE like SmolLM2's or Granite 4's")
        self._splitting = split
        self._tokenizer_config = self._read("tokenizer_config.json")
        file = folder / "chat_template.jinja"
        template = file.read_text("utf-8") if file.is_file() else self._tokenizer_config.get("chat_template")
        if not isinstance(template, str):
            raise ConfigError(f"model.name: {name} has no chat template. Name the model's Instruct version.")
        self._template = template

    def convert(self, target: Path, progress: Callable[[int, int], None]) -> None:
        """Write the GGUF file, telling `progress` the bytes of weights done and their total."""
        writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[self._architecture])
        try:
            self._describe(writer)
            self._add_vocabulary(writer)
            tensors = [tensor for file in sorted(self._folder.glob("model*.safetensors")) for tensor in _tensors(file)]
            total, done = sum(tensor.data.nbytes for tensor in tensors), 0
            names = gguf.get_tensor_name_map(self._architecture, self._config["num_hidden_layers"])
            for tensor in tensors:
                if tensor.dtype not in _STORED_AS:
                    raise self._refusal(f"it has the {tensor.dtype} tensor {tensor.name}")
                for name, values in _as_in_llama(tensor):
                    if (known := names.get_name(name, try_suffixes=(".weight",))) is None:
                        raise self._refusal(f"it has the unknown tensor {tensor.name}")
                    self._add_tensor(writer, known, values)
                progress(done := done + tensor.data.nbytes, total)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
        except ConfigError:
            raise
        except (KeyError, ValueError, TypeError) as error:
            raise self._refusal(f"its files are damaged or incomplete ({type(error).__name__}: {error})") from error
        finally:
            writer.close()

    @property
    def _heads(self) -> tuple[int, int]:
        """How many heads the queries have, and the keys."""
        heads = self._config["num_attention_heads"]
        return heads, self._config.get("num_key_value_heads") or heads

    def _describe(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        heads, key_heads = self._heads
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        writer.add_name(Path(self._name).name)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config.get("shared_intermediate_size") or config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(heads)
        writer.add_head_count_kv(key_heads)
        writer.add_key_length(head_size)
        writer.add_value_length(head_size)
        writer.add_rope_dimension_count(head_size)
        writer.add_rope_freq_base(float(self._rope.get("rope_theta") or config.get("rope_theta", 10_000)))
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        if self._architecture is gguf.MODEL_ARCH.GRANITE:
            writer.add_attention_scale(config["attention_multiplier"])
            writer.add_embedding_scale(config["embedding_multiplier"])
            writer.add_residual_scale(config["residual_multiplier"])
            writer.add_logit_scale(config["logits_scaling"])

    def _add_vocabulary(self, writer: gguf.GGUFWriter) -> None:
        model = self._tokenizer["model"]
        known = {id: (text, gguf.TokenType.NORMAL) for text, id in model["vocab"].items()}
        for added in self._tokenizer["added_tokens"]:
            kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
            known[added["id"]] = (added["content"], kind)
        tokens = [known.get(id, (f"[PAD{id}]", gguf.TokenType.UNUSED)) for id in range(self._config["vocab_size"])]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self._splitting.name)
        writer.add_token_list([text for text, _ in tokens])
        writer.add_token_types([kind for _, kind in tokens])
        writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]])
        if (start := self._config.get("bos_token_id")) is not None:
            writer.add_bos_token_id(start)
        end = self._config["eos_token_id"]
        writer.add_eos_token_id(end[-1] if isinstance(end, list) else end)
        writer.add_add_bos_token(bool(self._tokenizer_config.get("add_bos_token")))
        writer.add_chat_template(self._template)

    def _add_tensor(self, writer: gguf.GGUFWriter, name: str, values: NDArray[np.float32]) -> None:
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            # transformers keeps the two halves of each head's rotary pairs apart; llama.cpp interleaves them.
            heads = self._heads[0] if "attn_q" in name else self._heads[1]
            values = values.reshape(heads, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 2 and values.shape[1] % gguf.GGML_QUANT_SIZES[_Q8][0] == 0:
            writer.add_tensor(name, gguf.quantize(values, _Q8), raw_dtype=_Q8)
        else:
            writer.add_tensor(name, values)

    def _read(self, file: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self._folder / file).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise self._refusal(f"its {file} is missing or unreadable") from error

    def _refusal(self, reason: str) -> ConfigError:
        return ConfigError(
            f"model.name: {self._name} cannot be converted: {reason}. "
            "Name a GGUF build of it instead: a .gguf file, or a hub repository as OWNER/NAME-GGUF:Q4_K_M."
        )


def _architecture(config: dict[str, Any]) -> gguf.MODEL_ARCH | None:
    """The GGUF architecture to write. Granite 4 calls itself a hybrid of experts even where it is neither."""
    if config.get("model_type") == "llama":
        return gguf.MODEL_ARCH.LLAMA
    dense = set(config.get("layer_types") or ()) == {"attention"} and not config.get("num_local_experts")
    if config.get("model_type") == "granitemoehybrid" and dense and config.get("position_embedding_type") == "rope":
        return gguf.MODEL_ARCH.GRANITE
    return None


def _as_in_llama(tensor: _Tensor) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """The tensor under Llama's names. Granite keeps the gate and the up projection in one matrix."""
    if "shared_mlp.input_linear" in tensor.name:
        for part, values in zip(("gate", "up"), np.split(tensor.values(), 2), strict=True):
            yield tensor.name.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), values
    elif not tensor.name.endswith(".inv_freq"):  # llama.cpp computes these
        yield tensor.name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor.values()


@dataclass(frozen=True, slots=True)
class _Tensor:
    name: str
    dtype: str
    shape: list[int]
    data: NDArray[np.uint8]

    def values(self) -> NDArray[np.float32]:
        stored = np.frombuffer(self.data, _STORED_AS[self.dtype]).reshape(self.shape)
        if self.dtype == "BF16":  # the upper half of a float32
            return (stored.astype(np.uint32) << 16).view(np.float32)
        return stored.astype(np.float32)


def _tensors(file: Path) -> Iterator[_Tensor]:
    """Read here because the safetensors library cannot give BF16 to numpy. The file is a length, JSON, then data."""
    content = np.memmap(file, np.uint8, mode="r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    for name, entry in json.loads(content[8:start].tobytes()).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            yield _Tensor(name, entry["dtype"], entry["shape"], content[start + begin : start + end])
