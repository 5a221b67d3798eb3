"""The search for a machine without ripgrep, which prints what ripgrep would.

It runs as a program, because nothing else can stop a regular expression that runs away.
"""

import os
import re
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec

SNIFFED = 65_536
MAX_COLUMNS = 20_000


class Query(msgspec.Struct, frozen=True):
    mode: Literal["files", "files_with_matches", "count", "content"]
    pattern: str = ""
    ignore_case: bool = False
    limit: int | None = None


def in_repository(folder: Path) -> bool:
    return any((parent / ".git").exists() for parent in (folder, *folder.parents))


def is_binary(path: str | Path) -> bool:
    with open(path, "rb") as file:
        return b"\0" in file.read(SNIFFED)


def _walk(top: Path) -> Iterator[str]:
    """The files that no .gitignore rules out. The nearest one decides, and none reaches into another repository."""
    from pathspec import GitIgnoreSpec

    bounded = in_repository(top)

    def enter(folder: Path, rules: list[tuple[int, GitIgnoreSpec]]) -> list[tuple[int, GitIgnoreSpec]]:
        if bounded and os.path.exists(folder / ".git"):
            rules = []
        if not (os.path.isfile(file := folder / ".gitignore") and os.access(file, os.R_OK)):
            return rules
        lines: list[str] = []
        for line in file.read_text("utf-8", errors="replace").splitlines():
            try:
                GitIgnoreSpec.from_lines([line])
            except (ValueError, re.error):
                continue
            lines.append(line)
        return [(len(os.path.join(folder, "")), GitIgnoreSpec.from_lines(lines)), *rules]

    inherited: list[tuple[int, GitIgnoreSpec]] = []
    for parent in reversed(top.parents):
        inherited = enter(parent, inherited)
    pending = [(top, inherited)]
    while pending:
        folder, rules = pending.pop()
        if not os.access(folder, os.R_OK | os.X_OK):
            continue
        rules = enter(folder, rules)
        for entry in os.scandir(folder):
            if entry.name.lower() == ".git" or entry.is_symlink():
                continue
            path = entry.path + "/" * entry.is_dir()
            verdicts = (spec.check_file(path[start:]).include for start, spec in rules)
            if next((verdict for verdict in verdicts if verdict is not None), False):
                continue
            if entry.is_dir():
                pending.append((Path(entry.path), rules))
            elif entry.is_file():
                yield "./" + entry.path[len(os.path.join(top, "")) :]


def _matches(path: str, pattern: re.Pattern[str]) -> Iterator[tuple[int, bytes]]:
    if os.access(path, os.R_OK) and not is_binary(path):
        with open(path, "rb") as file:
            for number, line in enumerate(file, 1):
                if pattern.search((line := line.removesuffix(b"\n").removesuffix(b"\r")).decode(errors="replace")):
                    yield number, line


def main() -> int:
    query = msgspec.json.decode(sys.stdin.buffer.read(), type=Query)
    try:
        pattern = re.compile(query.pattern, re.IGNORECASE * query.ignore_case)
    except re.error as error:
        print(f"regex parse error: {error}", file=sys.stderr)
        return 2
    write = sys.stdout.buffer.write
    for path in sys.argv[1:] or _walk(Path.cwd()):
        name, found = os.fsencode(path) + b"\0", _matches(path, pattern)
        if query.mode == "content":
            for number, line in islice(found, query.limit):
                write(b"%s%d:%s\n" % (name, number, line[:MAX_COLUMNS]))
        elif query.mode == "count":
            write(b"%s%d\n" % (name, count) if (count := sum(1 for _ in found)) else b"")
        elif query.mode == "files" or any(found):
            write(name)
    return 0


if __name__ == "__main__":
    sys.exit(main())
