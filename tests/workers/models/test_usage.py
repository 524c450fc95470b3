import pytest

from budgets.amounts import Usage
from tests.workers.models.canned import anthropic, ask, chat, chunk, responses, said, sse, talking, text_block


async def usage_of(provider, stream):
    async with talking(provider, sse(stream)) as (client, _):
        return (await client.send(ask())).usage


def counts(prompt=100, completion=20, details=None, reasoning=None, **more):
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "prompt_tokens_details": details,
        "completion_tokens_details": {"reasoning_tokens": reasoning},
        **more,
    }


CHAT = {
    "openai": (counts(details={"cached_tokens": 60, "cache_write_tokens": 30}, reasoning=5), Usage(100, 20, 60, 30, 5)),
    "gemini": (counts(total_tokens=170), Usage(100, 70, 0, 0, 50)),
    "xai": (counts(reasoning=8, total_tokens=128), Usage(100, 28, 0, 0, 8)),
    "xai without a total": (counts(reasoning=50), Usage(100, 70, 0, 0, 50)),
    "deepseek": (counts(prompt_cache_hit_tokens=64, prompt_cache_miss_tokens=36), Usage(100, 20, 64)),
    "ollama": ({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}, Usage(100, 20)),
    "vllm": (counts(100, None, {"created_cache_tokens": 16}, total_tokens=120), Usage(100, 20, 0, 16)),
    "litellm": (
        counts(
            details={"cached_tokens": 60, "cache_creation_tokens": 30},
            cache_read_input_tokens=60,
            cache_creation_input_tokens=30,
        ),
        Usage(100, 20, 60, 30),
    ),
    "overlapping buckets": (counts(details={"cached_tokens": 90, "cache_write_tokens": 90}), Usage(100, 20, 10, 90)),
    "floats, and a cost in unknown units": (counts(100.0, 20.0, cost=7), Usage(100, 20)),
}
NONSENSE = [
    {},
    counts(-1),
    counts(completion=-20),
    counts(0, 0),
    counts(0),
    counts(completion=0),
    counts(completion=None),
    counts(10**12),
    counts(10**400),
    counts("many"),
    counts(True),
    counts(1.5),
    counts(float("nan")),
    counts(details={"cached_tokens": -1}),
    "100",
]


@pytest.mark.parametrize("server", CHAT)
async def test_each_chat_dialect_gives_usage_one_meaning(server):
    raw, expected = CHAT[server]
    assert await usage_of("openai", chat({"content": "hi"}, usage=raw)) == expected


@pytest.mark.parametrize("raw", NONSENSE, ids=range(len(NONSENSE)))
async def test_usage_that_cannot_be_true_is_no_usage(raw):
    assert await usage_of("openai", chat({"content": "hi"}, usage=raw)) is None


async def test_running_totals_are_not_added_up():
    stream = [chunk({"content": "a"}, usage=counts(completion=n)) for n in (5, 12)]
    assert await usage_of("gemini", [*stream, chunk({}, "stop", usage=counts()), "[DONE]"]) == Usage(100, 20)


async def test_llamacpp_reports_its_cache_in_timings():
    stream = [chunk({"content": "a"}, "stop"), chunk(usage=counts(), timings={"cache_n": 70}), "[DONE]"]
    assert await usage_of("llamacpp", stream) == Usage(100, 20, 70)


@pytest.mark.parametrize(
    ("more", "cost"),
    [
        ({"cost": 0.1 + 0.2}, 300_000_000),
        ({"cost": 0.001, "cost_details": {"upstream_inference_cost": 0.02}}, 1_000_000),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, 21_000_000),
        ({"cost": 0.001, "is_byok": True}, None),
        ({"cost": -1}, None),
        ({}, None),
    ],
)
async def test_openrouter_states_the_cost(more, cost):
    assert await usage_of("openrouter", chat({"content": "hi"}, usage=counts(**more))) == Usage(
        100, 20, cost_nanousd=cost
    )


async def test_responses_usage():
    raw = {
        "input_tokens": 100,
        "output_tokens": 20,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "output_tokens_details": {"reasoning_tokens": 5},
    }
    assert await usage_of("openai-responses", responses(said("hi"), usage=raw)) == Usage(100, 20, 60, 30, 5)
    assert await usage_of("openai-responses", responses(said("hi"), usage={"input_tokens": 100})) is None


@pytest.mark.parametrize(
    ("final", "expected"),
    [
        ({"output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5}}, Usage(100, 20, 60, 30, 5)),
        ({"output_tokens": 20, "input_tokens": 15, "cache_read_input_tokens": None}, Usage(105, 20, 60, 30)),
        ({"output_tokens": 20, "input_tokens": 0, "cache_read_input_tokens": 0}, Usage(100, 20, 60, 30)),
        ({"output_tokens": 20, "input_tokens": 0, "cache_read_input_tokens": 70}, Usage(100, 20, 70, 30)),
        (
            {
                "output_tokens": 20,
                "iterations": [
                    {"type": "message", "input_tokens": 10, "output_tokens": 20},
                    {"type": "compaction", "input_tokens": 500, "output_tokens": 50},
                ],
            },
            Usage(600, 70, 60, 30),
        ),
        ({}, None),
        ({"output_tokens": -3}, None),
    ],
)
async def test_anthropic_input_gains_its_cache_and_deltas_replace_the_start(final, expected):
    start = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 1}
    assert await usage_of("anthropic", anthropic(text_block("hi"), usage=start, final=final)) == expected


async def reply_with(*stream):
    async with talking("openai", sse(stream)) as (client, _):
        return await client.send(ask())


async def test_groqs_usage_and_mistrals_cache_count_are_read():
    reply = await reply_with(chunk({"content": "hi"}, "stop", x_groq={"usage": counts() | {"num_cached_tokens": 64}}))
    assert (reply.usage.amount.tokens, reply.usage.cache_read_tokens) == (120, 64)


async def test_more_cached_tokens_than_input_are_clamped_and_bound_nothing():
    reply = await reply_with(*chat({"content": "hi"}, usage=counts(details={"cached_tokens": 680})))
    assert (reply.usage.input_tokens, reply.usage.cache_read_tokens, reply.input_is_sound) == (100, 100, False)


async def test_usage_of_zero_is_kept_as_it_was_reported():
    reply = await reply_with(*chat({"content": "hi"}, usage=counts(0, 0)))
    assert (reply.usage, reply.raw_usage) == (None, counts(0, 0))
