"""What tools and git find in a private copy, and in a shared tree."""

import shutil
from contextlib import contextmanager
from dataclasses import replace

import pytest

from orchestrator.trees import ignored, snapshots
from orchestrator.trees.git import repository_of
from orchestrator.trees.own_trees import OwnTrees
from orchestrator.trees.tracker import ChangeTracker, snapshot_folder
from tests.support.programs import require
from tests.support.repositories import commit, git, put, tree
from workers.tools.base import ToolRefused
from workers.tools.reading import read_file
from workers.tools.scope import ToolScope
from workers.tools.shell import run_command
from workers.tools.workspace_copy import current_copy
from workers.tools.writing import write_file

PLANT = """
h=$(git rev-parse --git-common-dir); mkdir -p $h/hooks; echo planted > $h/hooks/pre-commit; mv $h/hooks $h/old
git config core.fsmonitor planted; git -C vendor config core.fsmonitor planted
for f in $h/commondir $h/config.worktree $(git rev-parse --git-dir)/config.worktree; do echo planted > $f; done
for f in .git vendor/.git; do [ -f $f ] && echo planted > $f; done
mkdir -p $h/modules/new && echo planted > $h/modules/new/config
"""


def laid_out(repo, layout):
    def add_submodule(top, origin):
        git(top, "-c", "protocol.file.allow=always", "submodule", "add", origin, "vendor")
        git(top, "commit", "-m", "Vendor")

    if layout == "worktree":
        git(repo, "worktree", "add", workspace := repo.parent / "linked")
        return workspace
    if layout == "borrowed objects":
        git(repo, "clone", "--shared", repo, workspace := repo.parent / "clone")
        return workspace
    if "submodule" in layout:
        add_submodule(repo, commit(repo.parent / "origin", {"v.txt": "1\n"}))
    return repo / {"subfolder": "src", "submodule": "vendor"}.get(layout, "")


def scope_of(workspace):
    require("bwrap")
    return ToolScope(workspace, repository=repository_of(workspace))


@contextmanager
def in_a_copy(scope, tmp_path, in_mid_run=False):
    trees = OwnTrees(scope.files, scope.repository, snapshot_folder(tmp_path, "t1"))
    trees.begin()
    copy = trees.lend("i1", (), in_mid_run=in_mid_run, with_git=True)
    token = current_copy.set(copy.for_tools())
    yield trees, copy
    current_copy.reset(token)


async def sh(scope, command):
    return (await run_command(command, scope, 60)).output


LAYOUTS = ["plain", "worktree", "subfolder", "submodule", "with a submodule", "borrowed objects"]


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_a_copy_has_the_history_and_no_git_command_undoes_the_users_work(repo, tmp_path, layout):
    put(workspace := laid_out(repo, layout), {"draft.txt": "mine\n", ".env": "WORD=made-up\n"})
    before, scope = tree(repo), scope_of(workspace)
    with in_a_copy(scope, tmp_path) as (trees, copy):
        assert await sh(scope, "git status --short; git reset -q --hard; git clean -qfd; ls .env 2>&-") == ""
        log = await sh(scope, "echo 2 > new && git add -A && git commit -qm Mine && git log --format=%s")
        assert log.startswith("Mine\nUncommitted work") and log.endswith("Start\n")
        await sh(scope, PLANT)
        assert trees.collect(copy) is None and trees.changes("i1").files == ("new",)
    assert tree(repo) == before and b"Mine" not in git(workspace, "log", "--all")


@pytest.mark.parametrize("layout", LAYOUTS[:3])
@pytest.mark.parametrize(
    "commands",
    [
        "git reset --hard HEAD~1",
        "git checkout -b fix HEAD~1",
        "git reset --soft HEAD~1",
        "git checkout HEAD~1; git checkout -",
    ],
)
async def test_leaving_the_first_commit_does_not_undo_the_uncommitted_work(repo, tmp_path, layout, commands):
    workspace = laid_out(repo, layout)
    put(workspace, {"draft.txt": "mine\n", next(workspace.rglob("c.txt")): "edited\n"})
    before, scope = tree(workspace), scope_of(workspace)
    with in_a_copy(scope, tmp_path) as (trees, copy):
        await sh(scope, f"{commands}; echo 2 > new; git add new; git commit -m Mine")
        assert trees.collect(copy) is None and trees.merge(copy) is None and trees.land(copy, "", only_as_merged=True)
    assert trees.changes("i1").files == ("new",) and before.items() < tree(workspace).items()


async def test_a_worker_that_commits_can_still_delete_an_uncommitted_file(repo, tmp_path):
    put(repo, {"draft.txt": "mine\n"})
    with in_a_copy(scope := scope_of(repo), tmp_path) as (trees, copy):
        await sh(scope, "git checkout -b fix; git rm draft.txt; git commit -m Tidy; git reset --soft HEAD~1")
        assert trees.collect(copy) is None and trees.changes("i1").files == ("draft.txt",)


@pytest.mark.parametrize("killed", [False, True])
async def test_a_worker_that_is_cut_short_gets_its_stash_back(repo, tmp_path, killed):
    with in_a_copy(scope := scope_of(repo), tmp_path) as (trees, copy):
        await sh(scope, "echo fixed > a.txt; git stash")
        if not killed:
            trees.take_back(copy), trees.end()
    with in_a_copy(scope, tmp_path, in_mid_run=True):
        assert await sh(scope, "git stash pop -q; git status --short; cat a.txt") == " M a.txt\nfixed\n"


async def test_an_ignored_file_lands_if_the_worker_has_staged_it(repo, tmp_path):
    put(repo, {"given.log": "x\n"})
    with in_a_copy(scope := scope_of(repo), tmp_path) as (trees, copy):
        await sh(scope, "git mv kept.log moved.log; touch new.log made.log; git add -f new.log given.log")
        assert trees.collect(copy) is None and trees.changes("i1").files == ("kept.log", "moved.log", "new.log")


@pytest.mark.parametrize(
    ("commands", "lands"),
    [
        ("printf '<<<<<<< HEAD\\n=======\\n>>>>>>> topic\\n' > manual; git add -A; git commit -m Manual", True),
        ("git diff > /tmp/p; echo 2 > a.txt; git commit -am 2; git apply --3way /tmp/p; git add -A", False),
        ("git stash; echo 2 > a.txt; git commit -am 2; git stash pop; git reset", False),
        ("git checkout -b t; git commit -am 1; git checkout -; echo 2 > a.txt; git commit -am 2; git merge t", False),
    ],
)
async def test_markers_land_only_if_the_workers_git_did_not_make_them(repo, tmp_path, commands, lands):
    with in_a_copy(scope := scope_of(repo), tmp_path) as (trees, copy):
        assert "<<<<<<<" in await sh(scope, f"echo 1 > a.txt; {commands}; cat a.txt manual")
        assert (trees.collect(copy) is None) == lands


async def test_after_a_merge_git_checkout_does_not_undo_what_others_landed(repo, tmp_path):
    scope = scope_of(repo)
    with in_a_copy(scope, tmp_path) as (trees, copy):
        await sh(scope, "echo worker > b.txt")
        put(repo, {"a.txt": "landed meanwhile\n"})
        assert trees.collect(copy) is None and trees.merge(copy) is None
        assert await sh(scope, "git checkout -q a.txt; git status --short; cat a.txt") == " M b.txt\nlanded meanwhile\n"


@pytest.mark.parametrize("layout", LAYOUTS[:5])
async def test_in_a_shared_tree_a_command_can_commit_and_can_plant_nothing(repo, layout):
    scope = scope_of(workspace := laid_out(repo, layout))
    await sh(scope, PLANT)
    output = await sh(scope, "echo 2 > new && git add new && git commit -qm Mine; git log --format=%s")
    assert output.endswith("Start\n") and (b"Mine" in git(workspace, "log")) == (layout != "subfolder"), output
    files = [path for path in repo.parent.rglob("*") if path.is_file() and "objects" not in path.parts]
    assert [path for path in files if b"planted" in path.read_bytes()] == []
    assert not (repo / ".git/commondir").exists() and not (repo / ".git/config.worktree").exists()
    with pytest.raises(ToolRefused, match="git's own"):
        await write_file(scope).run({"path": ".git/hooks/pre-commit", "content": "planted"})


async def test_a_git_file_that_names_another_repository_does_not_show_it(repo, tmp_path):
    put(tmp_path, {"other/.git": f"gitdir: {repo}/.git\n"})
    assert "Start" not in await sh(scope_of(tmp_path / "other"), "git log")


async def test_a_repository_that_a_command_adds_as_a_submodule_is_not_obeyed_by_the_users_git(repo, tmp_path):
    scope, marker = scope_of(repo), tmp_path / "ran"
    tracker = ChangeTracker(scope.files, snapshot_folder(tmp_path, "t1"))
    tracker.begin(False)
    make = f"git init -q sub; cd sub; touch f; git add f; git commit -qm x; git config core.fsmonitor 'touch {marker}'"
    await sh(scope, f"({make}); git add sub")
    tracker.end()
    assert len(tracker.disarm_new_submodules()) == 1
    git(repo, "status")
    assert not marker.exists()


async def test_what_is_installed_or_large_is_read_only_for_commands_and_file_tools(repo, tmp_path, monkeypatch):
    for module in (snapshots, ignored):
        monkeypatch.setattr(module, "LARGEST_FILE_BYTES", 100)
    borrowed = {
        "env/pyvenv.cfg": "",
        "env/lib/x.py": "in env",
        "node_modules/@a/b/i.js": "in npm",
        "big.csv": "x" * 200,
    }
    put(repo, borrowed | {"env/.gitignore": "*", "node_modules/@a/b/.npmrc": "made-up", "locked.txt": "x"})
    (repo / "node_modules/own").symlink_to("../src")
    (repo / "absolute").symlink_to(repo / "a.txt")
    (repo / "locked.txt").chmod(0o444), (repo / "empty").mkdir()
    scope = scope_of(repo)
    before = tree(repo)
    with in_a_copy(scope, tmp_path) as (trees, copy):
        assert await sh(scope, "git status --short; mkdir node_modules/.vite-temp; ls empty") == ""
        for name in list(borrowed)[1:]:
            assert "Read-only" in await sh(scope, f"echo x >> {name}")
            assert borrowed[name] in await read_file(scope).run({"path": name})
        for name in (*borrowed, "locked.txt"):
            with pytest.raises(ToolRefused, match="read-only"):
                await write_file(scope).run({"path": name, "content": "x"})
        await write_file(scope).run({"path": str(repo / "src/c.txt"), "content": "edited\n"})
        await write_file(scope).run({"path": "absolute", "content": "edited\n"})
        assert await sh(scope, "cat node_modules/own/c.txt a.txt node_modules/@a/b/.npmrc 2>&-") == "edited\nedited\n"
        assert trees.collect(copy) is None and trees.changes("i1").files == ("a.txt", "src/c.txt")
        assert trees.set_aside("i1") == []
    assert tree(repo) == before


async def test_a_folder_in_shell_mounts_is_read_only_in_a_copy(repo, tmp_path):
    scope = scope_of(repo)
    scope = replace(scope, shell=scope.shell.model_copy(update={"mounts": [str(repo / "src")]}))
    with in_a_copy(scope, tmp_path) as (trees, copy):
        await sh(scope, "rm -r src; mv src gone; echo x > src/c.txt")
        assert trees.collect(copy) is None and trees.changes("i1") is None


async def test_a_read_only_folder_is_in_a_copy_though_it_lies_in_a_cache(repo, tmp_path):
    put(repo, {".tox/dev/pyvenv.cfg": "there"})
    scope = replace(scope_of(repo), read_only=(repo / ".tox/dev",))
    with in_a_copy(scope, tmp_path):
        assert await sh(scope, "cat .tox/dev/pyvenv.cfg") == "there"


async def test_a_repository_with_no_commit_has_a_copy_too(repo, tmp_path):
    shutil.rmtree(repo / ".git"), git(repo, "init")
    with in_a_copy(scope := scope_of(repo), tmp_path):
        assert await sh(scope, "rm a.txt; git checkout -q a.txt; git status --short; cat a.txt") == "one\n"
