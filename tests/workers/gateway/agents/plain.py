"""An agent with no library. It reads files until the model answers, on the prompt from stdin or on each argument."""

import json
import os
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOOLS = [{"type": "function", "function": {"name": "read_file", "parameters": {"type": "object"}}}]


def ask(messages):
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": "scripted", "messages": messages, "tools": TOOLS}).encode(),
        {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"},
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def solve(prompt):
    messages = [{"role": "user", "content": prompt}]
    while (reply := ask(messages)).get("tool_calls"):
        messages.append(reply)
        for call in reply["tool_calls"]:
            path = Path(json.loads(call["function"]["arguments"])["path"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": path.read_text()})
    return reply["content"]


with ThreadPoolExecutor(16) as pool:
    print("\n".join(pool.map(solve, sys.argv[1:] or [sys.stdin.read()])))
