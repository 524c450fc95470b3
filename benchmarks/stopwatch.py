"""Runs a command, and writes what it used to a file: stopwatch.py FILE COMMAND...

A child's peak memory starts at its parent's, so the parent must be a process as small as this one.
"""

import os
import sys
import time

start = time.monotonic()
_, status, used = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
mebibytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
with open(sys.argv[1], "w") as file:
    print(time.monotonic() - start, used.ru_utime + used.ru_stime, mebibytes, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
