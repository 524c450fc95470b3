"""A model's repository on the Hugging Face hub: which files to take, and what to say when that fails."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError

from budgets.errors import ConfigError
from workers.models.local.progress import ProgressBar

_DESCRIPTION = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_USUAL_QUANTISATION = "Q4_K_M"


class Repository:
    """`name` is OWNER/NAME, or OWNER/NAME:CHOICE to pick among GGUF files."""

    def __init__(self, name: str) -> None:
        self._id, _, self._choice = name.partition(":")
        with self._explained():
            self._files = sorted(huggingface_hub.list_repo_files(self._id))

    def gguf_files(self) -> list[str]:
        """The chosen GGUF file, or its parts in order. Empty if the repository has none."""
        builds: dict[str, list[str]] = {}
        for file in self._files:
            if file.endswith(".gguf") and "mmproj" not in file:  # a vision projector is no model
                builds.setdefault(_PART.sub("", file), []).append(file)
        if not self._choice and len(builds) <= 1:
            return next(iter(builds.values()), [])
        if not builds:
            raise ConfigError(f"model.name: {self._id} has no GGUF files to choose from. Remove ':{self._choice}'.")
        choice = _PART.sub("", self._choice) or _USUAL_QUANTISATION
        ending = re.compile(rf"(^|[-_./]){re.escape(choice.removesuffix('.gguf'))}\.gguf$", re.IGNORECASE)
        matches = [choice] if choice in builds else [build for build in builds if ending.search(build)]
        if len(matches) != 1:
            raise ConfigError(
                f"model.name: {choice!r} matches {len(matches)} files of {self._id}. "
                f"Write {self._id}:FILE, with one of: {', '.join(matches or builds)}."
            )
        return builds[matches[0]]

    def description_files(self) -> list[str]:
        return [file for file in self._files if file in _DESCRIPTION]

    def safetensors_files(self) -> list[str]:
        files = [file for file in self._files if fnmatch(file, "model*.safetensors") and "/" not in file]
        if not files:
            raise ConfigError(f"model.name: {self._id} has no GGUF or safetensors weights. Name a GGUF build of it.")
        return files

    def download(self, files: Sequence[str], folder: Path) -> None:
        for file in files:
            with self._explained():
                huggingface_hub.hf_hub_download(self._id, file, local_dir=folder, tqdm_class=ProgressBar)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client lets through those of its HTTP library, its transfer agent and the disk
            status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
            if status in (401, 403, 404):
                raise ConfigError(
                    f"model.name: {self._id} is not a path here, and the Hugging Face hub answered {status} for it. "
                    "Check the spelling. For a private or gated model, accept its terms and set HF_TOKEN."
                ) from error
            reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            raise ConfigError(
                f"model.name: could not download {self._id} from the Hugging Face hub: {reason}. "
                "Check the connection and run again, or set model.name to a GGUF file on this machine."
            ) from error
