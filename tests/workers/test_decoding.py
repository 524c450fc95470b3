import gzip
import struct

import pytest
from pydantic import TypeAdapter, ValidationError

from workers.documents.decoding import EncodingName, Unreadable, decode

TEXT = "Café “Zoë” costs €5.\nSecond line\n"
CZECH = "Příliš žluťoučký kůň úpěl ďábelské ódy.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_usual_form_reads_as_the_same_text_with_no_warning(encoding, newline):
    assert decode(TEXT.replace("\n", newline).encode(encoding), "f", warn=pytest.fail) == TEXT


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Моя карта до сих пор не пришла", "cp1251"),
        ("カードがまだ届いていません。返金してください。", "cp932"),
        ("我的银行卡到现在还没有收到。请给我退款。", "gb18030"),
        ("我的銀行卡到現在還沒有收到。請給我退款。", "big5"),
        ("카드가 아직 도착하지 않았습니다", "cp949"),
    ],
)
def test_another_code_page_is_read_and_named_in_a_warning(text, encoding):
    warnings = []
    assert decode(text.encode(encoding), "rows.csv", warn=warnings.append) == text
    assert len(warnings) == 1 and "rows.csv" in warnings[0] and encoding in warnings[0]


def test_the_whole_file_is_looked_at():
    text = "plain words\n" * 30_000 + TEXT
    assert decode(text.encode("cp1252"), "f") == text


@pytest.mark.parametrize("saved_as", ["cp1250", "utf-8", "utf-16"])
def test_the_encoding_key_stands_for_what_is_not_unicode(saved_as):
    assert decode(CZECH.encode(saved_as), "f", "cp1250", pytest.fail) == CZECH


def test_the_key_takes_only_text_encodings():
    key = TypeAdapter(EncodingName)
    assert key.validate_python("Windows-1250") == "cp1250"
    for name in ("klingon", "base64", ""):
        with pytest.raises(ValidationError, match="not a text encoding"):
            key.validate_python(name)


def test_utf8_that_is_cut_short_is_still_utf8():
    assert decode("Café Zoë €".encode()[:-1], "f") == "Café Zoë \ufffd"


@pytest.mark.parametrize(
    "data",
    [gzip.compress(str(list(range(300))).encode(), mtime=0), bytes(100), struct.pack("<50H", *range(50))],
    ids=["gzip", "zeros", "numbers"],
)
def test_binaries_are_refused(data):
    with pytest.raises(Unreadable, match="f is a binary file"):
        decode(data, "f")


@pytest.mark.parametrize("data", [b"", b"a log with one \0 in it\n", b"\x1b[31mred\x1b[0m\n"])
def test_odd_text_is_still_text(data):
    assert decode(data, "f") == data.decode()
