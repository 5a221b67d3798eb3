"""Subagents: sessions that share their parent's workspace, recorder and budget.

All that is known of one is in its transcript, so after a crash it carries on like any other session.
"""

import asyncio
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from attractor.agent.events import Event, Notice
from attractor.agent.recorder import new_task
from attractor.agent.tools.base import Tool, Toolbox, ToolError, tool
from attractor.llm.errors import (
    ConfigurationError,
    ContentFilterError,
    ContextLengthError,
    InvalidRequestError,
    NotFoundError,
)
from attractor.llm.transcript import Dismissed, Spawned
from attractor.workspace.local import WorkspaceError

if TYPE_CHECKING:
    from attractor.agent.session import Result, Session

MAX_AT_WORK = 8

AgentId = Annotated[str, Meta(description="As spawn_agent gave it.")]


class SpawnAgent(Struct):
    task: Annotated[str, Meta(min_length=1, description="All that it needs to know, and what it should report.")]
    working_dir: Annotated[str, Meta(description="A folder to work in.")] = ""
    model: Annotated[str, Meta(description="By default your own.")] = ""
    max_turns: Annotated[int, Meta(ge=0)] = 0


class SendInput(Struct):
    agent_id: AgentId
    message: Annotated[str, Meta(min_length=1)]


class NameAgent(Struct):
    agent_id: AgentId


class Subagents:
    def __init__(self, parent: "Session") -> None:
        self.parent = parent
        self._sessions: dict[str, Session] = {}
        self._tasks: dict[str, asyncio.Task[Result | None]] = {}

    def tools(self) -> list[Tool]:
        if self.parent.config.max_subagent_depth < 1 or not self.parent.profile.delegates:
            return []
        # What these calls record is committed with their results, so running one again repeats nothing.
        make = tool(repeatable=True)
        return [make(method) for method in (self.spawn_agent, self.send_input, self.wait, self.close_agent)]

    async def spawn_agent(self, call: SpawnAgent, toolbox: Toolbox) -> str:
        """Start another agent on a task. It works beside you, on the same files. Get its report with wait."""
        if len(self.at_work()) >= MAX_AT_WORK:
            raise ToolError(f"{MAX_AT_WORK} subagents are at work already. Wait for one first.")
        spawned = Spawned(call.model, call.working_dir, call.max_turns)
        name = f"agent-{len(self.parent.recorder.children()) + 1}"
        try:
            session = self._open(name, spawned)
        except ConfigurationError as error:
            raise ToolError(str(error)) from error
        session.record(spawned, *new_task(session.transcript, call.task))
        self._set_going(name)
        return f"Started {name}."

    async def send_input(self, call: SendInput, toolbox: Toolbox) -> str:
        """Send a message to a subagent. One that had finished takes it as a new task."""
        session = self._find(call.agent_id)
        if session.transcript.dismissed:
            raise ToolError(f"{call.agent_id} has ended: {session.transcript.dismissed.reason}")
        if self._tasks[call.agent_id].done():
            session.record(*new_task(session.transcript, call.message))
            self._set_going(call.agent_id)
        else:
            session.steer(call.message)
        return "Sent."

    async def wait(self, call: NameAgent, toolbox: Toolbox) -> str:
        """Wait for a subagent to finish, and get its report."""
        transcript = self._find(call.agent_id).transcript
        result = None if transcript.dismissed else await asyncio.shield(self._tasks[call.agent_id])
        if result is None:
            raise ToolError(f"{call.agent_id} has ended: {transcript.dismissed and transcript.dismissed.reason}")
        if not result.success:
            raise ToolError(f"{call.agent_id} did not finish ({result.stopped}). Its last words:\n{result.text}")
        return f"{call.agent_id} finished in {result.turns} turns:\n{result.text}"

    async def close_agent(self, call: NameAgent, toolbox: Toolbox) -> str:
        """Stop a subagent for good."""
        session = self._find(call.agent_id)
        await self._stop(call.agent_id)
        session.record(Dismissed("you closed it"))
        return f"Closed {call.agent_id}."

    def at_work(self) -> list[str]:
        return [name for name, task in self._tasks.items() if not task.done()]

    def unfinished(self) -> list[str]:
        """Those that are at work, or that stopped short without the parent's knowing."""
        calls = (call for message in self.parent.transcript.messages for call in message.tool_calls)
        known = [call.arguments.get("agent_id") for call in calls if call.name in ("wait", "close_agent")]

        def is_settled(name: str, task: "asyncio.Task[Result | None]") -> bool:
            if not task.done() or _is_faulty(task):
                return self._sessions[name].transcript.dismissed is not None
            return task.cancelled() or name in known or bool((result := task.result()) and result.success)

        return [name for name, task in self._tasks.items() if not is_settled(name, task)]

    def raise_any_fault(self) -> None:
        """What stopped a subagent, such as a bad key, is no verdict on the work, though nobody waited to hear it."""
        for name, task in self._tasks.items():
            if _is_faulty(task) and not self._sessions[name].transcript.dismissed:
                task.result()

    def carry_on(self) -> None:
        """Take up the subagents that a fault stopped, and those that the recorder holds from before a crash."""
        for name, task in self._tasks.items():
            if _is_faulty(task):
                self._set_going(name)
        recorder = self.parent.recorder
        for name in recorder.children():
            if name not in self._sessions and (spawned := recorder.child(name).transcript.spawned):
                try:
                    self._open(name, spawned)
                except WorkspaceError as error:  # Its folder has been removed since.
                    self._open(name, Spawned()).record(Dismissed(str(error)))
                self._set_going(name)

    async def settle(self) -> None:
        """Wait until none is at work, so that nothing that is in flight is lost."""
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        for session in self._sessions.values():
            await session.subagents.settle()

    async def close(self) -> None:
        await asyncio.gather(*map(self._stop, self._tasks))

    async def _stop(self, name: str) -> None:
        self._tasks[name].cancel()
        await asyncio.gather(self._tasks[name], self._sessions[name].close(), return_exceptions=True)

    def _find(self, name: str) -> "Session":
        if name not in self._sessions:
            raise ToolError(f"There is no subagent {name}. There are: {', '.join(self._sessions) or 'none'}.")
        return self._sessions[name]

    def _open(self, name: str, spawned: Spawned) -> "Session":
        parent = self.parent
        config = replace(
            parent.config,
            max_subagent_depth=parent.config.max_subagent_depth - 1,
            max_tool_rounds_per_input=spawned.max_turns or parent.config.max_tool_rounds_per_input,
        )
        if spawned.model:
            parent.client.resolve(spawned.model, None)
            config = replace(config, model=spawned.model, provider=None, context_window=None)
        self._sessions[name] = session = type(parent)(
            parent.client,
            parent.workspace.subfolder(spawned.working_dir or "."),
            config,
            tools=[added for added in parent.added_tools if added.inheritable],
            recorder=parent.recorder.child(name),
            through=parent.through,
            name=f"{parent.name}/{name}",
        )
        session.listeners.append(self._pass_on_warning)
        return session

    def _pass_on_warning(self, event: Event) -> None:
        if type(event) is Notice and event.kind == "warning":
            self.parent.emit(event)

    def _set_going(self, name: str) -> None:
        session = self._sessions[name]

        async def work() -> "Result | None":
            try:
                return None if session.transcript.dismissed else await session.work()
            except (ContentFilterError, ContextLengthError, InvalidRequestError, NotFoundError) as error:
                session.record(Dismissed(str(error)))
                return None

        self._tasks[name] = asyncio.ensure_future(work())


def _is_faulty(task: "asyncio.Task[Result | None]") -> bool:
    return task.done() and not task.cancelled() and task.exception() is not None
