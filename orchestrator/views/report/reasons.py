"""Why intents were left undone and requests were refused, summed by reason."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from budgets.amounts import NOTHING, Amount
from orchestrator.text.terminal import one_line
from orchestrator.views.report.captions import why_undone
from orchestrator.views.report.charges import NO_INTENT, grouped
from orchestrator.views.report.record import TaskRecord
from planner.board import Intent
from planner.fallback_answer import undone

MOST_ERRORS = 3  # kinds of error that are told apart under one reason; the rarer ones are summed
# What differs between two errors of one kind: quoted values, and ids and numbers other than an HTTP status.
_PARTICULARS = re.compile(r"""'[^']*'|(?!\b[45]\d\d\b)\b[\w-]*\d[\w.-]*""")
_COMPARED_CHARS = 160
MOST_REFUSALS = 5
_UNOWNED = {"ok": "answered", "error": "refused"}


class Reason(NamedTuple):
    """Intents that were left undone in the same way."""

    status: str
    why: str
    intents: list[Intent]
    spent: Amount
    alike: bool  # whether their errors are of one kind, so that the first stands for all

    @property
    def error(self) -> str:
        return self.intents[0].result if self.status == "failed" else ""


def reasons_of(record: TaskRecord) -> list[Reason]:
    """Failures come first, and then the commonest."""
    by_cause: dict[tuple[str, str], dict[str, list[Intent]]] = defaultdict(lambda: defaultdict(list))
    for intent in undone(record.intents):
        by_cause[intent.status, why_undone(record, intent)][_kind_of_error(intent)].append(intent)

    def reason(cause: tuple[str, str], intents: list[Intent], alike: bool) -> Reason:
        spent = (charge.amount for intent in intents for charge in record.charges_by_intent.get(intent.id, ()))
        return Reason(*cause, intents, sum(spent, NOTHING), alike)

    reasons = []
    for cause, by_error in by_cause.items():
        kinds = sorted(by_error.values(), key=len, reverse=True)
        common = [kind for kind in kinds[:MOST_ERRORS] if len(kind) > 1 or len(kinds) <= MOST_ERRORS]
        reasons += [reason(cause, kind, alike=True) for kind in common]
        if rare := [intent for kind in kinds[len(common) :] for intent in kind]:
            reasons.append(reason(cause, rare, alike=False))
    return sorted(reasons, key=lambda reason: (reason.status != "failed", -len(reason.intents)))


def _kind_of_error(intent: Intent) -> str:
    return _without_particulars(intent.result) if intent.status == "failed" else ""


def _without_particulars(error: str) -> str:
    return _PARTICULARS.sub("#", error.strip().partition("\n")[0][:_COMPARED_CHARS])


def refusals_of(record: TaskRecord) -> list[str]:
    """A line for each of the commonest outcomes of the workers' requests that belong to no intent."""
    charges = record.charges_by_intent.get(NO_INTENT, ())
    by_kind = grouped(charges, lambda charge: (charge.status, _without_particulars(charge.error or "")))
    kinds = sorted(by_kind.values(), key=len, reverse=True)
    lines = []
    for kind in kinds[:MOST_REFUSALS]:
        why = f": {one_line(kind[0].error, 300)}" if kind[0].error else ""
        lines.append(f"{len(kind):,} {_UNOWNED.get(kind[0].status, 'without a reply')}{why}")
    rest = sum(map(len, kinds[MOST_REFUSALS:]))
    return [*lines, f"{rest:,} with other outcomes"] if rest else lines
