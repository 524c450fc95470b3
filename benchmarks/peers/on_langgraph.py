"""LangGraph, by way of LangChain's create_agent. It has no token cap, so middleware keeps one.

Its persistence is a SQLite checkpointer on the planner's graph, which the workers' graphs inherit.
"""

from contextlib import nullcontext

from job import LAST_CALL, PLANNER, PLANNER_CAP, WORKER, WORKER_CAP, Tally, delegation, job, read_file, run
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_openai import ChatOpenAI

model = ChatOpenAI(model=job.model, base_url=job.base_url, api_key=job.key, use_responses_api=False)


def agent(instructions, tool, output_cap, cap, checkpointer=None):
    @wrap_model_call
    async def capped(request, handler):
        Tally.check(cap, request.messages)
        response = await handler(request)
        Tally.tokens += response.result[0].usage_metadata["total_tokens"]
        return response

    settings = {"system_prompt": instructions, "middleware": [capped] if job.cap else [], "checkpointer": checkpointer}
    return create_agent(model.model_copy(update={"max_tokens": output_cap}), [tool], **settings)


async def converse(graph, text, earlier=(), config=None):
    state = await graph.ainvoke({"messages": [*earlier, ("user", text)]}, config)
    return state["messages"][-1].text


async def resume(history):
    return await converse(agent(WORKER, read_file, job.worker_output, None), LAST_CALL, history)


async def plan():
    worker = agent(WORKER, read_file, job.worker_output, WORKER_CAP)
    delegate = delegation(lambda text: converse(worker, text), resume)
    saving = nullcontext()
    if job.database:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        saving = AsyncSqliteSaver.from_conn_string(job.database)
    async with saving as checkpointer:
        planner = agent(PLANNER, delegate, job.planner_output, PLANNER_CAP, checkpointer)
        config = {"recursion_limit": job.most_steps, "configurable": {"thread_id": "planner"}}
        return await converse(planner, job.goal, config=config)


run(plan())
