"""Trying a call again after a passing fault."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

from msgspec import Struct

from attractor.llm.errors import SDKError

T = TypeVar("T")


class RetryPolicy(Struct, frozen=True):
    max_retries: int = 2
    base_delay: float = 1.0
    max_delay: float = 60.0
    backoff_multiplier: float = 2.0
    jitter: bool = True
    on_retry: Callable[[SDKError, int, float], None] | None = None
    """Told the error, the number of the retry from 1, and the delay."""
    should_retry: Callable[[SDKError], bool] | None = None
    """Decides in place of the error's own `retryable`. The limits above still hold."""
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep

    def backoff(self, retries: int) -> float:
        """The seconds to wait when that many retries have been made."""
        delay = min(self.base_delay * self.backoff_multiplier ** min(retries, 64), self.max_delay)
        return delay * random.uniform(0.5, 1.5) if self.jitter else delay

    def delay(self, error: SDKError, retries: int) -> float | None:
        """The seconds to wait before another try, or None if there is to be none."""
        worthwhile = self.should_retry(error) if self.should_retry else error.retryable
        if not worthwhile or retries >= self.max_retries or (error.retry_after or 0) > self.max_delay:
            return None
        return self.backoff(retries) if error.retry_after is None else error.retry_after


async def retry(call: Callable[[], Awaitable[T]], policy: RetryPolicy) -> T:
    attempts = count()
    while True:
        try:
            return await call()
        except SDKError as error:
            if (delay := policy.delay(error, retries := next(attempts))) is None:
                raise
            if policy.on_retry:
                policy.on_retry(error, retries + 1, delay)
            await policy.sleep(delay)
