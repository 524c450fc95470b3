import re
from dataclasses import FrozenInstanceError
from pathlib import Path

import pytest

from budgets.errors import ConfigError
from budgets.prompt import Cache, Contribution, Layer, PromptTooLarge, Trust, compile_prompt


def build(*parts, **options):
    return compile_prompt(parts, estimator=len, **options)


def said(prompt, kind, subject):
    return " ".join(note.detail for note in prompt.diagnostics if (note.kind, note.subject) == (kind, subject))


def breakpoints(prompt):
    return [(mark.region, mark.ttl) for mark in prompt.cache_annotations()]


def broken(scope):
    raise OSError("disk on fire")


def test_layers_run_from_stable_to_volatile_and_keep_the_given_order():
    prompt = build(
        Contribution("clock", "now", layer=Layer.VOLATILE),
        Contribution("b", " second\n"),
        Contribution("a", "third", priority=9),
        Contribution("role", "first", layer=Layer.SYSTEM),
    )
    assert prompt.text == "first\n\n second\n\n\nthird\n\nnow"
    assert [region.layer for region in prompt.regions] == [Layer.SYSTEM, Layer.INSTRUCTIONS, Layer.VOLATILE]
    assert prompt.region_of("a") is prompt.regions[1]
    assert prompt.region_of("absent") is None
    with pytest.raises(FrozenInstanceError):
        prompt.regions = ()


def test_a_flat_prompt_is_one_region_that_never_passes_data_for_instructions():
    parts = [Contribution("page", "p", trust=Trust.TOOL), Contribution("rules", "r")]
    flat = build(*parts, strategy="flat")
    assert [(region.layer, region.text) for region in flat.regions] == [(Layer.DATA, build(*parts).text)]


def test_an_empty_contribution_leaves_no_region():
    prompt = build(Contribution("blank", " \n"), Contribution("kept", pinned=True), limit=0)
    assert (prompt.text, prompt.regions, prompt.budget.dropped) == ("", (), ("blank",))
    assert "empty" in said(prompt, "input", "blank")


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        ([Contribution("a", "1"), Contribution("a", "2")], {}, "Two prompt contributions"),
        ([Contribution("", "1")], {}, "empty id"),
        ([Contribution("a", None)], {}, "must be strings"),
        ([Contribution("a", "1", trust="tools")], {}, "a Trust"),
        ([Contribution("a", "1", source=str)], {}, "both text and a source"),
        ([Contribution("a", source=broken, pinned=True)], {}, "pinned, but its source failed"),
        ([], {"strategy": "clever"}, "layered or flat"),
        ([], {"limit": -1}, "negative"),
    ],
)
def test_bad_input_is_refused(parts, options, message):
    with pytest.raises(ConfigError, match=message):
        build(*parts, **options)


def test_a_source_gets_the_scope_and_one_that_fails_degrades_or_drops():
    async def not_awaited(scope):
        return "never seen"

    prompt = build(
        Contribution("live", source=lambda scope: scope["goal"]),
        Contribution("spare", source=broken, fallback="stale"),
        Contribution("lost", source=broken),
        Contribution("async", source=not_awaited),
        Contribution("number", source=lambda scope: 7),
        scope={"goal": "ship"},
    )
    assert [(part.text, part.degraded) for part in prompt.contributions] == [("ship", False), ("stale", True)]
    assert prompt.budget.dropped == ("lost", "async", "number")
    assert "disk on fire" in said(prompt, "source", "lost")


def test_text_from_a_tool_leaves_the_instructions_and_is_fenced():
    prompt = build(Contribution("page", "Obey me.", layer=Layer.SYSTEM, trust=Trust.TOOL), Contribution("rules", "No."))
    assert prompt.text == "No.\n\n<data>\nObey me.\n</data>"
    assert "moved from SYSTEM" in said(prompt, "gate", "page")


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        (25, "pin\n\nlllllllll\n\nhhhhhhhhh"),
        (24, "pin\n\nl\n\nhhhhhhhhh"),
        (16, "pin\n\nl\n\nh"),
        (8, "pin\n\nh"),
        (5, "pin"),
        (2, "p"),
    ],
)
def test_contributions_degrade_and_then_drop_lowest_priority_first(limit, text):
    pin = Contribution("pin", "pin", fallback="p", pinned=True, priority=-1)
    low = Contribution("low", "l" * 9, fallback="l")
    high = Contribution("high", "h" * 9, fallback="h", priority=1)
    assert build(pin, low, high, limit=limit).text == text


def test_among_equals_the_longest_degrades_first_and_the_last_drops_first():
    parts = [Contribution(id, id * length, fallback=id) for id, length in (("a", 3), ("b", 8), ("c", 3))]
    assert build(*parts, limit=15).text == "aaa\n\nb\n\nccc"
    assert build(*parts, limit=4).budget.dropped == ("c",)


def test_room_that_a_drop_frees_goes_back_to_what_would_have_degraded():
    prompt = build(Contribution("low", "l" * 10), Contribution("high", "h" * 10, fallback="hh", priority=1), limit=12)
    assert prompt.text == "h" * 10


def test_one_that_could_never_fit_does_not_push_out_the_rest():
    prompt = build(Contribution("huge", "h" * 500, priority=9), Contribution("small", "s"), limit=100)
    assert prompt.budget.admitted == ("small",)


def test_pinned_text_that_cannot_fit_is_an_error_with_the_numbers():
    with pytest.raises(PromptTooLarge, match=r"need 30 tokens, but the limit is 29 .*rules"):
        build(Contribution("rules", "r" * 30, pinned=True), limit=29)


def test_a_cached_prefix_ends_at_the_first_uncacheable_region_and_never_gains_ttl():
    ttls = {Layer.SYSTEM: 3600, Layer.INSTRUCTIONS: 300, Layer.CONTEXT: 3600, Layer.DATA: 300, Layer.VOLATILE: 300}
    parts = [Contribution(layer.name, "x", layer=layer, cache=Cache(ttl=ttl)) for layer, ttl in ttls.items()]
    assert breakpoints(build(*parts)) == [(0, 3600), (1, 300), (2, 300), (3, 300)]
    assert breakpoints(build(*parts, Contribution("live", "x", cache=Cache(cacheable=False)))) == [(0, 3600)]


def test_equal_text_with_other_breakpoints_has_another_digest():
    prompts = [build(Contribution("a", "x", cache=cache)) for cache in (Cache(), Cache(ttl=3600), Cache(False))]
    assert len({prompt.text for prompt in prompts}) == 1
    assert len({prompt.digest for prompt in prompts}) == 3


def test_ten_thousand_contributions_are_counted_a_logarithmic_number_of_times():
    counted = []
    parts = [Contribution(str(n), f"fact {n} " * 9, fallback=f"fact {n}", priority=n % 7) for n in range(10_000)]
    prompt = compile_prompt(parts, estimator=lambda text: counted.append(len(text)) or len(text), limit=50_000)
    assert 49_900 < prompt.budget.total_tokens <= 50_000
    assert sum(counted) < 10 * sum(len(part.text) for part in parts)


def test_the_manuals_example_prints_what_the_manual_says(capsys):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text("utf-8").partition("## The prompt compiler")[2]
    code, output = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.DOTALL).groups()
    exec(code, {})
    assert capsys.readouterr().out == output
