"""A run's records as the events that clients see. A record gives at most one event, whose id is its number."""

from typing import Any

from attractor.graph.words import is_failure
from attractor.journal import records
from attractor.journal.records import Record
from attractor.llm import transcript
from attractor.llm.messages import Thinking, ToolCall
from attractor.server.shapes import Event

_Told = tuple[str, dict[str, Any]] | None


class Teller:
    """Keeps the little that it takes to name what a record is about. It must be shown every record, in order."""

    def __init__(self) -> None:
        self.stages: dict[str, str] = {}
        """Where each lane is."""
        self._id = ""
        self._opened: dict[str, records.LaneOpened] = {}
        self._began: dict[str, float] = {}
        self._calls: dict[tuple[str, str], dict[str, ToolCall]] = {}
        self.status = "pending"
        self._has_started = False
        self._seconds = self._last = self._cost = 0.0
        self._completed = 0
        self._about: dict[str, Any] = {}

    def tell(self, number: int, record: Record) -> Event | None:
        if self.status == "running" and not isinstance(
            record, records.RunStarted | records.RunQueued | records.Arrived
        ):
            self._seconds += record.at - self._last
        self._last = record.at
        lane = getattr(record, "lane", None)
        told = self._of_run(record) if lane is None else self._of_lane(record, lane)
        where = {} if lane is None else {"lane": lane, "stage": self.stages.get(lane, "")}
        return told and Event(number, told[0], {"id": self._id, "at": record.at, **where, **told[1]})

    def _of_run(self, record: Record) -> _Told:
        match record:
            case records.RunCreated():
                self._id, self._about = record.id, {"name": record.name, "goal": record.goal}
            case records.Forked():
                return "pipeline.forked", {"from": record.run}
            case records.RunQueued():
                self.status = "pending"
                return ("pipeline.queued", {}) if self._has_started else None
            case records.RunStarted():
                name = "pipeline.resumed" if self._has_started else "pipeline.started"
                self.status, self._has_started = "running", True
                return name, self._about
            case records.RunStopped():
                self.status = record.status
                totals = {"duration": round(self._seconds, 3), "nodes_completed": self._completed}
                return f"pipeline.{record.status}", {"error": record.error or None, "cost_usd": self._cost, **totals}
            case _:
                pass
        return None

    def _of_lane(self, record: Record, lane: str) -> _Told:
        match record:
            case records.StageStarted():
                self.stages[lane] = (self._opened[lane].prefix if lane else "") + record.stage
                self._began[lane] = self._seconds
                self._completed += record.attempt == 1
                facts = {"kind": record.kind, "attempt": record.attempt, "edge": record.edge, "why": record.why}
                return "stage.started" if record.attempt == 1 else "stage.retrying", facts
            case records.StageFinished(outcome=outcome):
                return "stage.failed" if is_failure(outcome.status) else "stage.completed", {
                    "outcome": outcome.status,
                    "label": outcome.preferred_label,
                    "output": outcome.output,
                    "stderr": outcome.stderr,
                    "error": outcome.failure_reason or None,
                    "duration": round(self._seconds - self._began.pop(lane), 3),
                }
            case records.Turn():
                told = self._of_turn(record.entry, (lane, record.session))
                return told and (told[0], {"session": record.session, **told[1]})
            case records.CallSettled():
                self._cost = round(self._cost + record.cost_usd, 6)
                facts = {"model": record.model, "usage": record.usage, "error": record.error or None}
                return "cost.updated", {"cost_usd": self._cost, "call_usd": record.cost_usd, **facts}
            case records.LaneOpened():
                self._opened[lane] = record
                return "branch.started", {"branch": record.name, "parent": record.parent}
            case records.LaneEnded() if lane:
                return "branch.completed", {"status": record.status, "error": record.error or None}
            case records.Asked(question=question):
                options = [option.label for option in question.options]
                return "interview.started", {"qid": question.id, "question": question.text, "options": options}
            case records.Answered():
                name = "interview.timeout" if record.by == "timeout" else "interview.completed"
                return name, {"qid": record.question, "answer": record.text}
            case records.SteeringQueued():
                return "steering.queued", {"text": record.text}
            case records.Warned():
                return "warning", {"message": record.message}
            case _:
                return None

    def _of_turn(self, entry: transcript.Entry, talk: tuple[str, str]) -> _Told:
        match entry:
            case transcript.UserInput():
                return "agent.input", {"text": entry.text, "source": entry.source}
            case transcript.Replied(response=response):
                message = response.message
                self._calls[talk] = {call.id: call for call in message.tool_calls}
                thinking = "".join(part.text for part in message.content if isinstance(part, Thinking))
                return "agent.reply", {"text": message.text, "thinking": thinking, "model": response.model}
            case transcript.ToolStarted():
                return "tool.started", self._call(talk, entry.call_id)
            case transcript.ToolFinished(result=result):
                facts = {"output": result.content, "is_error": result.is_error}
                return "tool.completed", self._call(talk, result.tool_call_id) | facts
            case transcript.Compacted():
                return "agent.compacted", {"text": entry.text}
            case _:
                return None

    def _call(self, talk: tuple[str, str], call_id: str) -> dict[str, Any]:
        call = self._calls[talk][call_id]
        return {"call_id": call_id, "tool": call.name, "arguments": call.arguments}
