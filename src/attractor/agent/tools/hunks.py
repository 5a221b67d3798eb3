"""Finds where each hunk of a patch belongs in a text, and applies them."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import islice

from attractor.agent.tools import editing
from attractor.agent.tools.patch_formats import Hunk

_PUNCTUATION = (
    dict.fromkeys(range(0x2010, 0x2016), "-")
    | dict.fromkeys(range(0x2018, 0x201C), "'")
    | dict.fromkeys(range(0x201C, 0x2020), '"')
    | {0x2212: "-", 0x2026: "..."}
)
_TOLERANCES: tuple[Callable[[str], str], ...] = (
    str,
    lambda line: line.removeprefix(editing.BOM).rstrip(),
    lambda line: " ".join(line.translate(_PUNCTUATION).split()),
)
_LOOSEST = len(_TOLERANCES) - 1


class Misfit(Exception):
    def __init__(self, problem: str, sought: str = "") -> None:
        super().__init__(problem)
        self.sought = sought


class _Finder:
    """Looks a passage up by its rarest line, within an allowance of work in proportion to the text."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._indexes: dict[int, dict[str, list[int]]] = {}
        self._allowance = 1_000_000 + 20 * len(lines)

    def fits(self, passage: list[str], start: int, tolerance: int) -> bool:
        if not 0 <= start <= len(self.lines) - len(passage):
            return False
        plain = _TOLERANCES[tolerance]
        for index, line in enumerate(passage, start):
            self._allowance -= 1
            if self._allowance < 0:
                raise Misfit("is too much like the rest of the file. Give it lines that are rarer.")
            if plain(self.lines[index]) != plain(line):
                return False
        return True

    def find(self, passage: list[str], after: int, tolerance: int) -> Iterator[int]:
        plain = _TOLERANCES[tolerance]
        if (index := self._indexes.get(tolerance)) is None:
            index = self._indexes[tolerance] = {}
            for number, line in enumerate(self.lines):
                index.setdefault(plain(line), []).append(number)
        offset, places = min(enumerate(index.get(plain(line), []) for line in passage), key=lambda pair: len(pair[1]))
        for place in range(bisect_left(places, after + offset), len(places)):
            if self.fits(passage, places[place] - offset, tolerance):
                yield places[place] - offset

    def _follow(self, hints: list[str], after: int) -> tuple[int, list[str]]:
        """The line that the hints lead to, and those of them that are in the text."""
        present: list[str] = []
        for hint in hints:
            if (found := next(self.find([hint], after, _LOOSEST), None)) is not None:
                after = found
                present.append(hint)
        return after, present

    def locate(self, hunk: Hunk, after: int) -> int:
        old = hunk.without("+")
        after, hints = self._follow(hunk.hints, after)
        if not old:
            return self._insertion(hunk, after, hints)
        stated = len(self.lines) - len(old) if hunk.at_end else hunk.start
        for tolerance in range(len(_TOLERANCES)):
            if stated is not None and self.fits(old, stated, tolerance):
                return stated
        # A hunk may be out of order, but never above its hint.
        for start in () if hunk.at_end else (after,) if hints else (after, 0):
            for tolerance in range(len(_TOLERANCES)):
                if not (places := list(islice(self.find(old, start, tolerance), 2))):
                    continue
                if hints:
                    # The nearest match below the hints is meant, unless they come again with a match of their own.
                    again, repeated = self._follow(hints, places[0] + 1)
                    places[1:] = islice(self.find(old, again, tolerance), int(repeated == hints))
                if places[1:]:
                    raise Misfit(f"fits at both line {places[0] + 1} and line {places[1] + 1}. Add more context.")
                return places[0]
        raise Misfit("does not match the file.", "\n".join(old))

    def _insertion(self, hunk: Hunk, after: int, hints: list[str]) -> int:
        """Where a hunk that has only new lines goes."""
        if hunk.start is not None:
            if hunk.start > len(self.lines):
                raise Misfit("starts past the end of the file.")
            return hunk.start
        if hunk.at_end or not hunk.hints:
            return len(self.lines)
        if hints != hunk.hints or self._follow(hints, after + 1)[1] == hints:
            raise Misfit("has no context, and its @@ line is not in the file exactly once.")
        return after + 1


def apply(text: str, hunks: list[Hunk]) -> str:
    """Lines that stay keep their bytes, however loosely they matched."""
    lines, end = editing.split_lines(text), editing.line_end(text)
    finder = _Finder(editing.as_shown(text).split("\n")[: len(lines)])
    final_newline = text.endswith("\n") or not text
    if not final_newline:
        lines[-1] += end
    placed: list[tuple[int, int, int, Hunk]] = []
    for number, hunk in enumerate(hunks, 1):
        try:
            start = finder.locate(hunk, placed[-1][1] if placed else 0)
        except Misfit as misfit:
            raise Misfit(f"hunk {number} {misfit}", misfit.sought) from None
        placed.append((start, start + len(hunk.without("+")), number, hunk))
    result: list[str] = []
    done = 0
    for start, stop, number, hunk in sorted(placed):
        if start < done:
            raise Misfit(f"hunk {number} overlaps another. Join them into one.")
        result += lines[done:start]
        result += _changed(lines[start:stop], hunk, end)
        done = stop
        final_newline = final_newline if hunk.final_newline is None else hunk.final_newline
    text = "".join(result + lines[done:])
    return text if final_newline else text.removesuffix("\n").removesuffix("\r")


def _changed(old: list[str], hunk: Hunk, end: str) -> Iterator[str]:
    originals = iter(old)
    removed = ""
    for line in hunk.lines:
        if line[0] == "+":
            yield editing.carry_over(removed if editing.UNREADABLE in line else "", line[1:], "\n") + end
            continue
        original = next(originals)
        end = "\r\n" if original.endswith("\r\n") else "\n"
        if line[0] == " ":
            yield original
        else:
            removed = original
