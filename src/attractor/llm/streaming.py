"""Stream events, and the assembler with which every adapter turns pieces into events and a response."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Sequence
from enum import StrEnum

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from attractor.llm.calls import FinishReason, RateLimitInfo, Response, Usage
from attractor.llm.errors import SDKError
from attractor.llm.messages import Json, Message, Part, Role, Text, Thinking, ToolCall
from attractor.nesting import is_shallow


class StreamEventType(StrEnum):
    STREAM_START = "stream_start"
    TEXT_START = "text_start"
    TEXT_DELTA = "text_delta"
    TEXT_END = "text_end"
    REASONING_START = "reasoning_start"
    REASONING_DELTA = "reasoning_delta"
    REASONING_END = "reasoning_end"
    TOOL_CALL_START = "tool_call_start"
    TOOL_CALL_DELTA = "tool_call_delta"
    TOOL_CALL_END = "tool_call_end"
    STEP_FINISH = "step_finish"
    """Between the replies of a tool loop."""
    FINISH = "finish"


class StreamEvent(Struct, omit_defaults=True, repr_omit_defaults=True, gc=False):
    type: StreamEventType
    delta: str = ""
    index: int = 0
    """Which part of the reply the event belongs to."""
    tool_call: ToolCall | None = None
    """On a tool call's start, without arguments, and on its end."""
    response: Response | None = None
    """On `FINISH` and `STEP_FINISH`."""


_E = StreamEventType
_EVENTS: dict[type, tuple[StreamEventType, StreamEventType, StreamEventType]] = {
    Text: (_E.TEXT_START, _E.TEXT_DELTA, _E.TEXT_END),
    Thinking: (_E.REASONING_START, _E.REASONING_DELTA, _E.REASONING_END),
    ToolCall: (_E.TOOL_CALL_START, _E.TOOL_CALL_DELTA, _E.TOOL_CALL_END),
}


class Assembler:
    """Parts are opened, added to and closed under keys of the adapter's choosing."""

    def __init__(self, provider: str, model: str) -> None:
        self.provider = provider
        self.model = model
        self.id = ""
        self.usage = Usage()
        self.warnings: Sequence[str] = ()
        self.rate_limit: RateLimitInfo | None = None
        self.finish_reason: FinishReason | None = None
        """None until the provider has said that the reply is whole."""
        self.events = [StreamEvent(_E.STREAM_START)]
        self.parts: list[Part] = []
        self.unfinished: dict[Hashable, tuple[int, StreamEventType | None, list[str]]] = {}

    def drain(self) -> list[StreamEvent]:
        events, self.events = self.events, []
        return events

    def open(self, key: Hashable, part: Part) -> None:
        """Begin a part. Text that it already holds counts as its first delta."""
        index, events = len(self.parts), _EVENTS.get(type(part))
        self.parts.append(part)
        self.unfinished[key] = (index, events[1] if events else None, [])
        if events:
            self.events.append(StreamEvent(events[0], "", index, part if isinstance(part, ToolCall) else None))
        if isinstance(part, Text | Thinking):
            self.add(key, part.text)

    def add(self, key: Hashable, delta: str) -> None:
        """Add text, or a piece of a tool call's JSON arguments."""
        if delta:
            if type(delta) is not str:
                raise TypeError("a piece of the reply is not text")
            index, event, pieces = self.unfinished[key]
            pieces.append(delta)
            if event:
                self.events.append(StreamEvent(event, delta, index))

    def part(self, key: Hashable) -> Part:
        return self.parts[self.unfinished[key][0]]

    def annotate(self, key: Hashable, native: Json) -> None:
        part = self.part(key)
        self.parts[self.unfinished[key][0]] = replace(part, native=(part.native or {}) | native)

    def written(self, key: Hashable) -> str:
        return "".join(self.unfinished[key][2])

    def close(self, key: Hashable) -> None:
        index, _, pieces = self.unfinished.pop(key)
        part, text = self.parts[index], "".join(pieces)
        if isinstance(part, Text | Thinking):
            part = replace(part, text=text)
        elif isinstance(part, ToolCall) and text.strip():
            try:
                given = msgspec.json.decode(text, type=Json)
                part = replace(part, arguments=given) if is_shallow(given) else replace(part, raw_arguments=text)
            except (msgspec.DecodeError, RecursionError):
                part = replace(part, raw_arguments=text)
        self.parts[index] = part
        if events := _EVENTS.get(type(part)):
            self.events.append(StreamEvent(events[2], "", index, part if isinstance(part, ToolCall) else None))

    def put(self, part: Part) -> None:
        """Add a part that arrived whole."""
        self.open(None, part)
        self.close(None)

    def finish(self, reason: FinishReason) -> None:
        for key in list(self.unfinished):
            self.close(key)
        message = Message(Role.ASSISTANT, self.parts, self.provider)
        if reason.reason == "stop" and message.tool_calls:
            reason = FinishReason("tool_calls", reason.raw)
        response = Response(
            self.id, self.model, self.provider, message, reason, self.usage, self.warnings, self.rate_limit
        )
        self.events.append(StreamEvent(_E.FINISH, response=response))


class StreamAccumulator:
    """Gathers a stream's events: the text of the reply so far, and at the end the whole response."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._response: Response | None = None

    def process(self, event: StreamEvent) -> None:
        if event.type is _E.TEXT_DELTA:
            self._pieces.append(event.delta)
        elif event.type is _E.STEP_FINISH:
            self._pieces.clear()
        elif event.type is _E.FINISH:
            self._response = event.response

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def response(self) -> Response:
        if self._response is None:
            raise SDKError("the stream has not ended; process the rest of its events first")
        return self._response


def replay(response: Response) -> list[StreamEvent]:
    """The events of a stream that would have given this response."""
    assembler = Assembler(response.provider, response.model)
    for part in response.message.content:
        assembler.put(part)
    return [*assembler.drain(), StreamEvent(_E.FINISH, response=response)]


async def relay(produce: Callable[[Callable[[StreamEvent], None]], Awaitable[object]]) -> AsyncGenerator[StreamEvent]:
    """Run a coroutine that sends events to a callback, and yield them. Closing the generator cancels it."""
    waiting: deque[StreamEvent] = deque()
    woken = asyncio.Event()

    def send(event: StreamEvent) -> None:
        waiting.append(event)
        woken.set()

    task = asyncio.ensure_future(produce(send))
    task.add_done_callback(lambda _: woken.set())
    try:
        while waiting or not task.done():
            await woken.wait()
            while waiting:
                yield waiting.popleft()
            woken.clear()
        task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
