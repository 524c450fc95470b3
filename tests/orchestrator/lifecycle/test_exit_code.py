"""Exit code 4 is for a failure of the task file's own work, and never for work that the budget left undone."""

import pytest

from budgets import Budget
from orchestrator.cli.flags import OutputFlags
from orchestrator.cli.foreground import exit_code
from orchestrator.result import Result, Spent, with_board
from planner.board import Intent

FAILED = {"status": "failed", "seed": 0}


@pytest.mark.parametrize(
    ("intents", "plain", "with_flag"),
    [
        ([FAILED, {"status": "done", "seed": 0}], 4, 4),
        ([FAILED, {"status": "done", "continues": 1}], 0, 0),
        ([FAILED, {"status": "failed", "continues": 1}], 4, 4),
        ([FAILED, {"status": "dropped", "continues": 1}], 4, 4),
        ([FAILED, {"status": "failed", "continues": 1}, {"status": "done", "continues": 2}], 0, 0),
        ([{"status": "failed"}], 0, 4),
        ([{"status": "partial", "seed": 0}, {"status": "blocked", "seed": 1, "depends_on": (1,)}], 0, 0),
    ],
)
@pytest.mark.parametrize("status", ["completed", "wrapped_up"])
def test_which_intents_fail_the_command(status, intents, plain, with_flag):
    board = [Intent(number, f"t-{number}", "Work.", "worker", **keys) for number, keys in enumerate(intents, 1)]
    result = with_board(Result("t", status, "finished", "", Spent(0, 0, 0, 0), Budget()), board, [], [])
    codes = [exit_code(result, OutputFlags(False, False, False, None, False, flag)) for flag in (False, True)]
    assert codes == [plain, with_flag]
