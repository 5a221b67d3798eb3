"""Server-sent events. Each client reads the store at its own pace, so a slow one costs a run nothing."""

import asyncio
import time
from collections import deque
from collections.abc import Generator
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary

import msgspec
from aiohttp import web

from attractor.engine.run import Run
from attractor.journal.records import ENDINGS
from attractor.journal.writer import Journal
from attractor.llm.streaming import StreamEvent, StreamEventType
from attractor.runs.history import History
from attractor.server.events import Teller

_POLL_SECONDS = 0.25
"""For a run that another process has."""
_GATHER_SECONDS = 0.05
_KEEP_ALIVE_SECONDS = 15
_WRITES_A_SECOND = 1000
_PAGE = 500
_PAGE_BYTES = 256 * 1024
_MOST_DELTAS = 2000

_encode = msgspec.json.Encoder().encode


class _Client:
    def __init__(self) -> None:
        self.cursor = 0
        self.news = asyncio.Event()
        self.deltas = deque[tuple[int, str, str]](maxlen=_MOST_DELTAS)
        """Each with its lane, and the number of the next record as it came. They are not stored."""


class Audience:
    """Wakes the clients of the runs that this process has."""

    def __init__(self) -> None:
        self._clients: dict[str, set[_Client]] = {}
        self._journals = WeakValueDictionary[str, Journal]()
        self.is_closing = False

    def journal(self, run: str) -> Journal | None:
        """Of a run that is at work in this process."""
        journal = self._journals.get(run)
        return journal if journal and journal.state.status == "running" else None

    def observe(self, run: Run) -> None:
        name = run.state.created.id

        def wake(_: object) -> None:
            for client in self._clients.get(name, ()):
                client.news.set()

        def show(lane: str, event: StreamEvent) -> None:
            if event.type == StreamEventType.TEXT_DELTA:
                for client in self._clients.get(name, ()):
                    client.deltas.append((run.journal.committed, lane, event.delta))
                    client.news.set()

        self._journals[name] = run.journal
        run.journal.listeners.append(wake)
        run.services.on_delta = show

    @contextmanager
    def _attending(self, run: str) -> Generator[_Client]:
        self._clients.setdefault(run, set()).add(client := _Client())
        try:
            yield client
        finally:
            self._clients[run].remove(client)
            if not self._clients[run]:
                del self._clients[run]

    async def stream(self, response: web.StreamResponse, history: History, after: int) -> None:
        """Send the events after that one, until the run has ended or is removed."""
        run, teller, quiet_since = history.id, Teller(), time.monotonic()
        with self._attending(run) as client:
            while teller.status not in ENDINGS and not self.is_closing:
                client.news.clear()
                journal, frames, is_behind = self.journal(run), bytearray(), False
                if not (journal or history.home.store.has(run)):
                    return
                if not journal or journal.committed > client.cursor:
                    is_behind = _read(client, teller, history, after, frames)
                frames += _deltas(client, teller)
                if frames or time.monotonic() - quiet_since > _KEEP_ALIVE_SECONDS:
                    await response.write(frames or b": still here\n\n")
                    quiet_since = time.monotonic()
                if is_behind or teller.status in ENDINGS:
                    await asyncio.sleep(0)
                    continue
                # The more clients, the more each is sent at a time.
                await asyncio.sleep(max(_GATHER_SECONDS, len(self._clients) / _WRITES_A_SECOND))
                with suppress(TimeoutError):
                    async with asyncio.timeout(_KEEP_ALIVE_SECONDS if journal else _POLL_SECONDS):
                        await client.news.wait()


def _read(client: _Client, teller: Teller, history: History, after: int, frames: bytearray) -> bool:
    """Add a page of events to the frames, and say whether it filled up."""
    for count, (number, record) in enumerate(history.records(client.cursor), 1):
        frames += _deltas(client, teller)
        if (event := teller.tell(number, record)) and number > after:
            frames += b"id: %d\n%s" % (number, _frame(event.event, event.data))
        client.cursor += 1
        if count == _PAGE or len(frames) > _PAGE_BYTES:
            return True
    return False


def _deltas(client: _Client, teller: Teller) -> bytes:
    """One frame for each lane, of the text that came before the client's next record."""
    texts: dict[str, list[str]] = {}
    while client.deltas and client.deltas[0][0] <= client.cursor:
        _, lane, text = client.deltas.popleft()
        texts.setdefault(lane, []).append(text)
    return b"".join(
        _frame("agent.delta", {"lane": lane, "stage": teller.stages.get(lane, ""), "text": "".join(parts)})
        for lane, parts in texts.items()
    )


def _frame(name: str, data: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), _encode(data))
