"""Expands the task file's `intents` into the intents that are queued at the start."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from budgets.errors import ConfigError
from budgets.ledger import DEFAULT_ROLE
from orchestrator.task.attached import file_groups
from orchestrator.task.files import GuessedEncodings
from orchestrator.task.items import Item, ItemReader, item_json, items_taken
from orchestrator.task.load import Task
from orchestrator.task.problems import Problems
from orchestrator.task.sampling import random_order
from orchestrator.task.schema import MAX_INTENTS
from orchestrator.task.steps import read_steps
from orchestrator.task.tables.cell_formats import FormatChanges
from orchestrator.task.tables.table import MAX_TABLE_BYTES, too_many_intents
from planner.board import Intent

MAX_DEPENDENCIES = 1_000_000


class SkippedItem(NamedTuple):
    """A row or a file of a `for_each` that gets no intent."""

    seed: int
    position: int  # among all the items of that `for_each`, from 1
    item: str | None  # JSON
    reason: str


@dataclass
class ItemReport:
    """What was learned in reading a task's items, beside their seeds."""

    skipped: list[SkippedItem] = field(default_factory=list)
    columns: dict[int, dict[str, str]] = field(default_factory=dict)  # of each table, by the index of its intent
    formats: dict[int, dict[str, FormatChanges]] = field(default_factory=dict)  # of their cells
    tables: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def expand_intents(task: Task, task_id: str) -> tuple[list[Intent], ItemReport]:
    """Makes one intent for each plain entry, for each item of a `for_each`, and for each group of a `split`."""
    intents, report = task.file.intents, ItemReport(warnings=list(task.warnings))
    if (task.limit or task.sample) and not any(intent.for_each or intent.split for intent in intents):
        takes = "--sample takes some items" if task.sample else "--limit takes the first items"
        raise ConfigError(f"{takes} of a `for_each` or a `split`, and this task has neither.")
    items = _read_items(task, report)
    groups = [_file_groups(task, index, report) for index in range(len(intents))]
    numbers: dict[str | None, range] = {}
    first = 1
    for intent, its_items, its_groups in zip(intents, items, groups, strict=True):
        numbers[intent.name] = range(first, first := first + len(its_items) * len(its_groups))
    for step in read_steps(task, report.columns):  # its intents come later, so what depends on it starts from the rows
        numbers[step.entry.name] = numbers[intents[step.earlier[-1]].name]
    # A summary may come on top of the largest table.
    if first - sum(not intent.is_group for intent in intents) > MAX_INTENTS + 1:
        raise ConfigError(f"{task.where('intents')}: {too_many_intents()}")
    seeds: list[Intent] = []
    dependencies = 0
    for index, intent in enumerate(intents):
        depends_on = tuple(sorted({number for name in set(intent.depends_on) for number in numbers[name]}))
        dependencies += len(depends_on) * len(items[index]) * len(groups[index])
        if dependencies > MAX_DEPENDENCIES:
            excess = f"more than {MAX_DEPENDENCIES:,} dependencies in all. Put one intent between the two groups"
            raise ConfigError(f"{task.where('intents', index, 'depends_on')}: {excess}")
        role = intent.role or DEFAULT_ROLE
        pairs = ((item, files) for files in groups[index] for item in items[index])
        for position, (item, files) in enumerate(pairs, 1):
            name = f"{intent.name}[{position}]" if intent.name and (intent.for_each or intent.split) else intent.name
            number = len(seeds) + 1
            seed = Intent(number, f"{task_id}-{number}", item.description, role, name, intent.priority, depends_on)
            seed.item_json, seed.seed, seed.files = item.as_json, index, tuple(dict.fromkeys(item.files + files))
            seed.check = intent.check
            seeds.append(seed)
    return seeds, report


def _read_items(task: Task, report: ItemReport) -> list[list[Item]]:
    """Returns the items to run for each of the file's intents. A plain intent is one item."""
    problems, guesses, warnings = Problems(task.source), GuessedEncodings(), dict[str, None]()
    taken: list[list[Item]] = []
    count = size = 0
    for index, intent in enumerate(task.file.intents):
        taken.append([])
        if intent.each_result_of:
            continue
        reader = ItemReader(task, intent, warnings.setdefault, guesses) if intent.for_each else None
        try:
            for position, item in enumerate(reader.items() if reader else [Item(None, intent.description)], 1):
                if item.skipped:
                    report.skipped.append(SkippedItem(index, position, item.as_json, item.skipped))
                    continue
                count, size = count + bool(reader), size + len(item.description)
                if count > MAX_INTENTS or size > MAX_TABLE_BYTES:
                    raise too_many_intents()
                taken[-1].append(item)
        except ConfigError as error:
            problems.add(("intents", index, "for_each") if intent.for_each else ("intents", index), str(error))
            if count > MAX_INTENTS or size > MAX_TABLE_BYTES:
                break
        if reader and reader.paths:
            report.columns[index], report.formats[index] = reader.columns, reader.formats
            report.tables += reader.paths
    problems.raise_any()
    report.warnings += [*warnings, *guesses.warnings()]
    return taken


def _file_groups(task: Task, index: int, report: ItemReport) -> list[tuple[str, ...]]:
    with task.at("intents", index, "files"):
        groups = file_groups(task, task.file.intents[index])
    most, why = items_taken(task)
    order = random_order(len(groups)) if task.sample else range(len(groups))
    if left := sorted(order[most or len(groups) :]):
        report.skipped += (SkippedItem(index, n + 1, item_json(groups[n]), why) for n in left)
        counts = f"{len(left):,} of {len(groups):,} groups of files"
        report.warnings.append(f"{task.where('intents', index)}: skipped {counts}: {why}.")
    return [groups[n] for n in sorted(order[:most])]
