"""Measures the memory and the CPU that a table takes, from its file to the spreadsheet that comes back.

python -m benchmarks.rows [ROWS...] [--output out.xlsx] [--pack N] [--batch]
"""

import argparse
import csv
import json
import random
import tempfile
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


route = clerk(lambda text: {"ticket": text.split()[2].rstrip(":"), "team": "billing", "urgent": False})


def table_job(folder, provider, rows, **keys):
    entry = {"for_each": "rows.csv", "description": "Route ticket ${item.id}: ${item.text}", "output_schema": _SCHEMA}
    job = Job(
        folder, provider, planner="none", workers={"tools": "none", "concurrency": WORKERS}, intents=[entry | keys]
    )
    job.task["budget"] = {"task": {"usd": 10_000}}  # on, and out of reach
    write_table(job.workspace / "rows.csv", rows)
    return job


def measure(rows, output, **keys):
    """What a run used, and what a second one used that reuses all of its results."""
    asked = []

    def counting(request):
        asked.append(len(items(request)))
        return route(request)

    with tempfile.TemporaryDirectory() as folder, BatchProvider(counting, keep_requests=False) as provider:
        job = table_job(Path(folder), provider, rows, **keys)
        env = job.env | {"ORCHESTRATE_DATABASE_URL": job.database, "ORCHESTRATE_BATCH_POLL_SECONDS": "1"}
        command = [*PRODUCT_COMMAND, "run", job.write(), "--json", "--output", output, "--output-dir", "out"]
        first, printed = timed(command, job.folder, env)
        result = json.loads(printed)
        right = sum(each["output"]["ticket"] == each["item"]["id"] for each in result["intents"] if each["output"])
        again, _ = timed([*command, "--reuse", result["task_id"]], job.folder, env)
        if not right == sum(asked) == rows:
            raise TrialFailed(f"{right} of {rows} rows got their result, and {sum(asked)} were bought.")
    return first, again


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--output", default="out.xlsx", choices=["out.xlsx", "out.csv"])
    parser.add_argument("--pack", type=int, default=1)
    parser.add_argument("--batch", action="store_true")
    arguments = parser.parse_args()
    print("| Rows | Peak memory | CPU | CPU a row | With all reused: memory | CPU |\n|---|---|---|---|---|---|")
    for rows in arguments.rows:
        first, again = measure(rows, arguments.output, pack=arguments.pack, batch=arguments.batch)
        run = f"{first.mebibytes:.0f} MiB | {first.cpu:.1f} s | {first.cpu / rows * 1000:.2f} ms"
        print(f"| {rows:,} | {run} | {again.mebibytes:.0f} MiB | {again.cpu:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
