"""The closing summary: why the task stopped, what it spent, what is left, and the command to go on."""

from __future__ import annotations

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from budgets.amounts import DIMENSIONS, NOTHING, format_usd, to_nanousd
from budgets.errors import ConfigError
from orchestrator.bulk.cheaper_text import cheaper_line
from orchestrator.bulk.output import OUTPUT
from orchestrator.compile.sizing import UNITS
from orchestrator.lifecycle.exec_resume import why_not_resumable
from orchestrator.lifecycle.snapshot import Snapshot
from orchestrator.pools.definitions import pool_chain, refills_at
from orchestrator.result import Result
from orchestrator.store import urls
from orchestrator.store.database import Database, open_database, utc_now
from orchestrator.store.tasks import find_task
from orchestrator.task.variables import read_env
from orchestrator.text.terminal import one_line, printable
from orchestrator.text.wording import counted, counted_of, gist, intent_reason, label_of, task_reason
from workers.runtime.changes import ChangeStatus
from workers.runtime.stopping import IntentStop

LISTED = 5  # of the goals, and of the intents left undone
NEARLY_OUT_OF_TIME = 0.8
_CAP_OF_REASON = {"token_budget": "tokens", "turn_budget": "turns", "usd_budget": "usd", "deadline": "seconds"}
_ENDINGS = {"wrapped_up": "was wrapped up", "interrupted": "was interrupted"}


@dataclass
class ResumeInfo:
    """What a summary needs besides the result."""

    database_flag: str | None
    output_dir: Path | None = None
    output: str | Path | None = None
    output_is_named: bool = False  # by the answer
    # Both are None if the result was only read back.
    db: Database | None = None
    at_end: Snapshot | None = None

    def database(self) -> Database:
        return self.db or open_database(urls.database_url(self.database_flag, read_env(Path())), create=False)

    def database_option(self) -> list[str]:
        """What another command in this folder needs to find the task. It never holds a password."""
        if self.db is None:
            return ["--database", urls.label_of(urls.parse_url(self.database_flag))] if self.database_flag else []
        used = self.db.label
        with suppress(ConfigError):
            usual = urls.label_of(urls.parse_url(urls.database_url(None, read_env(Path()))))
            if used == usual and not self.database_flag:
                return []
        return ["--database", used]


def resume_command(task_id: str, resume_info: ResumeInfo, *flags: str) -> str:
    outputs = ["--output-dir", str(resume_info.output_dir)] if resume_info.output_dir else []
    outputs += ["--output", str(resume_info.output)] if resume_info.output else []
    return printable(shlex.join(["orchestrate", "resume", task_id, *flags, *outputs, *resume_info.database_option()]))


def summary_lines(result: Result, resume_info: ResumeInfo) -> list[str]:
    ending = _ENDINGS.get(result.status, result.status)
    why = task_reason(result.stop_reason, result.status)
    sections = {
        "Spent": _spend(result),
        "Goals": _goals(result),
        "Intents": _intents(result),
        "Cheaper": (
            line for each in result.cheaper for line in textwrap.wrap(cheaper_line(each), 88, break_on_hyphens=False)
        ),
        "Failed": _failures(result),
        "Changes": _changes(result),
        "Output": filter(None, [result.output_error]),
        "Table": _table(result, resume_info),
        "Pool": _refills(resume_info) if result.stop_reason == "pool" else (),
        "Go on": _ways_on(result, resume_info),
    }
    lines = [f"Task {result.task_id} {ending}: {why}."]
    for heading, entries in sections.items():
        lines += [f"  {'' if index else heading:<9}{entry}" for index, entry in enumerate(entries)]
    if result.error:
        lines.append(f"error: {result.error}")
    return [printable(line) for line in lines]


def _spend(result: Result) -> Iterator[str]:
    spent, caps = result.spent, result.budget
    parts = [counted_of(spent.tokens, caps.tokens, "token"), counted_of(spent.turns, caps.turns, "turn")]
    if spent.usd is not None and (spent.usd or caps.usd is not None):
        parts.append(" of ".join(format_usd(to_nanousd(usd)) for usd in (spent.usd, caps.usd) if usd is not None))
    parts.append(f"{spent.seconds:,.1f}{'' if caps.seconds is None else f' of {caps.seconds:,g}'} s")
    yield ", ".join(parts)


def _goals(result: Result) -> Iterator[str]:
    if goals := sorted(result.goals, key=lambda goal: goal["status"] == "proven"):
        yield f"{sum(goal['status'] == 'proven' for goal in goals)} of {len(goals)} proven"
        yield from _some([f"{goal['status']}: {one_line(goal['goal'], 58)}" for goal in goals])


def _intents(result: Result) -> Iterator[str]:
    if not result.intents:
        return
    own = (intent for intent in result.intents if intent.get("stop_reason") != IntentStop.EARLIER_TASK)
    kinds = Counter("reused" if intent.get("reused_from") else intent["status"] for intent in own)
    done = f"{kinds['done'] + kinds['reused']:,} of {kinds.total():,} done"
    if reused := kinds["reused"]:
        done += f", {reused:,} of them reused at no cost"
    statuses, left = Counter[str](), []
    for intent in result.undone:
        statuses[status := intent["status"].replace("running", "stopped")] += 1
        left.append(
            f"{label_of(intent['id'])} {status}: {gist(intent['item'], intent['description'], 56, intent['files'])}"
        )
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
    yield f"{done}; left undone: {counts}" if left else done
    yield from _some(left)


def _failures(result: Result) -> list[str]:
    reasons = Counter(intent["stop_reason"] for intent in result.undone if intent["status"] == "failed")
    return [f"{count:,}: {intent_reason(reason)}" for reason, count in reasons.most_common()]


def _changes(result: Result) -> Iterator[str]:
    changed = [(label_of(intent["id"]), intent["changes"]) for intent in result.intents if intent.get("changes")]
    if landed := {label: changes["files"] for label, changes in changed if changes["status"] == ChangeStatus.LANDED}:
        files = counted(len({path for paths in landed.values() for path in paths}), "file")
        yield f"landed, in {files}: {', '.join(_some(list(landed)))}"
    yield from _some(
        [
            f"{label} did not land ({counted(len(changes['files']), 'file')}): {changes['command']}"
            for label, changes in changed
            if changes["status"] == ChangeStatus.KEPT
        ]
    )


def _table(result: Result, resume_info: ResumeInfo) -> list[str]:
    if not resume_info.output or (result.error or "").startswith(OUTPUT):
        return []
    warnings = [warning for warning in result.warnings if warning.startswith(OUTPUT)]
    return warnings if warnings or resume_info.output_is_named else [str(resume_info.output)]


def _some(entries: list[str]) -> list[str]:
    return entries if len(entries) <= LISTED + 1 else [*entries[:LISTED], f"and {len(entries) - LISTED:,} more"]


def _refills(resume_info: ResumeInfo) -> Iterator[str]:
    if resume_info.db and resume_info.at_end and (name := resume_info.at_end.pool):
        with suppress(ConfigError, SQLAlchemyError), resume_info.db as db:
            for pool in (pool for pool in pool_chain(db, name) if pool.capped):
                at = refills_at(pool, utc_now())
                yield f"{pool.name} refills at {at:%Y-%m-%d %H:%M} UTC" if at else f"{pool.name} never refills"
        yield "Wait for a refill, or raise its cap with `orchestrate pool set`."


def _ways_on(result: Result, resume_info: ResumeInfo) -> Iterator[str]:
    flags = _top_ups(result, resume_info.at_end) if result.status == "wrapped_up" else []
    if result.stop_reason == "all_done" and any(intent["status"] == "failed" for intent in result.undone):
        flags.append("--retry-failed")
    elif result.status == "completed":
        return
    if resume_info.db:
        with suppress(ConfigError, SQLAlchemyError), resume_info.db as db:
            if why := why_not_resumable(find_task(db, result.task_id)):
                yield why
                return
    yield resume_command(result.task_id, resume_info, *flags)
    if resume_info.database_flag and urls.parse_url(resume_info.database_flag).password:
        yield "(The database's password is left out. Put it back, or set PGPASSWORD.)"


def _top_ups(result: Result, at_end: Snapshot | None) -> list[str]:
    """As much again of the cap that ended the task, and of any other that could not pay for one more worker."""
    spent, caps = result.spent, result.budget
    short = {name for name, lacking in zip(UNITS, at_end.shortfall if at_end else NOTHING, strict=True) if lacking}
    short.add(_CAP_OF_REASON.get(result.stop_reason, ""))
    if caps.seconds and spent.seconds > NEARLY_OUT_OF_TIME * caps.seconds:
        short.add("seconds")
    amounts = {name: cap for name in DIMENSIONS if name in short and (cap := getattr(caps, name))}
    return [word for name, cap in amounts.items() for word in (f"--add-{name}", f"{Decimal(str(cap)).normalize():f}")]
