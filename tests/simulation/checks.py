"""What the simulation checks, and how often each check must have had something to judge."""

from enum import Enum


class _Checks(Enum):
    """Each is what it means to fail it, and the least runs in 100 cases: about half of what a long run gives."""

    def __init__(self, failure, least_runs):
        self.failure, self.least_runs = failure, least_runs


class Check(_Checks):
    WELL_FORMED = "a request was malformed", 50
    WINDOW = "a request overflowed the declared window", 40
    TASK_CAP = "a task's cap was passed", 40
    INTENT_CAP = "an intent's cap was passed", 15
    POOL_CAP = "a pool's cap was passed", 5
    DEADLINE = "the deadline was passed", 5
    HOLDS = "a hold was too low", 50
    ROWS_COVER_BILL = "the rows fall short of the bill", 50
    ROWS_ARE_BILL = "the rows are not the bill", 30
    RESULT_IS_ROWS = "the result's spend is not that of the rows", 50
    CLOSED = "a hold, a lease or an intent is still open", 50
    REFUSAL = "a task was refused after it had spent", 0  # only a fault gives it anything to judge
    ANSWER = "there is no answer", 50
    NOT_FAILED = "the task failed", 50
    ON_BOARD = "what was paid for is not on the board", 40
    IN_ANSWER = "what was paid for is not in the answer", 40
    LOSS_ADMITTED = "the answer leaves out what is on the board, and does not say so", 40
    ONE_WRAP_UP = "there was more than one wrap-up", 15
    WRAP_UP_LAST = "work went on after the wrap-up", 10
    WRAP_UP_MADE = "the wrap-up was skipped", 10
    STOP_HEEDED = "work went on after a stop", 2
    AFFORDABLE = "the task stopped while it could afford a worker", 4
    ONE_PROBE = "two probes were out at once", 2
    RATE_LIMIT = "`rate_limit` was passed", 2
    NO_BLAME = "an intent failed for its endpoint's trouble", 4
    WAITED_OUT = "an outage was not waited out", 2


class TableCheck(_Checks):
    WELL_FORMED = "a request was malformed", 50
    TASK_CAP = "the bill could have passed a task's cap", 35
    POOL_CAP = "the bill could have passed a pool's cap", 15
    INTENT_CAP = "a row's cap was passed", 15
    ROWS_COVER_BILL = "the rows fall short of the bill", 50
    ROWS_ARE_BILL = "the rows are not the bill", 30
    POOL_IS_ROWS = "a pool's balance is not that of its rows", 15
    RESULT_IS_ROWS = "the result's spend is not that of the rows", 45
    SHARES = "the costs of a table's rows do not sum to the bill", 45
    OWN_RESULT = "a row has another's result", 45
    BOUGHT_ONCE = "a request was bought twice", 20
    PAID_IS_DONE = "a result that was paid for was not kept", 20
    PROVED = "a cheap model's result is done with no proof", 15
    RANKED = "a cheap model's result has no confidence", 15
    ALL_DONE = "rows are undone for no reason", 2
    COLLECTED = "a batch was left unread", 20
    OUTLIVES = "a batch did not outlive its process", 5
    STRANGERS = "someone else's batch was cancelled", 2
    CLOSED = "a row is still running", 45


class Broken(AssertionError):
    """A check failed."""

    def __init__(self, check, detail):
        super().__init__(f"{check.failure}{f': {detail}' if detail else ''}")
        self.check = check


def too_seldom(checks, runs, cases):
    """The checks that ran too seldom in so many cases to have proved anything."""
    return [check for check in checks if runs[check] < check.least_runs * cases // 100]
