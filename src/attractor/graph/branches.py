"""Where a fork's branches meet again."""

from collections import defaultdict
from heapq import heapify, heappop, heappush

from attractor.graph.conditions import Comparison, Condition, Not
from attractor.graph.pipeline import Edge, Pipeline, Stage
from attractor.graph.words import is_failure

_EXITS_TOLD_APART = 256
"""Each stage holds a bit for each exit that it reaches. Any further exits share one, to keep memory linear."""


def branch_edges(fork: Stage) -> list[Edge]:
    """One for each branch. Two edges to one stage, under the same condition, are one branch."""
    return list({(edge.target, edge.condition_text): edge for edge in fork.edges}.values())


def may_take(edge: Edge, outcome: str) -> bool:
    """Whether the edge's condition can hold with this outcome, for some values of all else."""
    return edge.condition is None or _can_be(True, edge.condition, outcome)


def _can_be(wanted: bool, condition: Condition, outcome: str) -> bool:
    if isinstance(condition, Comparison):
        return condition.key != "outcome" or condition.holds(lambda _: outcome) == wanted
    if isinstance(condition, Not):
        return _can_be(not wanted, condition.term, outcome)
    needs = all if (condition.symbol == "&&") == wanted else any
    return needs(_can_be(wanted, term, outcome) for term in condition.terms)


def find_joins(pipeline: Pipeline) -> None:
    """Set each fork's `join`: the fan-in that its branches reach, or else the nearest stage where all meet.

    Edges for failures count only for a fork whose branches do not meet without them.
    """
    forks = pipeline.of_kind("fork")
    for failures in (False, True):
        if not all(fork.join for fork in forks):
            _Finder(pipeline, failures=failures).run()


def _is_for_failure(edge: Edge) -> bool:
    if edge.condition is None or may_take(edge, "success"):
        return False
    words = (test.value for test in edge.condition.comparisons() if test.key == "outcome")
    return all(is_failure(word) or not may_take(edge, word) for word in words)


class _Finder:
    """Takes the stages last first, so a fork's search can step over the forks within it, and stop where it narrows."""

    def __init__(self, pipeline: Pipeline, *, failures: bool) -> None:
        self.stages = pipeline.stages
        self.after = {
            name: [edge.target for edge in stage.edges if failures or not (edge.condition and _is_for_failure(edge))]
            for name, stage in self.stages.items()
        }
        self.order = self._last_first(_forks_from_the_start(pipeline))
        self.height = {name: height for height, name in enumerate(self.order)}
        """Falls along every edge but one that closes a loop."""
        self.exits: dict[str, int] = {}
        self.beyond: dict[str, str] = {}
        """The first fan-in after each stage."""
        self.owned: set[str] = set()
        self.meeting: dict[str, str] = {}
        self.spare: dict[str, Stage] = {}
        """For a fan-in, its fork, if that fork's branches all meet sooner."""

    def _last_first(self, roots: list[str]) -> list[str]:
        order: list[str] = []
        seen: set[str] = set()
        path = [("", iter(roots))]
        while path:
            for target in path[-1][1]:
                if target not in seen:
                    seen.add(target)
                    path.append((target, iter(self.after[target])))
                    break
            else:
                order.append(path.pop()[0])
        return order[:-1]

    def run(self) -> None:
        exits_seen = 0
        for name in self.order:
            stage, exits, first = self.stages[name], 0, ""
            if stage.kind == "exit":
                exits, exits_seen = 1 << min(exits_seen, _EXITS_TOLD_APART), exits_seen + 1
            for target in self.after[name]:
                if target in self.exits:
                    exits |= self.exits[target]
                    fan_in = target if self.stages[target].kind == "join" else self.beyond[target]
                    if fan_in and (not first or self.height[fan_in] > self.height[first]):
                        first = fan_in
            self.exits[name], self.beyond[name] = exits, first
            if stage.kind == "fork":
                stage.join = stage.join or self._search(stage)
                self.owned.add(stage.join)

    def _free_fan_in(self, name: str) -> str:
        """The first fan-in from this stage on that no later fork has taken."""
        passed: list[str] = []
        while name and (name in self.owned or self.stages[name].kind != "join"):
            passed.append(name)
            name = self.beyond.get(name, "")
        self.beyond.update(dict.fromkeys(passed, name))
        return name

    def _search(self, fork: Stage) -> str:
        """Carry the set of branches, a bit for each, down the graph until one stage has them all."""
        starts = dict.fromkeys(name for name in self.after[fork.id] if name != fork.id)
        everyone = (1 << len(starts)) - 1
        reached = {name: 1 << branch for branch, name in enumerate(starts)}
        ends = [name for name in starts if self.stages[name].kind == "exit"]
        front = [(-self.height[name], name) for name in starts if self.stages[name].kind != "exit"]
        heapify(front)
        inner: defaultdict[str, list[str]] = defaultdict(list)
        fan_ins: dict[str, int] = {}
        last = ""
        while front:
            name = heappop(front)[1]
            stage, branches = self.stages[name], reached[name]
            if stage.kind == "join" and self._is_own(name, reached, inner[name]):
                if branches == everyone:
                    return name
                fan_ins[name] = branches
            elif branches == everyone:
                return self._from_meeting(fork, name)
            if not front:
                last = name
                if not fan_ins and (ahead := self._free_fan_in(name)):
                    return ahead
                break
            if stage.kind == "fork" and stage.join:
                inner[stage.join].append(name)
            for target in [stage.join] if stage.kind == "fork" and stage.join else self.after[name]:
                if self.height.get(target, 0) >= self.height[name] or target == fork.id:
                    if self.stages[target].kind == "join" and target not in self.owned:
                        fan_ins[target] = fan_ins.get(target, 0) | branches
                    continue
                if target not in reached and self.stages[target].kind == "exit":
                    ends.append(target)
                elif target not in reached:
                    heappush(front, (-self.height[target], target))
                reached[target] = reached.get(target, 0) | branches
        if fan_ins or fork.for_each:
            return max(fan_ins, key=lambda name: fan_ins[name].bit_count(), default="")
        for end in ends:
            also = reached[last] if self.exits.get(last, 0) & self.exits.get(end, 0) else 0
            if reached[end] | also == everyone:
                return end
        return ""

    def _from_meeting(self, fork: Stage, meeting: str) -> str:
        """A fan-in further on is the join still. `for_each` must have one, so an inner fork that need not yields it."""
        first = self.beyond.get(meeting, "")
        fan_in = self._free_fan_in(meeting)
        if not fork.for_each:
            self.meeting[fork.id], self.spare[fan_in] = meeting, fork
            return fan_in or meeting
        if not fan_in and first and (inner := self.spare.pop(first, None)):
            inner.join = self.meeting[inner.id]
            return first
        return fan_in

    def _is_own(self, fan_in: str, reached: dict[str, int], inner: list[str]) -> bool:
        """Whether a branch comes here other than through an inner fork that joins here.

        If so, an inner fork whose branches meet sooner gives the fan-in up.
        """
        through = 0
        for name in inner:
            through |= reached[name]
        if reached[fan_in] == through:
            return False
        for name in inner:
            self.stages[name].join = self.meeting.get(name) or fan_in
        return True


def _forks_from_the_start(pipeline: Pipeline) -> list[str]:
    """Outer forks come before those within them, in whatever order the file names them."""
    queue = [stage.id for stage in pipeline.of_kind("start")]
    seen = set(queue)
    for name in queue:
        for edge in pipeline.stages[name].edges:
            if edge.target not in seen:
                seen.add(edge.target)
                queue.append(edge.target)
    return [name for name in dict.fromkeys((*queue, *pipeline.stages)) if pipeline.stages[name].kind == "fork"]
