"""Runs one program, and sees to it that nothing it started outlives it or our process.

This is a script: `reaper.py LIFELINE GRACE SEAT PROGRAM [ARGUMENT...]`. LIFELINE is a socket that brings orders, and
closes when our process lets go of it or dies, even by kill -9. The program then has GRACE seconds to end by itself.
SEAT is its place at the terminal. It is started for every command, so it imports little.
"""

import os
import select
import signal
import sys
import time

APART = "apart"  # in a process group of its own, with no terminal
SHARED = "shared"  # in our process group, so that it has our terminal and gets its signals
OWN = "own"  # in the foreground of the terminal that is its stdin
TERMINATE, CONTINUE, STOPPED = b"t", b"c", b"z"
_PR_SET_CHILD_SUBREAPER = 36


def _adopt_orphans() -> None:
    """On Linux, a descendant that leaves the process group or daemonises becomes our child, where we can find it."""
    if sys.platform == "linux":
        try:
            import ctypes
        except ImportError:  # a Python built without libffi still has the process group
            return
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _children() -> dict[int, list[int]]:
    """Of every process."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else []):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, IndexError):
            continue
    return children


def _descendants() -> list[int]:
    children = _children()
    found = children.pop(os.getpid(), [])
    for parent in found:
        found += children.pop(parent, [])
    return found


def _kill(target: int, number: int = signal.SIGKILL) -> bool:
    try:
        os.kill(target, number)
    except OSError:  # gone already, or not ours to kill
        return False
    return True


def _obey(order: bytes, program: int) -> None:
    for each in (_descendants() or [program]) if order == TERMINATE else ():
        _kill(each, signal.SIGTERM)
    _kill(-program, signal.SIGCONT)


def _wait(program: int, lifeline: int, signals: int, grace: float, seat: str) -> int:
    """Wait for the program and return its exit code, or 128 + a signal if it has to be stopped."""
    deadline, code, waits_for_all = None, 0, False
    while True:
        try:
            changed, status = os.waitpid(-1, os.WNOHANG | (os.WUNTRACED if seat == OWN else 0))
        except ChildProcessError:
            return code
        if changed == program and os.WIFSTOPPED(status):
            os.write(lifeline, STOPPED)
        elif changed == program:
            code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
            if not waits_for_all:  # a shell dies of SIGTERM at once, while the script that it started is still saving
                return code
        if changed:
            continue
        if deadline is None:
            ready = select.select([signals, lifeline], [], [])[0]
        elif not (ready := select.select([signals], [], [], max(0, deadline - time.monotonic()))[0]):
            return 128 + signal.SIGKILL
        if lifeline in ready and (order := _next_order(lifeline)):
            waits_for_all |= order == TERMINATE
            _obey(order, program)
        elif lifeline in ready:
            deadline = time.monotonic() + grace
        if signals in ready and signal.SIGTERM in os.read(signals, 512) and seat == APART:
            return 128 + signal.SIGTERM


def _next_order(lifeline: int) -> bytes:
    try:
        return os.read(lifeline, 1)
    except ConnectionResetError:
        return b""


def _end_descendants(program: int) -> None:
    _kill(-program)
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        # Each child's death hands its own children to us, so repeat until there are none.
        if not sum(_kill(each) for each in _children().get(os.getpid(), [])):
            return
        os.wait()


def _start(argv: list[str], seat: str) -> int:
    """Raises OSError, in the child too if it has a terminal of its own."""
    ignored = (signal.SIGPIPE, signal.SIGXFSZ)  # by Python
    if seat == APART:
        return os.posix_spawn(argv[0], argv, os.environ, setpgroup=0, setsigdef=ignored)
    if seat == SHARED:
        return os.posix_spawn(argv[0], argv, os.environ, setsigdef=ignored)
    import fcntl
    import termios

    if os.getsid(0) != os.getpid():
        os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    if program := os.fork():
        return program
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    os.tcsetpgrp(0, os.getpid())
    for number in (*ignored, signal.SIGTTOU):
        signal.signal(number, signal.SIG_DFL)
    os.execv(argv[0], argv)


def main(lifeline: int, grace: float, seat: str, argv: list[str]) -> int:
    lifeline, inherited = os.dup(lifeline), lifeline  # the copy is not inherited, and low enough for select
    os.close(inherited)
    _adopt_orphans()
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    from_terminal = () if seat == APART else (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)
    for number in (signal.SIGCHLD, signal.SIGTERM, *from_terminal):
        signal.signal(number, lambda *_: None)
    try:
        program = _start(argv, seat)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    try:
        return _wait(program, lifeline, signals, grace, seat)
    finally:
        _end_descendants(program)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3], sys.argv[4:]))
