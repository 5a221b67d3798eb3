"""The chat completions adapter, judged by real recordings and by OpenAI's own SDK."""

import json

import msgspec
import openai
import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from attractor.llm.adapters.compat import OpenAICompatibleAdapter
from attractor.llm.calls import Request, ResponseFormat, ToolChoice, ToolDefinition, Usage
from attractor.llm.client import Client
from attractor.llm.errors import ProviderError, StreamError, UnsupportedContentError, UnsupportedToolChoiceError
from attractor.llm.messages import Audio, Document, Image, Message, Role, Text, Thinking, ToolCall, ToolResult
from tests.support.fake import KEY, Fault, Reply
from tests.support.openai_wire import fits
from tests.support.recordings import as_reply, feed_bytewise, recordings

HELLO = Message.user("Hello")
SCHEMA = {"type": "object", "properties": {"at": {"type": "string"}}}
TOOLS = [ToolDefinition("look", "Looks.", SCHEMA), ToolDefinition("leap", "Leaps.", SCHEMA)]
BUSY = Reply("Looking at both of them.", [("look", {"at": "é" * 20}), ("look", {})], "Let me think it over.")


@pytest.fixture
def ask(fake):
    async def ask(*messages, name="local", key="", model="some-model", watch=None, **settings):
        async with Client({name: OpenAICompatibleAdapter(key, f"{fake.url}/v1", name=name)}) as client:
            return await client.complete(Request(model, messages or [HELLO], **settings), watch)

    return ask


def stream_of(*deltas, end="data: [DONE]\n\n"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + end
    return Fault(200, body, content_type="text/event-stream")


def chunks_of(exchange):
    body = as_reply(exchange).body
    return [json.loads(line[5:]) for line in body.splitlines() if line.startswith("data: {")] or [json.loads(body)]


def deltas_of(exchange):
    choices = [choice for chunk in chunks_of(exchange) for choice in chunk["choices"]]
    return [choice.get("delta", choice.get("message")) for choice in choices]


def joined(objects, field):
    return "".join(each.get(field) or "" for each in objects)


async def test_every_recording_reads_as_its_json_says(ask, fake):
    for name, exchanges in recordings("compat").items():
        for exchange in exchanges:
            if exchange["response"]["status"] != 200 or any("error" in chunk for chunk in chunks_of(exchange)):
                continue
            fake.queue(as_reply(exchange))
            events, chunks, deltas = [], chunks_of(exchange), deltas_of(exchange)
            response = await ask(watch=events.append)
            assert (response.id, response.model) == (chunks[0]["id"], chunks[0]["model"]), name
            streamed = "".join(event.delta for event in events if event.type == "text_delta")
            assert response.text == streamed == joined(deltas, "content"), name
            assert (response.reasoning or "") == joined(deltas, "reasoning") + joined(deltas, "reasoning_content"), name
            calls = []
            for piece in (piece for delta in deltas for piece in delta.get("tool_calls") or []):
                calls += [[]] if piece["function"].get("name") else []
                calls[-1].append(piece["function"])
            expected = [(joined(call, "name"), json.loads(joined(call, "arguments"))) for call in calls]
            assert [(call.name, call.arguments) for call in response.tool_calls] == expected, name
            assert all(call.id for call in response.tool_calls), name
            assert response.finish_reason.reason == ("tool_calls" if calls else "stop"), name
            *_, used = filter(None, (chunk.get("usage") for chunk in chunks))
            assert response.usage.input_tokens == used["prompt_tokens"], name
            assert response.usage.total_tokens == used["total_tokens"], name
            assert response.usage.cache_read_tokens == used.get("prompt_tokens_details", {}).get("cached_tokens", 0)
            if "empty-tool-id" not in name:  # The id that is made up differs each time.
                assert await feed_bytewise(OpenAICompatibleAdapter("", fake.url, name="local"), exchange) == response


async def test_reasoning_that_is_counted_only_in_the_total_is_output(ask, fake):
    fake.queue(as_reply(recordings("compat")["gemini-empty-tool-id"][0]))
    assert (await ask()).usage == Usage(35, 74, reasoning_tokens=62)


async def sent_back(ask, fake, exchange):
    fake.queue(as_reply(exchange))
    await ask(HELLO, msgspec.json.decode(msgspec.json.encode((await ask()).message), type=Message))
    return fake.requests[-1].body["messages"][1]


@pytest.mark.parametrize(
    ("name", "reasoning"),
    [
        ("deepseek-reasoning-tools", ["reasoning_content"]),
        ("ollama-cloud-tool-stream", ["reasoning"]),
        ("ollama-parallel-tools", ["reasoning"]),
        ("openai-tool-stream", []),
    ],
)
async def test_the_second_turn_carries_what_the_recorded_one_did(ask, fake, name, reasoning):
    def parsed(message):
        calls = [(call, call["function"]) for call in message["tool_calls"]]
        return [call | {"function": (each["name"], json.loads(each["arguments"]))} for call, each in calls]

    first, second, *_ = recordings("compat")[name]
    theirs = next(message for message in second["request"]["body"]["messages"] if message["role"] == "assistant")
    ours = await sent_back(ask, fake, first)
    assert parsed(ours) == parsed(theirs)
    assert ours.keys() == {"role", "content", "tool_calls", *reasoning}
    assert all(ours[field] == (theirs[field] or "") for field in ("content", *reasoning))


async def test_signatures_go_back_with_what_they_sign(ask, fake):
    (exchange,) = recordings("compat")["openrouter-reasoning-stream"]
    pieces = [piece for delta in deltas_of(exchange) for piece in delta.get("reasoning_details", [])]
    block = pieces[0] | {"text": joined(pieces, "text"), "signature": joined(pieces, "signature")}
    assert (await sent_back(ask, fake, exchange))["reasoning_details"] == [block]
    exchange = recordings("compat")["gemini-empty-tool-id"][0]
    assert (await sent_back(ask, fake, exchange))["extra_content"] == deltas_of(exchange)[0]["extra_content"]


async def test_a_full_request_is_of_the_sdks_type(ask, fake):
    await ask(
        Message.system("Be brief."),
        Message.user("See:", Image(b"png"), Audio(b"mp3", "audio/mpeg"), Document(b"pdf")),
        Message(Role.ASSISTANT, [Thinking("Hm."), ToolCall("c1", "look"), ToolCall("c2", "look")], "another"),
        Message(Role.TOOL, [ToolResult("c1", "A rose.", images=[Image(b"png")])]),
        Message.tool_result("c2", "Nothing."),
        Message(Role.DEVELOPER, [Text("Be kind.")]),
        key=KEY,
        tools=TOOLS,
        tool_choice=ToolChoice("named", "look"),
        response_format=ResponseFormat("json_schema", SCHEMA, strict=True),
        stop_sequences=["END"],
        reasoning_effort="low",
        temperature=0.5,
        max_tokens=50,
    )
    seen = fake.requests[-1]
    assert fits(seen.body, CompletionCreateParamsStreaming)
    assert (seen.path, seen.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    messages = seen.body["messages"]
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "tool", "tool", "user"]
    assert messages[-1]["content"][1]["image_url"]["url"] == "data:image/png;base64,cG5n"
    assert (seen.system, seen.results) == ("Be brief.\n\nBe kind.", ["A rose.", "Nothing."])
    settings = {"stop": ["END"], "reasoning_effort": "low", "temperature": 0.5, "max_tokens": 50}
    assert settings.items() <= seen.body.items()
    assert seen.body["tool_choice"]["function"] == {"name": "look"}
    assert seen.body["response_format"]["json_schema"]["schema"]["required"] == ["at"]


async def test_no_key_means_no_header(ask, fake):
    await ask()
    assert "authorization" not in fake.requests[-1].headers


@pytest.mark.parametrize(
    ("name", "model", "fields"),
    [
        ("openrouter", "openai/gpt-6.2-sol", {"reasoning": {"effort": "high"}, "max_tokens": 128_000}),
        ("openrouter", "anthropic/claude-opus-5-6", {"cache_control": {"type": "ephemeral"}}),
        ("litellm", "gpt-4o", {"reasoning_effort": None, "max_completion_tokens": 16_384, "max_tokens": None}),
        ("ollama", "llama3.3", {"reasoning_effort": None, "max_tokens": 10**6}),
        ("ollama", "gpt-oss:20b", {"reasoning_effort": "high", "cache_control": None}),
    ],
)
async def test_effort_and_limits_are_put_in_the_vendors_terms(ask, fake, name, model, fields):
    await ask(name=name, model=model, reasoning_effort="high", max_tokens=10**6)
    assert {field: fake.requests[-1].body.get(field) for field in fields} == fields


@pytest.mark.parametrize(("name", "kind"), [("vllm", "json_schema"), ("deepseek", "json_object")])
async def test_a_schema_that_the_server_does_not_show_is_put_in_the_prompt(ask, fake, name, kind):
    await ask(name=name, response_format=ResponseFormat("json_schema", SCHEMA))
    assert fake.requests[-1].body["response_format"]["type"] == kind
    assert json.loads(fake.requests[-1].system.partition("schema: ")[2]) == SCHEMA


async def test_tool_choice_is_kept_where_a_server_has_no_word_for_it(ask, fake):
    await ask(name="llama.cpp", tools=TOOLS, tool_choice=ToolChoice("named", "leap"))
    assert (fake.requests[-1].tools, fake.requests[-1].body["tool_choice"]) == (["leap"], "required")
    await ask(name="ollama", tools=TOOLS, tool_choice=ToolChoice("none"))
    assert not fake.requests[-1].tools
    for name, model in (("ollama", "qwen3"), ("deepseek", "deepseek-v4-pro")):
        with pytest.raises(UnsupportedToolChoiceError):
            await ask(name=name, model=model, tools=TOOLS, tool_choice=ToolChoice("required"))


async def test_deepseek_is_sent_empty_reasoning_for_another_models_call(ask, fake):
    await ask(HELLO, Message(Role.ASSISTANT, [Thinking("Hm."), ToolCall("c1", "look")], "another"), name="deepseek")
    assert fake.requests[-1].body["messages"][1]["reasoning_content"] == ""


@pytest.mark.parametrize(("name", "part"), [("vllm", Document(b"pdf")), ("local", Audio(url="https://a.test/b.wav"))])
async def test_content_that_the_server_lacks_is_refused_before_anything_is_sent(ask, fake, name, part):
    with pytest.raises(UnsupportedContentError, match=type(part).__name__):
        await ask(Message.user(part), name=name)
    assert not fake.requests


@pytest.mark.parametrize("labels", [({}, {}), ({"index": 0, "id": "a"}, {"index": 0, "id": "b"}), ({"id": ""},) * 2])
async def test_parallel_calls_stay_apart_however_they_are_labelled(ask, fake, labels):
    calls = [label | {"function": {"name": "look", "arguments": f'{{"n": {n}}}'}} for n, label in enumerate(labels)]
    fake.queue(stream_of(*({"tool_calls": [call]} for call in calls)))
    first, second = (await ask()).tool_calls
    assert (first.arguments, second.arguments) == ({"n": 0}, {"n": 1})
    assert first.id != second.id


async def test_each_part_ends_before_the_next_begins(ask, fake):
    fake.queue(BUSY)
    events = []
    response = await ask(watch=events.append)
    marks = [event.type for event in events if not event.type.endswith("delta")]
    assert marks[1:6] == ["reasoning_start", "reasoning_end", "text_start", "text_end", "tool_call_start"]
    assert [(call.name, call.arguments) for call in response.tool_calls] == BUSY.calls


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply("No.", stop="length"), "length"),
        (Reply("No.", stop="refusal"), "content_filter"),
        (stream_of({"refusal": "No."}), "content_filter"),
    ],
)
async def test_a_reply_that_falls_short_says_why(ask, fake, reply, reason):
    fake.queue(reply)
    response = await ask()
    assert (response.text, response.finish_reason.reason) == ("No.", reason)


async def test_a_stream_needs_a_reason_or_its_last_word(ask, fake):
    fake.queue(stream_of({"content": "Whole."}))
    response = await ask()
    assert (response.text, response.finish_reason.reason) == ("Whole.", "stop")
    assert "how many tokens" in response.warnings[0]
    for reply in (Reply("Half", broken=True), stream_of(), Fault(200, {})):
        fake.queue(reply)
        with pytest.raises(StreamError, match="ended early"):
            await ask()


async def test_an_error_with_status_200_is_raised(ask, fake):
    error = {"error": {"code": 502, "message": "It fell over."}}
    streams = [stream_of({"content": "Ha"}, end=f"data: {json.dumps(e)}\n\n") for e in (error, {"choices": [error]})]
    for reply in (Fault(200, error), *streams):
        fake.queue(reply)
        with pytest.raises(ProviderError, match="It fell over"):
            await ask()


def test_the_sdk_accepts_the_fakes_replies(fake):
    request = {"model": "some-model", "messages": [{"role": "user", "content": "Hello"}]}
    with openai.OpenAI(api_key=KEY, base_url=f"{fake.url}/v1", _strict_response_validation=True) as sdk:
        fake.queue(BUSY, BUSY)
        with sdk.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            streamed = stream.get_final_completion()
        for completion in (streamed, sdk.chat.completions.create(**request)):
            message = completion.choices[0].message
            assert (message.content, message.reasoning_content) == (BUSY.text, BUSY.thinking)
            functions = [call.function for call in message.tool_calls]
            assert [(each.name, json.loads(each.arguments)) for each in functions] == BUSY.calls
            assert completion.usage.total_tokens == 120
