"""The stages that do no work."""

from attractor.engine.run import Step
from attractor.journal.records import Outcome

SUCCESS = Outcome()


async def start(step: Step) -> Outcome:
    return SUCCESS


async def carry(step: Step) -> Outcome:
    """Pass on the outcome and label that the lane arrived with."""
    arrived = step.visit.arrived_with
    origin = arrived.carried_from or (step.edge.source if step.edge else step.lane.context.get("last_stage"))
    return Outcome(
        arrived.status,
        arrived.preferred_label,
        arrived.suggested_next_ids,
        failure_reason=arrived.failure_reason,
        carried_from=origin or step.stage.id,
    )
