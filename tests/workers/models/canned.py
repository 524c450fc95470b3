"""A server on loopback that answers with given bytes, and replies in each protocol for it to give."""

import json
import re
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import trio

from workers.models.connect import connect
from workers.models.messages import Instruction, Message, Request, ToolSpec
from workers.models.resolve import resolve_model
from workers.models.settings import ModelSettings

CONFIG = Path(__file__).parents[3] / "config"
KEY = "made-up-key/0123456789"
PROTOCOLS = ["openai", "openai-responses", "anthropic"]
READ = ToolSpec("read_file", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
HANG_UP = object()


@dataclass
class Received:
    path: str
    headers: dict
    body: dict


@dataclass
class Server:
    """An answer is bytes, HANG_UP, an async function to wait for, or a list of those. The last answer repeats."""

    answers: list
    received: list = field(default_factory=list)
    connections: int = 0
    url: str = ""

    async def handle(self, stream):
        self.connections += 1
        buffer = b""
        with suppress(trio.BrokenResourceError):
            async for chunk in stream:
                buffer += chunk
                head, gap, body = buffer.partition(b"\r\n\r\n")
                if not gap or len(body) < int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
                    continue
                buffer = b""
                first, *lines = head.decode().split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                self.received.append(Received(first.split()[1], headers, json.loads(body.decode())))
                answer = self.answers[min(len(self.received), len(self.answers)) - 1]
                for step in answer if isinstance(answer, list) else [answer]:
                    if step is HANG_UP:
                        return
                    await (step() if callable(step) else stream.send_all(step))

    @property
    def body(self):
        return self.received[-1].body


@asynccontextmanager
async def serving(*answers):
    server = Server(list(answers))
    async with trio.open_nursery() as nursery:
        listeners = await nursery.start(partial(trio.serve_tcp, server.handle, 0, host="127.0.0.1"))
        server.url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        yield server
        nursery.cancel_scope.cancel()


def resolve(settings, **env):
    parsed = None if settings is None else ModelSettings.model_validate(settings)
    return resolve_model(parsed, env=env, config=CONFIG, folder=Path())


def model_at(url, provider, **settings):
    defaults = {"name": "made-up", "api_key_env": "KEY", "context_window": 100_000, "price": {"input": 1, "output": 2}}
    return resolve({"provider": provider, "base_url": f"{url}/v1", **defaults, **settings}, KEY=KEY)


@asynccontextmanager
async def talking(provider, *answers, **settings):
    async with (
        serving(*answers) as server,
        connect(model_at(server.url, provider, **settings), {"KEY": KEY}, print) as client,
    ):
        yield client, server


def ask(*messages, system=(Instruction("Be brief."),), **fields):  # noqa: B008
    return Request(system, (READ,), [Message("user", "Read a.txt"), *messages], 500, **fields)


def answered(reply):
    """The request that follows a reply, with a result for each of its calls."""
    return ask(reply.message, *(Message("tool", "done", call_id=call.id) for call in reply.message.calls))


def http(body, status=200, headers=None):
    payload = body if isinstance(body, bytes) else json.dumps(body).encode()
    kind = "text/event-stream" if payload.startswith((b"data:", b"event:")) else "application/json"
    fields = {"content-type": kind, "content-length": len(payload), **(headers or {})}
    return (
        f"HTTP/1.1 {status} -\r\n{''.join(f'{k}: {v}' + chr(13) + chr(10) for k, v in fields.items())}\r\n".encode()
        + payload
    )


def events(items):
    lines = []
    for item in items:
        if isinstance(item, dict) and "type" in item:
            lines.append(f"event: {item['type']}\n")
        lines.append(f"data: {item if isinstance(item, str) else json.dumps(item)}\n\n")
    return "".join(lines).encode(errors="replace")


def sse(items, **options):
    return http(events(items), **options)


def chunk(delta=None, finish=None, **fields):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return {
        "id": "r1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "served",
        "choices": choices,
        **fields,
    }


def fragment(arguments, name=None, **fields):
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return {"tool_calls": [{"function": function, **fields}]}


def chat(*deltas, finish="stop", usage=None):
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120} if usage is None else usage
    return [chunk({"role": "assistant"}), *map(chunk, deltas), chunk({}, finish), chunk(usage=usage), "[DONE]"]


def said(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content, **fields}


def called(call_id, arguments, name="read_file"):
    return {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name, "arguments": arguments}


def responses(*items, status="completed", usage=None, **fields):
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120} if usage is None else usage
    whole = {"id": "r1", "object": "response", "model": "served", "status": status, "output": items, "usage": usage}
    stream = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}}]
    for index, item in enumerate(items):
        stream += [
            {"type": f"response.output_item.{s}", "output_index": index, "item": item} for s in ("added", "done")
        ]
    stream.append({"type": f"response.{status}", "response": whole | fields})
    return [event | {"sequence_number": n} for n, event in enumerate(stream)]


def text_block(*pieces):
    return {"type": "text", "text": ""}, *({"type": "text_delta", "text": piece} for piece in pieces)


def tool_block(call_id, *pieces, name="read_file"):
    start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
    return start, *({"type": "input_json_delta", "partial_json": piece} for piece in pieces)


def anthropic(*blocks, stop="end_turn", usage=None, final=None):
    usage = {"input_tokens": 100, "output_tokens": 1} if usage is None else usage
    message = {"id": "r1", "type": "message", "role": "assistant", "model": "served", "content": [], "usage": usage}
    stream = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (start, *deltas) in enumerate(blocks):
        stream.append({"type": "content_block_start", "index": index, "content_block": start})
        stream += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    final = {"output_tokens": 20} if final is None else final
    return [
        *stream,
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": final},
        {"type": "message_stop"},
    ]


def reply_of(provider, text="", calls=()):
    """One reply's events in any protocol. A call is (id, name, arguments)."""
    if provider == "anthropic":
        return anthropic(text_block(text), *(tool_block(i, a, name=n) for i, n, a in calls))
    if provider == "openai-responses":
        return responses(said(text), *(called(i, a, n) for i, n, a in calls))
    return chat({"content": text}, *(fragment(a, n, id=i, index=k) for k, (i, n, a) in enumerate(calls)))
