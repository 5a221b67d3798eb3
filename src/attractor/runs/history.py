"""What a run has done: its records, as they stand or as they come, and what its stages did to the files."""

import asyncio
import re
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from attractor.errors import AttractorError
from attractor.graph.source import did_you_mean
from attractor.journal.records import Joined, LaneOpened, Record, RunCreated, Snapshotted, StageFinished, StageStarted
from attractor.runs.home import Home
from attractor.runs.travel.remote import mirror
from attractor.workspace.git import GitError, git, repository_root

Numbered = tuple[int, Record]

_encode = msgspec.json.Encoder().encode
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""JSON lets these through, though they steer a terminal or end a line."""


class UnknownStage(AttractorError):
    pass


class Change(Struct, gc=False):
    """The git trees around one visit to a stage, its retries included."""

    lane: str
    before: str
    after: str


class History:
    """Any process may read it, while the run is live or afterwards."""

    def __init__(self, home: Home, name: str) -> None:
        self.home = home
        self.id = home.find(name)

    def records(self, start: int = 0) -> Iterator[Numbered]:
        """The records so far, each with its number, from that number on."""
        return enumerate(self.home.store.records(self.id, start), start)

    async def follow(self, start: int = 0) -> AsyncIterator[Numbered]:
        """The records so far and those to come, until the run has stopped and no queue will carry it on."""
        awaited = ("pending", "running", "interrupted") if self.home.created(self.id).remote else ("pending",)
        while True:
            # Asked first, so that the owner's last records are not missed.
            listing = None if (was_owned := self.home.is_owned(self.id)) else self.home.store.listing(self.id)
            for number, record in self.records(start):
                yield number, record
                start = number + 1
                if start % 256 == 0:
                    await asyncio.sleep(0)
            if not (was_owned or (listing and listing.status in awaited)):
                return
            await asyncio.sleep(self.home.store.poll_seconds / 4)

    def transcript(self, stage: str) -> Iterator[Numbered]:
        """The records of every visit to a stage: prompts, replies, tool calls, answers and outcomes."""
        sought = _Stage(stage)
        for number, record in self.records():
            if sought.owns(record):
                yield number, record
        sought.check(self.id)

    def changes(self, stage: str) -> list[Change]:
        """One for each visit to a stage, on any lane, in the order in which they began."""
        sought, files, visits = _Stage(stage), _Files(), list[Change]()
        latest: dict[str, _Watch] = {}
        watches: list[_Watch] = []
        step = 0
        for _, record in self.records():
            files.apply(record)
            step += isinstance(record, StageStarted)
            match record, sought.owns(record):
                case StageStarted() as start, True:
                    if start.attempt == 1:
                        visits.append(Change(start.lane, tree := files.tree(start.lane), tree))
                        latest[start.lane] = _Watch(visits[-1], files.folders[start.lane], start.kind, step)
                    (watch := latest[start.lane]).last_step, watch.finished = step, False
                    if watch not in watches:
                        watches.append(watch)
                case StageFinished() as end, True:
                    latest[end.lane].finished = True
                    latest[end.lane].touched |= end.touched
                    watches = [watch for watch in watches if watch.touched or not watch.finished]
                case Joined(lane=parent), _:
                    inside = f"{parent}/" * bool(parent)
                    for watch in watches:
                        watch.is_joined |= watch.change.lane != parent and watch.change.lane.startswith(inside)
                case Snapshotted() as snapshot, _:
                    watches = [watch for watch in watches if watch.see(snapshot, files.folders[snapshot.lane])]
                case _:
                    pass
        sought.check(self.id)
        return [change if change.before else Change(change.lane, files.first, files.first) for change in visits]

    def diff(self, stage: str | None = None, *, visit: int | None = None, stat: bool = False, limit: int = -1) -> bytes:
        """A patch of the whole run, or of one visit to a stage: the last, unless `visit` counts from 1 to another."""
        if stage is None:
            files = _Files()
            for _, record in self.records():
                files.apply(record)
            return self.patch(Change("", files.first, files.tree("")), stat=stat, limit=limit)
        visits = self.changes(stage)
        if visit is not None and not 1 <= visit <= len(visits):
            raise UnknownStage(f"`{stage}` has no visit {visit}; it has had {len(visits)}")
        return self.patch(visits[(visit or 0) - 1], stat=stat, limit=limit)

    def patch(self, change: Change, *, stat: bool = False, limit: int = -1) -> bytes:
        """Its paths are from the repository's root. It is bytes, at most `limit`, since files need not be text."""
        created = self.home.created(self.id)
        folder = created.users_workdir
        if created.remote:
            if not change.before:
                return b""  # No worker has had it yet.
            folder = mirror(self.home.path, self.home.store, self.id, created.remote, change.before, change.after)
        if not change.before:
            raise AttractorError(f"the run {self.id} has no diff: {folder} was not in a git repository when it ran")
        if (root := repository_root(folder)) is None:
            raise AttractorError(f"the repository at {folder}, which held the run's snapshots, is gone")
        form = ["--stat"] if stat else ["--patch", "--binary"]
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "patch")
            options = ["-r", "--find-renames", "--no-ext-diff", "--no-textconv", "--no-color", f"--output={output}"]
            try:
                git(root, "diff-tree", *options, *form, change.before, change.after)
            except GitError as error:
                raise GitError(f"the snapshots of the run {self.id} cannot be read: {error}") from error
            with output.open("rb") as patch:
                return patch.read(limit)


class _Stage:
    """Picks one stage's records out of all of a run's."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._prefixes = {"": ""}
        self._lanes: set[str] = set()
        self._seen: set[str] = set()

    def owns(self, record: Record) -> bool:
        if isinstance(record, LaneOpened):
            self._prefixes[record.lane] = record.prefix
        elif isinstance(record, StageStarted):
            self._seen.add(name := self._prefixes[record.lane] + record.stage)
            if name == self.name:
                self._lanes.add(record.lane)
            else:
                self._lanes.discard(record.lane)
        owned = (lane := getattr(record, "lane", None)) in self._lanes
        if isinstance(record, StageFinished):
            self._lanes.discard(lane)
        return owned

    def check(self, run: str) -> None:
        if self.name not in self._seen:
            hint = did_you_mean(self.name, self._seen, f"see its path with: attractor show {run}")
            raise UnknownStage(f"the run {run} has not been to a stage `{self.name}`; {hint}")


class _Watch(Struct, eq=False):
    """A visit whose snapshots are still to come. They are taken as the lane goes on, so they arrive late."""

    change: Change
    folder: str
    kind: str
    first_step: int
    last_step: int = 0
    finished: bool = False
    touched: bool = False
    has_own: bool = False
    is_joined: bool = False
    """Its lane is gone, so the folder's next snapshot stands in for its own."""

    def see(self, snapshot: Snapshotted, folder: str) -> bool:
        """Says whether more are to come. Later ones with the same step hold what a person did in a pause."""
        change = self.change
        if snapshot.lane == change.lane and self.first_step <= snapshot.step <= self.last_step:
            change.after, self.has_own = snapshot.tree, True
            return not (self.finished and snapshot.step == self.last_step)
        if self.is_joined and folder == self.folder:
            change.after = snapshot.tree
            return False
        is_inside = self.kind in ("fork", "child") and snapshot.step > self.first_step
        if folder == self.folder and not (self.has_own or is_inside):
            change.before = change.after = snapshot.tree
        return True


class _Files:
    """The latest tree of each folder. Lanes that share a folder see each other's changes."""

    def __init__(self) -> None:
        self.first = ""
        self.folders: dict[str, str] = {}
        self._trees: dict[str, str] = {}

    def tree(self, lane: str) -> str:
        return self._trees.get(self.folders[lane], "")

    def apply(self, record: Record) -> None:
        if isinstance(record, Snapshotted):
            self._trees[self.folders[record.lane]] = record.tree
            self.first = self.first or record.tree
        elif isinstance(record, LaneOpened):
            self.folders[record.lane] = folder = _on_any_worker(record.workdir)
            self._trees[folder] = record.base or self.tree(record.parent)
        elif isinstance(record, RunCreated):
            self.folders[""] = _on_any_worker(record.workdir)


def _on_any_worker(workdir: str) -> str:
    return workdir.rpartition("/.private/")[2]


def json_line(number: int, record: Record) -> str:
    """A record as one line of JSON, with its number as `seq`."""
    return f'{{"seq":{number},' + _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", _encode(record).decode()[1:])
