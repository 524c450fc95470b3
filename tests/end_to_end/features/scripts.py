"""Scripted planners, and what a model was shown."""

import re

from tests.support.provider import call, say


def busy(request):
    return re.search(r"(?m)^Intents: .*(queued|running)", request.opening)


def in_stages(*stages, answer="Done.", **finish):
    """A planner that adds each list of intents once the earlier ones have ended, and then finishes."""
    left = list(stages)

    def planner(request):
        last_round = list(request.tools) == ["finish"]
        if not last_round and (busy(request) or request.results):
            return say("Waiting.")
        if left and not last_round:
            return call("add_intents", intents=[{"description": i} if isinstance(i, str) else i for i in left.pop(0)])
        return call("finish", answer=answer, **finish)

    return planner


def rounds(job):
    return [request for request in job.provider.requests if request.is_planner]


def turns(job, opening=""):
    """The requests of the workers whose intents open so."""
    return [r for r in job.provider.requests if not r.is_planner and r.opening.startswith(opening)]


def statuses(job, tool):
    return [row.status for row in job.rows("SELECT * FROM tool_calls WHERE name = :n ORDER BY started_at", n=tool)]
