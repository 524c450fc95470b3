"""Which rows an audit covers."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

from sqlalchemy import ColumnElement, FromClause, and_, select, true

from budgets.errors import ConfigError
from orchestrator.store.database import Database
from orchestrator.store.schema import labels
from orchestrator.store.values import clean_text

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True)
class AuditScope:
    """The filters of an audit. A row must pass them all."""

    task_id: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # the first moment that is left out
    pools: Collection[str] | None = None
    labels: Mapping[str, Collection[str]] = field(default_factory=dict)  # for each name, the values that pass

    def __post_init__(self) -> None:
        if self.since and self.until and self.until <= self.since:
            raise ConfigError(
                "--until must be later than --since, as it is the first moment that is left out. "
                "For March, write --since 2026-03 --until 2026-04."
            )

    def covers(self, rows: FromClause) -> ColumnElement[bool]:
        """The condition on rows that have `task_id`, `pool` and `started_at`."""
        return and_(
            self.covers_task(rows.c.task_id, rows.c.pool),
            true() if self.since is None else rows.c.started_at >= self.since,
            true() if self.until is None else rows.c.started_at < self.until,
        )

    def covers_task(self, task_id: ColumnElement[str], pool: ColumnElement[str]) -> ColumnElement[bool]:
        """The same condition, for all time."""
        labelled = (
            task_id.in_(select(labels.c.task_id).where(labels.c.name == name, labels.c.value.in_(values)))
            for name, values in self.labels.items()
        )
        return and_(
            true() if self.task_id is None else task_id == self.task_id,
            true() if self.pools is None else pool.in_(self.pools),
            *labelled,
        )


EVERYTHING = AuditScope()


def parse_label_filters(flags: Collection[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for flag in flags:
        name, equals, value = clean_text(flag).partition("=")
        if not (name.strip() and equals):
            raise ConfigError(f"--label cannot read {flag!r}. Write NAME=VALUE, such as customer=acme.")
        values.setdefault(name.strip(), []).append(value.strip())
    return values


def unused_labels(db: Database, asked: Mapping[str, Collection[str]]) -> list[str]:
    """A sentence for each name or value that no task has, since a typo would otherwise read as no spend."""
    from orchestrator.task.problems import suggest

    sentences = []
    with db.read() as connection:
        for name, values in asked.items():
            used = set(connection.scalars(select(labels.c.value).where(labels.c.name == name).distinct()))
            if not used:
                names = sorted(connection.scalars(select(labels.c.name).distinct()))
                sentences.append(f"No task has the label {name!r}. {suggest(name, names, 'labels')}")
            elif unused := [value for value in values if value not in used]:
                advice = partial(suggest, choices=sorted(used), noun="values")
                sentences += [f"No task has the label {name}={value}. {advice(value)}" for value in unused]
    return sentences


def parse_moment(flag: str, text: str, now: datetime) -> datetime:
    """A date or time, which is UTC unless it names a zone, or a span back from now."""
    text = text.strip()
    try:
        if span := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mhdw])", text):
            return now - timedelta(**{_UNITS[span[2]]: float(span[1])})
        moment = datetime.fromisoformat(f"{text}-01" if re.fullmatch(r"\d{4}-\d\d", text) else text)
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{flag} cannot read {text!r}. Write 2026-03, 2026-03-31, 2026-03-31T09:00, or a span: 90m, 24h, 7d, 2w."
        ) from None
