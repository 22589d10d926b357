import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from goalgraph import run
from goalgraph.testing import call, reply
from goalgraph.views.otel import Tracing
from tests.support.cli import goalgraph, write_goal
from tests.support.model_server import ModelServer


def calculate(step, expression, **keys):
    return {"id": step, "tool": "calculator", "args": {"expression": expression}, "on_error": "fail", **keys}


def spans_of(goal):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    result = run(goal, listeners=[Tracing(provider)])
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    return result, [(span, span.parent and names[span.parent.span_id]) for span in spans]


def test_a_run_is_a_tree_of_genai_spans():
    plan = [{"id": "think", "description": "A private matter"}, calculate("bad", "1 / 0")]
    turns = [call("calculator", expression="6 * 7"), reply("42", input_tokens=30, output_tokens=4)]
    with ModelServer(steps={"think": turns}, synthesizer="Done") as server:
        result, spans = spans_of({"goal": "g", "model": server.model, "plan": plan})
    root = "invoke_workflow goalgraph"
    assert sorted((span.name, parent) for span, parent in spans) == [
        ("chat loopback", "invoke_agent think"),
        ("chat loopback", "invoke_agent think"),
        ("chat loopback", root),
        ("execute_tool calculator", "invoke_agent think"),
        ("execute_tool calculator", "step bad"),
        ("invoke_agent think", root),
        (root, None),
        ("step bad", root),
    ]
    chat = [span for span, parent in spans if span.name == "chat loopback" and parent != root][-1]
    assert chat.kind == SpanKind.CLIENT
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "loopback",
        "gen_ai.usage.input_tokens": 30,
        "gen_ai.usage.output_tokens": 4,
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.conversation.id": result.run_id,
    }
    assert expected.items() <= dict(chat.attributes).items()
    failed = {span.name for span, _ in spans if span.status.status_code == StatusCode.ERROR}
    assert failed == {"execute_tool calculator", "step bad", root}
    assert not any("private" in span.to_json() or "6 * 7" in span.to_json() for span, _ in spans)


def test_children_nest_and_a_waiting_step_is_closed_with_the_run():
    plan = [calculate("each", "{{item}}", for_each=["1"]), {"id": "ask", "ask": "Well?"}]
    _, spans = spans_of({"goal": "g", "model": "none", "plan": plan})
    by_name = {span.name: (span, parent) for span, parent in spans}
    assert by_name["step each[0]"][1] == "step each"
    assert by_name["step ask"][0].attributes["goalgraph.unfinished"] is True


def test_the_command_line_exports_over_otlp_under_the_callers_trace(tmp_path):
    received = ExportTraceServiceRequest()

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.MergeFromString(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, args=[0.01], daemon=True).start()
        env = {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://127.0.0.1:{collector.server_port}/v1/traces",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "60",
            "TRACEPARENT": f"00-{'ab' * 16}-{'cd' * 8}-01",
        }
        assert goalgraph("run", write_goal(tmp_path, calculate("a", "1")), "--otel", env=env).code == 0
        collector.shutdown()
    spans = [span for batch in received.resource_spans for scope in batch.scope_spans for span in scope.spans]
    assert [span.name for span in spans] == ["execute_tool calculator", "step a", "invoke_workflow goalgraph"]
    assert {span.trace_id.hex() for span in spans} == {"ab" * 16}
