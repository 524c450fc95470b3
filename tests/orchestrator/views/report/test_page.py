"""The report in Chromium. The `visit` fixture also fails each test if the page makes a request or logs an error."""

import json
import re

import pytest

from orchestrator.store.database import open_database
from tests.orchestrator.views.report.made_up import (
    HOSTILE,
    agent_task,
    crowded_task,
    hostile_task,
    message,
    request,
    resumed_task,
)
from tests.support.job import Job
from tests.support.loopback import Response, Server
from tests.support.provider import Provider
from tests.support.rows import add, add_task, intent, query
from tests.support.survey import Survey

OPEN_ALL = "document.querySelectorAll('details').forEach(details => details.open = true)"
FIGURES = """([rows, key, cells]) => [...document.querySelectorAll(rows)].map(row => [row.getAttribute(key),
    [...row.querySelectorAll(cells)].map(data => [data.dataset.of, +data.value, data.textContent])])"""
SUMS = "coalesce(sum(turns), 0), coalesce(sum(tokens), 0), coalesce(sum(cost_nanousd), 0) FROM charges"
OUTCOMES = {"ok": "confirmed", "error": "failed", "unknown": "unknown", "pending": "pending"}


def figures(page, rows, key, cells="data"):
    """Each row's exact values, having checked that what a person reads is that value, rounded."""
    found = {}
    for name, datas in page.evaluate(FIGURES, [rows, key, cells]):
        found[name] = {of: value for of, value, _ in datas}
        for _, value, text in datas if name != "seconds" else ():
            scale = 1e9 if text.startswith("$") else 1
            assert float(text.lstrip("$").replace(",", "")) == pytest.approx(value / scale, abs=0.0000501)
    return found


def assert_equals_the_sql(page, db):
    def shown(rows, key, cells):
        found = figures(page, rows, key, cells).items()
        amounts = {name: tuple(row.get(of, 0) for of in ("turns", "tokens", "nanousd")) for name, row in found}
        return {name: amount for name, amount in amounts.items() if any(amount)}

    def summed(key):
        return {name: tuple(sums) for name, *sums in query(db, f"SELECT {key}, {SUMS} GROUP BY 1")}

    total = summed("'total'")
    spenders = summed("coalesce(intent_id, CASE role WHEN 'planner' THEN role ELSE 'no-intent' END)")
    by_intent = {re.sub(r".*-(?=\d+$)", "i", id): sums for id, sums in spenders.items()}
    by_outcome = summed("CASE turns WHEN 0 THEN 'tools' ELSE status END")
    assert shown(".intent", "id", ":scope > summary data") == by_intent
    assert shown("#intents .sum", "data-key", "data") == total
    assert shown("#by-model [data-key]", "data-key", "td data") == summed("coalesce(model, 'tool search')") | total
    assert (
        shown("#by-outcome [data-key]", "data-key", "td data")
        == {OUTCOMES.get(k, k): v for k, v in by_outcome.items()} | total
    )

    gauges = figures(page, ".gauge", "data-dimension")
    [held] = query(db, f"SELECT {SUMS} WHERE status IN ('unknown', 'pending')")
    [caps] = query(db, "SELECT cap_turns, cap_tokens, cap_nanousd FROM tasks")
    for name, *expected in zip(("turns", "tokens", "nanousd"), total.get("total", (0, 0, 0)), held, caps, strict=True):
        assert [gauges[name].get("spent", 0), gauges[name].get("unconfirmed", 0), gauges[name].get("cap")] == expected
    assert [(gauges["seconds"]["spent"],)] == query(db, "SELECT seconds_used FROM tasks")
    for name, row in figures(page, ".chart:has(data)", "data-dimension").items():
        assert [(row["reserve"],)] == query(db, f"SELECT reserve_{name} FROM tasks")
    for name, value in figures(page, "#buckets", "id").get("buckets", {}).items():
        assert [(value,)] == query(db, f"SELECT sum({name}) FROM llm_usage WHERE status = 'ok'")
    assert figures(page, "#run", "id")["run"] == dict(query(db, "SELECT status, count(*) FROM intents GROUP BY 1"))


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")


def test_every_figure_of_a_real_run_equals_the_sql(visit, tmp_path):
    survey = Survey(documents=40)
    with Provider(survey.model, faults=lambda request: {3: 429, 6: "no-usage"}.get(request.number)) as provider:
        job = Job(tmp_path, provider, survey, budget={"task": {"tokens": "80k", "usd": 5}})
        result = job.run().result
    page = visit(job.database, task=job.task_id)
    with open_database(job.database) as db:
        assert_equals_the_sql(page, db)
    assert figures(page, ".gauge", "data-dimension")["tokens"]["spent"] >= provider.tokens > 0
    assert page.inner_text(".answer").split() == result["answer"].split()
    assert page.locator("#undone .entry").count() == len(result["undone"]) > 0
    assert page.locator("#timeline .mark.wrap-up").count() == 1


def test_every_figure_equals_the_sql_on_both_databases(db, database_url, visit):
    resumed_task(db)
    assert_equals_the_sql(visit(database_url), db)


def test_the_charts_draw_the_top_up_and_leave_out_the_gap(lite, sqlite_url, visit):
    resumed_task(lite)
    page = visit(sqlite_url)
    assert list(figures(page, ".chart[data-dimension]", "data-dimension")) == ["nanousd", "tokens", "turns"]

    def drawn(selector):
        """The x at which each step is taken, and its height in cents. The axis is 50 s long, to reach the deadline."""
        path = page.get_attribute(f".chart[data-dimension=nanousd] {selector}", "d")
        return [(float(x), round(106 - 1.06 * float(y))) for x, y in re.findall(r"[MH]([\d.]+)[ V]([\d.]+)", path)]

    assert drawn("path.cap") == [(0, 50), (40, 100)]
    assert drawn(".curve.all")[-3:] == [(40, 20), (64, 51), (80, 71)]
    assert drawn(".curve:not(.all)")[-1] == (80, 64)
    assert drawn("path.reserve") == [(40, 100), (100, 90)]
    marks = page.eval_on_selector_all("#timeline .mark", "all => all.map(m => [m.textContent, m.getAttribute('x1')])")
    assert marks == [["resumed after 3 d", "40.0%"], ["wrap-up", "70.0%"], ["deadline", "100.0%"]]
    runs = page.eval_on_selector_all(
        ".run", "all => all.map(r => [r.x.baseVal, r.width.baseVal].map(v => v.valueAsString))"
    )
    assert runs == [["0%", "16%"], ["8%", "32%"], ["40%", "24%"]]


@pytest.mark.parametrize(
    ("task", "requests", "said", "unsaid"),
    [
        ({}, [], ["Owner died", "no answer yet", "No request has been sent"], "over time"),
        ({"status": "interrupted", "stop_reason": "interrupted"}, [(9, 1)], ["can be resumed", "no cap"], "reserve"),
        ({"status": "completed"}, [(9, None)], ["Unpriced", "Tokens over time"], "$"),
        ({"status": "completed"}, [(9, None), (9, 2)], ["cost at least $0.02", "leaves out 1 turn"], "Unpriced"),
        ({"status": "failed", "stop_reason": "provider_error"}, [(0, 0)], ["provider could not be used"], "It cost"),
        ({"status": "wrapped_up", "cap_tokens": 5}, [(9, 1)], ["4 over", "180% of the 5 cap"], "Cost over time"),
        (
            {"status": "completed", "phase": "answered", "answer": json.dumps({"a": ["*b*"]})},
            [],
            ['{\n  "a": [\n    "*b*"'],
            "no answer",
        ),
    ],
    ids=["no calls", "no budget", "unpriced", "partly priced", "failed", "overrun", "structured"],
)
def test_each_kind_of_task_is_told_as_it_is(lite, sqlite_url, visit, task, requests, said, unsaid):
    add_task(lite, **task)
    add(lite, "llm_usage", *(request(0, 1, tokens, cents, model=f"m{cents}") for tokens, cents in requests))
    page = visit(sqlite_url, width=375)
    text = page.inner_text("body")
    assert [words for words in said if words not in text] == []
    assert unsaid not in text
    assert not overflows(page)
    assert_equals_the_sql(page, lite)


def test_workers_refused_requests_have_a_row_of_their_own_with_reasons(lite, sqlite_url, visit):
    resumed_task(lite)
    errors = ["answered 429: slow down, req_1", "answered 429: slow down, req_2", "answered 503: overloaded"]
    add(lite, "llm_usage", *(request(2, 3, 0, 0, status="error", error=error) for error in errors))
    page = visit(sqlite_url)
    page.click("#by-outcome a")
    assert re.search(
        r"task alone.*2 refused: answered 429.*1 refused: answered 503", page.inner_text("#no-intent"), re.S
    )
    assert figures(page, "#planner", "id")["planner"]["turns"] == page.locator("#timeline .planner").count() == 1
    assert "Of that, $0.07 (10%) is unconfirmed" in page.inner_text("header")


def test_an_agents_conversations_are_titled_and_short_with_the_conclusion_first(lite, sqlite_url, visit):
    agent_task(lite, exit_code=3)
    page = visit(sqlite_url, width=375)
    assert "The command exited with status 3." in page.inner_text("header")
    page.evaluate("document.querySelectorAll('.intent, .transcript').forEach(details => details.open = true)")
    main, side = (" ".join(text.split()) for text in page.locator(".transcript").all_inner_texts())
    assert main.startswith("1. Fix the parser. 1 turn, 900 tokens, $0.30 conclusion The parser is fixed.")
    assert side.startswith("2. Find the tests. 1 turn, 100 tokens, $0.02 It has no closing reply.")
    assert page.locator("#i1").bounding_box()["height"] < 1600 and "LAST LINE" not in main
    page.click(".turn.tool summary")
    assert "LAST LINE" in page.inner_text(".turn.tool") and not overflows(page)


def test_a_packed_row_says_whose_request_it_shared(lite, sqlite_url, visit):
    add_task(lite, status="completed")
    add(lite, "intents", intent(1, status="done"), intent(2, status="done"))
    shared = {"shared_by": "[[1, 1], [2, 1]]", "batch_id": "b"}
    add(lite, "llm_usage", request(0, 1, 90, 2, intent_id="t1-1", conversation="c1", **shared))
    add(lite, "messages", message(1, "assistant", "{}"))
    page = visit(sqlite_url)
    page.evaluate(OPEN_ALL)
    assert "share of a request for 2 rows. The turn and the transcript are with i1." in page.inner_text("#i2")
    assert "$0.02, in a batch" in page.inner_text("#i1")


def test_hostile_text_stays_text_and_fits_a_phone(lite, sqlite_url, visit):
    hostile_task(lite)
    page = visit(sqlite_url, width=375)
    page.evaluate(OPEN_ALL)
    as_text = re.sub("[\x1b\u202e]", "\ufffd", HOSTILE)
    for place in (".problem", ".answer", ".goal", "#findings", "#artifacts", "#by-model", ".fact", ".turn.tool"):
        assert as_text in page.inner_text(place)
    assert page.evaluate("[window.hacked, document.scripts.length, document.images.length]") == [None, 1, 0]
    assert page.eval_on_selector_all("a:not([href^='#'])", "all => all.map(a => a.protocol)") == ["http:"]
    assert not overflows(page)


def test_markdown_can_set_type_and_link_to_the_web_and_no_more(lite, sqlite_url, visit):
    links = ("javascript:x", "JaVa&#83;cript:x", "data:image/png;base64,AA", "//a.example", "file:///etc", "#i1")
    answer = "# Title\n**bold** <b>raw</b> ![pixel](https://a.example/p) [bank](https://bank.example@b.example/)\n\n"
    answer += " ".join(f"[x]({link})" for link in links) + "\n\n[kept]: https://c.example\n\n"
    add_task(lite, status="completed", phase="answered", answer=answer + "|a|b|\n|-|-:|\n|" + "w" * 200 + "|1|")
    page = visit(sqlite_url, width=375)
    tags = page.eval_on_selector_all(".answer *", "all => all.map(element => element.localName)")
    assert set(tags) == {"h3", "p", "strong", "a", "table", "thead", "tbody", "tr", "th", "td"}
    hosts = page.eval_on_selector_all(".answer a", "all => all.map(a => [a.host, a.dataset.host])")
    assert hosts == [["a.example"] * 2, ["b.example"] * 2]
    assert "<b>raw</b>" in page.inner_text(".answer")
    assert "[kept]: https://c.example" in page.inner_text(".answer")
    assert not overflows(page)


def test_the_policy_would_stop_markup_that_slipped_through(lite, sqlite_url, visit):
    add_task(lite)
    page, asked = visit(sqlite_url), []
    with Server(lambda *request: asked.append(request) or Response(200)).running() as url:
        slipped = f"<img src='{url}/a'><link rel=stylesheet href='{url}/b'><script>window.hacked = 1</script></main>"
        page.file.write_text(page.file.read_text().replace("</main>", slipped))
        page.reload()
    assert (asked, page.evaluate("window.hacked")) == ([], None)
    assert sum("Content Security Policy" in trouble for trouble in page.trouble) == 3
    page.trouble.clear()


def test_the_keyboard_reaches_a_transcript_and_the_theme(lite, sqlite_url, visit):
    resumed_task(lite)
    page = visit(sqlite_url)

    def press(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reached {selector}")

    press("#theme")
    assert is_dark(page)
    press("#findings a.label")
    page.locator("#i1[open] > summary:focus").wait_for()
    assert "PRIVATE masked text" not in page.inner_text("#i1")
    press("#i1 .transcript > summary")
    assert re.search(r"masked: .*PRIVATE masked text.*shown 9 of 20", page.inner_text("#i1"), re.S)


def is_dark(page):
    return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))[0]) < 64


def test_it_follows_the_system_theme_and_prints_light(lite, sqlite_url, visit):
    resumed_task(lite)
    page = visit(sqlite_url, color_scheme="dark")
    assert is_dark(page)
    page.emulate_media(media="print")
    assert not is_dark(page)
    assert not page.is_visible("nav")


def test_it_reads_and_opens_without_javascript(lite, sqlite_url, visit):
    resumed_task(lite)
    page = visit(sqlite_url, java_script_enabled=False, width=375)
    page.click("#i1 > summary")
    page.click("#i1 .transcript > summary")
    text = page.inner_text("main")
    for expected in ("Two ships.", "All counted", "$0.71", "A second ship", "Ask the pilot.", "PRIVATE masked text"):
        assert expected in text
    assert page.is_visible("#timeline .run")
    assert not overflows(page)


def test_two_thousand_intents_stay_small_and_short(lite, sqlite_url, visit):
    crowded_task(lite, 2000, read=6000)
    page = visit(sqlite_url, width=375)
    assert page.file.stat().st_size < 8_000_000  # the messages alone are 12 MB
    assert page.evaluate("document.documentElement.scrollHeight") < 6000
    assert page.locator(".run").count() == page.locator(".transcript").count() == 2000
    assert_equals_the_sql(page, lite)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("#undone .entry").last.is_visible()
    assert not overflows(page)
