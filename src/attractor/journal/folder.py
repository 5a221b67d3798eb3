"""The run folder: a view of the state as plain files, for people and scripts. Nothing is read back from it."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from attractor.journal.lanes import Visit
from attractor.journal.records import Outcome
from attractor.journal.state import RunState

ARTIFACT_SIZE = 102_400

_RESERVED = ("manifest.json", "checkpoint.json", "artifacts")


class Checkpoint(Struct, kw_only=True):
    timestamp: datetime
    current_node: str | None
    completed_nodes: list[str]
    node_retries: dict[str, int]
    context: dict[str, Any]
    logs: list[str]


def checkpoint_of(state: RunState, folder: Path) -> Checkpoint:
    return Checkpoint(
        timestamp=datetime.fromtimestamp(state.updated, UTC),
        current_node=state.completed[-1] if state.completed else None,
        completed_nodes=state.completed,
        node_retries={name: n for name, visit in state.latest.items() if (n := visit.start.attempt - 1)},
        context=outline(state.main.context, folder),
        logs=state.warnings,
    )


class RunFolder:
    _following = 0

    def __init__(self, path: Path, state: RunState) -> None:
        self.path = path
        self.state = state
        self._length = 0
        self._artifacts: dict[str, object] = {}
        self._written: dict[str, tuple[int, int, bool]] = {}

    async def follow(self) -> None:
        """Keep up with the run, in at most a fiftieth of the time, which all of a process's runs share."""
        took = 0.001
        RunFolder._following += 1
        try:
            while True:
                await asyncio.sleep(max(0.5, 50 * took * RunFolder._following))
                took, began = 0.001, time.monotonic()
                with contextlib.suppress(OSError):  # The last write, when the run stops, reports it.
                    for _ in self._writing():
                        took += time.monotonic() - began
                        await asyncio.sleep(0)
                        began = time.monotonic()
                took += time.monotonic() - began
        finally:
            RunFolder._following -= 1

    def write(self) -> None:
        for _ in self._writing():
            pass

    def _writing(self) -> Iterator[None]:
        """Stops after each stage, since thousands of them would hold up the run, and a server."""
        state = self.state
        if (length := state.length) == self._length:
            return
        self.path.mkdir(parents=True, exist_ok=True)
        for name, visit in list(state.latest.items()):
            progress = (visit.step, len(visit.prompts), visit.outcome is not None)
            if self._written.get(name) != progress:
                self._write_stage(visit)
                self._written[name] = progress
                yield
        self._write_artifacts()
        created = state.created
        manifest = {
            "id": created.id,
            "name": created.name,
            "goal": created.goal,
            "pipeline": created.file,
            "workdir": created.workdir,
            "start_time": datetime.fromtimestamp(created.at, UTC),
            "status": state.status,
        }
        _replace(f"{self.path}/manifest.json", _json(manifest))
        _replace(f"{self.path}/checkpoint.json", _json(checkpoint_of(state, self.path)))
        self._length = length

    def _write_artifacts(self) -> None:
        for name, value in self.state.main.context.items():
            if self._artifacts.get(name) is not value and _is_large(value):
                (path := _artifact(self.path, name)).parent.mkdir(exist_ok=True)
                _replace(str(path), msgspec.json.encode(value))
                self._artifacts[name] = value

    def _write_stage(self, visit: Visit) -> None:
        folder = f"{self.path}/{_folder_name(visit.name)}"
        os.makedirs(folder, exist_ok=True)
        if visit.prompts:
            _replace(f"{folder}/prompt.md", visit.prompts[0].encode())
        if (outcome := visit.outcome) is None:
            for earlier in ("response.md", "output.txt", "status.json"):
                Path(folder, earlier).unlink(missing_ok=True)
            return
        if visit.prompts:
            _replace(f"{folder}/response.md", outcome.output.encode())
        elif visit.start.kind == "tool":
            _replace(f"{folder}/output.txt", "\n".join(filter(None, (outcome.output, outcome.stderr))).encode())
        _replace(f"{folder}/status.json", _json(_status(outcome)))


def outline(values: Mapping[str, object], folder: Path) -> dict[str, object]:
    """Values for a view, each large one replaced by the path of its file in the run folder."""
    return {
        name: {"artifact": str(_artifact(folder, name))} if _is_large(value) else value
        for name, value in values.items()
    }


def _is_large(value: object) -> bool:
    size = len(value) if isinstance(value, str) else len(msgspec.json.encode(value))
    return size > ARTIFACT_SIZE


def _artifact(folder: Path, name: str) -> Path:
    return folder / "artifacts" / f"{_folder_name(name)}.json"


def _status(outcome: Outcome) -> dict[str, object]:
    fields = ("preferred_label", "suggested_next_ids", "context_updates", "notes", "failure_reason")
    return {"outcome": outcome.status, **{name: getattr(outcome, name) for name in fields}}


def _folder_name(stage: str) -> str:
    """A stage may have any name, such as `..`."""
    if stage.isidentifier() and len(stage) <= 60 and stage not in _RESERVED:
        return stage
    name = quote(stage, safe=" ")[:200]
    return f"%{name}" if name in _RESERVED or name[:1] in ("", ".") else name


def _json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def _replace(path: str, data: bytes) -> None:
    # An agent may write in `artifacts`, so a link there must not be followed.
    with open(f"{path}.partial", "wb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o666)) as file:
        file.write(data)
    os.replace(f"{path}.partial", path)
