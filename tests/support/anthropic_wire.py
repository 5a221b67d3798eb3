"""The Anthropic Messages API, from the server's side."""

import json


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content):
    return "".join(block.get("text", "") for block in _blocks(content))


def read(seen):
    body = seen.body
    seen.model, seen.max_tokens = body["model"], body["max_tokens"]
    seen.streamed = body.get("stream", False)
    seen.system = _text(body.get("system", ""))
    seen.tools = [tool["name"] for tool in body.get("tools", [])]
    seen.turn = sum(message["role"] == "assistant" for message in body["messages"])
    blocks = [
        block for message in body["messages"] if message["role"] == "user" for block in _blocks(message["content"])
    ]
    seen.prompts = [block["text"] for block in blocks if block["type"] == "text"]
    seen.results = [_text(block.get("content", "")) for block in blocks if block["type"] == "tool_result"]


def events(seen, reply):
    blocks = []
    if reply.thinking:
        deltas = [
            {"type": "thinking_delta", "thinking": reply.thinking},
            {"type": "signature_delta", "signature": "c2ln"},
        ]
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if reply.text:
        pieces = [reply.text[at : at + 16] for at in range(0, len(reply.text), 16)]
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces]))
    for number, (name, arguments) in enumerate(reply.calls):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in (text[:5], text[5:])]
        blocks.append(({"type": "tool_use", "id": f"toolu_{seen.turn}_{number}", "name": name, "input": {}}, deltas))
    usage = {
        "input_tokens": reply.input_tokens - reply.cached_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "output_tokens": 1,
    }
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": seen.model,
        "content": [],
        "usage": usage,
    }
    found = [{"type": "message_start", "message": message | {"stop_reason": None, "stop_sequence": None}}]
    for index, (block, deltas) in enumerate(blocks):
        found.append({"type": "content_block_start", "index": index, "content_block": block})
        found += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        found.append({"type": "content_block_stop", "index": index})
    stop = {"length": "max_tokens", "refusal": "refusal"}.get(reply.stop, "tool_use" if reply.calls else "end_turn")
    ending = {"delta": {"stop_reason": stop, "stop_sequence": None}, "usage": {"output_tokens": reply.output_tokens}}
    return [*found, {"type": "message_delta", **ending}, {"type": "message_stop"}]


def frames(seen, reply):
    found = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events(seen, reply)]
    return found[:-2] if reply.broken else found


def whole(seen, reply):
    start, *middle, ending, _ = events(seen, reply)
    content = [event["content_block"] for event in middle if "content_block" in event]
    for event in middle:
        for name, piece in event.get("delta", {}).items():
            if name != "type":
                content[event["index"]][name] = content[event["index"]].get(name, "") + piece
    for block in content:
        if "partial_json" in block:
            block["input"] = json.loads(block.pop("partial_json"))
    message = start["message"] | {"content": content, "usage": start["message"]["usage"] | ending["usage"]}
    return message if reply.broken else message | ending["delta"]
