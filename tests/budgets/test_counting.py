from dataclasses import astuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from budgets.counting import Lines, TokenCounter, by_characters
from budgets.prompt import compile_options


def test_characters_are_rounded_up_to_tokens():
    assert [by_characters(4)("x" * length) for length in (0, 1, 4, 5)] == [0, 1, 1, 2]


def test_without_a_window_there_is_counting_and_no_lines():
    counter = TokenCounter(len)
    assert (counter.count("abc"), counter.lines, counter.ceiling) == (3, None, None)


def test_a_share_sets_the_prompt_line():
    assert TokenCounter(len, 8000, 0.25, max_output_tokens=1000).lines == Lines(2000, 2500, 2500, 1000)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(1, 2_000_000), st.none() | st.floats(0.001, 1), st.integers(1, 200_000))
def test_the_lines_add_up_to_the_window(window, share, output):
    lines = TokenCounter(len, window, share, output).lines
    assert sum(astuple(lines)) == window
    assert min(astuple(lines)) >= 0
    assert lines.output <= output


@pytest.mark.parametrize(
    ("window", "share", "limit"), [(None, None, None), (8000, None, None), (8000, 0.25, 2000), (100, 0.29, 29)]
)
def test_only_a_window_and_a_share_together_give_a_ceiling(window, share, limit):
    options = compile_options(context_window=window, prompt_share=share, chars_per_token=2)
    assert options["limit"] == limit
    assert options["estimator"]("abcdef") == 3


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"prompt_share": 0.5}, "context_window"),
        ({"context_window": 0}, "context_window"),
        ({"context_window": 100, "prompt_share": 25}, "prompt_share"),
        ({"context_window": 100, "prompt_share": float("nan")}, "prompt_share"),
        ({"chars_per_token": 0}, "chars_per_token"),
        ({"chars_per_token": 4, "estimator": len}, "not both"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, named):
    with pytest.raises(ValueError, match=named):
        compile_options(**options)
