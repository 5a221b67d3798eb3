"""The Anthropic Messages API."""

import msgspec
from msgspec import Struct

from attractor.llm.adapters.base import ErrorInReply, HttpAdapter, Prepared, Reader
from attractor.llm.calls import Finish, FinishReason, Request, Usage
from attractor.llm.messages import Json, Message, Opaque, Part, Role, Text, Thinking, ToolCall, ToolResult

_FINISHES: dict[str, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "pause_turn": "paused",
    "schema_enforcement_failed": "error",
}
_CACHE = {"type": "ephemeral"}


class _Delta(Struct, gc=False):
    text: str = ""
    thinking: str = ""
    partial_json: str = ""
    signature: str = ""
    stop_reason: str | None = None


class _Event(Struct, gc=False):
    type: str
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: Json | None = None
    usage: Json | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _Reader(Reader):
    def __init__(self, provider: str, model: str) -> None:
        super().__init__(provider, model)
        self.counts: Json = {}

    def event(self, data: bytes) -> None:
        event = _decode_event(data)
        if event.type == "content_block_delta" and (delta := event.delta):
            self.add(event.index, delta.text or delta.thinking or delta.partial_json)
            if delta.signature:
                signed = (self.part(event.index).native or {}).get("signature", "")
                self.annotate(event.index, {"signature": signed + delta.signature})
        elif event.content_block is not None:
            self.open(event.index, _part(event.content_block))
        elif event.type == "content_block_stop":
            self.close(event.index)
        elif event.type == "message_start" and event.message:
            self.begin(event.message)
        elif event.type == "message_delta" and event.delta:
            self.count(event.usage)
            self.stop(event.delta.stop_reason)
        elif event.type == "error":
            raise ErrorInReply(data)

    def whole(self, body: bytes) -> None:
        message = msgspec.json.decode(body, type=Json)
        if message.get("type") == "error":
            raise ErrorInReply(body)
        self.begin(message)
        for block in message["content"]:
            self.put(_part(block))
        self.stop(message["stop_reason"])

    def begin(self, message: Json) -> None:
        self.id, self.model = message.get("id", ""), message.get("model") or self.model
        self.count(message.get("usage"))

    def stop(self, reason: str | None) -> None:
        if reason:
            self.finish_reason = FinishReason(_FINISHES.get(reason, "other"), reason)

    def count(self, usage: Json | None) -> None:
        """Counts are cumulative, and `input_tokens` leaves out what the cache read or wrote."""
        counts = self.counts = self.counts | {name: n for name, n in (usage or {}).items() if n is not None}
        read, written = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
        self.usage = Usage(
            input_tokens=counts.get("input_tokens", 0) + read + written,
            output_tokens=counts.get("output_tokens", 0),
            reasoning_tokens=counts.get("output_tokens_details", {}).get("thinking_tokens") or 0,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )


def _part(block: Json) -> Part:
    match block["type"]:
        case "text":
            return Text(block["text"])
        case "thinking":
            return Thinking(block["thinking"], native={"signature": block.get("signature", "")})
        case "redacted_thinking":
            return Thinking("", redacted=True, native={"data": block["data"]})
        case "tool_use":
            return ToolCall(block["id"], block["name"], block.get("input") or {})
        case _:
            return Opaque(native=block)


def _block(part: Part) -> Json | None:
    match part:
        case Text():
            return {"type": "text", "text": part.text} if part.text.strip() else None
        case Thinking(redacted=True):
            return {"type": "redacted_thinking", **(part.native or {})}
        case Thinking():
            return {"type": "thinking", "thinking": part.text, **(part.native or {})}
        case ToolCall():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
        case ToolResult():
            result = {"type": "tool_result", "tool_use_id": part.tool_call_id, "content": part.content}
            return result | {"is_error": True} if part.is_error else result
        case Opaque():
            return part.native


class AnthropicAdapter(HttpAdapter):
    protocol = "anthropic"
    default_base_url = "https://api.anthropic.com"
    default_model = "claude-sonnet-5-6"
    price_list = "anthropic"
    reader = _Reader

    def prepare(self, request: Request) -> Prepared:
        body: Json = {
            "model": request.model,
            "max_tokens": request.max_tokens or 32_000,
            "stream": True,
            "cache_control": _CACHE,
        }
        system = [message.text for message in request.messages if message.role in (Role.SYSTEM, Role.DEVELOPER)]
        if any(system):
            body["system"] = [{"type": "text", "text": "\n\n".join(system), "cache_control": _CACHE}]
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
        if request.reasoning_effort:
            body["output_config"] = {"effort": request.reasoning_effort}
        body["messages"] = self.history(request.messages)
        headers = {"x-api-key": self.api_key, "anthropic-version": "2023-06-01"}
        return Prepared("/v1/messages", headers, body)

    def translate(self, message: Message) -> list[Json]:
        blocks = [block for part in message.content if (block := _block(part))]
        if message.role in (Role.SYSTEM, Role.DEVELOPER) or not blocks:
            return []
        return [{"role": "assistant" if message.role == Role.ASSISTANT else "user", "content": blocks}]
