"""A provider's error becomes the right class, says when to try again, and never shows a key."""

import json
import traceback

import pytest
from hypothesis import given, strategies as st

from attractor.llm import errors
from attractor.llm.adapters.anthropic import AnthropicAdapter
from attractor.llm.adapters.compat import OpenAICompatibleAdapter
from attractor.llm.adapters.gemini import GeminiAdapter
from attractor.llm.adapters.openai import OpenAIAdapter
from attractor.llm.calls import Request
from attractor.llm.client import Client
from attractor.llm.faults import provider_error
from attractor.llm.messages import Message
from attractor.llm.retry import RetryPolicy, retry
from tests.support.fake import KEY, Fault
from tests.support.recordings import as_reply, feed_bytewise, recordings

ADAPTERS = {
    "anthropic": AnthropicAdapter,
    "openai": OpenAIAdapter,
    "gemini": GeminiAdapter,
    "compat": OpenAICompatibleAdapter,
}
RECORDED = {
    "anthropic": {
        "error-400-context": errors.ContextLengthError,
        "error-400-effort": errors.InvalidRequestError,
        "error-401": errors.AuthenticationError,
        "error-404": errors.NotFoundError,
    },
    "openai": {
        "error-400-context": errors.ContextLengthError,
        "error-400-model": errors.NotFoundError,
        "error-400-orphan-reasoning": errors.InvalidRequestError,
        "error-400-param": errors.InvalidRequestError,
        "error-401": errors.AuthenticationError,
        "error-429-quota": errors.QuotaExceededError,
        "error-stream-quota": errors.QuotaExceededError,
    },
    "gemini": {
        "error-404": errors.NotFoundError,
        "error-429-retry-info": errors.RateLimitError,
        "error-bad-key": errors.AuthenticationError,
    },
    "compat": {
        "deepseek-error-401": errors.AuthenticationError,
        "deepseek-error-context": errors.ContextLengthError,
        "groq-error-stream": errors.InvalidRequestError,
        "groq-error-tool-use": errors.InvalidRequestError,
        "openrouter-error-429": errors.RateLimitError,
        "openrouter-error-stream": errors.InvalidRequestError,
    },
}


async def ask(adapter):
    async with Client({adapter.name: adapter}) as client:
        return await client.complete(Request("model", [Message.user("Hello")]))


async def failure(call):
    with pytest.raises(errors.SDKError) as caught:
        await call
    return caught.value


async def played(fake, reply, protocol="anthropic"):
    fake.queue(reply)
    return await failure(ask(ADAPTERS[protocol](KEY, fake.url)))


def fault(status, **error):
    return Fault(status, {"error": {"message": "no", **error}})


def event(data):
    return Fault(200, f"data: {json.dumps(data)}\n\n", content_type="text/event-stream")


def everything_shown(error):
    """All that a log or a debugger would show of an error and of its chain, hidden links included."""
    if error is None:
        return ""
    own = "".join(traceback.format_exception(error)) + repr(error) + repr(vars(error))
    return own + everything_shown(error.__cause__ or error.__context__)


@pytest.mark.parametrize("protocol", ADAPTERS)
async def test_every_recorded_error_has_its_class_whole_or_a_byte_at_a_time(fake, protocol):
    found = {name: exchanges for name, exchanges in recordings(protocol).items() if "error" in name}
    assert found.keys() == RECORDED[protocol].keys()
    for name, exchanges in found.items():
        exchange = next((each for each in exchanges if each["response"]["status"] != 200), exchanges[0])
        whole = await played(fake, as_reply(exchange), protocol)
        dripped = await failure(feed_bytewise(ADAPTERS[protocol](KEY, fake.url), exchange))
        assert type(whole) is type(dripped) is RECORDED[protocol][name], name
        assert str(whole) == str(dripped)
        assert '"message"' not in str(whole)
        assert whole.status_code == exchange["response"]["status"]
        assert whole.retryable == isinstance(whole, errors.RateLimitError)
        assert whole.retry_after == (48 if name == "error-429-retry-info" else None)


PER_DAY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]}]
CASES = {
    "anthropic": [
        (fault(429, details={"error_code": "enforced_spend_limit_reached"}), errors.QuotaExceededError),
        (fault(400, message="Your credit balance is too low to access the API"), errors.QuotaExceededError),
        (fault(400, type="billing_error"), errors.QuotaExceededError),
        (fault(400, message="Output blocked by content filtering policy"), errors.ContentFilterError),
        (fault(403, type="permission_error"), errors.AccessDeniedError),
        (fault(408), errors.ProviderTimeoutError),
        (fault(413, type="request_too_large"), errors.ContextLengthError),
        (fault(429, type="rate_limit_error", message="lower the input token count"), errors.RateLimitError),
        (fault(529, type="overloaded_error"), errors.ServerError),
        (event({"type": "error", "error": {"type": "overloaded_error"}}), errors.ServerError),
        (event({"type": "error", "error": {"type": "rate_limit_error"}}), errors.RateLimitError),
    ],
    "openai": [
        (fault(429, code="credit_balance_exhausted"), errors.QuotaExceededError),
        (fault(429, code="project_spend_limit_exceeded"), errors.QuotaExceededError),
        (fault(429, code="rate_limit_exceeded", type="tokens"), errors.RateLimitError),
        (fault(400, code="content_filter"), errors.ContentFilterError),
        (event({"type": "error", "code": "rate_limit_exceeded", "message": "no"}), errors.RateLimitError),
        (event({"type": "error", "code": "invalid_image", "message": "no"}), errors.InvalidRequestError),
        (event({"type": "error", "code": "bio_policy", "message": "no"}), errors.ContentFilterError),
        (
            event(
                {
                    "type": "response.failed",
                    "response": {
                        "status": "failed",
                        "instructions": "Explain insufficient_quota, and why a prompt is too long.",
                        "error": {"code": "server_error", "message": "no"},
                    },
                }
            ),
            errors.ServerError,
        ),
    ],
    "gemini": [
        (fault(429, code=429, details=PER_DAY), errors.QuotaExceededError),
        (fault(400, message="The input token count (9) exceeds the maximum (8)."), errors.ContextLengthError),
        (Fault(400, '[{"error": {"details": [{"reason": "API_KEY_INVALID"}]}}]'), errors.AuthenticationError),
        (event({"error": {"code": 503, "status": "UNAVAILABLE"}}), errors.ServerError),
        (event({"error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}}), errors.RateLimitError),
    ],
    "compat": [
        (fault(402, code=402), errors.QuotaExceededError),
        (fault(400, code=400, type="exceed_context_size_error"), errors.ContextLengthError),
        (Fault(400, {"object": "error", "message": "The maximum context length is 8"}), errors.ContextLengthError),
        (Fault(404, {"error": "model 'x' not found"}), errors.NotFoundError),
        (Fault(422, {"detail": [{"msg": "Field required"}]}), errors.InvalidRequestError),
        (Fault(500, ""), errors.ServerError),
        (Fault(200, {"error": {"code": "429", "message": "no"}}), errors.RateLimitError),
        (Fault(200, "<html>Sign in to the network</html>", content_type="text/html"), errors.StreamError),
    ],
}


@pytest.mark.parametrize("protocol", ADAPTERS)
async def test_the_body_decides_as_well_as_the_status(fake, protocol):
    for reply, kind in CASES[protocol]:
        assert type(await played(fake, reply, protocol)) is kind, reply


async def test_a_page_from_a_proxy_is_told_by_its_title(fake):
    page = f"<html><head><title>502 Bad Gateway</title><style>{'a{}' * 999}</style></head></html>"
    error = await played(fake, Fault(502, page, content_type="text/html"))
    assert str(error) == "anthropic failed with HTTP 502: 502 Bad Gateway"
    assert error.retryable


async def test_a_message_is_one_short_printable_line(fake):
    error = await played(fake, fault(400, message="first\n\x1b[2Jsecond " + "x" * 9_999, code="odd"))
    assert str(error).isprintable()
    assert len(str(error)) < 1100
    assert error.error_code == "odd"


async def test_a_redirect_is_not_followed(fake):
    error = await played(fake, Fault(307, "", {"location": f"{fake.url}/v2/messages"}))
    assert "set the base URL" in str(error)
    assert not error.retryable
    assert len(fake.requests) == 1


NOON = "Sat, 02 Jan 2021 12:00:00 GMT"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "0.5"}, 0.5),
        ({"retry-after": "2", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "Sat, 02 Jan 2021 12:00:30 GMT", "date": NOON}, 30),
        ({"retry-after": NOON}, 0),
        ({"retry-after": "Sat, 02 Jan 99999 12:00:30 GMT"}, None),
        *(({"retry-after": junk}, None) for junk in ("soon", "-1", "nan", "inf", "")),
    ],
)
def test_every_form_of_retry_after(headers, seconds):
    assert provider_error("p", 429, "", headers).retry_after == seconds


async def test_the_provider_may_say_whether_to_retry_but_spent_credit_is_final(fake):
    assert not (await played(fake, Fault(500, headers={"X-Should-Retry": "false"}))).retryable
    assert (await played(fake, Fault(400, headers={"X-Should-Retry": "true"}))).retryable
    assert not (await played(fake, Fault(402, headers={"X-Should-Retry": "true"}))).retryable


async def test_a_retry_waits_as_long_as_it_was_asked_to(fake):
    fake.queue(Fault(429, headers={"Retry-After-Ms": "5"}), "Hello")
    delays = []
    policy = RetryPolicy(on_retry=lambda error, number, delay: delays.append(delay))
    assert (await retry(lambda: ask(AnthropicAdapter(KEY, fake.url)), policy)).text == "Hello"
    assert delays == [0.005]


async def test_should_retry_overrules_the_error_but_not_the_limit(fake):
    policy = RetryPolicy(2, base_delay=0, should_retry=lambda error: isinstance(error, errors.NotFoundError))
    for status, requests in ((404, 3), (500, 4)):
        fake.respond = lambda seen, status=status: Fault(status)
        await failure(retry(lambda: ask(AnthropicAdapter(KEY, fake.url)), policy))
        assert len(fake.requests) == requests


FIELDS = st.sampled_from(
    ["error", "message", "code", "type", "details", "violations", "metadata", "raw", "response", "retryDelay"]
)
BODIES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=8,
)


@given(BODIES, st.sampled_from([200, 400, 429, 500]))
def test_a_body_of_any_shape_gives_an_error(body, status):
    assert str(provider_error("p", status, json.dumps(body), {})).startswith("p failed")


@pytest.mark.parametrize("protocol", ADAPTERS)
async def test_a_key_that_the_provider_quotes_is_not_shown(fake, protocol):
    body = {"type": "error", "error": {"message": f"{KEY} is wrong"}}
    for reply in (Fault(401, body), event(body)):
        error = await played(fake, reply, protocol)
        assert "[key] is wrong" in str(error)
        assert KEY not in everything_shown(error)


@pytest.mark.parametrize("protocol", ADAPTERS)
async def test_a_key_with_a_line_break_is_refused_and_not_shown(fake, protocol):
    error = await failure(ask(ADAPTERS[protocol](f"{KEY}\nx-more: 1", fake.url)))
    assert isinstance(error, errors.ConfigurationError)
    assert KEY not in everything_shown(error)
    assert not fake.requests


@pytest.mark.parametrize("protocol", ADAPTERS)
async def test_a_password_in_the_base_url_is_not_shown(fake, protocol):
    password = "hunter" + "22"
    fake.respond = lambda seen: Fault(401)
    login = fake.url.replace("//", f"//user:{password}@")
    for url in (login, login.replace("http", "ftp"), login + "port", login.replace("@", "@[")):
        error = await failure(ask(ADAPTERS[protocol](KEY, url)))
        assert isinstance(error, errors.ConfigurationError | errors.AuthenticationError)
        assert password not in everything_shown(error)


async def test_a_key_given_as_a_header_is_not_shown(fake):
    fake.queue(fault(401, message=f"{KEY} has expired"))
    adapter = OpenAICompatibleAdapter("", fake.url, default_headers={"Authorization": f"Bearer {KEY}"})
    assert str(await failure(ask(adapter))).endswith(": [key] has expired")


@pytest.mark.parametrize(
    ("protocol", "body"),
    [
        ("anthropic", {"id": 1, "stop_reason": "end_turn"}),
        ("anthropic", {"content": [{"type": "text", "text": ["a"]}], "stop_reason": "end_turn"}),
        ("anthropic", {"content": [{"type": "tool_use", "id": "a", "name": "b", "input": [1]}], "stop_reason": "x"}),
        ("openai", {"status": "completed", "output": [], "usage": {"input_tokens": "1"}}),
        ("compat", {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": -1000}}),
    ],
)
async def test_a_reply_with_a_value_of_the_wrong_kind_is_refused(fake, protocol, body):
    error = await played(fake, Fault(200, body), protocol)
    assert isinstance(error, errors.StreamError) and "not in its format" in str(error)


async def test_a_reply_that_is_not_streamed_has_a_limit_too(fake):
    assert "is over 64 MB" in str(await played(fake, Fault(200, " " * (64 << 20))))
