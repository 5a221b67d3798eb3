"""What Temporal knows of a run: its id, and that some worker should have it."""

import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

TAKE = "take"

_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=3))


@workflow.defn(name="AttractorRun", sandboxed=False)
class RunWorkflow:
    """It ends when the run stops. Resuming or answering the run wakes it, or starts it again."""

    def __init__(self) -> None:
        self._is_due = True

    @workflow.signal
    def wake(self) -> None:
        self._is_due = True

    @workflow.run
    async def run(self, run: str, takeover_seconds: float) -> None:
        while self._is_due:
            self._is_due = False
            deadline: float | None = await workflow.execute_activity(
                TAKE,
                run,
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=timedelta(seconds=takeover_seconds),
                retry_policy=_RETRY,
            )
            if deadline:
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._is_due, timeout=max(deadline - workflow.time(), 0.1))
                self._is_due = True
