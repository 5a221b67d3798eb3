"""A command's output, redacted and in bounded memory."""

import codecs
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from attractor.workspace.secrets import Secrets

MAX_KEPT = 100_000
"""The characters kept in memory: the first quarter of them and the last three."""
MAX_SPILLED = 1 << 30


def spill_file(folder: Path) -> tuple[TextIO, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(prefix="output-", suffix=".txt", dir=folder)
    return os.fdopen(descriptor, "w", encoding="utf-8", newline=""), Path(name)


class Capture:
    """Output past `MAX_KEPT` goes to a file, and the text says where."""

    def __init__(self, secrets: Secrets, folder: Callable[[], Path]) -> None:
        self._secrets = secrets
        self._folder = folder
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._held = ""
        self._head = ""
        self._tail = ""
        self._length = 0
        self._file: TextIO | None = None
        self.path: Path | None = None

    def feed(self, data: bytes) -> None:
        safe, self._held = self._secrets.redact_stream(self._held + self._decode(data))
        self._keep(safe)

    def _keep(self, text: str) -> None:
        self._length += len(text)
        self._tail += text
        if self._length <= MAX_KEPT:
            return
        if self._file is None:
            self._file, self.path = spill_file(self._folder())
            self._head, text = self._tail[: MAX_KEPT // 4], self._tail
        if self._length <= MAX_SPILLED:
            self._file.write(text)
        self._tail = self._tail[-MAX_KEPT * 3 // 4 :]

    def finish(self) -> str:
        self._keep(self._secrets.redact(self._held + self._decode(b"", True)))
        if self._file is None:
            return self._tail
        self._file.close()
        cut = self._length - len(self._head) - len(self._tail)
        saved = "The whole output" if self._length <= MAX_SPILLED else "Its first gigabyte"
        return f"{self._head}\n[{cut:,} characters are left out here. {saved} is in {self.path}]\n{self._tail}"
