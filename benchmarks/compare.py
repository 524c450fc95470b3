"""Measures orchestrate and its peers on one workload, and prints Markdown. README.md beside it has the method."""

import argparse
import os
import platform
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median

from benchmarks.measures import BUSY, MEASURES, TINY, Bench, span
from benchmarks.trial import HERE, Arena, TrialFailed

VERDICTS = {True: "yes", False: "**no**", None: ""}
_PRINT_VERSIONS = (
    "import sys, importlib.metadata as m; print(', '.join(f'{name} {m.version(name)}' for name in sys.argv[1:]))"
)


def table(head, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *rows))


def details(bench):
    """One line for each contender, if the runs that it needs were made."""
    for contender in bench.everyone:
        if {(contender, TINY), (contender, BUSY)} <= bench.trials.keys():
            each = bench.milliseconds_a_call(contender, BUSY)
            yield [
                str(contender),
                f"{median(each):.2f} ({span(each, '.2f')})",
                f"{bench.median(contender, TINY, 'cpu'):.2f}",
                f"{bench.median(contender, BUSY, 'mebibytes'):.0f}",
                f"{bench.median(contender, BUSY, 'database_mebibytes'):.1f}" if contender.durable else "",
                f"{bench.median(contender, BUSY, 'calls'):.0f}",
            ]


def hardware():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    gibibytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return f"{named[1] if named else platform.machine()}, {cores} cores, {gibibytes:.0f} GiB, {platform.system()}"


def versions(peers_python):
    ours = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, orchestrate {version('orchestrate')}"
    if not peers_python:
        return f"{ours}. The peers were not run"
    names = re.findall(r"^[\w-]+", (HERE / "peers.txt").read_text(), re.MULTILINE)
    found = subprocess.run([peers_python, "-c", _PRINT_VERSIONS, *names], capture_output=True, text=True)
    if found.returncode:
        sys.exit(f"{peers_python} lacks a peer. Install benchmarks/peers.txt in its environment.")
    return f"{ours}, {found.stdout.strip()}"


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"any of {', '.join(MEASURES)}; default: all")
    parser.add_argument("--peers", metavar="PYTHON", help="the python of an environment that has peers.txt")
    parser.add_argument("--runs", type=int, default=7, metavar="N", help="runs of each short trial; default: 7")
    options = parser.parse_args()
    if unknown := [name for name in options.measures if name not in MEASURES]:
        parser.error(f"there is no measure {unknown[0]}; choose from {', '.join(MEASURES)}")
    if options.runs < 1:
        parser.error("--runs must be 1 or more")
    if options.peers:
        # Not resolved: an environment's python is a link to one that has none of its packages.
        options.peers = os.path.abspath(shutil.which(options.peers) or parser.error(f"cannot run {options.peers}"))
    return options


def main():
    options, started, rows, failed = parse_options(), time.monotonic(), [], []
    software, load = versions(options.peers), os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Arena(Path(folder)), options.peers, options.runs)
        bench.warm_up()
        for name in options.measures or MEASURES:
            try:
                rows += [[*row[:-1], VERDICTS[row.met]] for row in MEASURES[name](bench)]
            except TrialFailed as failure:  # the other measures took minutes, and still stand
                print(failure, file=sys.stderr)
                failed.append(name)
    print(table(["Measure", "orchestrate", "Peers", "Target", "Met"], rows))
    if lines := list(details(bench)):
        head = ["Contender", "CPU for each call, ms (range)", "Tiny run, s", "Memory, MiB", "Database, MiB", "Calls"]
        print(f"\n{table(head, lines)}")
    minutes = (time.monotonic() - started) / 60
    print(f"\n{hardware()}; load average {load:.1f} at the start. `--runs {options.runs}` took {minutes:.1f} minutes.")
    print(f"{software}.")
    if failed:
        sys.exit(f"These measures failed, and have no row: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
