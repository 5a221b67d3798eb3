"""What is asked of a model, and what it answers."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from attractor.llm.messages import Json, Message, Thinking, ToolCall

Finish = Literal["stop", "length", "tool_calls", "content_filter", "paused", "error", "other"]
"""`paused` means that the provider stopped a long turn, and goes on if it is sent the reply back."""


class ToolDefinition(Struct, frozen=True):
    name: str
    description: str
    parameters: Json
    """A JSON Schema whose root is an object."""


class ToolChoice(Struct, frozen=True):
    mode: Literal["auto", "none", "required", "named"] = "auto"
    tool_name: str = ""


class ResponseFormat(Struct, frozen=True):
    type: Literal["text", "json", "json_schema"] = "text"
    json_schema: Json = {}
    strict: bool = False


class Request(Struct, frozen=True):
    model: str
    messages: Sequence[Message]
    provider: str | None = None
    tools: Sequence[ToolDefinition] = ()
    tool_choice: ToolChoice = ToolChoice()
    response_format: ResponseFormat = ResponseFormat()
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop_sequences: Sequence[str] = ()
    reasoning_effort: str | None = None
    """`none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`. A model gets the nearest that it has."""
    provider_options: dict[str, Json] = {}
    """Fields added to the request's body, under the name of the provider that they are for."""
    most_input_tokens: int | None = None
    """A bound on the prompt's size, for a budget, where the caller knows a closer one than its bytes."""
    tags: dict[str, str] = {}
    """Notes on where the call comes from, for middleware and the scripted provider. Never sent."""


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    input_tokens: int = 0
    """All of the prompt, cached or not."""
    output_tokens: int = 0
    """All of the reply, reasoning included."""
    reasoning_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))


class FinishReason(Struct, frozen=True, omit_defaults=True, gc=False):
    reason: Finish
    raw: str | None = None
    """The provider's own word."""


class RateLimitInfo(Struct, frozen=True, omit_defaults=True, gc=False):
    requests_remaining: int | None = None
    requests_limit: int | None = None
    tokens_remaining: int | None = None
    tokens_limit: int | None = None


class Response(Struct, frozen=True, omit_defaults=True):
    id: str
    model: str
    provider: str
    message: Message
    finish_reason: FinishReason
    usage: Usage
    warnings: Sequence[str] = ()
    """What was left out of the request, or changed, because the model does not take it."""
    rate_limit: RateLimitInfo | None = None
    cached: bool = False
    """It came from `CachingMiddleware`, so its usage was paid for by an earlier call."""

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.message.tool_calls

    @property
    def reasoning(self) -> str | None:
        return "".join(part.text for part in self.message.content if isinstance(part, Thinking)) or None
