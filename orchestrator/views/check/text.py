"""A checkup's record in words."""

from __future__ import annotations

import json
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator

from budgets.amounts import DIMENSIONS, format_usd, to_nanousd
from orchestrator.text.terminal import one_line
from orchestrator.text.wording import counted, why_held_back
from workers.models.messages import Json

WIDTH = 100
DIGEST_CHARS = 12
SAMPLE_CHARS = 2000  # of each message


def check_lines(record: Json, verbose: bool = False) -> list[str]:
    lines = _section("The task can run. No model was called.", _forecast(record))
    advice = [f"{kind}: {message}" for kind in ("warning", "suggestion") for message in record[f"{kind}s"]]
    lines += [*advice, ""] if advice else []
    for table in record["prices"]:
        lines += _section(f"Prices: {one_line(table['intent'])}, {counted(table['rows'], 'row')}", _prices(table))
    if record["sample"]:
        lines += _sample(record["sample"])
    if not verbose:
        return [*lines, "--verbose adds the plans and the budget. --live tries the models, for a few cents."]
    for plan in record["plans"]:
        lines += _section(f"Plan: {plan['name']}", _plan(plan))
    return [*lines, *_section("Budget", _budget(record)), f"Plan digest: {record['plan_digest'][:DIGEST_CHARS]}"]


def live_lines(live: Json) -> list[str]:
    lines = []
    for model in live["models"]:
        title = f"{model['provider']}:{model['name']}, over {model['wire']} ({', '.join(model['roles'])})"
        lines += _section(one_line(title, 300), _observations(model["checks"]))
    lines += [f"warning: {one_line(message, 600)}" for message in live["warnings"]]
    spent, cap = _amounts(live["spent"] | {"seconds": None}), _amounts(live["cap"])
    lines.append(f"Spent {spent}, under a cap of {cap}.")
    grades = Counter(check["grade"] for model in live["models"] for check in model["checks"])
    counts = ", ".join(f"{count} {grade}" for grade, count in grades.items())
    verdict = "passed" if live["passed"] else "FAILED"
    return [*lines, f"The live check {verdict}: {counts}. Task {live['task_id']}, orchestrate {live['version']}."]


def _observations(checks: list[Json]) -> Iterator[tuple[str, str]]:
    for check in checks:
        yield check["subject"], f"{check['grade']}: {one_line(check['seen'], 600)}"
        if check["advice"]:
            yield check["subject"], check["advice"]


def _section(title: str, entries: Iterable[tuple[str, str]]) -> list[str]:
    lines, previous = [title], ""
    for label, text in entries:
        start = f"  {'' if label == previous else label:<11}"
        lines.append(
            textwrap.fill(text, WIDTH, initial_indent=start, subsequent_indent=" " * 15, break_on_hyphens=False)
        )
        previous = label
    return [*lines, ""]


def _plan(plan: Json) -> Iterator[tuple[str, str]]:
    model, prompt, agent = plan["model"], plan["prompt"], plan["agent"]
    window = f"window {model['context_window']:,}" if model["context_window"] else "window unknown"
    yield "model", f"{model['provider']}:{model['name']}, over {model['wire']}"
    most, first = model["max_output_tokens"], plan["first_output_cap"] or model["max_output_tokens"]
    output_cap = "" if agent else f", output cap {first:,}"
    if first < most:
        output_cap += f" under this budget ({most:,} for a reply that needs it, if there is room)"
    yield "model", f"{window}{output_cap}{'' if model['priced'] else ', price unknown'}"
    if plan["fallbacks"]:
        yield "model", f"falls back to {', then '.join(plan['fallbacks'])}"
    for tool in plan["tools"]:
        effects = f"; effects: {', '.join(tool['effects'])}" if tool["effects"] else ""
        needs = f"; needs: {', '.join(tool['preconditions'])}" if tool["preconditions"] else ""
        yield "tools", f"{tool['name']} ({tool['tokens']:,} tokens){effects}{needs}"
    if agent:
        yield "agent", f"{one_line(agent['name'])}, with its own tools and system prompt"
        yield "rounds", f"at most {agent['max_turns']:,}" if agent["max_turns"] else "as many as the budget pays for"
    else:
        if not plan["tools"]:
            yield "tools", "none"
        yield "response", "text" if plan["response_format"] is None else "JSON, held to the output schema"
        yield "rounds", f"at most {plan['max_turns']:,} in a conversation"
        yield "stages", ", ".join(plan["stages"])
        yield "granted", ", ".join(plan["effects"])
    ceiling = "no ceiling" if prompt["limit"] is None else f"ceiling {prompt['limit']:,}"
    yield "prompt", f"{prompt['tokens']:,} tokens, {ceiling}"
    for region in prompt["regions"]:
        cached = f", cached for {region['cache_seconds']} s" if region["cache_seconds"] else ""
        yield "prompt", f"{region['layer']} ({region['tokens']:,} tokens{cached}): {', '.join(region['contributions'])}"
    for fate in ("degraded", "dropped"):
        yield from ((fate, f"{one_line(id)}: {why}") for id, why in prompt[fate].items())
    yield "estimator", plan["estimator"]
    yield "digest", plan["digest"][:DIGEST_CHARS]


def _sample(sample: Json) -> list[str]:
    """Lines are kept as they are, behind a bar, so that an item's text cannot pass for a part of the report."""
    schema = json.dumps(sample["output_schema"], ensure_ascii=False) if sample["output_schema"] else ""
    lines = [f"Sample: {sample['intent']} as the model will see it (about {sample['tokens']:,} tokens)"]
    for label, text in (("system", sample["system"]), ("schema", schema), ("user", sample["user"])):
        if (left_out := len(text) - SAMPLE_CHARS) > 0:
            half = SAMPLE_CHARS // 2
            text = f"{text[:half]}\n[{left_out:,} characters, which --json has]\n{text[-half:]}"
        lines += [f"  {'' if index else label:<11}| {line}".rstrip() for index, line in enumerate(text.splitlines())]
    return [*lines, ""]


def _budget(record: Json) -> Iterator[tuple[str, str]]:
    budget = record["budget"]
    for name in ("task", "intent"):
        level = budget[name]
        given = {each: origin for each, origin in level["from"].items() if origin}
        for each, origin in given.items():
            yield name, f"{f'no cap on {each}' if level[each] is None else _figure(each, level[each])}, from {origin}"
        if not given:
            yield name, "no cap"
    for name, caps in budget["roles"].items():
        yield "roles", f"{name}: {_amounts(caps) or 'no cap'}"
    if pool := budget["pool"]:
        yield "pool", f"{pool['name']}: {f'{left} left' if (left := _amounts(pool['left'])) else 'no cap'}"
    yield "reserve", _amounts({name: kept for name, kept in record["reserve"].items() if kept}) or "none"
    yield "smallest", f"the smallest workable budget is {_amounts(record['smallest_budget'])}"
    yield "smallest", "(an estimate, which assumes that the provider can count tokens)"


def _forecast(record: Json) -> Iterator[tuple[str, str]]:
    yield from _costs(record)
    seeded, workers = record["seeded_intents"], record["workers"]
    yield "workers", f"{workers['at_first']} of {workers['wanted']} start at once"
    if refusal := workers["held_back"]:
        yield "workers", f"no more, since {why_held_back(refusal)}"
        yield "workers", "more start if the first cost less. `budget.estimate` says what one is likely to cost"
    yield "intents", f"{seeded:,} seeded" if seeded else "none seeded: the planner makes them"
    if skipped := record["skipped_items"]:
        yield "intents", f"{counted(skipped, 'item')} skipped"
    if reused := record["reused_intents"]:
        saved = {name: value for name, value in record["saved"].items() if value and name != "turns"}
        yield "intents", f"{reused:,} reused, which saves {_amounts(saved) or 'nothing'}; {seeded - reused:,} to buy"
    names = (f"{plan['model']['provider']}:{plan['model']['name']}" for plan in record["plans"])
    yield "models", ", ".join(dict.fromkeys(names))
    for plan in record["plans"]:
        if dropped := plan["prompt"]["dropped"]:
            yield "left out", f"of the prompt for {plan['name']}: {one_line(', '.join(dropped), 200)}"


def _costs(record: Json) -> Iterator[tuple[str, str]]:
    forecast, reused = record["forecast"], record["reused_intents"]
    ceiling = {name: most for name, most in forecast["ceiling"].items() if most}
    yield "ceiling", _amounts(ceiling) or "none: nothing limits what this task can spend"
    yield "minimum", f"about {_amounts(forecast['minimum'])} to finish, if no intent took a second call"
    if not (runs := forecast["earlier_runs"]):
        yield "cost", "no earlier runs of this plan, so no range can be given"
        return
    if cost := forecast["cost"]:
        yield "cost", f"{_range(cost)} for all the work"
    if each := forecast["per_intent"]:
        yield "cost", f"{_range(each)} for one intent"
        to_buy = record["seeded_intents"] - reused
        yield "buys", _bought(forecast["intents_bought"], to_buy, "left to buy" if reused else "seeded")
    yield "history", f"{counted(runs, 'earlier run')} of this plan"


def _prices(table: Json) -> Iterator[tuple[str, str]]:
    pack, cheaper = f"`pack: {table['pack']}`", table["cheaper"]
    ways = {
        "plain": "a call for each row",
        "dedupe": f"{counted(table['rows'] - table['different_rows'], 'repeat')} not bought again",
        "pack": f"with {pack}",
        "batch": "with `batch: true`",
        "both": f"with {pack} and `batch: true`",
    }
    prices = {name: f"{_figure('usd', usd)}, {ways[name]}" for name, usd in table["usd"].items()}
    prices["cheaper"] = "name a model with a price under `cheaper` to see what it could save"
    if cheaper:
        ends = f"{_figure('usd', cheaper['low'])} if {cheaper['model']} always agrees"
        prices["cheaper"] = f"{ends}, and {_figure('usd', cheaper['high'])} if it never does"
    for name, text in prices.items():
        yield name, f"{text} (this task)" if name == table["as_written"] else text
    yield "basis", f"estimates, for {counted(table['output_tokens_a_row'], 'token')} of output a row and no reasoning"
    yield "basis", "`orchestrate compare` measures the price and the quality of a pack or a model"


def _bought(bought: Json | None, seeded: int, which: str) -> str:
    if bought is None:
        return "every intent, as far as caps on tokens, turns and dollars go"
    low, high = bought["low"], bought["high"]
    count = f"about {low:,}" if low == high else f"{low:,} to {high:,}"
    verdict = "enough for" if low >= seeded else "too few for" if high < seeded else "perhaps too few for"
    return f"{count} intents: {verdict} the {seeded:,} {which}" if seeded else f"{count} intents"


def _figure(name: str, value: float) -> str:
    if name == "usd":
        return format_usd(to_nanousd(value))
    return f"{value:,.10g} {name.removesuffix('s') if value == 1 else name}"


def _amounts(values: Json) -> str:
    return ", ".join(_figure(name, values[name]) for name in DIMENSIONS if values.get(name) is not None)


def _range(span: Json) -> str:
    low, high = span["low"], span["high"]
    if low == high:
        return f"about {_amounts(low)}"
    ends = ((_figure(name, low[name]), _figure(name, high[name])) for name in low if low[name] is not None)
    return ", ".join(last if first == last else f"{first.split()[0]} to {last}" for first, last in ends)
