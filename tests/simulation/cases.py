"""The random cases that the simulation runs."""

from dataclasses import dataclass

from hypothesis import strategies as st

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


def _seldom(values):
    return st.integers(0, 2).flatmap(lambda choice: values if choice == 2 else st.none())


def _outages(latency):
    """They begin within the first few calls, and last from a moment to many times as long as the work."""
    one = st.tuples(st.integers(0, 12), st.sampled_from([0.3, 4, 40]), st.sampled_from(OUTAGES))
    spans = one.map(lambda drawn: (drawn[0] * latency, drawn[0] * latency + drawn[1], drawn[2]))
    return st.lists(spans, min_size=1, max_size=2).map(tuple)


@st.composite
def cases(draw):
    caps = {
        "tokens": draw(st.integers(28_000, 130_000) | st.none()),
        "turns": draw(_seldom(st.integers(5, 40))),
        "usd": draw(_seldom(st.integers(15, 60).map(lambda cents: cents / 100))),
        "seconds": draw(st.sampled_from([None] * 8 + [4, 12])),
    }
    intent_caps = draw(
        _seldom(
            st.fixed_dictionaries({"tokens": st.integers(4_000, 25_000)})
            | st.fixed_dictionaries({"turns": st.integers(1, 5)})
            | st.fixed_dictionaries({"usd": st.integers(3, 12).map(lambda cents: cents / 100)})
        )
    )
    pooled = draw(st.integers(0, 5)) == 5
    latency = draw(st.sampled_from([0.001, 0.05] if pooled else [0.001, 0.1, 1.0]))
    large_documents = draw(st.integers(0, 5)) == 5
    outages = draw(_seldom(_outages(latency))) or ()
    fallbacks = st.builds(
        Fallback,
        price_factor=st.sampled_from([0.2, 1, 2]),
        window=st.sampled_from([128_000, 16_000]),
        counting=st.booleans(),
        outages=st.just(()) | _outages(latency),
    )
    return Case(
        seed=draw(st.integers(0, 2**32)),
        caps={name: cap for name, cap in caps.items() if cap},
        intent_caps=intent_caps or {},
        hopeful=draw(st.booleans()),
        pools=tuple(draw(st.lists(st.integers(50_000, 160_000), min_size=1, max_size=2))) if pooled else (),
        tasks=draw(st.integers(1, 3)) if pooled else 1,
        intents=draw(st.sampled_from([12, 8, 4, 2, 1])),
        documents_each=draw(st.sampled_from([2, 1] if large_documents else [4, 8, 2, 1])),
        seeded=draw(st.booleans()),
        concurrency=draw(st.sampled_from([16, 4, 2, 1])),
        latency=latency,
        padding=draw(st.sampled_from([0, 0, 150, 1500])),
        output_cap=draw(st.sampled_from([300, 1024, 4096])),
        window=draw(st.sampled_from([128_000, 128_000, 12_000])),
        takes_notes=draw(st.booleans()),
        counting=draw(st.booleans()),
        fault_rate=draw(st.sampled_from([0, 0, 0.05, 0.3])),
        crashes=tuple(draw(_seldom(st.lists(st.integers(1, 40), min_size=1, max_size=3))) or ()),
        top_up=draw(st.booleans()),
        large_documents=large_documents,
        reasoning=draw(st.sampled_from([0, 0, 0, 100, 2500])),
        attached=draw(st.integers(0, 3)) == 3,
        outside_agent=draw(st.integers(0, 4)) == 4,
        rate=draw(st.sampled_from([None] * 5 + [(10, 2), (1, 5)])),
        stated_rate=draw(st.sampled_from([None] * 7 + [120])),
        outages=outages,
        patience=draw(st.sampled_from([600, 600, 10])),
        fallback=draw(st.none() | fallbacks if outages else _seldom(st.none() | fallbacks)),
        stop_after=draw(st.sampled_from([None] * 9 + [0.5, 2.5, 6.5])),
    )
