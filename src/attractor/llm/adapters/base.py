"""What an adapter is, and all that the HTTP ones share."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol, cast

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import astuple, replace

from attractor.llm.calls import Request, Response
from attractor.llm.errors import ProviderError, StreamError
from attractor.llm.families import Family, family_of
from attractor.llm.faults import provider_error, rate_limit
from attractor.llm.messages import Json, Message, Opaque, Thinking
from attractor.llm.prices import price_list_at
from attractor.llm.sse import LARGEST_EVENT, SSEReader
from attractor.llm.streaming import Assembler, StreamEvent

if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from attractor.llm.transport import Transport

_MOST_ERROR_BYTES = 64 * 1024
_LOGIN = re.compile("(?i)auth|key|token|secret")


class ProviderAdapter(Protocol):
    name: str
    default_model: str
    price_list: str
    """The provider's id in genai-prices. Empty means that calls are free."""

    def stream(self, request: Request) -> AsyncGenerator[StreamEvent]:
        """The reply's events, the last of which is `FINISH`. A fault is raised."""
        ...

    def family(self, model: str) -> Family: ...

    async def close(self) -> None: ...


class Timeouts(Struct, frozen=True):
    """In seconds."""

    connect: float = 10
    silence: float = 600
    """A model can think for minutes without sending a byte."""
    total: float | None = None


class Prepared(Struct):
    path: str
    headers: dict[str, str]
    body: Json
    warnings: list[str] = []


class ErrorInReply(Exception):
    """Raised by a reader, with the body, for an error that came with status 200."""


class Reader(Assembler, ABC):
    """Reads one reply in a provider's format."""

    @abstractmethod
    def event(self, data: bytes) -> None:
        """Read the data of one server-sent event."""

    @abstractmethod
    def whole(self, body: bytes) -> None:
        """Read a reply that was not streamed."""


class HttpAdapter(ABC):
    protocol: ClassVar[str]
    default_base_url: ClassVar[str]
    reader: ClassVar[type[Reader]]
    families: ClassVar[Sequence[Family]] = ()
    own_options: ClassVar[Sequence[str]] = ()
    """The provider options that the adapter reads itself, which are not part of the body."""
    default_model: str
    price_list: str = ""

    def __init__(
        self,
        api_key: str = "",
        base_url: str | None = None,
        *,
        name: str | None = None,
        vendor: str | None = None,
        default_headers: Mapping[str, str] | None = None,
        timeouts: Timeouts | None = None,
    ) -> None:
        self.name = name or self.protocol
        self.vendor_name = vendor
        self.api_key = api_key.strip()
        self.base_url = (base_url or self.default_base_url).strip().rstrip("/")
        self.default_headers = {"content-type": "application/json", **(default_headers or {})}
        self.price_list = self.price_list or price_list_at(self.base_url)
        self.timeouts = timeouts or Timeouts()
        self._transport: Transport | None = None

    @abstractmethod
    def prepare(self, request: Request) -> Prepared:
        """What to post. The request's `provider_options` are merged into the body afterwards."""

    @abstractmethod
    def translate(self, message: Message) -> list[Json]:
        """The items that stand for a message in the provider's list."""

    def family(self, model: str) -> Family:
        return family_of(model, self.families)

    def options(self, request: Request) -> Json:
        """The request's options for this provider, under its name or its protocol's."""
        return request.provider_options.get(self.name) or request.provider_options.get(self.protocol, {})

    def history(self, messages: Iterable[Message]) -> list[Raw]:
        items: list[Raw] = []
        key = f"{self.protocol}/{self.name}"
        for message in messages:
            if (wire := message.wire.get(key)) is None:
                own = message if message.origin in ("", self.name) else _portable(message)
                wire = message.wire[key] = [Raw(msgspec.json.encode(item)) for item in self.translate(own)]
            items += wire
        return items

    async def stream(self, request: Request) -> AsyncGenerator[StreamEvent]:
        prepared = self.prepare(request)
        extra = {name: value for name, value in self.options(request).items() if name not in self.own_options}
        body = msgspec.json.encode(_merged(prepared.body, extra))
        reader = self.reader(self.name, request.model)
        reader.warnings = tuple(prepared.warnings)
        headers = prepared.headers | self.default_headers
        async with self.transport.post(self.base_url + prepared.path, headers, body) as reply:
            if reply.status != 200:
                raise self._error(reply.status, await _start_of(reply, _MOST_ERROR_BYTES), reply.headers)
            reader.rate_limit = rate_limit(reply.headers)
            try:
                if reply.content_type == "text/event-stream":
                    frames = SSEReader()
                    async for chunk in reply.content.iter_any():
                        for data in frames.feed(chunk):
                            reader.event(data)
                        for event in reader.drain():
                            yield event
                    for data in frames.end():
                        reader.event(data)
                elif len(whole := await _start_of(reply, LARGEST_EVENT)) < LARGEST_EVENT:
                    reader.whole(whole)
                else:
                    raise StreamError(f"the reply from {self.name} is over {LARGEST_EVENT >> 20} MB")
                if reader.finish_reason is None:
                    raise StreamError(f"the reply from {self.name} ended early")
                reader.finish(reader.finish_reason)
                _check_types(reader.events[-1])
            except ErrorInReply as error:
                (said,), error.args = error.args, ()  # It stays in the chain, and may quote the key.
                raise self._error(200, said, reply.headers) from None
            except (msgspec.DecodeError, UnicodeError, LookupError, AttributeError, TypeError, RecursionError) as error:
                # Not its repr: that of a UnicodeError holds all of the bytes.
                fault = f"{type(error).__name__}: {error}"
                raise StreamError(f"{self.name} sent a reply that is not in its format: {fault}") from error
        for event in reader.drain():
            yield event

    def _error(self, status: int, body: bytes, headers: Mapping[str, str]) -> ProviderError:
        text = body.decode(errors="replace")
        for key in " ".join([self.api_key, *self.logins.values()]).split():
            if len(key) >= 8:
                text = text.replace(key, "[key]")
        return provider_error(self.name, status, text, headers)

    @property
    def logins(self) -> dict[str, str]:
        """The keys in the configured headers, without a scheme such as `Bearer`."""
        headers = self.default_headers.items()
        return {name: value.split()[-1] for name, value in headers if value.strip() and _LOGIN.search(name)}

    @property
    def transport(self) -> "Transport":
        if self._transport is None:
            from attractor.llm.transport import Transport

            self._transport = Transport(self.name, **msgspec.structs.asdict(self.timeouts))
        return self._transport

    async def close(self) -> None:
        if self._transport:
            await self._transport.close()


def _check_types(finish: StreamEvent) -> None:
    """Readers pass much of a reply on as it came. A value of the wrong type could be stored, but never read back."""
    response = msgspec.json.decode(msgspec.json.encode(finish.response), type=Response)
    if not all(0 <= count < 1 << 40 for count in astuple(response.usage)):
        raise msgspec.ValidationError("a count of tokens is out of range")


async def _start_of(reply: "ClientResponse", most: int) -> bytes:
    start = bytearray()
    async for chunk in reply.content.iter_any():
        start += chunk
        if len(start) >= most:
            break
    return bytes(start[:most])


def _merged(body: Json, extra: Json) -> Json:
    """Objects are merged all the way down, null removes a field, and tools are added to the request's own."""
    merged = dict(body)
    for name, value in extra.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = _merged(body[name], cast("Json", value))
        elif name == "tools":
            merged[name] = [*body.get(name, ()), *value]
        else:
            merged[name] = value
    return merged


def _portable(message: Message) -> Message:
    """A message without what only its own provider can read."""
    parts = [replace(part, native=None) for part in message.content if not isinstance(part, Thinking | Opaque)]
    return Message(message.role, parts, message.origin)
