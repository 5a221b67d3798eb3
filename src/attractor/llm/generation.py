"""One generation: model calls with retries, and the tool calls between them."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from msgspec import Struct
from msgspec.structs import replace

from attractor.llm.calls import FinishReason, Request, Response, ResponseFormat, ToolChoice, Usage
from attractor.llm.client import Client, Watcher
from attractor.llm.errors import AbortError, ConfigurationError, RequestTimeoutError
from attractor.llm.fallback import persevere
from attractor.llm.messages import Json, Message, Role, ToolCall, ToolResult
from attractor.llm.retry import RetryPolicy
from attractor.llm.streaming import StreamEvent, StreamEventType
from attractor.llm.tools import OFFERED, Tool, answer

_MOST_PAUSES = 10


class TimeoutConfig(Struct, frozen=True):
    total: float | None = None
    per_step: float | None = None


class StepResult(Struct):
    """One reply, and the results of the tools that it called."""

    response: Response
    tool_results: list[ToolResult]

    @property
    def text(self) -> str:
        return self.response.text

    @property
    def reasoning(self) -> str | None:
        return self.response.reasoning

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.response.tool_calls

    @property
    def finish_reason(self) -> FinishReason:
        return self.response.finish_reason

    @property
    def usage(self) -> Usage:
        return self.response.usage


class GenerateResult(StepResult):
    """The last step, with all the steps."""

    steps: list[StepResult]
    messages: list[Message]
    """The whole conversation, to go on from."""
    output: Any = None
    """The object, from `generate_object`."""

    @property
    def total_usage(self) -> Usage:
        return sum((step.usage for step in self.steps), Usage())


class Options(TypedDict, total=False):
    messages: Sequence[Message]
    """In place of a prompt."""
    system: str
    tools: Sequence[Tool | Callable[..., Any]]
    tool_choice: ToolChoice
    max_tool_rounds: int
    """How many times tools are run and their results sent back. The default is 1."""
    max_rounds: int
    """The same."""
    stop_when: Callable[[list[StepResult]], bool]
    response_format: ResponseFormat
    temperature: float
    top_p: float
    max_tokens: int
    stop_sequences: Sequence[str]
    reasoning_effort: str
    provider: str
    provider_options: dict[str, Json]
    fallback_models: Sequence[str]
    max_retries: int
    retry_policy: RetryPolicy
    timeout: float | TimeoutConfig
    abort_signal: asyncio.Event
    """Setting it raises `AbortError`, and closes the connection."""


class Generation:
    def __init__(self, client: Client, model: str, prompt: str | None, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unknown option: {', '.join(sorted(unknown))}")
        self.client = client
        self.model = model
        self.options: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        if (prompt is None) == ("messages" not in self.options):
            raise ConfigurationError("give either a prompt or messages, and not both")
        self.messages = [Message.system(system)] if (system := options.get("system")) else []
        self.messages += self.options["messages"] if prompt is None else [Message.user(prompt)]
        tools = (Tool.of(tool, OFFERED) for tool in self.options.get("tools", ()))
        self.tools = {tool.name: tool for tool in tools}
        timeout = options.get("timeout")
        self.timeout = timeout if isinstance(timeout, TimeoutConfig) else TimeoutConfig(timeout)
        self.abort = options.get("abort_signal") or asyncio.Event()
        self.steps: list[StepResult] = []

    async def run(self, watch: Watcher | None = None) -> GenerateResult:
        if self.abort.is_set():
            raise AbortError("the call was aborted")
        tasks = work, aborted = asyncio.ensure_future(self._loop(watch)), asyncio.ensure_future(self.abort.wait())
        try:
            await asyncio.wait(tasks, timeout=self.timeout.total, return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
            if aborted.done():
                raise AbortError("the call was aborted")
            raise RequestTimeoutError(f"the call took more than its timeout of {self.timeout.total}s")
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _loop(self, watch: Watcher | None) -> GenerateResult:
        rounds = self.options.get("max_tool_rounds", self.options.get("max_rounds", 1))
        stop_when = self.options.get("stop_when")
        while True:
            response = await self._whole_reply(watch)
            step, in_bounds = StepResult(response, []), len(self.steps) < rounds
            self.steps.append(step)
            if in_bounds and self._can_answer(response):
                offered = {"messages": list(self.messages), "abort_signal": self.abort}
                step.tool_results += await asyncio.gather(
                    *(answer(call, self.tools, offered) for call in step.tool_calls)
                )
                self.messages.append(Message(Role.TOOL, step.tool_results))
            last = not step.tool_results or (stop_when and stop_when(self.steps))
            if watch:
                watch(StreamEvent(StreamEventType.FINISH if last else StreamEventType.STEP_FINISH, response=response))
            if last:
                return GenerateResult(response, step.tool_results, self.steps, self.messages)

    async def _whole_reply(self, watch: Watcher | None) -> Response:
        """The pieces of a paused reply, as one. The conversation keeps them apart, as the provider needs them."""
        pieces: list[Response] = []
        while not pieces or (pieces[-1].finish_reason.reason == "paused" and len(pieces) <= _MOST_PAUSES):
            pieces.append(await self._ask(watch))
            self.messages.append(pieces[-1].message)
        if len(pieces) == 1:
            return pieces[0]
        message = replace(pieces[-1].message, content=[part for piece in pieces for part in piece.message.content])
        return replace(pieces[-1], message=message, usage=sum((piece.usage for piece in pieces), Usage()))

    def _can_answer(self, response: Response) -> bool:
        """A call in a reply that was cut off is never run, and one to a tool with no function is the caller's."""
        left = any(call.name in self.tools and not self.tools[call.name].execute for call in response.tool_calls)
        return response.finish_reason.reason == "tool_calls" and bool(response.tool_calls) and not left

    async def _ask(self, watch: Watcher | None) -> Response:
        options = self.options
        fields = {name: options[name] for name in Request.__struct_fields__ if name in options}
        fields |= {"messages": list(self.messages), "tools": [tool.definition for tool in self.tools.values()]}
        if self.steps and options.get("tool_choice", ToolChoice()).mode != "none":
            fields["tool_choice"] = ToolChoice()  # A model that must always call a tool could never finish.
        policy = options.get("retry_policy") or RetryPolicy(options.get("max_retries", 2))
        held: list[StreamEvent] = []
        delivered = False

        def deliver(event: StreamEvent) -> None:
            """Nothing is passed on before the first delta, so that until then a retry cannot be seen."""
            nonlocal delivered
            if event.type is StreamEventType.STREAM_START:
                held.clear()
            if not event.response:
                held.append(event)
            if watch and (delivered := delivered or bool(event.delta or event.response)):
                for waiting in held:
                    watch(waiting)
                held.clear()

        request, fallbacks = Request(self.model, **fields), options.get("fallback_models", ())
        try:
            async with asyncio.timeout(self.timeout.per_step):
                return await persevere(self.client, request, policy, fallbacks, watch and deliver, lambda: delivered)
        except TimeoutError:
            raise RequestTimeoutError(f"a step took more than its timeout of {self.timeout.per_step}s") from None
