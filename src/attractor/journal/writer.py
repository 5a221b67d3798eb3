"""The journal of one run, as its owner appends to it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import msgspec

from attractor.journal.records import Record, RunCreated
from attractor.journal.state import RunState
from attractor.journal.store import Listing, Row, Store, StoreError

Listener = Callable[[Record], None]

_TURN_SECONDS = 0.003
"""For so long, a lone lane commits without letting other tasks in: a turn of the loop costs much of a step."""

_encode = msgspec.json.Encoder().encode
_flushing: "dict[tuple[asyncio.AbstractEventLoop, Store], set[Journal]]" = {}


def read_state(store: Store, run: str) -> RunState:
    records = store.records(run)
    if not isinstance(created := next(records, None), RunCreated):
        raise StoreError(f"run {run} in {store.name} has no records")
    return _fold(store, RunState(created), records)


async def catch_up(store: Store, state: RunState) -> RunState:
    """Add to a state what its run's owner has committed since, letting other tasks in between pages."""
    while page := list(islice(store.records(state.created.id, state.length), 500)):
        _fold(store, state, page)
        if len(page) < 500:
            break
        await asyncio.sleep(0)
    return state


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
        self.before_commit: Callable[[Sequence[Record]], None] | None = None
        """Is shown the records of each commit, and may add to them."""
        self._turn_ends = 0.0
        self._id = state.created.id
        self._pending: list[Record] = []
        self._rows: list[Row] = []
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
        """The number of the next record that listeners will be told of. All before it are on disk."""
        return self.state.length - len(self._pending)

    def append(self, record: Record) -> None:
        record.at = time.time()
        row = (self._id, self.state.length, _encode(record))
        self.state.apply(record)
        self._rows.append(row)
        self._pending.append(record)

    def extend(self, records: Iterable[Record]) -> None:
        for record in records:
            self.append(record)

    def consume(self, letter: int) -> None:
        """Take a letter out of the inbox, with the next commit."""
        self._letters.append(letter)

    async def flush(self) -> None:
        """Return once every record so far is on disk. Lanes and runs that get here together share one commit."""
        if len(self.state.lanes) == 1 and time.monotonic() < self._turn_ends:
            self.commit()
            return
        key = asyncio.get_running_loop(), self.store
        (together := _flushing.setdefault(key, set())).add(self)
        try:
            await asyncio.sleep(0)
        finally:
            if is_first := _flushing.get(key) is together:
                del _flushing[key]
        self._turn_ends = time.monotonic() + _TURN_SECONDS * (len(together) == 1)
        if is_first and len(together) > 1:
            with contextlib.suppress(StoreError):  # Each then tries alone, so that one's fault is not another's.
                self._write([journal for journal in together if journal._rows and not journal._failure])
        self.commit()

    def commit(self) -> None:
        """A failure is final, like a crash. What was recorded after it might take it for a fault in the work."""
        if self._failure:
            raise self._failure
        try:
            if self._rows or self._letters:
                self._write([self])
            else:
                self.store.check(self._id, self.state.length)
        except StoreError as error:
            self._failure = error
            raise
        committed, self._pending = self._pending, []
        for listener in self.listeners:
            for record in committed:
                listener(record)

    def _write(self, journals: list["Journal"]) -> None:
        rows: list[Row] = []
        listings: list[Listing] = []
        letters: list[int] = []
        for each in journals:
            if each.before_commit:
                each.before_commit(each._pending)
            rows += each._rows
            letters += each._letters
            if _listed(each.state) != each._listed:
                listings.append(Listing.of(each.state))
        self.store.append(rows, listings, letters)
        for each in journals:
            each._rows, each._letters, each._listed = [], [], _listed(each.state)


def _listed(state: RunState) -> tuple[str, float, int]:
    return state.status, state.cost_usd, len(state.questions)
