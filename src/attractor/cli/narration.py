"""A run's records as lines for a person."""

from collections.abc import Iterator

from attractor.cli.output import money, one_line, span
from attractor.graph.variables import as_text
from attractor.graph.words import is_failure
from attractor.journal import records
from attractor.llm.messages import ToolCall
from attractor.llm.transcript import Compacted, Entry, Replied, ToolFinished, ToolStarted, UserInput

Line = tuple[str, str | None]
"""Text and its colour."""

_SILENT = ("start", "exit", "conditional")


class Activity:
    """What one lane is doing."""

    def __init__(self, start: records.StageStarted) -> None:
        self.start = start
        self.cost_usd = 0.0
        self.doing = ""
        self.calls: dict[str, ToolCall] = {}


class Narrator:
    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self.lanes: dict[str, Activity] = {}

    def lines(self, record: records.Record) -> Iterator[Line]:
        match record:
            case records.Warned():
                yield f"warning: {record.message}", "yellow"
            case records.StageStarted():
                self.lanes[record.lane] = Activity(record)
                again = f"attempt {record.attempt}" if record.attempt > 1 else one_line(record.why)
                if record.kind not in _SILENT or (self.verbose and again):
                    yield f"▶ {_name(record.lane, record.stage)}" + f"  ({again})" * bool(again), None
            case records.StageFinished() if activity := self.lanes.pop(record.lane, None):
                if activity.start.kind not in _SILENT:
                    yield _finished(record, activity)
            case records.Asked() if activity := self.lanes.get(record.lane):
                activity.doing = "waiting for an answer"
            case records.Answered():
                yield (
                    f"  answer: {one_line(record.text)}" + " (the default, on a timeout)" * (record.by == "timeout"),
                    "cyan",
                )
            case records.Joined():
                inside = f"{record.lane}/" * bool(record.lane)
                self.lanes = {
                    name: each
                    for name, each in self.lanes.items()
                    if name == record.lane or not name.startswith(inside)
                }
            case records.CallReserved() if activity := self.lanes.get(record.lane):
                activity.doing = "thinking"
            case records.CallSettled() if activity := self.lanes.get(record.lane):
                activity.cost_usd += record.cost_usd
                if record.error:
                    yield f"  ! {one_line(record.error, 200)}", "yellow"
            case records.Turn() if activity := self.lanes.get(record.lane):
                yield from self._entry(record.entry, activity, f"  {record.lane}  " if record.lane else "  ")
            case _:
                pass

    def _entry(self, entry: Entry, activity: Activity, margin: str) -> Iterator[Line]:
        match entry:
            case Replied(response):
                activity.calls |= {call.id: call for call in response.tool_calls}
                if self.verbose and response.text.strip():
                    yield _block(response.text, margin), None
            case ToolStarted() if call := activity.calls.pop(entry.call_id, None):
                subject = as_text(next(iter(call.arguments.values()), ""))
                activity.doing = one_line(f"{call.name} {subject}")
                yield margin + activity.doing, "dim"
            case Compacted():
                yield f"{margin}the conversation was compacted", "dim"
            case ToolFinished(result) if self.verbose:
                yield _block(result.content, margin + "  "), "dim"
            case UserInput() if self.verbose or entry.source != "task":
                yield _block(entry.text, margin + "> "), "cyan"
            case _:
                pass


def _name(lane: str, stage: str) -> str:
    return f"{stage} [{lane}]" if lane else stage


def _finished(record: records.StageFinished, activity: Activity) -> Line:
    outcome = record.outcome
    failed = is_failure(outcome.status)
    facts = [span(record.at - activity.start.at), money(activity.cost_usd) * bool(activity.cost_usd)]
    verdict = [outcome.status * (outcome.status != "success"), outcome.preferred_label, outcome.failure_reason]
    words = [_name(record.lane, record.stage), *facts, one_line(": ".join(filter(None, verdict)), 160)]
    return f"{'✗' if failed else '✓'} {'  '.join(filter(None, words))}", "red" if failed else "green"


def _block(text: str, margin: str) -> str:
    return "\n".join(margin + line for line in text.strip().splitlines())
