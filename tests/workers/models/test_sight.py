import pytest

from tests.workers.models.canned import resolve


@pytest.mark.parametrize(
    ("name", "high", "low", "unsaid"),
    [
        ("claude-sonnet-5-5", 4784, 4784, 4784),
        ("us.anthropic.claude-opus-4-7", 4784, 4784, 4784),
        ("anthropic/claude-sonnet-4.6", 1568, 1568, 1568),
        ("claude-sonnet-4-20250514", 1568, 1568, 1568),
        ("gpt-5.6", 3001, 3001, 36001),
        ("gpt-5.4-mini", 3001, 12001, 12001),
        ("gpt-4o-2024-08-06", 1445, 1445, 1445),
        ("gpt-4o-mini", 48169, 48169, 48169),
        ("gemini-3.8-flash", 2240, 2240, 2240),
    ],
)
def test_each_family_has_its_bound_for_a_picture(name, high, low, unsaid):
    sight = resolve({"provider": "vllm", "name": name}).sight
    assert [sight.most_tokens(detail) for detail in ("high", "low", None)] == [high, low, unsaid]
    assert sight.most_tokens("original") == sight.most_tokens("auto") == unsaid


@pytest.mark.parametrize("name", ["gpt-4.1-mini", "gpt-4o-audio-preview", "deepseek-flash", "claude-2.1", "llava"])
def test_another_model_is_sent_no_picture_unless_the_task_gives_its_bound(name):
    assert resolve({"provider": "vllm", "name": name}).picture_tokens is None
    assert resolve({"provider": "vllm", "name": name, "image_tokens": 900}).picture_tokens == 900


def test_the_lower_bound_needs_a_protocol_that_can_ask_for_it():
    at = {"name": "gpt-5.6", "base_url": "http://127.0.0.1:1"}
    assert resolve({"provider": "openai-responses", **at}).picture_tokens == 3001
    assert resolve({"provider": "anthropic", **at}).picture_tokens == 36001
