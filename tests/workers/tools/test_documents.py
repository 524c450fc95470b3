import io
import zipfile
from datetime import date

import pytest
import trio
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from budgets.errors import ConfigError
from orchestrator.task.files import read_document
from orchestrator.task.load import load_task
from tests.support.tools import call
from tests.workers.tools.samples import excel, pdf, word
from workers.documents import archives, extraction
from workers.documents.decoding import Unreadable
from workers.documents.file_text import file_text
from workers.documents.marks import SCANNED_PAGE
from workers.tools.base import ToolRefused
from workers.tools.reading import workspace_text
from workers.tools.scope import ToolScope


@pytest.fixture
def scope(root):
    return ToolScope(root)


def add_xml(document, xml):
    body = document.element.body
    for element in list(parse_xml(f"<w:body {nsdecls('w')}>{xml}</w:body>")):
        body.insert(len(body) - 1, element)


def test_a_pdf_has_a_mark_at_each_page_whatever_it_is_named():
    data = pdf("Lease\nRenews in May.", None, "", "Signed.")
    text = f"[Page 1]\nLease\nRenews in May.\n[Page 2]\n{SCANNED_PAGE}\n[Page 3]\n[Page 4]\nSigned.\n"
    assert file_text(data, "a.PDF") == file_text(data, "download") == text


def test_a_word_split_at_the_end_of_a_line_is_joined_unless_the_hyphen_may_be_its_own():
    text = file_text(pdf("On termination. After termi-\nnation, in twenty-\nfour days"), "a.pdf")
    assert text == "[Page 1]\nOn termination. After termination, in twenty-four days\n"


def test_a_word_file_gives_its_tables_headers_and_accepted_changes():
    def build(document):
        document.sections[0].header.paragraphs[0].text = "Confidential"
        add_xml(
            document,
            """<w:p><w:r><w:t xml:space="preserve">The fee is </w:t></w:r>
            <w:del><w:r><w:delText>5</w:delText></w:r></w:del><w:ins><w:r><w:t>7</w:t></w:r></w:ins></w:p>
            <w:sdt><w:sdtContent><w:p><w:r><w:t>Zoë</w:t><w:tab/><w:t>signs</w:t></w:r></w:p></w:sdtContent></w:sdt>""",
        )
        document.add_page_break()
        for cell, text in zip(document.add_table(1, 3).rows[0].cells, ("Acme", "", "May\nJune"), strict=True):
            cell.text = text

    text = "[Page 1]\nThe fee is 7\nZoë\tsigns\n[Page 2]\nAcme |  | May June\n[Header]\nConfidential\n"
    assert file_text(word(build), "a.docx") == text


def test_clauses_have_the_numbers_that_word_would_show():
    def build(document):
        forms = [("upperRoman", "%1."), ("decimal", "%1.%2"), ("lowerLetter", "(%3)")]
        levels = "".join(
            f'<w:lvl w:ilvl="{n}"><w:start w:val="1"/><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/></w:lvl>'
            for n, (form, text) in enumerate(forms)
        )
        restart = '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="9"/></w:lvlOverride>'
        lists = f"""<w:abstractNum w:abstractNumId="90">{levels}</w:abstractNum>
        <w:num w:numId="91"><w:abstractNumId w:val="90"/></w:num>
        <w:num w:numId="92"><w:abstractNumId w:val="90"/>{restart}</w:num>"""
        document.part.numbering_part.element.extend(parse_xml(f"<w:numbering {nsdecls('w')}>{lists}</w:numbering>"))
        for number, level in [(91, 0), (91, 1), (91, 2), (91, 2), (91, 1), (91, 0), (91, 1), (92, 0), (92, 0)]:
            place = f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{number}"/></w:numPr>'
            add_xml(document, f"<w:p><w:pPr>{place}</w:pPr><w:r><w:t>x</w:t></w:r></w:p>")
        for style in ("List Number", "List Number", "List Bullet"):
            document.add_paragraph("x", style)

    labels = [line.removesuffix(" x") for line in file_text(word(build), "a.docx").splitlines()[1:]]
    assert labels == ["I.", "I.1", "(a)", "(b)", "I.2", "II.", "II.1", "IX.", "X.", "1.", "2.", "-"]


def test_the_pages_that_word_laid_out_are_not_counted_twice():
    xml = """<w:p><w:r><w:t>One</w:t><w:br w:type="page"/></w:r></w:p>
    <w:p><w:r><w:lastRenderedPageBreak/><w:t>Two</w:t><w:lastRenderedPageBreak/><w:t>Three</w:t></w:r></w:p>"""
    text = file_text(word(lambda document: add_xml(document, xml)), "a.docx")
    assert text == "[Page 1]\nOne\n[Page 2]\nTwo\n[Page 3]\nThree\n"


def test_a_workbook_gives_each_sheet_with_its_own_row_numbers():
    data = excel(Terms={2: ["id", None, "fee"], 4: ["007", date(2028, 3, 1), 1200]}, Notes={1: [0.1 + 0.2]})
    text = "[Sheet Terms]\nrow 2: id |  | fee\nrow 4: 007 | 2028-03-01 | 1200\n[Sheet Notes]\nrow 1: 0.3\n"
    assert file_text(data, "a.xlsx") == text


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("blank.pdf", pdf("", ""), "has only blank pages"),
        ("locked.pdf", pdf("Secret", password=True), "is encrypted"),
        ("cut.pdf", pdf("Text")[:60], "is broken"),
        ("empty.pdf", b"", "is broken"),
        ("locked.docx", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "is encrypted"),
        ("cut.xlsx", excel(A={1: ["a"]})[:900], "is broken"),
        ("cut.pptx", b"PK\x03\x04", "is broken"),
        ("noise.doc", bytes(range(256)), "is a binary file"),
        ("rows.xlsx", b"id,text\n1,a\n", "is broken, or is not what its name says"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[:10] else "",
)
async def test_a_document_with_no_text_to_give_says_why(scope, root, name, data, cause):
    (root / name).write_bytes(data)
    with pytest.raises(ToolRefused, match=f"^{name} {cause}"):
        await call(scope, "read_file", path=name)
    assert f"[Not searched: {name} {cause.partition('.')[0]}" in await call(scope, "search_files", pattern="x")


def test_an_archive_that_unpacks_to_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 10**6)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", " " * 2 * 10**6)
    with pytest.raises(Unreadable, match="unpacks to more than the limit of 1 MB"):
        archives.Archive(file.getvalue(), "a.docx")


def test_a_sheet_that_would_fill_the_memory_ends_only_its_own_reading():
    with pytest.raises(Unreadable, match=r"too large|too much memory"):
        file_text(excel(Far={1: ["a"], 1_000_000: [None] * 90 + ["b"]}), "far.xlsx")
    assert "row 1: near" in file_text(excel(Near={1: ["near"]}), "near.xlsx")


def test_a_slow_document_is_given_up(monkeypatch):
    monkeypatch.setattr(extraction, "MAX_SECONDS", 0.0001)
    with pytest.raises(Unreadable, match="takes more than"):
        file_text(pdf(*["Slow"] * 500), "slow.pdf")


async def test_a_document_is_extracted_once_until_it_changes(scope, root, monkeypatch):
    asked, ask = [], extraction._Child.ask
    monkeypatch.setattr(extraction._Child, "ask", lambda *arguments: asked.append(1) or ask(*arguments))
    (root / "once.pdf").write_bytes(pdf("First draft"))
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(lambda: call(scope, "read_file", path="once.pdf"))
        nursery.start_soon(lambda: call(scope, "search_files", pattern="draft"))
    assert len(asked) == 1
    (root / "once.pdf").write_bytes(pdf("Final draft"))
    assert await workspace_text(scope, "once.pdf") == "[Page 1]\nFinal draft\n"


async def test_a_match_and_a_later_page_of_text_say_which_page_they_are_on(scope, root):
    (root / "a.pdf").write_bytes(pdf("Lease", "Terms\nRenews in May.", None))
    found = (await call(scope, "search_files", pattern="Renews")).splitlines()
    assert "a.pdf:5:[Page 2] Renews in May." in found
    assert found[-1] == "[Not searched: the scans and pictures on 1 of the pages of a.pdf.]"
    assert (await call(scope, "read_file", path="a.pdf", offset=5)).startswith("5|[Page 2] Renews in May.\n[Page 3]")


async def test_a_filled_in_form_gives_what_was_typed(scope, root):
    field = "<< /Type /Annot /Subtype /Widget /FT /Tx /T (who) /V (Acme) /F 4 /Rect [50 600 250 620] /DA (/F 11 Tf) >>"
    form = pdf("Tenant:").replace(b"/Contents", b"/Annots [9 0 R] /Contents")
    form = form.replace(b"/Type /Catalog", b"/Type /Catalog /AcroForm << /Fields [9 0 R] /NeedAppearances true >>")
    (root / "form.pdf").write_bytes(form.replace(b"trailer", f"9 0 obj\n{field}\nendobj\ntrailer".encode()))
    assert await workspace_text(scope, "form.pdf") == "[Page 1]\nTenant:\n[Field who: Acme]\n"


PAGE = "<html><style>p{margin:0}</style><p class=fee>The fee is 40.</p>"


async def test_a_saved_page_reads_as_its_text_in_every_tool(scope, root):
    (root / "a.html").write_text(PAGE)
    assert (await call(scope, "read_file", path="a.html")).endswith("]\n2|The fee is 40.\n")
    text = await workspace_text(scope, "a.html")
    assert text == read_document(root / "a.html", 1000, "a.html", None, print)
    assert await call(scope, "search_files", pattern="margin") == "[No matches.]"


@pytest.mark.parametrize("sign", [".git", "package.json", None])
async def test_html_is_source_in_a_repository_and_wherever_it_can_be_edited(root, sign):
    scope = ToolScope(root, is_editable=not sign)
    (root / "site").mkdir()
    (root / "site/a.html").write_text(PAGE)
    if sign:
        (root / sign).touch()
        assert read_document(root / "site/a.html", 1000, "a.html", None, print) == PAGE
    assert await call(scope, "read_file", path="site/a.html") == f"1|{PAGE}"
    await call(scope, "edit_file", path="site/a.html", old="class=fee", new="class=due")
    assert "class=due" in await call(scope, "search_files", pattern="margin")


async def test_source_code_named_like_outlooks_messages_is_text(scope, root):
    (root / "Pose.msg").write_text("float64 x\n")
    assert await call(scope, "read_file", path="Pose.msg") == "1|float64 x\n"
    assert (await call(scope, "write_file", path="Pose.msg", content="float32 x\n")).startswith("Wrote")


def test_the_context_says_which_pages_it_cannot_show(root):
    (root / "a.pdf").write_bytes(pdf("Lease", None))
    task = {"goal": "g", "context": [{"file": str(root / "a.pdf")}]}
    assert "on page 2 are not read" in load_task(task).warnings[0]
    (root / "a.pdf").write_bytes(pdf(None))
    with pytest.raises(ConfigError, match=r"is a scan.*attach it with `files`"):
        load_task(task)


async def test_a_document_is_not_written_over(scope, root):
    (root / "a.pdf").write_bytes(data := pdf("Lease"))
    for tool, arguments in (("write_file", {"content": "x"}), ("edit_file", {"old": "Lease", "new": "x"})):
        with pytest.raises(ToolRefused, match="is a document"):
            await call(scope, tool, path="a.pdf", **arguments)
    assert (root / "a.pdf").read_bytes() == data
