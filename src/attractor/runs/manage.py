"""Listing, steering, cancelling and removing runs, from any process."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Self

from attractor.errors import AttractorError
from attractor.journal.inbox import Cancel, Steer
from attractor.journal.records import ENDINGS, Status
from attractor.journal.store import Listing
from attractor.runs.cancelling import cancel_idle
from attractor.runs.history import History
from attractor.runs.home import Home
from attractor.runs.locks import Busy
from attractor.runs.removal import remove_run
from attractor.runs.report import Report

_POLL_SECONDS = 0.05
_STEER_PATIENCE_SECONDS = 3


class Ended(AttractorError):
    """The run is over, and can take no more orders."""


class Manager:
    """Needs no provider, plug-in or workdir. A run is named by its id, the start of it, or `last`."""

    def __init__(self, home: Home | str | Path | None = None) -> None:
        self.home = home if isinstance(home, Home) else Home(home)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.home.close()

    def runs(
        self, *, statuses: Collection[Status] = (), waiting: bool = False, limit: int | None = None, offset: int = 0
    ) -> list[Listing]:
        """Newest first. With `waiting`, only those that are paused or have an open question."""
        end = None if limit is None else offset + limit
        stored = {*statuses, "running"} if "interrupted" in statuses else statuses
        most = sys.maxsize if end is None or "running" in stored else end
        found = map(self._truly, self.home.store.listings(statuses=stored, waiting=waiting, limit=most))
        return list(islice((run for run in found if not statuses or run.status in statuses), offset, end))

    def _truly(self, run: Listing) -> Listing:
        if run.status == "running" and not self.home.is_owned(run.id):
            run = self.home.store.listing(run.id) or run  # It may have stopped in good order since it was listed.
            if run.status == "running" and not self.home.is_owned(run.id):
                run.status = "interrupted"
        return run

    def report(self, name: str) -> Report:
        return self.home.report(name)

    def history(self, name: str) -> History:
        return History(self.home, name)

    async def steer(self, name: str, text: str) -> bool:
        """Leave a message for the run's agents. Says whether a live run has taken it; if not, it waits for one."""
        run = self.home.find(name)
        if not text.strip():
            raise AttractorError("the message is empty; say what the agent is to do")
        self._refuse_if_ended(run, "steer")
        try:
            self.home.store.post(run, letter := Steer(text))
        except UnicodeError as error:
            raise AttractorError("the message is not UTF-8 text") from error
        deadline = time.monotonic() + _STEER_PATIENCE_SECONDS
        while self.home.is_unread(run, letter) and self.home.is_owned(run) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        if not self.home.is_unread(run, letter):
            return True
        self._refuse_if_ended(run, "steer")
        return False

    async def cancel(self, name: str) -> Report:
        """End a run for good, and return once it has stopped."""
        home, run = self.home, self.home.find(name)
        self._refuse_if_ended(run, "cancel")
        home.store.post(run, Cancel())
        while True:
            if not home.is_owned(run):
                with contextlib.suppress(Busy), home.own(run):
                    if (status := await cancel_idle(home, run)) != "cancelled":
                        raise Ended(f"the run {run} {status} before the cancel reached it")
                    return home.report(run)
            await asyncio.sleep(_POLL_SECONDS)

    def _refuse_if_ended(self, run: str, verb: str) -> None:
        if (found := self.home.store.listing(run)) and found.status in ENDINGS:
            raise Ended(f"the run {run} has ended ({found.status}), so there is nothing to {verb}")

    def older_than(self, seconds: float, *, resumable: bool = False) -> list[str]:
        """The runs that ended at least so long ago. With `resumable`, also those paused or interrupted since then."""
        statuses: tuple[Status, ...] = (*ENDINGS, "pending", "paused", "interrupted") if resumable else ENDINGS
        cutoff = time.time() - seconds
        return [run.id for run in self.runs(statuses=statuses) if run.updated <= cutoff]

    def remove(self, name: str) -> str:
        """Remove all that Attractor keeps of a run that is not live, and give its id."""
        home, run = self.home, self.home.find(name)
        try:
            with home.own(run):
                remove_run(home, run)
        except Busy as error:
            raise Busy(f"{error}; to stop it first: attractor cancel {run}") from error
        return run
