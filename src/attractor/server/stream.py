"""Server-sent events. Each client reads the store at its own pace, so a slow one costs a run nothing."""

import asyncio
import time
from collections import deque
from collections.abc import Generator
from contextlib import contextmanager, suppress
from itertools import islice

import msgspec
from aiohttp import web

from attractor.engine.run import Run
from attractor.journal.records import ENDINGS
from attractor.llm.streaming import StreamEvent, StreamEventType
from attractor.runs.history import History
from attractor.server.events import Teller

_POLL_SECONDS = 0.25
"""For a run that another process has."""
_GATHER_SECONDS = 0.05
_KEEP_ALIVE_SECONDS = 15
_PAGE = 200
_MOST_DELTAS = 2000

_encode = msgspec.json.Encoder().encode


class _Client:
    def __init__(self) -> None:
        self.news = asyncio.Event()
        self.deltas = deque[tuple[int, str, str]](maxlen=_MOST_DELTAS)
        """Each with its lane, and the number of the next record as it came. They are not stored."""


class Audience:
    """Wakes the clients of the runs that this process has."""

    def __init__(self) -> None:
        self._clients: dict[str, set[_Client]] = {}
        self.is_closing = False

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
        teller, cursor, quiet_since = Teller(), 0, time.monotonic()
        with self._attending(history.id) as client:
            while teller.status not in ENDINGS and not self.is_closing:
                client.news.clear()
                page, frames = list(islice(history.records(cursor), _PAGE)), list[bytes]()
                for number, record in page:
                    frames += _deltas(client, teller, number)
                    if (event := teller.tell(number, record)) and number > after:
                        frames.append(b"id: %d\n%s" % (number, _frame(event.event, event.data)))
                cursor += len(page)
                frames += _deltas(client, teller, cursor)
                if frames or time.monotonic() - quiet_since > _KEEP_ALIVE_SECONDS:
                    if not (page or history.home.store.has(history.id)):
                        return
                    await response.write(b"".join(frames) or b": still here\n\n")
                    quiet_since = time.monotonic()
                if len(page) == _PAGE or teller.status in ENDINGS:
                    await asyncio.sleep(0)
                    continue
                await asyncio.sleep(_GATHER_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await client.news.wait()


def _deltas(client: _Client, teller: Teller, before: int) -> list[bytes]:
    """One frame for each lane, of the text that came before that record."""
    texts: dict[str, list[str]] = {}
    while client.deltas and client.deltas[0][0] <= before:
        _, lane, text = client.deltas.popleft()
        texts.setdefault(lane, []).append(text)
    return [
        _frame("agent.delta", {"lane": lane, "stage": teller.stages.get(lane, ""), "text": "".join(parts)})
        for lane, parts in texts.items()
    ]


def _frame(name: str, data: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), _encode(data))
