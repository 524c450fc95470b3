"""Measures the memory and the CPU that a table takes, from its file to the spreadsheet that comes back.

python -m benchmarks.rows [ROWS...] [--output out.xlsx] [--pack N] [--batch] [--cheaper] [--second-step]
"""

import argparse
import csv
import json
import random
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.trial import PRODUCT_COMMAND, TrialFailed, timed
from tests.support.batches import BatchProvider, clerk, items
from tests.support.job import Job

WORKERS = 64
_WORDS = "my card was charged twice and the parcel never came so please refund this order before the end of next week"
_SCHEMA = {
    "type": "object",
    "properties": {
        "ticket": {"type": "string"},
        "team": {"enum": ["billing", "delivery"]},
        "urgent": {"type": "boolean"},
    },
    "required": ["ticket", "team", "urgent"],
    "additionalProperties": False,
}


def write_table(path, rows):
    """Four columns, and about 130 bytes a row."""
    rng, words = random.Random(1), _WORDS.split()
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "customer", "opened", "text"])
        for number in range(rows):
            text = " ".join(rng.choices(words, k=rng.randint(10, 30)))
            writer.writerow([f"{number:06}", f"customer {rng.randrange(9999)}", f"2026-03-{number % 28 + 1:02}", text])


def routed(text, **more):
    ticket = text.split()[2].rstrip(":")
    return {"ticket": ticket, "team": "billing", "urgent": ticket.endswith("0"), **more}


def is_routing(text):
    return text.lstrip().startswith("Route")


def model(request):
    if not any(map(is_routing, items(request).values())):
        return clerk(lambda _: "Noted.")(request)
    more = {"confidence": 90} if "confidence" in json.dumps(request.output_schema) else {}
    return clerk(partial(routed, **more))(request)


def table_job(folder, provider, rows, cheaper=False, second_step=False, **keys):
    entry = {"for_each": "rows.csv", "description": "Route ticket ${item.id}: ${item.text}", "output_schema": _SCHEMA}
    intents = [entry | keys | {"name": "route"}]
    if cheaper:
        intents[0]["cheaper"] = {"model": provider.settings(name="small"), "agreement": 0.95}
    if second_step:
        intents.append({"each_result_of": "route", "where": {"urgent": True}, "description": "Answer: ${item.text}"})
        intents.append({"depends_on": "route", "description": "Sum up the tickets."})
    job = Job(folder, provider, planner="none", workers={"tools": "none", "concurrency": WORKERS}, intents=intents)
    job.task["budget"] = {"task": {"usd": 10_000}}  # on, and out of reach
    write_table(job.workspace / "rows.csv", rows)
    return job


def measure(rows, output, **keys):
    """What a run used, and what a second one used that reuses all of its results."""
    asked = []

    def counting(request):
        asked.append(sum(map(is_routing, items(request).values())))
        return model(request)

    with tempfile.TemporaryDirectory() as folder, BatchProvider(counting, keep_requests=False) as provider:
        job = table_job(Path(folder), provider, rows, **keys)
        env = job.env | {"ORCHESTRATE_DATABASE_URL": job.database, "ORCHESTRATE_BATCH_POLL_SECONDS": "1"}
        command = [*PRODUCT_COMMAND, "run", job.write(), "--json", "--output", output, "--output-dir", "out"]
        first, printed = timed(command, job.folder, env)
        result, calls = json.loads(printed), len(provider.bill)
        right = sum(each["output"]["ticket"] == each["item"]["id"] for each in result["intents"] if each["output"])
        again, _ = timed([*command, "--reuse", result["task_id"]], job.folder, env)
        if right != rows or result["undone"] or len(provider.bill) > calls:
            bought = f"{len(provider.bill) - calls} calls were made again"
            raise TrialFailed(f"{right} of {rows} rows got their result, {len(result['undone'])} are undone, {bought}.")
        if sum(asked) != rows and not keys.get("cheaper"):  # which has both models answer its sample
            raise TrialFailed(f"{sum(asked)} rows were bought, of {rows}.")
    return first, again


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--output", default="out.xlsx", choices=["out.xlsx", "out.csv"])
    parser.add_argument("--pack", type=int, default=1)
    parser.add_argument("--batch", action="store_true")
    parser.add_argument("--cheaper", action="store_true", help="with a cheap model that always agrees")
    parser.add_argument("--second-step", action="store_true", help="for every tenth row, and a summary of them all")
    arguments = parser.parse_args()
    keys = {name: getattr(arguments, name) for name in ("pack", "batch", "cheaper", "second_step")}
    print("| Rows | Peak memory | CPU | CPU a row | With all reused: memory | CPU |\n|---|---|---|---|---|---|")
    for rows in arguments.rows:
        first, again = measure(rows, arguments.output, **keys)
        run = f"{first.mebibytes:.0f} MiB | {first.cpu:.1f} s | {first.cpu / rows * 1000:.2f} ms"
        print(f"| {rows:,} | {run} | {again.mebibytes:.0f} MiB | {again.cpu:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
