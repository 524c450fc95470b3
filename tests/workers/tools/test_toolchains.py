"""The project's own tools in the sandbox, and what is not shown with them."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.job import Job
from tests.support.programs import require
from tests.support.provider import Provider, say
from tests.support.tools import call
from workers.tools.base import ToolRefused
from workers.tools.check_needs import NeedFinder
from workers.tools.scope import ToolScope
from workers.tools.shell import run_command
from workers.tools.toolchains import find_toolchains

SECRET = "a-token-of-the-user"


@pytest.fixture
def home(root):
    require("bwrap")
    return root.parent / "home"


def put(path, text=SECRET, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def program(path, body):
    return put(path, f"#!/bin/sh\n{body}\n", 0o755)


def python_at(prefix):
    put(prefix / "lib/python3.12/os.py", "")
    return program(prefix / "bin/python", f"echo {prefix.name}").parent


def virtualenv(place):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", place], check=True)
    put(next(place.glob("lib/python*/site-packages")) / "tariffs.py", f"print({place.name!r})")
    return place / "bin"


def scope_of(root, *path, sandbox="bubblewrap", **env):
    env |= {"HOME": str(root.parent / "home"), "PATH": os.pathsep.join([*map(str, path), "/usr/bin", "/bin"])}
    return ToolScope(root, env=env, sandbox=sandbox, toolchains=find_toolchains(root, env, sandbox != "none"))


async def sh(scope, command):
    return (await run_command(command, scope, 30)).output.strip()


async def test_the_workspaces_virtualenv_is_active_and_read_only(root, home):
    virtualenv(root / ".venv")
    scope = scope_of(root)
    assert await sh(scope, "python -m tariffs; echo $VIRTUAL_ENV $UV_NO_SYNC") == f".venv\n{root}/.venv 1"
    put(root / "shop.py", "")
    assert await sh(scope, "python -c 'import shop'; ls") == "shop.py"
    assert "Read-only" in await sh(scope, "touch .venv/x")
    with pytest.raises(ToolRefused, match="read-only"):
        await call(scope, "write_file", path=".venv/pyvenv.cfg", content="")
    assert await sh(scope_of(root, sandbox="none"), "python -m tariffs") == ".venv"


async def test_a_virtualenv_that_the_user_activated_comes_before_the_workspaces(root, home):
    virtualenv(root / ".venv")
    active = virtualenv(home / "envs/shop")
    put(active.parent / "pip.conf"), put(active / "postactivate")
    scope = scope_of(root, active, VIRTUAL_ENV=str(active.parent))
    assert await sh(scope, f"python -m tariffs; .venv/bin/python -m tariffs; grep -rs {SECRET} {home}") == "shop\n.venv"


@pytest.mark.parametrize("name", [".venv", "venv"])
async def test_a_package_of_a_repository_has_the_virtualenv_at_its_top(root, home, name):
    (root / ".git").mkdir(), (root / "billing").mkdir(), virtualenv(root / name)
    assert await sh(scope_of(root / "billing"), "python -m tariffs") == name


@pytest.mark.parametrize("place", ["backend/venv", "services/api/.venv"])
async def test_the_virtualenv_of_a_part_of_the_workspace_has_its_python(root, home, place):
    base = python_at(home / "managed")
    put(root / place / "pyvenv.cfg", f"home = {base}\n")
    (root / place / "python").symlink_to(base / "python")
    assert await sh(scope_of(root), f"{place}/python") == "managed"


async def test_a_conda_environment_in_the_workspace_is_active(root, home):
    python_at(root / ".conda"), (root / ".conda/conda-meta").mkdir()
    assert await sh(scope_of(root), "python; echo $CONDA_PREFIX") == f".conda\n{root}/.conda"


async def test_toolchains_keep_the_users_order_and_their_links(root, home):
    first, second = python_at(home / "a"), python_at(home / "b")
    (home / "current").symlink_to("b")
    assert await sh(scope_of(root, first, second), "python") == "a"
    assert await sh(scope_of(root, home / "current/bin", first), "python") == "b"


@pytest.mark.parametrize(
    ("local", "env", "wanted"),
    [(None, {}, "3.11.2"), ("# ours\r\n3.12\r\n", {}, "3.12.10"), ("3.12", {"PYENV_VERSION": "3.12.9"}, "3.12.9")],
)
async def test_pyenvs_shims_give_way_to_the_version_that_they_would_run(root, home, local, env, wanted):
    for version in ("3.11.2", "3.12.9", "3.12.10"):
        python_at(home / ".pyenv/versions" / version)
    put(home / ".pyenv/version", "3.11.2\n")
    if local:
        (root / ".python-version").write_text(local)
    shims = program(home / ".pyenv/shims/python", "exit 9").parent
    assert await sh(scope_of(root, shims, **env), f"python; ls {home}/.pyenv/versions") == f"{wanted}\n{wanted}"


async def test_no_configuration_or_script_of_the_home_folder_comes_with_a_toolchain(root, home):
    node, conda, cargo = home / ".nvm/v22", home / "miniforge", home / ".cargo"
    program(node / "bin/node", "echo node"), program(node / "lib/node_modules/npm/cli.js", "echo npm")
    (node / "bin/npm").symlink_to("../lib/node_modules/npm/cli.js")
    program(conda / "bin/jq", "echo jq"), program(home / ".local/bin/uv", "echo uv")
    program(cargo / "bin/rustup", "cat $RUSTUP_HOME/toolchains/stable $CARGO_HOME/registry/x; touch $CARGO_HOME/lock")
    (cargo / "bin/cargo").symlink_to("rustup")
    put(home / ".rustup/toolchains/stable", "rust "), put(cargo / "registry/x", "crate"), put(root / "Cargo.toml", "")
    for name in (".npmrc", ".nvm/v22/etc/npmrc", ".cargo/credentials.toml", ".cargo/config.toml", ".local/share/keys"):
        put(home / name)
    put(conda / ".condarc"), put(conda / "conda-meta/state"), program(home / ".local/bin/deploy", f"echo {SECRET}")
    scope = scope_of(root, node / "bin", conda / "bin", cargo / "bin", home / ".local/bin", home)
    assert (await sh(scope, "node; npm; jq; uv; cargo")).split() == ["node", "npm", "jq", "uv", "rust", "crate"]
    assert await sh(scope, f"grep -rs {SECRET} {home}") == ""


async def test_a_virtualenv_that_names_private_paths_does_not_get_them_shown(root, home):
    key = put(home / "private/bin/python", mode=0o600)
    put(home / "private/lib/notes"), put(root / ".venv/pyvenv.cfg", f"home = {key.parent}\n")
    (root / ".venv/bin").mkdir()
    (root / ".venv/bin/python").symlink_to(key), (root / ".venv/lib").symlink_to(home)
    assert await sh(scope_of(root), f"grep -Rs {SECRET} {home} .venv") == ""


async def test_the_real_cargo_builds_and_tests(root, home):
    if not (cargo := shutil.which("cargo")):
        pytest.skip("cargo is not installed")
    put(root / "Cargo.toml", '[package]\nname = "shop"\nversion = "0.1.0"\n'), put(root / "src/lib.rs", "")
    scope = scope_of(
        root, os.path.dirname(cargo), RUSTUP_HOME=os.getenv("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
    )
    assert "test result: ok" in await sh(scope, "cargo test --lib")


@pytest.mark.parametrize(
    ("check", "missing", "may_be_made"),
    [
        ("./broken", "the interpreter that './broken' names", False),
        (".venv/bin/tox", "the program '.venv/bin/tox'", False),
        ("./later.sh && absent", "the program 'absent'", False),
        ("sh later.sh", "the script 'later.sh'", True),
        ("npm test", "the program 'jest', which package.json's script runs,", False),
        ("npm run lint", None, None),
        ("npm ci && npm test", None, None),
        ("sh broken && ./built", None, None),
        ("test $(cat rate) = 417", None, None),
        ("grep -c ';' rate && absent", "the program 'absent'", False),
        ("npx lint && npx jest", "the package 'jest', which npx runs,", False),
    ],
)
async def test_what_keeps_a_check_from_starting_is_named(root, home, check, missing, may_be_made):
    put(root / "broken", "#!/opt/gone/python\n", 0o755), program(root / "node_modules/.bin/lint", ":")
    put(root / "package.json", '{"scripts": {"test": "jest --ci", "lint": "lint ."}}')
    program(root / "tools/npx", ":")
    need = await NeedFinder(scope_of(root, program(root / "tools/npm", ":").parent)).first_missing(check)
    assert ((need.name, need.in_workspace) if need else (None, None)) == (missing, may_be_made)


async def test_a_checks_syntax_is_read_without_running_it(root, home):
    finder = NeedFinder(scope_of(root))
    assert await finder.syntax_error("touch ran; exit 2") is None
    assert "unexpected" in await finder.syntax_error("touch ran\necho 'open")
    assert not (root / "ran").exists()


def test_an_outside_agent_has_the_projects_virtualenv_and_not_the_configuration_of_its_own(tmp_path):
    require("bwrap")
    with Provider(lambda _: say("Hi.")) as provider:
        job, own = Job(tmp_path, provider, planner="none", intents=["Look."]), virtualenv(tmp_path / "agent")
        virtualenv(job.workspace / ".venv"), put(own.parent / "pip.conf")
        script = f"import os, tariffs; os.system('python -m tariffs; cat {own.parent}/pip.conf')"
        job.task["workers"] = {"agent": {"command": [str(own / "python"), "-u", "-c", script]}}
        assert job.run_here().intents[0]["result"] == "agent\n.venv"
