"""How a model must be prompted, where that differs from the usual."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Quirks:
    """The `quirks` of a profile in config/models.toml."""

    prompts: Mapping[str, str] = field(default_factory=dict)  # for a prompt in config/prompts, the one to use instead
    plans_once: bool = False  # it cannot tell finished work from new, so as a planner it has one round and then answers
    sees_goal: bool = True  # false if, as a worker, it answers the task's goal in place of its own intent
    fills_options: bool = False  # it fills in every argument that it is offered, so it is offered only the required
