"""One tree of errors for every provider."""

from attractor.errors import AttractorError


class SDKError(AttractorError):
    retryable = False
    retry_after: float | None = None
    """The seconds that the provider asked for before another try."""


class ConfigurationError(SDKError):
    pass


class UnsupportedToolChoiceError(ConfigurationError):
    pass


class UnsupportedContentError(ConfigurationError):
    """The request has a kind of content, such as audio, that its provider does not take."""


class AbortError(SDKError):
    pass


class NoObjectGeneratedError(SDKError):
    """The reply is not JSON that fits the schema."""

    def __init__(self, message: str, text: str) -> None:
        super().__init__(message)
        self.text = text


class NetworkError(SDKError):
    """The provider could not be reached, so nothing was sent."""

    retryable = True


class StreamError(SDKError):
    """The request was sent, and its reply broke off or made no sense."""

    retryable = True


class RequestTimeoutError(SDKError):
    retryable = True


class ProviderError(SDKError):
    """The provider answered with an error. One of no known kind is worth another try."""

    retryable = True

    def __init__(
        self,
        message: str,
        *,
        provider: str = "",
        status_code: int | None = None,
        error_code: str | None = None,
        raw: object = None,
    ) -> None:
        super().__init__(message)
        self.provider = provider
        self.status_code = status_code
        self.error_code = error_code
        self.raw = raw


class ProviderTimeoutError(ProviderError, RequestTimeoutError):
    """The provider itself gave up waiting."""


class RateLimitError(ProviderError):
    pass


class ServerError(ProviderError):
    pass


class AuthenticationError(ProviderError):
    retryable = False


class AccessDeniedError(ProviderError):
    retryable = False


class NotFoundError(ProviderError):
    retryable = False


class InvalidRequestError(ProviderError):
    retryable = False


class ContextLengthError(ProviderError):
    retryable = False


class ContentFilterError(ProviderError):
    retryable = False


class QuotaExceededError(ProviderError):
    """The account's credit or allowance is spent. Unlike a rate limit, waiting does not help."""

    retryable = False
