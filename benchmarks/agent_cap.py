"""Prints how much of a cap one long cached conversation spends on work, and how much on its last turn."""

import json
import sys
import tempfile
from pathlib import Path

from tests.support.billing import PrefixCache
from tests.support.job import Job
from tests.support.provider import Provider, call, say

CAPS = (1, 3, 10)  # dollars
AGENT = """
import anthropic
client, messages = anthropic.Anthropic(), [{"role": "user", "content": "Read."}]
fields = {"tools": [{"name": "page", "input_schema": {"type": "object"}}], "cache_control": {"type": "ephemeral"}}
while True:
    reply = client.messages.create(model="scripted", max_tokens=4096, messages=messages, **fields)
    if reply.stop_reason != "tool_use":
        break
    result = {"type": "tool_result", "tool_use_id": reply.content[0].id, "content": "word " * 2000}
    messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
"""


class Claude(Provider):
    """It loses its cached messages when `tool_choice` changes."""

    def _serve(self, dialect, path, headers, payload):
        if path == dialect.path and "tool_choice" in json.loads(payload):
            self._cache = PrefixCache()
        return super()._serve(dialect, path, headers, payload)


def shares(cap):
    """Of the cap, by the provider's own bill: what went on work, and what on the last turn."""

    def model(request):
        return say("Stopped.") if request.told("[Budget reached]") else call("page")

    with tempfile.TemporaryDirectory() as folder, Claude(model, window=1_000_000, keep_requests=False) as provider:
        job = Job(Path(folder), provider, protocol="anthropic")
        (job.workspace / "agent.py").write_text(AGENT)
        result = job.run("exec", "--task", "task.yaml", "--usd", cap, "--json", sys.executable, "agent.py").result
        job.reconcile()
    assert "Stopped." in result["answer"] and provider.usd <= cap
    last = provider.bill[-1].charge.nanousd(provider.price) / 1e9
    return (provider.usd - last) / cap, last / cap


def main():
    print("| Cap | Spent on work | On the last turn |\n|--:|--:|--:|")
    for cap in CAPS:
        work, last = shares(cap)
        print(f"| ${cap} | {work:.0%} | {last:.0%} |", flush=True)


if __name__ == "__main__":
    main()
