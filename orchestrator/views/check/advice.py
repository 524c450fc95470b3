"""What `check` warns of and suggests, beyond what would refuse the task."""

from __future__ import annotations

from collections.abc import Iterator
from textwrap import shorten

from budgets.amounts import Amount
from budgets.ledger import DEFAULT_ROLE
from orchestrator.compile.compiled_task import CompiledTask
from orchestrator.compile.sizing import show
from orchestrator.task.schema import IntentSection
from orchestrator.text.wording import counted
from orchestrator.views.check.forecast import Forecast
from orchestrator.views.check.openings import Openings
from workers.conversation.entries import Preamble
from workers.tools.catalog import DEFAULT_TOOLS
from workers.tools.viewing import list_pages

_MOST_NAMED = 5
_LONGEST_LIST = 300


def lean_suggestions(compiled: CompiledTask, tables: set[int]) -> Iterator[str]:
    """Suggest `tools: none` for a role whose items come with their text, and whose tools can only look things up."""
    entries = list(enumerate(compiled.task.file.intents))
    for role, plan in compiled.plans.items():
        own = [(index, entry) for index, entry in entries if (entry.role or DEFAULT_ROLE) == role]
        only_reads = all(tool.name in DEFAULT_TOOLS for tool in compiled.toolbox.by_role.get(role, ()))
        if (
            own
            and plan.tools
            and only_reads
            and role not in compiled.agents
            and all(_has_its_text(entry, index in tables) for index, entry in own)
        ):
            tokens = compiled.estimators[role](Preamble((), tuple(tool.spec for tool in plan.tools)).text)
            place = "`workers`" if role == DEFAULT_ROLE else f"the role {role}"
            yield (
                f"Each item comes with its text. If that is all that a worker needs, set `tools: none` under {place}, "
                f"which takes over {tokens:,} tokens off every call."
            )


def _has_its_text(entry: IntentSection, is_table: bool) -> bool:
    return bool(entry.files) or is_table or bool(entry.for_each and "${item." in entry.description)


def size_warnings(openings: Openings, forecast: Forecast, budget: Amount) -> Iterator[str]:
    for index, (needed, cap) in enumerate(zip(forecast.minimum, budget, strict=True)):
        if needed > cap:
            yield (
                f"The budget cannot finish the work: it has {show(index, cap)}, and the intents' input alone takes "
                f"about {show(index, needed)}. The task would be wrapped up with some left undone."
            )
    if long := openings.too_long:
        named = ", ".join(intent.label for intent in long[:_MOST_NAMED]) + (", ..." if long[_MOST_NAMED:] else "")
        yield f"The text of {counted(len(long), 'intent')} seems too long for the model's window: {named}."
    if unseen := list(openings.unseen):
        yield f"Some pages will not be read: {shorten(list_pages(unseen), _LONGEST_LIST)}. {unseen[0].why}"
    if errors := list(openings.unreadable):
        yield f"{counted(len(errors), 'attached file')} cannot be read: {' '.join(errors[:_MOST_NAMED])}"
