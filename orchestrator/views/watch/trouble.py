"""What is wrong with the models just now, as the events have told it."""

from __future__ import annotations

import math
from typing import NamedTuple

from orchestrator.text.terminal import one_line
from orchestrator.text.wording import clock_time
from orchestrator.views.watch.lines import line_of
from workers.models.messages import Json


class _Wait(NamedTuple):
    is_down: bool  # or else throttled
    next_try_at: float | None  # None while requests only take turns
    gives_up_at: float | None


class Trouble:
    """The models that are waited for, the fallbacks in use, and the latest call if it failed."""

    def __init__(self) -> None:
        self._waits: dict[str, _Wait] = {}  # by model
        self._fallbacks: dict[str, tuple[str, str]] = {}  # by role: its own model, and the one that stands in
        self._failed_call: str | None = None

    def on_event(self, event: Json, now: float) -> None:
        match event["kind"]:
            case "call":
                self._failed_call = line_of(event)
            case "waiting" if event["state"] == "over":
                self._waits.pop(event["model"], None)
            case "waiting":
                times = (None if event[name] is None else now + event[name] for name in ("seconds", "patience"))
                self._waits[event["model"]] = _Wait(event["state"] == "down", *times)
            case "fallback":
                own, _ = self._fallbacks.pop(event["role"], (event["previous"], ""))
                if event["model"] != own:
                    self._fallbacks[event["role"]] = own, event["model"]

    def waiting_for(self, now: float) -> str | None:
        """A model to which no request can be sent at the moment."""
        paused = (model for model, wait in self._waits.items() if wait.is_down or (wait.next_try_at or now) > now)
        return next((one_line(model, 40) for model in paused), None)

    def lines(self, now: float) -> list[str]:
        lines = [_wait_line(model, wait, now) for model, wait in self._waits.items()]
        lines += [f"{role}: {other} stands in for {own}" for role, (own, other) in self._fallbacks.items()]
        return [one_line(line, 200) for line in (*lines, self._failed_call) if line]


def _wait_line(model: str, wait: _Wait, now: float) -> str:
    until_try = (wait.next_try_at or now) - now
    if not wait.is_down and until_try <= 0:
        return f"{model} is limiting the rate, so requests take turns"
    trying = f"next try in {clock_time(math.ceil(until_try))}" if until_try > 0 else "trying it now"
    patience = "" if wait.gives_up_at is None else f", giving up in {clock_time(max(int(wait.gives_up_at - now), 0))}"
    return f"{model} is {'down' if wait.is_down else 'limiting the rate'}: {trying}{patience}"
