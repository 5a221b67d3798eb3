"""Chat completions, from the server's side."""

import json

from tests.support.openai_wire import json_of, pieces_of, text_of


def read(seen):
    body = seen.body

    def texts(*roles):
        return [text_of(message.get("content")) for message in body["messages"] if message["role"] in roles]

    seen.model, seen.streamed = body["model"], body.get("stream", False)
    seen.max_tokens = body.get("max_tokens") or body.get("max_completion_tokens")
    seen.system = "\n\n".join(texts("system", "developer"))
    seen.tools = [tool["function"]["name"] for tool in body.get("tools", [])]
    seen.turn, seen.prompts, seen.results = len(texts("assistant")), texts("user"), texts("tool")


def whole(seen, reply):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.thinking:
        message["reasoning_content"] = reply.thinking
    for number, (name, arguments) in enumerate(reply.calls):
        function = {"name": name, "arguments": json_of(arguments)}
        call = {"id": f"call_{seen.turn}_{number}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    stop = {"length": "length", "refusal": "content_filter"}.get(reply.stop, "tool_calls" if reply.calls else "stop")
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": seen.model,
        "choices": [{"index": 0, "message": message, "finish_reason": stop}],
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }


def frames(seen, reply):
    completion = whole(seen, reply)
    (choice,), usage = completion.pop("choices"), completion.pop("usage")
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in pieces_of(reply.thinking)]
    deltas += [{"content": piece} for piece in pieces_of(reply.text)]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        pieces = [{"function": {"arguments": piece}} for piece in pieces_of(call["function"]["arguments"])]
        opening = call | {"function": call["function"] | {"arguments": ""}}
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in (opening, *pieces)]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    if seen.body.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    found = [f"data: {json.dumps(completion | {'object': 'chat.completion.chunk'} | chunk)}\n\n" for chunk in chunks]
    return found[: len(deltas)] if reply.broken else [*found, "data: [DONE]\n\n"]
