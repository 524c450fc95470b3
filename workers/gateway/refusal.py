"""The gateway's own answer to a request that it does not forward."""

from __future__ import annotations

from typing import ClassVar

from workers.models.base import ModelError, Wire
from workers.models.exchange import ErrorInReply
from workers.models.messages import Json
from workers.models.wire.jsontext import as_object, encode, parse_object

_ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Refusal(Exception):
    """An error response for the agent. The status is 400 unless a retry could help, since agents retry most others."""

    more: ClassVar[Json] = {}  # fields of the error

    def __init__(self, message: str, code: str, status: int = 400, cause: ModelError | None = None) -> None:
        super().__init__(message)
        self.code, self.status, self._provider_body = code, status, cause.body if cause else b""
        self.came_in_stream = isinstance(cause, ErrorInReply)

    def body(self, wire: Wire | None) -> bytes:
        """The provider's own error if there is one, because agents compact their history when they read it."""
        if self._provider_body:
            return self._provider_body
        kind = _ERROR_TYPES.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")
        error = {"type": kind, "code": self.code, "message": f"orchestrate: {self}", "param": None, **self.more}
        return encode({"type": "error", "error": error} if wire == "anthropic" else {"error": error})

    def events(self, wire: Wire) -> bytes:
        """The same, as the end of a stream. Of the two that Responses has, some agents read only one."""
        said = parse_object(self.body(wire).decode(errors="replace")) or {"error": {"message": str(self)}}
        if wire == "openai-chat":
            return b"data: %s\n\n" % encode(said)
        error = as_object(said.get("error")) or said
        events: list[Json] = [said | {"type": "error", "error": error}]
        if wire == "openai-responses":
            events.append({"type": "response.failed", "response": {"status": "failed", "error": error}})
        return b"".join(b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event)) for event in events)


class ThreadNotKept(Refusal):
    """Anthropic's error for a lost thread, on which its SDK and tool runner send the whole history instead."""

    more: ClassVar[Json] = {"details": {"error_code": "thread_not_found"}}

    def __init__(self) -> None:
        super().__init__("the gateway keeps no `thread`. Send the whole history.", "thread_not_found", 404)


def passed_on(error: ModelError, message: str) -> Refusal:
    return Refusal(message, "provider_error", error.status if error.status and error.status >= 400 else 502, error)


def malformed(problem: str) -> Refusal:
    return Refusal(f"the request is malformed: {problem}.", "invalid_request")
