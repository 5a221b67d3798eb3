"""Runs as OpenTelemetry traces."""

import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

import attractor
from attractor.runs import traces
from tests.support.fake import Fault, call

PLAIN = "start -> done"
ASKS = 'work [prompt="PRIVATE prompt"]; start -> work -> done'


@pytest.fixture
def collector(monkeypatch):
    """The bodies that an OTLP/HTTP collector on loopback has been sent."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.send_header("content-length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(traces, "FLUSH_SECONDS", 30)
        yield bodies
        server.shutdown()


def received(bodies):
    resources = [each for body in bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]
    return [span for each in resources for scope in each.scope_spans for span in scope.spans]


def attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


def parents(spans):
    names = {span.span_id: span.name for span in spans}
    return {span.name: names[span.parent_span_id] if span.parent_span_id else None for span in spans}


def test_model_and_tool_calls_are_traced_under_their_stage_without_their_text(project, fake, collector):
    fake.queue(call("read_file", file_path="PRIVATE.txt"), "PRIVATE reply")
    assert project.run(ASKS).status == "completed"
    spans, model = received(collector), fake.requests[0].model
    assert parents(spans) == {
        "invoke_workflow Test": None,
        **dict.fromkeys(["stage start", "stage work", "stage done"], "invoke_workflow Test"),
        f"chat {model}": "stage work",
        "execute_tool read_file": "stage work",
    }
    first, second = (span for span in spans if span.name.startswith("chat"))
    (tool,) = failed = [span for span in spans if span.status.code == span.status.STATUS_CODE_ERROR]
    assert [span.name for span in failed] == ["execute_tool read_file"]
    assert first.start_time_unix_nano < first.end_time_unix_nano < tool.end_time_unix_nano < second.start_time_unix_nano
    expected = {"gen_ai.provider.name": "anthropic", "gen_ai.usage.input_tokens": 100, "gen_ai.request.model": model}
    assert expected.items() <= attributes(first).items()
    used = {key for span in spans for key in attributes(span) if key.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert b"PRIVATE" not in b"".join(collector)


def test_branches_and_children_are_nested_under_their_stage(project, collector):
    project.pipeline('inner [shape=parallelogram, tool_command="true"]; start -> inner -> done', "child.dot")
    report = project.run("""fork [shape=component]; join [shape=tripleoctagon]
        a [shape=parallelogram, tool_command="false"]; b [shape=house, stack.child_dotfile="child.dot"]
        start -> fork; fork -> a -> join; fork -> b -> join; join -> done""")
    spans = received(collector)
    (inner,) = (span.name for span in spans if span.name.endswith("inner"))
    assert {"stage a": "stage fork", "stage b": "stage fork", inner: "stage b"}.items() <= parents(spans).items()
    failed = {span.name for span in spans if "error.type" in attributes(span)}
    assert report.status == "failed"
    assert {"stage a", "invoke_workflow Test"} <= failed
    assert "stage b" not in failed


def test_a_resume_goes_on_in_the_same_trace(project, fake, collector):
    fake.queue(Fault(401))
    assert attractor.resume(project.run(ASKS).id).status == "completed"
    spans = received(collector)
    first, second = (span for span in spans if span.name == "invoke_workflow Test")
    assert len({span.trace_id for span in spans}) == 1
    assert (first.parent_span_id, second.parent_span_id) == (b"", first.span_id)
    assert [attributes(span).get("error.type") for span in spans if span.name[:4] == "chat"] == ["model_error", None]
    stages = [attributes(span)["attractor.stage.outcome"] for span in spans if span.name == "stage work"]
    assert stages == ["unfinished", "success"]


def test_a_host_program_can_give_its_own_provider(project):
    (provider := TracerProvider(shutdown_on_exit=False)).add_span_processor(
        SimpleSpanProcessor(exporter := InMemorySpanExporter())
    )
    for _ in range(2):
        project.run(PLAIN, tracer_provider=provider)
    spans = exporter.get_finished_spans()
    assert [span.name for span in spans] == ["stage start", "stage done", "invoke_workflow Test"] * 2
    assert len({span.context.trace_id for span in spans}) == 2


def test_a_hosts_broken_sampler_does_not_fail_the_run(project, caplog):
    class Broken:
        def should_sample(self, *_, **__):
            raise RuntimeError("broken")

    provider = TracerProvider(Broken(), shutdown_on_exit=False)
    assert project.run(PLAIN, tracer_provider=provider).status == "completed"
    assert caplog.text.count("not traced") == 1


def test_a_collector_that_never_answers_does_not_hold_the_command(project, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
        done = project.cli("run", project.pipeline(PLAIN))
    assert done.code == 0, done
    assert "the last spans may be lost" in done.err


def test_without_the_extra_there_is_a_warning(project, collector, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    assert project.run(PLAIN).status == "completed"
    assert "`otel` extra" in caplog.text
    assert collector == []


@pytest.mark.parametrize("setting", ["OTEL_SDK_DISABLED=true", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"])
def test_nothing_is_sent_when_it_is_turned_off_or_cannot_be_spoken(project, collector, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    assert project.run(PLAIN).status == "completed"
    assert collector == []


def test_nothing_is_imported_unless_it_is_asked_for(project, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imports = project.cli("run", project.pipeline(PLAIN)).err
    assert "attractor.runs.traces" in imports
    assert "opentelemetry" not in imports
