import gzip
import struct

import pytest

from workers.decoding import decode, is_binary

TEXT = "Café “Zoë” costs €5.\nSecond line\n"


def test_every_form_reads_as_the_same_text(saved):
    data = saved(TEXT)
    assert (decode(data), is_binary(data)) == (TEXT, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_other_scripts_survive(encoding):
    text = "Привет, мир. 你好 😀\n" * 3
    assert decode(text.encode(encoding)) == text


def test_utf8_that_is_cut_or_damaged_is_not_taken_for_windows_1252():
    assert decode("Café Zoë €".encode()[:-1]) == "Café Zoë \ufffd"


@pytest.mark.parametrize(
    "data", [gzip.compress(TEXT.encode(), mtime=0), bytes(100), struct.pack("<50H", *range(50)), b"%PDF-1.7\n"]
)
def test_binaries_are_recognised(data):
    assert is_binary(data)


@pytest.mark.parametrize("data", [b"", b"a log with one \0 in it\n", b"\x1b[31mred\x1b[0m\n"])
def test_odd_text_is_still_text(data):
    assert not is_binary(data)
    assert decode(data) == data.decode()
