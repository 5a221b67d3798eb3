"""The Anthropic adapter, judged by real recordings and by Anthropic's own SDK."""

import base64
import json
from collections.abc import Iterator
from functools import cache

import anthropic
import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from pydantic import TypeAdapter

from attractor.llm import errors
from attractor.llm.adapters.anthropic import AnthropicAdapter
from attractor.llm.calls import Request, ResponseFormat, ToolChoice, ToolDefinition, Usage
from attractor.llm.client import Client
from attractor.llm.messages import Audio, Document, Image, Message, Role, Text, Thinking, ToolCall, ToolResult
from tests.support.fake import KEY, Fault, Reply
from tests.support.recordings import as_reply, feed_bytewise, recordings

HELLO = Message.user("Hello")
READ = ToolDefinition("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
FULL = Reply("Some text, in several pieces.", [("read", {"path": "a"}), ("read", {})], "Hm.", cached_tokens=60)
ADAPTIVE = {"type": "adaptive", "display": "summarized"}
BOUND = ADAPTIVE | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}


@cache
def request_type():
    return TypeAdapter(MessageCreateParamsStreaming)


def spelled_out(value):
    """Pydantic checks an iterable's members only as they are taken."""
    if isinstance(value, anthropic.BaseModel):
        return value.to_dict()
    if isinstance(value, dict):
        return {name: spelled_out(member) for name, member in value.items()}
    return [spelled_out(member) for member in value] if isinstance(value, list | Iterator) else value


@pytest.fixture
async def ask(fake):
    """Whatever a test sends must fit the SDK's request type, which has dropped the sampling fields."""
    async with Client({"anthropic": AnthropicAdapter(KEY, fake.url)}) as client:

        async def ask(*messages, model="claude-sonnet-5-6", **fields):
            response = await client.complete(Request(model, messages or [HELLO], **fields))
            ask.body, ask.headers = fake.requests[-1].body, fake.requests[-1].headers
            typed = {name: value for name, value in ask.body.items() if name not in ("temperature", "top_p")}
            assert spelled_out(request_type().validate_python(typed)) == typed
            return response

        yield ask


def stream(*blocks, stop="end_turn", then=()):
    """Each block is its start and then its deltas."""
    events = [{"type": "message_start", "message": {"id": "m", "content": [], "usage": {"input_tokens": 1}}}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events += then or [{"type": "message_delta", "delta": {"stop_reason": stop}}]
    return Fault(200, "".join(f"data: {json.dumps(event)}\n\n" for event in events), {}, "text/event-stream")


def conversations():
    return {name: exchanges for name, exchanges in recordings("anthropic").items() if not name.startswith("error")}


@pytest.fixture
def sdk(fake):
    with anthropic.Anthropic(api_key=KEY, base_url=fake.url, max_retries=0) as client:

        def read(streamed):
            fields = {"model": "claude-sonnet-5-6", "max_tokens": 99, "messages": [{"role": "user", "content": "Hi"}]}
            if not streamed:
                return client.messages.create(**fields)
            with client.messages.stream(**fields) as events:
                return events.get_final_message()

        yield read


async def test_recordings_are_read_and_sent_back_as_the_sdk_reads_them(fake, ask, sdk):
    for name, exchanges in conversations().items():
        for exchange in exchanges:
            fake.queue(as_reply(exchange), as_reply(exchange))
            theirs, ours = sdk("event-stream" in exchange["response"]["content_type"]), await ask()
            used = theirs.usage
            read, written = used.cache_read_input_tokens, used.cache_creation_input_tokens
            thought = used.output_tokens_details.thinking_tokens if used.output_tokens_details else 0
            assert ours.usage == Usage(used.input_tokens + read + written, used.output_tokens, thought, read, written)
            assert (ours.id, ours.model, ours.finish_reason.raw) == (theirs.id, theirs.model, theirs.stop_reason)
            assert ours.text == "".join(block.text for block in theirs.content if block.type == "text")
            assert [(call.id, call.name, call.arguments) for call in ours.tool_calls] == [
                (block.id, block.name, block.input) for block in theirs.content if block.type == "tool_use"
            ]
            dripped = await feed_bytewise(AnthropicAdapter(KEY), exchange)
            assert (dripped.message, dripped.usage) == (ours.message, ours.usage), name

            await ask(HELLO, ours.message, HELLO)
            sent = ask.body["messages"][1]["content"]
            assert [{key: value for key, value in block.items() if value is not None} for block in sent] == [
                block.to_dict(exclude_none=True) for block in theirs.content
            ], name


def as_result(block):
    content = [{"text": block["content"]}] if isinstance(block["content"], str) else block["content"]
    images = [Image(url=part["source"]["url"]) for part in content if "source" in part]
    return ToolResult(block["tool_use_id"], "".join(part.get("text", "") for part in content), images=images)


def gist(blocks):
    """Less what the recording's client added or left out of its own accord."""
    return [
        as_result(block) if block["type"] == "tool_result" else {k: v for k, v in block.items() if k != "caller"}
        for block in blocks
        if block.get("text") != " "
    ]


async def test_a_second_turn_carries_what_the_recorded_one_carried(fake, ask):
    pairs = {name: exchanges for name, exchanges in conversations().items() if len(exchanges) == 2}
    assert len(pairs) >= 8
    for name, (first, second) in pairs.items():
        fake.queue(as_reply(first))
        _, said, answered = (turn["content"] for turn in second["request"]["body"]["messages"])
        answer = [Text(block["text"]) if block["type"] == "text" else as_result(block) for block in answered]
        await ask(HELLO, (await ask()).message, Message.user(*answer))
        assert [gist(turn["content"]) for turn in ask.body["messages"][1:]] == [gist(said), gist(answered)], name


@pytest.mark.parametrize("streamed", [True, False])
def test_the_sdk_accepts_the_fake(fake, sdk, streamed):
    fake.queue(FULL, Reply("Cut", stop="length"))
    message = anthropic.types.Message.model_validate(sdk(streamed).to_dict())
    thinking, text, first, second = message.content
    assert (thinking.thinking, text.text, first.input, second.input) == ("Hm.", FULL.text, {"path": "a"}, {})
    usage = message.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (40, 60, 20)
    assert (message.stop_reason, sdk(streamed).stop_reason) == ("tool_use", "max_tokens")


@pytest.mark.parametrize(
    ("model", "effort", "limit", "max_tokens", "thinking", "sent_effort"),
    [
        ("claude-haiku-4-5", None, None, 32_000, None, None),
        ("claude-haiku-4-5", "high", 10**6, 64_000, {"type": "enabled", "budget_tokens": 16_384}, None),
        ("claude-haiku-4-5", "high", 4000, 4000, {"type": "enabled", "budget_tokens": 3000}, None),
        ("claude-haiku-4-5", "high", 1025, 1025, {"type": "enabled", "budget_tokens": 1024}, None),
        ("claude-haiku-4-5", "high", 1024, 1024, None, None),
        ("claude-opus-4-5-20251101", "max", None, 32_000, {"type": "enabled", "budget_tokens": 16_384}, "high"),
        ("claude-opus-4-6", "xhigh", 10**6, 128_000, ADAPTIVE, "max"),
        ("claude-opus-4-8", None, 9, 9, None, None),
        ("claude-opus-5", "none", 9, 9, {"type": "disabled"}, None),
        ("claude-sonnet-5-5", "none", 9, 9, {"type": "between_tools"}, None),
        ("claude-haiku-5-5", None, 9, 9, BOUND, None),
        ("claude-opus-5-6", "none", 9, 9, BOUND, "low"),
        ("claude-opus-9", "xhigh", 9, 9, BOUND, "xhigh"),
        ("qwen3", None, 10**6, 10**6, None, None),
    ],
)
async def test_reasoning_and_length_follow_the_family(ask, model, effort, limit, max_tokens, thinking, sent_effort):
    await ask(model=model, reasoning_effort=effort, max_tokens=limit)
    assert (ask.body["max_tokens"], ask.body.get("thinking")) == (max_tokens, thinking)
    assert ask.body.get("output_config", {}).get("effort") == sent_effort
    assert ("thinking-binding" in ask.headers.get("anthropic-beta", "")) == (thinking == BOUND)


@pytest.mark.parametrize(
    ("model", "effort", "sent"),
    [
        ("claude-opus-4-6", None, {"temperature"}),
        ("claude-opus-4-6", "low", set()),
        ("claude-opus-5-6", None, set()),
        ("qwen3", None, {"temperature", "top_p"}),
    ],
)
async def test_sampling_that_would_be_refused_is_left_out_with_a_warning(ask, model, effort, sent):
    response = await ask(model=model, reasoning_effort=effort, temperature=0, top_p=0.5, stop_sequences=["END"])
    assert ask.body.keys() & {"temperature", "top_p"} == sent
    assert (bool(response.warnings), ask.body["stop_sequences"]) == (len(sent) < 2, ["END"])


async def test_tool_choice(ask):
    for choice, sent in [
        (ToolChoice("none"), {"type": "none"}),
        (ToolChoice("required"), {"type": "any"}),
        (ToolChoice("named", "read"), {"type": "tool", "name": "read"}),
    ]:
        await ask(model="claude-opus-5", tools=[READ], tool_choice=choice)
        assert (ask.body["tool_choice"], ask.body["tools"][0]["input_schema"]) == (sent, READ.parameters)
    with pytest.raises(errors.UnsupportedToolChoiceError):
        await ask(tools=[READ], tool_choice=ToolChoice("required"))


async def test_a_schema_is_narrowed_to_what_anthropic_enforces(ask):
    pet = {"type": "object", "properties": {"format": {"type": "integer", "minimum": 1}}}
    schema = {"type": "array", "items": {"oneOf": [{"$ref": "#/definitions/Pet"}]}, "definitions": {"Pet": pet}}
    await ask(response_format=ResponseFormat("json_schema", schema))
    age = {"type": "integer", "description": '{"minimum":1}'}
    assert ask.body["output_config"]["format"]["schema"] == {
        "type": "array",
        "items": {"anyOf": [{"$ref": "#/$defs/Pet"}]},
        "$defs": {"Pet": {"type": "object", "properties": {"format": age}, "additionalProperties": False}},
    }


@pytest.mark.parametrize(
    "wanted",
    [
        ResponseFormat("json"),
        ResponseFormat("json_schema", {"type": "object", "additionalProperties": {"type": "integer"}}),
        ResponseFormat(
            "json_schema", {"$ref": "#/$defs/A", "$defs": {"A": {"type": "array", "items": {"$ref": "#/$defs/A"}}}}
        ),
    ],
)
async def test_json_that_cannot_be_enforced_is_asked_for(fake, ask, wanted):
    response = await ask(response_format=wanted)
    assert "output_config" not in ask.body
    assert "JSON" in fake.requests[-1].system
    assert ("JSON Schema" in fake.requests[-1].system) == bool(response.warnings) == bool(wanted.json_schema)


async def test_images_and_documents(ask):
    await ask(
        Message.user(
            Image(b"png"), Image(url="https://example.com/a.gif"), Document(b"pdf"), Document(b"a,b", "text/csv")
        )
    )
    assert [(block["type"], block["source"]) for block in ask.body["messages"][0]["content"]] == [
        ("image", {"type": "base64", "media_type": "image/png", "data": base64.b64encode(b"png").decode()}),
        ("image", {"type": "url", "url": "https://example.com/a.gif"}),
        ("document", {"type": "base64", "media_type": "application/pdf", "data": base64.b64encode(b"pdf").decode()}),
        ("document", {"type": "text", "media_type": "text/plain", "data": "a,b"}),
    ]
    for part in (Audio(b"wav"), Image(b"bmp", "image/bmp"), Document(b"zip", "application/zip")):
        with pytest.raises(errors.UnsupportedContentError):
            await ask(Message.user(part))


async def test_another_providers_history_is_made_acceptable(ask):
    calls = [
        ToolCall("functions.read:0", "read", native={"thoughtSignature": "x"}),
        ToolCall("functions:read.0", "read"),
    ]
    reply = Message(Role.ASSISTANT, [Thinking("Hm.", native={"signature": "x"}), Text("\n"), *calls], "other")
    results = Message.user("Go on.", *(ToolResult(call.id, "", is_error=True) for call in calls))
    await ask(HELLO, reply, results, reply, results, Message(Role.ASSISTANT, [Thinking("Unsigned.")]), HELLO)
    blocks = [block for turn in ask.body["messages"][1:] for block in turn["content"]]
    assert [block["type"] for block in blocks] == (["tool_use"] * 2 + ["tool_result"] * 2 + ["text"]) * 2 + ["text"]
    ids = [block["id"] for block in blocks if "id" in block]
    assert len(set(ids)) == 4
    assert all(map(str.isidentifier, ids))
    assert [block["tool_use_id"] for block in blocks if block.get("content")] == ids


async def test_prompts_are_cached_unless_that_is_turned_off(ask):
    calls = [ToolCall(f"call{number}", "read") for number in range(12)]
    wide = [Message(Role.ASSISTANT, calls), Message(Role.TOOL, [ToolResult(call.id, "ok") for call in calls])]
    await ask(
        Message.system("Be brief."), HELLO, *wide, provider_options={"anthropic": {"cache_control": {"ttl": "1h"}}}
    )
    for marked in (ask.body, ask.body["system"][0], ask.body["messages"][0]["content"][0]):
        assert marked["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    await ask(tools=[READ])
    assert ask.body["cache_control"] == ask.body["tools"][0]["cache_control"] == {"type": "ephemeral"}
    await ask(Message.system("Be brief."), HELLO, *wide, provider_options={"anthropic": {"auto_cache": False}})
    assert "cache" not in json.dumps(ask.body)


async def test_options_add_betas_and_replace_the_kind_of_thinking(ask):
    await ask(provider_options={"anthropic": {"beta_headers": ["one", "two"]}})
    assert ask.headers["anthropic-beta"] == "one,two,thinking-binding-controls-2026-08-01"
    assert ask.headers["x-api-key"] == KEY
    await ask(model="claude-haiku-5-5", provider_options={"anthropic": {"thinking": {"type": "disabled"}}})
    assert (ask.body["thinking"], ask.headers.get("anthropic-beta")) == ({"type": "disabled"}, None)


async def test_streamed_citations_go_back_on_their_text(fake, ask):
    cited = {"type": "web_search_result_location", "cited_text": "x", "title": "X", "url": "https://example.com"}
    citations = [cited | {"encrypted_index": index} for index in "ab"]
    deltas = [{"type": "citations_delta", "citation": citation} for citation in citations]
    fake.queue(stream([{"type": "text", "text": "", "citations": []}, *deltas, {"type": "text_delta", "text": "So."}]))
    await ask(HELLO, (await ask()).message, HELLO)
    assert ask.body["messages"][1]["content"] == [{"type": "text", "text": "So.", "citations": citations}]


async def test_finish_reasons(fake, ask):
    meanings = {"model_context_window_exceeded": "length", "refusal": "content_filter", "pause_turn": "paused"}
    for raw, meaning in (meanings | {"new": "other", "schema_enforcement_failed": "error"}).items():
        fake.queue(stream([{"type": "tool_use", "id": "a", "name": "read", "input": {}}], stop=raw))
        response = await ask()
        assert (response.finish_reason.reason, response.finish_reason.raw) == (meaning, raw)
        assert bool(response.tool_calls) == (meaning != "error")


async def test_arguments_that_are_not_json_are_kept_apart(fake, ask):
    fake.queue(Reply(calls=[("read", '{"path": "a')], stop="length"))
    assert (await ask()).tool_calls[0].raw_arguments == '{"path": "a'


async def test_a_reply_that_fails_or_stops_short_is_an_error(fake, ask):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    for reply, kind in [
        (stream([{"type": "text", "text": "So"}], then=[overloaded]), errors.ServerError),
        (Fault(200, overloaded), errors.ServerError),
        (Reply("Half", broken=True), errors.StreamError),
        (Fault(200, {}), errors.StreamError),
        (Fault(200, "<html>"), errors.StreamError),
    ]:
        fake.queue(reply)
        with pytest.raises(kind):
            await ask()
