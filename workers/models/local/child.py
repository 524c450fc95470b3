"""The program that hosts llama.cpp: it reads its settings, prints its address, and serves until its input closes.

It has a process to itself because llama.cpp holds the GIL while it loads, and hangs if it is stopped during a request.
"""

import json
import math
import os
import sys
from pathlib import Path

import xllamacpp  # type: ignore[import-untyped]

_ERRORS_ONLY = 1


def _threads() -> int:
    """Half of the usable cores. The threads move in step, so one that shares its core holds up all the rest."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = Path("/sys/fs/cgroup/cpu.max")
    if quota.exists() and (share := quota.read_text().split())[0] != "max":
        usable = min(usable, math.ceil(int(share[0]) / int(share[1])))
    return max(usable // 2, 1)


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    parent = os.dup(1)
    os.dup2(2, 1)  # whatever llama.cpp prints must not be taken for the address

    params = xllamacpp.CommonParams()
    params.model.path = settings["path"]
    params.n_parallel = 1  # so the one slot has the whole window, and a reply does not depend on its neighbours
    params.n_ctx = settings["context_window"]
    params.cache_ram_mib = 512  # conversations that wait their turn; the default is 8 GiB
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    params.sampling.temp = 0.0
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [settings["api_key"]]
    params.ui = False
    params.endpoint_slots = False
    params.verbosity = _ERRORS_ONLY
    server = xllamacpp.Server(params)

    os.write(parent, f"{server.listening_address}\n".encode())
    sys.stdin.read()  # returns when the parent is gone, however it went
    os._exit(0)


if __name__ == "__main__":
    main()
