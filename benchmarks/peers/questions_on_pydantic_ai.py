"""The questions of real_model.py on pydantic-ai, with one tool. It reads a job and prints the replies, both as JSON."""

import json
import sys
from pathlib import Path

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.exceptions import AgentRunError
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import RunUsage


def main() -> None:
    job = json.load(sys.stdin)
    files = {path.name: path.read_text("utf-8") for path in Path(job["folder"]).glob("*.txt")}

    def read_file(path: str) -> str:
        """Read a text file."""
        return files.get(Path(path).name, "There is no such file.")

    model = OpenAIChatModel(job["model"], provider=OpenAIProvider(base_url=job["url"], api_key=job["key"]))
    agent = Agent(
        model,
        instructions="Answer questions from the files. Be brief and exact.",
        tools=[read_file],
        model_settings={"max_tokens": job["max_output_tokens"]},
    )
    replies, tokens = [], 0
    for question in job["questions"]:
        usage, limits = RunUsage(), UsageLimits(request_limit=job["max_turns"])
        try:
            replies.append(agent.run_sync(question, usage=usage, usage_limits=limits).output)
        except AgentRunError:
            replies.append("")
        tokens += usage.total_tokens
    print(json.dumps([replies, tokens]))


if __name__ == "__main__":
    main()
