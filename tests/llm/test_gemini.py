"""The Gemini adapter, judged by real recordings and by Google's own SDK."""

import base64
import json

import pytest
from google import genai
from google.genai import types

from attractor.llm import errors
from attractor.llm.adapters.gemini import GeminiAdapter
from attractor.llm.calls import Request, ResponseFormat, ToolChoice, ToolDefinition, Usage
from attractor.llm.client import Client
from attractor.llm.messages import Audio, Document, Image, Message, Role, Thinking, ToolCall, ToolResult
from tests.support.fake import KEY, Fault, Reply
from tests.support.recordings import as_reply, feed_bytewise, recordings

HELLO = Message.user("Hello")
READ = ToolDefinition("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
FULL = Reply("Some text, in several pieces.", [("read", {"path": "a"}), ("read", {})], "Hm.", cached_tokens=60)
FIELDS = {
    "contents": types.Content,
    "systemInstruction": types.Content,
    "tools": types.Tool,
    "toolConfig": types.ToolConfig,
    "generationConfig": types.GenerationConfig,
}


@pytest.fixture
async def ask(fake):
    """Whatever a test sends must fit the SDK's types, which refuse a field that they do not know."""
    async with Client({"gemini": GeminiAdapter(KEY, fake.url)}) as client:

        async def ask(*messages, model="gemini-3.8-flash", watch=None, **fields):
            response = await client.complete(Request(model, messages or [HELLO], **fields), watch)
            ask.body = fake.requests[-1].body
            for name in ask.body.keys() - {"continuationToken"}:
                for item in ask.body[name] if isinstance(ask.body[name], list) else [ask.body[name]]:
                    FIELDS[name].model_validate_json(json.dumps(item))
            return response

        yield ask


def chunk(*parts, **candidate):
    return {"candidates": [{"content": {"parts": parts}, **candidate}]}


def stream(*chunks):
    return Fault(200, "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks), {}, "text/event-stream")


def conversations():
    return {name: exchanges for name, exchanges in recordings("gemini").items() if not name.startswith("error")}


def chunks_of(exchange):
    body = exchange["response"]["body"]
    if "event-stream" in exchange["response"]["content_type"]:
        return [json.loads(line[5:]) for line in body.split("\n") if line.startswith("data:")]
    return json.loads(body) if body.startswith("[") else [json.loads(body)]


async def test_recordings_are_read_and_their_signed_parts_go_back_untouched(fake, ask):
    for name, exchanges in conversations().items():
        for exchange in exchanges:
            fake.queue(as_reply(exchange))
            response, chunks = await ask(), chunks_of(exchange)
            parts = [part for chunk in chunks for part in chunk["candidates"][0].get("content", {}).get("parts", [])]
            calls = [part["functionCall"] for part in parts if "functionCall" in part]
            assert response.text == "".join(part.get("text", "") for part in parts if not part.get("thought")), name
            assert (response.reasoning or "") == "".join(part["text"] for part in parts if part.get("thought"))
            assert [(call.name, call.arguments) for call in response.tool_calls] == [
                (call["name"], call["args"]) for call in calls
            ]
            assert len({call.id for call in response.tool_calls}) == len(calls)
            last = chunks[-1]
            meanings = {"STOP": "tool_calls" if calls else "stop", "MAX_TOKENS": "length", "SAFETY": "content_filter"}
            assert response.finish_reason.reason == meanings[last["candidates"][0]["finishReason"]]
            assert (response.id, response.model) == (last["responseId"], last["modelVersion"])
            used = last["usageMetadata"]
            prompt, cached = used["promptTokenCount"], used.get("cachedContentTokenCount", 0)
            assert response.usage == Usage(
                prompt, used["totalTokenCount"] - prompt, used.get("thoughtsTokenCount", 0), cached
            )

            dripped = await feed_bytewise(GeminiAdapter(KEY), exchange)
            assert (dripped.text, dripped.usage, len(dripped.tool_calls)) == (response.text, response.usage, len(calls))

            await ask(HELLO, response.message, HELLO)
            for call, read in zip(calls, response.tool_calls, strict=True):
                call.setdefault("id", read.id)
            sent = [part for turn in ask.body["contents"] for part in turn["parts"]]
            assert [part for part in sent if "thoughtSignature" in part] == [
                part for part in parts if "thoughtSignature" in part
            ]


def gist(turn):
    """Less the ids, spellings and repeated signatures that the recording's client chose."""
    parts = [part for part in turn["parts"] if part != {"text": ""}]
    signature = base64.urlsafe_b64decode(parts[0].get("thoughtSignature", ""))
    bodies = [next(body for name, body in part.items() if name.startswith("function")) for part in parts]
    return turn["role"], signature, [(body["name"], body.get("args")) for body in bodies]


async def test_later_turns_carry_what_the_recorded_ones_carried(fake, ask):
    compared = 0
    for name, exchanges in conversations().items():
        history = [HELLO]
        for exchange in exchanges:
            fake.queue(as_reply(exchange))
            response = await ask(*history)
            if len(history) > 1:
                compared += 1
                recorded = exchange["request"]["body"]["contents"]
                assert list(map(gist, ask.body["contents"][1:])) == list(map(gist, recorded[1:])), name
            if response.tool_calls:
                history += [response.message, *(Message.tool_result(call.id, "ok") for call in response.tool_calls)]
    assert compared >= 10


@pytest.mark.parametrize("streamed", [True, False])
def test_the_sdk_accepts_the_fake(fake, streamed):
    fake.queue(FULL)
    with genai.Client(api_key=KEY, http_options={"base_url": fake.url}) as sdk:
        fields = {"model": "gemini-3.8-flash", "contents": "Hi", "config": {"max_output_tokens": 9}}
        chunks = (
            list(sdk.models.generate_content_stream(**fields)) if streamed else [sdk.models.generate_content(**fields)]
        )
    parts = [part for chunk in chunks for part in chunk.parts]
    assert "".join(part.text or "" for part in parts) == FULL.thinking + FULL.text
    assert [(part.function_call.name, part.function_call.args) for part in parts if part.function_call] == FULL.calls
    used, seen = chunks[-1].usage_metadata, fake.requests[0]
    assert (used.prompt_token_count, used.cached_content_token_count, used.total_token_count) == (100, 60, 120)
    assert (seen.model, seen.prompt, seen.max_tokens, seen.streamed) == ("gemini-3.8-flash", "Hi", 9, streamed)


async def test_runs_of_text_and_thought_stream_as_one_part_each(fake, ask):
    fake.queue(FULL)
    events = []
    response = await ask(Message.system("Be brief."), HELLO, watch=events.append)
    assert [event.type for event in events] == [
        "stream_start",
        *("reasoning_start", "reasoning_delta", "reasoning_end"),
        *("text_start", "text_delta", "text_delta", "text_end"),
        *("tool_call_start", "tool_call_end") * 2,
        "finish",
    ]
    assert response.usage == Usage(100, 20, cache_read_tokens=60)
    seen = fake.requests[0]
    assert seen.path == "/v1beta/models/gemini-3.8-flash:streamGenerateContent?alt=sse"
    assert (seen.headers["x-goog-api-key"], seen.system, seen.prompts) == (KEY, "Be brief.", ["Hello"])


@pytest.mark.parametrize(
    ("model", "effort", "limit", "max_tokens", "thinking"),
    [
        ("gemini-2.0-flash", "high", 10**6, 8192, None),
        ("gemini-2.5-flash", "none", None, None, {"includeThoughts": False, "thinkingBudget": 0}),
        ("gemini-2.5-flash", "low", 100, 100, {"thinkingBudget": 0}),
        ("gemini-2.5-pro", "high", 4000, 4000, {"includeThoughts": True, "thinkingBudget": 3000}),
        ("gemini-3.5-flash-lite", "none", 9, 9, {"includeThoughts": True, "thinkingLevel": "MINIMAL"}),
        ("gemini-3.8-flash", "minimal", 10**6, 65_536, {"includeThoughts": True, "thinkingLevel": "LOW"}),
        ("gemini-4-neon", "max", 9, 9, {"includeThoughts": True, "thinkingLevel": "XHIGH"}),
        ("gemini-9", "max", 9, 9, {"includeThoughts": True, "thinkingLevel": "HIGH"}),
        ("gemini-9", None, None, None, {"includeThoughts": True}),
    ],
)
async def test_reasoning_and_length_follow_the_family(ask, model, effort, limit, max_tokens, thinking):
    await ask(model=model, reasoning_effort=effort, max_tokens=limit)
    config = ask.body["generationConfig"]
    assert (config.get("maxOutputTokens"), config.get("thinkingConfig")) == (max_tokens, thinking)


async def test_a_budget_in_the_options_replaces_the_level(ask):
    config = {"thinkingConfig": {"thinkingBudget": 64}}
    await ask(reasoning_effort="high", provider_options={"gemini": {"generationConfig": config}})
    assert ask.body["generationConfig"] == config


async def test_sampling_goes_only_to_models_that_heed_it(ask):
    await ask(model="gemini-3.1-pro-preview", temperature=0, top_p=0.5, stop_sequences=["END"])
    assert [ask.body["generationConfig"][name] for name in ("temperature", "topP", "stopSequences")] == [
        0,
        0.5,
        ["END"],
    ]
    assert (await ask(temperature=0)).warnings
    assert "temperature" not in ask.body["generationConfig"]


async def test_tool_choice(ask):
    for choice, sent in [
        (ToolChoice("none"), {"mode": "NONE"}),
        (ToolChoice("required"), {"mode": "ANY"}),
        (ToolChoice("named", "read"), {"mode": "ANY", "allowedFunctionNames": ["read"]}),
    ]:
        await ask(tools=[READ], tool_choice=choice)
        assert ask.body["toolConfig"] == {"functionCallingConfig": sent}
    assert ask.body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"] == READ.parameters


async def test_a_schema_loses_the_keywords_that_gemini_lacks(ask):
    schema = {"$schema": "x", "type": "object", "properties": {"const": {"anyOf": [{"const": 1}]}}}
    await ask(response_format=ResponseFormat("json_schema", schema))
    config = ask.body["generationConfig"]
    assert config["responseMimeType"] == "application/json"
    assert config["responseJsonSchema"] == {"type": "object", "properties": {"const": {"anyOf": [{"enum": [1]}]}}}


async def test_media_in_prompts_and_results(ask):
    inline = {"inlineData": {"mimeType": "image/png", "data": "cG5n"}}
    result = Message(Role.TOOL, [ToolResult("a", "Shown.", images=[Image(b"png")], name="read")])
    await ask(Message.user(Image(b"png"), Audio(b"wav"), Document(url="https://example.com/a.pdf")), result)
    prompt, answer = (turn["parts"] for turn in ask.body["contents"])
    assert prompt == [
        inline,
        {"inlineData": {"mimeType": "audio/wav", "data": "d2F2"}},
        {"fileData": {"mimeType": "application/pdf", "fileUri": "https://example.com/a.pdf"}},
    ]
    assert answer[0]["functionResponse"]["parts"] == [inline]
    with pytest.raises(errors.UnsupportedContentError):
        await ask(result, model="gemini-2.5-pro")
    with pytest.raises(errors.UnsupportedContentError):
        await ask(Message(Role.TOOL, [ToolResult("a", "", images=[Image(url="https://example.com/a")], name="read")]))


async def test_images_and_unknown_parts_in_a_reply_go_back_untouched(fake, ask):
    image = {"inlineData": {"mimeType": "image/png", "data": "cG5n"}, "thoughtSignature": "c2ln"}
    code = {"executableCode": {"language": "PYTHON", "code": "1"}}
    fake.queue(stream(chunk(code), chunk(image, finishReason="STOP")))
    response = await ask()
    assert response.message.content[1].data == b"png"
    await ask(HELLO, response.message, HELLO)
    assert ask.body["contents"][1]["parts"] == [code, image]


async def test_another_providers_history_is_made_acceptable(ask):
    parts = [
        Thinking("Hm.", native={"signature": "x"}),
        ToolCall("a", "read", native={"id": "x"}),
        ToolCall("b", "list"),
    ]
    results = Message.tool_result("a", "ok"), Message.tool_result("b", "no", is_error=True)
    await ask(HELLO, Message(Role.ASSISTANT, parts, "other"), *results)
    assert [turn["parts"] for turn in ask.body["contents"][1:]] == [
        [
            {
                "functionCall": {"id": "a", "name": "read", "args": {}},
                "thoughtSignature": "skip_thought_signature_validator",
            },
            {"functionCall": {"id": "b", "name": "list", "args": {}}},
        ],
        [
            {"functionResponse": {"id": "a", "name": "read", "response": {"output": "ok"}}},
            {"functionResponse": {"id": "b", "name": "list", "response": {"error": "no"}}},
        ],
    ]
    with pytest.raises(errors.ConfigurationError, match="follows no call"):
        await ask(HELLO, Message.tool_result("c", "ok"))


async def test_a_paused_reply_goes_on_by_its_token(fake, ask):
    fake.queue(stream(chunk({"text": "One"}, finishReason="CONTINUATION", continuationToken="dG9r")), "Two")
    paused = await ask()
    assert paused.finish_reason.reason == "paused"
    rest = await ask(HELLO, paused.message)
    assert (ask.body["continuationToken"], len(ask.body["contents"])) == ("dG9r", 1)
    await ask(HELLO, paused.message, rest.message, HELLO)
    assert ask.body["contents"][1]["parts"] == [{"text": "One"}, {"text": "Two"}]
    assert "continuationToken" not in ask.body


async def test_finish_reasons(fake, ask):
    for reply, meaning in [
        (stream({"promptFeedback": {"blockReason": "OTHER"}}), "content_filter"),
        (stream(chunk(finishReason="PROHIBITED_CONTENT")), "content_filter"),
        (stream(chunk(finishReason="NEW")), "other"),
        (Reply(calls=[("read", '{"path')]), "error"),
        (Reply("Cut", stop="length"), "length"),
        (Reply(stop="refusal"), "content_filter"),
    ]:
        fake.queue(reply)
        assert (await ask()).finish_reason.reason == meaning


async def test_a_reply_that_fails_or_stops_short_is_an_error(fake, ask):
    overloaded = {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Overloaded"}}
    for reply, kind in [
        (stream(chunk({"text": "So"}), overloaded), errors.ServerError),
        (Fault(200, json.dumps([chunk({"text": "So"}), overloaded])), errors.ServerError),
        (Reply("Half", broken=True), errors.StreamError),
        (Fault(200, "<html>"), errors.StreamError),
    ]:
        fake.queue(reply)
        with pytest.raises(kind):
            await ask()
