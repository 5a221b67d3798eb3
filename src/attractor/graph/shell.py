"""Values in commands. Each travels in an environment variable, so the shell never reads it as code.

The scan follows bash's quoting only to choose how to spell that variable at each reference.
"""

import re
import shlex

from attractor.graph.variables import REFERENCE, Lookup, resolve

MAX_VALUE_BYTES = 120_000
"""Linux refuses to start a program with a variable of more than 128 KiB."""

_SPELLINGS = {"'": "'\"%s\"'", "$'": "'\"%s\"$'", '"': "%s", "<<": "%s", "((": "%s", "(+": "%s"}
_CLOSERS = {"'": "'", "$'": "'", '"': '"', "`": "`", "(": ")", "((": "))", "(+": ")", "[[": "]]"}
_QUOTES = ("'", "$'", '"')
_COMMAND_ENDERS = "\n;&|)`"
_UNQUOTED = ("", "(", "`", "[[", "case")
_ARITHMETIC = ("((", "(+")
"""Double parentheses, and a group inside them."""
_OPENER = re.compile(r"""\$?\(\(|\$?\(|\$'|\[\[(?=\s)|["'`]""")
_KEYWORD = re.compile(r"(case|eval)[ \t]+")
_COMMAND_START = re.compile(r"(?:^|[\n;&|(){`!]|\b(?:then|do|else|if|while|until))[ \t]*\Z")
_ESAC = re.compile(r"(?<=[\s;])esac\b")
_HERE_DOCUMENT = re.compile(r"""<<(-?)[ \t]*(?:'([^'\n]+)'|"([^"\n]+)"|\\([\w.-]+)|([\w.-]+))""")
_SHELL = r"(?<![\w.-])(?:ba|da|k|z)?sh(?:[ \t]+(?:[-+]\w*[oO][ \t]+\w+|[-+][\w-]+)){0,8}"
_NESTED_SHELL = re.compile(rf"(?:{_SHELL}[ \t]+-[a-z]*c[a-z]*(?: +--)?|{_SHELL}[ \t]*<<<)[ \t]*")
_READS_SCRIPT = re.compile(rf"{_SHELL}[ \t]*\Z")
_EVALUATED = re.compile(r"\$\{[#!]?\w+(?:\[[^]]*|:(?![-=+?])[^}]*)\Z")
"""The beginning of an array index or of a substring's offset, which bash reads as arithmetic."""
_NUMERIC_TEST = re.compile(r"""-(?:eq|ne|lt|le|gt|ge)\s+["']?\0|\0["']?\s+-(?:eq|ne|lt|le|gt|ge)\s""")


def bind(command: str, lookup: Lookup) -> tuple[str, dict[str, str]]:
    """The command with each known reference replaced by a variable, and those variables.

    Raises `ValueError` for a value that cannot be passed safely.
    """
    variables: dict[str, str] = {}
    try:
        return (_Scan(command, lookup, variables).run() if "$" in command else command), variables
    except RecursionError:
        raise ValueError("the command's here-documents are nested too deeply") from None


class _Script:
    """Text that a second shell reads as code, such as the argument of `sh -c`. That shell must expand the variable."""

    def __init__(self, depth: int, enders: str) -> None:
        self.depth = depth
        self.enders = enders
        self.unread: list[str] = []
        self.scan = _Scan("", lambda _: None, {})

    def caught_up(self) -> "_Scan":
        self.scan.text, self.scan.at, self.unread = "".join(self.unread), 0, []
        self.scan.run()
        self.scan.out.clear()
        return self.scan


class _Scan:
    def __init__(self, text: str, lookup: Lookup, variables: dict[str, str], within: str = "") -> None:
        self.text = text
        self.lookup = lookup
        self.variables = variables
        self.at = 0
        self.out: list[str] = []
        self.open = [within]
        """Each quote or bracket that is open."""
        self.here_documents: list[tuple[re.Match[str], int]] = []
        self.script: _Script | None = None

    def run(self) -> str:
        while self.at < len(self.text):
            if not self.reference():
                self.syntax()
        return "".join(self.out)

    def copy(self, length: int) -> None:
        self.out.append(self.text[self.at : self.at + length])
        self.at += length

    def literal(self, length: int) -> None:
        """Copy a character, or a backslash and a character."""
        self.copy(length)
        if script := self.in_script():
            kept = self.open[-1] in ('"', "<<") and self.out[-1][-1] not in '"$`\\'
            script.unread.append(self.out[-1] if kept else self.out[-1][-1])

    def syntax(self) -> None:
        text, at, within = self.text, self.at, self.open[-1]
        unquoted = within in _UNQUOTED
        if self.script and len(self.open) == self.script.depth and text[at] in self.script.enders:
            self.script = None
        if within in _CLOSERS and text.startswith(_CLOSERS[within], at):
            self.open.pop()
            self.copy(len(_CLOSERS[within]))
        elif within == "case" and _ESAC.match(text, at):
            self.open.pop()
        elif within in ("'", "$'") and text[at] == "\\" and self.known(at + 1):
            self.at += 1
            self.literal(1)
        elif within != "'" and (text[at] == "\\" or text.startswith("$$", at)):
            self.literal(2)
        elif within in ("'", "$'"):
            self.literal(1)
        elif within in _ARITHMETIC and text[at] == "(":
            self.open.append("(+")
            self.copy(1)
        elif (opener := _OPENER.match(text, at)) and (
            unquoted or within in _ARITHMETIC or opener[0] in ("$(", "$((", "`")
        ):
            self.open.append(opener[0].replace("$(", "("))
            self.copy(len(opener[0]))
        elif unquoted and not self.script and (shell := _NESTED_SHELL.match(text, at)):
            self.script = _Script(len(self.open), _COMMAND_ENDERS + " \t")
            self.copy(len(shell[0]))
        elif unquoted and not self.script and (keyword := self.keyword()):
            if keyword[1] == "case":
                self.open.append("case")
            else:
                self.script = _Script(len(self.open), _COMMAND_ENDERS)
            self.copy(len(keyword[0]))
        elif unquoted and text[at] == "#" and (at == 0 or text[at - 1] in " \t\n;("):
            self.copy((text.find("\n", at) + 1 or len(text) + 1) - 1 - at)
        elif unquoted and text.startswith("<<<", at):
            self.copy(3)
        elif unquoted and (header := _HERE_DOCUMENT.match(text, at)):
            self.here_documents.append((header, len(self.out)))
            self.copy(len(header[0]))
        else:
            self.literal(1)
            if unquoted and text[at] == "\n":
                waiting, self.here_documents = self.here_documents, []
                for header, index in waiting:
                    self.here_document(header, index)

    def keyword(self) -> re.Match[str] | None:
        """`case` or `eval` as a command, and not as in `npm run eval`."""
        keyword = _KEYWORD.match(self.text, self.at)
        return keyword if keyword and _COMMAND_START.search(self.text, max(0, self.at - 80), self.at) else None

    def here_document(self, header: re.Match[str], header_index: int) -> None:
        tabs, delimiter = header[1], next(filter(None, header.groups()[1:]))
        indent = "\t*" if tabs else ""
        last = re.compile(f"^{indent}{re.escape(delimiter)}$", re.MULTILINE).search(self.text, self.at)
        start, end = self.at, last.start() if last else len(self.text)
        is_script = _READS_SCRIPT.search(header.string, max(0, header.start() - 80), header.start())
        if header[5] or is_script:
            body = _Scan(self.text[start:end], self.lookup, self.variables, "<<" if header[5] else "")
            body.script = _Script(1, "") if header[5] and is_script else None
            self.out.append(body.run())
        elif any(self.known(at) for at in range(start, end)):
            # A quoted here-document expands nothing, so it becomes an unquoted one with all else escaped.
            delimiter = "ATTRACTOR_END_OF_TEXT"
            self.out[header_index] = f"<<{tabs}{delimiter}"
            self.open.append("<<")
            while self.at < end:
                if not self.reference():
                    self.at += self.text[self.at] == "\\" and self.known(self.at + 1) is not None
                    self.out.append("\\" * (self.text[self.at] in "\\$`"))
                    self.copy(1)
            self.open.pop()
        else:
            self.copy(end - start)
        self.out.append(delimiter if last else "")
        self.at = last.end() if last else end

    def known(self, at: int) -> tuple[str, int] | None:
        if not (reference := REFERENCE.match(self.text, at)):
            return None
        name = reference["braced"]
        if name and name.isidentifier() and self.lookup(name) is None:
            return None  # `${HOME:-/root}` is the shell's own.
        return resolve(reference, self.lookup)

    def reference(self) -> bool:
        if (found := self.known(self.at)) is None:
            return False
        value, end = found
        written = self.text[self.at : end]
        script = self.in_script()
        reader = script.caught_up() if script else self
        if self.is_number(reader.enclosing(), end) and not re.fullmatch(r"\s*[-+]?[0-9]+\s*", value):
            raise ValueError(f"{written} is used in arithmetic, but {value[:40]!r} is not a whole number")
        if "\0" in value or len(value.encode(errors="replace")) > MAX_VALUE_BYTES:
            raise ValueError(f"{written} holds a NUL or more than {MAX_VALUE_BYTES:,} bytes; pass it in a file")
        name = f"ATTRACTOR_VALUE_{len(self.variables) + 1}"
        self.variables[name] = value
        # `sudo sh -c` and the like drop the environment, and the `?` makes that an error and not an empty value.
        spelled = _SPELLINGS.get(reader.open[-1], '"%s"') % ("${" + name + ("?}" if script else "}"))
        self.out.append(_as_literal(spelled, self.open[-1]) if script else spelled)
        self.at = end
        return True

    def enclosing(self) -> str:
        """The innermost bracket, looking through a quote."""
        return self.open[-2 if self.open[-1] in _QUOTES else -1]

    def is_number(self, enclosing: str, end: int) -> bool:
        """Whether bash evaluates this reference as arithmetic, which can run commands."""
        before = self.text[max(0, self.at - 40) : self.at]
        compared = enclosing == "[[" and _NUMERIC_TEST.search(f"{before}\0{self.text[end : end + 40]}")
        return bool(enclosing in _ARITHMETIC or compared or _EVALUATED.search(before))

    def in_script(self) -> _Script | None:
        depth = len(self.open) - (self.open[-1] in _QUOTES)
        return self.script if self.script and self.script.depth == depth else None


def _as_literal(code: str, within: str) -> str:
    """Write code so that this shell passes it on unchanged."""
    match within:
        case "'":
            return code.replace("'", "'\\''")
        case "$'":
            return code.replace("'", "\\'")
        case '"':
            return re.sub(r'["$]', r"\\\g<0>", code)
        case "<<":
            return code.replace("$", "\\$")
        case _:
            return shlex.quote(code)
