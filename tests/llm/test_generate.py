"""`generate` and the functions beside it, over HTTP."""

import asyncio
import json
import logging
import threading
import time
from dataclasses import dataclass

import msgspec
import pydantic
import pytest
from hypothesis import given, strategies as st

from attractor import llm
from attractor.llm import errors, generate, generate_object, stream, stream_object
from attractor.llm.shapes import partial_json
from tests.support.fake import Fault, Reply, call

MODEL = "claude-sonnet-5-6"
BUSY = Fault(429, {"error": {"type": "rate_limit_error", "message": "slow down"}}, {"retry-after": "0"})


@pytest.fixture
async def client(fake, monkeypatch):
    for name, value in fake.every_env.items():
        monkeypatch.setenv(name, value)
    async with llm.Client.from_env() as client:
        yield client


def weather(city: str, unit: str = "C") -> dict:
    """Get the weather."""
    return {"city": city, "degrees": f"20{unit}"}


async def test_the_short_forms_give_plain_values(fake, client):
    fake.queue(
        "Recursion is...", call("weather", city="Oslo"), "Warm.", '{"names": ["Ada"]}', "A poem of several pieces."
    )
    assert await generate(client, MODEL, "Explain recursion") == "Recursion is..."
    assert await generate(client, MODEL, "Weather?", tools=[weather], max_rounds=5) == "Warm."
    assert await generate_object(client, MODEL, "Extract", schema={"type": "object"}) == {"names": ["Ada"]}
    assert [piece async for piece in stream(client, MODEL, "Write")] == ["A poem of severa", "l pieces."]


async def test_the_keyword_form_uses_the_default_client(fake):
    llm.set_default_client(None)
    try:
        result = await generate(model="sonnet", prompt="Hello", system="Be brief.")
    finally:
        await llm.get_default_client().close()
        llm.set_default_client(None)
    assert (result.text, result.finish_reason.reason, result.usage.total_tokens) == ("Done.", "stop", 120)
    assert (fake.requests[0].model, fake.requests[0].system) == (MODEL, "Be brief.")


async def test_a_prompt_and_messages_together_are_refused(client):
    with pytest.raises(errors.ConfigurationError, match="not both"):
        await generate(client, MODEL, "Hi", messages=[llm.Message.user("Hi")])


@pytest.mark.parametrize("model", [MODEL, "gpt-6.2-sol", "gemini-3.8-flash"])
async def test_tools_run_together_and_their_failures_go_back_to_the_model(fake, client, model):
    both = threading.Barrier(2, timeout=10)

    def meet(name: str, tool_call_id: str) -> str:
        both.wait()
        return f"{name} {bool(tool_call_id)}"

    calls = [("meet", {"name": "a"}), ("meet", {"name": "b"}), ("meet", {"name": 1}), ("absent", {})]
    fake.queue(Reply(calls=calls), call("weather", city="Oslo"), "Done.")
    result = await generate(client=client, model=model, prompt="Go", tools=[meet, weather], max_tool_rounds=3)
    first = result.steps[0].tool_results
    assert [each.content for each in first[:2]] == ["a True", "b True"]
    assert [each.is_error for each in first] == [False, False, True, True]
    assert len(fake.requests) == 3 and "20C" in fake.requests[2].results[-1]
    assert result.total_usage.output_tokens == 60


@pytest.mark.parametrize(("rounds", "requests"), [(0, 1), (1, 2), (3, 4)])
async def test_tool_rounds_are_bounded(fake, client, rounds, requests):
    fake.respond = lambda seen: call("weather", city="Oslo")
    with pytest.warns(UserWarning, match="max_rounds"):
        await generate(client, MODEL, "Go", tools=[weather], max_tool_rounds=rounds)
    assert len(fake.requests) == requests


async def test_a_tool_with_no_function_and_a_cut_off_call_are_not_run(fake, client):
    passive = llm.Tool("weather", "Get the weather.", {"type": "object"})
    fake.queue(call("weather", city="Oslo"), Reply(calls=[("weather", {"city": "Oslo"})], stop="length"))
    for tool in (passive, weather):
        result = await generate(client=client, model=MODEL, prompt="Go", tools=[tool])
        assert (result.tool_calls[0].arguments, result.tool_results) == ({"city": "Oslo"}, [])


async def test_a_retry_repeats_only_its_own_step(fake, client):
    ran = []
    tool = llm.Tool("mark", "Mark.", {"type": "object"}, lambda: ran.append(1))
    fake.queue(call("mark"), BUSY, "Done.", BUSY)
    assert await generate(client, MODEL, "Go", tools=[tool]) == "Done."
    assert ran == [1]
    with pytest.raises(errors.RateLimitError):
        await generate(client, MODEL, "Go", max_retries=0)


async def test_a_stream_is_retried_only_before_its_first_delta(fake, client):
    fake.queue(BUSY, Reply("Half of it", broken=True))
    kinds = []
    with pytest.raises(errors.StreamError):
        async for event in stream(client=client, model=MODEL, prompt="Go"):
            kinds.append(event.type)
    assert kinds[:3] == ["stream_start", "text_start", "text_delta"] and len(fake.requests) == 2


async def test_a_stream_runs_on_through_its_tool_calls(fake, client):
    fake.queue(call("weather", city="Oslo"), "Warm.")
    result = stream(client=client, model=MODEL, prompt="Go", tools=[weather])
    kinds = [event.type async for event in result]
    assert [kind for kind in kinds if "finish" in kind] == ["step_finish", "finish"]
    assert result.response().text == "Warm."


async def test_a_fallback_model_answers_when_the_first_cannot(fake, client):
    fake.respond = lambda seen: Fault(529) if seen.protocol == "anthropic" else "From the second."
    result = await generate(client=client, model=MODEL, prompt="Go", fallback_models=["gpt-6-luna"])
    assert (result.text, result.response.provider) == ("From the second.", "openai")


async def test_abort_and_timeouts_stop_a_call(fake, client):
    fake.respond = lambda seen: Reply("Late.", delay=5)
    signal = asyncio.Event()
    asyncio.get_running_loop().call_later(0.02, signal.set)
    with pytest.raises(errors.AbortError):
        await generate(client, MODEL, "Go", abort_signal=signal)
    for timeout in (0.02, llm.TimeoutConfig(per_step=0.02)):
        with pytest.raises(errors.RequestTimeoutError):
            [piece async for piece in stream(client, MODEL, "Go", timeout=timeout)]


@dataclass
class PlainPerson:
    name: str
    age: int


class StructPerson(msgspec.Struct):
    name: str
    age: int


class ModelPerson(pydantic.BaseModel):
    name: str
    age: int


SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}, "required": ["age"]}


@pytest.mark.parametrize("schema", [SCHEMA, PlainPerson, StructPerson, ModelPerson])
async def test_an_object_is_checked_against_any_kind_of_schema(fake, client, schema):
    fake.queue('{"name": "Alice", "age": 30}', '{"name": "Alice", "age": "old"}', "Sorry.")
    result = await generate_object(client=client, model="gpt-6.2-sol", prompt="Extract", schema=schema)
    assert result.output == (dict if schema is SCHEMA else schema)(name="Alice", age=30)
    assert fake.requests[0].body["text"]["format"]["schema"]["type"] == "object"
    for _ in range(2):
        with pytest.raises(errors.NoObjectGeneratedError):
            await generate_object(client, MODEL, "Extract", schema=schema)


async def test_an_object_streams_as_it_grows(fake, client):
    whole = {"recipes": [{"name": f"Soup number {n}"} for n in range(4)]}
    fake.queue(json.dumps(whole))
    result = stream_object(client=client, model=MODEL, prompt="List", schema={"type": "object"})
    sizes = [len(partial.get("recipes", [])) async for partial in result]
    assert sizes == sorted(sizes) and set(sizes) >= {1, 2, 3, 4}
    assert result.object() == whole


DATA = st.recursive(
    st.none() | st.integers(-99, 99) | st.text(st.characters(max_codepoint=0x2FF), max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('ab"{', max_size=2), inner, max_size=3),
    max_leaves=6,
)


@given(DATA)
def test_every_start_of_a_json_text_gives_data(value):
    text = json.dumps({"key": value})
    assert all(isinstance(partial_json(text[:end]), dict) for end in range(1, len(text)))
    assert partial_json(text) == {"key": value}


async def test_middleware_logs_counts_and_caches_calls_and_streams(fake, client, caplog):
    counter = llm.TokenCountingMiddleware()
    wrapped = llm.apply_middleware(client, [llm.LoggingMiddleware(), counter, llm.CachingMiddleware(max_size=1)])
    with caplog.at_level(logging.INFO, "attractor.llm"):
        assert [piece async for piece in stream(wrapped, MODEL, "A secret")] == ["Done."]
        assert [piece async for piece in stream(wrapped, MODEL, "A secret")] == ["Done."]
        for prompt in ("Other", "A secret"):
            assert await generate(wrapped, MODEL, prompt) == "Done."
    assert (len(fake.requests), counter.calls, counter.usage.input_tokens) == (3, 3, 300)
    assert caplog.text.count(f"anthropic/{MODEL}") == 4 and "secret" not in caplog.text


async def test_middleware_of_both_kinds_nests_in_order(client):
    order = []

    async def outer(request, complete):
        order.append("outer in")
        response = await complete(request)
        order.append("outer out")
        return response

    async def inner(request, send):
        order.append("inner in")
        async for event in send(request):
            order.extend(["inner out"] * (event.type == "finish"))
            yield event

    await generate(llm.apply_middleware(client, [outer, inner]), MODEL, "Go")
    assert order == ["outer in", "inner in", "inner out", "outer out"]


async def test_the_rate_limit_spaces_requests_out(fake, client):
    limited = llm.apply_middleware(client, [llm.RateLimitMiddleware(requests_per_minute=1200)])
    began = time.monotonic()
    await asyncio.gather(*(generate(limited, MODEL, "Go") for _ in range(3)))
    assert time.monotonic() - began >= 0.099


def paused(text):
    body = {"id": "m", "type": "message", "role": "assistant", "model": MODEL, "stop_reason": "pause_turn"}
    return Fault(200, body | {"content": [{"type": "text", "text": text}], "usage": {"output_tokens": 5}})


async def test_the_pieces_of_a_paused_reply_are_joined_and_use_no_tool_round(fake, client):
    fake.queue(
        paused('{"name": '), paused('"Al", '), '"age": 3}', paused("Wait."), call("weather", city="Oslo"), "Warm."
    )
    result = await generate_object(client=client, model=MODEL, prompt="Go", schema=PlainPerson)
    assert (result.output, result.usage.output_tokens, len(result.steps)) == (PlainPerson("Al", 3), 30, 1)
    assert await generate(client, MODEL, "Go", tools=[weather]) == "Warm."
    fake.respond = lambda seen: paused("a")
    with pytest.warns(UserWarning, match="paused"):
        assert await generate(client, MODEL, "Go") == "a" * 11


async def test_a_field_with_a_default_is_never_offered_as_null(fake, client):
    @dataclass
    class Pet:
        legs: int = 4

    fake.queue('{"legs": 2}', "{}")
    assert [await generate_object(client, "sol", "Go", schema=Pet) for _ in range(2)] == [Pet(2), Pet(4)]
    sent = fake.requests[0].body["text"]["format"]
    assert (sent["strict"], sent["schema"]["properties"]) == (True, {"legs": {"type": "integer"}})


async def test_an_image_url_may_be_the_path_of_an_image_and_of_nothing_else(fake, client, tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"abc")
    await generate(client, MODEL, messages=[llm.Message.user(llm.Image(url=str(tmp_path / "a.jpg")))])
    source = fake.requests[0].body["messages"][0]["content"][0]["source"]
    assert source == {"type": "base64", "media_type": "image/jpeg", "data": "YWJj"}
    with pytest.raises(ValueError, match="from_file"):
        llm.Image(url=str(tmp_path / "notes.txt"), media_type="image/png")


async def test_a_tool_may_have_any_ordinary_parameters(fake, client):
    @dataclass(slots=True)
    class Place:
        city: str

    def files(workspace: str, kinds: list[str] = ["py"]):  # noqa: B006
        return f"{workspace} {kinds[0]}"

    fake.queue(Reply(calls=[("files", {"workspace": "w"}), ("place", {"city": "Oslo"})]))
    await generate(client, MODEL, "Go", tools=[files, llm.Tool("place", "", Place, lambda city: city)])
    assert fake.requests[1].results == ["w py", "Oslo"]


async def test_no_policy_repeats_text_that_was_given_out(fake, client):
    fake.queue(Reply("Half", broken=True))
    policy = llm.RetryPolicy(base_delay=0, should_retry=lambda error: True)
    with pytest.raises(errors.StreamError):
        [piece async for piece in stream(client, MODEL, "Go", retry_policy=policy)]


async def test_only_the_start_of_an_error_body_is_read(fake, client):
    fake.queue(Fault(400, "x" * 1_000_000, {"content-length": 10**12}))
    with pytest.raises(errors.InvalidRequestError):
        await generate(client, MODEL, "Go", timeout=10)


async def test_a_parameter_with_no_schema_is_refused_by_the_tools_name(client):
    def greet(person: ModelPerson): ...

    with pytest.raises(errors.ConfigurationError, match="greet"):
        await generate(client, MODEL, "Go", tools=[greet])


async def test_an_accumulator_gives_the_last_reply_of_a_stream(client, fake):
    fake.queue(Reply("Let me look.", calls=[("weather", {"city": "Oslo"})]), "It is warm.")
    gathered = llm.StreamAccumulator()
    with pytest.raises(llm.SDKError, match="not ended"):
        gathered.response()
    async for event in stream(client=client, model=MODEL, prompt="Oslo?", tools=[weather]):
        gathered.process(event)
    assert gathered.text == gathered.response().text == "It is warm."


async def test_a_providers_timeout_is_caught_as_any_other(client, fake):
    fake.queue(Fault(408))
    with pytest.raises(errors.RequestTimeoutError):
        await generate(client, MODEL, "Hello", max_retries=0)
