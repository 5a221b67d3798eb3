"""Reads a reply of Gemini's generateContent API."""

import os

import msgspec
from msgspec import Struct

from attractor.llm.adapters.base import ErrorInReply, Reader
from attractor.llm.calls import Finish, FinishReason, Usage
from attractor.llm.messages import Audio, Image, Json, Opaque, Part, Text, Thinking, ToolCall

CONTINUATION = "continuationToken"

_FILTERS = "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION PUP_LIMITED_DISABLED"
_IMAGE_FILTERS = "IMAGE_SAFETY IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION"
_FAULTS = (
    "MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS MISSING_THOUGHT_SIGNATURE"
)
_FINISHES: dict[str, Finish] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "paused",
    **dict.fromkeys(f"{_FILTERS} {_IMAGE_FILTERS}".split(), "content_filter"),
    **dict.fromkeys(_FAULTS.split(), "error"),
}


class _Content(Struct, gc=False):
    parts: tuple[Json, ...] = ()


class _Candidate(Struct, rename="camel", gc=False):
    index: int = 0
    content: _Content | None = None
    finish_reason: str = ""
    continuation_token: str = ""


class _Counts(Struct, rename="camel", gc=False):
    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0


class _Feedback(Struct, rename="camel", gc=False):
    block_reason: str = ""


class _Chunk(Struct, rename="camel", gc=False):
    candidates: tuple[_Candidate, ...] = ()
    usage_metadata: _Counts | None = None
    prompt_feedback: _Feedback | None = None
    model_version: str = ""
    response_id: str = ""
    error: object = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class GeminiReader(Reader):
    """Gemini marks no part's start or end, so a run of text, or of thought, is one part."""

    def __init__(self, provider: str, model: str) -> None:
        super().__init__(provider, model)
        self.counts = _Counts()

    def event(self, data: bytes) -> None:
        chunk = _decode_chunk(data)
        if chunk.error:
            raise ErrorInReply(data)
        self.id, self.model = chunk.response_id or self.id, chunk.model_version or self.model
        if chunk.usage_metadata and chunk.usage_metadata.prompt_token_count:
            self.counts = chunk.usage_metadata
        for candidate in chunk.candidates:
            if candidate.index:
                continue
            for part in candidate.content.parts if candidate.content else ():
                self.read(part)
            if candidate.continuation_token:
                self.end_run()
                self.put(Opaque(native={CONTINUATION: candidate.continuation_token}))
            if reason := candidate.finish_reason:
                self.finish_reason = FinishReason(_FINISHES.get(reason, "other"), reason)
        if chunk.prompt_feedback and (reason := chunk.prompt_feedback.block_reason):
            self.finish_reason = FinishReason("content_filter", reason)

    def whole(self, body: bytes) -> None:
        """One chunk, or an array of them from a server that does not stream events."""
        for chunk in msgspec.json.decode(body, type=list[msgspec.Raw]) if body.lstrip()[:1] == b"[" else [body]:
            self.event(bytes(chunk))

    def read(self, part: Json) -> None:
        text = part.get("text")
        if not isinstance(text, str) or "thoughtSignature" in part:  # A signature stays on the part that it came on.
            self.end_run()
            self.put(_part(part))
        elif (kind := Thinking if part.get("thought") else Text) in self.unfinished:
            self.add(kind, text)
        elif text:
            self.end_run()
            self.open(kind, kind(text))

    def end_run(self) -> None:
        for key in list(self.unfinished):
            self.close(key)

    def finish(self, reason: FinishReason) -> None:
        counts = self.counts
        self.usage = Usage(
            input_tokens=counts.prompt_token_count + counts.tool_use_prompt_token_count,
            output_tokens=counts.candidates_token_count + counts.thoughts_token_count,
            reasoning_tokens=counts.thoughts_token_count,
            cache_read_tokens=counts.cached_content_token_count,
        )
        super().finish(reason)


def _part(part: Json) -> Part:
    signed = {"thoughtSignature": part["thoughtSignature"]} if "thoughtSignature" in part else None
    match part:
        case {"text": str(text)}:
            return Thinking(text, native=signed) if part.get("thought") else Text(text, native=signed)
        case {"functionCall": {"name": str(name)}}:
            call = part["functionCall"]
            return ToolCall(
                call.get("id") or f"call_{os.urandom(8).hex()}", name, call.get("args") or {}, native=signed
            )
        case {"inlineData": {"mimeType": str(mime), "data": data}} if mime.startswith(
            ("image/", "audio/")
        ) and not part.get("thought"):
            return (Image if mime.startswith("image/") else Audio)(msgspec.convert(data, bytes), mime, native=signed)
        case _:
            return Opaque(native=part)
