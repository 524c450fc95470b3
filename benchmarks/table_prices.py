"""Measures the dollars for labelling 1,000 rows, beside DocETL and Curator. README.md has the method.

    bwrap --dev-bind / / --unshare-net python -m benchmarks.table_prices [--docetl PYTHON] [--curator PYTHON]

Each peer needs an environment of its own, with docetl==0.3.0 or bespokelabs-curator==0.1.31. Under bwrap it can reach
nothing but the scripted provider.
"""

import argparse
import csv
import json
import random
import re
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks.trial import HERE, TrialFailed, timed, timed_product
from tests.support.batches import LABEL, BatchProvider
from tests.support.job import Job
from tests.support.provider import API_KEY, _json, call, say
from tests.support.script import Turn

PACK = 20
MODEL = "gpt-4o"  # a name that the peers know. The price is the scripted provider's
_THINGS = ("card", "transfer", "refund", "statement", "loan", "deposit", "password", "cheque", "top_up", "payment")
_TROUBLES = ("late", "missing", "declined", "doubled", "wrong", "blocked")
_WORDS = "my bank app shows that it was sent last week but nobody can tell me why or when this will be put right"
LABELS = [f"{thing}_{trouble}" for thing, trouble in product(_THINGS, _TROUBLES)]
_EXPLAINED = "{0}: the customer says that a {1} is {2}, or asks what to do when it is."
PROMPTS = {
    "short": "Give each ticket one of these labels: " + ", ".join(LABELS),
    "long": "\n".join(
        ["Give each ticket one of these labels."] + [_EXPLAINED.format(n, *n.rsplit("_", 1)) for n in LABELS]
    ),
}
OUR_WAYS = {
    "plain": {},
    "pack": {"pack": PACK},
    "batch": {"batch": True},
    "pack and batch": {"pack": PACK, "batch": True},
}
_PEER_ENV = {
    "OPENAI_API_KEY": API_KEY,
    "TELEMETRY_ENABLED": "false",
    "CURATOR_VIEWER": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
}


def tickets(count):
    """No two are alike, so nobody gains by skipping repeats."""
    rng, words = random.Random(1), _WORDS.split()
    return [f"Ticket {number}: {' '.join(rng.choices(words, k=rng.randint(6, 20)))}" for number in range(count)]


def label_of(text):
    return LABELS[int(re.search(r"Ticket (\d+):", text)[1]) % len(LABELS)]


def model(request):
    """Gives the right labels, in the form that the request asks for."""
    results = [{"label": label_of(text)} for text in re.findall(r"Ticket \d+:", request.opening)]
    wanted = json.dumps([request.output_schema, request.tools])
    if '<item id="1">' in request.opening:
        value = dict(enumerate(results, 1))
    else:
        value = {"results": results} if "results" in wanted else results[0]
    return call(next(iter(request.tools)), **value) if request.tools else say(json.dumps(value))


class SchemaBilling(BatchProvider):
    """Bills a reply's schema as input, as it does a tool's, so that no contender is shown text for nothing."""

    def answer(self, request, protocol="openai", in_batch=False):
        if request.output_schema:
            system = [turn for turn in request.turns if turn.role == "system"]
            turns = [*system, Turn("system", json.dumps(request.output_schema)), *request.turns[len(system) :]]
            request = replace(request, turns=turns)
        return super().answer(request, protocol, in_batch)

    def _add(self, dialect, lines, fields):
        """Curator checks a batch against the SDK's whole type."""
        return super()._add(
            dialect,
            lines,
            fields
            | {
                "object": "batch",
                "endpoint": dialect.path,
                "completion_window": "24h",
                "completed_at": int(self.clock()),
            },
        )

    def _file(self, method, id):
        """Curator asks whether its upload is ready."""
        if method == "GET" and id in self.files:
            return _json(200, {"id": id, "status": "processed"})
        return super()._file(method, id)


def ours(keys):
    def run(folder, provider, prompt, texts):
        entry = {"for_each": "rows.csv", "description": "${item.text}", "output_schema": LABEL, **keys}
        job = Job(folder, provider, planner="none", workers={"tools": "none", "instructions": prompt}, intents=[entry])
        job.env["ORCHESTRATE_BATCH_POLL_SECONDS"] = "0.2"
        with (job.workspace / "rows.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["id", "text"], *enumerate(texts)])
        _, printed = timed_product(job, "run", job.write(), "--json")
        return {each["item"]["text"]: each["output"]["label"] for each in json.loads(printed)["intents"]}

    return run


def peer(python, script):
    def run(folder, provider, prompt, texts):
        job = {"url": f"{provider.url}/v1", "model": MODEL, "prompt": prompt, "texts": texts, "pack": PACK}
        (folder / "job.json").write_text(json.dumps(job))
        timed([Path(python).absolute(), HERE / "peers" / script], folder, _PEER_ENV)
        return json.loads((folder / "labels.json").read_text())

    return run


def bill(run, prompt, texts):
    with tempfile.TemporaryDirectory() as folder, SchemaBilling(model, keep_requests=False) as provider:
        if run(Path(folder), provider, prompt, texts) != {text: label_of(text) for text in texts}:
            raise TrialFailed("Not every row got its own label.")
        cached, read = (sum(getattr(entry.charge, name) for entry in provider.bill) for name in ("cache_read", "input"))
        return f"${provider.usd:.3f}" + (f" ({cached / read:.0%} cached)" if cached else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--docetl", metavar="PYTHON")
    parser.add_argument("--curator", metavar="PYTHON")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--only-peers", action="store_true")
    arguments = parser.parse_args()
    runs = {} if arguments.only_peers else {f"orchestrate, {name}": ours(keys) for name, keys in OUR_WAYS.items()}
    if arguments.docetl:
        runs[f"DocETL, {PACK} rows a call"] = peer(arguments.docetl, "rows_on_docetl.py")
    if arguments.curator:
        runs["Curator, in a batch"] = peer(arguments.curator, "rows_on_curator.py")
    texts = tickets(arguments.rows)
    print(f"| {len(texts):,} rows | Short prompt | Long prompt |\n|---|---|---|")
    for name, run in runs.items():
        print(f"| {name} | {' | '.join(bill(run, prompt, texts) for prompt in PROMPTS.values())} |", flush=True)


if __name__ == "__main__":
    main()
