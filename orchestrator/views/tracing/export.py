"""A tracer provider of our own, set up from the standard OTEL_* variables, for a program that has none."""

from __future__ import annotations

import logging
import threading
from importlib.metadata import entry_points

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from budgets.errors import ConfigError
from orchestrator.views.tracing.settings import exporter_names, setting
from workers.runtime.extras import needs_extra

FLUSH_SECONDS = 3.0
QUEUED_SPANS = 32_768  # the usual 2,048 are a second or two of a busy task


class _Complaints(logging.Handler):
    """Watches the SDK's log, the only place where it reports lost spans, and keeps that log off stderr."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lost_spans = False

    def emit(self, record: logging.LogRecord) -> None:
        self.lost_spans |= record.levelno >= logging.ERROR or "Queue full" in str(record.msg)


class Export:
    def __init__(self) -> None:
        exporters = [_exporter(name) for name in exporter_names()]
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "orchestrate"}))
        self.provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        queue_size = None if setting("OTEL_BSP_MAX_QUEUE_SIZE") else QUEUED_SPANS
        for exporter in exporters:
            self.provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=queue_size))
        self._complaints = _Complaints()
        logging.getLogger("opentelemetry").addHandler(self._complaints)

    def close(self) -> bool:
        """Flush, and say whether every span was delivered. The SDK's time limit misses a request under way."""

        def shut_down() -> None:
            self.provider.shutdown()
            logging.getLogger("opentelemetry").removeHandler(self._complaints)

        thread = threading.Thread(target=shut_down, daemon=True)
        thread.start()
        thread.join(FLUSH_SECONDS)
        return not (thread.is_alive() or self._complaints.lost_spans)


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or setting("OTEL_EXPORTER_OTLP_PROTOCOL")
        name = "otlp_proto_grpc" if protocol == "grpc" else "otlp_proto_http"
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    raise ConfigError(f"the exporter {name!r} is not installed. {needs_extra('OTLP over HTTP', 'otel')}")
