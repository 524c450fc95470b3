"""What `orchestrate show` prints. Stored text is always indented or follows a label, so it cannot pose as a heading."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from budgets.amounts import format_usd
from orchestrator.store.records import NOTE_COLUMNS
from orchestrator.text import wording
from orchestrator.text.terminal import one_line
from orchestrator.text.wording import label_of
from orchestrator.views.report import captions
from orchestrator.views.report.charges import Charge, unconfirmed
from orchestrator.views.report.reasons import Reason, reasons_of, refusals_of
from orchestrator.views.report.record import Relative, StoredReceipt, TaskRecord
from orchestrator.views.report.transcripts import StoredTurn, Transcript
from planner.board import Intent
from workers.runtime.records import Note


def board_lines(record: TaskRecord) -> Iterator[str]:
    task = record.task
    yield f"Task {task.id}: {captions.verdict(record)}. {captions.why_it_stopped(record)}"
    yield _spend_against_caps(record)
    yield from filter(None, [captions.command_exit(record)])
    notes = captions.shortfalls, captions.skips, captions.top_ups, captions.reuse_note, captions.pruning_note
    yield from filter(None, (note(record) for note in notes))
    yield from _section("Labels", _block(", ".join(f"{name}={value}" for name, value in record.labels.items())))
    yield from _section("A follow-up to", [_relative_line(record.parent)] if record.parent else [])
    yield from _listing("Follow-ups", [[_relative_line(follow_up)] for follow_up in record.follow_ups])
    if task.pruned_at:
        yield from _listing("Intents", [_item(_headline(record, intent)) for intent in record.intents])
        return
    yield from _section("Error", _block(record.ending.get("error") or record.ending.get("output_error")))
    yield from _section("Goal", _block(task.goal))
    yield from _section("Answer", _block(task.answer))
    goals = (_item(f"{g.number}. [{g.status}] {g.text}", g.evidence) for g in record.goals)
    yield from _listing("Goals", list(goals))
    yield from _listing("Reasons for what is undone", [_reason_item(reason) for reason in reasons_of(record)])
    yield from _section("Workers' requests that count against no intent", _block("\n".join(refusals_of(record))))
    yield from _listing("Intents", [_intent_item(record, intent) for intent in record.intents])
    for kind, (table, _, _) in NOTE_COLUMNS.items():
        yield from _listing(table.capitalize(), [_note_item(note) for note in record.notes_of(kind)])
    cut = [list(_receipt_lines(receipt)) for receipt in record.receipts if receipt.cuts]
    yield from _listing("Prompts that were cut to fit", [[f"  {line}" for line in lines] for lines in cut])
    yield ""
    if record.receipts and not cut:
        yield "No prompt dropped or degraded a contribution."
    yield f"For a transcript: orchestrate show {task.id} {'i1' if record.intents else 'planner'}"


def transcript_lines(record: TaskRecord, intent: Intent | None, transcripts: list[Transcript]) -> Iterator[str]:
    if intent is None:
        yield f"The planner of task {record.task.id}: {_spend(record, None)}"
    else:
        yield f"Intent {_headline(record, intent)}"
        links = [f"needs i{number}" for number in intent.depends_on[:20]]
        if intent.continues:
            links.append(f"continues i{intent.continues}")
        yield ", ".join([f"Task {record.task.id}", f"role {intent.role}", *links])
        yield from filter(None, [captions.how_it_exited(record, intent)])
        yield from _section("Description", _block(intent.description))
        yield from _section("Result", _block(intent.result))
        yield from _section("Changes", _block("\n".join(_changes(intent))))
    for receipt in record.system_prompts(intent):
        yield from ("", *_receipt_lines(receipt), *_block(receipt.text, "  | "))
    for number, transcript in enumerate(transcripts, 1):
        title = captions.transcript_title(record, intent, transcript, number)
        yield from ("", f"=== {title} ===", captions.spend(transcript.figures))
        if transcript.receipt:
            yield from _receipt_lines(transcript.receipt)
        for turn in transcript.turns:
            yield from _turn_lines(turn)
        if transcript.unanswered:
            yield from ("", "Requests with no stored reply", *_request_lines(transcript.unanswered))
    if not transcripts:
        why = "its result was reused" if intent and intent.reused_from else "it has not run"
        if intent and (pack := record.pack_of(intent)):
            why = f"it shared a call, which is shown with {pack[0]}"
        yield from ("", captions.pruning_note(record) or f"There is no transcript: {why}.")


def _relative_line(task: Relative) -> str:
    return f"  {task.task_id} [{task.status.replace('_', ' ')}] {one_line(task.goal)}"


def _spend_against_caps(record: TaskRecord) -> str:
    task, spent = record.task, record.total.spent
    parts = [
        wording.counted_of(spent.tokens, task.cap_tokens, "token"),
        wording.counted_of(spent.turns, task.cap_turns, "turn"),
        captions.cost(record.total) + ("" if task.cap_nanousd is None else f" of {format_usd(task.cap_nanousd)}"),
        " of ".join(wording.duration(time) for time in (task.seconds_used, task.cap_seconds) if time is not None),
    ]
    held = unconfirmed(record.total).tokens
    return f"Spent {', '.join(parts)}." + (f" Of the tokens, {held:,} are unconfirmed holds." if held else "")


def _spend(record: TaskRecord, intent: Intent | None) -> str:
    return captions.spend(record.figures_of(intent))


def _headline(record: TaskRecord, intent: Intent) -> str:
    names = dict.fromkeys(filter(None, [intent.name, captions.intent_name(intent)]))
    name = "".join(f" {one_line(name, 60)}" for name in names)
    why = "" if intent.status == "done" else captions.why_undone(record, intent)
    spend = f" {_spend(record, intent)}" if intent.id in record.charges_by_intent else ""
    return f"{intent.label}{name} [{intent.status}{': ' if why else ''}{why}]{spend}"


def _reason_item(reason: Reason) -> list[str]:
    example = reason.error and f"{reason.intents[0].label}: {one_line(reason.error, 300)}"
    return _item(f"{len(reason.intents):,} {reason.status}: {reason.why}", example)


def _intent_item(record: TaskRecord, intent: Intent) -> list[str]:
    result = f"=> {intent.result}" if intent.result else None
    return _item(_headline(record, intent), captions.gist(record, intent, 160), result, *_changes(intent))


def _changes(intent: Intent) -> list[str]:
    changes = intent.changes
    return [wording.changes_line(changes, 20), *filter(None, [changes.command])] if changes else []


def _note_item(note: Note) -> list[str]:
    source = f" (source: {note.source})" if note.source else ""
    return _item(f"{label_of(note.intent_id)} {note.title or note.text}{source}", note.title and note.text)


def _receipt_lines(receipt: StoredReceipt) -> Iterator[str]:
    limit = "" if receipt.limit_tokens is None else f" of {receipt.limit_tokens:,}"
    verdict = "" if receipt.cuts else ", nothing dropped"
    yield f"The {captions.prompt_name(receipt)}: about {receipt.total_tokens:,}{limit} tokens{verdict}"
    for kind, id, why in receipt.cuts:
        yield f"  {kind} {one_line(id, 200)}: {one_line(why, 400)}"


def _turn_lines(turn: StoredTurn) -> Iterator[str]:
    notes = "".join(f" [{note}]" for note in captions.turn_notes(turn))
    yield from ("", f"#{turn.position} {turn.at:%H:%M:%S} {one_line(captions.speaker(turn))}{notes}")
    yield from _request_lines(turn.requests)
    text = turn.body.text
    if turn.view == "clipped":
        yield from _block(text[: turn.shown], "  | ")
        yield "  [clipped here]"
        text = text[turn.shown :]
    yield from _block(text, "  | " if turn.view == "whole" else "  : ")
    yield from (f"  + {one_line(label)}" for label, _ in turn.pictures)
    for name, arguments in turn.calls:
        yield from _block(f"{name} {arguments.text}", "  > ")


def _request_lines(requests: Iterable[Charge]) -> list[str]:
    return [f"  ({one_line(captions.request_line(request), 400)})" for request in requests]


def _block(text: str | None, margin: str = "  ") -> list[str]:
    return [margin + line for line in (text or "").splitlines()]


def _item(head: str, *details: str | None) -> list[str]:
    first, *rest = head.splitlines()
    return [f"  {first}", *(line for text in ("\n".join(rest), *details) for line in _block(text, "      "))]


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", title, *lines] if lines else []


def _listing(title: str, items: list[list[str]]) -> list[str]:
    return _section(f"{title} ({len(items):,})", [line for item in items for line in item])
