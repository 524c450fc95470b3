"""The random cases that the simulation runs. Each is a function of its number."""

import random
from dataclasses import dataclass, replace

FAULTS = (429, 500, 502, "drop", "no-usage", "bad-arguments")
OUTAGES = (429, 500, 502, 503, "unreachable", "drop", "quota")


@dataclass(frozen=True)
class Fallback:
    """A second model, with a denser tokenizer."""

    price_factor: float
    window: int
    counting: bool
    outages: tuple


@dataclass(frozen=True)
class Case:
    seed: int
    caps: dict  # of each task
    intent_caps: dict
    hopeful: bool  # the first estimate is far too low, so more workers start than can finish
    pools: tuple  # token caps, from the inside out; the tasks draw on the first
    tasks: int
    intents: int
    documents_each: int
    seeded: bool
    concurrency: int
    latency: float
    padding: int  # words added to a reply, at most
    output_cap: int
    window: int
    takes_notes: bool
    counting: bool
    fault_rate: float
    crashes: tuple  # for each life of the first task, the commit at which it dies
    top_up: bool
    large_documents: bool = False  # of about 10,000 tokens
    reasoning: int = 0  # tokens before a reply, at most
    attached: bool = False  # the seeded intents name their files
    outside_agent: bool = False  # whose sub-agents call at once
    rate: tuple | None = None  # what the first model allows: requests a second, and at once
    stated_rate: int | None = None  # the task's `rate_limit`, in requests a minute
    outages: tuple = ()  # of the first model: (start, end, fault)
    patience: int = 600
    fallback: Fallback | None = None
    stop_after: float | None = None  # seconds, when `orchestrate stop` is given


def numbered(number):
    """Every third case is calm: only its caps and its window stand in the way of the work."""
    rng = random.Random(number)
    case = _calm(number, rng)
    return _troubled(case, rng) if number % 3 else case


def _seldom(rng, value, otherwise=None):
    return value if rng.random() < 1 / 3 else otherwise


def _calm(number, rng):
    caps = {
        "tokens": rng.choice([rng.randint(28_000, 60_000), rng.randint(28_000, 130_000), None]),
        "turns": _seldom(rng, rng.randint(5, 40)),
        "usd": _seldom(rng, rng.randint(15, 60) / 100),
    }
    intent_caps = [
        {"tokens": rng.randint(4_000, 25_000)},
        {"turns": rng.randint(1, 5)},
        {"usd": rng.randint(3, 12) / 100},
    ]
    pooled, large_documents = rng.random() < 1 / 8, rng.random() < 1 / 6
    return Case(
        seed=number,
        caps={name: cap for name, cap in caps.items() if cap},
        intent_caps=_seldom(rng, rng.choice(intent_caps), {}),
        hopeful=rng.random() < 0.5,
        pools=tuple(rng.randint(50_000, 160_000) for _ in range(rng.randint(1, 2))) if pooled else (),
        tasks=rng.randint(1, 3) if pooled else 1,
        intents=rng.choice([12, 8, 4, 2, 1]),
        documents_each=rng.choice([2, 1] if large_documents else [4, 8, 2, 1]),
        seeded=rng.random() < 0.5,
        concurrency=rng.choice([16, 4, 2, 1]),
        latency=rng.choice([0.001, 0.05] if pooled else [0.001, 0.1, 1.0]),
        padding=0,
        output_cap=rng.choice([300, 1024, 4096]),
        window=rng.choice([128_000, 128_000, 12_000]),
        takes_notes=rng.random() < 0.5,
        counting=rng.random() < 0.5,
        fault_rate=0,
        crashes=(),
        top_up=rng.random() < 1 / 3,
        large_documents=large_documents,
        attached=rng.random() < 1 / 4,
        outside_agent=rng.random() < 1 / 5,
    )


def _troubled(case, rng):
    outages = _seldom(rng, _outages(rng, case.latency), ())
    fallback = Fallback(
        price_factor=rng.choice([0.2, 1, 2]),
        window=rng.choice([128_000, 16_000]),
        counting=rng.random() < 0.5,
        outages=rng.choice([(), _outages(rng, case.latency)]),
    )
    return replace(
        case,
        caps=case.caps | rng.choice([{}] * 6 + [{"seconds": 4}, {"seconds": 12}]),
        padding=rng.choice([0, 0, 150, 1500]),
        reasoning=rng.choice([0, 0, 0, 100, 2500]),
        fault_rate=rng.choice([0, 0, 0.05, 0.3]),
        crashes=_seldom(rng, tuple(rng.randint(1, 40) for _ in range(rng.randint(1, 3))), ()),
        rate=rng.choice([None] * 5 + [(10, 2), (1, 5)]),
        stated_rate=rng.choice([None] * 4 + [120]),
        outages=outages,
        patience=rng.choice([600, 600, 10]),
        fallback=fallback if rng.random() < (1 / 2 if outages else 1 / 6) else None,
        stop_after=rng.choice([None] * 9 + [0.5, 2.5, 6.5]),
    )


def _outages(rng, latency):
    """They begin within the first few calls, and last from a moment to many times as long as the work."""
    starts = [rng.randint(0, 12) * latency for _ in range(rng.randint(1, 2))]
    return tuple((start, start + rng.choice([0.3, 4, 40]), rng.choice(OUTAGES)) for start in starts)
