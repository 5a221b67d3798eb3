"""Reads a patch, in the v4a format or as a unified diff, into the changes that it asks for."""

import codecs
import os
import re
from collections import deque

from msgspec import Struct, field

from attractor.agent.tools.base import ToolError

_OPERATION = re.compile(r"\*\*\* (Add|Delete|Update) File: *(.+)")
_RANGE = re.compile(r"@@ -(\d{1,15})(?:,(\d{1,15}))? \+\d+(?:,(\d{1,15}))? @@")
_QUOTED_NAME = re.compile(r'"(?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*+"')
_GIT_NAMES = re.compile(r'diff --git ("a/.+"|a/.+) ("b/.+"|b/.+)')


class Hunk(Struct):
    lines: list[str] = field(default_factory=list[str])
    """Each starts with a space, a minus or a plus."""
    hints: list[str] = field(default_factory=list[str])
    """Lines that stand above it, outermost first."""
    start: int | None = None
    """The index at which a unified diff says that it starts."""
    at_end: bool = False
    final_newline: bool | None = None
    """Whether the file is to end in a line end, if the hunk says."""

    def without(self, sign: str) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != sign]


class Change(Struct):
    source: str | None
    """None for a file that is added."""
    target: str | None
    """None for a file that is deleted."""
    hunks: list[Hunk] = field(default_factory=list[Hunk])
    executable: bool | None = None


class _Lines(deque[str]):
    total = 0

    def error(self, problem: str) -> ToolError:
        return ToolError(f"Line {self.total - len(self) + 1} of the patch, {self[0][:100]!r}: {problem}")

    def at(self, *starts: str) -> bool:
        return bool(self) and self[0].startswith(starts)


def parse(patch: str) -> list[Change]:
    lines = _Lines(patch.replace("\r\n", "\n").rstrip("\n").split("\n"))
    lines.total = len(lines)
    while lines and not (lines.at("*** Begin Patch", "diff --git ", "--- ") or _OPERATION.match(lines[0])):
        lines.popleft()
    if changes := _v4a(lines) if lines.at("***") else _unified(lines):
        return changes
    raise ToolError("The patch names no file. Start with `*** Begin Patch`, or give a unified diff.")


def _v4a(lines: _Lines) -> list[Change]:
    changes: list[Change] = []
    while lines:
        if lines[0].rstrip() == "*** End Patch":
            if not any(map(_OPERATION.match, lines)):
                return changes
            raise lines.error("more changes follow it. Put them all in one patch.")
        if lines.at("*** Begin Patch") or not lines[0].strip():
            lines.popleft()
            continue
        if not (operation := _OPERATION.match(lines[0])):
            raise lines.error("expected `*** Add File:`, `*** Update File:` or `*** Delete File:`.")
        lines.popleft()
        kind, path = operation[1], operation[2].strip()
        changes.append(change := Change(None if kind == "Add" else path, None if kind == "Delete" else path))
        if kind == "Update" and lines.at("*** Move to:"):
            change.target = lines.popleft().partition(":")[2].strip()
        while kind != "Delete" and lines and not lines.at("*** "):
            change.hunks.append(_v4a_hunk(lines, adding=kind == "Add"))
        change.hunks = [hunk for hunk in change.hunks if hunk.lines]
    raise ToolError("The patch has no `*** End Patch` line, so it may be incomplete.")


def _v4a_hunk(lines: _Lines, *, adding: bool) -> Hunk:
    hunk = Hunk()
    while lines.at("@@"):
        hint = _RANGE.sub("", lines.popleft()).removeprefix("@@").strip()
        hunk.hints += [hint] * bool(hint)
    body: list[str] = []
    while lines and not lines.at("@@", "*** "):
        if lines[0] and not lines.at(*("+" if adding else " +-")):
            raise lines.error(f"it must start with {'+' if adding else 'a space, - or +'}.")
        body.append(lines.popleft())
    hunk.lines = _signed(body, "+" if adding else " ")
    if lines.at("*** End of File"):
        hunk.at_end = bool(lines.popleft())
    return hunk


def _signed(body: list[str], sign: str) -> list[str]:
    """An empty line has lost its sign, unless it is only a gap after the hunk."""
    while body and not body[-1]:
        body.pop()
    return [line or sign for line in body]


def _unified(lines: _Lines) -> list[Change]:
    changes: list[Change] = []
    while lines:
        if lines.at("diff --git ", "--- "):
            changes.append(change := _header(lines))
            while lines.at("@@"):
                change.hunks.append(_unified_hunk(lines))
        elif not lines[0].strip() or lines.at("```", "diff ", "Index: ", "===="):
            lines.popleft()
        else:
            raise lines.error("a line in a hunk must start with a space, - or +.")
    return changes


def _header(lines: _Lines) -> Change:
    change = Change(None, None)
    if lines.at("diff --git "):
        if names := _GIT_NAMES.match(lines.popleft()[:10_000]):
            change.source, change.target = _name(names[1])[2:], _name(names[2])[2:]
        while lines and not lines.at("--- ", "diff --git ", "@@", "```"):
            if lines.at("Binary files", "GIT binary", "copy ") or lines[0].endswith((" 120000", " 160000")):
                raise lines.error("binary files, copies, links and submodules cannot be patched. Use a shell.")
            line = lines.popleft()
            if line.startswith(("new file mode", "new mode")):
                change.executable = line.endswith("755")
            if line.startswith(("new file", "rename from ")):
                change.source = None if line.startswith("new") else _name(line.removeprefix("rename from "))
            if line.startswith(("deleted file", "rename to ")):
                change.target = None if line.startswith("deleted") else _name(line.removeprefix("rename to "))
    if lines.at("--- "):
        if len(lines) < 2 or not lines[1].startswith("+++ "):
            raise lines.error("a `+++` line must follow it.")
        old, new = (None if (name := _name(lines.popleft()[4:])) == "/dev/null" else name for _ in range(2))
        if (old or "a/").startswith("a/") and (new or "b/").startswith("b/"):
            old, new = old and old[2:], new and new[2:]
        change.source, change.target = old, new
    if not (change.source or change.target):
        raise ToolError("A file's header in the patch names no file.")
    return change


def _name(text: str) -> str:
    """A path without the date after it, and without git's quoting."""
    name = text.partition("\t")[0].strip()
    if not name.startswith('"'):
        return name
    if not _QUOTED_NAME.fullmatch(name):
        raise ToolError(f"The path {name[:100]} is not quoted as git does it. Write it without quotes.")
    return os.fsdecode(codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1"))


def _unified_hunk(lines: _Lines) -> Hunk:
    """Models miscount, so the counts only settle whether `---` and `+++` are a header or changed lines."""
    hunk, old, new = Hunk(), 0, 0
    if numbers := _RANGE.match(lines.popleft()):
        old, new = int(numbers[2] or 1), int(numbers[3] or 1)
        hunk.start = int(numbers[1]) - (old > 0)
    body: list[str] = []
    while lines and (not lines[0] or lines.at(" ", "+", "-", "\\")):
        is_header = lines.at("--- ") and len(lines) > 2 and lines[1].startswith("+++ ") and lines[2].startswith("@@")
        if is_header and (old, new) != (1, 1):
            break
        if (line := lines.popleft()).startswith("\\"):
            hunk.at_end, hunk.final_newline = True, bool(body) and body[-1].startswith("-")
        else:
            old, new = old - (line[:1] != "+"), new - (line[:1] != "-")
            body.append(line)
    if not any(body):
        raise ToolError("A hunk of the patch has no lines.")
    hunk.lines = _signed(body, " ")
    return hunk
