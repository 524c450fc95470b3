"""What a new user meets first: help, Tab, a missing extra, a file that hides ours, and Windows."""

import importlib.metadata
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator.cli import COMMAND_MODULES, build_app
from orchestrator.pools.definitions import set_pool
from orchestrator.store.database import open_database
from tests.support.rows import add_task
from workers.runtime import extras

ROOT = Path(__file__).parents[3]


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def test_every_command_takes_h():
    commands = [[command] for commands in COMMAND_MODULES.values() for command in commands]
    for words in [[], ["pool", "set"], ["db", "prune"], *commands]:
        helped = CliRunner().invoke(build_app(*words[:1]), [*words, "-h"])
        assert (helped.exit_code, helped.stdout[:6]) == (0, "Usage:"), words


def test_tab_offers_commands_flags_tasks_and_pools(sqlite_url, tmp_path):
    def offered(line, url=sqlite_url):
        env = {"_ORCHESTRATE_COMPLETE": "complete_bash", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        ran = CliRunner().invoke(build_app(), env=env | {"ORCHESTRATE_DATABASE_URL": url}, prog_name="orchestrate")
        assert ran.exit_code == 0
        return ran.stdout.split()

    with open_database(sqlite_url) as db:
        add_task(db, "t12")
        add_task(db, "t34")
        set_pool(db, "team")
    assert offered("orchestrate au") == ["audit"]
    assert offered("orchestrate db prune --be") == ["--before"]
    assert offered("orchestrate show t1") == ["t12"]
    assert offered("orchestrate audit --pool t") == ["team"]
    assert offered("orchestrate show t", f"sqlite:///{tmp_path}/absent.db") == []


@pytest.mark.parametrize("name", ["workers.py", "planner/__init__.py", "budgets.py"])
def test_a_file_that_hides_one_of_our_packages_is_named_and_not_run(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("raise SystemExit('ran')")
    message = f"{tmp_path / name.removesuffix('/__init__.py')} hides orchestrate's own package"
    command = python(tmp_path, "-m", "orchestrator", "list")
    assert command.returncode == 2 and command.stderr.startswith(f"error: {message}")
    assert f"ImportError: {message}" in python(tmp_path, "-c", "from orchestrator import run").stderr


def test_a_folder_of_data_with_such_a_name_hides_nothing(tmp_path):
    (tmp_path / "workers").mkdir()
    assert python(tmp_path, "-m", "orchestrator", "--version").stdout.startswith("orchestrate ")


def test_windows_is_told_plainly_before_anything_of_unix_is_imported(tmp_path, monkeypatch):
    as_windows = "import sys; sys.platform = 'win32'; sys.modules.update(fcntl=None, termios=None)"
    command = python(tmp_path, "-c", f"{as_windows}; import budgets, orchestrator.cli as c; c.main()", "run", "a.yaml")
    assert command.returncode == 2 and re.fullmatch(
        "error: orchestrate does not run on Windows.*WSL.*\n", command.stderr
    )
    with monkeypatch.context() as patched, pytest.raises(ImportError, match="Windows"):
        patched.setattr(sys, "platform", "win32")
        orchestrator.run  # noqa: B018


def test_the_command_for_an_extra_names_its_packages_and_never_ours():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras.install_command("mcp") == [sys.executable, "-m", "pip", "install", *declared["mcp"]]
    assert extras.install_command("temporal")[4:] == [*declared["postgres"], *declared["temporal"][1:]]
    assert extras.needs_extra("Postgres", "postgres").endswith(f"pip install '{declared['postgres'][0]}'")


def test_the_command_fits_the_installer(tmp_path, monkeypatch):
    info = tmp_path / "orchestrate-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text('Name: orchestrate\nRequires-Dist: a\nRequires-Dist: b>=2; extra == "mcp"\n')
    (info / "INSTALLER").write_text("uv\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    assert extras.install_command("mcp") == ["uv", "pip", "install", "--python", sys.executable, "b>=2"]
    (tmp_path / "pipx_metadata.json").touch()
    monkeypatch.setattr(sys, "prefix", os.fspath(tmp_path))
    assert extras.install_command("mcp") == ["pipx", "inject", tmp_path.name, "b>=2"]
    monkeypatch.setattr(importlib.metadata, "distribution", lambda name: importlib.metadata.Distribution.from_name("-"))
    assert extras.install_command("mcp")[-2:] == ["-e", f"{Path(extras.__file__).parents[2]}[mcp]"]


def test_no_message_or_page_advises_installing_our_name_from_a_registry():
    folders = ("budgets", "workers", "planner", "orchestrator", "docs", "config")
    files = [
        path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".md", ".yaml")
    ]
    by_name = re.compile(r"""pip install +['"]?orchestrate\b(?!\[| @ )|orchestrate\[[\w,]+\](?! @ )""")
    assert [path.name for path in [*files, ROOT / "README.md"] if by_name.search(path.read_text())] == []
