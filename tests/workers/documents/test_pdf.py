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


def test_comments_and_what_was_struck_out_follow_the_page():
    drawing = at(72, 600, "Fee 500 750") + "94 603.5 m 112.5 603.5 l S 115 598 m 134 598 l S 20 603 m 500 603 l S"
    comment = "<< /Subtype /Text /Rect [0 0 9 9] /T (Ann) /Contents (Do not pay) >>"
    strike = "<< /Subtype /StrikeOut /Rect [72 597 92 611] /QuadPoints [72 611 92 611 72 597 92 597] >>"
    notes = text_of(drawing, comment + strike).split("\n")[2:]
    assert notes == ["[Comment by Ann: Do not pay]", "[Struck out: Fee]", "[Struck out: 500]"]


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
