"""Scores a small real model on questions about files, under orchestrate and under pydantic-ai.

    python benchmarks/real_model.py [--peer-python VENV/bin/python] [--questions N] [WAY ...]

Every way asks the same server, which runs on this machine at temperature 0. A reply is right if it holds the expected
words and is too short to be the passage again.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import tempfile
import tomllib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import trio

import orchestrator
from workers.models.local import describe, serve
from workers.models.settings import ModelSettings

MODEL = "ibm-granite/granite-4.0-350m"
HERE = Path(__file__).parent
KEY_VARIABLE = "LOCAL_MODEL_KEY"
LONGEST_REPLY = 300  # characters; every passage is longer
MAX_TURNS, MAX_OUTPUT_TOKENS, WINDOW = 6, 1024, 8192
WAYS = ("tools", "attached", "pydantic-ai")


@dataclass(frozen=True)
class Question:
    file: str
    text: str
    expected: str

    @property
    def with_file_named(self) -> str:
        return f"Read {self.file} and answer: {self.text}"

    def is_answered_by(self, reply: str) -> bool:
        return len(reply) <= LONGEST_REPLY and f" {_words(self.expected)}" in f" {_words(reply)}"


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.lower().replace(",", "")))


def write_passages(folder: Path) -> list[Question]:
    questions = []
    for name, passage in tomllib.loads((HERE / "real_model_questions.toml").read_text("utf-8")).items():
        (folder / f"{name}.txt").write_text(passage["text"], "utf-8")
        questions += [Question(f"{name}.txt", *pair) for pair in passage["questions"]]
    return questions


def ask_orchestrate(questions: list[Question], folder: Path, url: str, *, attached: bool) -> tuple[list[str], int]:
    """Returns the replies, and the tokens that they took."""
    model = {"provider": "llamacpp", "name": MODEL, "base_url": url, "api_key_env": KEY_VARIABLE}
    task: dict[str, Any] = {
        "goal": "Answer questions from the files.",
        "workspace": str(folder),
        "model": model | {"context_window": WINDOW, "max_output_tokens": MAX_OUTPUT_TOKENS},
        "planner": "none",
        "workers": {"concurrency": 1, "max_turns": MAX_TURNS},
        "intents": [question.with_file_named for question in questions],
    }
    if attached:
        task["workers"]["tools"] = "none"
        task["intents"] = [{"description": question.text, "files": [question.file]} for question in questions]
    result = orchestrator.run(task, database=f"sqlite:///{folder / '.orchestrate' / 'runs.db'}")
    return [str(intent["result"]) for intent in result.intents], result.spent.tokens


def ask_pydantic_ai(questions: list[Question], folder: Path, url: str, python: str) -> tuple[list[str], int]:
    job = {"url": url, "key": os.environ[KEY_VARIABLE], "model": MODEL, "folder": str(folder)}
    limits = {"max_turns": MAX_TURNS, "max_output_tokens": MAX_OUTPUT_TOKENS}
    given = json.dumps(job | limits | {"questions": [question.with_file_named for question in questions]})
    command = [python, str(HERE / "peers" / "questions_on_pydantic_ai.py")]
    ran = subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, env={}, check=True)
    replies, tokens = json.loads(ran.stdout)
    return replies, tokens


async def main(arguments: argparse.Namespace) -> None:
    model = describe(ModelSettings(provider="local", name=MODEL, context_window=WINDOW), HERE)
    ways = {
        "tools": partial(ask_orchestrate, attached=False),
        "attached": partial(ask_orchestrate, attached=True),
        "pydantic-ai": partial(ask_pydantic_ai, python=arguments.peer_python),
    }
    async with serve(model, print) as (url, key):
        os.environ[KEY_VARIABLE] = key
        with tempfile.TemporaryDirectory() as folder:
            questions = write_passages(Path(folder))[: arguments.questions]
            for way in arguments.ways:
                replies, tokens = await trio.to_thread.run_sync(ways[way], questions, Path(folder), url)
                wrong = [(q, reply) for q, reply in zip(questions, replies, strict=True) if not q.is_answered_by(reply)]
                for question, reply in wrong if arguments.show_wrong else ():
                    print(f"  {question.with_file_named} {reply[:200]!r}")
                right = len(questions) - len(wrong)
                print(f"{way}: {right} of {len(questions)} right, {tokens // len(questions):,} tokens a question")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ways", nargs="*", metavar="WAY", help=f"{', '.join(WAYS)}; by default, all that can run")
    parser.add_argument("--peer-python", type=os.path.abspath, help="a Python that has pydantic-ai (see peers.txt)")
    parser.add_argument("--questions", type=int, help="ask only the first so many")
    parser.add_argument("--show-wrong", action="store_true", help="print the wrong replies")
    arguments = parser.parse_args()
    available = WAYS if arguments.peer_python else WAYS[:2]
    if unknown := [way for way in arguments.ways if way not in available]:
        parser.error(f"{unknown[0]} is not one of {', '.join(available)}. pydantic-ai needs --peer-python.")
    arguments.ways = arguments.ways or available
    return arguments


if __name__ == "__main__":
    trio.run(main, parse_arguments())
