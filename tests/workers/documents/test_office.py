import gzip
from pathlib import Path

import pytest

from tests.workers.tools.samples import archive, open_document
from workers.documents import doc_runs, office

USUAL, STRICT = "http://schemas.openxmlformats.org/{}/2006/", "http://purl.oclc.org/ooxml/{}/"


def links(space, *targets):
    kinds = space.format("officeDocument") + "relationships"
    each = (f'<Relationship Id="r{n}" Type="{kinds}/{kind}" Target="{to}"/>' for n, (kind, to) in enumerate(targets))
    return f'<Relationships xmlns="{USUAL.format("package")}relationships">{"".join(each)}</Relationships>'


def word_text(body, space=USUAL):
    spaces = f'xmlns:w="{space.format("wordprocessingml")}main" xmlns:m="{space.format("officeDocument")}math"'
    old = '<w:style w:styleId="Old"><w:rPr><w:strike/></w:rPr></w:style>'
    parts = {
        "_rels/.rels": links(space, ("officeDocument", "word/document.xml")),
        "word/_rels/document.xml.rels": links(space, ("styles", "styles.xml")),
        "word/document.xml": f"<w:document {spaces}><w:body>{body}</w:body></w:document>",
        "word/styles.xml": f"<w:styles {spaces}>{old}</w:styles>",
    }
    return "\n".join(office.read(archive(parts), "a.docx")).removeprefix("[Page 1]\n")


def run(text, look=""):
    return f"<w:r><w:rPr>{look}</w:rPr><w:t>{text}</w:t></w:r>"


def math(kind, **parts):
    inner = {name: text if "<" in text else f"<m:r><m:t>{text}</m:t></m:r>" for name, text in parts.items()}
    return f"<m:{kind}>{''.join(f'<m:{name}>{xml}</m:{name}>' for name, xml in inner.items())}</m:{kind}>"


def field(data):
    return f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar></w:r>'


RAISED, LOWERED = '<w:vertAlign w:val="superscript"/>', '<w:vertAlign w:val="subscript"/>'
CHOICES = '<w:ddList><w:result w:val="1"/><w:listEntry w:val="No"/><w:listEntry w:val="Yes"/></w:ddList>'


@pytest.mark.parametrize("space", [USUAL, STRICT], ids=["usual", "strict"])
@pytest.mark.parametrize(
    ("runs", "text"),
    [
        (run("5", "<w:strike/>") + run("00", "<w:dstrike/>") + run("750", '<w:strike w:val="0"/>'), "~~500~~750"),
        (run("500", '<w:rStyle w:val="Old"/>') + run("750") + run("9", "<w:vanish/>"), "~~500~~750"),
        (run("10") + run("-6", RAISED) + run(" H") + run("2", LOWERED), "10⁻⁶ H₂"),
        (run("1") + run("st", RAISED) + run(" 2") + run("n", RAISED), "1st 2^(n)"),
        (run("5 ") + '<w:r><w:sym w:font="Symbol" w:char="F06D"/></w:r>' + run("g"), "5 \u03bcg"),
        (run("5 ") + run("m", '<w:rFonts w:ascii="Symbol"/>') + run("g"), "5 \u03bcg"),
        (field('<w:checkBox><w:default w:val="1"/></w:checkBox>') + run("A"), "☒A"),
        (field('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>') + run("A"), "☐A"),
        (run("Renews: ") + field(CHOICES), "Renews: Yes"),
        (f"{run('1')}<m:oMath>{math('f', num='a+b', den='2')}</m:oMath>", "1((a+b)/2)"),
        (f"<m:oMath>{math('rad', deg='', e=math('sSup', e='10', sup='n-1'))}</m:oMath>", "√(10^(n-1) )"),
    ],
    ids=lambda value: "" if "<" in value else value,
)
def test_words_formatting_keeps_its_meaning(runs, text, space):
    assert word_text(f"<w:p>{runs}</w:p>", space) == text


def test_merged_cells_leave_each_value_under_its_heading():
    def cell(text, about=""):
        return f"<w:tc><w:tcPr>{about}</w:tcPr><w:p>{run(text)}</w:p></w:tc>"

    rows = [
        cell("Fees", '<w:gridSpan w:val="2"/>') + cell("9", '<w:vMerge w:val="restart"/>'),
        '<w:trPr><w:gridBefore w:val="1"/></w:trPr>' + cell("4") + cell("", "<w:vMerge/>"),
    ]
    table = "".join(f"<w:tr>{row}</w:tr>" for row in rows)
    assert word_text(f"<w:tbl>{table}</w:tbl>") == "Fees | (merged left) | 9\n | 4 | (merged up)"


def test_slides_are_numbered_in_the_order_in_which_they_are_shown():
    spaces = " ".join(f'xmlns:{p}="{USUAL.format(n)}main"' for p, n in (("p", "presentationml"), ("a", "drawingml")))

    def slide(text, raised="", about=""):
        runs = f'<a:r><a:t>{text}</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>{raised}</a:t></a:r>'
        shape = f"<p:sp><p:txBody><a:p>{runs}</a:p></p:txBody></p:sp>"
        return f"<p:sld {spaces} {about}><p:cSld><p:spTree>{shape}</p:spTree></p:cSld></p:sld>"

    order = (
        f'<p:sldIdLst xmlns:r="{USUAL.format("officeDocument")}relationships"><p:sldId r:id="r1"/><p:sldId r:id="r0"/>'
    )
    parts = {
        "_rels/.rels": links(USUAL, ("officeDocument", "ppt/presentation.xml")),
        "ppt/presentation.xml": f"<p:presentation {spaces}>{order}</p:sldIdLst></p:presentation>",
        "ppt/_rels/presentation.xml.rels": links(USUAL, ("slide", "slides/1.xml"), ("slide", "slides/2.xml")),
        "ppt/slides/1.xml": slide("Spare", about='show="0"'),
        "ppt/slides/2.xml": slide("a_b * 10", "6"),
    }
    text = "[Slide 1]\na_b * 10⁶\n[Slide 2]\n[This slide is hidden.]\nSpare"
    assert "\n".join(office.read(archive(parts), "a.pptx")) == text


def test_rtf_and_odt_keep_raised_and_struck_out_text():
    rtf = rb"{\rtf1\ansi 10{\super\fs20 6} H{\sub 2}O {\strike 500}750{\super }\par}"
    assert list(office.read(rtf, "a.doc")) == ["10⁶ H₂O ~~500~~750"]
    rtf = rb"{\rtf1\ansi 106 log\sub 2\nosupersub 8 10{{\*\updnprop8000}\up8 -3} 2\super n+1\plain  {\up1 45}\par}"
    assert list(office.read(rtf, "a.rtf")) == ["106 log₂8 10⁻³ 2^(n+1) 45"]
    style = '<style:style style:name="T1" style:family="text"><style:text-properties style:text-position="33% 58%"/></style:style>'  # noqa: E501
    odt = open_document("text", '<text:p>10<text:span text:style-name="T1">6</text:span></text:p>', style)
    assert list(office.read(odt, "a.odt")) == ["10⁶"]


def saved_text(name):
    """Of a file that LibreOffice saved."""
    return "\n".join(office.read(gzip.decompress((Path(__file__).parent / "saved" / f"{name}.gz").read_bytes()), name))


@pytest.mark.parametrize("name", ["powers.xls", "powers.ods"])
def test_a_cell_keeps_what_is_raised_or_struck_out_in_it(name):
    assert saved_text(name).endswith("row 1: 10⁶ units | ~~500~~750 | ~~12~~ | 106")


def test_word_text_that_was_moved_up_by_a_distance_is_raised():
    moved = run("10") + run("6", '<w:position w:val="8"/>') + run(" of 45", '<w:position w:val="1"/>')
    assert word_text(f"<w:p>{moved}</w:p>") == "10⁶ of 45"


@pytest.mark.parametrize("name", ["powers.doc", "powers.ppt"])
def test_the_formats_of_before_2007_keep_raised_and_lowered_text(name):
    text = saved_text(name)
    assert "The cap is 10⁶ units of H₂O, not 106." in text and "Größe → 2.5 × 10⁻³, or 2^(n+1)" in text  # noqa: RUF001


@pytest.mark.parametrize("name", ["terms.doc", "terms.odt", "terms.rtf"])
def test_other_kinds_of_text_document_read_as_a_docx_does(name):
    text = saved_text(name)
    assert {
        "Count 10⁶ and 10⁻³ and 10⁻⁴ H₂O 2^(n) 1st 2^(1.5)",
        "Styled 10⁷ price ~~300~~350",
        "Price ~~500~~750 double ~~600~~650 bold 123 boldsup 10⁸",
        "Hidden 15 end",
        "Tracked 45 days",
        "3. Item c",
        "| C | 44 | (merged left) | 55 |",
        "| (merged up) | 1 2 | 7 |  |",
        "HEADER ref 4471",
    } <= set(text.split("\n"))
    assert "\u22127 and 5 \u03bcg ≤ 9 font \u03bcg" in text and "Should be 950" in text


@pytest.mark.parametrize(("name", "on", "off"), [("terms.doc", "[x]", "[ ]"), ("terms.odt", "☒", "☐")])
def test_a_forms_check_boxes_keep_their_states(name, on, off):
    assert f"Legacy {on} state1\nLegacy {off} state0" in saved_text(name)


def test_words_own_rtf_keeps_its_symbols_and_check_boxes():
    sign = rb'{\field{\*\fldinst SYMBOL 109 \\f "Symbol" \\s 10}{\fldrslt\f3\fs20}}'
    box = rb"{\field{\*\fldinst { FORMCHECKBOX }{\*\formfield{\fftype1\ffres25\ffdefres1}}}{\fldrslt }}"
    assert list(office.read(rb"{\rtf1\ansi 5 %sg %s\par}" % (sign, box), "a.rtf")) == ["5 \u03bcg ☒"]


def test_a_text_box_does_not_run_into_the_text_around_it():
    assert saved_text("boxes.doc").endswith("[Text boxes]\nBox 10³\nIn shape 88")
    box = f"<w:r><w:txbxContent><w:p>{run('88')}</w:p></w:txbxContent></w:r>"
    assert word_text(f"<w:p>{run('3')}{box}{run('4')}</w:p>") == "3[Text box: 88]4"


def test_a_doc_whose_looks_cannot_be_read_still_gives_its_text(monkeypatch):
    monkeypatch.setattr(doc_runs.DocFile, "_part", lambda *_: b"")
    warning, *lines = saved_text("terms.doc").split("\n")
    assert "may read as 106" in warning and "Commented fee 900" in lines


@pytest.mark.parametrize(("name", "value"), [("deck.pptx", "30%"), ("deck.odp", "0.3")])
def test_slides_keep_their_symbols_merged_cells_and_the_gaps_in_a_chart(name, value):
    lines = saved_text(name).split("\n")
    assert {"- 5 \u03bcg 🗹 yes \u03bcg", "| C | 44 | (merged left) | 55 |", "| b |  |", f"| c | {value} |"} <= set(
        lines
    )
    assert lines.index("[Slide 2]") < lines.index("[This slide is hidden.]") < lines.index("[Slide 3]")


@pytest.mark.parametrize("name", ["formats.xlsx", "formats.ods"])
def test_a_sheet_reads_the_same_in_either_kind_of_file(name):
    assert {
        "[Hidden columns: C]",
        "row 8: acct | -$5",
        "row 11: zip4 | 02134-1234",
        "row 15: M | $1234567",
        "row 20: lit% | 15%",
        "row 22: inv | INV-0012",
        "row 26: dur | 36:00:00",
        "row 47: (merged up) | (merged left) |  | 2",
        "B43: [Comment: Should be 950]",
    } <= set(saved_text(name).split("\n"))
