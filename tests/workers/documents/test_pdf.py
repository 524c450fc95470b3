import gzip
from pathlib import Path

import pytest

from tests.workers.tools.samples import pdf
from workers.documents import pdf as reader
from workers.documents.decoding import Unreadable
from workers.documents.marks import pages_to_see


def text_of(drawing, notes=""):
    """The page's own drawing is left in the file, and another takes its place."""
    stream = f"9 0 obj\n<< /Length {len(drawing)} >>\nstream\n{drawing}\nendstream\nendobj\ntrailer"
    data = pdf("").replace(b"/Contents 4", f"/Annots [{notes}] /Contents 9".encode())
    return "\n".join(reader.read(data.replace(b"trailer", stream.encode()), "a.pdf"))


def at(x, y, text):
    return f"BT /F 11 Tf {x} {y} Td ({text}) Tj ET\n"


def test_a_table_that_was_drawn_by_columns_keeps_its_rows_and_its_empty_cells():
    columns = {72: ("Payee", "Acme", "Birch"), 200: ("Out", "75.20", ""), 300: ("In", "", "250.00")}
    drawing = "".join(at(x, 700 - 20 * n, text) for x, texts in columns.items() for n, text in enumerate(texts))
    _, head, first, second = text_of(drawing).split("\n")
    assert (first.index("75.20"), second.index("250.00")) == (head.index("Out"), head.index("In"))
    assert first.startswith("Acme") and second.startswith("Birch")


def test_columns_of_prose_are_read_one_after_the_other():
    lines = [f"the tenant shall keep part {n} of the house in repair" for n in range(80)]
    drawing = "".join(at(30 + 280 * (n // 40), 720 - 14 * (n % 40), line) for n, line in enumerate(lines))
    assert " ".join(lines) in " ".join(text_of(drawing).split())


def test_comments_follow_the_page_and_what_was_struck_out_is_marked():
    drawing = at(72, 600, "Fee 500 750") + "94 603.5 m 112.5 603.5 l S 115 598 m 134 598 l S 20 603 m 500 603 l S"
    comment = "<< /Subtype /Text /Rect [0 0 9 9] /T (Ann) /Contents (Do not pay) >>"
    strike = "<< /Subtype /StrikeOut /Rect [72 597 92 611] /QuadPoints [72 611 92 611 72 597 92 597] >>"
    assert text_of(drawing, comment + strike).split("\n")[1:] == ["~~Fee 500~~ 750", "[Comment by Ann: Do not pay]"]


def test_a_number_that_was_struck_out_is_parted_from_the_one_that_touches_it():
    assert text_of(at(72, 600, "Fee 500750") + "94 603.5 m 112.5 603.5 l S").endswith("Fee ~~500~~750")


def shifted(text, rise=4):
    """To go inside the text of `at`."""
    return f") Tj /F 7 Tf {rise} Ts ({text}) Tj /F 11 Tf 0 Ts ("


@pytest.mark.parametrize(
    ("drawn", "read"),
    [
        (f"The cap is 10{shifted(6)} units, not 106 units", "The cap is 10⁶ units, not 106 units"),
        (f"Add 2.5 x 10{shifted(-3)} g", "Add 2.5 x 10⁻³ g"),
        (f"log{shifted(2, -2)}8 and 2{shifted('n+1')}", "log₂8 and 2^(n+1)"),
        (f"{shifted(14)}C on the 21{shifted('st')}", "¹⁴C on the 21st"),
        (f"Revenue was 450{shifted(1)}.", "Revenue was 450¹."),
    ],
)
@pytest.mark.parametrize("turn", ["", "0 1 -1 0 700 0 cm "], ids=["upright", "sideways"])
def test_raised_and_lowered_characters_keep_their_meaning(drawn, read, turn):
    assert text_of(turn + at(72, 600, drawn)).split("\n")[1].strip() == read


def test_a_raised_digit_in_a_table_is_marked_in_its_own_cell_only():
    power = f"10{shifted(6)}"
    columns = {72: ("Acme", "Birch", "Cedar"), 200: ("106", power, "106"), 300: (power, "106", "106")}
    drawing = "".join(at(x, 700 - 20 * n, text) for x, texts in columns.items() for n, text in enumerate(texts))
    rows = [line.split() for line in text_of(drawing).split("\n")[1:]]
    assert rows == [["Acme", "106", "10⁶"], ["Birch", "10⁶", "106"], ["Cedar", "106", "106"]]


def test_lines_that_are_set_close_and_words_that_waver_are_not_taken_for_raised():
    drawing = at(72, 600, "12") + at(72, 590, "34") + at(90, 591.5, "56") + at(108, 589, "78")
    assert text_of(drawing).split()[2:] == ["12", "34", "56", "78"]


@pytest.mark.parametrize(
    ("drawing", "pages"),
    [
        (at(72, 700, "The balance is 93.50"), []),
        (at(72, 700, r"The balance is \00393.50"), [1]),
        ("q 595 0 0 842 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q " + at(480, 20, "ACME-001"), [1]),
        ("".join(f"{20 * n} 100 m {20 * n + 5} 120 l {20 * n + 9} 100 l f " for n in range(12)), [1]),
    ],
    ids=["typed", "unexplained glyph", "stamped scan", "outlines"],
)
def test_a_page_whose_text_leaves_something_out_is_to_be_seen(drawing, pages):
    assert pages_to_see(text_of(drawing)) == pages


def test_no_page_is_left_off_a_long_file():
    assert list(reader.read(pdf(*["A page"] * 1001), "a.pdf"))[-1] == "[Page 1001]\nA page"


def test_nothing_but_a_pdf_reaches_the_library():
    with pytest.raises(Unreadable, match="does not begin as a PDF does"):
        list(reader.read(b"{\\rtf1 text}", "a.pdf"))


def test_a_line_whose_signs_were_drawn_first_keeps_each_beside_its_label():
    data = gzip.decompress((Path(__file__).parent / "saved" / "ticks.pdf.gz").read_bytes())  # by LibreOffice
    assert "☐ No ☒ Yes" in "\n".join(reader.read(data, "a.pdf"))


def test_a_file_too_long_for_its_marks_is_read_without_them_and_says_so(monkeypatch):
    monkeypatch.setattr(reader, "_SECONDS_FOR_LOOKS", -1)
    _, line, note = text_of(at(72, 600, f"Cap 10{shifted(6)} units")).split("\n")
    assert line == "Cap 106 units" and "may read as 106" in note


@pytest.mark.parametrize(("font", "sign", "to_see"), [("Wingdings-Regular", "✓", []), ("Other", "\ufffd", [1])])
def test_a_private_character_is_read_by_its_font_or_else_seen(font, sign, to_see):
    codes = "1 begincodespacerange <00> <FF> endcodespacerange 1 beginbfchar <81> <F0FC> endbfchar"
    stream = f"9 0 obj\n<< /Length {len(codes)} >>\nstream\n{codes}\nendstream\nendobj\ntrailer"
    data = pdf("5 \\201").replace(b"/Helvetica", f"/{font} /ToUnicode 9 0 R".encode())
    text = "\n".join(reader.read(data.replace(b"trailer", stream.encode()), "a.pdf"))
    assert text.endswith(f"5 {sign}") and pages_to_see(text) == to_see
