"""What a scripted model is: a function from a `Request` to a `Reply`, neither in any provider's dialect.

def model(request):
    if request.results:
        return say("Done.")
    return call("read_file", path="a.txt") + call("record_fact", text="Started")
"""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple


class Call(NamedTuple):
    name: str
    arguments: str  # JSON text, so that a script can write it badly
    id: str = ""  # the provider fills it in

    @property
    def args(self):
        try:
            return json.loads(self.arguments)
        except ValueError:
            return {}


class Turn(NamedTuple):
    role: str  # system, user, assistant or tool
    text: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str | None = None  # the call that a tool turn answers
    signature: str | None = None  # of an assistant turn's thinking
    breakpoint: bool = False  # a cache marker follows
    pictures: tuple[str, ...] = ()  # in base64


@dataclass
class Request:
    turns: list[Turn]
    tools: dict[str, str] = field(default_factory=dict)  # each name's definition, as JSON text
    max_output: int | None = None
    model: str = "scripted"
    output_schema: dict | None = None
    forces_tool: bool = False
    number: int = 0  # its place on the bill, from 1

    @classmethod
    def of(cls, request):
        """From a `workers.messages.Request`, to run a script with no HTTP."""
        turns = [Turn("system", part.text) for part in request.system]
        for message in request.messages:
            calls = tuple(Call(made.name, made.arguments, made.id) for made in message.calls)
            turns.append(Turn(message.role, message.text, calls, message.call_id))
        tools = {tool.name: json.dumps([tool.name, tool.description, tool.parameters]) for tool in request.tools}
        return cls(turns, tools, request.max_output_tokens, output_schema=request.output_schema)

    @property
    def pictures(self):
        return [picture for turn in self.turns for picture in turn.pictures]

    @cached_property
    def text(self):
        """All that the model is shown, but for the tool definitions."""
        return "\n".join(part for turn in self.turns for part in (turn.text, *(c.arguments for c in turn.calls)))

    @property
    def system(self):
        return "\n".join(turn.text for turn in self.turns if turn.role == "system")

    @property
    def opening(self):
        """The first user message, which for a worker opens with its intent."""
        return next((turn.text for turn in self.turns if turn.role == "user"), "")

    @property
    def calls(self):
        return [made for turn in self.turns for made in turn.calls]

    @property
    def results(self):
        return [turn.text for turn in self.turns if turn.role == "tool"]

    @property
    def step(self):
        """How many replies the conversation already has."""
        return sum(turn.role == "assistant" for turn in self.turns)

    @property
    def news(self):
        """The text that came after the model's last reply."""
        start = max((n for n, turn in enumerate(self.turns, 1) if turn.role == "assistant"), default=0)
        return "\n".join(turn.text for turn in self.turns[start:] if turn.role != "system")

    @property
    def is_planner(self):
        return "finish" in self.tools

    def told(self, notice):
        return any(notice in turn.text for turn in self.turns if turn.role in ("user", "tool"))


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[Call, ...] = ()
    reasoning_tokens: int = 0  # billed as output, spent first, never shown
    cut: bool = False
    signature: str | None = None

    def __add__(self, other):
        return Reply(self.text + other.text, self.calls + other.calls, self.reasoning_tokens + other.reasoning_tokens)


def say(text):
    return Reply(text)


def call(name, /, **args):
    return Reply(calls=(Call(name, json.dumps(args)),))


def steps(*replies):
    """A model that gives each conversation these replies in order, and then the last one again."""
    return lambda request: replies[min(request.step, len(replies) - 1)]


def team(planner, worker):
    """A model that plays one script in planner rounds and another in worker runs."""
    return lambda request: (planner if request.is_planner else worker)(request)
