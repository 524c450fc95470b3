"""The report of a table of 2,500 rows, as its reader uses it, in Chromium and in Firefox."""

import re

import pytest
from liteparse import LiteParse

from orchestrator.store.database import open_database
from orchestrator.views.report.page import write_report
from tests.orchestrator.views.report.firefox import running_firefox
from tests.orchestrator.views.report.made_up import TYPED, table_task
from tests.support.programs import require

FOUND = "[...document.querySelectorAll('#found .intent')].map(row => row.id)"
FOCUSED = "document.activeElement.closest('[id]')?.id"
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))))"
LAID_OUT = """[...document.querySelectorAll('.intent')]
    .filter(row => row.checkVisibility({contentVisibilityAuto: true})).length"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    with open_database(f"sqlite:///{folder}/runs.db") as db:
        table_task(db, 2500)
        return write_report(db, "t1", folder / "report.html", transcripts=True).as_uri()


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def page(request, address, tmp_path_factory):
    """It is loaded once, so each test goes on from where the last one left it."""
    if request.param == "chromium":
        page = request.getfixturevalue("browser").new_page(viewport={"width": 1200, "height": 800})
        page.goto(address)
        yield page
        page.close()
    else:
        with running_firefox(require("firefox-esr"), tmp_path_factory.mktemp("profile")) as page:
            page.goto(address)
            yield page


def top_of(page, selector):
    page.evaluate(PAINTED)
    return page.evaluate(f"document.querySelector('{selector}').getBoundingClientRect().top")


def test_the_headline_tells_the_failures_and_the_top_up(page):
    header = page.inner_text("header")
    for words in ("Completed, with 250 failures", "2,250 of 2,500 intents done", "topped up from $10.00 to $30.00"):
        assert words in header
    assert "It ran out of money at $9.98 of $10.00." in header and "no work was left" not in header.lower()
    assert page.evaluate("getComputedStyle(document.documentElement).backgroundColor") == "rgb(252, 251, 248)"


def test_a_row_is_shown_as_typed_without_the_shared_prompt_or_unsent_columns(page):
    page.fill("#filter", "ticket 3")
    assert f"(ticket 3: {TYPED})" in page.inner_text(".answer")
    assert page.inner_text("#i3 .about") == f"… ticket 3: {TYPED}"
    assert page.evaluate("document.querySelectorAll('a[href^=http], em, strong').length") == 0
    assert not page.evaluate("document.body.textContent.includes('UNSENT')")


def test_failures_are_summed_by_reason_and_can_be_listed_and_searched(page):
    reasons = page.inner_text("#reasons")
    assert (reasons.count("125"), reasons.count("$1.25"), "400: too long" in reasons) == (2, 2, True)
    page.click("#reasons tr:nth-child(2) td a")
    assert "Found 125" in page.inner_text("#matches") and len(page.evaluate(FOUND)) == 50
    assert page.evaluate("document.querySelector('#filter').value") == ""
    page.click("#more")
    assert page.evaluate(FOCUSED) == page.evaluate(FOUND)[50]
    assert sorted(int(id[1:]) for id in page.evaluate(FOUND)) == list(range(7, 2500, 20))
    for words in ("too long", "not fit the schema"):
        page.fill("#filter", words)
        assert "Found 125" in page.inner_text("#matches")


def test_the_filter_puts_the_exact_match_first_and_clearing_it_restores_the_order(page):
    order = "[...document.querySelectorAll('#all .intent')].map(row => row.id)"
    page.fill("#filter", "")
    before = page.evaluate(order)
    for words in ("Ticket  12", "i12", "12 ticket"):
        page.fill("#filter", words)
        assert page.evaluate(FOUND)[0] == "i12"
    page.fill("#filter", "2*3*4 (")
    assert "Found 2,500" in page.inner_text("#matches")
    page.fill("#filter", "")
    assert page.evaluate(order) == before and len(before) == 2500


def test_the_filter_knows_statuses_and_quoted_phrases(page):
    counts = {"done": "2,250", "Failed": "250", "done 400: long": "0", "failed schema": "125", '"12 ticket"': "0"}
    counts |= {'"ticket 12"': "1", "“too long” failed": "125", '"ticket 12': "111"}
    for query, count in counts.items():
        page.fill("#filter", query)
        assert re.match(r"Found ([\d,]*\d)", page.inner_text("#matches"))[1] == count, query
    page.click("#clear")
    assert page.evaluate(FOUND) == []


def test_back_and_reload_return_to_the_place_and_the_filter(page):
    page.fill("#filter", "ticket 12")
    page.click("#i12 > summary")
    page.evaluate("document.querySelector('#undone').scrollIntoView()")
    place = top_of(page, "#undone")
    page.click("#undone .entry a")
    assert 0 <= top_of(page, "#i3") < 100 and page.evaluate(FOUND) == []
    for go in (page.go_back, page.reload):
        go()
        assert top_of(page, "#undone") == pytest.approx(place, abs=2)
        assert page.evaluate("document.querySelector('#filter').value") == "ticket 12"
        assert page.evaluate("[...document.querySelectorAll('.intent[open]')].map(row => row.id)") == ["i12"]


def test_unfolding_all_rows_lays_out_only_those_in_view(page):
    page.fill("#filter", "")
    page.click("#all > .rest > summary")
    page.evaluate(PAINTED)
    assert 12 < page.evaluate(LAID_OUT) < 300
    page.click("#all > .rest > summary")


def test_a_vast_answer_buries_nothing_on_screen_or_on_paper(page):
    page.click(".whole > summary")
    assert "i2500 (ticket 2500" in page.inner_text(".whole .answer")
    assert top_of(page, "#spend") - top_of(page, "#answer") < 900
    assert LiteParse(ocr_enabled=False).parse(page.pdf()).total_pages <= 6


def test_on_a_phone_links_back_and_reload_land_right_in_unfolded_lists(page):
    page.set_viewport_size({"width": 375, "height": 800})
    page.evaluate("document.querySelector('#undone .rest').open = true")
    link = '#undone a[href="#i1507"]'
    page.evaluate(f"document.querySelector('{link}').closest('.batch').classList.remove('batch')")
    page.evaluate(f"document.querySelector('{link}').scrollIntoView({{block: 'center'}})")
    page.evaluate(PAINTED)
    page.evaluate(f"document.querySelector('{link}').focus()")
    place = top_of(page, link)
    page.evaluate("document.activeElement.click()")
    for go in (lambda: None, page.reload):
        go()
        assert top_of(page, "#i1507") == pytest.approx(32, abs=2)
        assert page.evaluate(FOCUSED) == "i1507"
    page.go_back()
    assert top_of(page, link) == pytest.approx(place, abs=2)
    assert page.evaluate("document.activeElement.hash") == "#i1507"
    page.evaluate("void (location.hash = 'i2000')")
    assert top_of(page, "#i2000") == pytest.approx(32, abs=2)
