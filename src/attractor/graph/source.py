"""A DOT file as a list of tokens, and the diagnostics that point into it."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal

from msgspec import Struct

from attractor.errors import AttractorError

Severity = Literal["error", "warning", "info"]

CURLY_QUOTES = tuple("\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb")
"""What a word processor makes of quotes."""

_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
_HTML = r"<(?:[^<>]++|<(?:[^<>]++|<(?:[^<>]++|<[^<>]*+>)*+>)*+>)*+>"
# Wider than Graphviz's names, to take in 900s, a.b, gpt-5.2, summary:high and openai/gpt-5.
_WORD = r"-?[\w.]++(?:[-:/]?(?:[\w.]|[^\s\x00-\x7f])++)*+|[^\s\x00-\x7f](?:[\w.]|[^\s\x00-\x7f])*+"
# Something left open swallows the rest of the file, which keeps the scan linear.
_UNCLOSED = r'["<].*|/\*.*'
_BLANK = r"\s*+(?:(?://[^\n]*+|\#[^\n]*+|/\*.*?\*/)\s*+)*+"
_TOKEN = re.compile(rf"{_BLANK}([][=,;{{}}]|->|--|{_QUOTED}|{_WORD}|{_HTML}|{_UNCLOSED}|.|\Z)", re.DOTALL)
_CLOSED = re.compile(f"{_QUOTED}|{_HTML}", re.DOTALL)
_EXCERPT_WIDTH = 100
_TYPED = "abcdefghijklmnopqrstuvwxyz0123456789_-. "
_MAX_SEARCHES = 50
_MAX_COMPARISONS = 1000


class Diagnostic(Struct, frozen=True):
    file: str
    line: int
    column: int
    rule: str
    severity: Severity
    message: str
    fix: str
    source_line: str = ""
    """The line, or the part of a long line around the column."""
    caret: int = 0
    """Where the column falls in `source_line`, from zero."""

    def __str__(self) -> str:
        lines = [f"{self.file}:{self.line}:{self.column}: {self.severity}: {self.message} [{self.rule}]"]
        if self.source_line.strip():
            lines += ["  | " + self.source_line.replace("\t", " "), "  | " + " " * self.caret + "^"]
        return "\n".join([*lines, f"  fix: {self.fix}"])


class PipelineError(AttractorError):
    """The pipeline cannot run."""

    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        super().__init__("\n".join(str(found) for found in diagnostics if found.severity == "error"))
        self.diagnostics = diagnostics


class Source:
    """A place in the file is the index of a token. Lines and columns are worked out only for a diagnostic."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self.tokens: list[str] = _TOKEN.findall(text)
        """Ends with an empty token."""

    def unclosed(self) -> int | None:
        """The place of a string or comment that is never closed."""
        at = self.tokens.index("") - 1
        last = self.tokens[at]
        return at if last.startswith(('"', "<", "/*")) and not _CLOSED.fullmatch(last) else None

    def line(self, at: int) -> int:
        return bisect_right(self._line_starts, self._offsets[at])

    def diagnostic(self, at: int, rule: str, severity: Severity, message: str, fix: str) -> Diagnostic:
        line, offset = self.line(at), self._offsets[at]
        line_start = self._line_starts[line - 1]
        start = max(line_start, offset - _EXCERPT_WIDTH * 2 // 3)
        excerpt = self.text[start : start + _EXCERPT_WIDTH].partition("\n")[0]
        column = offset - line_start + 1
        return Diagnostic(self.name, line, column, rule, severity, message, fix, excerpt, offset - start)

    @cached_property
    def _offsets(self) -> list[int]:
        end = len(self.text.rstrip())
        return [min(match.start(1), end) for match in _TOKEN.finditer(self.text)]

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]


class Findings:
    """What building a pipeline turns up, each thing once."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.diagnostics: dict[Diagnostic, None] = {}
        self.heeded: set[tuple[str, int]] = set()
        """Attributes that are not ours but need no warning, or no second one, each with its place."""

    def report(self, at: int, rule: str, message: str, fix: str, severity: Severity = "error") -> None:
        self.diagnostics[self.source.diagnostic(at, rule, severity, message, fix)] = None


def nearest(word: str, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    """The known word that `word` most likely misspells."""
    from difflib import get_close_matches

    spellings = {name.lower(): name for name in known}
    close = get_close_matches(word[:80].lower(), spellings, n=1, cutoff=cutoff)
    return spellings[close[0]] if close else None


def did_you_mean(word: str, known: Iterable[str], otherwise: str) -> str:
    return f"did you mean `{meant}`?" if (meant := nearest(word, known)) else otherwise


def slips(word: str) -> Iterator[str]:
    """What the word becomes when one character is dropped, swapped with the next, added or changed."""
    cuts = [(word[:at], word[at:]) for at in range(len(word) + 1)]
    yield from (head + tail[1:] for head, tail in cuts if tail)
    yield from (head + tail[1] + tail[0] + tail[2:] for head, tail in cuts if len(tail) > 1)
    yield from (head + typed + tail[skip:] for skip in (0, 1) for head, tail in cuts for typed in _TYPED)


class Speller:
    """Finds what words misspell. Its effort is bounded, so the last of very many words get no suggestion."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = known
        self._meant: dict[str, str | None] = {}

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {name.lower(): name for name in self._known}

    def nearest(self, word: str) -> str | None:
        word = word[:80].lower()
        if word not in self._meant and len(self._meant) < _MAX_SEARCHES:
            spellings = self._spellings
            meant = spellings.get(word) or next(filter(None, map(spellings.get, slips(word))), None)
            affordable = (len(self._meant) + 1) * len(spellings) <= _MAX_COMPARISONS
            self._meant[word] = meant or (nearest(word, spellings.values()) if affordable else None)
        return self._meant.get(word)

    def fix(self, word: str, otherwise: str) -> str:
        return f"did you mean `{meant}`?" if (meant := self.nearest(word)) else otherwise
