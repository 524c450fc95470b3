"""Expands the `files` and `split` of the task file's intents."""

from __future__ import annotations

import glob
import os

from budgets.errors import ConfigError
from orchestrator.task.files import find_files
from orchestrator.task.load import Task
from orchestrator.task.schema import MAX_INTENTS, IntentSection
from workers.agent.attachments import MOST_FILES, split_files
from workers.tools.excerpts import FileExcerpt


def file_groups(task: Task, intent: IntentSection) -> list[tuple[str, ...]]:
    """The files of each intent that one of the file's becomes. With no `files`, that is one empty group."""
    paths = dict.fromkeys(path for pattern in intent.files for path in _matches(task, pattern))
    groups = split_files(list(paths), intent.split)
    if len(groups[0]) > MOST_FILES:
        raise ConfigError(
            f"one intent would get {len(groups[0]):,} files, and the most is {MOST_FILES:,}. "
            "Divide them among several with `split`, such as `split: 10`"
        )
    return groups


def _matches(task: Task, pattern: str) -> list[str]:
    if "${item" in pattern:
        raise ConfigError("${item} is replaced only in a description. For an intent for each file, write `split: 1`")
    excerpt = FileExcerpt.of(pattern, task.workspace)
    if excerpt.problem:
        raise ConfigError(excerpt.problem)
    if os.path.isdir(task.workspace / (pattern := excerpt.path)):
        pattern = f"{glob.escape(pattern.rstrip('/'))}/**"
    return excerpt.of_each(find_files(task.workspace, pattern, most=MAX_INTENTS, task_file=task.path))
