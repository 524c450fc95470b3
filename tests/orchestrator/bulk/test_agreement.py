"""The statistics behind `cheaper` and `compare`, on simulated rows."""

import random

import pytest

from orchestrator.bulk.agreement import CONFIDENCE, Cutoff, Draw, cutoff, interval

ROWS, TRIALS = 400, 300


def table(differing):
    """Whether each row agrees, the surest first."""
    return [rank not in differing for rank in range(ROWS)]


def kept(agrees, seed, agreement=0.95):
    draws = [Draw(rank, agrees[rank]) for rank in random.Random(seed).sample(range(ROWS), ROWS)]
    keep, is_final = cutoff(draws, ROWS, ROWS, agreement)
    assert is_final
    return keep


@pytest.mark.parametrize(
    "differing",
    [range(0, ROWS, 19)[:21], range(21), range(0, ROWS, 10), range(150, ROWS, 3), range(ROWS)],
    ids=["one too many", "wrong where surest", "no ranking", "a good ranking", "never right"],
)
def test_the_promise_is_broken_no_more_often_than_stated(differing):
    agrees = table(differing)
    broken = sum(agrees[: kept(agrees, seed)].count(False) > 0.05 * ROWS for seed in range(TRIALS))
    assert broken <= (1 - CONFIDENCE) * TRIALS


def test_a_good_ranking_keeps_most_of_what_could_be_kept():
    agrees = table(range(300, ROWS, 2))  # 340 could be
    assert min(kept(agrees, seed) for seed in range(20)) >= 300


def test_a_model_that_always_agrees_keeps_every_row_after_a_small_sample():
    draws = [Draw(rank, True) for rank in random.Random(0).sample(range(100_000), 150)]
    assert cutoff(draws, 100_000, 100_000, 0.95) == Cutoff(100_000, is_final=True)
    assert not cutoff(draws[:20], 100_000, 100_000, 0.95).is_final


def test_with_no_sample_only_the_rows_that_may_differ_are_kept():
    assert cutoff([], 1000, 1000, 0.9) == Cutoff(100, is_final=False)
    assert cutoff([], 0, 1000, 0.9) == Cutoff(0, is_final=True)


@pytest.mark.parametrize(
    ("agreed", "rows", "ends"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (20, 20, (0.8389, 1))]
)
def test_an_interval_is_wilsons(agreed, rows, ends):
    assert interval(agreed, rows) == pytest.approx(ends, abs=1e-4)
