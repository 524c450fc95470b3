"""Plays an outside agent on virtual time. It has no process and no socket, but the rest of the gateway is real.

    with playing(team_of(8)):
        run = VirtualRun(tmp_path, Provider(survey.model), survey, **AS_AGENT, budget={"task": {"tokens": "200k"}})
        run.start()

An agent is `async def agent(gateway, prompt) -> str`, whose return value is its stdout. A Refusal that it lets out is
an exit with status 1. The run's model client needs `forward`, which `Forwarding` gives to one that has `send`.
"""

import json
from contextlib import contextmanager
from unittest import mock

import trio

from tests.support.dialects import ChatCompletions
from workers.gateway.downstream import Downstream
from workers.gateway.refusal import Refusal
from workers.gateway.request import AgentRequest
from workers.gateway.worker import AgentWorker
from workers.models.messages import Instruction, Message, Request, ToolCall, ToolSpec

AS_AGENT = {"sandbox": "none", "workers": {"agent": {"command": ["true"]}}}


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}


class Forwarding:
    """A mixin for a fake model client: it serves a Chat Completions body by the client's own `send` and `count`."""

    async def forward(self, body, headers=None, path=None, *, wire=None, relay=None):
        reply = await self.send(_as_request(body))
        calls = [
            {"id": made.id, "type": "function", "function": {"name": made.name, "arguments": made.arguments}}
            for made in reply.message.calls
        ]
        message = {"role": "assistant", "content": reply.message.text} | ({"tool_calls": calls} if calls else {})
        return reply, json.dumps(message).encode()

    async def count_forwarded(self, body, wire, headers):
        return await self.count(_as_request(body))


def _as_request(body):
    read = ChatCompletions().read(body)
    system = tuple(Instruction(turn.text) for turn in read.turns if turn.role == "system")
    messages = [
        Message(turn.role, turn.text, tuple(ToolCall(c.id, c.name, c.arguments) for c in turn.calls), turn.call_id)
        for turn in read.turns
        if turn.role != "system"
    ]
    names = () if body.get("tool_choice") == "none" else read.tools
    return Request(system, tuple(ToolSpec(name, "", {}) for name in names), messages, read.max_output)


class VirtualGateway:
    """What a played agent calls in place of HTTP. As over HTTP, a request outlives the caller who gives up on it."""

    def __init__(self, calls, nursery, workspace):
        self._calls, self._nursery, self.workspace = calls, nursery, workspace

    async def chat(self, messages, tools=(), model="scripted", **fields):
        """The assistant's message. Raises Refusal."""
        body = {"model": model, "messages": messages, **fields} | ({"tools": list(map(tool, tools))} if tools else {})
        request, downstream = AgentRequest.parse("openai-chat", json.dumps(body).encode(), {}), Downstream()
        outcomes, answered = [], trio.Event()

        async def serve():
            try:
                outcomes.append(json.loads((await self._calls.serve(request, downstream)).body))
            except Refusal as refusal:
                outcomes.append(refusal)
            answered.set()

        self._nursery.start_soon(serve)
        try:
            await answered.wait()
        finally:
            downstream.hang_up()
        if isinstance(outcomes[0], Refusal):
            raise outcomes[0]
        return outcomes[0]


@contextmanager
def playing(agent):
    async def run_program(worker, prompt, beside):
        code = 0
        try:
            text = await agent(VirtualGateway(worker._calls, beside, worker._context.workspace), prompt)
            worker._stdout.add(text.encode())
        except* Refusal:
            code = 1
        return code

    with mock.patch.object(AgentWorker, "_run_program", run_program):
        yield


async def reader(gateway, prompt):
    """The usual loop, with `read_file` as its one tool."""
    messages = [{"role": "user", "content": prompt}]
    while True:
        messages.append(message := await gateway.chat(messages, ["read_file"]))
        if not message.get("tool_calls"):
            return message["content"]
        for made in message["tool_calls"]:
            path = gateway.workspace / json.loads(made["function"]["arguments"]).get("path", "")
            text = path.read_text() if path.is_file() else "No such file."
            messages.append({"role": "tool", "tool_call_id": made["id"], "content": text})


def team_of(count, prompts=None):
    """An agent whose sub-agents run at once: one for each of `prompts`, or else `count` on its own prompt."""

    async def agent(gateway, prompt):
        reports, seats = [], trio.Semaphore(count)

        async def work(text):
            async with seats:
                reports.append(await reader(gateway, text))

        async with trio.open_nursery() as nursery:
            for text in prompts or [f"{prompt}\nYou are reader {number}." for number in range(count)]:
                nursery.start_soon(work, text)
        return "\n".join(reports)

    return agent
