"""Checks that the names in a task file point at something."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import islice

from budgets.ledger import DEFAULT_ROLE
from orchestrator.task.problems import Problems, suggest
from orchestrator.task.schema import IntentSection, TaskFile

_MOST_REPORTED = 20  # a suggestion compares a name with all the others


def check_references(file: TaskFile, invalid_keys: Collection[str], problems: Problems) -> None:
    """`invalid_keys` names the top-level keys that were left out of `file` for having mistakes of their own."""
    if "roles" not in invalid_keys:
        _check_roles(file, problems)
    _check_dependencies(file.intents, problems)
    if file.planner == "none" and not file.intents and "intents" not in invalid_keys:
        problems.add(("planner",), "with no planner and no `intents`, there is nothing to run")


def _check_roles(file: TaskFile, problems: Problems) -> None:
    roles = [DEFAULT_ROLE, *file.roles]
    unknown = ((index, i.role) for index, i in enumerate(file.intents) if i.role and i.role not in roles)
    for index, role in islice(unknown, _MOST_REPORTED):
        problems.add(("intents", index, "role"), f"unknown role {role!r}. {suggest(role, roles, 'roles')}")
    readers = ["planner", "workers", *file.roles]
    for index, entry in enumerate(file.context):
        for name in entry.to or ():
            if name not in readers:
                problems.add(("context", index, "to"), f"unknown reader {name!r}. {suggest(name, readers, 'choices')}")


def _check_dependencies(intents: Sequence[IntentSection], problems: Problems) -> None:
    named: dict[str, int] = {}
    for index, intent in enumerate(intents):
        if intent.name and named.setdefault(intent.name, index) != index:
            problems.add(("intents", index, "name"), f"{intent.name!r} already names intents[{named[intent.name]}]")
    unknown = ((index, name) for index, intent in enumerate(intents) for name in intent.depends_on if name not in named)
    for index, name in islice(unknown, _MOST_REPORTED):
        advice = suggest(name, islice(named, 5000), "names")
        problems.add(("intents", index, "depends_on"), f"no intent has the name {name!r}. {advice}")
    for index, intent in enumerate(intents):
        if intent.each_result_of:
            _check_step(index, intent.each_result_of, intents, named, problems)
    try:
        TopologicalSorter({name: prerequisites(intents[index]) for name, index in named.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        shown = " -> ".join(cycle[:20]) + (" -> ..." if len(cycle) > 20 else "")
        problems.add(("intents", named[cycle[0]], "depends_on"), f"circular dependency: {shown}")


def prerequisites(intent: IntentSection) -> list[str]:
    return [*intent.depends_on, *filter(None, [intent.each_result_of])]


def _check_step(
    index: int, source: str, intents: Sequence[IntentSection], named: dict[str, int], problems: Problems
) -> None:
    if source not in named:
        advice = suggest(source, islice(named, 5000), "names")
        problems.add(("intents", index, "each_result_of"), f"no intent has the name {source!r}. {advice}")
    elif not intents[named[source]].has_rows:
        advice = "Name a `for_each`, or use `depends_on` for its result"
        problems.add(("intents", index, "each_result_of"), f"{source!r} has no rows. {advice}")
    for name in intents[index].depends_on:
        if name in named and intents[named[name]].is_group:
            advice = "Remove it, or depend on one intent that sums them up"
            problems.add(
                ("intents", index, "depends_on"), f"each row would be shown all the rows of {name!r}. {advice}"
            )
