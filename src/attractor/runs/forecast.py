"""The route that a run takes if all goes well, found without running anything."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator

from msgspec import Struct

from attractor.graph.branches import branch_edges
from attractor.graph.conditions import Comparison, Condition, Not
from attractor.graph.pipeline import Edge, Pipeline, Stage
from attractor.graph.variables import Lookup
from attractor.graph.words import affirms, is_failure, owns_failure

Truth = Callable[[Comparison], bool | None]
"""None stands for a comparison that only a run can settle."""

_COUNTS = {"node_visit_count": 1, "loop_restart_count": 0, "retry_count": 0}


class Hop(Struct, frozen=True):
    stage: Stage
    edge: Edge | None = None
    """The edge that leads to the stage."""
    detour: bool = False
    """A run in which all goes well would not come this way."""


class Forecast:
    """Each stage is claimed by the first lane that passes it, so no part of the graph is walked twice."""

    def __init__(self, pipeline: Pipeline, inputs: Lookup) -> None:
        self.pipeline = pipeline
        self.inputs = inputs
        self.claimed: set[str] = set()
        self.required = [stage.id for stage in pipeline.stages.values() if stage.goal_gate == "required"]
        self._ways: dict[str, list[Hop]] = {}

    def branches(self, fork: Stage) -> list[Hop]:
        edges = [edge for edge in branch_edges(fork) if _holds(edge.condition, self._hoped) is not False]
        return [Hop(self.pipeline.stages[edge.target], edge) for edge in edges]

    def route(self, first: Hop, join: str = "") -> list[Hop] | None:
        """A lane's way through its required gates, up to its join or to an exit. A fork leads straight to its join."""
        if first.stage.id == join or first.stage.id in self.claimed:
            return []

        def has_ended(stage: Stage) -> bool:
            return stage.id == join or stage.id in self.claimed

        def is_end(stage: Stage) -> bool:
            return has_ended(stage) or (stage.kind == "exit" and stage.outcome != "fail")

        hops, passed = [first], {first.stage.id}
        ranks = self._ranks(first.stage, has_ended) if self.required else {}
        for name, rank in ranks.items():
            if (gate := self.pipeline.stages[name]).goal_gate == "required" and name not in passed:
                leg = self._search(
                    hops[-1].stage,
                    lambda s, gate=gate: s is gate,
                    lambda s, rank=rank: ranks.get(s.id, rank + 1) <= rank,
                )
                hops += leg or []
                passed.update(hop.stage.id for hop in leg or [])
        if (leg := self._search(hops[-1].stage, is_end, lambda _: True)) is None:
            return None
        hops = [hop for hop in hops + leg if not has_ended(hop.stage)]
        self.claimed.update(hop.stage.id for hop in hops)
        return hops

    def _search(
        self, origin: Stage, is_goal: Callable[[Stage], bool], allowed: Callable[[Stage], bool]
    ) -> list[Hop] | None:
        """Depth first along the likeliest edges. A detour waits until every way with fewer has been tried."""
        came: dict[str, tuple[str, Hop]] = {}
        queue = deque([("", Hop(origin))])
        while queue:
            source, hop = queue.popleft()
            if (name := hop.stage.id) in came:
                continue
            came[name] = source, hop
            if is_goal(hop.stage):
                leg: list[Hop] = []
                while name != origin.id:
                    name, hop = came[name]
                    leg.append(hop)
                return leg[::-1]
            ways = [(name, way) for way in self._ways_from(hop.stage) if allowed(way.stage)]
            queue.extendleft(way for way in reversed(ways) if not way[1].detour)
            queue.extend(way for way in ways if way[1].detour)
        return None

    def _ranks(self, first: Stage, has_ended: Callable[[Stage], bool]) -> dict[str, int]:
        """A lane's stages in the order in which they can be visited. Those on one loop share a rank (Kosaraju)."""
        finished: list[str] = []
        sources: defaultdict[str, list[str]] = defaultdict(list)
        seen, stack = {first.id}, [(first.id, iter(self._ways_from(first)))]
        while stack:
            name, ways = stack[-1]
            if (way := next(ways, None)) is None:
                finished.append(stack.pop()[0])
            elif not has_ended(way.stage):
                sources[way.stage.id].append(name)
                if way.stage.id not in seen:
                    seen.add(way.stage.id)
                    stack.append((way.stage.id, iter(self._ways_from(way.stage))))
        ranks: dict[str, int] = {}
        finished.reverse()
        for rank, root in enumerate(finished):
            loop = [root]
            for name in loop:
                if name not in ranks:
                    ranks[name] = rank
                    loop += sources[name]
        return {name: ranks[name] for name in sorted(finished, key=ranks.__getitem__)}

    def _ways_from(self, stage: Stage) -> list[Hop]:
        if stage.id not in self._ways:
            self._ways[stage.id] = list(self._likeliest_first(stage))
        return self._ways[stage.id]

    def _likeliest_first(self, stage: Stage) -> Iterator[Hop]:
        if stage.kind == "fork":
            if stage.join:
                yield Hop(self.pipeline.stages[stage.join])
            return
        edges = [edge for edge in stage.edges if _holds(edge.condition, self._certain) is not False]
        hoped = {edge.index: _holds(edge.condition, self._hoped) for edge in edges}
        decided = stage.kind != "human" and any(hoped.values())

        def order(edge: Edge) -> tuple[object, ...]:
            is_default = stage.default_choice and stage.default_choice in (edge.target, edge.label)
            tie = edge.index if stage.kind == "human" else edge.target
            # Of the ways that only a run can choose between, the one with work on it has more to show.
            unsure = bool(edge.condition) and hoped[edge.index] is None
            leaves = unsure and self.pipeline.stages[edge.target].kind == "exit"
            return not is_default, not hoped[edge.index], -_cheer(edge), unsure, leaves, -edge.weight, tie

        for edge in sorted(edges, key=order):
            target, holds = self.pipeline.stages[edge.target], hoped[edge.index]
            if target.kind == "exit" and target.outcome != "success" and _holds(edge.condition, _passing) is False:
                continue  # To arrive with a failure fails the run.
            unlikely = holds is None and len(edges) > 1 and (_cheer(edge) < 0 or (decided and not edge.condition))
            yield Hop(target, edge, holds is False or unlikely)
        if target := self.pipeline.retry_target_of(stage):
            yield from [Hop(target, detour=True)] * (target.kind != "exit")

    def _certain(self, test: Comparison) -> bool | None:
        return None if self.inputs(test.key) is None else test.holds(self.inputs)

    def _hoped(self, test: Comparison) -> bool | None:
        match test.key.split("."):
            case [*_, "outcome"]:
                if test.operator == "=" and test.value not in ("success", "partial_success", "skipped"):
                    return False if is_failure(test.value) else None
                return test.holds(lambda _: "success")
            case [*_, "exit_code"]:
                return test.holds(lambda _: 0)
            case ["internal", count, *_] if count in _COUNTS:
                return test.holds(lambda _: _COUNTS[count])
            case _:
                return self._certain(test)


def _passing(test: Comparison) -> bool | None:
    return test.operator == "!=" if test.key == "outcome" and is_failure(test.value) else None


def _cheer(edge: Edge) -> int:
    """Whether an edge's words speak of work that passed (1), work that did not (-1), or neither."""
    tests = edge.condition.comparisons() if edge.condition else ()
    words = [edge.label, *(test.value for test in tests if test.operator in ("=", "contains"))]
    good = any(word == "true" or (affirms(word) and word.lower() != "done") for word in words)
    return good - any(map(owns_failure, words))


def _holds(condition: Condition | None, truth: Truth) -> bool | None:
    if condition is None:
        return None
    if isinstance(condition, Comparison):
        return truth(condition)
    if isinstance(condition, Not):
        return None if (inner := _holds(condition.term, truth)) is None else not inner
    terms, decisive = [_holds(term, truth) for term in condition.terms], condition.symbol == "||"
    return decisive if decisive in terms else None if None in terms else not decisive
