"""The Responses adapter, judged by real recordings and by OpenAI's own SDK."""

import json

import msgspec
import openai
import pytest
from openai.types.responses import Response as SdkResponse
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from attractor.llm.adapters.openai import OpenAIAdapter
from attractor.llm.calls import Request, ResponseFormat, ToolChoice, ToolDefinition, Usage
from attractor.llm.client import Client
from attractor.llm.errors import ProviderError, StreamError, UnsupportedContentError
from attractor.llm.messages import Audio, Document, Image, Message, Role, Text, Thinking, ToolCall, ToolResult
from tests.support.fake import KEY, Fault, Reply
from tests.support.openai_wire import fits
from tests.support.recordings import as_reply, feed_bytewise, recordings

HELLO = Message.user("Hello")
LOOK = ToolDefinition("look", "Looks.", {"type": "object", "properties": {"at": {"type": "string"}}})
BUSY = Reply("Looking at both of them.", [("look", {"at": "é" * 20}), ("look", {})], "Let me think it over.")


@pytest.fixture
def adapter(fake):
    return OpenAIAdapter(KEY, f"{fake.url}/v1")


@pytest.fixture
async def ask(adapter, fake):
    """Every request that it sends is also held to the SDK's type."""
    async with Client({"openai": adapter}) as client:

        async def ask(*messages, model="gpt-6.2-sol", watch=None, **settings):
            response = await client.complete(Request(model, messages or [HELLO], **settings), watch)
            assert fits(fake.requests[-1].body, ResponseCreateParamsStreaming)
            return response

        yield ask


def stream_of(*events):
    return Fault(200, "".join(f"data: {json.dumps(event)}\n\n" for event in events), content_type="text/event-stream")


def sound_recordings():
    return {name: exchanges for name, exchanges in recordings("openai").items() if not name.startswith("error")}


def recorded_response(exchange):
    """The final response, with each item as the stream completed it."""
    body = as_reply(exchange).body
    events = [json.loads(line[5:]) for line in body.splitlines() if line.startswith("data:")]
    if not events:
        return json.loads(body)
    return events[-1]["response"] | {"output": [e["item"] for e in events if e["type"] == "response.output_item.done"]}


async def test_every_recording_reads_as_the_sdk_reads_it(ask, adapter, fake):
    for name, exchanges in sound_recordings().items():
        for exchange in exchanges:
            fake.queue(as_reply(exchange))
            events = []
            response, theirs = await ask(watch=events.append), SdkResponse.construct(**recorded_response(exchange))
            assert (response.id, response.model, response.text) == (theirs.id, theirs.model, theirs.output_text), name
            assert "".join(event.delta for event in events if event.type == "text_delta") == response.text
            calls = [item for item in theirs.output if item.type.endswith("_call")]
            assert [call.id for call in response.tool_calls] == [call.call_id for call in calls], name
            for ours, call in zip(response.tool_calls, calls, strict=True):
                if call.type == "function_call":
                    assert (ours.name, ours.arguments) == (call.name, json.loads(call.arguments)), name
            summaries = [part.text for item in theirs.output if item.type == "reasoning" for part in item.summary]
            assert (response.reasoning or "") == "\n\n".join(summaries), name
            assert response.finish_reason.reason == ("tool_calls" if calls else "stop"), name
            used, cache = theirs.usage, theirs.usage.input_tokens_details
            counts = (used.output_tokens_details.reasoning_tokens, cache.cached_tokens, cache.cache_write_tokens or 0)
            assert response.usage == Usage(used.input_tokens, used.output_tokens, *counts), name
            assert await feed_bytewise(adapter, exchange) == response, name


@pytest.mark.parametrize(
    "name", ["image-tool-result", "parallel-tools-store-false", "phase-tool", "phase-tool-stream", "reasoning-tool"]
)
async def test_the_second_turn_carries_what_the_recorded_one_did(ask, fake, name):
    first, second = recordings("openai")[name]
    _, *recorded = second["request"]["body"]["input"]
    fake.queue(as_reply(first))
    reloaded = msgspec.json.decode(msgspec.json.encode((await ask()).message), type=Message)
    results = [
        ToolResult(item["call_id"], output)
        if isinstance(output := item["output"], str)
        else ToolResult(item["call_id"], "", images=[Image(url=output[0]["image_url"])])
        for item in recorded
        if item["type"] == "function_call_output"
    ]
    await ask(HELLO, reloaded, Message(Role.TOOL, results))
    for ours, theirs in zip(fake.requests[-1].body["input"][1:], recorded, strict=True):
        if theirs["type"] == "message":  # One recorder straightened the quotation marks of its requests.
            assert ours["content"][0]["text"] == reloaded.text
            theirs = theirs | {"content": ours["content"]}
        assert {field: ours[field] for field in theirs} == theirs


@pytest.mark.parametrize("name", ["apply-patch", "apply-patch-stream"])
async def test_the_built_in_patch_tool_is_an_ordinary_call_that_is_answered_in_kind(ask, fake, name):
    (exchange,) = recordings("openai")[name]
    (item,) = recorded_response(exchange)["output"]
    fake.queue(as_reply(exchange))
    tools = [LOOK, ToolDefinition("apply_patch", "Patches.", {"type": "object"})]
    response = await ask(tools=tools, provider_options={"openai": {"builtin_apply_patch": True}})
    assert fake.requests[-1].body["tools"][1] == {"type": "apply_patch"}
    patch = f"*** Begin Patch\n*** Add File: shopping-checklist.md\n{item['operation']['diff']}*** End Patch"
    assert [(call.name, call.arguments) for call in response.tool_calls] == [("apply_patch", {"patch": patch})]
    await ask(HELLO, response.message, Message.tool_result(item["call_id"], "No room.", is_error=True))
    answer = {"type": "apply_patch_call_output", "call_id": item["call_id"], "status": "failed", "output": "No room."}
    assert fake.requests[-1].body["input"][1:] == [item, answer]


async def test_a_full_request_is_of_the_sdks_type(ask, fake):
    media = [Image(b"png"), Image(url="https://example.com/a.jpg"), Document(b"pdf"), Document(url="https://a.test/b")]
    response = await ask(
        Message.system("Be brief."),
        Message.user("See:", *media),
        Message(Role.ASSISTANT, [Text("Yes."), ToolCall("c1", "look")]),
        Message(Role.TOOL, [ToolResult("c1", "A rose.", images=media[:1])]),
        tools=[LOOK],
        tool_choice=ToolChoice("named", "look"),
        response_format=ResponseFormat("json"),
        stop_sequences=["END"],
        max_tokens=10**6,
    )
    seen = fake.requests[-1]
    assert (seen.path, seen.headers["authorization"]) == ("/v1/responses", f"Bearer {KEY}")
    assert (seen.turn, seen.prompts, seen.results, seen.max_tokens) == (1, ["See:"], ["A rose."], 128_000)
    assert "JSON" in seen.system
    assert seen.system.endswith("Be brief.")
    assert seen.body["store"] is False
    assert seen.body["tool_choice"] == {"type": "function", "name": "look"}
    assert seen.body["input"][-1]["output"][1]["image_url"] == "data:image/png;base64,cG5n"
    assert "stop sequences" in response.warnings[0]
    assert not fits(seen.body | {"stop": ["END"]}, ResponseCreateParamsStreaming)
    assert not fits(seen.body | {"input": [{"type": "function_call"}]}, ResponseCreateParamsStreaming)


async def test_audio_is_refused_before_anything_is_sent(ask, fake):
    with pytest.raises(UnsupportedContentError, match="audio"):
        await ask(Message.user(Audio(b"wav")))
    assert not fake.requests


@pytest.mark.parametrize(
    ("model", "wanted", "effort", "temperature"),
    [
        ("gpt-6.3-astra", "none", "low", None),
        ("gpt-6.2-sol", "max", "max", None),
        ("gpt-6-luna", "none", "none", 0.5),
        ("gpt-6-luna", None, None, None),
        ("gpt-5.2", None, None, 0.5),
        ("gpt-5.2", "minimal", "low", None),
        ("gpt-5-mini", "none", "minimal", None),
        ("o3", "max", "high", None),
        ("gpt-4o", "high", None, 0.5),
        ("unheard-of", "high", "high", 0.5),
    ],
)
async def test_effort_and_sampling_follow_the_family(ask, fake, model, wanted, effort, temperature):
    response = await ask(model=model, reasoning_effort=wanted, temperature=0.5, max_tokens=50)
    body = fake.requests[-1].body
    assert (body.get("reasoning", {}).get("effort"), body.get("temperature")) == (effort, temperature)
    assert body["max_output_tokens"] == 50
    assert len(response.warnings) == (effort != wanted) + (temperature is None)


async def test_a_strict_schema_is_closed_all_the_way_down(ask, fake):
    pet = {"type": "object", "properties": {"default": {"type": "string", "minLength": 1, "default": "Rex"}}}
    pets = {"type": "array", "items": {"oneOf": [{"$ref": "#/$defs/Pet", "description": "A pet."}, {"type": "null"}]}}
    schema = {"$ref": "#/$defs/Home", "$defs": {"Home": {"type": "object", "properties": {"pets": pets}}, "Pet": pet}}
    await ask(response_format=ResponseFormat("json_schema", schema, strict=True))
    sent = fake.requests[-1].body["text"]["format"]
    assert (sent["strict"], sent["schema"]["required"]) == (True, ["pets"])
    assert sent["schema"]["properties"]["pets"]["items"] == {"anyOf": [{"$ref": "#/$defs/Pet"}, {"type": "null"}]}
    closed = {"properties": {"default": {"type": "string"}}, "required": ["default"], "additionalProperties": False}
    assert sent["schema"]["$defs"]["Pet"] == pet | closed
    assert "required" not in pet


@pytest.mark.parametrize("inner", [{"type": "object", "additionalProperties": {"type": "number"}}, {}, True])
async def test_a_schema_that_cannot_be_strict_is_sent_unchanged_with_a_warning(ask, fake, inner):
    schema = {"type": "object", "properties": {"scores": inner}}
    response = await ask(response_format=ResponseFormat("json_schema", schema, strict=True))
    sent = fake.requests[-1].body["text"]["format"]
    assert (sent["strict"], sent["schema"]) == (False, schema)
    assert "not strict" in response.warnings[0]


async def test_reasoning_is_never_sent_as_an_orphan(ask, fake):
    fake.queue(Reply(thinking="Cut short.", stop="length"), BUSY)
    cut, whole = (await ask()).message, (await ask()).message
    await ask(HELLO, cut, HELLO)
    assert [item["role"] for item in fake.requests[-1].body["input"]] == ["user", "user"]
    unreadable = Message(Role.ASSISTANT, [Thinking("", native={"id": "rs_1"}), *whole.content[1:]], "openai")
    edited = Message(Role.ASSISTANT, [whole.content[0], Text("Edited."), *whole.content[2:]], "openai")
    for message in (unreadable, edited, Message(Role.ASSISTANT, whole.content, "another")):
        await ask(HELLO, message)
        items = fake.requests[-1].body["input"][1:]
        assert [item.get("type") for item in items] == [None, "function_call", "function_call"]
        assert not any("id" in item for item in items)


@pytest.mark.parametrize(("stop", "reason"), [("length", "length"), ("refusal", "content_filter")])
async def test_a_reply_that_falls_short_says_why(ask, fake, stop, reason):
    fake.queue(Reply("I cannot.", stop=stop, cached_tokens=60))
    response = await ask()
    assert (response.text, response.finish_reason.reason) == ("I cannot.", reason)
    assert response.usage == Usage(100, 20, cache_read_tokens=60)


async def test_arguments_that_are_not_json_are_kept_as_written(ask, fake):
    fake.queue(Reply(calls=[("look", '{"at": "ro')], stop="length"))
    assert (await ask()).tool_calls[0].raw_arguments == '{"at": "ro'


async def test_a_stream_that_ends_early_is_an_error(ask, fake):
    fake.queue(Reply("Half", broken=True))
    with pytest.raises(StreamError, match="ended early"):
        await ask()


FAILED = {"status": "failed", "error": {"code": "server_error", "message": "It fell over."}}


@pytest.mark.parametrize(
    "reply",
    [
        stream_of({"type": "error", **FAILED["error"]}),
        stream_of({"type": "response.failed", "response": FAILED}),
        stream_of({"error": FAILED["error"]}),
        Fault(200, FAILED),
    ],
)
async def test_an_error_with_status_200_is_raised(ask, fake, reply):
    fake.queue(reply)
    with pytest.raises(ProviderError, match="It fell over"):
        await ask()


async def test_items_may_be_named_by_id_alone(ask, fake):
    item = {"type": "function_call", "call_id": "fc_1", "name": "look", "arguments": ""}
    fake.queue(
        stream_of(
            {"type": "response.output_item.added", "item": item},
            {"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": '{"at": "x"}'},
            {"type": "response.output_item.done", "item": item | {"arguments": '{"at": "x"}'}},
            {"type": "response.completed", "response": {"id": "resp_1"}},
        )
    )
    assert [call.arguments for call in (await ask()).tool_calls] == [{"at": "x"}]


def test_the_sdk_accepts_the_fakes_replies(fake):
    with openai.OpenAI(api_key=KEY, base_url=f"{fake.url}/v1", _strict_response_validation=True) as sdk:
        fake.queue(BUSY, BUSY, Reply("No.", stop="refusal"), Reply("Cut", stop="length"))
        with sdk.responses.stream(model="gpt-6.2-sol", input="Hello") as stream:
            streamed = stream.get_final_response()
        for response in (streamed, sdk.responses.create(model="gpt-6.2-sol", input="Hello")):
            assert (response.output_text, response.output[0].summary[0].text) == (BUSY.text, BUSY.thinking)
            assert [(call.name, json.loads(call.arguments)) for call in response.output[2:]] == BUSY.calls
        for status in ("completed", "incomplete"):
            *_, last = sdk.responses.create(model="gpt-6.2-sol", input="Hello", stream=True)
            assert last.response.status == status
