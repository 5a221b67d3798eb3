"""Whose outcome and label a stage's edges test, looking back through promptless diamonds."""

from attractor.graph.pipeline import Pipeline, Stage

MAX_ORIGINS = 8


class Origins:
    def __init__(self, pipeline: Pipeline) -> None:
        self._stages = pipeline.stages
        self._before: dict[str, dict[str, Stage]] = {stage.id: {} for stage in pipeline.of_kind("conditional")}
        queue = [
            (stage, edge.target)
            for edge in pipeline.edges
            if edge.target in self._before and (stage := self._stages[edge.source]).kind != "conditional"
        ]
        for origin, name in queue:
            if origin.id not in (known := self._before[name]) and len(known) <= MAX_ORIGINS:
                known[origin.id] = origin
                queue += ((origin, edge.target) for edge in self._stages[name].edges if edge.target in self._before)

    def of(self, stage: Stage) -> list[Stage]:
        """Empty if there are too many to follow."""
        if stage.kind != "conditional":
            return [stage]
        known = self._before[stage.id]
        return list(known.values()) if len(known) <= MAX_ORIGINS else []

    def tested_by(self, stage: Stage, key: str) -> list[Stage]:
        """The stages that a condition's key, such as `outcome` or `review.outcome`, speaks of."""
        if "." not in key:
            return self.of(stage)
        named = self._stages.get(key.rpartition(".")[0])
        return self.of(named) if named else []


def is_mute(stage: Stage) -> bool:
    """Whether the stage can only succeed or fail, with no word or label of its own."""
    if stage.kind == "tool":
        return not (stage.parse_json or "status" in stage.tool_command.lower())
    return stage.kind == "start"
