"""A prompt that does not fit, whether the server says so clearly, oddly or not at all."""

import pytest

from tests.workers.models.canned import ask, chat, fragment, http, sse, talking
from workers.models.base import Dialect, ModelError
from workers.models.failures import classify
from workers.models.messages import Message

PAGE = "the term of this agreement renews every year " * 300  # 2,400 words


@pytest.mark.parametrize(
    "words",
    [
        "Context size has been exceeded.",
        "prompt too long; exceeded max context length by 1200 tokens",
        "The number of tokens to keep from the initial prompt is greater than the context length",
        "Trying to keep the first 9000 tokens when context the overflows.",
        "The total length of all messages is too long.",
        "Please reduce the length of the messages or completion.",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens",
        "Range of input length should be [1, 30720]",
        "Your request exceeded model token limit: 8192",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
    ],
)
def test_an_overflow_is_known_by_its_meaning(words):
    failure = classify(400, {}, f'{{"error": "{words}"}}'.encode(), Dialect())
    assert (failure.kind, failure.billed) == ("overflow", False)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (429, "Too many tokens, please wait before trying again."),
        (400, "max_tokens: 200000 is greater than the maximum allowed number of output tokens"),
        (400, "Invalid 'tools': array too long."),
        (400, "The prompt was filtered, as it exceeds the safety threshold."),
        (500, "context deadline exceeded"),
    ],
)
def test_other_excesses_are_not_overflows(status, words):
    assert classify(status, {}, f'{{"error": "{words}"}}'.encode(), Dialect()).kind != "overflow"


def turn(input_tokens, call_id="a", cached=0):
    usage = {"prompt_tokens": input_tokens, "completion_tokens": 20, "cached_tokens": cached}
    return sse(chat(fragment("{}", "read_file", id=call_id), usage=usage))


async def second_turn(answer, result=PAGE, **settings):
    async with talking("openai", turn(3000), answer, **settings) as (client, _):
        first = await client.send(ask())
        try:
            return await client.send(ask(first.message, Message("tool", result, call_id="a")))
        except ModelError as error:
            return error


@pytest.mark.parametrize(
    ("words", "window", "kind"),
    [
        ("La saisie compte 4500 jetons, pour 4096 au plus.", 100_000, "overflow"),
        ("Bad Request", None, "overflow"),
        ("Bad Request", 100_000, "rejected"),
        ("Unsupported parameter: temperature", None, "rejected"),
    ],
)
async def test_a_rejection_in_unknown_words_is_judged_by_size(words, window, kind):
    assert (await second_turn(http({"error": words}, 400), context_window=window)).kind == kind


async def test_a_reply_to_a_history_that_was_silently_cut_is_paid_for_and_not_used(capsys):
    error = await second_turn(turn(3900, "b"))
    assert (error.kind, error.billed, error.usage.input_tokens) == ("overflow", True, 3900)
    assert "drops part of a long prompt" in capsys.readouterr().out


async def test_a_first_prompt_that_was_silently_cut_is_noticed():
    async with talking("ollama", turn(4096)) as (client, _):
        with pytest.raises(ModelError, match="read only 4,096 tokens"):
            await client.send(ask(Message("user", PAGE * 3)))


@pytest.mark.parametrize(
    ("result", "reported", "cached"),
    [(PAGE, 5500, 0), (" " * 50_000, 3400, 0), ("=" * 50_000, 3800, 0), (PAGE, 3000, 2500)],
    ids=["whole", "blank", "ruled", "counted-without-its-cache"],
)
async def test_a_history_that_may_be_whole_is_believed(result, reported, cached):
    assert (await second_turn(turn(reported, "b", cached), result)).usage.input_tokens == reported
