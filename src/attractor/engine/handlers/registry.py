"""The built-in handlers, and the wrapper that makes one of a user's function."""

import inspect
from collections.abc import Awaitable, Callable

import msgspec
from msgspec.structs import replace

from attractor.engine.handlers.llm import llm_stage
from attractor.engine.handlers.tool import tool_stage
from attractor.engine.run import Handler, Pause, StageFailure, Step
from attractor.graph.answers import answers_of
from attractor.graph.words import OUTCOMES, is_pass, outcome_word
from attractor.journal.records import Outcome
from attractor.journal.store import StoreError

HandlerResult = Outcome | str | None
CustomHandler = Callable[[Step], HandlerResult | Awaitable[HandlerResult]]
"""Text is a success with that output, and None a plain success. An exception fails the stage."""

_SUCCESS = Outcome()


async def start(step: Step) -> Outcome:
    return _SUCCESS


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


def custom(function: CustomHandler) -> Handler:
    async def handler(step: Step) -> Outcome:
        await step.run.before_effect()
        try:
            result = function(step)
            if result is not None and inspect.isawaitable(result):
                result = await result
            return _SUCCESS if result is None else _understood(step, as_stored(result))
        except (Pause, StageFailure, StoreError):
            raise
        except Exception as error:
            reason = step.workspace.secrets.redact(f"{type(error).__name__}: {error}")
            return Outcome("fail", failure_reason=reason)

    return handler


def as_stored(result: object) -> Outcome:
    """The outcome as it will be read back after a resume. One that cannot be stored raises now."""
    if not isinstance(result, Outcome | str):
        raise TypeError(f"a handler returns an Outcome, text or None, not {type(result).__name__}")
    outcome = Outcome(output=result) if isinstance(result, str) else result
    outcome = msgspec.json.decode(msgspec.json.encode(outcome), type=Outcome)
    return outcome if outcome.status == "success" else replace(outcome, status=outcome_word(outcome.status))


def _understood(step: Step, outcome: Outcome) -> Outcome:
    """A word that is no pass, and that no edge knows, is a failure."""
    status = outcome.status
    if status in OUTCOMES or is_pass(status) or status in answers_of(step.pipeline, step.stage).outcomes:
        return outcome
    reason = outcome.failure_reason or f"its outcome was `{status}`, which none of its edges tests for"
    return replace(outcome, status="fail", failure_reason=reason)


BUILT_IN: dict[str, Handler] = {
    "start": start,
    "exit": carry,
    "conditional": carry,
    "llm": llm_stage,
    "tool": tool_stage,
}
