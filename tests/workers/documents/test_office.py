import gzip
from pathlib import Path

import pytest

from tests.workers.tools.samples import archive, open_document
from workers.documents import office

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
