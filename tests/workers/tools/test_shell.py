import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import trio

from budgets.errors import ConfigError
from tests.support.programs import require
from tests.support.tools import call, is_held, only_tool, until
from workers.tools.base import Effect, ToolError
from workers.tools.scope import ToolScope
from workers.tools.settings import ShellSettings, ToolSettings
from workers.tools.shell import check_sandbox, run_command

SECRET = "what-no-command-may-see"
# Leaves its session and its parent, ignores polite signals, and holds a lock for as long as it lives.
DAEMON = "(trap '' TERM HUP; setsid flock lock sh -c 'touch up; sleep 30' >/dev/null 2>&1 &); "
WAIT = "until [ -e up ]; do sleep 0.02; done; "


@pytest.fixture
def scope(root):
    require("bwrap")
    return ToolScope(root, folder=root.parent)


@pytest.fixture(params=["bubblewrap", "none"])
def either(request, root):
    if request.param == "bubblewrap":
        require("bwrap")
    return ToolScope(root, sandbox=request.param)


def put(path, text=SECRET):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


async def sh(scope, command):
    return (await run_command(command, scope, 30)).output


async def test_a_command_gives_its_output_and_status(either, root):
    assert await call(either, "shell", command="echo a; echo b >&2; cat; pwd; exit 3") == f"a\nb\n{root}\n[exit 3]"
    assert await call(either, "shell", command="yes | head -1; kill -9 $$") == "y\n[exit 137]"


async def test_everyday_programs_work_and_git_skips_hidden_files(scope, root):
    require("git")
    put(root / ".env")
    scope = replace(scope, hidden=(root / "state.db-journal",))
    command = "git init -q -b main && whoami | awk '{print}' >a && git add -A && git commit -qm x && git ls-files"
    assert await sh(scope, command) == "a\n"


async def test_only_the_workspace_is_visible_and_writable(scope, root):
    outside = put(root.parent / "outside")
    output = await sh(scope, f"cat {outside}; echo x >{outside}; echo y >inside; test -w /usr || echo closed")
    assert SECRET not in output and "closed" in output
    assert (outside.read_text(), (root / "inside").read_text()) == (SECRET, "y\n")


async def test_the_environment_is_clean(either, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", SECRET)
    scope = replace(either, env={"OTHER_KEY": SECRET, "STAGE": "ci"}, shell=ShellSettings(env={"MODE": "${STAGE}"}))
    output = await sh(scope, "env; cat /proc/$PPID/environ")
    assert "MODE=ci" in output and SECRET not in output


async def test_hidden_files_cannot_be_read_changed_or_uncovered(scope, root):
    files = [put(root / name) for name in ("a/b/state.db", "a/locks/1", "app/.env.local", "app/.orchestrate/db")]
    (root / "hard").hardlink_to(files[0])
    scope = replace(scope, hidden=(files[0], root / "a/locks"))
    names = " ".join(str(file) for file in files)
    steps = [
        f"for f in {names} hard; do cat $f; ln $f link$RANDOM; echo x >$f; rm -f $f; done",
        "umount a/b/state.db app/.orchestrate; cat a/b/state.db app/.orchestrate/db",
        "mv a/b a/c; mv a z; mv app y",
        "grep -r may-see .",
    ]
    for step in steps:
        assert SECRET not in await sh(scope, step)
    assert {file.read_text() for file in files} == {SECRET}


async def test_a_hidden_file_that_is_missing_cannot_be_planted(scope, root):
    scope = replace(scope, hidden=(root / ".env",))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sh, scope, "true")
        nursery.start_soon(sh, scope, "sleep 0.3; echo KEY=x >.env; echo KEY=x >new; mv new .env; rm new")
    assert list(root.iterdir()) == []


async def test_the_task_file_cannot_be_changed(scope, root):
    task = put(root / "jobs/task.yaml", "goal: x")
    command = "cat jobs/task.yaml; exec 2>&-; echo y >jobs/task.yaml; rm jobs/task.yaml; mv jobs old"
    assert await sh(replace(scope, read_only=(task,)), command) == "goal: x"
    assert task.read_text() == "goal: x"


async def test_a_mount_is_read_only_is_on_the_path_and_keeps_hidden_files_hidden(scope, root):
    kit = root.parent / "kit"
    put(kit / "bin/greet", "#!/bin/sh\necho hello").chmod(0o755)
    (root.parent / "current").symlink_to(kit)
    scope = replace(scope, hidden=(put(kit / ".env"),), shell=ShellSettings(mounts=["current"]))
    output = await sh(scope, f"greet; cat {kit}/.env ../current/.env; touch {kit}/new")
    assert output.startswith("hello") and SECRET not in output
    assert not (kit / "new").exists()


async def test_a_mount_that_holds_the_workspace_leaves_it_writable(scope, root):
    scope = replace(scope, hidden=(put(root.parent / ".env"),), shell=ShellSettings(mounts=["."]))
    assert SECRET not in await sh(scope, "cat ../.env; touch new ../new")
    assert (root / "new").exists() and not (root.parent / "new").exists()
    assert scope.files.locate("new", writing=True) == ("new",)


@pytest.mark.parametrize(("mount", "complaint"), [("no", "not exist"), ("/", "undo"), ("ws/link", "repoint")])
def test_a_bad_mount_is_refused(scope, root, mount, complaint):
    (root / "link").symlink_to(root.parent)
    with pytest.raises(ConfigError, match=complaint):
        check_sandbox(replace(scope, shell=ShellSettings(mounts=[mount])))


@pytest.mark.parametrize("network", [False, True])
async def test_there_is_no_network_unless_granted(scope, network):
    scope = replace(scope, shell=ShellSettings(network=network))
    with socket.create_server(("127.0.0.1", 0)) as server:
        result = await run_command(f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}", scope, 30)
    assert (result.exit_code == 0) == network
    assert (Effect.NETWORK in (await only_tool(scope, "shell")).effects) == network


async def test_output_is_bounded_and_keeps_both_ends(either):
    output = await sh(either, "echo first; yes | head -c 5000000; echo last")
    assert output.startswith("first") and output.endswith("last\n") and "bytes left out" in output
    assert len(output) < 201_000


async def test_a_command_that_cannot_start_is_a_failure_not_a_crash(either):
    assert (await run_command("a\0b", either, 30)).exit_code == 126
    assert (await run_command("#" * 3_000_000, either, 30)).exit_code == 126


async def test_a_timeout_keeps_the_output_so_far(either):
    scope = replace(either, settings={"shell": ToolSettings(timeout=3)})
    with pytest.raises(ToolError, match=r"so far\n\[Timed out after 3 s"):
        await call(scope, "shell", command=DAEMON + WAIT + "echo so far; sleep 30")
    assert not is_held(either.workspace / "lock")


async def test_nothing_outlives_a_command(either, root):
    assert (await run_command(DAEMON + WAIT, either, 20)).exit_code == 0
    assert not is_held(root / "lock")


async def test_nothing_outlives_a_cancellation(either, root):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sh, either, DAEMON + "sleep 30")
        await until((root / "up").exists)
        assert is_held(root / "lock")
        nursery.cancel_scope.cancel()
    assert not is_held(root / "lock")


async def test_nothing_outlives_our_being_killed(either, root):
    script = (
        "import pathlib, sys, trio; from workers.tools import scope, shell; _, root, sandbox, command = sys.argv;"
        "trio.run(shell.run_command, command, scope.ToolScope(pathlib.Path(root), sandbox=sandbox), 60)"
    )
    argv = [sys.executable, "-c", script, root, either.sandbox, DAEMON + "sleep 30"]
    with subprocess.Popen(argv, cwd=Path(__file__).parents[3]) as owner:
        await until((root / "up").exists)
        owner.kill()
    await until(lambda: not is_held(root / "lock"))


async def test_without_a_working_bubblewrap_the_task_must_say_sandbox_none(root):
    scope = ToolScope(root, env={"PATH": str(root)})
    with pytest.raises(ConfigError, match=r"not on PATH.*sandbox: none"):
        await only_tool(scope, "shell")
    put(root / "bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1").chmod(0o755)
    with pytest.raises(ConfigError, match=r"no namespaces.*sandbox: none"):
        await only_tool(scope, "shell")
    assert await call(replace(scope, sandbox="none"), "shell", command="echo hi") == "hi\n[exit 0]"


async def test_what_a_command_can_write_to_memory_is_bounded(scope):
    small = replace(scope, shell=ShellSettings(tmp_size="2MB"))
    assert await sh(small, "head -c 1500000 /dev/zero > /tmp/a && echo fits") == "fits\n"
    assert "No space left" in await sh(small, "head -c 3000000 /dev/zero > /tmp/a")
    assert "No space left" in await sh(scope, "fallocate -l 600M /tmp/a")
    assert "No space left" in await sh(scope, "fallocate -l 100M /dev/shm/a")
    assert (await sh(scope, "touch /a /etc/a /dev/a")).count("Read-only") == 3
