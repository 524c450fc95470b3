import math

import pytest

from tests.workers.models.canned import KEY, ask, chat, http, model_at, responses, said, serving, sse
from workers.models.base import ModelError
from workers.models.connect import connect
from workers.models.logprobs import asking_for_logprobs, probability, read_logprobs

TOKENS = [{"token": "h", "logprob": -0.5}, {"token": "i", "logprob": -0.25}]


def with_tokens(provider):
    if provider == "openai-responses":
        return responses(said("hi", content=[{"type": "output_text", "text": "hi", "logprobs": TOKENS}]))
    stream = chat({"content": "h"}, {"content": "i"})
    for event, token in zip(stream[1:], TOKENS, strict=False):
        event["choices"][0]["logprobs"] = {"content": [token]}
    return stream


@pytest.mark.parametrize("provider", ["openai", "openai-responses"])
async def test_logprobs_are_read_and_no_longer_asked_for_once_refused(provider):
    answer, refusal = sse(with_tokens(provider)), http({"error": {"message": "Logprobs is not enabled."}}, 400)
    async with (
        serving(answer, refusal, answer) as server,
        connect(asking_for_logprobs(model_at(server.url, provider)), {"KEY": KEY}, print) as client,
    ):
        assert list((await client.send(ask())).logprobs) == [("h", -0.5), ("i", -0.25)]
        with pytest.raises(ModelError) as raised:
            await client.send(ask())
        await client.send(ask())
    assert (raised.value.kind, raised.value.billed) == ("transient", False)
    assert ["logprobs" in str(each.body) for each in server.received] == [True, True, False]


@pytest.mark.parametrize("figure", [None, "-1", math.nan, -(10**400)], ids=["null", "text", "nan", "huge"])
def test_a_token_with_no_usable_figure_makes_its_reply_the_least_sure(figure):
    assert probability(read_logprobs([*TOKENS, {"token": "!", "logprob": figure}])) == 0
