"""The manual's links, and the generated reference. tests/end_to_end/features/test_docs.py runs its examples."""

import ast
import re
from pathlib import Path

import pytest
import yaml

from orchestrator.task.schema import TaskFile
from scripts import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PACKAGES = ("budgets", "workers", "planner", "orchestrator")


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_every_link_and_anchor_resolves():
    assert [f"{page.name}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_a_broken_link_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text("## `db prune`\n[a](#db-prune) [b](a.md#prune) [c](b.md)")
    assert list(broken_links(page)) == ["a.md#prune", "b.md"]


def test_every_page_that_the_code_names_exists():
    files = [path for folder in (*PACKAGES, "config", "benchmarks") for path in (ROOT / folder).rglob("*")]
    texts = [path.read_text("utf-8") for path in files if path.suffix in (".py", ".toml", ".yaml")]
    named = {name for text in texts for name in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text)}
    assert named and {name for name in named if not (ROOT / name).exists()} == set()


def test_every_file_that_contributors_are_sent_to_exists():
    paths = re.findall(r"`([\w.]+/[\w./]*)`", prose(ROOT / "docs/development.md"))
    assert "budgets/policy/holds.py" in paths and [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    "page", ["README", "docs/models", "docs/tools", "docs/attached-files", "docs/tickets", "docs/agents"]
)
def test_the_task_files_of_a_page_are_valid(page):
    examples = re.findall(r"(?s)```yaml\n(?!on:)(.*?)```", (ROOT / f"{page}.md").read_text("utf-8"))  # on: is CI's
    assert examples
    for example in examples:
        TaskFile.model_validate({"goal": "g", **yaml.safe_load(example)})


def test_the_reference_is_current():
    written = {path.name: path.read_text("utf-8") for path in reference.FOLDER.glob("*.md")}
    stale = {name for name, _ in written.items() ^ reference.pages().items()}
    assert not stale, "run `python scripts/reference.py`"


def test_the_reference_has_each_event_that_the_code_sends_by_name():
    sent = {}
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Call(ast.Attribute(attr="emit" | "events" | "_events"), [ast.Constant(kind)], keywords):
                    sent.setdefault(kind, set()).update(keyword.arg for keyword in keywords if keyword.arg)
    assert {"batch", "fallback", "held_back", "threshold", "waiting"} <= sent.keys()
    for kind, fields in sent.items():
        assert fields <= set(reference.FACTS["events"][kind]["fields"].split()), kind
