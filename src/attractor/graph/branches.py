"""Where a fork's branches meet again."""

from collections import Counter

from attractor.graph.pipeline import Edge, Pipeline, Stage

MAX_NESTING = 50


def branch_edges(fork: Stage) -> list[Edge]:
    """One for each branch. Two edges to one stage, under the same condition, are one branch."""
    return list({(edge.target, edge.condition_text): edge for edge in fork.edges}.values())


def find_joins(pipeline: Pipeline) -> None:
    """Set each fork's `join`: the fan-in that its branches reach, or else the nearest stage where all meet."""
    finder = _Finder(pipeline)
    for fork in reversed(pipeline.of_kind("fork")):
        finder.join_of(fork)


def _is_for_failure(edge: Edge) -> bool:
    """Whether a branch that succeeds cannot go this way."""
    tests = list(edge.condition.comparisons()) if edge.condition else []
    on_outcome_alone = edge.condition and all(test.key == "outcome" for test in tests)
    return bool(edge.condition and on_outcome_alone and not edge.condition.holds(lambda _: "success"))


class _Finder:
    def __init__(self, pipeline: Pipeline) -> None:
        self.stages = pipeline.stages
        self.begun: set[str] = set()
        self.depth = 0

    def join_of(self, fork: Stage) -> str:
        if fork.id not in self.begun and self.depth < MAX_NESTING:
            self.begun.add(fork.id)
            self.depth += 1
            fork.join = self._search(fork, happy=True) or self._search(fork, happy=False)
            self.depth -= 1
        return fork.join

    def _search(self, fork: Stage, *, happy: bool) -> str:
        """All branches advance a stage at a time, so the search ends near the join and not at the graph's end."""
        starts = list(dict.fromkeys(edge.target for edge in fork.edges))
        seen = [{fork.id, start} for start in starts]
        fronts = [(branch, start) for branch, start in enumerate(starts) if start != fork.id]
        arrivals = Counter[str]()
        meeting = ""
        while fronts:
            following: list[tuple[int, str]] = []
            for branch, name in fronts:
                arrivals[name] += 1
                stage = self.stages[name]
                if arrivals[name] == len(starts):
                    if stage.kind == "join":
                        return name
                    meeting = meeting or name
                    if stage.kind == "fork" and len(starts) > 1:
                        continue  # A later fork, whose fan-in is its own.
                for target in self._after(stage, happy):
                    if target not in seen[branch]:
                        seen[branch].add(target)
                        following.append((branch, target))
            fronts = following
        fan_ins = [name for name in arrivals if self.stages[name].kind == "join"]
        if fan_ins and (not meeting or self.stages[meeting].kind == "exit"):
            return max(fan_ins, key=arrivals.__getitem__)
        return "" if fork.for_each else meeting

    def _after(self, stage: Stage, happy: bool) -> list[str]:
        if stage.kind == "fork" and (join := self.join_of(stage)):
            if self.stages[join].kind != "join":
                return [join]
            stage = self.stages[join]
        return [edge.target for edge in stage.edges if not (happy and _is_for_failure(edge))]
