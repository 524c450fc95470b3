"""Picks the form of progress that fits the flags and the terminal."""

import os

from orchestrator.views.watch.progress import JsonLines, PlainLines, Progress
from orchestrator.views.watch.stderr import Stderr


def choose_progress(stderr: Stderr, *, events: bool, quiet: bool) -> Progress:
    if events:
        return JsonLines(stderr)
    if quiet:
        return Progress(stderr)
    can_draw = os.environ.get("TERM", "").lower() not in ("dumb", "unknown") and "utf" in stderr.encoding.lower()
    if stderr.is_terminal and can_draw and not stderr.in_background:
        from orchestrator.views.watch.live import LiveView

        return LiveView(stderr)
    return PlainLines(stderr)
