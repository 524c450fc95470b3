"""Measures the memory and the CPU that a table takes, from its file to the spreadsheet that comes back.

python -m benchmarks.rows [ROWS...] [--output out.xlsx]
"""

import argparse
import csv
import json
import random
import tempfile
from pathlib import Path

from benchmarks.trial import PRODUCT_COMMAND, TrialFailed, timed
from tests.support.job import Job
from tests.support.provider import Provider, say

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


def route(request):
    return say(json.dumps({"ticket": request.opening.split()[2].rstrip(":"), "team": "billing", "urgent": False}))


def table_job(folder, provider, rows):
    entry = {"for_each": "rows.csv", "description": "Route ticket ${item.id}: ${item.text}", "output_schema": _SCHEMA}
    job = Job(folder, provider, planner="none", workers={"tools": "none", "concurrency": WORKERS}, intents=[entry])
    job.task["budget"] = {"task": {"usd": 10_000}}  # on, and out of reach
    write_table(job.workspace / "rows.csv", rows)
    return job


def measure(rows, output):
    """What a run used, and what a second one used that reuses all of its results."""
    with tempfile.TemporaryDirectory() as folder, Provider(route, keep_requests=False) as provider:
        job = table_job(Path(folder), provider, rows)
        env = job.env | {"ORCHESTRATE_DATABASE_URL": job.database}
        command = [*PRODUCT_COMMAND, "run", job.write(), "--json", "--output", output, "--output-dir", "out"]
        first, printed = timed(command, job.folder, env)
        result = json.loads(printed)
        right = sum(each["output"]["ticket"] == each["item"]["id"] for each in result["intents"] if each["output"])
        again, _ = timed([*command, "--reuse", result["task_id"]], job.folder, env)
        if not right == len(provider.bill) == rows:
            raise TrialFailed(f"{right} of {rows} rows got their result, for {len(provider.bill)} calls.")
    return first, again


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--output", default="out.xlsx", choices=["out.xlsx", "out.csv"])
    arguments = parser.parse_args()
    print("| Rows | Peak memory | CPU | CPU a row | With all reused: memory | CPU |\n|---|---|---|---|---|---|")
    for rows in arguments.rows:
        first, again = measure(rows, arguments.output)
        run = f"{first.mebibytes:.0f} MiB | {first.cpu:.1f} s | {first.cpu / rows * 1000:.2f} ms"
        print(f"| {rows:,} | {run} | {again.mebibytes:.0f} MiB | {again.cpu:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
