"""An agent on the openai SDK: on_openai.py chat|responses whole|stream [MODEL], with its prompt on stdin."""

import json
import sys
from pathlib import Path

from openai import OpenAI

api, streams, model = sys.argv[1], sys.argv[2] == "stream", (sys.argv[3:] or ["scripted"])[0]
client, history = OpenAI(), [{"role": "user", "content": sys.stdin.read()}]
PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
READ = {"name": "read_file", "description": "Read a text file.", "parameters": PARAMETERS}


def read(arguments):
    path = Path(json.loads(arguments)["path"])
    return path.read_text() if path.is_file() else "There is no such file."


def chat_turn():
    request = {"model": model, "messages": history, "tools": [{"type": "function", "function": READ}]}
    if streams:
        text, calls = "", []
        for chunk in client.chat.completions.create(**request, stream=True):
            delta = chunk.choices[0].delta  # as most scripts do, it takes every chunk to have a choice
            text += delta.content or ""
            for part in delta.tool_calls or ():
                if part.id:
                    calls.append(
                        {"id": part.id, "type": "function", "function": {"name": "read_file", "arguments": ""}}
                    )
                calls[-1]["function"]["arguments"] += part.function.arguments or ""
    else:
        message = client.chat.completions.create(**request).choices[0].message
        text, calls = message.content, [call.model_dump() for call in message.tool_calls or ()]
    history.append({"role": "assistant", "content": text, "tool_calls": calls})
    history.extend(
        {"role": "tool", "tool_call_id": c["id"], "content": read(c["function"]["arguments"])} for c in calls
    )
    return None if calls else text


def responses_turn():
    request = {"model": model, "input": history, "tools": [{"type": "function", **READ}]}
    if streams:
        response = list(client.responses.create(**request, stream=True))[-1].response
    else:
        response = client.responses.create(**request)
    history.extend(item.model_dump(exclude_none=True) for item in response.output)
    calls = [item for item in response.output if item.type == "function_call"]
    history.extend({"type": "function_call_output", "call_id": c.call_id, "output": read(c.arguments)} for c in calls)
    return None if calls else response.output_text


while (answer := chat_turn() if api == "chat" else responses_turn()) is None:
    pass
print(answer)
