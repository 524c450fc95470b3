"""`orchestrate check`"""

from __future__ import annotations

import sys
from contextlib import redirect_stdout

from orchestrator.cli.flags import TaskFileArgument, TaskFileFlags, with_flag_groups
from orchestrator.cli.output import DatabaseOption, JsonOption, print_json, print_lines


@with_flag_groups
def check_command(
    task_file: TaskFileArgument, task: TaskFileFlags, as_json: JsonOption = False, database: DatabaseOption = None
) -> None:
    """Check a task and forecast its cost, with no model call."""
    import trio

    from orchestrator.views.check.checkup import check_task
    from orchestrator.views.check.record import record_of
    from orchestrator.views.check.text import check_lines

    sys.dont_write_bytecode = True  # the task's Python tools are imported
    with redirect_stdout(sys.stderr):
        record = record_of(trio.run(check_task, task_file, task.options(database=database)))
    if as_json:
        print_json(record)
    else:
        print_lines(*check_lines(record))
