"""Reads what a server should have parsed and did not: reasoning and tool calls in the text, and tokens in a name."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterator
from typing import Any

from workers.models.messages import Json, Request, ToolCall
from workers.models.wire.jsontext import as_arguments, parse_object

_REASONING_TAGS = {
    **{f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "seed:think")},
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
_REASONING = "|".join(rf"{re.escape(a)}.*?(?:{re.escape(b)}|\Z)" for a, b in _REASONING_TAGS.items())
_OPENING_REASONING = re.compile(rf"\A(?:(?>{_REASONING})\s*)+", re.S)
_FINAL_CHANNEL = re.compile(r"(<\|start\|>assistant)?<\|channel\|>final<\|message\|>")
_BAR = "[|\uff5c]"  # DeepSeek's tokens use the full-width bar

# What the chat templates of open models open a tool call with.
_CALL_OPENING = re.compile(
    r"<(?:\w+:)?(?:tool_?calls?|function_?calls?)>|<function[= ]|<invoke name=|\[TOOL_(?:CALLS|REQUEST)\]"
    rf"|<{_BAR}(?:python_tag|tool.calls?[^<>]{{0,20}}?|DSML[^<>]{{0,20}}?){_BAR}?>"
    r"|(?:<\|start\|>assistant)?(?:<\|channel\|>\w+ )?to=functions\.",
    re.IGNORECASE,
)
_END_TOKEN = re.compile(rf"(?<=[}}\]])(?:\s*(?:<{_BAR}[^<>]+>|</s>|<end_of_turn>|</tool_call>))+\s*$")
_MARKUP = re.compile(r"<[^<>\n]{1,60}>|\[/?[A-Z_]{4,20}\]|```\w*|to=functions\.")
# No element may hold another's opening. A model that loops on one would otherwise take quadratic time to read.
_XML_OPENING = r"<(?:function=|(?:function|invoke) name=\"?)"
_XML_CALL = re.compile(rf"{_XML_OPENING}([\w.-]+)\"?>((?:(?!{_XML_OPENING}).)*?)</(?:function|invoke)>", re.S)
_XML_PARAMETER = re.compile(r"<parameter(?:=| name=\"?)([\w.-]+)\"?>\n?((?:(?!<parameter).)*?)\n?</parameter>", re.S)
_FENCE = re.compile(r"```\w*+(.*)```", re.S)
_CALL_SHAPE = re.compile(
    r'\s*+(?:```\w*+)?[\s\[]*+\{\s*"name"\s*:\s*"[\w.-]+"\s*,\s*"(arguments|parameters)"\s*:\s*["{]'
)
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_LONGEST_PYTHON_CALL = 20_000
_JSON = json.JSONDecoder(strict=False)


def without_reasoning(text: str) -> str:
    """The text after any blocks of reasoning that open it. A block that never closes leaves nothing."""
    rest = text.lstrip()
    if not rest.startswith(tuple(_REASONING_TAGS)):
        # Some templates write the opening tag into the prompt, so that the reply has only the closing one.
        before, closing, after = text.partition("</think>")
        ends_reasoning = closing and after[:1] in "\n{[<" and not re.search(r"<think>|```", before)
        return after.lstrip() if ends_reasoning and parse_object(text) is None else text
    return _FINAL_CHANNEL.sub("", _OPENING_REASONING.sub("", rest), count=1)


def without_end_token(text: str) -> str:
    """JSON without the template's token that a server failed to take off its end."""
    token = _END_TOKEN.search(text, max(len(text) - 80, 0))
    return text[: token.start()] if token and text.lstrip().startswith(("{", "[")) else text


def offered_name(name: str, offered: Collection[str]) -> str:
    """The tool that a name means, once a template's tokens and a namespace are taken off. Else the name itself."""
    if name in offered:
        return name
    words = re.findall(r"[\w-]+", _MARKUP.sub(" ", re.split(r"(?<=\w)[<\[(\n]", name)[0]))
    words = [word.lower() for word in words if word not in ("functions", "function", "tools", "default_api")]
    bare = [word for word in words if not word.isdigit()]
    matches = [tool for tool in offered if [tool.lower()] == bare]
    return matches[0] if len(matches) == 1 else name


def calls_in_text(text: str, request: Request) -> tuple[str, list[ToolCall]] | None:
    """The prose and the calls of a reply whose text ends with well-formed calls of offered tools."""
    offered = [tool.name for tool in request.tools]
    start = unparsed_call_at(text, request)
    if start is None:
        return None
    calls = [ToolCall("", offered_name(name, offered), arguments) for name, arguments in _read_calls(text[start:])]
    if not calls or any(call.name not in offered for call in calls):
        return None
    return text[:start].rstrip(), calls


def unparsed_call_at(text: str, request: Request) -> int | None:
    """Where the text begins an attempt at a tool call, whether or not that can be read."""
    offered = [tool.name for tool in request.tools]
    opening = _CALL_OPENING.search(text)
    if opening and not _is_in_code(text, opening.start()):
        start = _marked_call_at(text, opening, offered, request)
    else:
        start = _bare_call_at(text.rstrip(), offered, request) if offered else None
    if start is None:
        return None
    # A call that the model was shown is a quotation, and running it would let a document choose what is run.
    quoted = _squeezed(text[start:])
    is_quotation = any(m.role != "assistant" and quoted in _squeezed(m.text) for m in request.messages)
    return None if is_quotation else start


def _squeezed(text: str) -> str:
    """The text without the fences, line numbers and spacing that quoting it can change."""
    return re.sub(r"(?m)```\w*|^ *\d+[|:\t]|\s", "", text)


def _marked_call_at(text: str, opening: re.Match[str], offered: Collection[str], request: Request) -> int | None:
    start = opening.start()
    if not offered and (not request.messages or _was_asked_for(opening[0], request)):
        return None
    # In the middle of a line, it is a mention unless a tool's name follows.
    is_inline = text[:start].rpartition("\n")[2].strip()
    return None if is_inline and not any(name in text[start : start + 200] for name in offered) else start


def _bare_call_at(text: str, offered: Collection[str], request: Request) -> int | None:
    """With no markup, a call is the whole reply, or its last paragraph or fence."""
    if any(name in text for name in offered):
        fence = text.rfind("```", 0, len(text) - 3) if text.endswith("```") else -1
        for start in (0, max(fence, 0), text.rfind("\n\n") + 1):
            if any(offered_name(name, offered) in offered for name, _ in _bare_calls(text[start:])):
                return start
    # This one is broken, or names no tool that there is. It could still be data of a shape that the user asked for.
    shape = _CALL_SHAPE.match(text)
    return 0 if shape and not _was_asked_for(shape[1], request) else None


def _was_asked_for(words: str, request: Request) -> bool:
    prompts = [*(part.text for part in request.system), *(m.text for m in request.messages if m.role == "user")]
    return any(words in prompt for prompt in prompts)


def _is_in_code(text: str, at: int) -> bool:
    before = text[:at]
    return before.count("```") % 2 == 1 or before.rpartition("\n")[2].count("`") % 2 == 1


def _read_calls(text: str) -> list[tuple[str, str]]:
    """The name and arguments of each call, or nothing if any part of the text is not understood."""
    if not _CALL_OPENING.match(text):
        return _bare_calls(text)
    try:
        return list(_xml_calls(text) if _XML_CALL.search(text) else _json_calls(text))
    except (ValueError, RecursionError):
        return []


def _xml_calls(text: str) -> Iterator[tuple[str, str]]:
    if _MARKUP.sub("", _XML_CALL.sub("", text)).strip():
        raise ValueError("there is more than calls here")
    for name, inside in _XML_CALL.findall(text):
        if inside.lstrip().startswith("{"):
            yield name, inside.strip()
        elif _XML_PARAMETER.sub("", inside).strip():
            raise ValueError("a parameter is not closed")
        else:  # every value is text here, and the tool's schema says later which are not
            yield name, json.dumps(dict(_XML_PARAMETER.findall(inside)), ensure_ascii=False)


def _json_calls(text: str) -> Iterator[tuple[str, str]]:
    """JSON values between template tokens. Each is a whole call, or the arguments of a name written before it."""
    at = 0
    while opening := re.compile(r"\{|\[\s*\{").search(text, at):
        words = _MARKUP.sub(" ", text[at : opening.start()]).replace(";", " ").split()
        names = [word for word in words if word not in ("function", "json", "assistant", "commentary", "analysis")]
        value, at = _JSON.raw_decode(text, opening.start())
        if len(names) == 1 and isinstance(value, dict):
            yield names[0], as_arguments(value)
        elif not names and (calls := _whole_calls(value)):
            yield from calls
        else:
            raise ValueError("this is not a call")
    if _MARKUP.sub("", text[at:]).strip():
        raise ValueError("there is more than calls here")


def _bare_calls(text: str) -> list[tuple[str, str]]:
    """Calls that are the whole of a text or of its code fence, as JSON or as Python."""
    text = fenced[1].strip() if (fenced := _FENCE.fullmatch(text.strip())) else text.strip()
    try:
        if re.match(r"\[?[\w.]+\(", text) and len(text) < _LONGEST_PYTHON_CALL:
            return _python_calls(text)
        return list(_json_calls(text)) if text.startswith(("{", "[")) else []
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return []


def _python_calls(text: str) -> list[tuple[str, str]]:
    with warnings.catch_warnings(action="ignore"):  # of unknown escapes
        whole = ast.parse(text, mode="eval").body
    if isinstance(whole, ast.Call) and ast.unparse(whole.func) == "print" and len(whole.args) == 1:
        whole = whole.args[0]  # as Gemini writes it
    calls = []
    for node in whole.elts if isinstance(whole, ast.List) else [whole]:
        if not isinstance(node, ast.Call) or node.args:
            return []
        arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
        calls.append((ast.unparse(node.func), json.dumps(arguments, ensure_ascii=False)))
    return calls


def _whole_calls(value: Any) -> list[tuple[str, str]]:
    if isinstance(value, dict) and "tool_calls" in value:
        value = value["tool_calls"]
    calls = []
    for item in value if isinstance(value, list) else [value]:
        call: Json = item.get("function", item) if isinstance(item, dict) else {}
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return []
        arguments = [call[key] for key in _ARGUMENT_KEYS if key in call]
        if len(arguments) != 1 or call.keys() - {"name", "type", "id", *_ARGUMENT_KEYS}:
            return []
        calls.append((call["name"], as_arguments(arguments[0])))
    return calls
