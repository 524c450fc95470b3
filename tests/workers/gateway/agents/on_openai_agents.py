"""An agent on the OpenAI Agents SDK, with its prompt on stdin."""

import sys
from pathlib import Path

import agents


@agents.function_tool
def read_file(path: str) -> str:
    """Read a text file."""
    return Path(path).read_text()


agents.set_tracing_disabled(True)
agent = agents.Agent("reader", model="scripted", tools=[read_file])
print(agents.Runner.run_sync(agent, sys.stdin.read(), max_turns=1000).final_output)
