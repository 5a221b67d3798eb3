"""The OpenAI Responses API, from the server's side."""

import json
from collections.abc import Iterable
from functools import cache
from itertools import groupby
from types import UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin, get_type_hints


def text_of(content):
    return content if isinstance(content, str) else "".join(piece.get("text", "") for piece in content or [])


def pieces_of(text, size=16):
    return [text[at : at + size] for at in range(0, len(text), size)]


def json_of(arguments):
    """Text is sent as it is, so that a test can give arguments that are not JSON."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _by_model(item):
    return item.get("role") == "assistant" or item.get("type", "").endswith(("reasoning", "_call"))


def read(seen):
    body = seen.body
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    seen.model, seen.max_tokens, seen.streamed = body["model"], body.get("max_output_tokens"), body.get("stream", False)
    system = [text_of(item.get("content")) for item in items if item.get("role") in ("system", "developer")]
    seen.system = "\n\n".join(filter(None, [body.get("instructions"), *system]))
    seen.tools = [tool.get("name", tool["type"]) for tool in body.get("tools", [])]
    seen.turn = sum(by_model for by_model, _ in groupby(items, _by_model))
    seen.prompts = [text_of(item["content"]) for item in items if item.get("role") == "user"]
    seen.results = [text_of(item["output"]) for item in items if item.get("type", "").endswith("_call_output")]


def whole(seen, reply):
    output = []
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        output.append({"type": "reasoning", "id": f"rs_{seen.turn}", "summary": summary, "encrypted_content": "c2ln"})
    if reply.text or reply.stop == "refusal":
        content = {"type": "output_text", "text": reply.text, "annotations": []}
        if reply.stop == "refusal":
            content = {"type": "refusal", "refusal": reply.text}
        message = {"type": "message", "id": f"msg_{seen.turn}", "role": "assistant", "status": "completed"}
        output.append(message | {"content": [content], "phase": "commentary" if reply.calls else "final_answer"})
    for number, (name, arguments) in enumerate(reply.calls):
        ids = {"id": f"fc_{seen.turn}_{number}", "call_id": f"call_{seen.turn}_{number}"}
        output.append({"type": "function_call", **ids, "name": name, "arguments": json_of(arguments)})
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": seen.model,
        "status": "incomplete" if reply.stop == "length" else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.stop == "length" else None,
        "error": None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }


def _item_events(item):
    """Each is a type and its fields."""
    if item["type"] == "function_call":
        yield "output_item.added", {"item": item | {"arguments": ""}}
        yield from (("function_call_arguments.delta", {"delta": piece}) for piece in pieces_of(item["arguments"]))
    else:
        reasons = item["type"] == "reasoning"
        field, wrapper = ("summary", "reasoning_summary_part") if reasons else ("content", "content_part")
        (part,), where = item[field], {f"{field}_index": 0}
        kind = "reasoning_summary_text" if reasons else part["type"]
        text = "refusal" if kind == "refusal" else "text"
        yield "output_item.added", {"item": item | {field: []}}
        yield f"{wrapper}.added", where | {"part": part | {text: ""}}
        yield from ((f"{kind}.delta", where | {"delta": piece, "logprobs": []}) for piece in pieces_of(part[text]))
        yield f"{wrapper}.done", where | {"part": part}
    yield "output_item.done", {"item": item}


def events(seen, reply):
    response = whole(seen, reply)
    begun = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    found = [("created", {"response": begun})]
    for index, item in enumerate(response["output"]):
        found += [(kind, {"output_index": index, "item_id": item["id"], **rest}) for kind, rest in _item_events(item)]
    found.append((response["status"], {"response": response}))
    return [{"type": f"response.{kind}", "sequence_number": n, **rest} for n, (kind, rest) in enumerate(found)]


def frames(seen, reply):
    found = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events(seen, reply)]
    return found[:-1] if reply.broken else found


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def fits(value, kind):
    """Whether JSON is of one of the SDK's request types. Unlike pydantic, it refuses fields that the type lacks."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        return fits(value, inner[0])
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in inner)
    if origin is Literal:
        return value in inner
    if origin is dict:
        return isinstance(value, dict) and all(fits(each, inner[1]) for each in value.values())
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(fits(each, inner[0]) for each in value)
    if hasattr(kind, "__total__"):
        fields = _fields(kind)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        shaped = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return shaped and all(fits(each, fields[name]) for name, each in value.items())
    return isinstance(value, kind)
