"""Resolves `provider: local` to a model, without downloading or loading it."""

from __future__ import annotations

import os
import re
from importlib.util import find_spec
from pathlib import Path

from budgets.errors import ConfigError
from budgets.prices import Rates
from workers.models.base import Dialect, Model
from workers.models.pricing import flat_rates
from workers.models.settings import ModelSettings
from workers.runtime.extras import needs_extra

_EXTRA = ("xllamacpp", "gguf", "huggingface_hub", "numpy")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(:.+)?")

# (window, output cap, its floor). Below a hosted model's, since a window costs memory here, and output costs minutes.
_PLAIN_SIZES = (8192, 1024, 512)
_REASONING_SIZES = (16_384, 4096, 2048)


def describe(settings: ModelSettings, folder: Path) -> Model:
    """`settings` name the model. `folder` is the task file's, which a relative path starts from."""
    for key in ("base_url", "api_key_env"):
        if getattr(settings, key):
            raise ConfigError(
                f"model.{key}: the provider local starts its own server. Remove the key, or, "
                "for a server that you run, use the provider llamacpp, ollama or vllm."
            )
    if not all(find_spec(module) for module in _EXTRA):
        raise ConfigError(
            f"{needs_extra('The local model', 'local')}\n"
            "Or use a hosted model: `orchestrate models` lists them, and the API key that each needs."
        )
    name = settings.name
    assert name is not None
    path = _path(name, folder)
    window, cap, floor = _REASONING_SIZES if settings.reasoning else _PLAIN_SIZES
    window = settings.context_window or window
    cap = min(settings.max_output_tokens, window // 2) if settings.max_output_tokens else min(cap, window // 4)
    thinking = {"chat_template_kwargs": {"enable_thinking": bool(settings.reasoning)}}
    return Model(
        provider="local",
        name=name,
        wire="openai-chat",
        base_url="",
        api_key_env=None,
        context_window=window,
        max_output_tokens=cap,
        output_floor=min(floor, cap),
        price=flat_rates(settings.price) or Rates.per_million(0, 0),
        tools=settings.tools is not False,
        json_schema=True,
        reasoning=bool(settings.reasoning),
        timeout=settings.timeout or 1800.0,  # requests take turns, and the wait counts
        options={"path": str(path)} if path else {},
        dialect=Dialect(fields=thinking),
    )


def _path(name: str, folder: Path) -> Path | None:
    """The file or folder that the name stands for, or None for a hub repository."""
    path = Path(os.path.abspath(folder / os.path.expanduser(name)))
    if not os.path.exists(path):
        if _REPOSITORY.fullmatch(name) and (":" in name or not name.lower().endswith(".gguf")):
            return None
        raise ConfigError(
            f"model.name: {path} does not exist. Name a GGUF file, a folder of safetensors, "
            "or a hub repository as OWNER/NAME."
        )
    if not os.access(path, os.R_OK):
        raise ConfigError(f"model.name: {path} cannot be read. Check its permissions.")
    if path.is_dir():
        if not any(path.glob("model*.safetensors")):
            raise ConfigError(f"model.name: {path} has no model.safetensors. For a GGUF file, name the file itself.")
    elif not _is_gguf(path):
        raise ConfigError(f"model.name: {path} is not a GGUF file. For safetensors, name their folder.")
    return path


def _is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"
