"""The built-in agent as a backend."""

from itertools import takewhile
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from attractor.agent.session import CORE_TOOLS, Session, SessionConfig
from attractor.agent.tools.base import Tool, Toolbox, ToolError, tool
from attractor.engine import verdicts
from attractor.engine.backend import Reply, Task, fallbacks_of, model_of
from attractor.engine.budget import Meter
from attractor.engine.run import Pause, StageFailure
from attractor.llm.endpoints import how_to_configure
from attractor.llm.errors import AuthenticationError, ContentFilterError, ContextLengthError, NotFoundError, SDKError
from attractor.llm.messages import Role, ToolResult
from attractor.llm.retry import RetryPolicy
from attractor.llm.transcript import Transcript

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


class AgentBackend:
    has_tools = True

    async def __call__(self, task: Task) -> Reply:
        step, stage = task.step, task.step.stage
        settings = step.run.state.settings
        model, provider = map(step.expand, model_of(stage, settings))
        config = SessionConfig(
            model=model,
            provider=provider or None,
            fallback_models=fallbacks_of(stage, settings),
            reasoning_effort=stage.reasoning_effort or None,
            max_tokens=stage.max_tokens,
            max_turns=stage.max_turns,
            goal=step.lane.inputs.get("graph.goal", ""),
            instruction=step.expand(stage.system_prompt),
            pass_env=stage.pass_env,
            retry=RetryPolicy(settings.provider_retries, max_delay=600),
        )
        tools = [*CORE_TOOLS, _reporting_tool(task)]
        session = Session(Meter(task.conversation), step.workspace, config, tools=tools, recorder=task.conversation)
        try:
            result = await session.work()
        except (ContextLengthError, ContentFilterError) as error:
            raise StageFailure(str(error)) from error
        except NotFoundError as error:
            mend = f"--map-model {model}=MODEL" if stage.llm_model else "--model MODEL"
            raise Pause(f"`{stage.id}` could not call its model: {error}", mend) from error
        except AuthenticationError as error:
            raise Pause(
                f"`{stage.id}` was refused: {error}; to give it a good key, {how_to_configure(error.provider)}"
            ) from error
        except SDKError as error:
            raise Pause(f"`{stage.id}` could not call its model: {error}") from error
        if _last_report_was_refused(task.conversation.transcript):
            task.report(None)
        unfinished = "" if result.success else _UNFINISHED.get(result.stopped, "the model stopped abnormally")
        return Reply(_closing_text(task.conversation.transcript), unfinished)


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

    return report_outcome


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
