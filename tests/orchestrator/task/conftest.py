import os
import textwrap
from pathlib import Path

import pytest

from budgets.errors import ConfigError
from orchestrator.task.load import load_task


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("ORCHESTRATE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def write():
    def write(name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def load(write):
    return lambda text: load_task(write("task.yaml", textwrap.dedent(text).lstrip("\n")))


@pytest.fixture
def refusal(load):
    def refusal(text):
        with pytest.raises(ConfigError) as raised:
            load(text)
        return str(raised.value)

    return refusal


@pytest.fixture(
    params=[
        ("utf-8", "\n"),
        ("utf-8-sig", "\r\n"),
        ("utf-16", "\r\n"),
        ("utf-16-le", "\n"),
        ("utf-16-be", "\r\n"),
        ("cp1252", "\r\n"),
        ("utf-8", "\r"),
    ],
    ids=str,
)
def saved(request):
    """Text as one of several editors would save it."""
    encoding, newline = request.param
    return lambda text: text.replace("\n", newline).encode(encoding)
