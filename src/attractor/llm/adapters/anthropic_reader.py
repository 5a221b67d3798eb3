"""Reads a reply of the Anthropic Messages API."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from attractor.llm.adapters.base import ErrorInReply, Reader
from attractor.llm.calls import Finish, FinishReason, Usage
from attractor.llm.messages import Json, Opaque, Part, Text, Thinking, ToolCall

_FINISHES: dict[str, Finish] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "pause_turn": "paused",
    "compaction": "paused",
    "schema_enforcement_failed": "error",
}


class _Delta(Struct, gc=False):
    text: str = ""
    thinking: str = ""
    partial_json: str = ""
    stop_reason: str | None = None


class _Event(Struct, gc=False):
    type: str
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: Json | None = None
    usage: Json | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


class AnthropicReader(Reader):
    def __init__(self, provider: str, model: str) -> None:
        super().__init__(provider, model)
        self.counts: Json = {}

    def event(self, data: bytes) -> None:
        event = _decode_event(data)
        if event.type == "content_block_delta" and (delta := event.delta):
            if piece := delta.text or delta.thinking or delta.partial_json:
                self.add(event.index, piece)
            else:
                self.amend(event.index, msgspec.json.decode(data)["delta"])
        elif event.content_block is not None:
            self.open(event.index, _part(event.content_block))
        elif event.type == "content_block_stop":
            self.end_block(event.index)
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

    def begin(self, message: Json) -> None:
        """Read a message, which at the start of a stream is as a rule still empty."""
        self.id, self.model = message.get("id") or "", message.get("model") or self.model
        self.count(message.get("usage"))
        for block in message.get("content") or ():
            self.put(_part(block))
        self.stop(message.get("stop_reason"))

    def amend(self, index: int, delta: Json) -> None:
        """Take a delta that is not shown, but belongs to the block when that is sent back."""
        native = self.part(index).native or {}
        match delta.pop("type", None):
            case "signature_delta":
                self.annotate(index, {"signature": native.get("signature", "") + delta["signature"]})
            case "citations_delta":
                self.annotate(index, {"citations": [*native.get("citations", ()), delta["citation"]]})
            case "compaction_delta":
                self.annotate(index, delta)
            case _:
                pass

    def end_block(self, index: int) -> None:
        if isinstance(self.part(index), Opaque):
            with suppress(msgspec.DecodeError):  # Only a server tool's call has input, and it may be cut short.
                self.annotate(index, {"input": msgspec.json.decode(self.written(index))})
        self.close(index)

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

    def finish(self, reason: FinishReason) -> None:
        if reason.raw == "schema_enforcement_failed":  # Anthropic says to discard such a reply, calls and all.
            self.parts.clear()
            self.unfinished.clear()
        super().finish(reason)


def _part(block: Json) -> Part:
    def besides(*known: str) -> Json | None:
        return {name: value for name, value in block.items() if value and name not in ("type", *known)} or None

    match block["type"]:
        case "text":
            return Text(block["text"], native=besides("text"))
        case "thinking":
            return Thinking(block["thinking"], native=besides("thinking"))
        case "redacted_thinking":
            return Thinking("", redacted=True, native=besides())
        case "tool_use":
            return ToolCall(block["id"], block["name"], block.get("input") or {}, native=besides("id", "name", "input"))
        case _:
            return Opaque(native=block)
