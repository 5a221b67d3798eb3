"""Every way through a pipeline, found by giving the real routing code each outcome that a stage can have."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from attractor.engine.handlers.fork import MAX_NESTING
from attractor.engine.routing import Move, is_past_max_visits, next_move, settle, unmet_gates
from attractor.engine.values import first_values, lookup_for
from attractor.graph.branches import branch_edges, may_take
from attractor.graph.pipeline import KINDS, Edge, Pipeline, Stage
from attractor.graph.words import is_failure
from attractor.journal.lanes import Lane
from attractor.journal.records import LaneEnded, LaneOpened, Outcome, RunCreated, Settings, StageFinished, StageStarted
from attractor.journal.state import RunState
from attractor.runs.loading import Extensions
from attractor.testing.suppositions import CHECKED, Suppositions, Values, tests_of
from attractor.testing.trace import edges_taken

DEFAULT_BOUND = 10_000
_CARRYING = ("conditional", "exit", "join")

Kind = Literal["unchecked_success", "no_route", "dead_edge", "endless_loop"]


class Finding(Struct):
    kind: Kind
    message: str
    path: list[str]
    """The shortest way there. A stage that did not simply succeed has what it gave in brackets."""


class Exploration(Struct):
    findings: list[Finding]
    states: int
    complete: bool
    """If not, the bound cut the search short: the findings hold, but there may be more."""
    unseen: list[str]
    """The edges that a search which was cut short never took."""


class _Node(Struct, eq=False):
    """A lane that is about to make a move."""

    lane: Lane
    move: Move
    progress: int
    supposed: Values
    """The values that hold until a stage does some work."""
    before: "_Node | None" = None
    step: str = ""

    def path(self) -> list[str]:
        steps, node = list[str](), self
        while node:
            steps.append(node.step)
            node = node.before
        return [step for step in reversed(steps) if step]


def explore(file: str | Path, *, bound: int = DEFAULT_BOUND, **extensions: Any) -> Exploration:
    """Look for faults in a pipeline's routes, in about `bound` states. Nothing is called or run."""
    return _Search(Extensions(**extensions).loader().load(str(file))[0], bound).run()


def describe(edge: Edge) -> str:
    arrow, text = f"{edge.source} -> {edge.target}", edge.condition_text or edge.label
    return f"{arrow} [{text}]" if text else arrow


class _Search:
    def __init__(self, pipeline: Pipeline, bound: int) -> None:
        self.pipeline = pipeline
        self.suppose = Suppositions(pipeline)
        self.share = max(bound // len(pipeline.stages), 1)
        """The states that each stage may have, so that a loop near the start cannot use them all."""
        inputs = first_values(pipeline, {name: "" for name, value in pipeline.inputs.items() if value is None})
        self.state = RunState(RunCreated("", "", "", "", {}, "", inputs, Settings()))
        self.seen: Counter[str] = Counter()
        self.fired: set[int] = set()
        self.reached: dict[str, _Node] = {}
        self.endings: dict[int, list[_Node]] = {}
        """How each branch can end, by its first edge."""
        self.findings: dict[tuple[Kind, Hashable], Finding] = {}
        self.complete = True

    def run(self) -> Exploration:
        for end in self.search(self.state.main, None):
            if _completed(end) and end.progress != CHECKED:
                self.find("unchecked_success", "", "the run can succeed without passing any check", end.path())
        complete = self.complete and self.suppose.complete
        unfired = [edge for edge in self.pipeline.edges if edge.index not in self.fired]
        for edge in unfired * complete:
            if node := self.reached.get(edge.source):
                self.find("dead_edge", edge.index, f"{describe(edge)} can never fire", [*node.path(), edge.source])
        unseen = [describe(edge) for edge in unfired if not complete]
        return Exploration(list(self.findings.values()), self.seen.total(), complete, unseen)

    def find(self, kind: Kind, subject: Hashable, message: str, path: list[str]) -> None:
        self.findings.setdefault((kind, subject), Finding(kind, message, path))

    def search(self, lane: Lane, fork: _Node | None) -> list[_Node]:
        """Breadth first, so the first way to anything is the shortest. Gives the ways in which the lane can end."""
        step = fork.move.stage if fork and isinstance(fork.move, StageStarted) else ""
        first = _Node(lane, next_move(self.pipeline, lane), fork.progress if fork else 0, {}, fork, step)
        self.fired.update(edge.index for edge in edges_taken(self.pipeline, lane, first.move))
        queue, known, onward = [first], dict[Hashable, _Node](), defaultdict[_Node, list[_Node]](list)
        for node in queue:
            if isinstance(node.move, LaneEnded):
                continue
            self.reached.setdefault(node.move.stage, node)
            for after in self.successors(node, node.move):
                if (key := self.key(after)) not in known:
                    if isinstance(after.move, StageStarted):
                        if self.seen[after.move.stage] >= self.share:
                            self.complete = False
                            continue
                        self.seen[after.move.stage] += 1
                    queue.append(known.setdefault(key, after))
                # A person can end a loop, and a custom handler may keep a count of its own.
                if node.move.kind in KINDS and node.move.kind != "human":
                    onward[node].append(known[key])
        self.find_loops(queue, onward)
        return [node for node in queue if isinstance(node.move, LaneEnded)]

    def key(self, node: _Node) -> Hashable:
        """All that can decide the way from here on."""
        lane, move, lookup = node.lane, node.move, lookup_for(node.lane)
        unmet = tuple(gate.id for gate, _ in unmet_gates(self.pipeline, lane))
        if isinstance(move, LaneEnded):
            return move.status, node.progress, unmet
        last = lane.outcome
        carried = (last.status, last.preferred_label, last.carried_from, lane.visit and lane.visit.start.stage)
        carried = (carried, *node.supposed.items()) if move.kind in _CARRYING else ()
        counts = tuple(min(lane.visits.get(name, 0), most) for name, most in self.suppose.counted.items())
        values = tuple(str(lookup(name)) for name in self.suppose.remembered)
        restarts = min(lane.restarts, self.suppose.most_restarts), move.restart, lane.redirects + move.redirect
        return move.stage, move.attempt, node.progress, unmet, carried, counts, values, restarts

    def successors(self, node: _Node, move: StageStarted) -> Iterator[_Node]:
        pipeline, stage = self.pipeline, self.pipeline.stages[move.stage]
        entered = self.applied(node.lane, move)
        over_limit = is_past_max_visits(entered, stage)
        if over_limit:
            results = [(Outcome("fail"), list[_Node]())]
        elif stage.kind == "fork":
            results = self.fork(node, entered, stage)
        else:
            results = [(outcome, list[_Node]()) for outcome in self.suppose.outcomes(stage, entered)]
        for outcome, branches in results:
            assert entered.visit
            outcome = settle(pipeline, entered, entered.visit, outcome)
            finished = self.applied(entered, StageFinished(stage.id, outcome, lane=entered.id))
            if branches:
                finished.keep([branch.lane for branch in branches])
            progress = max([self.suppose.progress(node.progress, stage, outcome), *(b.progress for b in branches)])
            held = node.supposed if outcome.carried_from else {}
            for values in self.suppose.values(stage, finished, held):
                lane = replace(finished, context=finished.context | values) if values else finished
                onward, step = next_move(pipeline, lane), _step(stage, outcome, values)
                after = _Node(lane, onward, progress, held | values, node, step)
                taken = edges_taken(pipeline, lane, onward)
                self.fired.update(edge.index for edge in taken)
                if isinstance(onward, LaneEnded) and not (taken or over_limit) and self.needs_route(stage, outcome):
                    message = f"no edge from `{stage.id}` takes {_given(outcome, values) or 'success'}"
                    self.find("no_route", (stage.id, outcome.status.removeprefix("partial_")), message, after.path())
                yield after

    def applied(self, lane: Lane, record: StageStarted | StageFinished) -> Lane:
        """A copy of the lane, with the record folded in."""
        copies = {name: getattr(lane, name).copy() for name in ("context", "finished", "visits", "recent")}
        self.state.lanes[lane.id] = lane = replace(
            lane, visit=lane.visit and replace(lane.visit), children={}, **copies
        )
        self.state.apply(record)
        return lane

    def fork(self, node: _Node, lane: Lane, fork: Stage) -> list[tuple[Outcome, list[_Node]]]:
        """Its branches all pass, by their least checked ways, or else one of them fails."""
        if not fork.join or sum(1 for _ in lane.lineage()) > MAX_NESTING:
            return [(Outcome("fail"), [])]
        edges = [edge for edge in branch_edges(fork) if edge.target != fork.join]
        for edge in edges:
            if edge.index not in self.endings:
                self.endings[edge.index] = []
                opened = LaneOpened("", "", "", edge=edge.index, until=fork.join, lane=lane.id_for_child(edge.target))
                self.endings[edge.index] = self.search(Lane.open(opened, lane), node)
        passes = [sorted(filter(_completed, self.endings[e.index]), key=lambda end: end.progress) for e in edges]
        kept = [ends[0] for edge, ends in zip(edges, passes, strict=True) if ends and not edge.condition]
        results = [(Outcome(), kept or [ends[0] for ends in passes if ends][:1])]
        join = self.pipeline.stages[fork.join]
        for end in (end for edge in edges for end in self.endings[edge.index] if not _completed(end)):
            results.append((Outcome("fail"), [end]))
            if fork.allow_partial or join.allow_partial:
                results.append((Outcome("partial_success"), [*kept, end]))
        return results

    def needs_route(self, stage: Stage, outcome: Outcome) -> bool:
        """Any stage can fail the run. That is a fault only where edges test the outcome and leave failure out."""
        if stage.kind in ("exit", "fork"):
            return False
        if not is_failure(outcome.status):
            return stage.kind in KINDS  # Which successes a custom handler can give is not known.
        asks = any(test.key == "outcome" for test in tests_of(stage))
        routed = any(edge.condition and may_take(edge, outcome.status) for edge in stage.edges)
        owners = (stage, self.pipeline.stages.get(outcome.carried_from, stage))
        return asks and not routed and not any(map(self.pipeline.retry_target_of, owners))

    def find_loops(self, nodes: list[_Node], onward: dict[_Node, list[_Node]]) -> None:
        """States hold every count that can end a loop, so a ring of them has no end. Loops found share no stage."""
        order = {node: number for number, node in enumerate(nodes)}
        while True:
            try:
                return TopologicalSorter(onward).prepare()
            except CycleError as error:
                entry = min(error.args[1], key=order.__getitem__)
            ring = [node.move.stage for node in _ring(entry, onward) if isinstance(node.move, StageStarted)]
            way_in = entry.path()
            while way_in and way_in[-1].partition("[")[0] == ring[-1]:  # A first round only settles the counts.
                way_in, ring = way_in[:-1], [ring[-1], *ring[:-1]]
            message = f"only the run's limits end the loop {' -> '.join([*ring, ring[0]])}; set max_visits in it"
            self.find("endless_loop", frozenset(ring), message, [*way_in, *ring, ring[0]])
            onward = {node: after for node, after in onward.items() if getattr(node.move, "stage", "") not in ring}


def _ring(entry: _Node, onward: dict[_Node, list[_Node]]) -> list[_Node]:
    ways, seen = [[entry]], {entry}
    for way in ways:
        if entry in (after := onward.get(way[-1], [])):
            return way
        ways += [[*way, node] for node in dict.fromkeys(after) if node not in seen]
        seen.update(after)
    return [entry]


def _completed(node: _Node) -> bool:
    return isinstance(node.move, LaneEnded) and node.move.status == "completed"


def _given(outcome: Outcome, values: Values) -> str:
    words = [outcome.status * (outcome.status != "success"), outcome.preferred_label]
    return ", ".join([*filter(None, words), *(f"{key}={value!r}" for key, value in values.items())])


def _step(stage: Stage, outcome: Outcome, values: Values) -> str:
    given = _given(Outcome() if outcome.carried_from else outcome, values)
    return stage.id + f"[{given}]" * bool(given)
