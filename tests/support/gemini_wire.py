"""Gemini's generateContent API, from the server's side."""

import json
from urllib.parse import unquote

SIGNATURE = "c2ln"


def read(seen):
    body = seen.body
    model, _, method = seen.path.partition("/models/")[2].partition(":")
    seen.model, seen.streamed = unquote(model), method.startswith("stream")
    seen.max_tokens = body.get("generationConfig", {}).get("maxOutputTokens")
    seen.system = "".join(part["text"] for part in body.get("systemInstruction", {}).get("parts", []))
    seen.tools = [tool["name"] for group in body.get("tools", []) for tool in group.get("functionDeclarations", [])]
    seen.turn = sum(content.get("role") == "model" for content in body["contents"])
    parts = [part for content in body["contents"] if content.get("role") != "model" for part in content["parts"]]
    seen.prompts = [part["text"] for part in parts if "text" in part]
    responses = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
    seen.results = [response.get("output", response.get("error")) for response in responses]


def _parts(reply, texts):
    """Only the first call is signed. Gemini never sends a call whose arguments are not JSON."""
    thoughts = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
    calls = [{"functionCall": {"name": name, "args": _parsed(arguments)}} for name, arguments in reply.calls]
    calls = [call for call in calls if call["functionCall"]["args"] is not None]
    if calls:
        calls[0]["thoughtSignature"] = SIGNATURE
    return [*thoughts, *({"text": text} for text in texts if text), *calls]


def _parsed(arguments):
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return None


def _chunk(seen, reply, parts, last):
    candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
    usage = {"promptTokenCount": reply.input_tokens, "totalTokenCount": reply.input_tokens}
    if last:
        usual = "MALFORMED_FUNCTION_CALL" if any(_parsed(arguments) is None for _, arguments in reply.calls) else "STOP"
        candidate["finishReason"] = {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(reply.stop, usual)
        usage["totalTokenCount"] += reply.output_tokens
        usage |= {"candidatesTokenCount": reply.output_tokens, "cachedContentTokenCount": reply.cached_tokens}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": seen.model, "responseId": "reply_1"}


def frames(seen, reply):
    pieces = [reply.text[at : at + 16] for at in range(0, len(reply.text), 16)]
    chunks = [_chunk(seen, reply, [part], last=False) for part in _parts(reply, pieces)]
    if not reply.broken:
        chunks.append(_chunk(seen, reply, [{"text": ""}], last=True))
    return [f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks]


def whole(seen, reply):
    return _chunk(seen, reply, _parts(reply, [reply.text]), last=not reply.broken)
