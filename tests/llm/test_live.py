"""Real servers. Each test exists only when its variables are set, so that an ordinary run has nothing to skip.

llama.cpp: set ATTRACTOR_LIVE_LLAMA_URL to a `llama-server --jinja -c 1024` whose chat template has tools.
A vendor, which costs a little money: set ATTRACTOR_LIVE_ANTHROPIC_KEY, ATTRACTOR_LIVE_OPENAI_KEY or
ATTRACTOR_LIVE_GEMINI_KEY. ATTRACTOR_LIVE_<VENDOR>_MODEL chooses a model other than the default.
"""

import pytest

from attractor.llm.adapters.anthropic import AnthropicAdapter
from attractor.llm.adapters.compat import OpenAICompatibleAdapter
from attractor.llm.adapters.gemini import GeminiAdapter
from attractor.llm.adapters.openai import OpenAIAdapter
from attractor.llm.calls import Request, ToolChoice, ToolDefinition
from attractor.llm.client import Client
from attractor.llm.errors import ContextLengthError
from attractor.llm.messages import Message
from attractor.llm.streaming import StreamEventType
from tests.support.needs import REAL_ENVIRONMENT

LLAMA = {
    "anthropic": (AnthropicAdapter, ""),
    "openai": (OpenAIAdapter, "/v1"),
    "compat": (OpenAICompatibleAdapter, "/v1"),
}
VENDORS = {"anthropic": AnthropicAdapter, "openai": OpenAIAdapter, "gemini": GeminiAdapter}
CITY = {"type": "object", "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}}, "required": ["city"]}
WEATHER = ToolDefinition("get_weather", "The weather in a city.", CITY)
QUESTION = Message.user("Use get_weather to find the weather in Paris.")


def setting(name):
    return REAL_ENVIRONMENT.get(f"ATTRACTOR_LIVE_{name.upper()}", "")


async def streamed(adapter, *messages, model="", **options):
    """The response, once its events are seen to add up to it."""
    events = []
    async with Client({adapter.name: adapter}) as client:
        response = await client.complete(Request(model, messages, **options), events.append)
    assert "".join(event.delta for event in events if event.type == StreamEventType.TEXT_DELTA) == response.text
    assert [event.tool_call for event in events if event.type == StreamEventType.TOOL_CALL_END] == response.tool_calls
    assert response.usage.input_tokens > 0
    assert response.usage.output_tokens > 0
    return response


async def use_the_tool(adapter, choice, **options):
    first = await streamed(adapter, QUESTION, tools=[WEATHER], tool_choice=ToolChoice(choice), **options)
    assert first.finish_reason.reason == "tool_calls"
    assert (first.tool_calls[0].name, first.tool_calls[0].arguments) == ("get_weather", {"city": "Paris"})
    results = [Message.tool_result(call.id, "Sunny, 21 degrees.") for call in first.tool_calls]
    second = await streamed(adapter, QUESTION, first.message, *results, tools=[WEATHER], **options)
    assert second.usage.input_tokens > first.usage.input_tokens
    return second


@pytest.mark.parametrize("protocol", LLAMA)
class TestLlamaCpp:
    __test__ = bool(setting("llama_url"))

    @pytest.fixture
    def adapter(self, protocol):
        kind, path = LLAMA[protocol]
        return kind("dummy", setting("llama_url") + path)

    async def test_text_is_streamed(self, adapter):
        question = Message.user("What is the capital of France?")
        response = await streamed(adapter, question, model="local", max_tokens=60, temperature=0)
        assert "Paris" in response.text

    async def test_a_tool_is_called_and_its_result_is_taken(self, adapter):
        await use_the_tool(adapter, "required", model="local", max_tokens=80, temperature=0)

    async def test_too_long_a_prompt_is_told_from_other_errors(self, adapter):
        with pytest.raises(ContextLengthError):
            await streamed(adapter, Message.user("word " * 5000), model="local", max_tokens=10)


@pytest.mark.parametrize("vendor", [name for name in VENDORS if setting(f"{name}_key")])
class TestVendor:
    __test__ = any(setting(f"{name}_key") for name in VENDORS)

    async def test_a_tool_is_called_and_its_result_is_told(self, vendor):
        adapter = VENDORS[vendor](setting(f"{vendor}_key"))
        answer = await use_the_tool(adapter, "auto", model=setting(f"{vendor}_model"), max_tokens=4000)
        assert "21" in answer.text
