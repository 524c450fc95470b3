import os
import random
import shutil
import signal
import subprocess
import sys

import pytest

from orchestrator.trees import landing
from orchestrator.trees.own_trees import OwnTrees
from orchestrator.trees.tracker import snapshot_folder, stored_patch
from tests.support.repositories import commit, git, put, tree
from workers.tools.workspace import Workspace

LINES = "".join(f"line {number}\n" for number in range(20))


def begin(repo):
    trees = OwnTrees(Workspace(repo, [], []), repo, snapshot_folder(repo, "t1"))
    trees.begin()
    return trees


def lend(trees, label, *earlier, in_mid_run=False):
    return trees.lend(label, earlier, in_mid_run=in_mid_run, with_git=False)


def sh(folder, command):
    subprocess.run(command, shell=True, cwd=folder, check=True)


def hand_in(trees, copy):
    """The rejection, or None once it has landed."""
    if rejection := trees.collect(copy) or trees.merge(copy):
        return rejection
    assert trees.land(copy, "Done.", only_as_merged=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("echo 1 >> a.txt", "echo 2 >> a.txt"),
        (r"printf '\0a' > a.txt", r"printf '\0b' > a.txt"),
        ("echo 1 >> a.txt", "rm a.txt"),
        ("rm a.txt", "echo 2 >> a.txt"),
        ("echo 1 > new", "mkdir new; echo 2 > new/file"),
        ("mv src lib", "echo 2 > src/new.txt"),
    ],
)
def test_a_conflict_that_is_not_settled_lands_nothing_and_the_patch_is_the_workers_own(repo, first, second):
    trees = begin(repo)
    one, two = lend(trees, "i1"), lend(trees, "i2")
    sh(one.folder, first), sh(two.folder, second)
    assert hand_in(trees, one) is None
    landed = tree(repo)
    assert [hand_in(trees, two).reason, hand_in(trees, two).reason] == ["conflict", "conflict"]
    trees.take_back(two)
    assert hand_in(trees, lend(trees, "i2")).reason == "conflict", "nor does a worker that starts afresh get past it"
    assert tree(repo) == landed and trees.changes("i2").status == "kept"
    patch = stored_patch(snapshot_folder(repo, "t1")).of_intents["i2"]
    assert patch and b"<<<<<<<" not in patch


def test_markers_do_not_land_when_other_lines_change_and_a_mended_conflict_does(repo):
    trees = begin(repo)
    copy = lend(trees, "i1")
    sh(copy.folder, "echo worker >> a.txt"), sh(repo, "echo user >> a.txt")
    assert "a.txt" in hand_in(trees, copy).text
    sh(copy.folder, "mv a.txt moved.txt; echo more >> b.txt")
    assert "moved.txt" in hand_in(trees, copy).text
    sh(copy.folder, "grep -v '^[<=>]' moved.txt > a.txt; rm moved.txt")
    assert hand_in(trees, copy) is None and (repo / "a.txt").read_text() == "one\nuser\nworker\n"


def test_a_middle_marker_does_not_land_and_an_underlined_heading_does(repo):
    put(repo, {"a.txt": "Changes\n=======\n"})
    trees = begin(repo)
    copy = lend(trees, "i1")
    sh(copy.folder, "echo worker >> a.txt"), sh(repo, "echo user >> a.txt")
    assert hand_in(trees, copy).reason == "conflict"
    sh(copy.folder, "sed -i '/^[<>]/d' a.txt")
    assert hand_in(trees, copy).reason == "conflict"
    sh(copy.folder, "sed -i 4d a.txt")
    assert hand_in(trees, copy) is None and (repo / "a.txt").read_text() == "Changes\n=======\nuser\nworker\n"


@pytest.mark.parametrize(
    ("user", "worker"), [(r"printf '\0a' > a.txt", r"printf '\0b' > a.txt"), ("echo 1 > a.txt", "rm a.txt")]
)
@pytest.mark.parametrize("decision", ["touch a.txt", "rm a.txt"])
def test_a_conflict_with_no_markers_is_not_settled_by_a_change_to_another_file(repo, user, worker, decision):
    trees = begin(repo)
    copy = lend(trees, "i1")
    sh(copy.folder, worker), sh(repo, user)
    assert "`touch`" in hand_in(trees, copy).text
    sh(copy.folder, "echo 2 > b.txt")
    trees.take_back(copy)
    copy = lend(trees, "i1", in_mid_run=True)
    assert "open in a.txt" in hand_in(trees, copy).text
    sh(copy.folder, decision)
    assert hand_in(trees, copy) is None and (repo / "a.txt").exists() == (decision == "touch a.txt")


def test_a_check_can_rest_only_on_the_empty_folders_that_the_workspace_will_have(repo):
    (repo / "var/log/app").mkdir(parents=True)
    trees = begin(repo)
    copy = lend(trees, "i1")
    sh(copy.folder, "mkdir -p new/inner var/run; rm src/c.txt")
    assert hand_in(trees, copy) is None and trees.set_aside("i1") == ["new/inner/", "var/run/"]
    for top in (repo, copy.folder):
        assert [name for name in ("var/log/app", "var/run", "new", "src") if (top / name).exists()] == ["var/log/app"]


def test_a_package_that_is_deleted_leaves_no_bytecode_in_the_way(repo):
    put(repo, {"src/__pycache__/c.pyc": "x"})
    trees = begin(repo)
    copy = lend(trees, "i1")
    sh(copy.folder, "mv src lib; ln -s lib src")
    assert hand_in(trees, copy) is None and (repo / "src").is_symlink()


def test_the_patch_has_every_landing_and_none_of_the_users_edits_between_them(repo, tmp_path):
    put(repo, {"a.txt": LINES})
    pristine, trees = shutil.copytree(repo, tmp_path / "pristine"), begin(repo)
    for number in (1, 10):
        copy = lend(trees, f"i{number}")
        sh(copy.folder, f"sed -i 's/^line {number}$/worker/' a.txt")
        sh(repo, f"sed -i 's/^line {number + 5}$/user/' a.txt; echo user > mine-{number}")
        assert trees.collect(copy) is None and trees.merge(copy) is None
        sh(repo, "echo user >> b.txt")
        assert not trees.land(copy, "", only_as_merged=True), "what was checked is no longer what would land"
        assert hand_in(trees, copy) is None
        trees.take_back(copy)
    patch = stored_patch(snapshot_folder(repo, "t1")).text
    assert b"+user" not in patch and patch.count(b"+worker") == 2
    git(repo, "apply", "--reverse", data=patch)
    assert (repo / "a.txt").read_text() == LINES.replace("line 6\n", "user\n").replace("line 15\n", "user\n")
    assert git(repo, "log", "--all") == git(pristine, "log", "--all")


def test_kept_work_applies_after_others_have_landed_beside_it(repo):
    put(repo, {"a.txt": LINES})
    trees = begin(repo)
    cut, finished = lend(trees, "i1"), lend(trees, "i2")
    sh(cut.folder, "sed -i 's/^line 5$/cut/' a.txt"), sh(finished.folder, "sed -i 's/^line 7$/finished/' a.txt")
    trees.take_back(cut)
    assert hand_in(trees, finished) is None
    trees.take_back(finished), trees.end()
    sh(repo, trees.changes("i1").command)
    assert "cut\nline 6\nfinished" in (repo / "a.txt").read_text()


def test_a_copy_is_reused_with_nothing_of_the_last_intent_and_one_that_continues_has_its_changes(repo):
    trees = begin(repo)
    first = lend(trees, "i1")
    sh(
        first.folder,
        "echo x > new; rm -r src; ln -s /etc src; mkdir -p build/x; echo x > build/x/y.log; chmod 0 build b.txt",
    )
    trees.take_back(first)
    second = lend(trees, "i2")
    assert second.folder == first.folder and not (second.folder / "build").exists()
    assert {name: (second.folder / name).read_bytes() for name in tree(repo)} == {
        n: f[0] for n, f in tree(repo).items()
    }
    assert sorted(os.listdir(second.folder)) == sorted(set(os.listdir(repo)) - {".git", ".orchestrate"})
    assert hand_in(trees, lend(trees, "i3", "i1")) is None
    assert (repo / "new").exists() and (repo / "b.txt").exists() and trees.changes("i1").status == "continued"


def test_an_ignored_file_lands_if_a_file_tool_wrote_it_and_is_set_aside_if_a_command_did(repo):
    put(repo, {"given.log": "given\n", "edited.log": "before\n"})
    trees = begin(repo)
    copy = lend(trees, "i1")
    for name in ("edited.log", "written.log"):
        copy.for_tools().on_write((name,))
    put(copy.folder, {"edited.log": "after\n", "written.log": "x\n", "made.log": "x\n", "made.key": "x\n"})
    put(copy.folder, {"given.log": "changed\n", ".gitignore": "kept.log\nmade.log\n"})
    assert hand_in(trees, copy) is None and not (copy.folder / "made.log").exists()
    trees.take_back(copy)
    assert trees.changes("i1").files == (".gitignore", "edited.log", "written.log")
    assert [(repo / name).read_text() for name in ("given.log", "edited.log")] == ["given\n", "after\n"]
    assert trees.take_warnings()[0].endswith("given.log, made.key, made.log")
    assert (snapshot_folder(repo, "t1") / "ignored/i1/given.log").read_text() == "changed\n"


def test_a_check_finds_the_ignored_files_as_the_workspace_has_them(repo):
    put(repo, {"changed.log": "given\n", "deleted.log": "given\n", ".gitignore": "*.log\nbuild/\ntarget/\n"})
    trees = begin(repo)
    copy = lend(trees, "i1")
    sh(copy.folder, "rm deleted.log")
    put(copy.folder, dict.fromkeys(["changed.log", "src/build/release.sh", "target/CACHEDIR.TAG"], "x"))
    assert trees.collect(copy) is None and trees.collect(copy) is None
    assert [(copy.folder / name).read_text() for name in ("changed.log", "deleted.log")] == ["given\n"] * 2
    assert trees.set_aside("i1") == ["changed.log", "src/build/release.sh"]
    assert (snapshot_folder(repo, "t1") / "ignored/i1/changed.log").read_text() == "x"


def test_caches_and_installed_packages_do_not_land_even_with_no_rule_to_ignore_them(repo):
    trees = begin(repo)
    copy = lend(trees, "i1")
    made = ["src/__pycache__/c.pyc", "target/CACHEDIR.TAG", "target/debug/app", "node_modules/x/i.js", "v/pyvenv.cfg"]
    put(copy.folder, dict.fromkeys([*made, "src/new.py"], "x"))
    assert hand_in(trees, copy) is None and trees.changes("i1").files == ("src/new.py",)


def test_a_landing_that_cannot_be_written_is_taken_back(repo):
    put(repo, {"src/in-the-way.log": "x\n"})
    trees, before = begin(repo), tree(repo)
    copy = lend(trees, "i1")
    sh(copy.folder, "echo 2 > a.txt; rm -r src; echo file > src")
    with pytest.raises(IsADirectoryError):
        hand_in(trees, copy)
    trees.take_back(copy)
    assert tree(repo) == before and trees.changes("i1").status == "kept"


def test_what_the_user_edits_between_a_kill_and_the_resume_survives(repo, monkeypatch):
    put(repo, {"a.txt": LINES})
    trees = begin(repo)
    copy = lend(trees, "i1")
    sh(copy.folder, "sed -i 1iworker a.txt; echo worker | tee b.txt > src/c.txt")
    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(landing, "_put", lambda *_: sys.exit())
        hand_in(trees, copy)
    sh(repo, "echo user >> a.txt; echo user > b.txt")
    (warning,) = begin(repo).take_warnings()
    texts = [(repo / name).read_text() for name in ("a.txt", "b.txt", "src/c.txt")]
    assert texts == [f"worker\n{LINES}user\n", "user\n", "worker\n"] and "You edited b.txt while" in warning


def random_changes(generator, own):
    """Commands for an intent. It has the folder `own` and one line of a shared file to itself."""
    kinds = ["echo new >> {0}", "rm {0}", "chmod +x {0}", "mv {0} {0}-moved", "ln -sf elsewhere {0}"]
    kinds += ["rm {0}; mkdir -p {0}/deep; echo x > {0}/deep/file", r"printf '\0\1' > {0}"]
    commands = [generator.choice(kinds).format(f"d{own}/f{number}") for number in range(4)]
    commands += [f"rm -r d{own}/folder" + generator.choice(["", f"; echo x > d{own}/folder"])]
    return "; ".join([*commands, f"sed -i 's/^line {own * 9}$/intent {own}/' shared"])


def killed_at(step, work):
    """Run `work` in a child that gets SIGKILL before its nth change to the disk. Returns whether it did."""
    if not (child := os.fork()):

        def count(event, _):
            nonlocal step
            if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "os.chmod"):
                step -= 1
                if step == 0:
                    os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(count)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_whenever_landings_are_killed_each_intent_lands_whole_and_once(tmp_path):
    torn = 0
    for seed in range(int(os.environ.get("LANDING_CASES", 5))):
        generator = random.Random(seed)
        files = {f"d{own}/{name}": f"{own} {name}\n" for own in (0, 1) for name in ("f0", "f1", "f2", "f3", "folder/f")}
        repo = commit(tmp_path / f"repo{seed}", files | {"shared": LINES})
        changes = [random_changes(generator, own) for own in (0, 1)]
        model, whole = shutil.copytree(repo, tmp_path / f"model{seed}"), [tree(repo)]
        trees = begin(repo)
        for own, command in enumerate(changes):
            sh(lend(trees, f"i{own}").folder, command), sh(model, command)
            whole.append(tree(model))

        def go_on(repo=repo):
            trees = begin(repo)
            for label in ("i0", "i1"):
                if trees.landed_result(label) is None:
                    copy = lend(trees, label, in_mid_run=True)
                    assert hand_in(trees, copy) is None
                    trees.take_back(copy)

        while killed_at(generator.randint(1, 110), go_on):
            torn += tree(repo) not in whole
            if generator.random() < 0.5:  # or else the next kill may fall in the recovery
                begin(repo)
                assert tree(repo) in whole, f"seed {seed}"
        assert tree(repo) == whole[-1], f"seed {seed}"
        git(repo, "apply", "--reverse", data=stored_patch(snapshot_folder(repo, "t1")).text)
        assert tree(repo) == whole[0], f"seed {seed}"
    assert torn >= 3, "too few kills fell in the middle of a landing"
