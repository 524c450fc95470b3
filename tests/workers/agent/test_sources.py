import trio

from budgets.prompt import Contribution, compile_prompt
from workers.agent.sources import resolve_sources


async def slow(scope):
    await trio.sleep(4)
    return f"about {scope}"


async def test_sources_are_awaited_together_and_each_is_called_once(autojump_clock):
    calls = []
    parts = [
        Contribution("async", source=slow),
        Contribution("wrapped", source=lambda scope: slow(scope.upper())),
        Contribution("sync", source=lambda scope: calls.append(scope) or "at once"),
        Contribution("plain", "text"),
    ]
    resolved = await resolve_sources(parts, "tea")
    assert trio.current_time() == 4
    assert compile_prompt(parts, estimator=len, resolved=resolved).text == "about tea\n\nabout TEA\n\nat once\n\ntext"
    assert calls == ["tea"]


async def test_a_source_that_fails_or_stalls_costs_only_its_own_contribution(autojump_clock):
    async def broken(scope):
        raise OSError("refused")

    parts = [
        Contribution("broken", source=broken, fallback="stale"),
        Contribution("stalled", source=lambda scope: trio.sleep_forever()),
        Contribution("fine", source=slow),
    ]
    prompt = compile_prompt(parts, estimator=len, resolved=await resolve_sources(parts, "tea", timeout=5))
    assert prompt.text == "stale\n\nabout tea"
    assert any(note.subject == "stalled" and "no answer within 5 s" in note.detail for note in prompt.diagnostics)
