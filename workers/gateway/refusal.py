"""The gateway's own answer to a request that it does not forward."""

from __future__ import annotations

from workers.models.base import Wire
from workers.models.wire.jsontext import encode

_ERROR_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Refusal(Exception):
    """An error response for the agent. The status is 400 unless a retry could help, since agents retry most others."""

    def __init__(self, message: str, code: str, status: int = 400, provider_body: bytes = b"") -> None:
        super().__init__(message)
        self.code, self.status, self._provider_body = code, status, provider_body

    def body(self, wire: Wire | None) -> bytes:
        """The provider's own error if there is one, because agents compact their history when they read it."""
        if self._provider_body:
            return self._provider_body
        kind = _ERROR_TYPES.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")
        error = {"type": kind, "code": self.code, "message": f"orchestrate: {self}", "param": None}
        return encode({"type": "error", "error": error} if wire == "anthropic" else {"error": error})


def malformed(problem: str) -> Refusal:
    return Refusal(f"the request is malformed: {problem}.", "invalid_request")
