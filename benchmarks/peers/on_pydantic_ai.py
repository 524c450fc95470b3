"""pydantic-ai. Its cap is UsageLimits on one shared usage, and its persistence the harness's steps in SQLite."""

from job import LAST_CALL, PLANNER, PLANNER_CAP, WORKER, WORKER_CAP, OverCap, delegation, job, read_file, run
from pydantic_ai import Agent, RunUsage, UsageLimitExceeded, UsageLimits, capture_run_messages
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

model = OpenAIChatModel(job.model, provider=OpenAIProvider(base_url=job.base_url, api_key=job.key))
usage, capabilities = RunUsage(), []
if job.database:
    from pydantic_ai_harness.step_persistence import SqliteStepStore, StepPersistence

    capabilities = [StepPersistence(store=SqliteStepStore(database=job.database))]


def agent(name, instructions, tool, output_cap):
    settings = {"model_settings": {"max_tokens": output_cap}, "capabilities": capabilities}
    return Agent(model, name=name, instructions=instructions, tools=[tool], **settings)


async def converse(who, text, cap, earlier=None):
    limits = UsageLimits(request_limit=None, total_tokens_limit=cap)
    with capture_run_messages() as history:
        try:
            return (await who.run(text, message_history=earlier, usage=usage, usage_limits=limits)).output
        except UsageLimitExceeded:
            raise OverCap(history) from None


async def resume(history):
    """The limit is also checked after a reply, which is then either the report or a call that was never run."""
    if history[-1].kind == "response" and (report := history.pop().text):
        return report
    return await converse(worker, LAST_CALL, None, history)


worker = agent("worker", WORKER, read_file, job.worker_output)
delegate = delegation(lambda text: converse(worker, text, WORKER_CAP), resume)
run(converse(agent("planner", PLANNER, delegate, job.planner_output), job.goal, PLANNER_CAP))
