"""Each row of the table: which trials it takes, and whether its target is met."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from benchmarks.gateway import overhead
from benchmarks.trial import PRODUCT_COMMAND, Contender, timed
from benchmarks.workload import Case

PRODUCT = Contender("orchestrate", durable=True)
FLOOR = Contender("bare loop", "on_sockets.py")
PEERS = {"pydantic-ai": "on_pydantic_ai.py", "OpenAI Agents SDK": "on_openai_agents.py", "LangGraph": "on_langgraph.py"}

CAP = 200_000
TINY = Case(documents=5, workers=1)
BUSY = Case(documents=640, workers=64)
SMALLER, LARGER = Case(documents=1000, workers=256), Case(documents=10_000, workers=256)
CROWDED = Case(documents=10_000, workers=1000, latency=1)
CAPPED = Case(documents=400, workers=64, jitter=0.5, cap=CAP)
SLOW = replace(CAPPED, latency=2)
SURVEY = Case(documents=400, workers=8)
# Each row's name and workload, and for each of its figures the cap in dollars, the workers and the target.
YIELDS = (
    ("Yield of $0.25 and $0.60, 1 worker", SURVEY, [(0.25, 1, 0.6), (0.6, 1, 0.85)]),
    ("Yield of $0.25 and $0.60, 8 workers", SURVEY, [(0.25, 8, 0.6), (0.6, 8, 0.85)]),
    ("The same, with no counting endpoint", replace(SURVEY, counting=False), [(0.25, 8, 0.6), (0.6, 8, 0.8)]),
    (
        "Yield with a reasoning model: $1 and 8 workers, $2 and 32",
        replace(SURVEY, reasoning_tokens=800),
        [(1, 8, 0.75), (2, 32, 0.82)],
    ),
)
SIDE_BY_SIDE = 4  # capped trials that run at once, as they mostly wait and no CPU figure is taken from them


class Row(NamedTuple):
    measure: str
    ours: str
    others: str = ""
    target: str = ""
    met: bool | None = None  # None if there is no target, or no peer to compare with


class Bench:
    """Runs each trial once, however many rows use it."""

    def __init__(self, arena, peers_python, runs):
        self.arena, self.runs = arena, runs
        scripts = PEERS if peers_python else {}
        self.plain = [Contender(name, script, python=peers_python) for name, script in scripts.items()]
        self.durable = [replace(peer, durable=True) for peer in self.plain]
        self.peers = self.plain + self.durable
        self.everyone = [PRODUCT, FLOOR, *self.peers]
        self.trials = {}

    def warm_up(self):
        """Compiles each contender's modules, and reads them from the disk."""
        for contender in (PRODUCT, *self.durable):
            self.arena.run(contender, TINY)

    def repeat(self, contenders, *cases, runs=None):
        """In turns, so that a slow spell of the machine falls on all alike."""
        new = [(contender, case) for contender in contenders for case in cases if (contender, case) not in self.trials]
        rounds = [[self._run(*pair) for pair in new] for _ in range(runs or self.runs)]
        self.trials.update(zip(new, zip(*rounds, strict=True), strict=True))

    def once_each(self, pairs):
        new = [pair for pair in pairs if pair not in self.trials]
        with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
            self.trials.update(pool.map(lambda pair: (pair, [self._run(*pair)]), new))
        return [self.trials[pair][0] for pair in pairs]

    def median(self, contender, case, figure):
        return median(getattr(trial, figure) for trial in self.trials[contender, case])

    def milliseconds_a_call(self, contender, case):
        """Each run's CPU for one call, less that of the tiny run just before it, so that starting up is not counted."""
        pairs = zip(self.trials[contender, TINY], self.trials[contender, case], strict=True)
        return [1000 * (trial.cpu - tiny.cpu) / (trial.calls - tiny.calls) for tiny, trial in pairs]

    def _run(self, contender, case):
        trial = self.arena.run(contender, case)
        about = f"{contender}, {case.documents} documents, {case.workers} workers"
        print(f"{about}: {trial.calls} calls, {trial.wall:.1f} s, {trial.cpu:.2f} s of CPU", file=sys.stderr)
        return trial


def span(values, form):
    """The least and the most, as `1.2 to 3.4`."""
    values = sorted(values)
    return " to ".join(dict.fromkeys(format(value, form) for value in values[:1] + values[-1:]))


def call(bench):
    bench.repeat(bench.everyone, TINY, BUSY)
    each = {contender: median(bench.milliseconds_a_call(contender, BUSY)) for contender in bench.everyone}
    ours, others, met = f"{each[PRODUCT]:.2f} ms", f"bare loop {each[FLOOR]:.2f} ms", None
    if bench.peers:
        plain, durable = ([each[peer] for peer in peers] for peers in (bench.plain, bench.durable))
        times = min(durable) / each[PRODUCT]
        ours, met = f"{ours}, 1/{times:.1f} of the best durable peer", times >= 4
        others = f"{span(plain, '.1f')} ms; durable {span(durable, '.1f')} ms; {others}"
    yield Row("CPU for each model call, 64 workers", ours, others, "at most 1/4 of the best durable peer", met)


def start(bench):
    bench.repeat(bench.everyone, TINY)
    cpu, theirs = bench.median(PRODUCT, TINY, "cpu"), [bench.median(peer, TINY, "cpu") for peer in bench.peers]
    ours, others, met = f"{cpu:.2f} s", "", None
    if theirs:
        ours += f", {cpu / min(theirs):.2f} of the best peer"
        others, met = f"{span(theirs, '.2f')} s", cpu <= min(theirs) / 2
    yield Row("CPU of a whole tiny run", ours, others, "at most 1/2 of the best peer", met)
    wall = median(timed([*PRODUCT_COMMAND, "--help"], bench.arena.folder)[0].wall for _ in range(3 * bench.runs))
    yield Row("Wall time of `--help`", f"{wall:.2f} s", "", "under 0.2 s", wall < 0.2)


def memory(bench):
    bench.repeat([PRODUCT, *bench.peers], BUSY)
    ours, *theirs = (bench.median(contender, BUSY, "mebibytes") for contender in [PRODUCT, *bench.peers])
    others, met = (f"{span(theirs, '.0f')} MiB", ours < min(theirs)) if theirs else ("", None)
    yield Row("Peak memory, 64 workers", f"{ours:.0f} MiB", others, "below every peer", met)


def scale(bench):
    bench.repeat([PRODUCT], TINY, SMALLER)
    bench.repeat([PRODUCT], LARGER, runs=1)  # long enough to even out by itself
    cpu, database, peak = (
        bench.median(PRODUCT, LARGER, figure) / bench.median(PRODUCT, SMALLER, figure)
        for figure in ("cpu", "database_mebibytes", "mebibytes")
    )
    idle, smaller, larger = (bench.median(PRODUCT, case, "cpu") for case in (TINY, SMALLER, LARGER))
    net = (larger - idle) / (smaller - idle)
    yield Row(
        "Ten times the work (2,000 intents against 200, 256 workers)",
        f"CPU {cpu:.1f}x ({net:.1f}x without start-up), database {database:.1f}x, memory {peak:.2f}x",
        target="CPU and database at most 11x, memory at most 1.5x",
        met=cpu <= 11 and database <= 11 and peak <= 1.5,
    )


def crowd(bench):
    bench.repeat([PRODUCT, FLOOR], CROWDED, runs=1)

    def pace(contender):
        calls, seconds, cpu, provider_cpu, in_flight = (
            bench.median(contender, CROWDED, figure)
            for figure in ("calls", "busy_seconds", "cpu", "provider_cpu", "in_flight")
        )
        load = f"{cpu / seconds:.0%} of a core and the provider {provider_cpu / seconds:.0%}"
        return calls / seconds, f"{calls / seconds:.0f} calls a second, {in_flight:,.0f} at once, using {load}"

    (rate, ours), (floor_rate, floors) = pace(PRODUCT), pace(FLOOR)
    yield Row(
        "1,000 workers at once, 1 s calls",
        f"{rate / floor_rate:.0%}: {ours}",
        f"bare loop {floors}",
        "at least 80% of the bare loop's throughput",
        rate >= 0.8 * floor_rate,
    )


def cap(bench):
    case, count = replace(CAPPED, latency=3), len(bench.plain)
    pairs = [(peer, replace(case, must_answer=must)) for must in (False, True) for peer in bench.plain]
    # The wall time's trial is as slow as this one, so they wait together.
    ours, _, *theirs = bench.once_each([(PRODUCT, case), (PRODUCT, SLOW), *pairs])

    def bills(trials):
        answers = sum(trial.answered for trial in trials)
        return f"{span((trial.tokens / CAP for trial in trials), '.2f')} ({answers} of {len(trials)} answered)"

    yield Row(
        "Bill over cap, 64 workers, 3 s calls",
        f"{ours.tokens / CAP:.2f}, with {'an' if ours.answered else 'no'} answer",
        f"{bills(theirs[:count])}; made to answer, {bills(theirs[count:])}" if theirs else "",
        "at most 1.0, with an answer",
        ours.tokens <= CAP and ours.answered,
    )


def documents(bench):
    counts = (1, 8, 64)

    def within_cap(trials):
        kept = [trial.codes for trial in trials if trial.tokens <= CAP]
        return span(kept, "d") + f" ({len(kept)} of {len(trials)} within the cap)" if kept else "none within the cap"

    for takes_notes in (False, True):
        cases = [replace(CAPPED, workers=workers, takes_notes=takes_notes) for workers in counts]
        ours = bench.once_each([(PRODUCT, case) for case in cases])
        bought, others = [trial.codes if trial.tokens <= CAP else 0 for trial in ours], []
        for case in cases if bench.plain and not takes_notes else ():
            theirs = bench.once_each([(peer, replace(case, must_answer=True)) for peer in bench.plain])
            others.append(f"at {case.workers}: {within_cap(theirs)}")
        yield Row(
            "The same, with a model that takes notes" if takes_notes else "Documents bought by 200,000 tokens",
            f"{', '.join(map(str, bought))} at 1, 8, 64 workers",
            "; ".join(others),
            "at least 60 at any concurrency",
            min(bought) >= 60,
        )


def files(bench):
    for tools in (True, False):
        cases = [replace(CAPPED, workers=workers, attached=True, tools=tools) for workers in (1, 8, 64)]
        bought = [trial.codes * (trial.tokens <= CAP) for trial in bench.once_each([(PRODUCT, case) for case in cases])]
        measure = f"Documents bought by 200,000 tokens, with `files`{'' if tools else ' and `tools: none`'}"
        yield Row(measure, f"{', '.join(map(str, bought))} at 1, 8, 64 workers", "", "at least 200", min(bought) >= 200)


def yields(bench):
    for measure, base, targets in YIELDS:
        cases = [replace(base, usd=usd, workers=workers, jitter=0.5) for usd, workers, _ in targets]
        ours = [_yield(bench, PRODUCT, case)[0] for case in cases]
        others = [_peers_yield(bench, case) for case in cases if bench.plain and base.counting]
        least = [target for _, _, target in targets]
        yield Row(
            measure,
            ", ".join(f"{share:.0%}" for share in ours),
            "; ".join(others),
            f"at least {', '.join(f'{target:.0%}' for target in least)}",
            all(share >= target for share, target in zip(ours, least, strict=True)),
        )


def _yield(bench, contender, case):
    """What the cap bought over what as much money buys this contender with no cap; and its bill over the cap."""
    uncapped = replace(case, usd=None, workers=64, jitter=0, counting=True)
    [free] = bench.once_each([(contender, uncapped)])
    if contender.script:  # the peers count tokens, so they get as many as the money bought them with no cap
        case = replace(case, cap=round(case.usd * free.tokens / free.usd), must_answer=True)
    [capped] = bench.once_each([(contender, case)])
    within = capped.usd <= case.usd
    return within * capped.codes / (case.usd * free.codes / free.usd), capped.usd / case.usd


def _peers_yield(bench, case):
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        figures = list(pool.map(lambda peer: _yield(bench, peer, case), bench.plain))
    if within := [share for share, bill in figures if bill <= 1]:
        return f"{span(within, '.0%')} ({len(within)} of {len(figures)} within the cap)"
    return f"billed {span((bill for _, bill in figures), '.2f')} of the cap"


def wrapped(bench):
    if not bench.plain:
        return
    case = replace(CAPPED, latency=3)
    trials = bench.once_each([(replace(peer, under_exec=on), case) for on in (True, False) for peer in bench.plain])
    under_exec, alone = trials[: len(bench.plain)], trials[len(bench.plain) :]

    def bills(trials):
        answers, codes = sum(trial.codes > 0 for trial in trials), span((trial.codes for trial in trials), "d")
        bill = span((trial.tokens / CAP for trial in trials), ".2f")
        return f"{bill} ({answers} of {len(trials)} answered{f', with {codes} documents' if answers else ''})"

    yield Row(
        "Bill over cap of the peers' own scripts under `exec`, 64 workers",
        bills(under_exec),
        f"with their own caps, {bills(alone)}",
        "at most 1.0, with an answer",
        all(trial.tokens <= CAP and trial.codes for trial in under_exec),
    )


def gateway(bench):
    runs = [[overhead(bench.arena.folder, bare) for bare in (False, True)] for _ in range(min(bench.runs, 3))]
    for measure, field in (
        ("Time that the gateway adds to the first byte", "first_byte"),
        ("CPU of the gateway for a 50 kB call", "cpu"),
    ):
        ours, floor = ([getattr(run, field) for run in side] for side in zip(*runs, strict=True))
        shown = [f"{median(figures):.1f} ms ({span(figures, '.1f')})" for figures in (ours, floor)]
        target, most = ("at most 3 times the bare relay's", 3 * median(floor)) if field == "cpu" else ("under 5 ms", 5)
        yield Row(measure, shown[0], f"bare relay {shown[1]}", target, median(ours) <= most)


def wall(bench):
    [trial] = bench.once_each([(PRODUCT, SLOW)])
    figures = f"{trial.wall:.0f} s for {trial.codes} documents, with up to {trial.in_flight} calls at once"
    yield Row("Wall time of 200,000 tokens, 64 workers, 2 s calls", figures)


_IN_ORDER = (yields, documents, files, cap, wrapped, wall, call, start, memory, scale, crowd, gateway)
MEASURES = {measure.__name__: measure for measure in _IN_ORDER}
