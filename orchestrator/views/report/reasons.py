"""Why intents were left undone, summed by reason."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from budgets.amounts import NOTHING, Amount
from orchestrator.views.report.captions import why_undone
from orchestrator.views.report.record import TaskRecord
from planner.board import Intent
from planner.fallback_answer import undone

MOST_ERRORS = 3  # kinds of error that are told apart under one reason; the rarer ones are summed
# What differs between two errors of one kind: quoted values, and ids and numbers other than an HTTP status.
_PARTICULARS = re.compile(r"""'[^']*'|(?!\b[45]\d\d\b)\b[\w-]*\d[\w.-]*""")
_COMPARED_CHARS = 160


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
    if intent.status != "failed":
        return ""
    return _PARTICULARS.sub("#", intent.result.strip().partition("\n")[0][:_COMPARED_CHARS])
