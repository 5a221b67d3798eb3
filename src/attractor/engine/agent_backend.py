"""The built-in agent as a backend."""

import asyncio
from contextlib import AsyncExitStack
from itertools import takewhile
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from attractor.agent import mcp
from attractor.agent.config import SessionConfig
from attractor.agent.events import Event, Notice
from attractor.agent.hooks import Hooks
from attractor.agent.profiles import NO_TOOLS
from attractor.agent.session import Result, Session
from attractor.agent.tools.base import Tool, Toolbox, ToolError, tool
from attractor.engine import verdicts
from attractor.engine.backend import Reply, Task, fallbacks_of, model_of
from attractor.engine.budget import Meter
from attractor.engine.run import Pause, StageFailure, Step
from attractor.llm.catalog import retirement_of
from attractor.llm.endpoints import how_to_configure
from attractor.llm.errors import AuthenticationError, ContentFilterError, ContextLengthError, NotFoundError, SDKError
from attractor.llm.messages import Role, ToolResult
from attractor.llm.retry import RetryPolicy
from attractor.llm.transcript import Transcript, UserInput

_UNFINISHED = {
    "length": "the model's reply was cut off at its token limit",
    "content_filter": "the model refused, or its reply was filtered",
    "turn_limit": "the agent reached max_turns before it had finished",
}


class ReportOutcome(Struct):
    outcome: Annotated[str, Meta(description="success, fail, or another outcome that the task lists.")]
    label: Annotated[str, Meta(description="One of the labels that the task lists, if it lists any.")] = ""
    notes: Annotated[str, Meta(description="Why. On a failure, what is wrong and what would mend it.")] = ""
    context: Annotated[dict[str, Any], Meta(description="Values for later stages, by name.")] = {}


class AgentBackend(Struct, frozen=True):
    has_tools: bool = True

    async def __call__(self, task: Task) -> Reply:
        step, run = task.step, task.step.run
        config = self._config(step)
        tools = [_reporting_tool(task)] if self.has_tools else []

        def pass_on_warnings(event: Event) -> None:
            if type(event) is Notice and event.kind == "warning":
                run.warn(f"`{step.stage.id}`: {event.message}")

        async with AsyncExitStack() as stack:
            if self.has_tools and step.stage.mcp_servers:
                await step.before_effect()
                tools += await stack.enter_async_context(
                    mcp.connect(mcp.configured(step.stage.mcp_servers), step.workspace)
                )
            session = Session(
                run.services.client,
                step.workspace,
                config,
                tools=tools,
                recorder=task.conversation,
                through=Meter(step),
            )
            for name in session.dispatcher.permissions.unknown([each.name for each in tools]):
                run.warn(f"`{step.stage.id}`: allowed_tools names `{name}`, which is no tool, so it allows nothing")
            session.listeners.append(pass_on_warnings)
            result = await _work(step, await stack.enter_async_context(session))
            if result.success and session.subagents.unfinished() and "reminded" not in step.visit.notes:
                _remind_of_subagents(task, session)
                result = await _work(step, session)
            if result.success and (left := ", ".join(session.subagents.unfinished())):
                return Reply(_closing_text(session.transcript), f"it ended without waiting for {left} to finish")
        if _last_report_was_refused(session.transcript):
            task.report(None)
        unfinished = "" if result.success else _UNFINISHED.get(result.stopped, "the model stopped abnormally")
        return Reply(_closing_text(session.transcript), unfinished)

    def _config(self, step: Step) -> SessionConfig:
        stage, settings = step.stage, step.run.state.settings
        model, provider = map(step.expand, model_of(stage, settings))
        return SessionConfig(
            model=model,
            provider=provider or None,
            fallback_models=fallbacks_of(stage, settings, step.lookup),
            reasoning_effort=stage.reasoning_effort or None,
            max_tokens=stage.max_tokens,
            retry=RetryPolicy(settings.provider_retries, max_delay=600, sleep=step.run.rest),
            profile=None if self.has_tools else NO_TOOLS,
            goal=step.lane.inputs.get("graph.goal", ""),
            instruction=step.expand(stage.system_prompt),
            system_prompt=settings.system_prompt or None,
            max_tool_rounds_per_input=stage.max_turns if self.has_tools else 1,
            allowed_tools=stage.allowed_tools,
            hooks=Hooks(stage.pre_tool_hook, stage.post_tool_hook),
            pass_env=stage.pass_env,
        )


def _remind_of_subagents(task: Task, session: Session) -> None:
    """A verdict that was given before their work was done does not stand."""
    task.step.note("reminded", True)
    if task.tried_to_report:
        task.report(None)
    left = ", ".join(session.subagents.unfinished())
    advice = "Call wait or close_agent for each. Then give your whole reply, and any verdict, again."
    session.record(UserInput(f"Not finished: {left}. {advice}", "notice"))


async def _work(step: Step, session: Session) -> Result:
    working = asyncio.ensure_future(session.work())
    try:
        result = await asyncio.shield(working)
        session.subagents.raise_any_fault()
        return result
    except asyncio.CancelledError:  # All stop at once, or subagents would work on while a command is slow to end.
        working.cancel()
        await asyncio.gather(working, session.subagents.close(), return_exceptions=True)
        raise
    except (ContextLengthError, ContentFilterError) as error:
        raise StageFailure(str(error)) from error
    except (SDKError, Pause) as error:
        pause = step.run.halt(error if isinstance(error, Pause) else _pause_for(step, error))
        await session.subagents.settle()
        raise pause from None


def _pause_for(step: Step, error: SDKError) -> Pause:
    reason = f"`{step.stage.id}` could not call its model: {error}"
    if isinstance(error, NotFoundError):
        model, other = model_of(step.stage, step.run.state.settings)[0], "MODEL"
        if retirement := retirement_of(model):
            reason, other = f"{reason}; {model} is listed as retired by {retirement.by}", retirement.successor
        named = step.stage.llm_model
        return Pause(reason, f"--map-model {named}={other}" if named else f"--model {other}")
    if isinstance(error, AuthenticationError):
        return Pause(f"{reason}; to give it a good key, {how_to_configure(error.provider)}")
    return Pause(reason)


def _reporting_tool(task: Task) -> Tool:
    @tool(repeatable=True)
    async def report_outcome(call: ReportOutcome, toolbox: Toolbox) -> str:
        """Give your verdict on the task, once the work is done. Call it when the task asks for a verdict,
        and whenever you could not do the task."""
        try:
            task.report(verdicts.from_fields(msgspec.structs.asdict(call), task.answers))
        except verdicts.Unclear as problem:
            raise ToolError(f"Not recorded: {problem}. Call report_outcome again.") from problem
        return "Recorded. Now give your final reply."

    return replace(report_outcome, inheritable=False)


def _last_report_was_refused(transcript: Transcript) -> bool:
    refused: set[str] = set()
    for message in takewhile(lambda message: message.role != Role.USER, reversed(transcript.messages)):
        refused.update(part.tool_call_id for part in message.content if isinstance(part, ToolResult) and part.is_error)
        if reports := [call for call in message.tool_calls if call.name == "report_outcome"]:
            return reports[-1].id in refused
    return False


def _closing_text(transcript: Transcript) -> str:
    """The last reply, with what the model said as it reported: that is often where its findings are."""
    texts: list[str] = []
    for message in reversed(transcript.messages):
        working = any(call.name != "report_outcome" for call in message.tool_calls)
        if message.role == Role.USER or (working and texts):
            break
        if message.role == Role.ASSISTANT:
            texts.append(message.text.strip())
    return "\n\n".join(filter(None, reversed(texts)))
