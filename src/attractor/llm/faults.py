"""Reads a provider's error reply, by its body as well as its status."""

import re
import time
from collections.abc import Iterator, Mapping
from typing import cast

import msgspec

from attractor.llm import errors
from attractor.llm.calls import RateLimitInfo
from attractor.llm.errors import ProviderError
from attractor.llm.messages import Json

_BY_CODE: dict[str, type[ProviderError]] = {
    "insufficient_quota|billing_|credit_balance|(spend|usage)_limit|PerDay": errors.QuotaExceededError,
    "invalid_api_key|API_KEY_INVALID": errors.AuthenticationError,
    "model_not_found": errors.NotFoundError,
    "context_length_exceeded|exceed_context_size": errors.ContextLengthError,
    "content_filter|_policy$|policy_violation": errors.ContentFilterError,
}
_BY_MESSAGE: dict[str, type[ProviderError]] = {
    # Not "exceeded your current quota", which Gemini also says of a limit that lasts a minute.
    "credit balance is too low|reached your specified .{0,20}usage limits": errors.QuotaExceededError,
    "prompt is too long|input token count|maximum context length": errors.ContextLengthError,
    "exceeds? (the )?(available )?context|context size has been exceeded": errors.ContextLengthError,
    "content (filtering|management) policy|violating our usage policy": errors.ContentFilterError,
}
_BY_STATUS: dict[int, type[ProviderError]] = {
    401: errors.AuthenticationError,
    402: errors.QuotaExceededError,
    403: errors.AccessDeniedError,
    404: errors.NotFoundError,
    408: errors.ProviderTimeoutError,
    409: ProviderError,
    413: errors.ContextLengthError,
    429: errors.RateLimitError,
}
_STATUS_OF_CODE = {
    "authentication": 401,
    "permission": 403,
    "rate_limit|slow_down|too_many_requests": 429,
    "request_too_large": 413,
    "not_found_error": 404,
    "invalid_|image|data_residency": 400,
}
"""An error inside a stream has no status of its own."""
_CODE_FIELDS = ("error_code", "reason", "code", "type", "status", "quotaId")
"""From the most exact to the least."""
_NUMBER = re.compile(r"\d{1,12}(\.\d+)?")
_LONGEST_MESSAGE = 1000


def provider_error(provider: str, status: int, body: str, headers: Mapping[str, str]) -> ProviderError:
    """The error that a reply stands for. Status 200 means that it came in mid-reply."""
    try:
        fault = _fault(msgspec.json.decode(body))
    except (msgspec.DecodeError, RecursionError):
        fault = {}
    parts = [fault, *_objects(fault.get("details"))]
    parts += [violation for part in parts for violation in _objects(part.get("violations"))]
    codes = [code for name in _CODE_FIELDS for part in parts if isinstance(code := part.get(name), str)]
    message = _message(fault, body)
    if 300 <= status < 400:
        message = "it redirects, which could carry the key elsewhere; set the base URL to the final address"
    kind = _kind(_status_within(fault, codes) if status == 200 else status, codes, message)
    where = "in mid-reply" if status == 200 else f"with HTTP {status}"
    code = next((code for code in codes if code != "error"), None)
    error = kind(
        f"{provider} failed {where}: {message}", provider=provider, status_code=status, error_code=code, raw=body
    )
    error.retry_after = _retry_after(headers, parts)
    if (advice := headers.get("x-should-retry")) in ("true", "false") and kind is not errors.QuotaExceededError:
        error.retryable = advice == "true"
    return error


def _objects(value: object) -> Iterator[Json]:
    """The value if it is an object, or the objects in it if it is a list."""
    items = cast("list[object]", value) if isinstance(value, list) else [value]
    return (cast("Json", item) for item in items if isinstance(item, dict))


def _fault(body: object) -> Json:
    """The object that describes the error, wherever the protocol keeps it."""
    outer = list(_objects(body))
    inner = [held for item in outer for name in ("response", "choices") for held in _objects(item.get(name))]
    for holder in outer + inner:
        if error := holder.get("error"):
            return next(_objects(error), {"message": error} | holder)
    return outer[0] if outer else {}


def _message(fault: Json, body: str) -> str:
    """One printable line. A proxy's page gives its title, and a gateway adds what its own provider said."""
    title = re.search("<title>([^<]+)", body[:10_000], re.IGNORECASE)
    text = str(fault.get("message") or fault.get("detail") or (title[1] if title else body))
    text += "".join(f": {more['raw']}" for more in _objects(fault.get("metadata")) if more.get("raw"))
    printable = "".join(char if char.isprintable() else " " for char in text[:_LONGEST_MESSAGE])
    return " ".join(printable.split()) or "no reason given"


def _status_within(fault: Json, codes: list[str]) -> int:
    for name in ("status_code", "code"):
        if re.fullmatch(r"[45]\d\d", number := str(fault.get(name))):
            return int(number)
    return next((status for pattern, status in _STATUS_OF_CODE.items() if re.search(pattern, " ".join(codes))), 500)


def _kind(status: int, codes: list[str], message: str) -> type[ProviderError]:
    for pattern, kind in _BY_CODE.items():
        if any(re.search(pattern, code) for code in codes):
            return kind
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    for pattern, kind in _BY_MESSAGE.items():
        if re.search(pattern, message, re.IGNORECASE):
            return kind
    return errors.ServerError if status >= 500 else errors.InvalidRequestError


def _retry_after(headers: Mapping[str, str], parts: list[Json]) -> float | None:
    if _NUMBER.fullmatch(milliseconds := headers.get("retry-after-ms", "")):
        return float(milliseconds) / 1000
    after = headers.get("retry-after", "")
    for seconds in (after, *(str(part.get("retryDelay")).removesuffix("s") for part in parts)):
        if _NUMBER.fullmatch(seconds):
            return float(seconds)
    if (until := _moment(after)) is None:
        return None
    # The server's own clock is the one to count from, since ours may be wrong.
    return max(0.0, until - (_moment(headers.get("date", "")) or time.time()))


def _moment(date: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        return mktime_tz(parsed) if (parsed := parsedate_tz(date)) else None
    except (ValueError, OverflowError):
        return None


def rate_limit(headers: Mapping[str, str]) -> RateLimitInfo | None:
    found: dict[str, int] = {}
    for field in RateLimitInfo.__struct_fields__:
        what, which = field.split("_")
        text = headers.get(f"anthropic-ratelimit-{what}-{which}") or headers.get(f"x-ratelimit-{which}-{what}", "")
        if text.isdecimal():
            found[field] = int(text)
    return RateLimitInfo(**found) if found else None
