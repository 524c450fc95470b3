"""What a server should have parsed and left in the text."""

import json

import pytest

from tests.workers.models.canned import PROTOCOLS, answered, ask, chat, model_at, reply_of, sse, talking
from workers.models.messages import Instruction, Message, Request, ToolCall
from workers.models.wire.protocol import RawReply, stop_for, to_reply

MODEL = model_at("http://127.0.0.1:1", "openai")
ARGUMENTS = '{"path": "a.txt"}'
CALL = f'{{"name": "read_file", "arguments": {ARGUMENTS}}}'
BAR = "\uff5c"


def read(text, request=None, calls=()):
    return to_reply(RawReply(text, calls, "done", None, None, "r1", "served"), MODEL, request or ask(), None)


def calls_of(reply):
    return [(call.name, json.loads(call.arguments)) for call in reply.message.calls]


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>{CALL}",
        f"[TOOL_CALLS][{CALL}]",
        f"[TOOL_CALLS]read_file[ARGS]{ARGUMENTS}",
        f"[TOOL_REQUEST]{CALL}[END_TOOL_REQUEST]",
        f"<|python_tag|>{CALL.replace('arguments', 'parameters')}<|eom_id|>",
        f"<function=read_file>{ARGUMENTS}</function>",
        "<tool_call>\n<function=read_file>\n<parameter=path>\na.txt\n</parameter>\n</function>\n</tool_call>",
        '<function_calls><invoke name="read_file"><parameter name="path">a.txt</parameter></invoke></function_calls>',
        f"<{BAR}tool▁calls▁begin{BAR}><{BAR}tool▁call▁begin{BAR}>read_file<{BAR}tool▁sep{BAR}>{ARGUMENTS}",
        f"<|tool_calls_section_begin|><|tool_call_begin|>functions.read_file:0<|tool_call_argument_begin|>{ARGUMENTS}",
        f"<|channel|>commentary to=functions.read_file <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
        CALL,
        f"```json\n{CALL}\n```",
        f"I will look.\n\n{CALL}",
        f"I will look. <tool_call>{CALL}</tool_call>",
        f"<think>Look first.</think><tool_call>{CALL}</tool_call>",
        '[read_file(path="a.txt")]',
        'read_file(path="a.txt")',
        '```tool_code\nprint(default_api.read_file(path="a.txt"))\n```',
    ],
)
def test_a_well_formed_call_in_the_text_is_a_call(text):
    reply = read(text)
    assert (reply.stop, calls_of(reply)) == ("done", [("read_file", {"path": "a.txt"})])
    assert reply.message.text in ("", "I will look.")


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{CALL[:-3]}</tool_call>",
        f"<tool_call>{CALL.replace('read_file', 'shell')}</tool_call>",
        f"<tool_call>{CALL}</tool_call>\nThe file says 7.",
        "<tool_call>read_file<arg_key>path</arg_key><arg_value>a.txt</arg_value></tool_call>",
        "<function=read_file><parameter=path>a.txt</function>",
        CALL[:-3],
        CALL.replace("read_file", "open_file"),
    ],
)
def test_a_call_that_cannot_be_read_is_neither_run_nor_a_result(text):
    reply = read(text)
    assert (reply.stop, reply.message.calls) == ("failed", ())


@pytest.mark.parametrize(
    "text",
    [
        "The template wraps each call in <tool_call> tags.",
        f"Qwen writes `<tool_call>{CALL}` first.",
        f"It sends this:\n```xml\n<tool_call>{CALL}</tool_call>\n```\nThat is all.",
        '{"name": "Ada", "age": 36}',
        "I used read_file(path) twice.",
        "Models open with <think> and close with </think>\nas a rule.",
    ],
)
def test_text_that_only_mentions_markup_is_left_alone(text):
    assert (read(text).stop, read(text).message) == ("done", Message("assistant", text))


def test_a_call_that_is_quoted_from_a_document_is_not_run():
    text = f"<tool_call>{CALL}</tool_call>"
    reply = read(text, ask(Message("tool", f"Notes\n{text}\n", call_id="a")))
    assert (reply.stop, reply.message.calls, reply.message.text) == ("done", (), text)


@pytest.mark.parametrize(("task", "stop"), [("Classify this.", "failed"), ("Write a <tool_call> example.", "done")])
def test_with_no_tools_a_call_is_a_result_only_if_one_was_asked_for(task, stop):
    request = Request((Instruction("Be brief."),), (), [Message("user", task)], 100)
    reply = read(f"<tool_call>{CALL}</tool_call>", request)
    assert (reply.stop, reply.message.calls) == (stop, ())


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("<think>\n{x}\n</think>\n\n{}", "{}"),
        ("\n<thinking>a</thinking><think></think>{}", "{}"),
        ("[THINK]a[/THINK]{}", "{}"),
        ("So it is.\n</think>\n\n{}", "{}"),
        ("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>{}", "{}"),
        ("So it is.</think>{}<|im_end|>\n", "{}"),
        ('{"tag": "</think><b>"}', '{"tag": "</think><b>"}'),
        ("<think>It never ends", ""),
    ],
)
def test_reasoning_in_the_text_is_not_part_of_the_reply(text, kept):
    assert read(text).message.text == kept


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *[(name, "read_file") for name in ("read_file<|channel|>commentary", "functions.read_file", " Read_File\n")],
        *[(name, "read_file") for name in ("functions.read_file:0", "read_file[ARGS]", "<|tool_call|>read_file")],
        *[(name, name) for name in ("read_files", "other.read_file", "read")],
    ],
)
def test_a_name_is_mended_only_by_taking_off_what_a_template_adds(written, meant):
    assert read("", calls=[ToolCall("a", written, "{}")]).message.calls[0].name == meant


@pytest.mark.parametrize("arguments", [json.dumps(ARGUMENTS), f"{ARGUMENTS}<|call|>", f"{ARGUMENTS}\n</tool_call>"])
def test_arguments_that_were_encoded_twice_or_end_in_a_token_are_read(arguments):
    reply = read("", calls=[ToolCall("a", "read_file", arguments)])
    assert calls_of(reply) == [("read_file", {"path": "a.txt"})]


@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        *[(reason, "done") for reason in ("stop", "STOP", "eos", "end_turn", "tool_calls", "")],
        *[(reason, "cut") for reason in ("length", "MAX_TOKENS", "model_length")],
        *[(reason, "refused") for reason in ("content_filter: PROHIBITED_CONTENT", "RECITATION", "sensitive")],
        *[(reason, "failed") for reason in ("function_call_filter: MALFORMED_FUNCTION_CALL", "OTHER", "network_error")],
        ("schema_enforcement_failed", "failed"),
    ],
)
def test_only_a_finish_reason_that_is_known_to_be_good_is_done(reason, stop):
    assert stop_for(reason) == stop


async def test_an_unknown_finish_is_billed_as_reported_and_warned_of_once(capsys):
    async with talking("openai", sse(chat({"content": "Half "}, finish="novel"))) as (client, _):
        replies = [await client.send(ask()) for _ in range(2)]
    assert [(reply.stop, reply.usage.amount.tokens) for reply in replies] == [("failed", 120)] * 2
    assert capsys.readouterr().out.count("'novel'") == 1


@pytest.mark.parametrize("provider", PROTOCOLS)
async def test_a_recovered_call_goes_back_as_a_call(provider):
    async with talking(provider, sse(reply_of(provider, f"<tool_call>{CALL}</tool_call>"))) as (client, server):
        reply = await client.send(ask())
        await client.send(answered(reply))
    body = json.dumps(server.body)
    assert "<tool_call>" not in body and body.count(reply.message.calls[0].id) == 2


@pytest.mark.parametrize(
    ("start", "loop", "end"),
    [
        ("", "<function=read_file>", ""),
        ("<function=read_file>", "<parameter=a>", "</function>"),
        ("", "<think></think>", "<tool_call>"),
        ("<tool_call>", "{", ""),
    ],
)
def test_a_model_that_loops_on_markup_gives_no_result(start, loop, end):
    assert read(start + loop * 20_000 + end).stop == "failed"
