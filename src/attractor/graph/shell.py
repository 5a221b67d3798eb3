"""Values in commands. Each travels in an environment variable, so the shell never reads it as code.

The scan follows bash's quoting only to choose how to spell that variable at each reference.
"""

import re

from attractor.graph.variables import REFERENCE, Lookup, resolve

MAX_VALUE_BYTES = 120_000
"""Linux refuses to start a program with a variable of more than 128 KiB."""

_SPELLINGS = {"'": "'\"%s\"'", "$'": "'\"%s\"$'", '"': "%s", "<<": "%s", "((": "%s"}
_CLOSERS = {"'": "'", "$'": "'", '"': '"', "`": "`", "(": ")", "((": "))", "[[": "]]"}
_UNQUOTED = ("", "(", "`", "[[")
_OPENER = re.compile(r"""\$?\(\(|\$?\(|\$'|\[\[(?=\s)|["'`]""")
_HERE_DOCUMENT = re.compile(r"""<<(-?)[ \t]*(?:'([^'\n]+)'|"([^"\n]+)"|\\([\w.-]+)|([\w.-]+))""")
_NESTED_SHELL = re.compile(r"(?:\b(?:ba|da|z)?sh(?: +-\w+)* +-\w*c|\beval) +$")
_NUMERIC_TEST = re.compile(r"""-(?:eq|ne|lt|le|gt|ge)\s+["']?\0|\0["']?\s+-(?:eq|ne|lt|le|gt|ge)\s""")


def bind(command: str, lookup: Lookup) -> tuple[str, dict[str, str]]:
    """The command with each known reference replaced by a variable, and those variables.

    Raises `ValueError` for a value that cannot be passed safely.
    """
    variables: dict[str, str] = {}
    return (_Scan(command, lookup, variables).run() if "$" in command else command), variables


class _Scan:
    def __init__(self, text: str, lookup: Lookup, variables: dict[str, str], within: str = "") -> None:
        self.text = text
        self.lookup = lookup
        self.variables = variables
        self.at = 0
        self.out: list[str] = []
        self.open = [(within, 0)]
        """Each quote or bracket that is open, and where its contents begin."""
        self.here_documents: list[tuple[re.Match[str], int]] = []

    def run(self) -> str:
        while self.at < len(self.text):
            if not self.reference():
                self.syntax()
        return "".join(self.out)

    def copy(self, length: int) -> None:
        self.out.append(self.text[self.at : self.at + length])
        self.at += length

    def syntax(self) -> None:
        text, at, within = self.text, self.at, self.open[-1][0]
        unquoted = within in _UNQUOTED
        if within in _CLOSERS and text.startswith(_CLOSERS[within], at):
            self.open.pop()
            self.copy(len(_CLOSERS[within]))
        elif within in ("'", "$'") and text[at] == "\\" and self.known(at + 1):
            self.at += 1
            self.copy(1)
        elif within != "'" and (text[at] == "\\" or text.startswith("$$", at)):
            self.copy(2)
        elif within in ("'", "$'"):
            self.copy(1)
        elif (opener := _OPENER.match(text, at)) and (unquoted or within == "((" or opener[0] in ("$(", "$((", "`")):
            self.open.append((opener[0].replace("$(", "("), opener.end()))
            self.copy(len(opener[0]))
        elif unquoted and text[at] == "#" and (at == 0 or text[at - 1] in " \t\n;"):
            self.copy((text.find("\n", at) + 1 or len(text) + 1) - 1 - at)
        elif text.startswith("<<<", at):
            self.copy(3)
        elif unquoted and (header := _HERE_DOCUMENT.match(text, at)) and not self.in_arithmetic():
            self.here_documents.append((header, len(self.out)))
            self.copy(len(header[0]))
        else:
            self.copy(1)
            while unquoted and text[at] == "\n" and self.here_documents:
                self.here_document(*self.here_documents.pop(0))

    def here_document(self, header: re.Match[str], header_index: int) -> None:
        tabs, delimiter = header[1], next(filter(None, header.groups()[1:]))
        indent = "\t*" if tabs else ""
        last = re.compile(f"^{indent}{re.escape(delimiter)}$", re.MULTILINE).search(self.text, self.at)
        start, end = self.at, last.start() if last else len(self.text)
        if header[5]:
            self.out.append(_Scan(self.text[start:end], self.lookup, self.variables, "<<").run())
        elif any(self.known(at) for at in range(start, end)):
            # A quoted here-document expands nothing, so it becomes an unquoted one with all else escaped.
            delimiter = "ATTRACTOR_END_OF_TEXT"
            self.out[header_index] = f"<<{tabs}{delimiter}"
            self.open.append(("<<", start))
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
        around = f"{self.text[max(0, self.at - 12) : self.at]}\0{self.text[end : end + 12]}"
        compared = any(opener == "[[" for opener, _ in self.open) and _NUMERIC_TEST.search(around)
        if (compared or self.in_arithmetic()) and not re.fullmatch(r"\s*[-+]?[0-9]+\s*", value):
            raise ValueError(f"{written} is used in arithmetic, but {value[:40]!r} is not a whole number")
        if "\0" in value or len(value.encode(errors="replace")) > MAX_VALUE_BYTES:
            raise ValueError(f"{written} holds a NUL or more than {MAX_VALUE_BYTES:,} bytes; pass it in a file")
        name = f"ATTRACTOR_VALUE_{len(self.variables) + 1}"
        self.variables[name] = value
        self.out.append(self.spelling("${" + name + "}"))
        self.at = end
        return True

    def in_arithmetic(self) -> bool:
        return any(opener == "((" for opener, _ in self.open)

    def spelling(self, variable: str) -> str:
        within, start = self.open[-1]
        if within not in ("'", '"') or not _NESTED_SHELL.search(self.text[max(0, start - 60) : start - 1]):
            return _SPELLINGS.get(within, '"%s"') % variable
        # The argument of `sh -c` is read as code again, so the variable is left for that shell to expand.
        before = self.text[start : self.at]
        inner = '"' if before.count('"') % 2 else "'" if before.count("'") % 2 else ""
        spelled = _SPELLINGS.get(inner, '"%s"') % variable
        return spelled if within == "'" else re.sub(r'(["$])', r"\\\1", spelled)
