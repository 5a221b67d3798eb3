"""The built-in handlers, and the wrapper that makes one of a user's function."""

import inspect
from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from attractor.engine.backend import Reply, Task
from attractor.engine.budget import Meter
from attractor.engine.handlers.child import child_stage
from attractor.engine.handlers.fork import fork_stage, join_stage
from attractor.engine.handlers.human import human_stage
from attractor.engine.handlers.llm import llm_stage
from attractor.engine.handlers.simple import SUCCESS, carry, start
from attractor.engine.handlers.tool import tool_stage
from attractor.engine.run import Cancelled, Handler, Pause, StageFailure, Step
from attractor.graph.answers import answers_of
from attractor.graph.words import OUTCOMES, is_failure, is_pass, outcome_word
from attractor.journal.records import Outcome
from attractor.journal.store import StoreError

HandlerResult = Outcome | str | None
CustomHandler = Callable[[Step], HandlerResult | Awaitable[HandlerResult]]
"""Text is a success with that output, and None a plain success. An exception fails the stage."""

BackendFunction = Callable[[Task], Outcome | str | Awaitable[Outcome | str]]


def custom(function: CustomHandler) -> Handler:
    async def handler(step: Step) -> Outcome:
        await step.before_effect()
        try:
            result = function(step)
            if result is not None and inspect.isawaitable(result):
                result = await result
            return SUCCESS if result is None else _understood(step, as_stored(result))
        except (Cancelled, Pause, StageFailure, StoreError):
            raise
        except Exception as error:
            reason = step.workspace.secrets.redact(f"{type(error).__name__}: {error}")
            return Outcome("fail", failure_reason=reason)

    return handler


class CustomBackend(Struct, frozen=True):
    """Makes a backend of a function that is given a task, and gives the reply's text or an outcome."""

    function: BackendFunction
    has_tools: bool = False

    async def __call__(self, task: Task) -> Reply:
        if (said := task.step.visit.notes.get(key := f"reply {len(task.step.visit.prompts)}")) is None:
            if task.step.run.state.cost_usd:
                await Meter(task.step).share()  # It raises once a budget is used up.
            outcome = await custom(lambda _: self._ask(task))(task.step)
            task.step.note(key, said := msgspec.to_builtins(outcome))
        outcome = msgspec.convert(said, Outcome)
        return Reply(outcome.output, outcome=outcome if outcome.explicit or is_failure(outcome.status) else None)

    async def _ask(self, task: Task) -> Outcome:
        result = self.function(task)
        result = await result if inspect.isawaitable(result) else result
        return replace(result, explicit=True) if isinstance(result, Outcome) else as_stored(result)


def as_stored(result: object) -> Outcome:
    """The outcome as it will be read back after a resume. One that cannot be stored raises now."""
    if not isinstance(result, Outcome | str):
        raise TypeError(f"it returned {type(result).__name__}, which is not an Outcome or text")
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
    "human": human_stage,
    "fork": fork_stage,
    "join": join_stage,
    "child": child_stage,
}
