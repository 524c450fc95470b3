"""An agent on the anthropic SDK: on_anthropic.py whole|stream, with its prompt on stdin."""

import sys
from pathlib import Path

from anthropic import Anthropic

client, history = Anthropic(), [{"role": "user", "content": sys.stdin.read()}]
request = {
    "model": "scripted",
    "max_tokens": 8000,
    "system": "Read the files that you are asked to.",
    "tools": [{"name": "read_file", "input_schema": {"type": "object"}}],
    "messages": history,
}

while True:
    if sys.argv[1] == "stream":
        with client.messages.stream(**request) as stream:
            reply = stream.get_final_message()
    else:
        reply = client.messages.create(**request)
    if not (calls := [block for block in reply.content if block.type == "tool_use"]):
        break
    results = [
        {"type": "tool_result", "tool_use_id": c.id, "content": Path(c.input["path"]).read_text()} for c in calls
    ]
    history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
print(*(block.text for block in reply.content if block.type == "text"))
