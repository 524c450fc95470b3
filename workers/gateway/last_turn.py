"""How a request is made a conversation's last: what is added to it, and which tool it may still call."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from workers.gateway.items import messages_of
from workers.gateway.request import AgentRequest
from workers.models.base import Model
from workers.models.messages import Json, Reply
from workers.models.wire.jsontext import as_object, as_text

SMALL_MODEL_SERVERS = ("local", "llamacpp", "ollama")
# As pydantic-ai, smolagents, Claude Code and opencode name the tool by which a typed agent ends.
_OUTPUT_TOOL = re.compile(r"final_?(result|answer|output)\w*|structured_?output", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class LastTurn:
    """The notice, and what the reply may be."""

    notice: str
    output_tools: tuple[str, ...] = ()  # a typed agent fails on prose, and ends well on a call of one of these
    keeps_choice: bool = False  # the notice alone asks for an answer, as Claude loses its cache with `tool_choice`

    @classmethod
    def of(cls, request: AgentRequest, texts: Mapping[str, str], keeps_choice: bool) -> LastTurn:
        if tools := _output_tools(request):
            return cls(texts["agent-last-typed-turn"], tools, keeps_choice)
        return cls(texts["agent-last-turn"], (), keeps_choice)

    def answer_in(self, reply: Reply) -> str:
        """What the reply hands in, which is nothing if it goes on with the work."""
        message = reply.message
        if not message.calls:
            return message.text
        return next((call.arguments for call in message.calls if call.name in self.output_tools), "")

    def applied_to(self, body: Json, request: AgentRequest, model: Model) -> Json:
        body = body | {request.history_key: self._with_notice(request, model)}
        if self.keeps_choice or not request.tools:
            return body
        if self.output_tools:
            is_sure = _must_call(request) and len(self.output_tools) == 1 and not body.get("functions")
            return body | {"tool_choice": _choice_of(self.output_tools[0], request)} if is_sure else body
        if model.provider in SMALL_MODEL_SERVERS:  # under `none`, these write a call as text
            return {name: value for name, value in body.items() if name not in ("tools", "tool_choice")}
        choice = "function_call" if body.get("functions") else "tool_choice"
        return body | {choice: {"type": "none"} if request.wire == "anthropic" else "none"}

    def _with_notice(self, request: AgentRequest, model: Model) -> list[Json]:
        """Append the notice. It joins the last message where a chat template would refuse one more from the user."""
        items, end = request.items, len(request.items)
        while request.wire == "anthropic" and end > 1 and items[end - 1].get("role") == "system":
            end -= 1  # such a message must end the list, or come before the assistant's
        last = items[end - 1]
        must_join = last.get("role") == "user" or (last.get("role") == "tool" and model.dialect.strict_roles)
        if request.wire == "openai-chat" and must_join and isinstance(last.get("content"), str):
            return [*items[:-1], {**last, "content": f"{last['content']}\n\n{self.notice}"}]
        return [*items[:end], {"role": "user", "content": self.notice}, *items[end:]]


def typed_answer(reply: Reply) -> str:
    """What an ordinary turn gave to an output tool. The agent will send no result for that call."""
    return next((call.arguments for call in reply.message.calls if _OUTPUT_TOOL.fullmatch(call.name)), "")


def _output_tools(request: AgentRequest) -> tuple[str, ...]:
    """Those with a known name or else, if the agent takes nothing but calls, the ones that it has yet to use."""
    names = [as_text(as_object(tool.get("function", tool)).get("name")) for tool in request.tools]
    if (known := tuple(filter(_OUTPUT_TOOL.fullmatch, names))) or not _must_call(request):
        return known
    used = {call.name for item in request.items for message in messages_of(item) for call in message.calls}
    return tuple(name for name in names if name and name not in used)


def _must_call(request: AgentRequest) -> bool:
    choice = request.body.get("tool_choice")
    return (as_object(choice).get("mode") or as_object(choice).get("type") or choice) in ("required", "any")


def _choice_of(name: str, request: AgentRequest) -> Json:
    if request.wire == "openai-chat":
        return {"type": "function", "function": {"name": name}}
    return {"type": "tool" if request.wire == "anthropic" else "function", "name": name}
