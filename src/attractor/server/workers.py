"""The server's own queue: a number of slots, in this process, that take runs in turn."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from attractor.runs.locks import Owned
from attractor.runs.runner import Runner

_log = logging.getLogger("attractor")


class Workers:
    """Holds nothing that the store does not: after a restart, it finds its runs there by its name."""

    def __init__(self, name: str, runner: Runner, slots: int, on_stop: str | None) -> None:
        self.name = name
        self._runner = runner
        self._slots = slots
        self._on_stop = on_stop
        self._order = asyncio.Queue[str]()
        self._waiting: set[str] = set()
        self._alarms: dict[str, asyncio.TimerHandle] = {}

    async def put(self, run_id: str) -> None:
        self._add(run_id)

    def _add(self, run: str) -> None:
        if alarm := self._alarms.pop(run, None):
            alarm.cancel()
        if run not in self._waiting:
            self._waiting.add(run)
            self._order.put_nowait(run)

    @asynccontextmanager
    async def at_work(self) -> AsyncGenerator[None]:
        """On the way out, runs are interrupted, to be taken again at the next start."""
        unfinished = ("pending", "running", "interrupted", "paused")
        for run in reversed(self._runner.home.store.listings(statuses=unfinished, limit=2**31)):
            if run.queue == self.name and (run.status != "paused" or run.questions):
                self._add(run.id)
        slots = [asyncio.ensure_future(self._work()) for _ in range(self._slots)]
        try:
            yield
        finally:
            for each in (*slots, *self._alarms.values()):
                each.cancel()
            await asyncio.gather(*slots, return_exceptions=True)

    async def _work(self) -> None:
        while True:
            self._waiting.remove(run := await self._order.get())
            try:
                due = await self._runner.take(run, self._on_stop)
            except Owned:  # Whoever has it may only be putting it in the queue.
                listing = self._runner.home.store.listing(run)
                due = time.time() + 1 if listing and listing.status == "pending" else None
            except Exception as error:
                _log.error("the run %s was interrupted: %s", run, error)
                continue
            if due:
                self._alarms[run] = asyncio.get_running_loop().call_later(due - time.time(), self._add, run)
