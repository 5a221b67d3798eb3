"""The journal of one run, as its owner appends to it."""

import asyncio
import time
from collections.abc import Callable, Iterable

import msgspec

from attractor.journal.records import Record, RunCreated
from attractor.journal.state import RunState
from attractor.journal.store import Listing, Store, StoreError

Listener = Callable[[Record], None]

_encode = msgspec.json.Encoder().encode


def read_state(store: Store, run: str) -> RunState:
    records = store.records(run)
    if not isinstance(created := next(records, None), RunCreated):
        raise StoreError(f"run {run} in {store.path} has no records")
    return _fold(store, RunState(created), records)


def catch_up(store: Store, state: RunState) -> RunState:
    """Add to a state what its run's owner has committed since."""
    return _fold(store, state, store.records(state.created.id, state.length))


def _fold(store: Store, state: RunState, records: Iterable[Record]) -> RunState:
    run = state.created.id
    for record in records:
        try:
            state.apply(record)
        except (LookupError, AssertionError) as error:
            raise store.damaged(run, state.length, "it does not follow from those before it") from error
    return state


class Journal:
    """A record changes the state at once, and reaches the disk with the next commit."""

    def __init__(self, store: Store, state: RunState) -> None:
        self.store = store
        self.state = state
        self.listeners: list[Listener] = []
        """Each is told of a record once it is on disk."""
        self._id = state.created.id
        self._pending: list[Record] = []
        self._rows: list[tuple[str, int, bytes]] = []
        self._letters: list[int] = []
        self._listed: tuple[str, float, int] | None = None
        self._failure: StoreError | None = None

    @classmethod
    def create(cls, store: Store, created: RunCreated) -> "Journal":
        created.at = time.time()
        journal = cls(store, RunState(created))
        journal._pending.append(created)
        journal._rows.append((created.id, 0, _encode(created)))
        return journal

    @property
    def committed(self) -> int:
        """How many records are on disk, which is also the number of the next that listeners will be told of."""
        return self.state.length - len(self._pending)

    def append(self, record: Record) -> None:
        record.at = time.time()
        row = (self._id, self.state.length, _encode(record))
        self.state.apply(record)
        self._rows.append(row)
        self._pending.append(record)

    def consume(self, letter: int) -> None:
        """Take a letter out of the inbox, with the next commit."""
        self._letters.append(letter)

    async def flush(self) -> None:
        """Return once every record so far is on disk. Lanes that get here together share one commit."""
        await asyncio.sleep(0)
        self.commit()

    def commit(self) -> None:
        """A failure is final, like a crash. What was recorded after it might take it for a fault in the work."""
        if self._failure:
            raise self._failure
        if not (self._rows or self._letters):
            return
        state, listing = self.state, None
        if (listed := (state.status, state.cost_usd, len(state.questions))) != self._listed:
            listing = Listing.of(state)
        try:
            self.store.append(self._rows, listing, self._letters)
        except StoreError as error:
            self._failure = error
            raise
        committed, self._listed = self._pending, listed
        self._pending, self._rows, self._letters = [], [], []
        for listener in self.listeners:
            for record in committed:
                listener(record)
