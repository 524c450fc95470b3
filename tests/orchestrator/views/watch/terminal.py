"""Runs a job's command on a real pseudo-terminal, which is its controlling one."""

import os
import re
import select
import subprocess
import sys
import termios
import time

from orchestrator.views.watch.live import BEGIN, END

PATIENCE = 60
OUR_ESCAPES = re.compile(r"\x1b\[(?:[\d;]*m|\d+A|2K|J|\?(?:25|7)[hl])")
# A test run under nohup would otherwise pass its ignored SIGHUP on.
_LOG_IN = (
    "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_DFL); os.login_tty(0); "
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


class Terminal:
    def __init__(self, job, *flags, size=(24, 80), **env):
        job.write()
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, size)
        command = [sys.executable, "-c", _LOG_IN, "-m", "orchestrator", "run", "task.yaml", *flags]
        env = job._environment() | {"TERM": "xterm", "NO_COLOR": "", "PYTHONUTF8": "1"} | env
        self.process = subprocess.Popen(command, cwd=job.folder, env=env, stdin=slave)
        os.close(slave)
        self._received = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    @property
    def raw(self):
        return self._received.decode(errors="replace").replace("\r\n", "\n")

    @property
    def text(self):
        return OUR_ESCAPES.sub("", self.raw).replace("\r", "")

    @property
    def pictures(self):
        drawn = re.findall(f"{re.escape(BEGIN)}(.*?){re.escape(END)}", self.raw, re.DOTALL)
        return [OUR_ESCAPES.sub("", picture).replace("\r", "") for picture in drawn]

    def type(self, keys):
        os.write(self._master, keys.encode())

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self._read() and time.monotonic() < deadline, f"the awaited moment never came:\n{self.text[-3000:]}"

    def next_picture(self):
        """One that was drawn after this moment."""
        while select.select([self._master], [], [], 0)[0] and self._read():
            pass
        seen = len(self.pictures)
        self.until(lambda: len(self.pictures) > seen + 1)
        return self.pictures[-1]

    def wait(self):
        deadline = time.monotonic() + PATIENCE
        while self._master is not None and self._read():
            assert time.monotonic() < deadline, f"it never ended:\n{self.text[-3000:]}"
        return self.process.wait(PATIENCE)

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def _read(self):
        """False once the command has closed the terminal."""
        try:
            if select.select([self._master], [], [], 0.05)[0]:
                self._received += (more := os.read(self._master, 1 << 16))
                return bool(more)
        except OSError:
            return False
        return True
