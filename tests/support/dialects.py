"""The server's side of OpenAI Chat Completions, OpenAI Responses and Anthropic Messages.

Each dialect reads a body into a `Request`, and writes a `Reply` whole or as server-sent events.
A `charge` of None leaves the usage out.
"""

import json

from tests.support.script import Call, Request, Turn


def _plain(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or ())


def _pictures(content):
    parts = () if isinstance(content, str) else content or ()
    found = [part.get("source", {}).get("data") or part.get("image_url") for part in parts]
    return tuple((one["url"] if isinstance(one, dict) else one).rpartition(",")[2] for one in found if one)


def _turn(role, content, **more):
    return Turn(role, _plain(content), pictures=_pictures(content), **more)


def _role(name):
    return "system" if name == "developer" else name


def _fragments(text):
    size = max(16, len(text) // 3 + 1)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _request(body, turns, cap, output_format):
    tools = {}
    for tool in body.get("tools") or ():
        tool = tool.get("function", tool)
        tools[tool["name"]] = json.dumps({key: tool[key] for key in sorted(tool) if key != "cache_control"})
    choice = body.get("tool_choice") or "auto"
    forced = (choice if isinstance(choice, str) else choice["type"]) in ("required", "any", "function", "tool")
    return Request(turns, tools, cap, body["model"], (output_format or {}).get("schema"), forced)


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


class ChatCompletions:
    name = "openai"
    path = "/v1/chat/completions"
    counting_path = "/v1/chat/completions/input_tokens"
    marked_cache = False

    def read(self, body):
        turns = []
        for message in body["messages"]:
            made = message.get("tool_calls") or ()
            calls = tuple(Call(c["function"]["name"], c["function"]["arguments"], c["id"]) for c in made)
            role, call_id = _role(message["role"]), message.get("tool_call_id")
            turns.append(_turn(role, message.get("content"), calls=calls, call_id=call_id))
        cap = body.get("max_completion_tokens", body.get("max_tokens"))
        return _request(body, turns, cap, (body.get("response_format") or {}).get("json_schema"))

    def whole(self, id, body, reply, charge):
        message = {"role": "assistant", "content": reply.text or None}
        if reply.calls:
            message["tool_calls"] = [self._call(made, made.arguments) for made in reply.calls]
        choices = [{"index": 0, "message": message, "finish_reason": self._reason(reply)}]
        envelope = {"id": id, "object": "chat.completion", "created": 0, "model": body["model"]}
        return envelope | {"choices": choices} | ({"usage": self._usage(charge)} if charge else {})

    def stream(self, id, body, reply, charge):
        def chunk(**fields):
            envelope = {"id": id, "object": "chat.completion.chunk", "created": 0, "model": body["model"]}
            return f"data: {json.dumps(envelope | fields)}\n\n"

        def delta(reason=None, **change):
            return chunk(choices=[{"index": 0, "delta": change, "finish_reason": reason}])

        yield delta(role="assistant", content="")
        yield from (delta(content=part) for part in _fragments(reply.text))
        for index, made in enumerate(reply.calls):
            yield delta(tool_calls=[{"index": index, **self._call(made, "")}])
            for part in _fragments(made.arguments):
                yield delta(tool_calls=[{"index": index, "function": {"arguments": part}}])
        yield delta(self._reason(reply))
        if charge and (body.get("stream_options") or {}).get("include_usage"):
            yield chunk(choices=[], usage=self._usage(charge))
        yield "data: [DONE]\n\n"

    def error(self, kind, message):
        return {"error": {"type": kind, "code": kind, "message": message, "param": None}}

    def stream_error(self):
        return f"data: {json.dumps(self.error('server_error', 'The stream failed'))}\n\n"

    def overflow(self, size, window):
        return self.error("context_length_exceeded", f"The maximum context length is {window} tokens, not {size}")

    def out_of_credit(self):
        return 429, self.error("insufficient_quota", "You exceeded your current quota")

    def _call(self, made, arguments):
        return {"id": made.id, "type": "function", "function": {"name": made.name, "arguments": arguments}}

    def _reason(self, reply):
        return "length" if reply.cut else "tool_calls" if reply.calls else "stop"

    def _usage(self, charge):
        return {
            "prompt_tokens": charge.input,
            "prompt_tokens_details": {"cached_tokens": charge.cache_read},
            "completion_tokens": charge.output,
            "completion_tokens_details": {"reasoning_tokens": charge.reasoning},
            "total_tokens": charge.tokens,
        }


class Responses(ChatCompletions):
    name = "openai-responses"
    path = "/v1/responses"
    counting_path = "/v1/responses/input_tokens"

    def read(self, body):
        turns = [Turn("system", body["instructions"])] if body.get("instructions") else []
        items = body["input"]
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            kind = item.get("type", "message")
            if kind == "function_call_output":
                turns.append(_turn("tool", item["output"], call_id=item["call_id"]))
            elif kind == "message" and item["role"] != "assistant":
                turns.append(_turn(_role(item["role"]), item["content"]))
            else:  # one reply is spread over several items
                turn = turns.pop() if turns and turns[-1].role == "assistant" else Turn("assistant")
                if kind == "function_call":
                    turn = turn._replace(calls=(*turn.calls, Call(item["name"], item["arguments"], item["call_id"])))
                elif kind == "message":
                    turn = turn._replace(text=turn.text + _plain(item["content"]))
                turns.append(turn)
        return _request(body, turns, body.get("max_output_tokens"), (body.get("text") or {}).get("format"))

    def whole(self, id, body, reply, charge):
        output = []
        if reply.reasoning_tokens:
            output.append({"id": f"rs_{id}", "type": "reasoning", "summary": [], "encrypted_content": "opaque"})
        if reply.text:
            parts = [{"type": "output_text", "text": reply.text, "annotations": []}]
            message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "content": parts}
            output.append(message | {"status": "completed"})
        for made in reply.calls:
            item = {"id": f"fc_{made.id}", "type": "function_call", "call_id": made.id}
            output.append(item | {"name": made.name, "arguments": made.arguments, "status": "completed"})
        return {
            "id": id,
            "object": "response",
            "created_at": 0,
            "model": body["model"],
            "status": "incomplete" if reply.cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.cut else None,
            "output": output,
            "usage": charge and self._usage(charge),
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
        }

    def stream(self, id, body, reply, charge):
        for number, (kind, fields) in enumerate(self._steps(self.whole(id, body, reply, charge))):
            yield _event(f"response.{kind}", sequence_number=number, **fields)

    def stream_error(self):
        return _event("error", code="server_error", message="The stream failed", param=None, sequence_number=1)

    def _steps(self, response):
        yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(response["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            blank = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
            yield "output_item.added", {"output_index": index, "item": item | blank}
            for part in _fragments(item.get("arguments", "")):
                yield "function_call_arguments.delta", place | {"delta": part}
            for content in item.get("content", ()):
                yield "content_part.added", place | {"content_index": 0, "part": content | {"text": ""}}
                for part in _fragments(content["text"]):
                    yield "output_text.delta", place | {"content_index": 0, "delta": part, "logprobs": []}
            yield "output_item.done", {"output_index": index, "item": item}
        yield response["status"], {"response": response}

    def _usage(self, charge):
        return {
            "input_tokens": charge.input,
            "input_tokens_details": {"cached_tokens": charge.cache_read},
            "output_tokens": charge.output,
            "output_tokens_details": {"reasoning_tokens": charge.reasoning},
            "total_tokens": charge.tokens,
        }


class Messages:
    name = "anthropic"
    path = "/v1/messages"
    counting_path = "/v1/messages/count_tokens"
    marked_cache = True

    def read(self, body):
        turns = self._turns("system", body["system"]) if body.get("system") else []
        for message in body["messages"]:
            turns += self._turns(message["role"], message["content"])
        if body.get("cache_control"):
            turns[-1] = turns[-1]._replace(breakpoint=True)
        return _request(body, turns, body.get("max_tokens"), (body.get("output_config") or {}).get("format"))

    def whole(self, id, body, reply, charge):
        content = [block | filled for block, filled, _ in self._blocks(reply)]
        message = {"id": id, "type": "message", "role": "assistant", "model": body["model"], "content": content}
        return message | self._stop(reply) | self._usage(charge)

    def stream(self, id, body, reply, charge):
        opening = self.whole(id, body, reply, charge and charge._replace(output=1, reasoning=0))
        yield _event("message_start", message=opening | {"content": [], "stop_reason": None})
        for index, (block, _, deltas) in enumerate(self._blocks(reply)):
            yield _event("content_block_start", index=index, content_block=block)
            yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
            yield _event("content_block_stop", index=index)
        yield _event("message_delta", delta=self._stop(reply), **self._usage(charge))
        yield _event("message_stop")

    def error(self, kind, message):
        return {"type": "error", "error": {"type": kind, "message": message}}

    def stream_error(self):
        return _event("error", error={"type": "overloaded_error", "message": "Overloaded"})

    def overflow(self, size, window):
        return self.error("invalid_request_error", f"prompt is too long: {size} tokens > {window} maximum")

    def out_of_credit(self):
        return 400, self.error("invalid_request_error", "Your credit balance is too low to access the API")

    def _turns(self, role, content):
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            raise ValueError("messages and text blocks must not be empty")
        if role == "assistant":
            of_type = {kind: [b for b in blocks if b["type"] == kind] for kind in ("text", "tool_use", "thinking")}
            calls = tuple(Call(b["name"], json.dumps(b["input"]), b["id"]) for b in of_type["tool_use"])
            signature = of_type["thinking"][0]["signature"] if of_type["thinking"] else None
            marked = any(block.get("cache_control") for block in blocks)
            return [Turn(role, _plain(of_type["text"]), calls, signature=signature, breakpoint=marked)]
        return [
            _turn("tool", b.get("content"), call_id=b["tool_use_id"], breakpoint=bool(b.get("cache_control")))
            if b["type"] == "tool_result"
            else _turn(role, [b], breakpoint=bool(b.get("cache_control")))
            for b in blocks
        ]

    def _blocks(self, reply):
        """Each content block as it opens, what fills it, and the deltas that do so."""
        if reply.signature:
            signed = {"signature": reply.signature}
            yield {"type": "thinking", "thinking": "", "signature": ""}, signed, [{"type": "signature_delta", **signed}]
        if reply.text:
            deltas = [{"type": "text_delta", "text": part} for part in _fragments(reply.text)]
            yield {"type": "text", "text": ""}, {"text": reply.text}, deltas
        for made in reply.calls:
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in _fragments(made.arguments)]
            yield {"type": "tool_use", "id": made.id, "name": made.name, "input": {}}, {"input": made.args}, deltas

    def _stop(self, reply):
        reason = "max_tokens" if reply.cut else "tool_use" if reply.calls else "end_turn"
        return {"stop_reason": reason, "stop_sequence": None}

    def _usage(self, charge):
        if not charge:
            return {}
        cached = {"cache_read_input_tokens": charge.cache_read, "cache_creation_input_tokens": charge.cache_write}
        output = {"output_tokens": charge.output, "output_tokens_details": {"thinking_tokens": charge.reasoning}}
        return {"usage": {"input_tokens": charge.uncached, **cached, **output}}


DIALECTS = {dialect.name: dialect for dialect in (ChatCompletions(), Responses(), Messages())}
