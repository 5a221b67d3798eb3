"""The way that a run went, read from its records. It does not depend on how its branches were interleaved."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from attractor.engine.edges import choose_edge
from attractor.engine.routing import is_past_max_visits
from attractor.engine.values import lookup_for
from attractor.graph.pipeline import Edge, Pipeline, Stage
from attractor.journal.lanes import Lane, Visit
from attractor.journal.records import LaneEnded, LaneOpened, Record, StageStarted
from attractor.journal.state import RunState


class Stop(Struct):
    """One attempt at a stage, with the lanes that it opened."""

    stage: Stage
    visit: Visit
    reason: str
    """Why the lane came here."""
    over_limit: bool
    """The walker failed it by `max_visits`, without asking its handler."""
    is_race: bool
    lanes: list[tuple[Lane, "list[Stop]"]] = []

    def branches(self) -> "list[tuple[Lane, list[Stop]]]":
        """In the file's order. Lanes that settle a merge conflict are no part of the pipeline."""
        own = [each for each in self.lanes if self.stage.kind == "child" or each[0].opened.edge is not None]
        return sorted(own, key=lambda each: (each[0].opened.edge or 0, each[0].opened.values.get("item_index", 0)))

    def was_cut_short(self, lane: Lane) -> bool:
        """How far such a lane got was a matter of time. That goes for all who lost a race."""
        winners = [each for each, _ in self.lanes if self.is_race and each.end and each.end.status == "completed"]
        return lane not in winners if winners else lane.end is None and self.visit.outcome is not None


class Trace:
    def __init__(self, state: RunState, load: Callable[[str], Pipeline]) -> None:
        self.state = state
        self.load = load
        self.edges: set[tuple[str, int]] = set()
        """Those taken, by their pipeline's source and their place in it."""
        self.lanes: dict[str, list[Stop]] = {"": []}

    def apply(self, record: Record) -> None:
        if isinstance(record, StageStarted | LaneEnded):
            self._move(record)
            return
        self.state.apply(record)
        if isinstance(record, LaneOpened):
            self.lanes[record.lane] = []
            self.lanes[record.parent][-1].lanes.append((self.state.lanes[record.lane], self.lanes[record.lane]))

    def _move(self, record: StageStarted | LaneEnded) -> None:
        lane = self.state.lanes[record.lane]
        pipeline, before = self.load(lane.opened.source), lane.visit
        taken = edges_taken(pipeline, lane, record)
        self.edges.update((lane.opened.source, edge.index) for edge in taken)
        self.state.apply(record)
        if isinstance(record, StageStarted) and lane.visit:
            stage = pipeline.stages.get(record.stage) or Stage(id=record.stage, kind=record.kind, at=0, written={})
            over_limit = is_past_max_visits(lane, stage)
            is_race = "first_success" in (stage.join_policy, pipeline.stages.get(stage.join, stage).join_policy)
            self.lanes[lane.id].append(Stop(stage, lane.visit, _reason(before, record, taken), over_limit, is_race))

    def stops(self, among: list[Stop] | None = None) -> Iterator[Stop]:
        """Branch after branch, less those that were cut short."""
        for stop in self.lanes[""] if among is None else among:
            yield stop
            for lane, stops in stop.branches():
                if not stop.was_cut_short(lane):
                    yield from self.stops(stops)

    def route(self) -> list[Stop]:
        return [stop for stop in self.stops() if stop.visit.start.attempt == 1]

    def path(self) -> list[str]:
        return [stop.visit.name for stop in self.route()]


def edges_taken(pipeline: Pipeline, lane: Lane, move: StageStarted | LaneEnded) -> list[Edge]:
    """A move names no edge if it ends a branch, or if a goal gate turns it back at the exit."""
    if lane.visit is None:
        first = None if lane.opened.edge is None else pipeline.edges[lane.opened.edge]
        return [e for e in pipeline.stages[first.source].edges if e.target == first.target] if first else []
    stage, outcome = pipeline.stages.get(lane.visit.start.stage), lane.visit.outcome
    if not (stage and outcome) or (isinstance(move, StageStarted) and move.attempt > 1):
        return []
    if stage.kind == "fork":
        return [edge for edge in stage.edges if edge.target == stage.join]
    if outcome.edge is not None:
        return [edge for edge in stage.edges if edge.index == outcome.edge]
    chosen = choose_edge(pipeline, stage, outcome, lookup_for(lane))
    return [chosen[0]] if chosen else []


def _reason(before: Visit | None, move: StageStarted, taken: list[Edge]) -> str:
    if not (before and before.outcome):
        return "it is the first stage of its lane"
    label = f" with the label `{before.outcome.preferred_label}`" * bool(before.outcome.preferred_label)
    why = move.why or "that is the only way on"
    why = f"`{why}` holds" if taken and why == taken[0].condition_text else why
    return f"`{before.name}` gave `{before.outcome.status}`{label}, and {why}"


def parting(expected: list[str], trace: Trace, ending: str) -> str:
    """Where the trace first leaves the expected path, and why. Empty if it does not."""
    route, path = trace.route(), trace.path()
    if path == expected:
        return ""
    at = next((n for n, pair in enumerate(zip(path, expected, strict=False)) if pair[0] != pair[1]), None)
    at = min(len(path), len(expected)) if at is None else at
    where = f"at step {at + 1}" + (f", after `{path[at - 1]}`," if at else "")
    wanted = f"go to `{expected[at]}`" if at < len(expected) else "end"
    if at == len(path):
        return f"{where} it was to {wanted}, but it stopped: {ending}"
    return f"{where} it was to {wanted}, but went to `{path[at]}`: {route[at].reason}"
