"""What becomes of an intent's dependents when another intent continues it."""

from unittest.mock import Mock

import pytest

from planner.board import Board, Intent


def add(board, description="Work.", **keys):
    number = len(board.intents) + 1
    board.add([intent := Intent(number, f"t-{number}", description, "worker", **keys)])
    return intent


def run(board, intent, status):
    assert intent in board.ready()
    board.start(intent)
    board.end(intent, status, None, f"{intent.label} is {status}")


@pytest.fixture
def board():
    """i1 has failed, and has blocked i2 and through it i3."""
    board = Board(Mock())
    first, _, _ = add(board), add(board, depends_on=(1,)), add(board, depends_on=(2,))
    run(board, first, "failed")
    assert statuses(board) == ["blocked", "blocked"]
    return board


def statuses(board):
    return [intent.status for intent in board.intents[1:3]]


@pytest.mark.parametrize("second_try_continues", [1, 4])
def test_dependents_run_once_a_retry_succeeds_and_are_shown_it(board, second_try_continues):
    run(board, add(board, continues=1), "failed")
    assert statuses(board) == ["blocked", "blocked"]
    run(board, retry := add(board, continues=second_try_continues), "done")
    assert retry in board.inputs(board.intents[1])
    run(board, board.intents[1], "done")
    assert board.ready() == [board.intents[2]]


def test_a_retry_that_was_split_must_succeed_in_every_part(board):
    first, second = (add(board, continues=1, files=(name,)) for name in "ab")
    run(board, first, "done")
    assert statuses(board) == ["blocked", "blocked"]
    run(board, second, "done")
    assert statuses(board) == ["queued", "queued"]


def test_what_another_failure_blocks_stays_blocked(board):
    run(board, add(board), "failed")
    both = add(board, depends_on=(1, 4))
    run(board, add(board, continues=1, depends_on=(1,)), "done")
    assert statuses(board) == ["queued", "queued"] and both.status == "blocked"


def test_a_resume_opens_the_dependents_and_does_not_buy_the_failed_work_again(board):
    retry = Intent(4, "t-4", "Again.", "worker", continues=1, status="done")
    resumed = Board(Mock())
    resumed.restore([*board.intents, retry], ())
    resumed.reopen([resumed.intents[0]])
    assert resumed.ready() == [resumed.intents[1]] and resumed.intents[0].status == "failed"
