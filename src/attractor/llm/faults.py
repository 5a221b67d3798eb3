"""Reads a provider's error reply, by its body as well as its status."""

import re
from collections.abc import Mapping

import msgspec

from attractor.llm import errors
from attractor.llm.calls import RateLimitInfo
from attractor.llm.errors import ProviderError

_BY_TEXT: tuple[tuple[re.Pattern[str], type[ProviderError]], ...] = (
    (re.compile("billing_error|credit balance is too low|spend_limit"), errors.QuotaExceededError),
    (re.compile("prompt is too long"), errors.ContextLengthError),
)
_BY_STATUS: dict[int, type[ProviderError]] = {
    401: errors.AuthenticationError,
    402: errors.QuotaExceededError,
    403: errors.AccessDeniedError,
    404: errors.NotFoundError,
    408: ProviderError,
    409: ProviderError,
    413: errors.ContextLengthError,
    429: errors.RateLimitError,
}
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
}
"""An error inside a stream has no status of its own."""


class _Detail(msgspec.Struct):
    type: str = ""
    message: str = ""


class _Body(msgspec.Struct):
    error: _Detail


def provider_error(provider: str, status: int, body: str, headers: Mapping[str, str]) -> ProviderError:
    try:
        detail = msgspec.json.decode(body, type=_Body).error
    except msgspec.DecodeError:
        detail = _Detail(message=" ".join(body.split())[:300])
    meaning = _STATUS_OF_CODE.get(detail.type, 500) if status == 200 else status
    by_status = _BY_STATUS.get(meaning, errors.ServerError if meaning >= 500 else errors.InvalidRequestError)
    kind = next((kind for pattern, kind in _BY_TEXT if pattern.search(body)), by_status)
    where = "in mid-reply" if status == 200 else f"with HTTP {status}"
    message = f"{provider} failed {where}: {detail.message}"
    error = kind(message, provider=provider, status_code=status, error_code=detail.type or None, raw=body)
    if re.fullmatch(r"\d+(\.\d+)?", seconds := headers.get("retry-after", "")):
        error.retry_after = float(seconds)
    return error


def rate_limit(headers: Mapping[str, str]) -> RateLimitInfo | None:
    found: dict[str, int] = {}
    for field in RateLimitInfo.__struct_fields__:
        what, which = field.split("_")
        text = headers.get(f"anthropic-ratelimit-{what}-{which}") or headers.get(f"x-ratelimit-{which}-{what}", "")
        if text.isdecimal():
            found[field] = int(text)
    return RateLimitInfo(**found) if found else None
