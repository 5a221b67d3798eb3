"""The run folder: a view of the state as plain files, for people and scripts. Nothing is read back from it."""

import asyncio
import contextlib
import os
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

import msgspec

from attractor.journal.lanes import Visit
from attractor.journal.records import Outcome
from attractor.journal.state import RunState

_RESERVED = ("manifest.json", "checkpoint.json", "artifacts")


class RunFolder:
    def __init__(self, path: Path, state: RunState) -> None:
        self.path = path
        self.state = state
        self._length = 0
        self._written: dict[str, tuple[int, int, bool]] = {}

    async def follow(self) -> None:
        """Keep up with the run, in at most a fiftieth of the time."""
        pause = 0.5
        while True:
            await asyncio.sleep(pause)
            began = time.monotonic()
            with contextlib.suppress(OSError):  # The last write, when the run stops, reports it.
                self.write()
            pause = max(0.5, 50 * (time.monotonic() - began))

    def write(self) -> None:
        state = self.state
        if state.length == self._length:
            return
        self.path.mkdir(parents=True, exist_ok=True)
        for name, visit in state.latest.items():
            progress = (visit.step, len(visit.prompts), visit.outcome is not None)
            if self._written.get(name) != progress:
                self._write_stage(visit)
                self._written[name] = progress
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
        checkpoint = {
            "timestamp": datetime.fromtimestamp(state.updated, UTC),
            "current_node": state.completed[-1] if state.completed else None,
            "completed_nodes": state.completed,
            "node_retries": {name: n for name, visit in state.latest.items() if (n := visit.start.attempt - 1)},
            "context": state.main.context,
            "logs": state.warnings,
        }
        _replace(f"{self.path}/manifest.json", _json(manifest))
        _replace(f"{self.path}/checkpoint.json", _json(checkpoint))
        self._length = state.length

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
    with open(f"{path}.partial", "wb", buffering=0) as file:
        file.write(data)
    os.replace(f"{path}.partial", path)
