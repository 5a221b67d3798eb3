"""Where a session's transcript is kept. A caller that stores the entries can resume the session."""

from typing import Protocol

from attractor.llm.transcript import Entry, ToolFinished, Transcript, UserInput

_ABANDONED = "The task was stopped before this call finished. It may have done all, some or none of its work."


class Recorder(Protocol):
    transcript: Transcript

    def record(self, entry: Entry) -> None:
        """Apply the entry to the transcript."""
        ...

    async def commit(self, entry: Entry | None = None) -> None:
        """Awaited before an effect: record what announces it, and make all safe. May raise instead, to stop."""
        ...

    def child(self, name: str) -> "Recorder":
        """The recorder of a subagent, new or not."""
        ...

    def children(self) -> list[str]: ...


class MemoryRecorder:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self._children: dict[str, MemoryRecorder] = {}

    def record(self, entry: Entry) -> None:
        self.transcript.apply(entry)

    async def commit(self, entry: Entry | None = None) -> None:
        if entry:
            self.record(entry)

    def child(self, name: str) -> "MemoryRecorder":
        return self._children.setdefault(name, MemoryRecorder())

    def children(self) -> list[str]:
        return list(self._children)


def new_task(transcript: Transcript, text: str) -> list[Entry]:
    """The entries that begin a task. Calls that a stopped task left open are not this one's to run."""
    return [*(ToolFinished(call.result(_ABANDONED, is_error=True)) for call in transcript.unanswered), UserInput(text)]
