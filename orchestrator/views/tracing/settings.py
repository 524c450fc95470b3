"""What the environment and the calling program ask of tracing."""

import os
import sys


def setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def exporter_names() -> list[str]:
    has_endpoint = setting("OTEL_EXPORTER_OTLP_ENDPOINT") or setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    names = setting("OTEL_TRACES_EXPORTER") or ("otlp" if has_endpoint else "")
    return [name for name in names.replace(",", " ").split() if name != "none"]


def program_traces() -> bool:
    """Whether the calling program has set a tracer provider."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        return False
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)
