"""The planner for a model that cannot call tools. It plans once, as a list, and answers in plain text."""

from __future__ import annotations

import re

from planner.plan_once import PlanOncePlanner
from workers.models.messages import Reply

MOST_INTENTS = 20


class NoToolsPlanner(PlanOncePlanner):
    def _take_plan(self, reply: Reply, tool_failed: bool) -> bool:
        lines = (re.sub(r"^\s*(?:[-*•]|\d+[.)])\s*", "", line).strip() for line in reply.message.text.splitlines())
        tasks = [line for line in dict.fromkeys(lines) if len(line) > 8 and not line.endswith(":")]
        self._add([{"description": task} for task in tasks[:MOST_INTENTS]])
        return super()._take_plan(reply, tool_failed)
