"""The OpenAI Responses API. Nothing is stored there, so each request carries the whole history."""

from collections.abc import Hashable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from attractor.llm.adapters.base import ErrorInReply, HttpAdapter, Prepared, Reader
from attractor.llm.calls import Finish, FinishReason, Request, Usage
from attractor.llm.errors import UnsupportedContentError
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

_USUAL = ("low", "medium", "high")


def _reasoner(pattern: str, efforts: Sequence[str], default: str, max_output: int = 128_000) -> Family:
    return Family(f"(^|/)({pattern})", efforts, default, sampling="without_reasoning", max_output=max_output)


FAMILIES = (
    _reasoner(r"gpt-6-(sol|luna)|gpt-6\.1-terra|gpt-5\.6", ("none", *_USUAL, "xhigh", "max"), "medium"),
    _reasoner(r"gpt-[6-9]", (*_USUAL, "xhigh", "max"), "medium"),
    _reasoner(r"gpt-5\.\d-pro", ("medium", "high", "xhigh"), "medium"),
    _reasoner(r"gpt-5\.\d-chat", ("medium",), "medium", 16_384),
    _reasoner(r"gpt-5(\.1)?-codex", _USUAL, "medium"),
    _reasoner(r"gpt-5\.5", ("none", *_USUAL, "xhigh"), "medium"),
    _reasoner(r"gpt-5\.[2-4]", ("none", *_USUAL, "xhigh"), "none"),
    _reasoner(r"gpt-5\.1", ("none", *_USUAL), "none"),
    _reasoner(r"gpt-5-pro", ("high",), "high"),
    Family(r"(^|/)(gpt-5-chat|(chat)?gpt-4o)", max_output=16_384),
    _reasoner(r"gpt-5", ("minimal", *_USUAL), "medium"),
    _reasoner(r"o[134]\b", _USUAL, "medium", 100_000),
    Family(r"(^|/)gpt-4\.1", max_output=32_768),
    Family(r"(^|/)gpt-(4|3\.5)", max_output=4096),
)
"""OpenAI's own models, which gateways serve too."""

ASK_FOR_JSON = "Reply with one JSON value and nothing else."
"""JSON mode is refused unless the prompt mentions JSON."""

_INCOMPLETE: dict[str, Finish] = {
    "max_output_tokens": "length",
    "max_messages": "length",
    "reasoning_deadline_exceeded": "length",
    "content_filter": "content_filter",
}
_DELTAS = frozenset(
    f"response.{kind}.delta"
    for kind in ("output_text", "refusal", "function_call_arguments", "reasoning_text", "reasoning_summary_text")
)
_PATCH_VERBS = {"create_file": "Add", "update_file": "Update", "delete_file": "Delete"}
_PATCH_CALL = "apply_patch_call"


class _Event(Struct, gc=False):
    type: str = "error"
    output_index: int | None = None
    """llama.cpp leaves it out, and names items by id alone."""
    item_id: str | None = None
    delta: Any = ""
    summary_index: int = 0
    item: Json | None = None
    response: Json | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _Reader(Reader):
    refused = False

    def event(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = _decode_event(data)
        key = event.item_id if event.output_index is None else event.output_index
        if event.type in _DELTAS:
            self.add(key, event.delta)
        elif item := event.item:
            key = item.get("id") or item["call_id"] if key is None else key
            if event.type == "response.output_item.done":
                self.settle(key, item)
            elif item["type"] in ("message", "reasoning", "function_call"):
                self.open(key, _part(item))
        elif event.type == "response.reasoning_summary_part.added" and event.summary_index:
            self.add(key, "\n\n")
        elif event.type in ("response.completed", "response.incomplete", "response.failed") and event.response:
            self.end({"status": event.type.removeprefix("response.")} | event.response)
        elif event.type == "error":
            raise ErrorInReply(data)

    def whole(self, body: bytes) -> None:
        self.end(msgspec.json.decode(body, type=Json))

    def settle(self, key: Hashable, item: Json) -> None:
        """Close an item. Only its last form counts, since the first has a stale `encrypted_content`."""
        part = _part(item)
        if key not in self.unfinished:
            self.open(key, part)
        self.annotate(key, part.native or {})
        if not self.written(key):
            self.add(key, _text(item))
        self.close(key)
        if item["type"] == "message":
            self.refused |= any(piece["type"] == "refusal" for piece in item["content"])

    def end(self, response: Json) -> None:
        if response.get("error") or response["status"] == "failed":
            error = response.get("error") or {"message": "the response failed"}
            raise ErrorInReply(msgspec.json.encode({"error": error}))
        if not self.parts:
            for item in response["output"]:
                self.settle(None, item)
        self.id, self.model = response.get("id") or "", response.get("model") or self.model
        self.usage = _usage(response.get("usage") or {})
        if (status := response["status"]) == "completed":
            self.finish_reason = (
                FinishReason("content_filter", "refusal") if self.refused else FinishReason("stop", status)
            )
        elif status == "incomplete":
            details: Json = response.get("incomplete_details") or {}
            why = details.get("reason") or status
            self.finish_reason = FinishReason(_INCOMPLETE.get(why, "other"), why)


def _usage(counts: Json) -> Usage:
    prompt: Json = counts.get("input_tokens_details") or {}
    reply: Json = counts.get("output_tokens_details") or {}
    return Usage(
        input_tokens=counts.get("input_tokens") or 0,
        output_tokens=counts.get("output_tokens") or 0,
        reasoning_tokens=reply.get("reasoning_tokens") or 0,
        cache_read_tokens=prompt.get("cached_tokens") or 0,
        cache_write_tokens=prompt.get("cache_write_tokens") or 0,
    )


def _part(item: Json) -> Part:
    """The part for an output item, without its text or arguments."""

    def kept(*names: str) -> Json:
        return {name: item[name] for name in names if item.get(name) is not None}

    match item["type"]:
        case "message":
            return Text("", native=kept("id", "phase"))
        case "reasoning":
            return Thinking("", native=kept("id", "summary", "content", "encrypted_content"))
        case "function_call":
            return ToolCall(item["call_id"], item["name"], native=kept("id", "namespace", "caller"))
        case "apply_patch_call":
            return ToolCall(item["call_id"], "apply_patch", {"patch": _patch(item["operation"])}, native=item)
        case _:
            return Opaque(native=item)


def _text(item: Json) -> str:
    content: list[Json] = item.get("content") or []
    match item["type"]:
        case "message":
            return "".join(piece.get("text") or piece.get("refusal", "") for piece in content)
        case "reasoning":
            return "\n\n".join(piece["text"] for piece in item.get("summary") or content)
        case "function_call":
            return item["arguments"]
        case _:
            return ""


def _patch(operation: Json) -> str:
    """The built-in tool's operation, as the patch that a function tool of that name is given."""
    header = f"*** {_PATCH_VERBS[operation['type']]} File: {operation['path']}"
    diff = operation.get("diff", "").removesuffix("\n")
    return "\n".join(line for line in ("*** Begin Patch", header, diff, "*** End Patch") if line)


def _content(part: Text | Image | Audio | Document) -> Json:
    match part:
        case Text():
            return {"type": "input_text", "text": part.text}
        case Image():
            return {"type": "input_image", "image_url": part.as_url, "detail": part.detail}
        case Document(url=None):
            return {"type": "input_file", "filename": part.file_name, "file_data": part.as_url}
        case Document():
            return {"type": "input_file", "file_url": part.url}
        case Audio():
            raise UnsupportedContentError("the OpenAI Responses API takes no audio; use Gemini or chat completions")


def _result(result: ToolResult) -> Json:
    if result.native:
        status = "failed" if result.is_error else "completed"
        return result.native | {"call_id": result.tool_call_id, "status": status, "output": result.content}
    output: str | list[Json] = result.content
    if result.images:
        output = [_content(part) for part in [Text(result.content)] * bool(result.content) + list(result.images)]
    return {"type": "function_call_output", "call_id": result.tool_call_id, "output": output}


def _output(part: Part, linked: bool) -> Json | None:
    """The item for a part of a reply. An id ties an item to its reasoning, so without that it has none."""
    native = {name: value for name, value in (part.native or {}).items() if linked or name != "id"}
    match part:
        case Text() if "id" in native:
            content: list[Json] = [{"type": "output_text", "text": part.text, "annotations": []}]
            return {"type": "message", "role": "assistant", "status": "completed", "content": content, **native}
        case Text():
            return {"role": "assistant", "content": part.text, **native} if part.text else None
        case Thinking():
            return {"type": "reasoning", "summary": [], **native} if linked else None
        case ToolCall() if native.get("type") == _PATCH_CALL:
            return native
        case ToolCall():
            arguments = part.raw_arguments or msgspec.json.encode(part.arguments).decode()
            return {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": arguments, **native}
        case Opaque():
            return part.native
        case _:
            raise UnsupportedContentError(f"OpenAI takes no {type(part).__name__} in an assistant's message")


def _reply(parts: Sequence[Part]) -> list[Json]:
    """Reasoning is refused unless it carries its own content and is followed by the item that it led to."""
    parts = list(parts)
    while parts and isinstance(parts[-1], Thinking):
        parts.pop()
    linked = all(
        any(map((part.native or {}).get, ("encrypted_content", "content") if isinstance(part, Thinking) else ("id",)))
        for part in parts
    )
    return [item for part in parts if (item := _output(part, linked))]


class OpenAIAdapter(HttpAdapter):
    """The provider option `builtin_apply_patch` offers a tool named `apply_patch` as OpenAI's built-in one."""

    protocol = "openai"
    default_base_url = "https://api.openai.com/v1"
    default_model = "gpt-6.2-sol"
    price_list = "openai"
    reader = _Reader
    families = (*FAMILIES, Family(efforts=_USUAL, max_output=128_000))
    own_options = ("builtin_apply_patch",)

    def prepare(self, request: Request) -> Prepared:
        warnings: list[str] = []
        family = self.family(request.model)
        effort = family.effort(request, warnings)
        body: Json = {"model": request.model, "stream": True, "store": False}
        body |= family.samples(request, effort, warnings) | self._tools(request)
        if family.efforts:
            body["include"] = ["reasoning.encrypted_content"]
        if effort:
            body["reasoning"] = {"effort": effort}
        if request.max_tokens:
            body["max_output_tokens"] = min(request.max_tokens, family.max_output or request.max_tokens)
        if request.stop_sequences:
            warnings.append("the OpenAI Responses API has no stop sequences, so they were left out")
        messages = self._with_patch_results(request.messages)
        if request.response_format.type == "json":
            body["text"] = {"format": {"type": "json_object"}}
            messages = [Message.system(ASK_FOR_JSON), *messages]
        elif request.response_format.type == "json_schema":
            body["text"] = {"format": {"type": "json_schema", **named_schema(request.response_format, warnings)}}
        # The system prompt is a message like the rest, because newer models do not cache `instructions`.
        body["input"] = self.history(messages)
        return Prepared("/responses", bearer(self.api_key), body, warnings)

    def translate(self, message: Message) -> list[Json]:
        if message.role == Role.ASSISTANT:
            return _reply(message.content)
        items = [_result(part) for part in message.content if isinstance(part, ToolResult)]
        said = [part for part in message.content if isinstance(part, Text | Image | Audio | Document)]
        if said:
            content = message.text if len(said) == 1 and isinstance(said[0], Text) else [*map(_content, said)]
            items.append({"role": Role.USER if message.role == Role.TOOL else message.role, "content": content})
        return items

    def _tools(self, request: Request) -> Json:
        if not request.tools:
            return {}
        built_in = "apply_patch" if self.options(request).get("builtin_apply_patch") else None
        # Left unsaid, `strict` is on, and makes every optional argument required.
        tools = [
            {"type": built_in}
            if tool.name == built_in
            else {"type": "function", **msgspec.structs.asdict(tool), "strict": False}
            for tool in request.tools
        ]
        mode, name = request.tool_choice.mode, request.tool_choice.tool_name
        named = {"type": built_in} if name == built_in else {"type": "function", "name": name}
        return {"tools": tools, "tool_choice": named if mode == "named" else mode}

    def _with_patch_results(self, messages: Sequence[Message]) -> Sequence[Message]:
        """A call of the built-in tool is answered by an item of its own kind, which only the call can tell."""
        patches = {
            part.id
            for message in messages
            if message.origin == self.name
            for part in message.content
            if isinstance(part, ToolCall) and part.native and part.native.get("type") == _PATCH_CALL
        }

        def answers(part: Part) -> bool:
            return isinstance(part, ToolResult) and part.tool_call_id in patches

        def marked(message: Message) -> Message:
            native = {"type": "apply_patch_call_output"}
            return Message(
                message.role, [replace(part, native=native) if answers(part) else part for part in message.content]
            )

        if not patches:
            return messages
        return [marked(message) if any(map(answers, message.content)) else message for message in messages]


def bearer(key: str) -> dict[str, str]:
    """A local server needs no key, and some refuse an empty one."""
    return {"authorization": f"Bearer {key}"} if key else {}
