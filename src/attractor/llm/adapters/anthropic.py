"""The Anthropic Messages API."""

import re
from collections.abc import Iterator, Sequence
from typing import cast
from zlib import crc32

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from attractor.llm.adapters.anthropic_reader import AnthropicReader
from attractor.llm.adapters.anthropic_schema import narrowed
from attractor.llm.adapters.base import HttpAdapter, Prepared
from attractor.llm.calls import Request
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

_DEFAULT_MAX_TOKENS = 32_000
_LEAST_BUDGET = 1024
_BUDGETS = {"minimal": _LEAST_BUDGET, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 32_768, "max": 49_152}
_CACHE_LOOKBACK = 20
"""How many blocks before a breakpoint the cache is searched."""
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_CHOICES = {"auto": "auto", "none": "none", "required": "any", "named": "tool"}
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_INSTRUCTING = (Role.SYSTEM, Role.DEVELOPER)


class _Family(Family, frozen=True):
    """Its `thinking` is the API's `thinking.type`."""

    thinking_off: str = "disabled"
    takes_effort: bool = True
    takes_schema: bool = True
    binds_thinking: bool = False
    """Whether a thinking block is refused once anything before it has changed."""


_LEVELS = ("low", "medium", "high", "xhigh", "max")
_BUDGETED = _Family(
    "",
    ("none", *_BUDGETS),
    thinking="enabled",
    sampling="without_reasoning",
    forced_tools="without_reasoning",
    max_output=64_000,
    takes_effort=False,
)
_ADAPTIVE = _Family("", ("none", *_LEVELS), "high", "adaptive", sampling="never", max_output=128_000)
_NEWEST = replace(_ADAPTIVE, efforts=_LEVELS, forced_tools="never", binds_thinking=True)
_FAMILIES = (
    # Other makers' models, on servers that speak this protocol.
    replace(_BUDGETED, pattern="^(?!.*claude)", sampling="always", max_output=None, takes_schema=False),
    replace(_BUDGETED, pattern="claude-3-7|sonnet-4(-0|-20|$)", takes_schema=False),
    _Family("claude-3-5", max_output=8192, takes_schema=False),
    _Family("claude-3", max_output=4096, takes_schema=False),
    replace(_BUDGETED, pattern="opus-4(-[01]|-20|$)", max_output=32_000, takes_schema=False),
    replace(_BUDGETED, pattern="opus-4-5", efforts=("none", "low", "medium", "high"), takes_effort=True),
    replace(_BUDGETED, pattern="-4-5"),
    replace(
        _ADAPTIVE,
        pattern="-4-6",
        efforts=("none", "low", "medium", "high", "max"),
        default_effort="none",
        sampling="without_reasoning",
    ),
    replace(_ADAPTIVE, pattern="-4-[78]", default_effort="none"),
    replace(_ADAPTIVE, pattern="(opus|sonnet)-5(-20|$)"),
    replace(_ADAPTIVE, pattern="(fable|mythos)-5(-20|$)|mythos-preview", efforts=_LEVELS),
    replace(_NEWEST, pattern="mythos-5-1", binds_thinking=False),
    replace(_ADAPTIVE, pattern="haiku-5-5", binds_thinking=True),
    replace(_NEWEST, pattern="sonnet-5-5", efforts=("none", *_LEVELS), thinking_off="between_tools"),
    _NEWEST,
)


class AnthropicAdapter(HttpAdapter):
    protocol = "anthropic"
    default_base_url = "https://api.anthropic.com"
    default_model = "claude-sonnet-5-6"
    price_list = "anthropic"
    reader = AnthropicReader
    families = _FAMILIES
    own_options = ("beta_headers", "auto_cache")

    def prepare(self, request: Request) -> Prepared:
        family, options = cast("_Family", self.family(request.model)), self.options(request)
        warnings: list[str] = []
        body: Json = {"model": request.model, "stream": True, **_settings(request, family, warnings)}
        thinking: Json = options.get("thinking") or {}
        if "type" in thinking and thinking["type"] != body.get("thinking", {}).get("type"):
            body.pop("thinking", None)  # The fields of one type are refused on another.

        system = [
            text for message in request.messages if message.role in _INSTRUCTING and (text := message.text).strip()
        ]
        if (wanted := request.response_format).type != "text":
            if schema := family.takes_schema and wanted.type == "json_schema" and narrowed(wanted.json_schema):
                body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
            else:
                system.append("Answer with one JSON value, with no code fence and no other text.")
                if wanted.type == "json_schema":
                    system.append(f"It must fit this JSON Schema: {msgspec.json.encode(wanted.json_schema).decode()}")
                    warnings.append(f"{request.model} cannot be held to this schema, so it was asked to follow it")
        if system:
            body["system"] = [{"type": "text", "text": "\n\n".join(system)}]
        body |= _tools(request)

        ids = [call for message in request.messages for call in message.call_ids]
        messages = request.messages if len(set(ids)) == len(ids) else list(self._with_distinct_ids(request.messages))
        if options.get("auto_cache", True):
            # Every breakpoint takes the caller's `ttl`, since a short one may not come before a long one.
            mark: Json = {"type": "ephemeral", **(options.get("cache_control") or {})}
            body["cache_control"] = mark
            if shared := body.get("system") or body.get("tools"):
                shared[-1]["cache_control"] = mark
            body["messages"] = self._cached_history(messages, mark)
        else:
            body["messages"] = self.history(messages)

        headers = {"x-api-key": self.api_key, "anthropic-version": "2023-06-01"}
        given = options.get("beta_headers") or ()
        betas: list[str] = [given] if isinstance(given, str) else list(given)
        if "block_binding" in body.get("thinking", {}) | thinking:
            betas.append(_BINDING_BETA)
        if betas:
            headers["anthropic-beta"] = ",".join(dict.fromkeys(betas))
        return Prepared("/v1/messages", headers, body, warnings)

    def translate(self, message: Message) -> list[Json]:
        if message.role in _INSTRUCTING:
            return []
        blocks = [block for part in message.content if (block := _block(part))]
        solid = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
        if not solid:
            return []
        if message.role == Role.ASSISTANT:  # Its own blank text stays, since signatures may cover it.
            return [{"role": "assistant", "content": blocks if message.origin == self.name else solid}]
        return [{"role": "user", "content": sorted(solid, key=lambda block: block["type"] != "tool_result")}]

    def _cached_history(self, messages: Sequence[Message], mark: Json) -> Sequence[Raw | Json]:
        """After a wide turn, the place where the last request ended is out of the cache's reach unless it is marked."""
        reply = next((at for at in range(len(messages) - 1, 0, -1) if messages[at].role == Role.ASSISTANT), 0)
        wide = reply and sum(len(message.content) for message in messages[reply:]) >= _CACHE_LOOKBACK
        if (
            not wide
            or messages[reply - 1].role == Role.ASSISTANT
            or not (marked := self.translate(messages[reply - 1]))
        ):
            return self.history(messages)
        marked[0]["content"][-1]["cache_control"] = mark
        return [*self.history(messages[: reply - 1]), *marked, *self.history(messages[reply:])]

    def _with_distinct_ids(self, messages: Sequence[Message]) -> Iterator[Message]:
        """Some servers number their calls afresh each turn, and Anthropic refuses an id that it has seen."""
        seen: set[str] = set()
        renamed: dict[str, str] = {}
        for at, message in enumerate(messages):
            if message.role == Role.ASSISTANT:
                ids = [] if message.origin == self.name else message.call_ids
                renamed = {old: f"{old}_{at}" for old in ids if old in seen}
                seen.update(ids)
            yield (
                replace(message, content=[_renamed(part, renamed) for part in message.content]) if renamed else message
            )


def _settings(request: Request, family: _Family, warnings: list[str]) -> Json:
    """The body's fields for length, reasoning and sampling."""
    limit = request.max_tokens or _DEFAULT_MAX_TOKENS
    limit = min(limit, family.max_output or limit)
    effort = family.effort(request, warnings)
    if family.thinking == "enabled" and effort not in (None, "none") and limit <= _LEAST_BUDGET:
        warnings.append(f"{request.model} cannot reason within {limit} tokens, so reasoning was left off")
        effort = "none"
    family.check_tool_choice(request, effort)
    settings: Json = {"max_tokens": limit, **family.samples(request, effort, warnings)}
    if "temperature" in settings and "top_p" in settings and family.sampling != "always":
        warnings.append(f"{request.model} takes no top_p beside temperature, so it was left out")
        del settings["top_p"]
    if request.stop_sequences:
        settings["stop_sequences"] = request.stop_sequences
    if thinking := _thinking(family, effort or family.default_effort, limit):
        settings["thinking"] = thinking
    if family.takes_effort and effort not in (None, "none"):
        settings["output_config"] = {"effort": effort}
    return settings


def _thinking(family: _Family, effort: str, limit: int) -> Json | None:
    if effort == "none":
        return None if family.default_effort == "none" else {"type": family.thinking_off}
    if family.thinking == "enabled":  # A quarter of the limit is kept for the answer.
        return {"type": "enabled", "budget_tokens": max(_LEAST_BUDGET, min(_BUDGETS[effort], limit * 3 // 4))}
    thinking: Json = {"type": "adaptive", "display": "summarized"}
    if family.binds_thinking:  # A change of tools or system prompt then costs the old reasoning, not the request.
        thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    return thinking


def _tools(request: Request) -> Json:
    if not request.tools:
        return {}
    choice = request.tool_choice
    return {
        "tools": [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ],
        "tool_choice": {"type": _CHOICES[choice.mode]} | ({"name": choice.tool_name} if choice.mode == "named" else {}),
    }


def _renamed(part: Part, ids: dict[str, str]) -> Part:
    if isinstance(part, ToolCall):
        return replace(part, id=ids.get(part.id, part.id))
    if isinstance(part, ToolResult):
        return replace(part, tool_call_id=ids.get(part.tool_call_id, part.tool_call_id))
    return part


def _legal(call_id: str) -> str:
    """The id in the characters that Anthropic takes. A checksum keeps altered ids apart."""
    legal = re.sub(r"[^A-Za-z0-9_-]", "_", call_id)
    return call_id if call_id and legal == call_id else f"{legal}_{crc32(call_id.encode()):x}"


def _block(part: Part) -> Json | None:
    native = part.native or {}
    match part:
        case Text():
            return {"type": "text", "text": part.text, **native} if part.text else None
        case Thinking(redacted=True):
            return {"type": "redacted_thinking", **native} if native else None
        case Thinking():
            return {"type": "thinking", "thinking": part.text, **native} if native.get("signature") else None
        case ToolCall():
            return {"type": "tool_use", "id": _legal(part.id), "name": part.name, "input": part.arguments, **native}
        case ToolResult():
            return _result(part)
        case Image():
            return _image(part)
        case Document():
            return {"type": "document", "source": _document_source(part), "title": part.file_name, **native}
        case Audio():
            raise UnsupportedContentError("Anthropic takes no audio; send a transcript, or use another provider")
        case Opaque():
            return part.native


def _result(result: ToolResult) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": _legal(result.tool_call_id), "content": result.content}
    if result.images:
        text = [{"type": "text", "text": result.content}] if result.content.strip() else []
        block["content"] = [*text, *map(_image, result.images)]
    if result.is_error:
        block |= {"is_error": True, "content": block["content"] or "The tool failed."}  # It may not be empty.
    return block


def _image(image: Image) -> Json:
    if image.url is None and image.mime not in _IMAGE_TYPES:
        raise UnsupportedContentError(f"Anthropic takes no {image.mime} image; use JPEG, PNG, GIF or WebP")
    return {"type": "image", "source": _source(image)}


def _document_source(document: Document) -> Json:
    if document.mime == "application/pdf":
        return _source(document)
    if document.data is None or not document.mime.startswith(("text/", "application/json")):
        raise UnsupportedContentError(
            f"Anthropic cannot take this {document.mime} document; send a PDF, or text as data"
        )
    return {"type": "text", "media_type": "text/plain", "data": document.data.decode(errors="replace")}


def _source(media: Image | Document) -> Json:
    if media.url:
        return {"type": "url", "url": media.url}
    return {"type": "base64", "media_type": media.mime, "data": media.base64}
