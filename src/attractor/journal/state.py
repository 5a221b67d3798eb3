"""A run's state: a pure fold over its records."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from attractor.journal import records
from attractor.journal.lanes import Lane, Visit
from attractor.journal.records import Record, RunCreated, Status
from attractor.llm.calls import ToolDefinition, Usage
from attractor.llm.transcript import Opened, UserInput

_FILE_CLOCK_LAG = 0.004
"""The clock that stamps files is coarse, and runs behind by up to this many seconds."""
_ARRIVED = (
    "This work has moved to a fresh checkout. Your edits came along; ignored files and running processes did not."
)


class Tally(Struct, gc=False):
    """What a stage, or a model, has used."""

    attempts: int = 0
    seconds: float = 0
    calls: int = 0
    cost_usd: float = 0
    usage: Usage = Usage()


class RunState:
    def __init__(self, created: RunCreated) -> None:
        self.created = created
        self.settings = created.settings
        self.status: Status = "pending"
        self.stop: records.RunStopped | None = None
        self.length = 1
        """The number of records, which is also the number that the next will have."""
        self.updated = created.at
        self.idle = created.at
        """What to take from Unix time to get the run's clock."""
        self.running_since: list[float] = []
        """The Unix times at which the run started and stopped, in turn."""
        self.main = Lane.open(records.LaneOpened("", created.file, created.workdir, inputs=created.inputs), None)
        self.lanes = {"": self.main}
        self.included: dict[str, records.Included] = {}
        self.questions: dict[str, records.Asked] = {}
        """Those that are open."""
        self.steps = 0
        self.completed: list[str] = []
        self.latest: dict[str, Visit] = {}
        """The last visit to each stage, on any lane."""
        self.first: records.Snapshotted | None = None
        """The files before the run."""
        self.tool_sets: dict[int, list[ToolDefinition]] = {}
        self.claims: dict[str, Lane] = {}
        self.forked_from = ""
        self.queue = ""
        self.refs: dict[str, str] = {}
        self.arrived_at = 0
        """The number of the last `Arrived`."""
        self.inherited_steps = 0
        self.cost_usd = 0.0
        self.unconfirmed_usd = 0.0
        self.reserved: dict[int, records.CallReserved] = {}
        self.stages: dict[str, Tally] = defaultdict(Tally)
        self.lane_attempts: dict[tuple[str, str], int] = defaultdict(int)
        """By lane and stage. Unlike a stage's own count, these do not depend on which branch came first."""
        self.models: dict[str, Tally] = defaultdict(Tally)
        self.warnings: list[str] = []

    def apply(self, record: Record) -> None:
        _FOLDS[type(record)](self, record)
        self.length += 1
        self.updated = record.at

    @property
    def deadline(self) -> float | None:
        """The Unix time at which a paused run in a queue is to be taken again."""
        return min(filter(None, (asked.deadline for asked in self.questions.values())), default=None)

    def clock(self, now: float) -> float:
        """The seconds for which the run had been running at that Unix time."""
        return now - self.idle

    def was_running_at(self, moment: float) -> bool:
        return bisect_right(self.running_since, moment + _FILE_CLOCK_LAG) % 2 == 1

    def _visit(self, lane: str) -> Visit:
        visit = self.lanes[lane].visit
        assert visit, "this record belongs inside a stage"
        return visit

    def _charge(self, lane: str, usd: float) -> None:
        for each in self.lanes[lane].lineage():
            self._visit(each.id).spent_usd += usd

    def _drop_children(self, lane: Lane) -> None:
        for child in lane.children.values():
            self._drop_children(child)
            self._close_question(child)
            del self.lanes[child.id]
        lane.children = {}

    def _close_question(self, lane: Lane) -> None:
        if lane.visit and lane.visit.question:
            self.questions.pop(lane.visit.question.id, None)

    def _run_queued(self, record: records.RunQueued) -> None:
        self.status, self.stop, self.settings, self.queue = "pending", None, record.settings, record.queue
        self.idle += record.at - self.updated

    def _arrived(self, record: records.Arrived) -> None:
        self.arrived_at = self.length
        self.idle += record.at - self.updated
        old, new = self.created.workdir.rpartition("/.private/")[0], record.folder
        self.created = replace(self.created, workdir=new + self.created.workdir.removeprefix(old))
        for lane in self.lanes.values():
            lane.opened = replace(lane.opened, workdir=new + lane.workdir.removeprefix(old))
            moved = f" All that was under {old} is now under {new}; use the new paths." * (old != new)
            for talk in lane.transcripts.values():
                if talk.messages:
                    talk.notices.append(_ARRIVED + moved)

    def _shipped(self, record: records.Shipped) -> None:
        self.refs |= record.refs

    def _run_started(self, record: records.RunStarted) -> None:
        # A tool call that was in flight at a crash may have written files after the last record, and is not run again.
        talks = (talk for lane in self.lanes.values() for talk in lane.transcripts.values())
        if not (self.status == "running" and any(talk.started for talk in talks)):
            self.running_since += [self.updated, record.at] if self.running_since else [record.at]
        self.status, self.stop, self.settings = "running", None, record.settings
        self.idle += record.at - self.updated
        # A call that was in flight at a crash may have been billed in full.
        for call in self.reserved.values():
            self.unconfirmed_usd += call.usd
            self._charge(call.lane, call.usd)
        self.reserved = {}
        for lane in self.lanes.values():
            lane.streaks, lane.stuck_at = {}, ""

    def _run_stopped(self, record: records.RunStopped) -> None:
        self.status, self.stop = record.status, record
        if record.status in records.ENDINGS:
            self.questions = {}

    def _warned(self, record: records.Warned) -> None:
        self.warnings.append(record.message)

    def _stage_started(self, record: records.StageStarted) -> None:
        lane = self.lanes[record.lane]
        arrived_with = lane.outcome  # A restart must not turn a failure into a pass on its way to a diamond.
        if lane.children and record.kind != "join":
            self._drop_children(lane)
        if record.restart:
            lane.restart()
        name = lane.opened.prefix + record.stage
        tally = self.stages[name]
        tally.attempts += 1
        self.lane_attempts[record.lane, name] += 1
        self.steps += 1
        visit = Visit(record, name, self.steps, tally.attempts, record.at - self.idle + record.delay, arrived_with)
        if record.attempt > 1 and lane.visit:
            visit.spent_usd = lane.visit.spent_usd
        else:
            lane.visits[record.stage] = lane.visits.get(record.stage, 0) + 1
        lane.visit = self.latest[name] = visit
        lane.redirects += record.redirect
        lane.context["current_node"] = record.stage

    def _stage_finished(self, record: records.StageFinished) -> None:
        visit = self._visit(record.lane)
        self._close_question(lane := self.lanes[record.lane])
        lane.finish(visit, record.outcome)
        lane.unsnapped_step = visit.step if record.touched else lane.unsnapped_step
        if lane.children and (visit.start.kind != "fork" or record.outcome.status != "success"):
            lane.keep(list(lane.children.values()))  # It was cut short, but the goal gates on its lanes still count.
            self._drop_children(lane)
        self.stages[visit.name].seconds += record.at - self.idle - visit.began
        if visit.start.attempt == 1:
            self.completed.append(visit.name)

    def _snapshotted(self, record: records.Snapshotted) -> None:
        lane = self.lanes[record.lane]
        lane.tree, lane.commit = record.tree, record.commit
        if record.step >= lane.unsnapped_step:
            lane.unsnapped_step = 0
        for visit in lane.recent:
            if visit.step >= record.step and visit.start.lane == lane.id:
                visit.tree = record.tree
        self.first = self.first or record

    def _claimed(self, record: records.Claimed) -> None:
        self.claims[record.path] = self.lanes[record.lane]

    def _command_started(self, record: records.CommandStarted) -> None:
        visit = self._visit(record.lane)
        visit.command_started, visit.question, visit.answer = True, None, None

    def _forked(self, record: records.Forked) -> None:
        self.forked_from, self.inherited_steps = record.run, self.steps
        # A conversation names the old run's folder, so the new run is briefed instead of continuing it.
        self.main.transcripts, self.main.streaks, self.main.stuck_at = {}, {}, ""
        for visit in self.main.recent:
            visit.thread = ""

    def _included(self, record: records.Included) -> None:
        self.included[record.source] = record

    def _lane_opened(self, record: records.LaneOpened) -> None:
        self.lanes[record.lane] = Lane.open(record, self.lanes[record.parent])

    def _lane_ended(self, record: records.LaneEnded) -> None:
        lane = self.lanes[record.lane]
        lane.end = record
        if lane.opened.edge is not None:
            lane.context, lane.transcripts = {}, {}

    def _joined(self, record: records.Joined) -> None:
        lane = self.lanes[record.lane]
        lane.keep([self.lanes[kept] for kept in record.kept])
        self._drop_children(lane)

    def _asked(self, record: records.Asked) -> None:
        self.questions[record.question.id] = record
        self._visit(record.lane).question = record.question

    def _answered(self, record: records.Answered) -> None:
        del self.questions[record.question]
        self._visit(record.lane).answer = record

    def _steering_queued(self, record: records.SteeringQueued) -> None:
        lane = self.lanes[record.lane]
        at_work = lane.visit and lane.visit.prompts and lane.visit.outcome is None
        (lane.transcript(lane.visit.thread).steering if lane.visit and at_work else lane.steering).append(record.text)

    def _noted(self, record: records.Noted) -> None:
        self._visit(record.lane).notes[record.key] = record.value

    def _turn(self, record: records.Turn) -> None:
        entry = record.entry
        if isinstance(entry, Opened):
            if record.tools is None:
                self.tool_sets[self.length] = entry.tools
            else:
                entry = Opened(entry.system, self.tool_sets[record.tools])
        lane = self.lanes[record.lane]
        lane.transcript(record.session).apply(entry)
        if isinstance(entry, UserInput) and entry.source == "task" and "/" not in record.session:
            visit = self._visit(record.lane)
            visit.prompts.append(entry.text)
            visit.thread = record.session
            lane.transcript(record.session).steering += lane.steering
            lane.steering = []

    def _call_reserved(self, record: records.CallReserved) -> None:
        self.reserved[self.length] = record

    def _call_settled(self, record: records.CallSettled) -> None:
        del self.reserved[record.call]
        visit = self._visit(record.lane)
        self._charge(record.lane, record.cost_usd + record.unconfirmed_usd)
        self.cost_usd += record.cost_usd
        self.unconfirmed_usd += record.unconfirmed_usd
        for tally in (self.stages[visit.name], self.models[record.model]):
            tally.calls += 1
            tally.cost_usd += record.cost_usd
            tally.usage += record.usage


_FOLDS: dict[type, Callable[[RunState, Any], None]] = {
    kind: getattr(RunState, "".join(f"_{c.lower()}" if c.isupper() else c for c in kind.__name__))
    for kind in Record.__args__
    if kind is not RunCreated
}
"""`StageStarted` is folded by `_stage_started`, and so on."""
