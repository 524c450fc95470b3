"""Builds the report: one HTML file that needs nothing else and may fetch nothing."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup
from sqlalchemy import Connection

from budgets.amounts import NANO
from budgets.bounds import largest_fit
from budgets.errors import ConfigError
from orchestrator.outputs import refuse_overwriting, replacing, stored_files_read
from orchestrator.store.database import Database
from orchestrator.store.tasks import find_task
from orchestrator.text import wording
from orchestrator.text.terminal import one_line, printable
from orchestrator.text.wording import label_of
from orchestrator.views.audit.usage import Figures
from orchestrator.views.report import captions, prose, spend
from orchestrator.views.report.answer import AnswerParts
from orchestrator.views.report.charges import NO_INTENT, Charge, grouped, tally, unconfirmed
from orchestrator.views.report.clock import Clock
from orchestrator.views.report.reasons import reasons_of, refusals_of
from orchestrator.views.report.record import TaskRecord, reading
from orchestrator.views.report.timeline import timeline
from orchestrator.views.report.transcripts import Excerpt, fit_transcripts, picture_urls, read_transcripts
from orchestrator.views.report.without_items import answer_without_items, without_items
from planner.board import Intent

# What keeps the file small enough to send. Lengths are in characters.
MOST_LISTED = 5000  # intents, findings or artifacts
MOST_FACTS = 10_000
TRANSCRIPTS_ROOM, BOARD_ROOM, PICTURES_ROOM = 4_000_000, 2_000_000, 8_000_000
SHORTEST_TEXT, LONGEST_TEXT = 200, 20_000
DESCRIPTION_CHARS = 300  # a description may hold a whole file, and is in the transcript
LONGEST_ANSWER = 1_000_000

_TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class Spender:
    """A row of the list of intents."""

    id: str | None  # None is the planner
    figures: Figures
    intent: Intent | None = None

    @property
    def label(self) -> str:
        return NO_INTENT if self.id == NO_INTENT else label_of(self.id)


def write_report(db: Database, prefix: str, file: Path | None, *, transcripts: bool) -> Path:
    with reading(db, prefix) as (record, connection):
        page = render(record if transcripts else without_items(record), connection, transcripts=transcripts)
    file = file or Path(f"report-{record.task.id}.html")
    try:
        if file.is_file() and (file.resolve() in map(Path.resolve, db.files) or not _replaceable(file)):
            raise ConfigError(f"-o: {file} exists and is not an HTML page. Name another file, such as report.html.")
        refuse_overwriting("-o", [file], stored_files_read(db, find_task(db, record.task.id)))
        file.parent.mkdir(parents=True, exist_ok=True)
        is_special = file.exists() and not file.is_file()  # as /dev/stdout is
        with nullcontext(file) if is_special else replacing(file.resolve()) as draft:
            draft.write_bytes(page.encode())
    except OSError as error:
        raise ConfigError(f"-o: cannot write {file}: {error.strerror}. Name another file.") from None
    return file


def _replaceable(file: Path) -> bool:
    with file.open("rb") as opened:
        return file.suffix.lower() in (".html", ".htm") or opened.read(15) in (b"", b"<!doctype html>")


def render(record: TaskRecord, connection: Connection, *, transcripts: bool) -> str:
    spenders = [Spender(id, tally(own)) for id in (None, NO_INTENT) if (own := record.charges_by_intent.get(id))]
    spenders += [Spender(intent.id, record.figures_of(intent), intent) for intent in record.intents]
    spenders = _in_order(spenders)
    listed = [spender.id for spender in spenders[:MOST_LISTED]]
    unlisted = (record.charges_by_intent.get(spender.id, ()) for spender in spenders[MOST_LISTED:])
    conversations, longest = {}, 0
    if transcripts:
        ids, longest = fit_transcripts(
            connection, record.task.id, listed, TRANSCRIPTS_ROOM, SHORTEST_TEXT, LONGEST_TEXT
        )
        conversations = read_transcripts(connection, record, ids, longest)
    clock, reasons = Clock(record), reasons_of(record)
    style, script = ((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    return (
        _environment(record, spenders, {spender.label for spender in spenders[:MOST_LISTED]})
        .get_template("page.html")
        .render(
            style=Markup(style),
            script=Markup(script),
            policy=Markup(_policy(style, script)),
            answer=AnswerParts.of(record) if transcripts else answer_without_items(record),
            reasons=reasons,
            refusals=refusals_of(record),
            reason_numbers={intent.id: n for n, reason in enumerate(reasons, 1) for intent in reason.intents},
            statuses=Counter(intent.status for intent in record.intents),
            undone=[intent for reason in reasons for intent in reason.intents],
            gauges=spend.gauges(record),
            clock=clock,
            charts=spend.charts(record, clock),
            timeline=timeline(record, clock, set(listed)),
            models=_by_name(record, tools=False),
            tools=_by_name(record, tools=True),
            spenders=spenders,
            unlisted=tally(charge for charges in unlisted for charge in charges),
            facts_each=_facts_each(record),
            with_transcripts=transcripts,
            conversations=conversations,
            pictures=picture_urls(connection, record.task.id, chain(*conversations.values()), PICTURES_ROOM),
            longest_message=longest,
            warnings=Counter(str(event.data.get("message")) for event in record.events if event.kind == "warning"),
        )
        .lstrip()
    )


def _in_order(spenders: list[Spender]) -> list[Spender]:
    """Those that are listed, dearest first, and then the rest. Failures are often cheap, so up to half are those."""
    spenders = sorted(spenders, key=lambda spender: _dearest_first(spender.figures))
    failed = [s.id for s in spenders if s.id == NO_INTENT or (s.intent and s.intent.status == "failed")]
    preferred = dict.fromkeys([*failed[: MOST_LISTED // 2], *(spender.id for spender in spenders)])
    listed = set(islice(preferred, MOST_LISTED))
    return sorted(spenders, key=lambda spender: spender.id not in listed)


def _dearest_first(figures: Figures) -> tuple[int, int]:
    return -figures.spent.nanousd, -figures.spent.tokens


def _by_name(record: TaskRecord, tools: bool) -> list[tuple[str, list[Charge], Figures]]:
    """Each model or priced tool, with its charges and their sums."""
    groups = grouped((charge for charge in record.charges if charge.is_tool == tools), lambda charge: charge.name)
    rows = [(name, charges, tally(charges)) for name, charges in groups.items()]
    return sorted(rows, key=lambda row: _dearest_first(row[2]))


def _longest_board_text(record: TaskRecord) -> int:
    lengths = [len(intent.result) for intent in record.intents] + [len(note.text) for note in record.notes]
    lengths += [len(record.own_text(intent)) for intent in record.intents if intent.item is not None]
    fitting = largest_fit(SHORTEST_TEXT, LONGEST_TEXT, lambda cut: sum(min(n, cut) for n in lengths) <= BOARD_ROOM)
    return fitting or SHORTEST_TEXT


def _facts_each(record: TaskRecord) -> int:
    """How many of each intent's facts there is room for."""
    counts = Counter(note.intent_id for note in record.notes_of("fact")).values()
    return largest_fit(1, MOST_FACTS, lambda most: sum(min(n, most) for n in counts) <= MOST_FACTS) or 1


def _policy(style: str, script: str) -> str:
    """Only the page's own style and script may run, and nothing may be fetched."""
    style, script = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (style, script))
    own = f"style-src 'sha256-{style}'; script-src 'sha256-{script}'"
    return f"default-src 'none'; img-src data:; {own}; base-uri 'none'; form-action 'none'"


def _environment(record: TaskRecord, spenders: list[Spender], listed: set[str]) -> jinja2.Environment:
    def finalize(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=finalize,
        lstrip_blocks=True,
    )
    # Every column of dollars has the same number of decimals, enough to show the cheapest intent.
    places = 6 if any(0 < spender.figures.spent.nanousd < NANO // 1000 for spender in spenders) else 4
    longest = _longest_board_text(record)
    environment.globals.update(
        record=record,
        task=record.task,
        total=record.total,
        listed=listed,
        wording=wording,
        captions=captions,
        prose=prose,
        written=spend.written,
        unconfirmed=unconfirmed,
        NO_INTENT=NO_INTENT,
        MOST_LISTED=MOST_LISTED,
        LONGEST_ANSWER=LONGEST_ANSWER,
        DESCRIPTION_CHARS=DESCRIPTION_CHARS,
    )
    environment.filters.update(
        usd=lambda nanousd: f"${nanousd / NANO:,.{places}f}",
        commas="{:,}".format,
        excerpt=lambda text, chars=longest: Excerpt.of(text, chars),
        label=label_of,
        one_line=one_line,
    )
    return environment
