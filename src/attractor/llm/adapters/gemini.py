"""Gemini's generateContent API."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, cast
from urllib.parse import quote

from msgspec import Raw
from msgspec.structs import replace

from attractor.llm.adapters.base import HttpAdapter, Prepared
from attractor.llm.adapters.gemini_reader import CONTINUATION, GeminiReader
from attractor.llm.calls import Request
from attractor.llm.errors import ConfigurationError, UnsupportedContentError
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

_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 24_576}
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY", "named": "ANY"}
_UNSIGNED = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a call that it did not write."""
_INSTRUCTING = (Role.SYSTEM, Role.DEVELOPER)

_LEVELS = ("low", "medium", "high")
_BUDGETED = Family("", tuple(_BUDGETS), "medium", "budget", max_output=65_536)
_NEWEST = Family("", _LEVELS, "high", "level", sampling="never", max_output=65_536)
_FAMILIES = (
    Family(r"gemini-(1\.|2\.0)|gemma-[1-3]|2\.5-flash-image", max_output=8192),
    replace(_BUDGETED, pattern=r"gemini-2\.5-pro", efforts=("minimal", *_LEVELS)),
    replace(_BUDGETED, pattern=r"gemini-2\.5"),
    replace(_NEWEST, pattern="gemma-4|flash-lite-image", efforts=("minimal", "high"), sampling="always"),
    replace(_NEWEST, pattern="gemini-3-pro", efforts=("low", "high"), sampling="always"),
    replace(_NEWEST, pattern=r"gemini-3\.1-pro", sampling="always"),
    replace(_NEWEST, pattern=r"gemini-3(\.1)?-flash", efforts=("minimal", *_LEVELS), sampling="always"),
    replace(_NEWEST, pattern=r"gemini-3\.[56]-flash", efforts=("minimal", *_LEVELS)),
    replace(_NEWEST, pattern="gemini-4-(hydrogen|neon)", efforts=(*_LEVELS, "xhigh")),
    replace(_NEWEST, pattern="gemini-helium", efforts=("minimal", *_LEVELS, "xhigh"), sampling="always"),
    _NEWEST,
)


class GeminiAdapter(HttpAdapter):
    """Gemini caches prompts without being asked."""

    protocol = "gemini"
    default_base_url = "https://generativelanguage.googleapis.com"
    default_model = "gemini-3.8-flash"
    price_list = "google"
    reader = GeminiReader
    families = _FAMILIES

    def prepare(self, request: Request) -> Prepared:
        family = self.family(request.model)
        warnings: list[str] = []
        body: Json = {"generationConfig": _settings(request, family, warnings), **_tools(request)}
        match self.options(request).get("generationConfig"):
            case {"thinkingConfig": {"thinkingBudget": _} | {"thinkingLevel": _}}:  # The two are refused together.
                body["generationConfig"].pop("thinkingConfig", None)
            case _:
                pass
        if system := [text for message in request.messages if message.role in _INSTRUCTING and (text := message.text)]:
            body["systemInstruction"] = {"parts": [{"text": "\n\n".join(system)}]}
        messages = [message for message in request.messages if message.role not in _INSTRUCTING]
        if family.thinking != "level" and any(
            isinstance(part, ToolResult) and part.images for message in messages for part in message.content
        ):
            raise UnsupportedContentError(f"{request.model} takes no image in a tool's result; use Gemini 3 or later")
        # A paused reply goes on when the request that began it is sent again, with the latest token.
        while messages and messages[-1].origin == self.name and (token := _continuation(messages[-1])):
            body.setdefault(CONTINUATION, token)
            messages.pop()
        body["contents"] = self._contents(messages)
        path = f"/v1beta/models/{quote(request.model.removeprefix('models/'), safe='')}:streamGenerateContent?alt=sse"
        return Prepared(path, {"x-goog-api-key": self.api_key}, body, warnings)

    def translate(self, message: Message) -> list[Json]:
        """Parts, not turns, since one turn may hold several messages."""
        parts = [found for part in message.content if (found := _part(part))]
        if first_call := next((part for part in parts if "functionCall" in part), None):
            first_call.setdefault("thoughtSignature", _UNSIGNED)
        return parts

    def _contents(self, messages: Sequence[Message]) -> list[Json]:
        """The results of parallel calls must come in one turn, so messages of one role are joined."""
        contents: list[Json] = []
        replies: list[Message] = []
        for role, group in groupby(messages, lambda message: message.role):
            if role == Role.ASSISTANT:
                parts = self.history(replies := list(group))
            else:
                parts = [part for message in group for part in self._answer(message, replies)]
            if parts:
                contents.append({"role": "model" if role == Role.ASSISTANT else "user", "parts": parts})
        return contents

    def _answer(self, message: Message, replies: Sequence[Message]) -> list[Raw]:
        """A message's parts, with each result named after its call in the replies before it."""
        if all(part.name for part in message.content if isinstance(part, ToolResult)):
            return self.history([message])
        names = {call.id: call.name for reply in replies for call in reply.tool_calls}
        named = replace(message, content=[_named(part, names) for part in message.content])
        named.wire.update(message.wire)
        parts = self.history([named])
        message.wire.update(named.wire)
        return parts


def _settings(request: Request, family: Family, warnings: list[str]) -> Json:
    effort = family.effort(request, warnings)
    samples = family.samples(request, effort, warnings)
    limit = request.max_tokens and min(request.max_tokens, family.max_output or request.max_tokens)
    wanted = request.response_format
    settings = {
        "temperature": samples.get("temperature"),
        "topP": samples.get("top_p"),
        "maxOutputTokens": limit,
        "stopSequences": request.stop_sequences or None,
        "thinkingConfig": _thinking(family, effort, limit),
        "responseMimeType": None if wanted.type == "text" else "application/json",
        "responseJsonSchema": _schema(wanted.json_schema) if wanted.type == "json_schema" else None,
    }
    return {name: value for name, value in settings.items() if value is not None}


def _thinking(family: Family, effort: str | None, limit: int | None) -> Json | None:
    if not family.efforts:
        return None
    thinking: Json = {"includeThoughts": effort != "none"}
    if effort and family.thinking == "level":
        thinking["thinkingLevel"] = effort.upper()
    elif effort:  # A quarter of the limit is kept for the answer.
        budget = min(_BUDGETS[effort], limit * 3 // 4) if limit else _BUDGETS[effort]
        if effort != "none" and budget < _BUDGETS["minimal"]:
            return {"thinkingBudget": 0} if "none" in family.efforts else {"thinkingBudget": 128}  # The least it takes.
        thinking["thinkingBudget"] = budget
    return thinking


def _tools(request: Request) -> Json:
    if not request.tools:
        return {}
    declarations = [
        {"name": tool.name, "description": tool.description, "parametersJsonSchema": _schema(tool.parameters)}
        for tool in request.tools
    ]
    calling: Json = {"mode": _MODES[request.tool_choice.mode]}
    if request.tool_choice.mode == "named":
        calling["allowedFunctionNames"] = [request.tool_choice.tool_name]
    return {"tools": [{"functionDeclarations": declarations}], "toolConfig": {"functionCallingConfig": calling}}


def _schema(node: Any) -> Any:
    """The schema without `$schema`, and with `const` as `enum`. Gemini knows neither."""
    if isinstance(node, list):
        return [_schema(member) for member in cast("list[Any]", node)]
    if not isinstance(node, dict):
        return node
    schema: Json = {}
    for word, value in cast("Json", node).items():
        if word in ("properties", "$defs", "definitions"):
            schema[word] = {name: _schema(member) for name, member in value.items()}
        elif word in ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"):
            schema[word] = _schema(value)
        elif word == "const":
            schema["enum"] = [value]
        elif word != "$schema":
            schema[word] = value
    return schema


def _continuation(message: Message) -> str | None:
    return (message.content[-1].native or {}).get(CONTINUATION) if message.content else None


def _named(part: Part, names: dict[str, str]) -> Part:
    if not isinstance(part, ToolResult) or part.name:
        return part
    if part.tool_call_id not in names:
        raise ConfigurationError(f"the tool result {part.tool_call_id} follows no call with that id; give it a `name`")
    return replace(part, name=names[part.tool_call_id])


def _part(part: Part) -> Json | None:
    native = part.native or {}
    match part:
        case Text():
            return {"text": part.text, **native} if part.text or native else None
        case Thinking():  # An unsigned thought is only a summary for people to read.
            return {"text": part.text, "thought": True, **native} if native else None
        case ToolCall():
            return {"functionCall": {"id": part.id, "name": part.name, "args": part.arguments}, **native}
        case ToolResult():
            return {"functionResponse": _result(part)}
        case Image() | Audio() | Document():
            return _media(part) | native
        case Opaque():
            return None if CONTINUATION in native else dict(native)


def _result(result: ToolResult) -> Json:
    response = {"error" if result.is_error else "output": result.content}
    found: Json = {"id": result.tool_call_id, "name": result.name, "response": response}
    if any(image.url for image in result.images):
        raise UnsupportedContentError("Gemini takes no image by URL in a tool's result; give the image's data")
    return found | {"parts": [_media(image) for image in result.images]} if result.images else found


def _media(media: Image | Audio | Document) -> Json:
    if media.url:
        return {"fileData": {"mimeType": media.mime, "fileUri": media.url}}
    return {"inlineData": {"mimeType": media.mime, "data": media.base64}}
