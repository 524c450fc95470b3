"""An outside agent with no process and no socket. Its sub-agents call at once, so its intent has many holds."""

import json
import re

import trio

from workers.gateway.downstream import Downstream
from workers.gateway.refusal import Refusal
from workers.gateway.request import AgentRequest

SUB_AGENTS = 4
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": "read_file", "description": "Read a file.", "parameters": PARAMETERS}}
]


async def run_program(worker, prompt, beside):
    """Stands in for `AgentWorker._run_program`."""
    first, last = map(int, re.search(r"documents (\d+) through (\d+)", prompt).groups())
    each = -(-(last - first + 1) // SUB_AGENTS)
    reports = []
    async with trio.open_nursery() as nursery:
        for start in range(first, last + 1, each):
            nursery.start_soon(_sub_agent, worker, beside, start, min(start + each - 1, last), reports)
    worker._stdout.add("\n".join(filter(None, reports)).encode())
    return int(None in reports)


async def _sub_agent(worker, beside, first, last, reports):
    messages = [{"role": "user", "content": f"Survey documents {first} through {last}."}]
    while message := await _ask(worker, beside, messages):
        if not message.get("tool_calls"):
            return reports.append(message["content"] or "")
        messages.append(message)
        for made in message["tool_calls"]:
            name = re.search(r"page-\d+\.txt", made["function"]["arguments"])
            reads = name and made["function"]["name"] == "read_file"
            text = (worker._context.workspace / name[0]).read_text() if reads else "No such tool."
            messages.append({"role": "tool", "tool_call_id": made["id"], "content": text})
    return reports.append(None)


async def _ask(worker, beside, messages):
    """The reply's message, or None for a refusal. As behind a real socket, a request outlives its client."""
    request = AgentRequest.parse("openai-chat", json.dumps({"messages": messages, "tools": TOOLS}).encode(), {})
    downstream, answered, answers = Downstream(), trio.Event(), []

    async def serve():
        try:
            answers.append(json.loads((await worker._calls.serve(request, downstream)).body)["choices"][0]["message"])
        except Refusal:
            answers.append(None)
        answered.set()

    beside.start_soon(serve)
    try:
        await answered.wait()
    finally:
        downstream.hang_up()
    return answers[0]
