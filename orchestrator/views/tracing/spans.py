"""Turns events into spans, in OpenTelemetry's conventions for generative AI."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from workers.models.messages import Json

_PROVIDERS = {
    "openai-responses": "openai",
    "azure": "azure.ai.openai",
    "azure-responses": "azure.ai.openai",
    "gemini": "gcp.gemini",
}
FINISH_REASONS = {"done": "stop", "cut": "length", "refused": "content_filter", "failed": "error"}
_CALL_ATTRIBUTES = {
    "model": "gen_ai.request.model",
    "max_output_tokens": "gen_ai.request.max_tokens",
    "served_model": "gen_ai.response.model",
    "response_id": "gen_ai.response.id",
    "request_id": "orchestrate.request_id",
    "conversation": "gen_ai.conversation.id",
    "role": "gen_ai.agent.name",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "cost_nanousd": "orchestrate.cost_nanousd",
    "phase": "orchestrate.phase",
    "status": "orchestrate.status",
}
_TOOL_ATTRIBUTES = {
    "name": "gen_ai.tool.name",
    "call_id": "gen_ai.tool.call.id",
    "conversation": "gen_ai.conversation.id",
    "status": "orchestrate.status",
}

# Ends the span of a `call` or a `tool` event, at a time in nanoseconds.
End = Callable[[Span, Json, int], None]


class Spans:
    """The spans of one run. Only a model call's has `gen_ai.usage`, so that a sum counts nothing twice."""

    def __init__(self, tracer: Tracer, end: End) -> None:
        self._tracer, self._end = tracer, end
        self._open: dict[str | None, Span] = {}  # by intent id, and None for the task

    def on_event(self, event: Json) -> None:
        match event["kind"]:
            case "task_started":
                caps = {f"orchestrate.budget.{name}": cap for name, cap in event["budget"].items()}
                named = {"gen_ai.workflow.name": "orchestrate", "orchestrate.resumed": event["resumed"]}
                self._open[None] = self._start("invoke_workflow", "orchestrate", event, named | caps)
            case "intent_started":
                named = {"gen_ai.agent.name": event["role"], "gen_ai.agent.id": event["intent_id"]}
                self._open[event["intent_id"]] = self._start("invoke_agent", event["role"], event, named)
            case "call":
                attributes = {name: event[field] for field, name in _CALL_ATTRIBUTES.items()}
                attributes["gen_ai.provider.name"] = _PROVIDERS.get(event["provider"], event["provider"])
                attributes["gen_ai.response.finish_reasons"] = event["stop"] and [FINISH_REASONS[event["stop"]]]
                self._step("chat", event["model"], event, attributes)
            case "tool":
                attributes = {name: event[field] for field, name in _TOOL_ATTRIBUTES.items()}
                self._step("execute_tool", event["name"], event, attributes | {"gen_ai.tool.type": "function"})
            case "phase" if None in self._open:
                self._open[None].add_event(event["phase"], {"orchestrate.stop_reason": event["reason"]})
            case "intent_ended":
                spent = {name: event[name] for name in ("tokens", "turns")}
                self._close(event["intent_id"], event["status"], event["reason"], spent)
            case "task_ended":
                self._close(None, event["status"], event["stop_reason"], event["spent"])

    def close(self) -> None:
        """End what an exception left open."""
        while self._open:
            self._open.popitem()[1].end()

    def _start(self, operation: str, name: str, event: Json, attributes: Json, at: int | None = None) -> Span:
        parent = self._open.get(event.get("intent_id")) or self._open.get(None)
        ids = {"orchestrate.task_id": event["task_id"], "orchestrate.intent_id": event.get("intent_id")}
        return self._tracer.start_span(
            f"{operation} {name}",
            trace.set_span_in_context(parent) if parent else _surroundings(),
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            _known({"gen_ai.operation.name": operation, **ids, **attributes}),
            start_time=at,
        )

    def _step(self, operation: str, name: str, event: Json, attributes: Json) -> None:
        now = time.time_ns()
        span = self._start(operation, name, event, attributes, now - max(int(event["seconds"] * 1e9), 0))
        if event["status"] != "ok":
            _fail(span, event["status"])
        self._end(span, event, now)

    def _close(self, intent_id: str | None, status: str, reason: str | None, spent: Json) -> None:
        if span := self._open.pop(intent_id, None):
            totals = {f"orchestrate.spent.{name}": value for name, value in spent.items()}
            span.set_attributes(_known({"orchestrate.status": status, "orchestrate.stop_reason": reason, **totals}))
            if status == "failed":
                _fail(span, reason or status)
            span.end()


def _known(attributes: Json) -> Json:
    return {name: value for name, value in attributes.items() if value is not None}


def _fail(span: Span, kind: str) -> None:
    """Mark a span as failed. It gets no message, since an error may quote a prompt."""
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _surroundings() -> context.Context:
    """The calling program's current span, or else that of the process that started this one."""
    if trace.get_current_span().get_span_context().is_valid:
        return context.get_current()
    carrier = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
    return TraceContextTextMapPropagator().extract(carrier)
