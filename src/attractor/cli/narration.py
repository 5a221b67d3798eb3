"""A run's records as lines for a person."""

import time
from collections.abc import Iterator

from attractor.cli.output import one_line
from attractor.graph.variables import as_text
from attractor.graph.words import is_failure
from attractor.journal import records
from attractor.llm.messages import Thinking, ToolCall
from attractor.llm.transcript import Compacted, Dismissed, Entry, Opened, Replied, ToolFinished, ToolStarted, UserInput
from attractor.wording import money, span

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
                activity.doing = _gist(call)
                yield margin + activity.doing, "dim"
            case Compacted():
                yield f"{margin}the conversation was compacted", "dim"
            case ToolFinished(result):
                if refused := activity.calls.pop(result.tool_call_id, None):
                    yield margin + _gist(refused), "dim"
                if self.verbose:
                    yield _block(result.content, margin + "  "), "dim"
                elif result.is_error:
                    yield f"{margin}  ! {result.name}: {_fault(result.content)}", "yellow"
            case UserInput() if self.verbose or entry.source != "task":
                yield _block(entry.text, margin + "> "), "cyan"
            case _:
                pass


class Chronicler(Narrator):
    """Tells a run with the time of each event, and with nothing cut short."""

    def __init__(self) -> None:
        super().__init__(verbose=True)
        self.is_running = False

    def lines(self, record: records.Record) -> Iterator[Line]:
        for text, colour in self._untimed(record):
            if text:
                stamp = time.strftime("%H:%M:%S ", time.localtime(record.at))
                yield stamp + text.replace("\n", "\n" + " " * len(stamp)), colour

    def _untimed(self, record: records.Record) -> Iterator[Line]:
        margin = f"  {lane}  " if (lane := getattr(record, "lane", "")) else "  "
        match record:
            case records.RunCreated():
                yield f"{record.name}: run {record.id} in {record.workdir}", None
            case records.RunStarted():
                self.is_running = True
                yield f"started on {time.strftime('%Y-%m-%d', time.localtime(record.at))}", "dim"
            case records.Forked():
                yield f"forked here from the run {record.run}", None
            case records.RunStopped():
                self.is_running = False
                yield ": ".join(filter(None, (record.status.upper(), record.error))), None
            case records.Asked(question):
                choices = (f"[{option.key}] {option.label}" for option in question.options)
                yield _block("\n".join([question.text, *choices]), margin + "? "), "cyan"
            case records.Answered():
                yield _block(f"answer ({record.by}): {record.text}", margin), "cyan"
            case records.SteeringQueued():
                yield _block(f"steering queued: {record.text}", margin), "cyan"
            case records.Turn():
                yield from _whole_entry(record.entry, margin + f"({record.session}) " * ("/" in record.session))
            case records.StageFinished(_, outcome) if not outcome.carried_from:
                if (activity := self.lanes.get(record.lane)) and activity.start.kind != "llm":
                    yield _block("\n".join(filter(None, (outcome.output, outcome.stderr))), margin), "dim"
                yield from super().lines(record)
            case _:
                yield from super().lines(record)


def _whole_entry(entry: Entry, margin: str) -> Iterator[Line]:
    match entry:
        case Opened():
            yield _block(entry.system, margin + "system: "), "dim"
        case UserInput():
            yield _block(entry.text, margin + "> "), "cyan"
        case Replied(response):
            for part in response.message.content:
                if isinstance(part, Thinking) and not part.redacted:
                    yield _block(part.text, margin + "thinking: "), "dim"
            yield _block(response.text, margin), None
            for call in response.tool_calls:
                given = call.raw_arguments or "\n".join(f"{k}: {as_text(v)}" for k, v in call.arguments.items())
                yield f"{margin}→ {call.name}\n{_block(given, margin + '    ')}".rstrip(), "blue"
        case ToolFinished(result):
            heading = f"{margin}← {result.name}" + " failed" * result.is_error
            yield f"{heading}\n{_block(result.content, margin + '    ')}".rstrip(), "red" if result.is_error else "dim"
        case Compacted():
            yield _block(f"the conversation was compacted to:\n{entry.text}", margin), "dim"
        case Dismissed():
            yield _block(f"dismissed: {entry.reason}", margin), "dim"
        case _:
            pass


def _gist(call: ToolCall) -> str:
    return one_line(f"{call.name} {as_text(next(iter(call.arguments.values()), ''))}")


def _fault(result: str) -> str:
    """A command's result says how it ended in its last line, and any other at its start."""
    last = result.rstrip().rpartition("\n")[2]
    return one_line(last[1:-1] if last.startswith("[") and last.endswith("]") else result, 160)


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
    return "\n".join(margin + line for line in text.strip("\n").rstrip().splitlines())
