"""A call that outlasts faults: by trying other models, and by trying again."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from attractor.llm.calls import Request, Response
from attractor.llm.client import Completer, Watcher
from attractor.llm.errors import SDKError
from attractor.llm.retry import RetryPolicy, retry


async def persevere(
    client: Completer,
    request: Request,
    policy: RetryPolicy,
    fallback_models: Sequence[str] = (),
    watch: Watcher | None = None,
    too_late: Callable[[], bool] = lambda: False,
) -> Response:
    """Each try goes down the whole chain before any waiting. Once it is `too_late`, an error is final."""

    async def down_the_chain() -> Response:
        errors: list[SDKError] = []
        for attempt in (request, *(replace(request, model=model, provider=None) for model in fallback_models)):
            try:
                return await client.complete(attempt, watch)
            except SDKError as error:
                if too_late():
                    error.retryable = False
                    raise
                errors.append(error)
        raise next((error for error in errors if error.retryable), errors[0])

    def should_retry(error: SDKError) -> bool:
        return not too_late() and (policy.should_retry(error) if policy.should_retry else error.retryable)

    return await retry(down_the_chain, replace(policy, should_retry=should_retry))
