"""A run's records as OpenTelemetry spans. They hold no prompt, output or error text."""

import copy
import hashlib
import logging
from collections.abc import Mapping

from opentelemetry.context import Context
from opentelemetry.trace import (
    NonRecordingSpan,
    Span,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    Tracer,
    set_span_in_context,
)

from attractor.graph.words import is_failure
from attractor.journal import records
from attractor.journal.writer import Journal
from attractor.llm.calls import Response
from attractor.llm.transcript import Replied, ToolFinished, ToolStarted

Attributes = Mapping[str, str | int | float]

_PROVIDERS = {"gemini": "gcp.gemini"}
"""Where the GenAI conventions have another name than ours."""


class _Ids:
    """The ids of a run's first span. They follow from its first record, so every resume finds the same trace."""

    def __init__(self, created: records.RunCreated) -> None:
        self._digest = hashlib.sha256(f"{created.id} {created.at!r}".encode()).digest()

    def generate_trace_id(self) -> int:
        return int.from_bytes(self._digest[:16])

    def generate_span_id(self) -> int:
        return int.from_bytes(self._digest[16:24])

    def is_trace_id_random(self) -> bool:
        return False


class Spans:
    """Traces one process's stretch of a run. The state is ahead of a listener, so it goes by the records alone."""

    def __init__(self, tracer: Tracer, journal: Journal) -> None:
        state = journal.state
        self._tracer = tracer
        self._created = state.created
        self._resumed = bool(journal.committed)
        self._number, self._first = journal.committed, state.length
        self._lanes = {lane.id: lane.opened for lane in state.lanes.values()}
        self._unfinished = [lane.visit.start for lane in state.lanes.values() if lane.visit and not lane.visit.outcome]
        self._run: Span = NonRecordingSpan(SpanContext(0, 0, is_remote=False))
        self._stages: dict[str, Span] = {}
        self._reserved: dict[int, float] = {}
        self._replies: dict[str, tuple[Span, float]] = {}
        """By lane, the model call that has ended, until the reply that follows it says who gave it."""
        self._tools: dict[tuple[str, str, str], Span] = {}
        self._tool_names = {
            (lane.id, session, call.id): call.name
            for lane in state.lanes.values()
            for session, transcript in lane.transcripts.items()
            for call in transcript.calls.values()
        }
        self._broken = False

    def hear(self, record: records.Record) -> None:
        try:
            if self._number >= self._first and not self._broken:
                self._trace(record)
        except Exception as error:  # A host's own code runs in here, and the run matters more.
            self._broken = True
            logging.getLogger("attractor").warning("the rest of this run is not traced: %r", error)
        self._number += 1

    def _trace(self, record: records.Record) -> None:
        match record:
            case records.RunStarted():
                self._run_started(record.at)
            case records.RunStopped():
                self._run_stopped(record)
            case records.LaneOpened():
                self._lanes[record.lane] = record
            case records.LaneEnded():
                self._end_stage(record.lane, record.at)
            case records.StageStarted():
                self._start_stage(record, record.at)
            case records.StageFinished():
                self._end_stage(record.lane, record.at, record.outcome)
            case records.CallReserved():
                self._reserved[self._number] = record.at
            case records.CallSettled():
                self._call_settled(record)
            case records.Turn():
                self._turn(record)
            case _:
                pass

    def _start(
        self, name: str, parent: Span, at: float, attributes: Attributes, kind: SpanKind = SpanKind.INTERNAL
    ) -> Span:
        return self._tracer.start_span(name, set_span_in_context(parent), kind, attributes, start_time=_nanos(at))

    def _run_started(self, at: float) -> None:
        created, ids = self._created, _Ids(self._created)
        name = f"invoke_workflow {created.name}"
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": created.name,
            "attractor.run.id": created.id,
            "attractor.run.resumed": self._resumed,
        }
        if self._resumed or not hasattr(self._tracer, "id_generator"):
            first = SpanContext(ids.generate_trace_id(), ids.generate_span_id(), True, TraceFlags(TraceFlags.SAMPLED))
            self._run = self._start(name, NonRecordingSpan(first), at, attributes)
        else:
            rooting = copy.copy(self._tracer)
            vars(rooting)["id_generator"] = ids
            self._run = rooting.start_span(name, Context(), attributes=attributes, start_time=_nanos(at))
        for start in self._unfinished:
            self._start_stage(start, at)

    def _run_stopped(self, record: records.RunStopped) -> None:
        for lane in reversed(list(self._stages)):
            self._end_stage(lane, record.at)
        self._run.set_attribute("attractor.run.status", record.status)
        _end(self._run, record.at, "failed" * (record.status == "failed"))

    def _start_stage(self, start: records.StageStarted, at: float) -> None:
        self._end_stage(start.lane, at)
        lane = self._lanes[start.lane]
        attributes = {
            "attractor.stage.id": lane.prefix + start.stage,
            "attractor.stage.kind": start.kind,
            "attractor.stage.attempt": start.attempt,
            "attractor.lane": start.lane,
        }
        parent = self._within(lane.parent) if start.lane else self._run
        self._stages[start.lane] = self._start(f"stage {lane.prefix}{start.stage}", parent, at, attributes)

    def _within(self, lane: str) -> Span:
        return self._stages.get(lane, self._run)

    def _end_stage(self, lane: str, at: float, outcome: records.Outcome | None = None) -> None:
        self._end_call(lane)
        for key in [key for key in self._tools if key[0] == lane]:
            _end(self._tools.pop(key), at, "interrupted")
        if span := self._stages.pop(lane, None):
            span.set_attribute("attractor.stage.outcome", outcome.status if outcome else "unfinished")
            failed = outcome and is_failure(outcome.status) and not outcome.carried_from
            _end(span, at, "" if not failed else "timeout" if outcome and outcome.timed_out else "failed")

    def _call_settled(self, record: records.CallSettled) -> None:
        self._end_call(record.lane)
        usage, began = record.usage, self._reserved.pop(record.call, record.at)
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": record.model,
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "attractor.cost_usd": record.cost_usd,
        }
        span = self._start(f"chat {record.model}", self._within(record.lane), began, attributes, SpanKind.CLIENT)
        if record.error:
            _end(span, record.at, "model_error")
        else:
            self._replies[record.lane] = span, record.at

    def _end_call(self, lane: str, response: Response | None = None) -> None:
        if call := self._replies.pop(lane, None):
            span, at = call
            if response:
                span.set_attribute("gen_ai.provider.name", _PROVIDERS.get(response.provider, response.provider))
                span.set_attribute("gen_ai.response.id", response.id)
                span.set_attribute("gen_ai.response.model", response.model)
                span.set_attribute("gen_ai.response.finish_reasons", [response.finish_reason.reason])
            _end(span, at)

    def _turn(self, record: records.Turn) -> None:
        match record.entry:
            case Replied(response):
                self._end_call(record.lane, response)
                self._tool_names |= {(record.lane, record.session, call.id): call.name for call in response.tool_calls}
            case ToolStarted(call):
                self._tools[record.lane, record.session, call] = self._start_tool(record, call)
            case ToolFinished(result):
                span = self._tools.pop((record.lane, record.session, result.tool_call_id), None)
                _end(span or self._start_tool(record, result.tool_call_id), record.at, "tool_error" * result.is_error)
            case _:
                pass

    def _start_tool(self, record: records.Turn, call: str) -> Span:
        name = self._tool_names.pop((record.lane, record.session, call), "")
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": call}
        return self._start(f"execute_tool {name}", self._within(record.lane), record.at, attributes)


def _end(span: Span, at: float, error: str = "") -> None:
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end(_nanos(at))


def _nanos(at: float) -> int:
    return int(at * 1e9)
