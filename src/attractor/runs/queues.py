"""Where a run waits for another process to take it: a server's own queue, or a fleet."""

from typing import Protocol

from msgspec import Struct

from attractor.errors import AttractorError
from attractor.journal.records import RunQueued, Settings
from attractor.journal.writer import Journal
from attractor.runs.home import Home
from attractor.runs.report import Report, report_of


class Queue(Protocol):
    """Takes runs in place of the process that starts, resumes or answers them."""

    name: str

    async def put(self, run_id: str) -> None:
        """See to it that some process resumes the run, which is `pending` in the store."""
        ...


class FleetQueue(Queue, Protocol):
    async def connect(self) -> object:
        """Raise if it could not take a run now."""
        ...


class Queues(Struct, frozen=True):
    """A run that has a `remote` goes to the fleet, and any other to the local queue."""

    home: Home
    local: Queue | None
    fleet: FleetQueue | None

    async def check_fleet(self) -> None:
        """Raise if it could not take a run now."""
        if self.fleet:
            self.home.shared_store()
            await self.fleet.connect()

    def enqueue(self, journal: Journal, chosen: Settings) -> Report:
        """Store the run as `pending`. Its queue hears of it from `announce`."""
        state = journal.state
        if state.created.remote:
            self.home.shared_store()
            if chosen.logs_dir:
                raise AttractorError("a fleet's run has no --logs-dir; read it with `attractor logs`")
        if not (queue := self.fleet if state.created.remote else self.local):
            raise AttractorError(f"the run {state.created.id} is for a fleet; give the runner fleet=Fleet()")
        journal.append(RunQueued(queue.name, chosen))
        journal.commit()
        return report_of(state, self.home.folder(state), owned=False)

    async def announce(self, run: str) -> None:
        """If the run is `pending`, tell its queue."""
        if (listing := self.home.store.listing(run)) and listing.status == "pending":
            for queue in (self.local, self.fleet):
                if queue and queue.name == listing.queue:
                    await queue.put(run)
