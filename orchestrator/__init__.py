"""Give agents a goal and a budget: `orchestrator.run("task.yaml")`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from orchestrator.preflight import why_it_cannot_run

if TYPE_CHECKING:
    from budgets.errors import ConfigError
    from orchestrator.api import ask, ask_async, resume, resume_async, run, run_async
    from orchestrator.result import Result
    from workers.agent.capabilities import Capability, Stage, Turn

__all__ = [
    "Capability",
    "ConfigError",
    "Result",
    "Stage",
    "Turn",
    "ask",
    "ask_async",
    "resume",
    "resume_async",
    "run",
    "run_async",
]

_HOMES = {"ConfigError": "budgets.errors", "Result": "orchestrator.result"}
_HOMES |= dict.fromkeys(("Capability", "Stage", "Turn"), "workers.agent.capabilities")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imported on first use, so that the command starts fast."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if obstacle := why_it_cannot_run():
            raise ImportError(obstacle)
        return getattr(importlib.import_module(_HOMES.get(name, "orchestrator.api")), name)
