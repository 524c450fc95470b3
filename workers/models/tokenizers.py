"""Chooses a model's token estimator: a tiktoken encoding where one can be had, and a count of characters otherwise."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from budgets.counting import CHARS_PER_TOKEN, Estimator, by_characters
from workers.models.base import Model
from workers.models.local.tokenizer import merge_ranks, splitting
from workers.models.local.weights import tokenizer_path

if TYPE_CHECKING:
    from tiktoken import Encoding

_ENCODING = "o200k_base"
_URL = f"https://openaipublic.blob.core.windows.net/encodings/{_ENCODING}.tiktoken"
_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
_FETCH_SECONDS = 10.0
_CHUNK = 20_000  # characters at a time: tiktoken's splitter overflows its stack on a very long run of one kind


@dataclass(frozen=True, slots=True)
class NamedEstimator:
    name: str
    count: Estimator
    is_rough: bool = False  # it goes by length alone

    def __call__(self, text: str) -> int:
        return self.count(text)


def load_estimator(model: Model, notify: Callable[[str], None]) -> NamedEstimator:
    """Choose the best estimator. This blocks only to fetch an encoding for OpenAI itself, under a deadline."""
    if model.provider == "local":
        if (path := tokenizer_path(model)) and (estimator := _from_tokenizer(path)):
            return estimator
        return _fallback("the model has no usable tokenizer.json on this machine")
    if _is_cached() or (urlsplit(model.base_url).hostname == "api.openai.com" and _fetch(notify)):
        return NamedEstimator(f"tiktoken, {_ENCODING}", _lazy(_openai_encoding))
    return _fallback(f"tiktoken's {_ENCODING} is not cached")


def uses_o200k(name: str) -> bool:
    """Whether OpenAI has published o200k as this model's tokenizer. It has not said so of gpt-6."""
    # Only the plain models: gpt-5-search-api, for one, adds over 1,500 tokens of its own.
    return bool(re.fullmatch(r"(gpt-5(\.\d)?|gpt-4o|gpt-4\.1|o[134])(-(mini|nano|sol|terra|luna))?(-[\d-]+)?", name))


def exact_counter() -> Estimator | None:
    """Counts o200k tokens, never too few. None unless the encoding is already on this machine. Slow to call."""
    if not _is_cached():
        return None
    _openai_encoding()
    count = _lazy(_openai_encoding)
    # The text is counted in chunks, and a cut can make two words cheaper than the one that it split.
    return lambda text: count(text) + 8 * (len(text) // _CHUNK)


def _fallback(reason: str) -> NamedEstimator:
    return NamedEstimator(
        f"{CHARS_PER_TOKEN} characters a token (a fallback: {reason})", by_characters(), is_rough=True
    )


def _lazy(load: Callable[[], Encoding]) -> Estimator:
    encoding = cache(load)

    def count(text: str) -> int:
        # encode_ordinary reads "<|endoftext|>" as the text it is, where encode would raise.
        return sum(len(encoding().encode_ordinary(text[at : at + _CHUNK])) for at in range(0, len(text), _CHUNK))

    return count


@cache
def _from_tokenizer(path: Path) -> NamedEstimator | None:
    try:
        tokenizer = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    if (split := splitting(tokenizer)) is None:
        return None

    def load() -> Encoding:
        from tiktoken import Encoding

        return Encoding(str(path), pat_str=split.pattern, mergeable_ranks=merge_ranks(tokenizer), special_tokens={})

    return NamedEstimator("tiktoken, with the model's own tokenizer", _lazy(load))


def _openai_encoding() -> Encoding:
    import tiktoken

    return tiktoken.get_encoding(_ENCODING)


def _is_cached() -> bool:
    """Whether tiktoken will find its file. If that is absent or damaged, it downloads it with no timeout."""
    default = os.environ.get("DATA_GYM_CACHE_DIR", os.path.join(tempfile.gettempdir(), "data-gym-cache"))
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", default)
    file = Path(folder, hashlib.sha1(_URL.encode(), usedforsecurity=False).hexdigest())
    return bool(folder) and os.access(file, os.R_OK) and hashlib.sha256(file.read_bytes()).hexdigest() == _SHA256


_fetched: bool | None = None  # the outcome of this process's one attempt


def _fetch(notify: Callable[[str], None]) -> bool:
    global _fetched
    if _fetched is None:
        loaded = threading.Event()

        def attempt() -> None:
            with suppress(Exception):
                _openai_encoding()
                loaded.set()

        thread = threading.Thread(target=attempt, daemon=True)  # a daemon, as a stalled download never returns
        thread.start()
        thread.join(_FETCH_SECONDS)
        _fetched = loaded.is_set()
        if not _fetched:
            notify(f"Could not fetch tiktoken's {_ENCODING}, so prompts are sized by characters. Budgets still hold.")
    return _fetched
