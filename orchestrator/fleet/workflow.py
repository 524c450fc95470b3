"""The one workflow. It runs an attempt, and another each time that a worker vanishes or hands the work back."""

from __future__ import annotations

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from orchestrator.fleet.messages import LOST_AFTER_SECONDS, Ticket

WORKFLOW, ACTIVITY = "orchestrate-intent", "orchestrate-attempt"


@workflow.defn(name=WORKFLOW, sandboxed=False)
class IntentWorkflow:
    @workflow.run
    async def run(self, ticket: Ticket) -> list[str]:
        """Gives the last attempt's verdict, and its worker."""
        ending: list[str] = await workflow.execute_activity(
            ACTIVITY,
            ticket,
            start_to_close_timeout=timedelta(days=365),  # the task's own deadlines apply
            heartbeat_timeout=timedelta(seconds=LOST_AFTER_SECONDS),
            retry_policy=RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=2)),
        )
        return ending
