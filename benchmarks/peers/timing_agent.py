"""An agent that sends each streamed request both through the gateway and straight to a provider, and times the two.

timing_agent.py DIRECT_URL CONVERSATIONS. Each conversation grows from about 45 kB to 55 kB in ten calls.
"""

import http.client
import json
import os
import random
import sys
import time
from statistics import median
from urllib.parse import urlsplit

WORDS = "which party shall renew every lease under these terms when its rent falls due and who must sign"
CALLS = 10


def text(size):
    return " ".join(random.choices(WORDS.split(), k=size // 5))[:size]


def exchange(connection, body, headers):
    """The seconds until the first byte of the stream, and the stream's events."""
    start = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body, headers)
    response = connection.getresponse()
    stream = response.read(1)
    seconds = time.perf_counter() - start
    stream += response.read()
    assert response.status == 200, stream
    return seconds, [json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]


def tool_call(events):
    parts = [part for event in events for choice in event["choices"] for part in choice["delta"].get("tool_calls", ())]
    arguments = "".join(part["function"]["arguments"] for part in parts)
    return {"id": parts[0]["id"], "type": "function", "function": {"name": "read_file", "arguments": arguments}}


def answered(call):
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": text(900)},
    ]


random.seed(0)
gateway, direct = (
    http.client.HTTPConnection(urlsplit(url).netloc) for url in (os.environ["OPENAI_BASE_URL"], sys.argv[1])
)
key = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
tools = [{"type": "function", "function": {"name": f"tool_{n}", "description": text(1400)}} for n in range(10)]
system, added = {"role": "system", "content": text(30_000)}, []
for _ in range(int(sys.argv[2])):
    messages = [system, {"role": "user", "content": text(500)}]
    for _ in range(CALLS):
        request = {"model": "scripted", "messages": messages, "tools": tools, "max_tokens": 4096, "stream": True}
        body = json.dumps(request | {"stream_options": {"include_usage": True}}).encode()
        if len(added) % 2:  # in turns, since the providers share a cache of token counts
            (straight, _), (through, events) = exchange(direct, body, {}), exchange(gateway, body, key)
        else:
            (through, events), (straight, _) = exchange(gateway, body, key), exchange(direct, body, {})
        added.append(through - straight)
        messages += answered(tool_call(events))
print(json.dumps({"calls": len(added), "added_seconds": median(added), "cpu": time.process_time()}))
