"""Spans, as an OTLP/HTTP collector on loopback receives them."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from orchestrator.views.tracing.session import CAPTURE
from tests.support.job import Job
from tests.support.loopback import Response, Server
from tests.support.provider import API_KEY, Provider
from tests.support.survey import Survey

SURVEY = Survey(documents=4, per_intent=2)
USAGE = ("input_tokens", "output_tokens", "cache_read.input_tokens", "cache_write.input_tokens")


@pytest.fixture
def collector():
    def handle(path, headers, body):
        assert path == "/v1/traces"
        seen.bodies += body
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                values = {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}
                seen.spans.append(SimpleNamespace(raw=span, values=values))
        return Response(200, delay=seen.delay)

    def of(operation):
        return [span for span in seen.spans if span.values["gen_ai.operation.name"] == operation]

    seen = SimpleNamespace(spans=[], bodies=b"", delay=0, of=of)
    with Server(handle).running() as seen.url:
        yield seen


@pytest.fixture
def job(tmp_path, collector):
    with Provider(SURVEY.model, faults=lambda request: 429 if request.number == 2 else None) as provider:
        job = Job(tmp_path, provider, SURVEY, protocol="anthropic")
        job.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
        yield job


def test_spans_are_parented_and_equal_the_rows_and_hold_no_content(job, collector):
    job.env["TRACEPARENT"] = f"00-{'ab' * 16}-{'cd' * 8}-01"
    assert job.run().codes == SURVEY.codes
    [task] = collector.of("invoke_workflow")
    assert task.raw.parent_span_id.hex() == "cd" * 8 and task.values["orchestrate.status"] == "completed"
    parents = {None: task} | {span.values["gen_ai.agent.id"]: span for span in collector.of("invoke_agent")}
    assert parents.keys() - {None} == {row.id for row in job.rows("SELECT id FROM intents")}
    for span in (span for span in collector.spans if span is not task):
        is_intent = span.raw.name == "invoke_agent worker"
        parent = (task if is_intent else parents[span.values.get("orchestrate.intent_id")]).raw
        assert (span.raw.trace_id.hex(), span.raw.parent_span_id) == ("ab" * 16, parent.span_id)

    def as_row(values):
        usage = (values[f"gen_ai.usage.{name}"] for name in USAGE)
        return values["orchestrate.status"], *usage, values["orchestrate.cost_nanousd"]

    columns = "status, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost_nanousd"
    calls = collector.of("chat")
    assert sorted(as_row(span.values) for span in calls) == sorted(job.rows(f"SELECT {columns} FROM llm_usage"))
    assert [span.values["error.type"] for span in calls if span.raw.status.code] == ["error"]
    tools = sorted(span.values["gen_ai.tool.name"] for span in collector.of("execute_tool"))
    assert tools == sorted(row.name for row in job.rows("SELECT name FROM tool_calls"))
    for private in ("CODE-", "page-0", "Survey documents", SURVEY.goal, API_KEY):
        assert private.encode() not in collector.bodies


def test_content_is_sent_when_asked_for(job, collector):
    job.env[CAPTURE] = "true"
    job.provider.latency = 0.25  # so that some is read while the task runs, and the rest at its end
    job.run_here()
    reads = [span.values for span in collector.of("execute_tool") if span.raw.name.endswith("read_file")]
    assert len(reads) == 4
    for values in reads:
        number = int(json.loads(values["gen_ai.tool.call.arguments"])["path"][5:10])
        assert SURVEY.code(number) in values["gen_ai.tool.call.result"]
    calls = {span.values.get("gen_ai.response.id"): span.values for span in collector.of("chat")}
    for entry in (entry for entry in job.provider.bill if entry.delivered):
        values = calls[entry.id]
        assert json.loads(values["gen_ai.input.messages"])[0]["parts"][0]["content"] in entry.request.opening
        [reply] = json.loads(values["gen_ai.output.messages"])
        assert [part["name"] for part in reply["parts"] if "name" in part] == [c.name for c in entry.reply.calls]


def test_a_collector_that_never_answers_costs_a_warning(job, collector):
    collector.delay = float("inf")
    job.env["OTEL_EXPORTER_OTLP_TIMEOUT"] = "3600"  # waiting for it would outlast the test's patience
    outcome = job.run("run", "task.yaml", "--json", "--events")
    assert outcome.codes == SURVEY.codes
    assert "did not reach" in [json.loads(line) for line in outcome.stderr.splitlines()][-1]["message"]


def test_an_exporter_that_is_missing_costs_a_warning(job):
    job.env["OTEL_TRACES_EXPORTER"], events = "pigeon", []
    assert job.run_here(on_event=events.append).status == "completed"
    assert "'pigeon' is not installed" in events[0]["message"]


PROGRAM = """
import os, sys, orchestrator

def libraries():
    return {name.partition(".")[0] for name in sys.modules}

orchestrator.run("task.yaml")
assert not libraries() & {"opentelemetry", "rich"}
del os.environ["OTEL_SDK_DISABLED"]

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

provider, exporter = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
with trace.get_tracer("program").start_as_current_span("outer"):
    orchestrator.run("task.yaml")
*_, task, outer = exporter.get_finished_spans()
assert task.name == "invoke_workflow orchestrate" and task.parent.span_id == outer.context.span_id
"""


def test_nothing_is_imported_when_disabled_and_a_program_keeps_its_own_provider(job, collector):
    job.env["OTEL_SDK_DISABLED"] = "true"
    job.write()
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=job.folder, env=job._environment(), check=True, timeout=120)
    assert not collector.spans
