import json
import sys
from types import SimpleNamespace

import pytest

from orchestrator.cli import main
from orchestrator.store.database import open_database
from tests.support.programs import require

# Playwright turns background networking off, and with this no name resolves either.
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def lite(sqlite_url):
    with open_database(sqlite_url) as database:
        yield database


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(url, *arguments):
        monkeypatch.setattr(sys, "argv", ["orchestrate", *arguments, "--database", url])
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=end.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture(scope="module")
def browser():
    """For one module only: while it lives, Playwright keeps an asyncio loop running in this thread."""
    from playwright.sync_api import sync_playwright

    chromium = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser, cli, tmp_path):
    """Writes a task's report and opens it. Any request, dialog, script error or policy violation fails the test."""
    pages = []

    def open_report(url, *flags, task="t1", width=1200, **options):
        file = tmp_path / f"report-{len(pages)}.html"
        written = cli(url, "report", task, "-o", str(file), *flags)
        assert written.code == 0, written.err
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        page.file, page.trouble = file, []
        page.on("request", lambda request: request.url == file.as_uri() or page.trouble.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: page.trouble.append(str(what)))
        page.goto(file.as_uri())
        pages.append(page)
        return page

    yield open_report
    for page in pages:
        page.close()
    assert not [trouble for page in pages for trouble in page.trouble]
