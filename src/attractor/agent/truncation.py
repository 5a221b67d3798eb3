"""Cutting long text down to size, keeping its start and above all its end."""

import re

from attractor.workspace.capture import MAX_KEPT, spill_file
from attractor.workspace.local import Workspace

_ALREADY_SAVED = re.compile(
    r"^\[(\d[\d,]{0,24}) characters are left out here\. (.{1,30} is in (.{1,1000}))\]$", re.MULTILINE
)
_NOTE_ROOM = 300


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 4], text[-(limit - limit // 4) :]
    return f"{head}\n[... {len(text) - limit:,} characters are left out ...]\n{tail}"


def truncate(text: str, max_characters: int, max_lines: int | None, workspace: Workspace) -> str:
    """A tool's output, cut by characters and then by lines, with a warning that says where all of it is."""
    head_end = tail_start = None
    if len(text) > max_characters:
        head_end = max_characters // 4
        tail_start = len(text) - (max_characters - head_end)
    head, tail = text[:head_end], text[tail_start:]
    if max_lines is not None and (head + tail if tail_start else text).count("\n") >= max_lines:
        first, last = max_lines // 4, max_lines - max_lines // 4
        head = "\n".join(head.split("\n")[:first])
        tail = "\n".join(tail.split("\n")[-last:])
    elif tail_start is None:
        return text
    removed = len(text) - len(head) - len(tail)
    for note in _ALREADY_SAVED.finditer(text, len(head), len(text) - len(tail)):
        removed += int(note[1].replace(",", "")) - len(f"\n{note[0]}\n")
    warning = f"{removed:,} characters were removed from the middle. {_save(text, workspace)}"
    return f"{head}\n[WARNING: Tool output was truncated. {warning}]\n{tail}"


def _save(text: str, workspace: Workspace) -> str:
    """Put the text in a file, unless a command's capture has, and say where it is."""
    folder = workspace.scratch()
    places = [note for _, note, path in _ALREADY_SAVED.findall(text) if path.startswith(f"{folder}/")][:2]
    if places and len(text) <= len(places) * (MAX_KEPT + _NOTE_ROOM):
        return " and ".join(places)
    try:
        file, path = spill_file(folder)
        with file:
            file.write(text.encode(errors="replace").decode())
    except OSError as error:
        return " and ".join([*places, f"The text could not be saved: {error.strerror}"])
    return " and ".join([*places, f"{'the rest' if places else 'The whole output'} is in {path}"])
