import re

import pytest

from tests.support.tools import call
from workers.tools.base import ToolError, ToolRefused
from workers.tools.reading import lines_shown
from workers.tools.scope import ToolScope

LONG = "".join(f"This is line {number} of the file.\n" for number in range(1, 3001))
RUSSIAN = "Моя карта до сих пор не пришла"


@pytest.fixture
def scope(root):
    (root / "docs").mkdir()
    (root / "docs/Lease.txt").write_text("May")
    (root / "long.txt").write_text(LONG)
    return ToolScope(root, hidden=(root / "docs/state.db",))


@pytest.mark.parametrize("arguments", [{}, {"offset": 0}, {"offset": 1203, "limit": 60}, {"offset": 2990}])
async def test_the_numbers_shown_are_true_and_cheap(scope, arguments):
    page = await call(scope, "read_file", path="long.txt", **arguments)
    lines = re.findall(r"(?m)^(?:(\d+)\|)?This is line (\d+)", page)
    assert all(shown in ("", true) and (shown or int(true) % 5) for shown, true in lines)
    assert sum(bool(shown) for shown, _ in lines) <= len(lines) // 5 + 2
    assert list(lines_shown(arguments, page)) == [int(true) for _, true in lines]
    assert list(lines_shown(arguments, page[:70])) == [int(true) for _, true in lines[:3]]


async def test_a_limit_is_obeyed_however_small(scope, root):
    (root / "small").write_text("a\nb\nc\n")
    assert (await call(scope, "read_file", path="small", offset=0, limit=1)).startswith("1|a\n[Lines 1-1.")
    assert (await call(scope, "read_file", path="small", offset=2, limit=1)).startswith("2|b\n[Lines 2-2.")
    assert "[Lines 1-1." in await call(scope, "read_file", path="long.txt", limit=1)


@pytest.mark.parametrize(
    "path",
    [
        "/workspace/docs/Lease.txt",
        "/docs/Lease.txt",
        "/made/up/docs/lease.TXT",
        "ws/docs/Lease.txt",
        "DOCS/lease.txt",
        "docs\\Lease.txt",
    ],
)
async def test_a_made_up_root_or_case_is_forgiven_for_reads_only(scope, root, path):
    page = await call(scope, "read_file", path=path)
    assert page == "1|May\n[Its path in the workspace is docs/Lease.txt]" and lines_shown({}, page) == range(1, 2)
    assert await call(scope, "search_files", pattern="May", path=path) == "docs/Lease.txt:1:May"
    with pytest.raises(ToolError):
        await call(scope, "edit_file", path=path, old="May", new="June")


async def test_a_made_up_root_lists_the_workspace_but_another_folder_does_not(scope):
    for path in ("/", "/workspace", "workspace/"):
        assert await call(scope, "list_files", path=path) == "long.txt (92 kB)\ndocs/Lease.txt (3 B)"
    with pytest.raises(ToolRefused, match="outside"):
        await call(scope, "list_files", path="/made-up")


async def test_only_a_unique_match_is_forgiven(scope, root):
    (root / "docs/LEASE.txt").write_text("June")
    for path in ("docs/lease.txt", "/workspace/other/long.txt", "other/long.txt", "../long.txt"):
        with pytest.raises(ToolError):
            await call(scope, "read_file", path=path)


async def test_forgiveness_leads_to_nothing_hidden_or_outside(scope, root):
    for path in (root / ".env", root / "docs/state.db", root.parent / "outside"):
        path.write_text("secret")
    (root / "Link").symlink_to("../outside")
    (root / "Up").symlink_to("..")
    (root / "Keys").symlink_to(".env")
    (root / "Hard").hardlink_to(root / "docs/state.db")
    for name in (".env", ".ENV", "DOCS/State.db", "link", "up/outside", "keys", "hard"):
        for path in (name, f"/workspace/{name}"):
            with pytest.raises(ToolError):
                await call(scope, "read_file", path=path)


async def test_an_unknown_argument_is_named(scope):
    with pytest.raises(ToolError, match="no argument 'start_line'. Use path, offset, limit"):  # noqa: RUF043
        await call(scope, "read_file", path="long.txt", start_line=5)


@pytest.mark.parametrize(("pattern", "numbers"), [("line (7|9) ", [5, 6, 7, 8, 9, 10, 11]), ("line [1-9]0 ", 27)])
async def test_fewer_matches_come_with_more_context(scope, pattern, numbers):
    found = re.findall(r"long.txt([:-])(\d+)\1This is line \2 ", await call(scope, "search_files", pattern=pattern))
    assert numbers in (len(found), [int(number) for _, number in found])
    assert len((await call(scope, "search_files", pattern=r"line \d\d ")).splitlines()) == 90


async def test_a_search_finds_text_that_only_looks_the_same(scope, root):
    (root / "a.txt").write_text(text := "Mu\u0308ller has 30\u00a0days to \ufb01le")
    assert await call(scope, "search_files", pattern="Müller has 30 days to file") == f"a.txt:1:{text}"


async def test_a_search_that_finds_nothing_names_the_folders_that_it_left_out(scope, root):
    (root / "node_modules").mkdir()
    found = await call(scope, "search_files", pattern="absent")
    assert found == "[No matches.]\n[Not searched: node_modules/ unless given as path.]"


async def test_a_guessed_encoding_is_warned_of_once_and_the_key_settles_it(root):
    warnings = []
    (root / "a.txt").write_text(RUSSIAN, "cp1251")
    scope = ToolScope(root, notify=warnings.append)
    assert await call(scope, "search_files", pattern="карта") == f"a.txt:1:{RUSSIAN}"
    assert await call(scope, "read_file", path="a.txt") == f"1|{RUSSIAN}"
    (root / "a.txt").write_text(RUSSIAN, "koi8-r")
    scope = ToolScope(root, notify=warnings.append, encoding="koi8-r")
    await call(scope, "edit_file", path="a.txt", old="карта", new="книга")
    assert (root / "a.txt").read_text("koi8-r") == RUSSIAN.replace("карта", "книга")
    assert len(warnings) == 1 and "a.txt" in warnings[0] and "cp1251" in warnings[0]


async def test_line_numbers_are_not_written_back_into_a_file(scope, root):
    (root / "list").write_text("one\ntwo\n")
    with pytest.raises(ToolRefused, match="line numbers"):
        await call(scope, "write_file", path="list", content="zero\n1|one\n2|two\n")
    (root / "table").write_text("1|one\n")
    await call(scope, "write_file", path="table", content="1|one\n2|two\n")
    assert (root / "table").read_text() == "1|one\n2|two\n"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("plain_bytes", [2**20 - 4, 2_500_000])
async def test_a_large_files_encoding_is_found_after_a_long_run_of_ascii(scope, root, encoding, plain_bytes):
    (root / "log").write_bytes(("ok.\n" * (plain_bytes // 4) + "Café à côté, déjà fermé.\n" * 20).encode(encoding))
    assert "Café à côté" in await call(scope, "read_file", path="log", offset=plain_bytes // 4 + 1, limit=1)
