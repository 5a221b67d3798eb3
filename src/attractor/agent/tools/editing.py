"""Changing text without disturbing what a model cannot see: line ends, a BOM, and bytes that are not UTF-8."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from difflib import SequenceMatcher
from heapq import nlargest

from attractor.agent.tools.base import ToolError
from attractor.workspace.local import Workspace

BOM = "\ufeff"
UNREADABLE = "\ufffd"
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_WORD = re.compile(r"\w+")
_MAX_COMPARED = 200_000
_MAX_QUOTED = 30


def decode(data: bytes) -> tuple[str, str]:
    """The BOM, if there is one, and the text. `encode` gives the same bytes back."""
    text = data.decode(errors="surrogateescape")
    return BOM * text.startswith(BOM), text.removeprefix(BOM)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def as_shown(text: str) -> str:
    """The text as a model reads it."""
    return _RAW_BYTE.sub(UNREADABLE, text).replace("\r\n", "\n")


def split_lines(text: str) -> list[str]:
    """The lines with their ends. Unlike `str.splitlines`, a form feed ends none."""
    return _LINE.findall(text)


def line_end(text: str) -> str:
    return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"


def refuse_marker(workspace: Workspace, text: str) -> None:
    if workspace.secrets.holds_marker(text):
        raise ToolError("The text holds a redaction marker, which would overwrite a real secret. Edit around it.")


def carry_over(old: str, new: str, end: str) -> str:
    """The new text in the old one's form: a line that stays keeps its bytes, and a new one ends in `end`."""
    if "\r\n" in new or (end == "\n" and as_shown(old) == old):
        return new
    originals: defaultdict[str, deque[str]] = defaultdict(deque)
    for line in split_lines(old):
        originals[as_shown(line)].append(line)
    text = "".join(
        same.popleft() if (same := originals.get(line)) else line.replace("\n", end) for line in split_lines(new)
    )
    raw = _RAW_BYTE.findall("".join(line for lines in originals.values() for line in lines))
    if raw and text.count(UNREADABLE) == len(raw):
        left = iter(raw)
        return re.sub(UNREADABLE, lambda _: next(left), text)
    return text


def occurrences(text: str, old: str) -> list[tuple[int, int]]:
    """Where `old` stands in the text, whatever the line ends."""
    shown, old = as_shown(text), as_shown(old)
    dropped = [found.start() - count for count, found in enumerate(re.finditer("\r\n", text))]
    spans: list[tuple[int, int]] = []
    stop = 0
    while (start := shown.find(old, stop)) >= 0:
        stop = start + len(old)
        spans.append((start + bisect_left(dropped, start), stop + bisect_left(dropped, stop)))
    return spans


def replace(text: str, spans: list[tuple[int, int]], new: str) -> str:
    pieces: list[str] = []
    done, usual, line_stop = 0, line_end(text), -1
    for start, stop in spans:
        if line_stop < start:
            line_stop = found if (found := text.find("\n", start)) >= 0 else len(text)
        end = usual if line_stop == len(text) else line_end(text[max(line_stop - 1, 0) : line_stop + 1])
        pieces += text[done:start], carry_over(text[start:stop], new, end)
        done = stop
    return "".join(pieces) + text[done:]


def nearest(workspace: Workspace, text: str, wanted: str) -> str:
    """The passage most like the wanted one, to follow an error. Shared words pick the few to compare."""
    if "\0" in text:
        return "The file is binary, or UTF-16. Change it in a shell."
    lines = as_shown(workspace.secrets.redact(text)).split("\n", _MAX_COMPARED)[:_MAX_COMPARED]
    sought = wanted.strip("\n").split("\n")[:_MAX_QUOTED]
    words = set(_WORD.findall("\n".join(sought)))
    shared = [words.intersection(_WORD.findall(line[:300])) for line in lines]
    uses = Counter(word for found in shared for word in found)
    weights = [sum(1 / uses[word] for word in found) for found in shared]

    def likeness(start: int) -> float:
        passage = "\n".join(line[:600] for line in lines[start : start + len(sought)])
        return SequenceMatcher(None, passage[:600], "\n".join(sought)[:600], autojunk=len(passage) > 300).ratio()

    starts = nlargest(8, range(len(lines)), key=lambda start: sum(weights[start : start + len(sought)]))
    if likeness(best := max(starts, key=likeness)) < 0.3:
        return "Nothing in the file is like it. Read the file again."
    quoted = (f"{number} | {line[:300]}" for number, line in enumerate(lines[best : best + len(sought)], best + 1))
    return "The nearest match is:\n" + "\n".join(quoted)
