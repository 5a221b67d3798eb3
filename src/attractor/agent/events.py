"""What a session's listeners are told: its transcript's entries, the model's stream, and these."""

from typing import Literal

from msgspec import Struct

from attractor.llm.streaming import StreamEvent
from attractor.llm.transcript import Entry


class Notice(Struct, frozen=True):
    kind: Literal["session_start", "session_end", "processing_end", "turn_limit", "loop_detection", "warning", "error"]
    message: str = ""


class FullOutput(Struct, frozen=True):
    """A tool's output before it was cut down for the model. It comes just before that call's `ToolFinished`.

    Of a command that prints a great deal, it holds the two ends, and names the file that has the rest.
    """

    call_id: str
    text: str


Event = Entry | StreamEvent | Notice | FullOutput
