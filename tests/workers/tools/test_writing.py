"""write_file over a file that is there."""

import pytest

from tests.support.tools import call
from workers.tools.base import ToolError
from workers.tools.scope import ToolScope

TEXT = "// Größe der Rückerstattung für Geschäftskunden, ohne Gebühren\nconst Tage = 14;\n"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("", "cp1252"), *(("\ufeff", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le"))],
)
async def test_the_encoding_mark_and_line_ends_stay(root, mark, encoding, end):
    (root / "f").write_bytes((mark + TEXT).replace("\n", end).encode(encoding))
    new = TEXT.replace("14", "28")
    for content in (new, mark + new.replace("\n", "\r\n")):
        await call(ToolScope(root), "write_file", path="f", content=content)
        assert (root / "f").read_bytes() == (mark + new).replace("\n", end).encode(encoding)


@pytest.mark.parametrize(
    ("old", "content", "new"),
    [
        (b"a\r\nb\nc\r\n", "a\nb\nx\nc", b"a\r\nb\nx\r\nc"),
        (b"", "é\r\n", "é\r\n".encode()),
        (b"\0\1\2\xff\0\0\x80", "é\n", "é\n".encode()),
    ],
)
async def test_mixed_line_ends_stay_and_a_file_with_no_text_has_no_say(root, old, content, new):
    (root / "f").write_bytes(old)
    await call(ToolScope(root), "write_file", path="f", content=content)
    assert (root / "f").read_bytes() == new


async def test_text_that_the_encoding_cannot_hold_is_not_written(root):
    (root / "f").write_bytes(old := TEXT.encode("cp1252"))
    with pytest.raises(ToolError, match="cp1252, which cannot hold '→'"):
        await call(ToolScope(root), "write_file", path="f", content="a → b")
    assert (root / "f").read_bytes() == old
