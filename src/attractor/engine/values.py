"""The values that prompts, commands and conditions can read: a lane's context, and what the engine counts."""

from collections.abc import Mapping

from attractor.graph.dialects import lookup_in
from attractor.graph.variables import Lookup
from attractor.journal.lanes import Lane


def lookup_for(lane: Lane, context: Mapping[str, object] | None = None, extra: Lookup | None = None) -> Lookup:
    def counted(name: str) -> object:
        stage = lane.visit.start.stage if lane.visit else ""
        match name.split(".", 2):
            case ["internal", "loop_restart_count"]:
                return lane.restarts
            case ["internal", "node_visit_count", *named]:
                return lane.visits.get(named[0] if named else stage, 0)
            case ["internal", "retry_count", named]:
                visit = lane.visit if named == stage else lane.finished.get(named)
                return visit.start.attempt - 1 if visit else 0
            case _:
                return extra(name) if extra else None

    return lookup_in(lane.context if context is None else context, counted)
