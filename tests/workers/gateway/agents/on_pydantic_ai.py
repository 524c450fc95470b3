"""An agent on pydantic-ai, with its prompt on stdin."""

import sys
from pathlib import Path

from pydantic_ai import Agent, UsageLimits


def read_file(path: str) -> str:
    """Read a text file."""
    return Path(path).read_text()


agent = Agent("openai-responses:scripted", tools=[read_file])
print(agent.run_sync(sys.stdin.read(), usage_limits=UsageLimits(request_limit=None)).output)
