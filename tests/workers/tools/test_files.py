import os
import re
import tracemalloc

import pytest
import trio

from tests.support.tools import call
from workers.tools import search, writing
from workers.tools.base import ToolError, ToolRefused
from workers.tools.scope import ToolScope

SECRET = "what no tool may see"
CALLS = {
    "read_file": {},
    "list_files": {},
    "search_files": {"pattern": "."},
    "write_file": {"content": "changed"},
    "edit_file": {"old": "tool", "new": "changed"},
}


@pytest.fixture
def scope(root):
    hidden = (root / "data/state.db", root / "data/state.db-wal", root / "data/locks")
    return ToolScope(root, hidden=hidden, read_only=(root / "task.yaml",))


def put(path, content=SECRET):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.fixture
def secrets(root):
    names = ["data/state.db", "data/locks/a", ".env", "app/.env.local", "app/.orchestrate/db", "../ws-other/file"]
    files = [put(root / name) for name in names]
    (root / "to-file").symlink_to(root.parent / "ws-other/file")
    (root / "to-folder").symlink_to("../ws-other")
    (root / "to-env").symlink_to(".env")
    (root / "hard-db").hardlink_to(root / "data/state.db")
    (root / "hard-env").hardlink_to(root / "app/.env.local")
    return files


@pytest.mark.parametrize("tool", CALLS)
async def test_no_tool_leaves_the_workspace_or_touches_what_is_hidden(scope, root, secrets, tool):
    outside = ["../ws-other/file", str(secrets[-1]), "app/../../ws-other/file", "to-file", "to-folder/file"]
    hidden = [".env", ".ENV", "app/.env.local", "app/.orchestrate/db", "data/state.db", "data/locks/a"]
    for path in [*outside, *hidden, "to-env", "hard-db", "hard-env"]:
        with pytest.raises(ToolRefused):
            await call(scope, tool, path=path, **CALLS[tool])
    assert {file.read_text() for file in secrets} == {SECRET}


async def test_listing_and_searching_pass_over_what_is_hidden(scope, root, secrets):
    put(root / ".env.example", "KEY=")
    put(root / "lib/.env/pyvenv.cfg", "a virtualenv")
    assert await call(scope, "list_files") == ".env.example (4 B)\nlib/.env/pyvenv.cfg (12 B)"
    assert await call(scope, "search_files", pattern="no tool") == "[No matches.]"


@pytest.mark.parametrize("path", ["dangling", "dangling/new", "data/state.db-wal", ".env", "new/.orchestrate/x"])
async def test_what_does_not_exist_yet_is_guarded_too(scope, root, path):
    (root / "dangling").symlink_to(root.parent / "new")
    with pytest.raises(ToolRefused):
        await call(scope, "write_file", path=path, content="x")
    assert sorted(each.name for each in root.parent.rglob("*")) == ["dangling", "ws"]


@pytest.mark.parametrize("swapped", ["docs", "docs/file"])
def test_a_link_swapped_in_after_the_check_is_not_followed(scope, root, swapped):
    put(root / "docs/file", "harmless")
    put(root.parent / "docs/file")
    parts = scope.files.locate("docs/file")
    (root / swapped).rename(root / "moved")
    (root / swapped).symlink_to(root.parent / swapped)
    with pytest.raises((OSError, ToolRefused)):
        scope.files.open(parts)


async def test_links_and_absolute_paths_that_stay_inside_work(root):
    put(root / "a.txt", "one")
    (root / "link").symlink_to("a.txt")
    (root.parent / "alias").symlink_to(root)
    scope = ToolScope(root.parent / "alias")
    await call(scope, "write_file", path="link", content="two")
    assert await call(scope, "read_file", path=str(root.parent / "alias/a.txt")) == "1|two"
    assert (root / "link").is_symlink()


async def test_the_task_file_and_files_without_write_permission_are_read_only(scope, root):
    put(root / "task.yaml", "goal: x")
    put(root / "frozen", "goal: x").chmod(0o444)
    for path in ("task.yaml", "frozen"):
        with pytest.raises(ToolRefused, match="read-only"):
            await call(scope, "write_file", path=path, content="")
        assert await call(scope, "read_file", path=path) == "1|goal: x"


async def test_pipes_and_binaries_are_refused(scope, root):
    os.mkfifo(root / "pipe")
    put(root / "image", bytes(range(256)) * 9)
    with pytest.raises(ToolRefused, match="not a regular file"):
        await call(scope, "read_file", path="pipe")
    with pytest.raises(ToolRefused, match="binary"):
        await call(scope, "read_file", path="image")
    assert await call(scope, "search_files", pattern="ABC") == "[No matches.]\n[Not searched: binary files image.]"


@pytest.mark.parametrize("path", ["", ".", "a\0b", "x" * 5000, "\ud800", "loop", "file/below"], ids=range(7))
async def test_a_bad_path_is_a_tool_error(scope, root, path):
    (root / "loop").symlink_to("loop")
    put(root / "file")
    for tool in ("read_file", "write_file", "edit_file"):
        with pytest.raises(ToolError):
            await call(scope, tool, path=path, **CALLS[tool])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("línea\n" * 20_000, "utf-8"), ("é" * 90_001, "utf-8"), ("long line " * 60_000 + "\nend\n", "utf-16")],
    ids=["lines", "one line", "streamed"],
)
async def test_following_the_pages_gives_the_whole_file(scope, root, text, encoding):
    put(root / "big", text.encode(encoding))
    pages, offset = [], 1
    while offset:
        page = await call(scope, "read_file", path="big", offset=offset)
        assert len(page) < 40_100
        more = re.search(r"\n\[Lines .*offset=(\d+)\.\]$", page)
        pages.append(page[: more.start()] if more else page)
        offset = more and int(more[1])
    assert re.sub(r"\d+\||\n", "", "".join(pages)) == text.replace("\n", "")


async def test_offset_and_limit_count_lines(scope, root):
    put(root / "f", "a\nb\nc\nd\n")
    assert await call(scope, "read_file", path="f") == "1|a\n2|b\n3|c\n4|d\n"
    assert (await call(scope, "read_file", path="f", offset=2, limit=2)).startswith("2|b\n3|c\n[Lines 2-3.")
    with pytest.raises(ToolError, match="has 4 lines"):
        await call(scope, "read_file", path="f", offset=5)


async def test_a_huge_file_is_not_loaded(scope, root):
    os.truncate(put(root / "huge", "x" * 34_000_000), 300_000_000)
    await call(scope, "read_file", path=put(root / "tiny", "x").name)  # what is imported on first use is not measured
    tracemalloc.start()
    try:
        assert (await call(scope, "read_file", path="huge")).startswith("xxx")
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


async def test_listing_takes_globs_and_pages(scope, root):
    for name in ["a.py", "src/b.py", "src/deep/c.md", "node_modules/d.py", *(f"many/{n:03}" for n in range(600))]:
        put(root / name)
    assert await call(scope, "list_files", glob="**/*.py") == "a.py (20 B)\nsrc/b.py (20 B)"
    assert await call(scope, "list_files", glob="src/**/*.{py,md}") == "src/b.py (20 B)\nsrc/deep/c.md (20 B)"
    assert await call(scope, "list_files", path="node_modules") == "node_modules/d.py (20 B)"
    assert (await call(scope, "list_files", path="many")).endswith("offset=500.]")
    assert (await call(scope, "list_files", path="many", offset=500)).split()[0] == "many/500"


async def test_search_gives_line_numbers_that_read_file_takes(scope, root):
    put(root / "dos.txt", "one\r\nNeedle\r\n")
    put(root / "min.js", "x" * 19_997 + "needle" + "y" * 50_000)
    assert await call(scope, "search_files", pattern="(?i)needle$", glob="*.txt") == "dos.txt-1-one\ndos.txt:2:Needle"
    found = await call(scope, "search_files", pattern="needle", path="min.js")
    assert re.search(r"\nmin.js:3:…x+needley+…\n", found)
    assert (await call(scope, "read_file", path="min.js", offset=3)).startswith("3|dley")


async def test_search_results_are_bounded(scope, root):
    put(root / "f", "hit\n" * 1000)
    found = (await call(scope, "search_files", pattern="hit")).splitlines()
    assert len(found) == 101 and "More lines match" in found[-1]


@pytest.mark.parametrize(
    ("pattern", "complaint"), [("(a|aa)+$", "too slow"), ("(a{300}){300}", "too large"), ("(", "not a valid")]
)
async def test_a_bad_pattern_cannot_hang_a_search(scope, root, monkeypatch, pattern, complaint):
    monkeypatch.setattr(search, "_LINE_SECONDS", 0.05)
    put(root / "f", "a" * 34 + "!")
    with pytest.raises(ToolError, match=complaint):
        await call(scope, "search_files", pattern=pattern)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_an_edit_keeps_encoding_line_ends_and_mode(scope, root, encoding, end):
    file = put(root / "f", f"café{end}two{end}three{end}".encode(encoding))
    file.chmod(0o751)
    await call(scope, "edit_file", path="f", old="café\ntwo", new="thé\n\\1")
    assert file.read_bytes() == f"thé{end}\\1{end}three{end}".encode(encoding)
    assert file.stat().st_mode & 0o777 == 0o751


async def test_an_edit_leaves_stray_bytes_and_mixed_line_ends_alone(scope, root):
    file = put(root / "f", "éé\r\n".encode() + b"\xff old\nb\n")
    await call(scope, "edit_file", path="f", old="old", new="new")
    assert file.read_bytes() == "éé\r\n".encode() + b"\xff new\nb\n"


async def test_an_edit_must_be_unambiguous(scope, root):
    file = put(root / "f", "a a")
    for old, complaint in [("a", "2 times"), ("b", "does not occur"), ("", "empty")]:
        with pytest.raises(ToolError, match=complaint):
            await call(scope, "edit_file", path="f", old=old, new="c")
    await call(scope, "edit_file", path="f", old="a", new="c", all=True)
    assert file.read_text() == "c c"


async def test_edits_at_the_same_time_are_all_kept(scope, root):
    file = put(root / "f", "".join(f"<{n}>" for n in range(20)))
    async with trio.open_nursery() as nursery:
        for n in range(20):
            nursery.start_soon(lambda n=n: call(scope, "edit_file", path="f", old=f"<{n}>", new="."))
    assert file.read_text() == "." * 20


async def test_a_write_that_fails_leaves_the_old_file_and_no_litter(scope, root, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    await call(scope, "write_file", path="new/f", content="old")
    monkeypatch.setattr(writing.os, "fsync", full)
    with pytest.raises(ToolError, match="No space"):
        await call(scope, "write_file", path="new/f", content="new")
    assert [(each.name, each.read_text()) for each in (root / "new").iterdir()] == [("f", "old")]
