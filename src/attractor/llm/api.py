"""`generate`, `stream`, `generate_object` and `stream_object`.

Each has two forms. With a client, a model and a prompt by position, it gives the plain value: text, pieces of
text, or the object. With keywords, it uses the default client unless given one, and gives the full result.
"""

import warnings
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, Unpack, overload

import msgspec

from attractor.llm.calls import Response, ResponseFormat
from attractor.llm.client import Client, Watcher
from attractor.llm.errors import NoObjectGeneratedError, SDKError
from attractor.llm.generation import GenerateResult, Generation, Options
from attractor.llm.shapes import Shape, partial_json, shape_of
from attractor.llm.streaming import StreamEvent, StreamEventType, relay

_default: list[Client] = []


def set_default_client(client: Client | None) -> None:
    """With None, the next call makes one from the environment again."""
    _default[:] = [client] if client else []


def get_default_client() -> Client:
    if not _default:
        _default.append(Client.from_env())
    return _default[0]


def _generation(short: tuple[Any, ...], keywords: dict[str, Any]) -> Generation:
    if short and not (isinstance(short[0], Client) and len(short) <= 3):
        raise TypeError("give a client, a model and a prompt by position, or else model= and prompt= by keyword")
    options: Any = dict(zip(("client", "model", "prompt"), short, strict=False), **keywords)
    client = options.pop("client", None) or get_default_client()
    return Generation(client, options.pop("model", ""), options.pop("prompt", None), options)


def _warn_if_unfinished(response: Response) -> None:
    """Plain text cannot show that it is not the whole answer."""
    if (reason := response.finish_reason.reason) != "stop":
        advice = {"tool_calls": "raise max_rounds", "length": "raise max_tokens"}.get(reason, "see the keyword form")
        warnings.warn(f"the model stopped with `{reason}` before it had answered; {advice}", stacklevel=3)


class StreamResult:
    """Iterate it, once, for events. Use `async with` if you may leave early, to close the connection at once."""

    def __init__(self, generation: Generation) -> None:
        self._result: GenerateResult | None = None

        async def produce(watch: Watcher) -> None:
            self._result = await generation.run(watch)

        self._events = relay(produce)

    def __aiter__(self) -> AsyncIterator[StreamEvent]:
        return self._events

    async def __aenter__(self) -> "StreamResult":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._events.aclose()

    @property
    async def text_stream(self) -> AsyncGenerator[str]:
        wanted = StreamEventType.TEXT_DELTA
        async with aclosing(self._events) as events:
            async for event in events:
                if event.type is wanted:
                    yield event.delta

    def result(self) -> GenerateResult:
        if self._result is None:
            raise SDKError("the stream has not ended; iterate it first")
        return self._result

    def response(self) -> Response:
        return self.result().response


class ObjectStream:
    """Iterate it for the object so far, as plain data that is not yet checked. Then call `object`."""

    def __init__(self, text: StreamResult, shape: Shape) -> None:
        self._text = text
        self._shape = shape

    async def __aiter__(self) -> AsyncGenerator[Any]:
        pieces, length, parsed_at, last = list[str](), 0, 0, None
        async with self._text:
            async for event in self._text:
                if event.type is StreamEventType.STEP_FINISH:
                    pieces, length, parsed_at = [], 0, 0
                elif event.type is StreamEventType.TEXT_DELTA:
                    pieces.append(event.delta)
                    length += len(event.delta)
                # Parsing only as the text grows by a share keeps the whole cost linear.
                if length > parsed_at * 1.05 or event.type is StreamEventType.FINISH:
                    parsed_at, found = length, partial_json(_unfenced("".join(pieces)))
                    if found is not None and found != last:
                        yield (last := found)

    def object(self) -> Any:
        return _checked(self._text.response(), self._shape)


def _unfenced(text: str) -> str:
    text = text.strip()
    return text.partition("\n")[2].removesuffix("```") if text.startswith("```") else text


def _checked(response: Response, shape: Shape) -> Any:
    if (reason := response.finish_reason.reason) != "stop":
        raise NoObjectGeneratedError(f"the model stopped with `{reason}` before the object was whole", response.text)
    try:
        return shape.check(msgspec.json.decode(_unfenced(response.text)))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise NoObjectGeneratedError(f"the reply does not fit the schema: {error}", response.text) from error


def _formatted(shape: Shape, keywords: dict[str, Any]) -> dict[str, Any]:
    return {"response_format": ResponseFormat("json_schema", shape.schema, strict=True), **keywords}


@overload
async def generate(client: Client, model: str, prompt: str | None = None, /, **options: Unpack[Options]) -> str: ...
@overload
async def generate(
    *, model: str = "", prompt: str | None = None, client: Client | None = None, **options: Unpack[Options]
) -> GenerateResult: ...
async def generate(*short: Any, **keywords: Any) -> str | GenerateResult:
    """Ask a model, running the tools that it calls."""
    result = await _generation(short, keywords).run()
    if short:
        _warn_if_unfinished(result.response)
    return result.text if short else result


@overload
def stream(
    client: Client, model: str, prompt: str | None = None, /, **options: Unpack[Options]
) -> AsyncGenerator[str]: ...
@overload
def stream(
    *, model: str = "", prompt: str | None = None, client: Client | None = None, **options: Unpack[Options]
) -> StreamResult: ...
def stream(*short: Any, **keywords: Any) -> AsyncGenerator[str] | StreamResult:
    """As `generate`, as it happens. A call is not retried once some of its reply has been given out."""
    result = StreamResult(_generation(short, keywords))

    async def text() -> AsyncGenerator[str]:
        async with aclosing(result.text_stream) as pieces:
            async for piece in pieces:
                yield piece
        _warn_if_unfinished(result.response())

    return text() if short else result


@overload
async def generate_object(
    client: Client, model: str, prompt: str | None = None, /, *, schema: Any, **options: Unpack[Options]
) -> Any: ...
@overload
async def generate_object(
    *, schema: Any, model: str = "", prompt: str | None = None, client: Client | None = None, **options: Unpack[Options]
) -> GenerateResult: ...
async def generate_object(*short: Any, schema: Any, **keywords: Any) -> Any:
    """Ask for data that fits a JSON Schema, a dataclass, a msgspec struct or a pydantic model."""
    shape = shape_of(schema)
    result = await _generation(short, _formatted(shape, keywords)).run()
    result.output = _checked(result.response, shape)
    return result.output if short else result


def stream_object(*short: Any, schema: Any, **keywords: Any) -> ObjectStream:
    """As `generate_object`, as it happens. Both forms give the same."""
    shape = shape_of(schema)
    return ObjectStream(StreamResult(_generation(short, _formatted(shape, keywords))), shape)
