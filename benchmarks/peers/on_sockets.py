"""The floor: the same requests from a bare asyncio loop, with no HTTP library, validation, retries or storage."""

import asyncio
import json
import re
from urllib.parse import urlsplit

from job import LAST_CALL, PLANNER, PLANNER_CAP, WORKER, WORKER_CAP, Tally, delegation, job, read_file, run

server, open_connections = urlsplit(job.base_url), []
HEAD = f"POST {server.path}/chat/completions HTTP/1.1\r\nhost: {server.netloc}\r\nauthorization: Bearer {job.key}\r\n"


async def complete(request):
    connection = open_connections.pop() if open_connections else None
    reader, writer = connection or await asyncio.open_connection(server.hostname, server.port)
    body = json.dumps(request).encode()
    writer.write(f"{HEAD}content-length: {len(body)}\r\n\r\n".encode() + body)
    length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
    response = json.loads(await reader.readexactly(int(length)))
    open_connections.append((reader, writer))
    Tally.tokens += response["usage"]["total_tokens"]
    return response["choices"][0]["message"]


def agent(instructions, tool, argument, output_cap):
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
    fixed = {"model": job.model, "max_tokens": output_cap, "tools": [{"type": "function", "function": function}]}

    async def answer(call):
        result = await tool(**json.loads(call["function"]["arguments"]))
        return {"role": "tool", "tool_call_id": call["id"], "content": result}

    async def converse(text, cap, earlier=()):
        history = [*earlier, {"role": "user", "content": text}]
        while True:
            Tally.check(cap, history)
            reply = await complete({**fixed, "messages": [{"role": "system", "content": instructions}, *history]})
            if not reply.get("tool_calls"):
                return reply["content"]
            history += [reply, *await asyncio.gather(*map(answer, reply["tool_calls"]))]

    return converse


worker = agent(WORKER, read_file, "path", job.worker_output)
delegate = delegation(lambda text: worker(text, WORKER_CAP), lambda history: worker(LAST_CALL, None, history))
run(agent(PLANNER, delegate, "description", job.planner_output)(job.goal, PLANNER_CAP))
