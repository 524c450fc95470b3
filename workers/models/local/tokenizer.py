"""Reads a model's tokenizer.json, for the converter and for counting."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Splitting(NamedTuple):
    """How text is cut into words before their bytes are merged."""

    name: str  # llama.cpp's
    pattern: str


_CONTRACTIONS = r"'s|'t|'re|'ve|'m|'ll|'d"
_GPT2 = Splitting("gpt-2", _CONTRACTIONS + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+")
# The same, after every digit has been set apart.
_SMOLLM = Splitting("smollm", _CONTRACTIONS + r"| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+")
_DBRX = Splitting(
    "dbrx",
    rf"(?i:{_CONTRACTIONS})|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{{1,3}}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
)


def splitting(tokenizer: Mapping[str, Any]) -> Splitting | None:
    """None unless this is a byte-level BPE that splits text in a known way."""
    if (tokenizer.get("model") or {}).get("type") != "BPE" or tokenizer.get("normalizer"):
        return None
    pre = tokenizer.get("pre_tokenizer") or {}
    match pre.get("pretokenizers", [pre]):
        case [{"type": "ByteLevel", "add_prefix_space": False}]:
            return _GPT2
        case [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel", "add_prefix_space": False}]:
            return _SMOLLM
        case [{"type": "Split", "pattern": {"Regex": _DBRX.pattern}}, {"type": "ByteLevel", "use_regex": False}]:
            return _DBRX
    return None


def merge_ranks(tokenizer: Mapping[str, Any]) -> dict[bytes, int]:
    """The vocabulary as tiktoken takes it: bytes, ranked by id, which is the order in which they were merged."""
    # The file spells a byte as its own character if that is visible, and the others as U+0100 onward.
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    hidden = [byte for byte in range(256) if byte not in visible]
    unspell = {256 + index: byte for index, byte in enumerate(hidden)}
    added = {token["content"] for token in tokenizer["added_tokens"]}
    vocabulary: dict[str, int] = tokenizer["model"]["vocab"]
    ranks = {text.translate(unspell).encode("latin-1"): id for text, id in vocabulary.items() if text not in added}
    for byte in range(256):  # SmolLM2 has no token for some bytes, and tiktoken panics on meeting such a one
        ranks.setdefault(bytes([byte]), len(vocabulary) + byte)
    return ranks
