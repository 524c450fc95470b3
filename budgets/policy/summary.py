"""How much of a table's results one call of a summary takes."""

from __future__ import annotations

from budgets.amounts import Amount
from budgets.policy import tuning
from budgets.policy.holds import affordable_input
from budgets.policy.last_call import Worst


def summary_room(
    worst: Worst, window: int | None, output: int, own: int, files: int, cap: Amount, left: Amount, *, has_tools: bool
) -> int:
    """Bytes, each held as a token. `own` and `files` are those of its prompt, and `cap` is its intent's budget."""
    most, calls = window or tuning.SUMMARY_UNKNOWN_WINDOW, 1
    if has_tools:  # it needs room for their results, and money for a write-back
        most, calls = int(most * tuning.FILES_SHARE_OF_WINDOW), 2
    # Smaller parts let a task spend what it has left, but they outlast a top-up, so they have a floor.
    for_task = max(affordable_input(worst, output, calls, left, most), own + tuning.SUMMARY_SMALL_PART)
    room = min(affordable_input(worst, output, calls, cap, most), for_task) - own
    return max(room - min(files, room // 2), tuning.SUMMARY_LEAST_PART)


def for_one_part(left: Amount) -> Amount:
    """A part is sized for half of what the task has left, so that the last one can be held too."""
    return left // 2
