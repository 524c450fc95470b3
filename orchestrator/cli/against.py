"""What `orchestrate audit --against` prints."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from budgets.amounts import format_usd
from orchestrator.cli import output
from orchestrator.store.database import Database
from orchestrator.text.wording import counted
from orchestrator.views.audit.export import read_export
from orchestrator.views.audit.reconcile import Agreement, Reconciliation, reconcile
from orchestrator.views.audit.scope import AuditScope

_CAUSES = {
    Agreement.ABOVE: "The export is above the rows on {}. Something else may use the key, or a price may be too low.",
    Agreement.BELOW: "The export is below the rows on {}. It may lag, or leave out a key, or a price may be too high.",
    Agreement.UNPRICED: "The rows have no price on {}, so dollars cannot be compared. Use the usage export.",
}


def compare_with_export(db: Database, path: Path, scope: AuditScope, as_json: bool, as_csv: bool) -> bool:
    """Print the comparison, and return whether the two agree."""
    found = reconcile(db, read_export(path), scope)
    rows = [
        {"day": str(line.day), "model": line.model, **found.figures([line]), "verdict": line.agreement.value}
        for line in found.lines
    ]
    if as_json:
        about = {"provider": found.export.provider, "unit": "usd" if found.export.in_dollars else "tokens"}
        days = {"first_day": found.first_day, "last_day": found.last_day}
        left_out = {"other_days": found.other_days, "other_providers": found.other_providers}
        figures = {"rows": rows, "total": found.figures(found.lines), "requests_left_out": left_out}
        output.print_json({"agrees": found.agrees} | about | days | figures)
    elif as_csv:
        output.print_csv(["day", "model", *found.figures([]), "verdict"], [list(row.values()) for row in rows])
    else:
        _print_table(found)
        output.print_lines("", *_conclusions(found))
    return found.agrees


def _print_table(found: Reconciliation) -> None:
    names = ["export", "confirmed", *(["unconfirmed", "never_billed"] if found.total("unconfirmed") else [])]
    shown = format_usd if found.export.in_dollars else "{:,}".format
    rows = [
        [str(line.day), line.model, *(shown(getattr(line, name)) for name in names), line.agreement.value]
        for line in found.lines
    ]
    rows.append(["total", "", *(shown(found.total(name)) for name in names), ""])
    output.print_table(["day", "model", *names, "verdict"], rows, right=names)


def _conclusions(found: Reconciliation) -> Iterator[str]:
    if found.agrees:
        unit = "dollars" if found.export.in_dollars else "tokens"
        yield f"The export's {unit} agree with the rows from {found.first_day} to {found.last_day}."
    for agreement, cause in _CAUSES.items():
        if count := sum(line.agreement is agreement for line in found.lines):
            yield cause.format(counted(count, "line"))
    if unconfirmed := found.total("unconfirmed"):
        dollars = format_usd(found.total("never_billed_nanousd"))
        if found.export.in_dollars:
            share = f"{format_usd(unconfirmed)}, the export shows that {dollars} was never billed"
        else:
            worth = f" (about {dollars})" if found.total("never_billed_nanousd") else ""
            tokens = found.total("never_billed")
            share = f"{unconfirmed:,} tokens, the export shows that {tokens:,}{worth} were never billed"
        yield f"Of the unconfirmed {share}. The rows and the budgets still count it all."
    for count, where in (found.other_days, "on other days"), (found.other_providers, "to other providers"):
        if count:
            yield f"Left out: {counted(count, 'request')} {where}."
