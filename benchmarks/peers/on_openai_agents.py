"""The OpenAI Agents SDK. It has no token cap, so hooks keep one. Its persistence is a SQLiteSession for each run."""

import itertools
from contextlib import closing, nullcontext

import agents
from job import LAST_CALL, PLANNER, PLANNER_CAP, WORKER, WORKER_CAP, Tally, delegation, job, read_file, run
from openai import AsyncOpenAI

agents.set_tracing_disabled(True)
model = agents.OpenAIChatCompletionsModel(job.model, AsyncOpenAI(base_url=job.base_url, api_key=job.key))
session_ids = map(str, itertools.count())


class Capped(agents.RunHooks):
    def __init__(self, cap):
        self.cap = cap

    async def on_llm_start(self, context, agent, system_prompt, input_items):
        Tally.check(self.cap, input_items)

    async def on_llm_end(self, context, agent, response):
        Tally.tokens += response.usage.total_tokens


def agent(name, instructions, tool, output_cap):
    tools, settings = [agents.function_tool(tool)], agents.ModelSettings(max_tokens=output_cap)
    return agents.Agent(name, instructions=instructions, tools=tools, model=model, model_settings=settings)


async def converse(who, text, cap, earlier=()):
    history, hooks = [*earlier, {"role": "user", "content": text}], Capped(cap) if job.cap else None
    with closing(agents.SQLiteSession(next(session_ids), job.database)) if job.database else nullcontext() as session:
        return (
            await agents.Runner.run(who, history, max_turns=job.most_steps, hooks=hooks, session=session)
        ).final_output


worker = agent("worker", WORKER, read_file, job.worker_output)
delegate = delegation(
    lambda text: converse(worker, text, WORKER_CAP), lambda history: converse(worker, LAST_CALL, None, history)
)
run(converse(agent("planner", PLANNER, delegate, job.planner_output), job.goal, PLANNER_CAP))
