import pytest

from orchestrator.lifecycle.citations import check_citations
from tests.support.provider import Provider, call
from tests.support.virtual import VirtualRun
from tests.workers.tools.samples import pdf
from workers.documents.citations import find_citations
from workers.tools.scope import ToolScope


@pytest.fixture
def check(tmp_path):
    (tmp_path / "src/app").mkdir(parents=True)
    for name, lines in {"src/app/a.py": 40, "src/a.py": 5, "src/b.js": 3, "My notes (2).txt": 2, "é.rs": 1}.items():
        (tmp_path / name).write_text("line\n" * lines)
    (tmp_path / "Acme lease.pdf").write_bytes(pdf("One", "Two"))
    return lambda answer: check_citations(answer, ToolScope(tmp_path), ["report.md", "Acme lease.pdf"], seconds=100)


@pytest.mark.parametrize(
    "text", ["a.py:10-40", "./a.py#L10-L40", "`a.py`, lines 10 to 40", "(a.py:10\u201340).", "a.py (Lines 10-40)"]
)
def test_the_usual_ways_to_cite_lines(text):
    assert [(each.path, each.lines) for each in find_citations(text)] == [("a.py", range(10, 41))]


@pytest.mark.parametrize(
    "answer",
    [
        "It is in src/app/a.py:10-40, app/a.py:40 and a.py:33.",
        "See /workspace/src/B.js:3, é.rs:1 and My notes (2).txt:2.",
        "It renews (Acme lease.pdf, p. 2), says [the lease](Acme%20lease.pdf#page=1).",
        "详见src/app/a.py:40和b.js:3中的代码",
        "The details are in the artifact (report.md:3).",
        "Use Node.js (e.g. v1.2) at db.local:5432 or https://a.test/gone.py:3, and write to us (me@a.test).",
        "Create src/new.py, and remove old.py.",
    ],
)
def test_an_answer_with_no_false_citation_is_not_flagged(check, answer):
    assert check(answer) is None


@pytest.mark.parametrize(
    ("answer", "flagged"),
    [
        ("See src/a.py:6.", "src/a.py:6 (the file has 5 lines)"),
        ("At src/app/a.py:38-41", "src/app/a.py:38-41 (the file has 40 lines)"),
        ("详见b.js:4中的代码", "b.js:4 (the file has 3 lines)"),
        ("src/b.js:0", "src/b.js:0 (the file has 3 lines)"),
        ("lib/a.py:1 and gone.rs:2", "lib/a.py:1 (no such file in the workspace); gone.rs:2 (no such file"),
        ("It renews in May (source: other.pdf).", "other.pdf (no such file"),
        ("Acme lease.pdf, page 3", "lease.pdf, page 3 (the file has 2 pages)"),
        ("".join(f"f{n}.py:1 " for n in range(25)), "and 15 more."),
    ],
)
def test_a_citation_that_points_nowhere_is_named(check, answer, flagged):
    assert flagged in check(answer)


def test_it_is_flagged_in_the_result_and_the_answer_is_left_as_it_is(tmp_path):
    answer = "The fee is in a.txt:1, and the date in a.txt:9."
    run = VirtualRun(tmp_path, Provider(lambda request: call("finish", answer=answer)))
    (run.workspace / "a.txt").write_text("The fee is 5.\n")
    result = run.start()
    assert result.answer.startswith(answer)
    assert "The answer has citations that point nowhere: a.txt:9 (the file has 1 line)." in result.warnings
