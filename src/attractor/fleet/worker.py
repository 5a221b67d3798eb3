"""A worker takes runs from Temporal, and carries each on through `runs`."""

import asyncio
import contextlib
import logging
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker as TemporalWorker

from attractor.engine.run import Handover, Run
from attractor.errors import AttractorError
from attractor.fleet.queue import Fleet
from attractor.fleet.workflow import TAKE, RunWorkflow
from attractor.journal.records import ENDINGS
from attractor.journal.store import Damaged, StoreError
from attractor.runs.home import Home
from attractor.runs.locks import Owned
from attractor.runs.runner import Runner

_BEAT_SECONDS = 0.2
_TIDY_SECONDS = 60
_log = logging.getLogger("attractor")


class Worker:
    """Each run has a thread and an event loop, so that one which blocks holds up neither heartbeats nor the others."""

    def __init__(self, home: Home, fleet: Fleet, draining: asyncio.Event, on_stop: str | None = None) -> None:
        """Once `draining` is set, its runs finish their calls in flight, and go to other workers."""
        self._home, self._store, self._fleet = home, home.shared_store(), fleet
        self._draining, self._on_stop = draining, on_stop

    async def work(self, slots: int, drain_seconds: float) -> None:
        self._threads = ThreadPoolExecutor(slots)
        worker = TemporalWorker(
            await self._fleet.connect(),
            task_queue=self._fleet.task_queue,
            workflows=[RunWorkflow],
            activities=[self.take],
            max_concurrent_activities=slots,
            max_cached_workflows=0,  # A workflow that sticks to a dead worker waits for a timeout.
            # Each open poll of a frozen worker can swallow a run until it times out.
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
            graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
        )
        tidying = asyncio.ensure_future(self._keep_tidy())
        try:
            with self._threads:
                async with worker:
                    _log.info("taking up to %d runs at once from %s", slots, self._fleet.name)
                    await self._draining.wait()
                    _log.info("draining")
        except RuntimeError as error:
            advice = "check TEMPORAL_NAMESPACE and TEMPORAL_API_KEY"
            raise AttractorError(f"Temporal refused this worker ({error}); {advice}") from error
        finally:
            tidying.cancel()

    async def _keep_tidy(self) -> None:
        """Drop the files of runs that are over. One worker, the lock's holder, also looks for stranded runs."""
        while True:
            with contextlib.ExitStack() as held:
                try:
                    for checkout in list((self._home.path / "runs").glob("*/.private/checkout")):
                        await asyncio.to_thread(self._clear, checkout.parents[1].name)
                    if await asyncio.to_thread(self._store.try_to_own, self._fleet.name):
                        held.callback(self._store.disown, self._fleet.name)
                        await self._send_on()
                except (AttractorError, OSError) as error:
                    _log.warning("%s", error)
                await asyncio.sleep(_TIDY_SECONDS)

    async def _send_on(self) -> None:
        """A submitter may have died before Temporal heard of its run, or Temporal may have lost its history."""
        unfinished = ("pending", "running", "interrupted")
        for run in await asyncio.to_thread(self._store.listings, statuses=unfinished, limit=sys.maxsize):
            if run.queue == self._fleet.name:
                await self._fleet.put(run.id, wake=False)

    def _clear(self, run: str) -> None:
        with contextlib.suppress(StoreError):  # It is tried again later.
            if (listing := self._store.listing(run)) is None or listing.status in ENDINGS:
                shutil.rmtree(self._home.private(run).parent, ignore_errors=True)

    def _set_aside(self, run: str) -> None:
        """No record can follow a damaged one, so only the index says that the run is paused."""
        if listing := self._store.listing(run):
            listing.status = "paused"
            self._store.append([], [listing], [])

    @activity.defn(name=TAKE)
    async def take(self, run: str) -> float | None:
        """Gives the time at which the run is due again. If it raises, Temporal gives the run to a worker again."""
        turn = _Turn(self._home, run, self._on_stop, is_takeover=activity.info().attempt > 1)
        working = asyncio.wrap_future(self._threads.submit(asyncio.run, turn.take()))
        while not working.done():
            activity.heartbeat()
            turn.must_hand_over = self._draining.is_set()
            try:
                await asyncio.wait([working], timeout=_BEAT_SECONDS)
            except asyncio.CancelledError:
                turn.must_stop = True
        if error := working.exception():
            _log.warning("run %s is given up: %s", run, error)
            if isinstance(error, Damaged):
                return await asyncio.to_thread(self._set_aside, run)
            # Its words could hold a prompt or a command's output, which must stay out of Temporal's history.
            raise ApplicationError(f"the worker gave the run up ({type(error).__name__}); see its log") from None
        await asyncio.to_thread(self._clear, run)
        return working.result()


class _Turn:
    """A worker's time with a run. The flags are set from another thread."""

    def __init__(self, home: Home, run: str, on_stop: str | None, *, is_takeover: bool) -> None:
        self._home, self._run, self._on_stop, self._is_takeover = home, run, on_stop, is_takeover
        self.must_hand_over = self.must_stop = False

    async def take(self) -> float | None:
        held: list[Run] = []
        async with Runner(home=self._home, observers=[held.append], is_worker=True) as runner:
            taking = asyncio.ensure_future(self._take(runner))
            while not (await asyncio.wait([taking], timeout=_BEAT_SECONDS))[0]:
                if (self.must_stop or (self.must_hand_over and not held)) and not taking.cancelling():
                    taking.cancel()
                elif self.must_hand_over and held:
                    held[0].halt(Handover("its worker is stopping"))
        if taking.cancelled() or (held and held[0].state.status == "interrupted"):
            raise Handover("this worker is stopping, or Temporal has given the run to another")
        if held:
            _log.info("run %s %s", self._run, held[0].state.status)
        return taking.result()

    async def _take(self, runner: Runner) -> float | None:
        """Temporal tries again once it has given up on the last worker, so one that still has the run is stalled."""
        for patience in range(10):
            with contextlib.suppress(Owned):
                return await runner.take(self._run, self._on_stop)
            if self._is_takeover and patience == 3:
                self._home.shared_store().evict(self._run)
            await asyncio.sleep(0.1)
        return await runner.take(self._run, self._on_stop)
