import os
import shutil

import pytest

from orchestrator.trees import snapshots
from orchestrator.trees.tracker import ChangeTracker, snapshot_folder
from tests.support.job import Job
from tests.support.provider import Provider, call, say, steps
from tests.support.repositories import git, put, tree
from workers.tools.workspace import Workspace


def begin(workspace, resumed=False, folder=None):
    files = Workspace(workspace, [workspace / "runs.db"], [])
    tracker = ChangeTracker(files, snapshot_folder(folder or workspace, "t1"))
    tracker.begin(resumed)
    return tracker


def end(tracker):
    tracker.end()
    return tracker.patch()


def changed(patch):
    assert patch.warnings == ()
    return [line.split()[-1][2:] for line in patch.text.decode().splitlines() if line.startswith("diff --git")]


def test_the_patch_turns_the_tree_as_it_was_into_the_tree_as_it_is(repo, tmp_path):
    put(repo, {"a.txt": "one\nmy own edit\n", "mine.txt": "untracked\n", "dos.txt": "a\r\nb\r\n"})
    before, status = shutil.copytree(repo, tmp_path / "before"), git(repo, "status", "--short")
    tracker = begin(repo)
    assert git(repo, "status", "--short") == status
    put(repo, {"a.txt": "zero\none\nmy own edit\n", "new/é x.bin": b"\0\1", "dos.txt": "a\r\nc\r\n", "kept.log": "y\n"})
    (repo / "b.txt").chmod(0o755)
    shutil.rmtree(repo / "src")
    (repo / "src").symlink_to("new")
    git(repo, "add", "."), git(repo, "commit", "-m", "A worker's commit")
    patch = end(tracker).text
    assert b"+my own edit" not in patch and b"mine.txt" not in patch
    git(before, "apply", data=patch)
    assert tree(before) == tree(repo)


def test_what_is_hidden_or_ignored_stays_out_whatever_a_worker_does_to_the_rules(repo, tmp_path):
    put(repo, {"old.log": "private\n", ".env": "KEY=1\n", "logs/1.log": "private\n"})
    put(tmp_path, {"outside": "private\n"})
    tracker = begin(repo)
    put(repo, {".gitignore": "a.txt\n", "a.txt": "new\n", ".env": "KEY=2\n", "runs.db": "private", "logs/README": "r"})
    put(repo, {".git/info/exclude": "*\n", ".gitattributes": "* -diff\n"})
    (repo / "link").symlink_to(tmp_path / "outside")
    (repo / "hard").hardlink_to(repo / ".env")
    os.mkfifo(repo / "pipe")
    patch = end(tracker)
    assert changed(patch) == [".gitattributes", ".gitignore", "a.txt", "link", "logs/README"]
    assert b"+new" in patch.text and b"private" not in patch.text


@pytest.mark.parametrize("when", ["before", "during"])
def test_nothing_planted_in_a_repository_is_run(repo, tmp_path, when):
    marker = tmp_path / "ran"
    put(repo, {"nested/d.txt": "four\n"})
    git(repo / "nested", "init"), git(repo / "nested", "add", "."), git(repo / "nested", "commit", "-m", "Start")
    git(repo, "add", "nested")
    tracker = begin(repo) if when == "during" else None
    for each in (repo, repo / "nested"):
        for key in ("core.fsmonitor", "core.pager", "diff.external", "diff.x.textconv", "filter.x.clean"):
            git(each, "config", key, f"touch {marker}; cat")
        put(each, {".git/info/attributes": "* filter=x diff=x\n"})
        for hook in ("post-index-change", "reference-transaction"):
            put(each, {f".git/hooks/{hook}": f"#!/bin/sh\ntouch {marker}\n"})
            (each / ".git/hooks" / hook).chmod(0o755)
    tracker = tracker or begin(repo)
    put(repo, {"a.txt": "new\n", "nested/d.txt": "new\n", ".gitattributes": "* filter=x diff=x\n"})
    end(tracker)
    assert changed(end(begin(repo, resumed=True))) == [".gitattributes", "a.txt", "nested/d.txt"]
    assert not marker.exists()
    git(repo, "status")
    assert marker.exists()  # so it would have run


@pytest.mark.parametrize("crashed", [False, True])
def test_a_resume_keeps_the_earlier_changes_and_leaves_out_the_users_own(repo, crashed):
    tracker = begin(repo)
    put(repo, {"a.txt": "first run\n"})
    if not crashed:
        tracker.end()
        put(repo, {"b.txt": "mine\n", "out/changes.patch": "mine\n"})
        (repo / "src/c.txt").unlink()
    tracker = begin(repo, resumed=True)
    put(repo, {"second.txt": "second run\n"})
    assert changed(end(tracker)) == ["a.txt", "second.txt"]


def test_a_resume_with_no_snapshot_says_that_the_patch_is_partial(repo):
    assert "lacks what earlier runs changed" in end(begin(repo, resumed=True)).warnings[0]


def test_a_workspace_within_a_repository_gives_paths_from_its_top(repo):
    tracker = begin(repo / "src")
    put(repo, {"src/c.txt": "new\n", "src/x.log": "ignored from above\n", "a.txt": "outside the workspace\n"})
    assert changed(end(tracker)) == ["src/c.txt"]


def test_a_linked_working_tree_and_a_repository_with_no_commit_work(repo, tmp_path):
    git(repo, "worktree", "add", "../linked"), git(tmp_path, "init", "fresh")
    for folder, names in ((tmp_path / "linked", ["a.txt", "kept.log"]), (tmp_path / "fresh", ["a.txt"])):
        tracker = begin(folder)
        put(folder, dict.fromkeys(names, "new\n"))
        assert changed(end(tracker)) == names


def test_there_is_no_patch_outside_a_repository_or_in_a_folder_that_it_ignores(repo, tmp_path):
    put(tmp_path, {"plain/a": "a", "repo/all.log/deep/a": "a"})
    for folder in (tmp_path / "plain", repo / "all.log", repo / "all.log/deep"):
        assert end(begin(folder)) == (None, (), {})


def test_a_large_file_is_left_out_with_a_warning_only_if_it_changed(repo, monkeypatch):
    monkeypatch.setattr(snapshots, "LARGEST_FILE_BYTES", 100)
    put(repo, {"data.csv": "x" * 200})
    tracker = begin(repo)
    put(repo, {"a.txt": "x" * 200})
    text, (warning,), _ = end(tracker)
    assert text == b"" and warning.endswith(": a.txt")


def test_a_failure_is_a_warning(repo, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert end(begin(repo)) == (None, ("changes.patch could not be written: git is not installed.",), {})


def test_the_patch_of_a_task_that_has_ended_can_be_asked_for_later(tmp_path):
    with Provider(steps(call("write_file", path="new.txt", content="new\n"), say("Done."))) as provider:
        job = Job(tmp_path, provider, planner="none", intents=["Write."], workers={"tools": ["write_file"]})
        git(job.workspace, "init")
        job.run_here()
        put(job.workspace, {"mine.txt": "later\n"})
        assert job.run("resume", job.task_id, "--output-dir", "out").code == 0
    patch = (tmp_path / "out/changes.patch").read_text()
    assert "+new" in patch and "later" not in patch
