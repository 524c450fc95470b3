"""Runs one program, and sees to it that nothing it started outlives it or our process.

This is a script: `reaper.py LIFELINE GRACE PROGRAM [ARGUMENT...]`. LIFELINE is a pipe that closes when our process
lets go of it or dies, even by kill -9. The program then has GRACE seconds to end by itself. It is started for every
command, so it imports little.
"""

import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36


def _adopt_orphans() -> None:
    """On Linux, a descendant that leaves the process group or daemonises becomes our child, where we can find it."""
    if sys.platform == "linux":
        try:
            import ctypes
        except ImportError:  # a Python built without libffi still has the process group
            return
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else []):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        if parent == os.getpid():
            children.append(int(name))
    return children


def _kill(target: int) -> bool:
    try:
        os.kill(target, signal.SIGKILL)
    except OSError:  # gone already, or not ours to kill
        return False
    return True


def _wait(program: int, lifeline: int, signals: int, grace: float) -> int:
    """Wait for the program and return its exit code, or 128 + a signal if it has to be stopped."""
    deadline = None
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == program:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if ended:
            continue
        if deadline is None:
            ready = select.select([signals, lifeline], [], [])[0]
            deadline = time.monotonic() + grace if lifeline in ready else None
        elif not (ready := select.select([signals], [], [], max(0, deadline - time.monotonic()))[0]):
            return 128 + signal.SIGKILL
        if signals in ready and signal.SIGTERM in os.read(signals, 512):
            return 128 + signal.SIGTERM


def _end_descendants(program: int) -> None:
    _kill(-program)
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        # Each child's death hands its own children to us, so repeat until there are none.
        if not sum(map(_kill, _children())):
            return
        os.wait()


def main(lifeline: int, grace: float, argv: list[str]) -> int:
    lifeline, inherited = os.dup(lifeline), lifeline  # the copy is not inherited, and low enough for select
    os.close(inherited)
    _adopt_orphans()
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        program = os.posix_spawn(argv[0], argv, os.environ, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    try:
        return _wait(program, lifeline, signals, grace)
    finally:
        _end_descendants(program)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
