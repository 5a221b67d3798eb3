"""Chat completions, as local servers, gateways and most other vendors speak it."""

import os
import re
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from attractor.llm.adapters.base import ErrorInReply, HttpAdapter, Prepared, Reader
from attractor.llm.adapters.openai import ASK_FOR_JSON, FAMILIES, bearer
from attractor.llm.calls import Finish, FinishReason, Request, Usage
from attractor.llm.errors import UnsupportedContentError, UnsupportedToolChoiceError
from attractor.llm.families import Family
from attractor.llm.messages import (
    Audio,
    Document,
    Image,
    Json,
    Message,
    Opaque,
    Part,
    Role,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from attractor.llm.schemas import named_schema


class Vendor(Struct, frozen=True):
    """Where a server departs from the protocol."""

    pattern: str = ""
    """Searched for in the provider's name and base URL. The first vendor that matches counts."""
    max_tokens: str = "max_tokens"
    nested_effort: bool = False
    tool_choice: Literal["any", "unnamed", "ignored"] = "any"
    schemas: Literal["shown", "unshown", "none"] = "shown"
    """`unshown`: the server holds the model to a schema without telling it, so the prompt must."""
    lacks: tuple[type, ...] = ()
    needs_reasoning: bool = False
    """It refuses a tool turn that has no `reasoning_content`, even one that another model wrote."""
    caches_on_request: tuple[str, ...] = ()
    """The beginnings of the ids of models whose prompts are cached only if the request asks."""


_VENDORS = (
    Vendor(r"ollama|:11434\b", tool_choice="ignored", schemas="unshown", lacks=(Document,)),
    Vendor(r"vllm", schemas="unshown", lacks=(Document,)),
    Vendor(r"llama[-._]?(cpp|server)", tool_choice="unnamed", schemas="unshown", lacks=(Document,)),
    Vendor(r"openrouter", nested_effort=True, caches_on_request=("anthropic/",)),
    Vendor(r"deepseek", schemas="none", lacks=(Audio, Document), needs_reasoning=True),
    Vendor(r"litellm|api\.openai\.com|\.azure\.com", max_tokens="max_completion_tokens"),
    Vendor(),
)
_FAMILIES = (
    *FAMILIES,
    Family(r"deepseek-(v4|flash)", ("none", "low", "high", "max"), "high", forced_tools="without_reasoning"),
    Family(r"deepseek-reasoner", forced_tools="never"),
    Family(r"gpt-oss", ("low", "medium", "high"), "medium"),
    Family(r"(?i)llama-?[234]|gemma-?[23]|qwen2|qwen3-coder|deepseek-chat"),  # They do not reason.
    Family(efforts=("none", "low", "medium", "high")),
)
_FINISHES: dict[str, Finish] = {
    "stop": "stop",
    "eos": "stop",
    "tool_calls": "tool_calls",
    "length": "length",
    "model_length": "length",
    "content_filter": "content_filter",
    "error": "error",
    "insufficient_system_resource": "error",
}
_INSTRUCTIONS = (Role.SYSTEM, Role.DEVELOPER)


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | Json | None = None


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _Delta(Struct, gc=False):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Json | None = None
    tool_calls: list[_Call] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: Json | None = None
    error: Any = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class _Reader(Reader):
    def __init__(self, provider: str, model: str) -> None:
        super().__init__(provider, model)
        self.saying = ""
        """The field whose text is arriving. The protocol marks no end to it, so the next field does."""
        self.calls: dict[int | None, tuple[Hashable, str | None]] = {}
        self.details: list[Json] = []
        self.native: Json = {}
        self.refused = False

    def event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.done()
            return
        chunk = _decode_chunk(data)
        if chunk.error:
            raise ErrorInReply(data)
        if not self.id and chunk.id:
            self.id, self.model = chunk.id, chunk.model or self.model
        if chunk.usage:
            self.usage = _usage(chunk.usage)
        if chunk.choices:
            choice = chunk.choices[0]
            if choice.error:
                raise ErrorInReply(msgspec.json.encode({"error": choice.error}))
            if delta := choice.delta or choice.message:
                self.read(delta)
            if reason := choice.finish_reason:
                self.finish_reason = FinishReason(_FINISHES.get(reason, "other"), reason)

    def whole(self, body: bytes) -> None:
        self.event(body)
        self.done()

    def done(self) -> None:
        """Some servers never give a reason."""
        if self.parts and not self.finish_reason:
            self.finish_reason = FinishReason("stop")

    def read(self, delta: _Delta) -> None:
        if delta.reasoning_content:
            self.say("reasoning_content", delta.reasoning_content)
        elif delta.reasoning:
            self.say("reasoning", delta.reasoning)
        if delta.reasoning_details:
            self.details += delta.reasoning_details
        if delta.extra_content:
            self.native["extra_content"] = delta.extra_content
        if content := delta.content:
            self.say("content", content if isinstance(content, str) else "".join(p.get("text", "") for p in content))
        if delta.refusal:
            self.refused = True
            self.say("content", delta.refusal)
        if delta.tool_calls:
            self.hush()
            for call in delta.tool_calls:
                self.call(call)

    def say(self, field: str, text: str) -> None:
        if field != self.saying:
            self.hush()
            self.saying = field
            self.open(field, Text("") if field == "content" else Thinking("", native={"field": field}))
        self.add(field, text)

    def hush(self) -> None:
        if self.saying:
            self.close(self.saying)
            self.saying = ""

    def call(self, call: _Call) -> None:
        """Servers leave out the index or the id, or give every call the same index."""
        function = call.function or _Function()
        key, known_id = self.calls.get(call.index, (None, None))
        if key is None or (function.name and (call.id != known_id if call.id else not known_id)):
            key = len(self.parts)
            self.calls[call.index] = (key, call.id)
            self.open(key, ToolCall(call.id or f"call_{os.urandom(12).hex()}", function.name or ""))
        if call.extra_content:
            self.annotate(key, {"extra_content": call.extra_content})
        if arguments := function.arguments:
            self.add(key, arguments if isinstance(arguments, str) else _json(arguments))

    def finish(self, reason: FinishReason) -> None:
        if self.details:
            self.native["reasoning_details"] = _joined(self.details)
        if self.native:
            self.put(Opaque(native=self.native))
        if not self.usage.total_tokens:
            self.warnings = (*self.warnings, f"{self.provider} did not say how many tokens were used")
        super().finish(FinishReason("content_filter", "refusal") if self.refused else reason)


def _usage(counts: Json) -> Usage:
    prompt: Json = counts.get("prompt_tokens_details") or {}
    reply: Json = counts.get("completion_tokens_details") or {}
    read, written = counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0
    unlisted = max((counts.get("total_tokens") or 0) - read - written, 0)  # Some count reasoning only in the total.
    return Usage(
        input_tokens=read,
        output_tokens=written + unlisted,
        reasoning_tokens=reply.get("reasoning_tokens") or unlisted,
        cache_read_tokens=prompt.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0,
        cache_write_tokens=prompt.get("cache_write_tokens") or 0,
    )


def _joined(pieces: list[Json]) -> list[Json]:
    """OpenRouter's reasoning blocks, each put together again so that its signature fits."""
    blocks: list[Json] = []
    for (kind, _), run in groupby(pieces, lambda piece: (piece.get("type"), piece.get("index"))):
        group = list(run)
        if field := {"reasoning.text": "text", "reasoning.summary": "summary"}.get(kind or ""):
            block = {name: value for piece in group for name, value in piece.items() if value not in (None, "")}
            group = [block | {field: "".join(piece.get(field) or "" for piece in group)}]
        blocks += group
    return blocks


def _json(value: Json) -> str:
    return msgspec.json.encode(value).decode()


class OpenAICompatibleAdapter(HttpAdapter):
    protocol = "compat"
    default_base_url = "http://localhost:11434/v1"
    default_model = ""
    reader = _Reader
    families = _FAMILIES

    @cached_property
    def vendor(self) -> Vendor:
        where = (self.vendor_name or f"{self.name} {self.base_url}").lower()
        return next(vendor for vendor in _VENDORS if re.search(vendor.pattern, where))

    def prepare(self, request: Request) -> Prepared:
        warnings: list[str] = []
        family = self.family(request.model)
        effort = family.effort(request, warnings)
        family.check_tool_choice(request, effort)
        body: Json = {"model": request.model, "stream": True, "stream_options": {"include_usage": True}}
        body |= family.samples(request, effort, warnings) | self._tools(request)
        if effort:
            body |= {"reasoning": {"effort": effort}} if self.vendor.nested_effort else {"reasoning_effort": effort}
        if request.max_tokens:
            body[self.vendor.max_tokens] = min(request.max_tokens, family.max_output or request.max_tokens)
        if request.model.startswith(self.vendor.caches_on_request):
            body["cache_control"] = {"type": "ephemeral"}
        if request.stop_sequences:
            body["stop"] = request.stop_sequences
        system = [message.text for message in request.messages if message.role in _INSTRUCTIONS]
        if (wanted := request.response_format).type != "text":
            if wanted.type == "json" or self.vendor.schemas == "none":
                body["response_format"] = {"type": "json_object"}
            else:
                body["response_format"] = {"type": "json_schema", "json_schema": named_schema(wanted, warnings)}
            if wanted.type == "json":
                system.append(ASK_FOR_JSON)
            elif self.vendor.schemas != "shown":
                system.append(f"{ASK_FOR_JSON} It must fit this schema: {_json(wanted.json_schema)}")
        # Many chat templates take one system message, and only at the start.
        leading = [{"role": "system", "content": "\n\n".join(system)}] if any(system) else []
        body["messages"] = [*leading, *self._turns(request.messages)]
        return Prepared("/chat/completions", bearer(self.api_key), body, warnings)

    def translate(self, message: Message) -> list[Json]:
        """An item for each tool result, and then at most one more."""
        if message.role in _INSTRUCTIONS:
            return []
        if message.role == Role.ASSISTANT:
            return self._reply(message)
        items: list[Json] = []
        said: list[Part] = []
        for part in message.content:
            if isinstance(part, ToolResult):
                items.append({"role": "tool", "tool_call_id": part.tool_call_id, "content": part.content})
                if part.images:  # Only a user's message can hold them.
                    said += [Text(f"The result of {part.tool_call_id} includes:"), *part.images]
            else:
                said.append(part)
        if said:
            plain = all(isinstance(part, Text) for part in said)
            content = [self._content(part) for part in said]
            items.append({"role": "user", "content": "\n\n".join(p["text"] for p in content) if plain else content})
        return items

    def _turns(self, messages: Sequence[Message]) -> list[Raw]:
        """Nothing may come between the results of parallel calls, so their images wait for the last."""
        turns: list[Raw] = []
        for role, run in groupby(messages, lambda message: message.role):
            if role != Role.TOOL:
                turns += self.history(run)
                continue
            waiting: list[Raw] = []
            for message in run:
                items, results = self.history((message,)), sum(type(part) is ToolResult for part in message.content)
                turns += items[:results]
                waiting += items[results:]
            turns += waiting
        return turns

    def _reply(self, message: Message) -> list[Json]:
        reply: Json = {"role": "assistant", "content": message.text}
        for part in message.content:
            match part:
                case Thinking(native={"field": str(field)}):
                    reply[field] = reply.get(field, "") + part.text
                case Opaque():
                    reply |= part.native or {}
                case ToolCall():
                    # Servers parse the history's arguments, so ones that are not JSON cannot go back.
                    function = {"name": part.name, "arguments": _json(part.arguments)}
                    call = {"id": part.id, "type": "function", "function": function, **(part.native or {})}
                    reply.setdefault("tool_calls", []).append(call)
                case Text() | Thinking():
                    pass
                case _:
                    raise UnsupportedContentError(f"{self.name} takes no {type(part).__name__} from an assistant")
        if "tool_calls" in reply and self.vendor.needs_reasoning:
            reply.setdefault("reasoning_content", "")
        return [reply] if reply["content"] or "tool_calls" in reply else []

    def _content(self, part: Part) -> Json:
        match part:
            case _ if isinstance(part, self.vendor.lacks):
                pass
            case Text():
                return {"type": "text", "text": part.text}
            case Image():
                return {"type": "image_url", "image_url": {"url": part.as_url, "detail": part.detail}}
            case Audio(url=None):
                encoding = part.mime.rpartition("/")[2].removeprefix("x-").replace("mpeg", "mp3")
                return {"type": "input_audio", "input_audio": {"data": part.base64, "format": encoding}}
            case Document(url=None):
                return {"type": "file", "file": {"filename": part.file_name, "file_data": part.as_url}}
            case Audio() | Document():
                raise UnsupportedContentError(f"{self.name} takes no {type(part).__name__} by URL; give its data")
            case _:
                pass
        raise UnsupportedContentError(f"{self.name} takes no {type(part).__name__} from a user")

    def _tools(self, request: Request) -> Json:
        tools, mode, name = request.tools, request.tool_choice.mode, request.tool_choice.tool_name
        if self.vendor.tool_choice == "ignored" and mode in ("required", "named"):
            raise UnsupportedToolChoiceError(f"{self.name} cannot make a model call a tool; use `auto`")
        if self.vendor.tool_choice == "unnamed" and mode == "named":
            tools, mode = [tool for tool in tools if tool.name == name], "required"
        if not tools or (self.vendor.tool_choice == "ignored" and mode == "none"):
            return {}
        body: Json = {"tools": [{"type": "function", "function": tool} for tool in tools]}
        if mode != "auto":
            body["tool_choice"] = {"type": "function", "function": {"name": name}} if mode == "named" else mode
        return body
