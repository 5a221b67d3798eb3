"""Splits a bash script into its simple commands, in one pass, and says when that is not the whole story."""

import re

from msgspec import Struct

_EXPANSIONS = r"""
    (?P<joined>\\\n) | (?P<quote>") | (?P<backtick>`) | (?P<variable>\$\{\w+\}) | (?P<substitution>\$\()
"""
_BARE = re.compile(
    _EXPANSIONS
    + r"""
    | (?P<space>[ \t]+) | \\(?P<escaped>.) | '(?P<literal>[^']*)' | \$'(?P<coded>(?:[^'\\]|\\.)*+)'
    | (?P<process>[<>]\() | (?P<array>=\()
    | (?P<document><<(?P<dash>-?+)[ \t]*(?:(?P<mark>['"])|(?P<slash>\\))?
        (?P<end>[A-Za-z_][\w.-]*+)(?(mark)(?P=mark))(?=[ \t\n;&|<>)]))
    | (?P<redirect><<<|<<|&>>?|>[>|&]?|<[>&]?)
    | (?P<ending>\([ \t]*\)|&&|\|[|&]?|[;&\n]) | (?P<open>\() | (?P<close>\))
    | (?P<unclear>\$(?=[{\["'\\])|['\\]) | (?P<text>[^ \t\n\\'"`$<>=&|;()]+|[$=])
    """,
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(
    _EXPANSIONS + r"""| \\(?P<escaped>[$`"\\]) | (?P<unclear>\$(?=[{\[]|\\\n)) | (?P<text>[^\\"`$]+|[$\\])""",
    re.VERBOSE,
)
_LINE = re.compile(r"([^\n]*)\n?")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\+?=|\[)")


class Command(Struct):
    scope: int = 0
    """Tells one subshell from another."""
    words: list[str] = []
    """Without their quotes. Variables are not expanded."""
    typed: list[str] = []
    """How each word begins in the script, which tells `~` from `'~'`."""
    redirects: list[tuple[str, str]] = []
    """Each operator with its target."""
    documents: list[str] = []
    ending: str = ""
    """The operator that follows, or `()` after the name of a function that is being defined."""


class Script(Struct):
    commands: list[Command] = []
    doubt: str | None = None
    """The first thing found that could make bash run something other than these words."""


class _Level(Struct):
    """The script itself, or one pair of brackets or backticks in it."""

    opener: str
    command: Command
    word: list[str] | None = None
    start: int = 0
    quoted: bool = False
    redirect: str = ""


def split(text: str) -> Script:
    return _Splitter(text).split()


class _Splitter:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.script = Script()
        self.levels = [_Level("", Command())]
        self.awaited: list[tuple[Command, re.Match[str]]] = []

    def split(self) -> Script:
        while token := (_QUOTED if self.levels[-1].quoted else _BARE).match(self.text, self.at):
            self.at = token.end()
            self._take(token, self.levels[-1])
        if self.levels[-1].quoted or self.awaited:
            self._doubt("a quote or here-document that is not closed")
        while self.levels:
            self._end_command(self.levels.pop(), "")
        return self.script

    def _doubt(self, what: str) -> None:
        self.script.doubt = self.script.doubt or what

    def _take(self, token: re.Match[str], level: _Level) -> None:
        match kind := token.lastgroup or "":
            case "joined":
                pass
            case "space":
                self._end_word(level)
            case "text" if level.word is None and token[0].startswith("#"):
                newline = self.text.find("\n", self.at)
                self.at = len(self.text) if newline < 0 else newline
            case "quote":
                self._add(level, token, "")
                level.quoted = not level.quoted
            case "ending":
                self._end_command(level, "()" if token[0].startswith("(") else token[0])
                if token[0] == "\n":
                    self._read_documents()
            case "redirect" | "document":
                self._redirect(level, token)
            case "backtick" if level.opener == "backtick":
                self._end_command(self.levels.pop(), "")
            case "close":
                self._close(level)
            case "backtick" | "substitution" | "process" | "array" | "open":
                self._doubt("brackets" if kind in ("open", "array") else "a substituted command")
                if kind != "open":
                    self._add(level, token, "=()" if kind == "array" else "$()")
                self.levels.append(_Level(kind, Command(self.at)))
            case _:
                if kind in ("unclear", "coded"):
                    self._doubt("an open quote, or an expansion other than $NAME")
                self._add(level, token, token[kind])

    def _add(self, level: _Level, token: re.Match[str], text: str) -> None:
        if level.word is None:
            level.word, level.start = [], token.start()
        level.word.append(text)

    def _end_word(self, level: _Level) -> None:
        if level.word is None:
            return
        if level.redirect:
            level.command.redirects.append((level.redirect, "".join(level.word)))
        else:
            level.command.words.append("".join(level.word))
            level.command.typed.append(self.text[level.start : level.start + 2])
        level.word, level.redirect = None, ""

    def _end_operand(self, level: _Level) -> None:
        self._end_word(level)
        if level.redirect:
            self._doubt("a redirection with no target")
            level.redirect = ""

    def _end_command(self, level: _Level, ending: str) -> None:
        self._end_operand(level)
        if ending == "()":
            self._doubt("a function")
        command, level.command = level.command, Command(level.command.scope)
        command.ending = ending
        if (command.words or command.redirects) and level.opener != "array":
            self.script.commands.append(command)

    def _close(self, level: _Level) -> None:
        if level.opener not in ("", "backtick"):
            self._end_command(self.levels.pop(), "")
            return
        # What came before was the patterns of a `case`, not commands.
        self._doubt("brackets")
        self.levels[-1] = _Level(level.opener, Command(level.command.scope))
        while self.script.commands and self.script.commands[-1].ending == "|":
            self.script.commands.pop()

    def _redirect(self, level: _Level, token: re.Match[str]) -> None:
        if level.word and not level.redirect:
            word = "".join(level.word)
            if word.startswith("{"):
                self._doubt("a redirection that sets a variable")
            elif token[0][0] != "&" and re.fullmatch("[0-9]", word) and level.start == token.start() - 1:
                level.word = None
        self._end_operand(level)
        if token.lastgroup == "document":
            self.awaited.append((level.command, token))
        else:
            level.redirect = token[0]
        if token[0] == "<<" or (token["end"] and not (token["mark"] or token["slash"])):
            self._doubt("a here-document that does not begin like <<'EOF'")

    def _read_documents(self) -> None:
        for command, opening in self.awaited:
            start = end = self.at
            for line in _LINE.finditer(self.text, start):
                end, self.at = line.span()
                if (line[1].lstrip("\t") if opening["dash"] else line[1]) == opening["end"]:
                    break
            else:
                self._doubt("a quote or here-document that is not closed")
            command.documents.append(self.text[start:end])
        self.awaited.clear()
