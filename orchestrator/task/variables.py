"""The environment as a task sees it."""

from __future__ import annotations

import io
import os
from pathlib import Path

from budgets.errors import ConfigError
from orchestrator.task.files import MEGABYTE, read_text
from workers.documents.decoding import Warn


def read_env(folder: Path, warn: Warn | None = None) -> dict[str, str]:
    """Returns the real variables, plus those of the folder's .env. A real one wins unless it is empty."""
    from_file = read_env_file(folder, warn)
    return from_file | {name: value for name, value in os.environ.items() if value or name not in from_file}


def read_env_file(folder: Path, warn: Warn | None = None) -> dict[str, str]:
    path = folder / ".env"
    if not os.path.isfile(path):  # a virtual environment often has this name
        return {}
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    text = read_text(path, MEGABYTE, str(path), warn)
    for binding in parse_stream(io.StringIO(text)):
        # A skipped line could be a cap. The line is not quoted, as it could also be a key.
        if binding.error or (binding.key and binding.value is None and "ORCHESTRATE_" in binding.key):
            written = binding.original.string
            line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
            raise ConfigError(f"{path}:{line}: cannot read this line. Write NAME=value, and close any quotes")
    return {name: value for name, value in dotenv_values(stream=io.StringIO(text)).items() if value is not None}
