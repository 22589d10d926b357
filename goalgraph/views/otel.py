"""A run's events as OpenTelemetry spans, by the conventions for generative AI.

    invoke_workflow goalgraph
      chat MODEL                        the planner, the replanner and the synthesizer
      invoke_agent NAME | step ID       an attempt at a step, under its parent step if it has one
        chat MODEL
        execute_tool NAME

Prompts, arguments and outputs are not exported.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from goalgraph import events as ev
from goalgraph.errors import missing_extra
from goalgraph.record import RunRecord

try:
    from opentelemetry import trace
    from opentelemetry.context import Context
except ImportError:
    raise missing_extra("Tracing", "otel") from None

# litellm's provider names and the conventions' names for them, where they differ.
_PROVIDERS = {
    "gemini": "gcp.gemini",
    "vertex_ai": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "mistral": "mistral_ai",
    "xai": "x_ai",
    "watsonx": "ibm.watsonx.ai",
}
_EXPORT_SECONDS = 2.0
_Key = tuple[str, str | None, str]  # the kind of span, its step, and the call's key
_RUN: _Key = ("run", None, "")


class Tracing:
    """A listener that turns events into spans. The defaults are the global provider and the current span."""

    wants_redacted = True

    def __init__(self, provider: trace.TracerProvider | None = None, parent: Context | None = None) -> None:
        self._tracer = trace.get_tracer("goalgraph", tracer_provider=provider)
        self._parent = parent
        self._runs: dict[str, _RunSpans] = {}

    def __call__(self, record: RunRecord, event: ev.Event) -> None:
        if isinstance(event, ev.RunStarted | ev.RunResumed):
            self._runs[record.run_id] = _RunSpans(self._tracer, self._parent, record, event)
        elif isinstance(event, ev.RunFinished) and record.run_id in self._runs:
            self._runs.pop(record.run_id).finish(event)
        elif record.run_id in self._runs:
            self._runs[record.run_id].take(event)


@contextmanager
def otlp_tracing() -> Iterator[Tracing]:
    """A `Tracing` that exports over OTLP/HTTP, configured by the usual OTEL_* variables and TRACEPARENT."""
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.propagate import extract
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise missing_extra("Tracing", "otel") from None

    attributes = os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    named = os.environ.get("OTEL_SERVICE_NAME") or "service.name=" in attributes
    resource = Resource.create({} if named else {"service.name": "goalgraph"})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    # The exporter's own ten seconds of retries would hold up the exit when the collector is down.
    has_timeout = {"OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT"} & os.environ.keys()
    exporter = OTLPSpanExporter(timeout=None if has_timeout else _EXPORT_SECONDS)
    queue = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else 2**16
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=queue))
    carrier = {name.lower(): os.environ[name] for name in ("TRACEPARENT", "TRACESTATE") if name in os.environ}
    try:
        yield Tracing(provider, extract(carrier))
    finally:
        provider.shutdown()


class _RunSpans:
    """The open spans of one run, from its start or resume to its next stop."""

    def __init__(
        self, tracer: trace.Tracer, parent: Context | None, record: RunRecord, first: ev.Event
    ) -> None:
        self._tracer, self._record = tracer, record
        self._origin = time.time_ns() - int(first.at * 1e9)
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": "goalgraph",
            "gen_ai.conversation.id": record.run_id,
            "goalgraph.resumed": isinstance(first, ev.RunResumed),
        }
        root = tracer.start_span(
            "invoke_workflow goalgraph", parent, attributes=attributes, start_time=self._time(first)
        )
        self._open: dict[_Key, trace.Span] = {_RUN: root}

    def take(self, event: ev.Event) -> None:
        match event:
            case ev.StepStarted() if ("step", event.step, "") not in self._open:
                self._start_step(event)
            case ev.StepDone() | ev.StepFailed() | ev.StepSkipped() | ev.StepCancelled():
                status = {"goalgraph.step.status": event.type.removeprefix("step_")}
                error = ("step_failed", event.error) if isinstance(event, ev.StepFailed) else None
                self._end(("step", event.step, ""), event, status, error)
            case ev.ModelCalled():
                self._start_chat(event)
            case ev.ModelReplied():
                self._end(("chat", event.step, event.key), event, _reply_attributes(event))
            case ev.ModelFailed():
                self._end(("chat", event.step, event.key), event, {}, (event.kind or "_OTHER", event.error))
            case ev.ToolCalled():
                self._start_tool(event)
            case ev.ToolReturned():
                outcome = {"goalgraph.tool.outcome": event.outcome, "goalgraph.tool.cached": event.cached}
                error = None if event.outcome == "ok" else (event.outcome, event.error or "")
                self._end(("tool", event.step, event.call), event, outcome, error)
            case ev.PlanPatched(cause="plan" | "replan" | "check" | "round"):
                revision = len(self._record.revisions)
                self._mark(event, None, {"cause": event.cause, "reason": event.reason, "revision": revision})
            case ev.Asked():
                self._mark(event, event.step, {"kind": event.kind})
            case ev.Waited():
                self._mark(event, event.step, {"reason": event.reason, "seconds": event.seconds})

    def finish(self, event: ev.RunFinished) -> None:
        for key in reversed([key for key in self._open if key != _RUN]):
            self._end(key, event, {"goalgraph.unfinished": True})
        failed = event.status in ("partial", "failed", "timed_out")
        error = (event.status, event.reason) if failed else None
        self._end(_RUN, event, {"goalgraph.run.status": event.status}, error)

    def _start_step(self, event: ev.StepStarted) -> None:
        node = self._record.steps[event.step].node
        name = f"step {event.step}"
        attributes: dict[str, Any] = {"goalgraph.step.attempt": event.attempt}
        if not node.spec.keys() & {"tool", "code", "for_each", "steps", "subgoal", "ask"}:
            agent = node.spec.get("agent") or event.step
            name = f"invoke_agent {agent}"
            attributes |= {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent}
        self._start(("step", event.step, ""), node.parent, name, event, attributes)

    def _start_chat(self, event: ev.ModelCalled) -> None:
        provider, model = _split(event.model)
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            "goalgraph.role": event.role,
        }
        key = ("chat", event.step, event.key)
        self._start(key, event.step, f"chat {model}", event, attributes, trace.SpanKind.CLIENT)

    def _start_tool(self, event: ev.ToolCalled) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": event.tool,
            "gen_ai.tool.call.id": event.call,
            "gen_ai.tool.type": "function",
        }
        key = ("tool", event.step, event.call)
        self._start(key, event.step, f"execute_tool {event.tool}", event, attributes)

    def _start(
        self,
        key: _Key,
        under_step: str | None,
        name: str,
        event: ev.Event,
        attributes: dict[str, Any],
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> None:
        self._end(key, event, {"goalgraph.unfinished": True})  # if the call was started before
        attributes["gen_ai.conversation.id"] = self._record.run_id
        if key[1] is not None:
            attributes["goalgraph.step.id"] = key[1]
        parent = trace.set_span_in_context(self._span_of(under_step))
        self._open[key] = self._tracer.start_span(
            name, parent, kind, attributes, start_time=self._time(event)
        )

    def _end(
        self, key: _Key, event: ev.Event, attributes: dict[str, Any], error: tuple[str, str] | None = None
    ) -> None:
        span = self._open.pop(key, None)
        if span is None:
            return
        span.set_attributes(attributes)
        if error:
            span.set_attribute("error.type", error[0])
            span.set_status(trace.StatusCode.ERROR, error[1][:500])
        span.end(self._time(event))

    def _mark(self, event: ev.Event, step: str | None, attributes: dict[str, Any]) -> None:
        self._span_of(step).add_event(f"goalgraph.{event.type}", attributes, self._time(event))

    def _span_of(self, step: str | None) -> trace.Span:
        return self._open.get(("step", step, "")) or self._open[_RUN]

    def _time(self, event: ev.Event) -> int:
        return self._origin + int(event.at * 1e9)


def _reply_attributes(event: ev.ModelReplied) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "gen_ai.usage.input_tokens": event.input_tokens,
        "gen_ai.usage.output_tokens": event.output_tokens,
    }
    if event.model:
        attributes["gen_ai.response.model"] = _split(event.model)[1]
    if event.finish_reason:
        attributes["gen_ai.response.finish_reasons"] = [event.finish_reason]
    if event.cost is not None:
        attributes["goalgraph.cost"] = event.cost
    return attributes


def _split(name: str) -> tuple[str, str]:
    provider, _, model = name.partition("/")
    return _PROVIDERS.get(provider, provider), model or name
