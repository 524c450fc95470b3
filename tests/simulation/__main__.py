"""Runs the simulation: `python -m tests.simulation 0-2999` for many cases, or `... 17` to see one in full."""

import argparse
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.simulation.cases import numbered
from tests.simulation.checker import check
from tests.simulation.runner import Tally, open_runner, run_cases
from tests.simulation.tables import check_tables, numbered_table
from tests.support.survey import assignment


def run_many(numbers, jobs, tables):
    with ProcessPoolExecutor(jobs) as pool:
        tally = sum(pool.map(partial(run_cases, tables=tables), [numbers[job::jobs] for job in range(jobs)]), Tally())
    print(f"{'check':16} {'runs':>6} {'least':>6}")
    for each in tally.checks:
        print(f"{each.name:16} {tally.runs[each]:6} {each.least_runs * tally.cases // 100:6}")
    print(*tally.problems(), f"{tally.cases - len(tally.failures)} of {tally.cases} cases passed.", sep="\n")
    return bool(tally.problems())


def show_one(number, keep, tables):
    print(case := numbered_table(number) if tables else numbered(number))
    with open_runner() as runner:
        world = runner.play(case)
        for process in world.processes:
            for endpoint in process.endpoints:
                for entry in endpoint.bill:
                    print(f"{entry.at:8.3f} {getattr(endpoint, 'name', '')} {_describe(entry)}")
            if result := process.result:
                print(f"{result.status}, {result.stop_reason}: {result.answer[:2000]}")
        if keep:
            shutil.copy(runner.database, keep)
        (check_tables if tables else check)(world, runner.database)


def _describe(entry):
    request, reply, documents = entry.request, entry.reply, assignment(entry.request)
    who = f"documents {documents[0]}-{documents[-1]}" if documents else "planner" if request.is_planner else "other"
    last = " last" if request.told("[Budget reached]") or request.told("[Task budget wrap-up]") else ""
    sizes = f"{entry.charge.input}+{entry.charge.output} of {request.max_output}"
    said = " ".join([reply.text[:40], *(made.name + made.arguments[:50] for made in reply.calls)]) if reply else ""
    return f"{who}{last} {sizes} {entry.fault or ''}{' cut' if reply and reply.cut else ''} {said}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("cases", help="a case's number, or FIRST-LAST")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes to split many cases over")
    parser.add_argument("--keep", metavar="FILE", help="where to copy the database of one case")
    parser.add_argument("--tables", action="store_true", help="the cases of repeats, packs and batches")
    arguments = parser.parse_args()
    first, _, last = arguments.cases.partition("-")
    if last:
        sys.exit(run_many(range(int(first), int(last) + 1), arguments.jobs, arguments.tables))
    show_one(int(first), arguments.keep, arguments.tables)
