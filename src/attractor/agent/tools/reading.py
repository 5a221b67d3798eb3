"""A page of a file of any size, in bounded memory."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from attractor.agent.tools.base import ToolError
from attractor.agent.tools.editing import as_shown
from attractor.llm.messages import Image
from attractor.workspace.local import Workspace
from attractor.workspace.secrets import Secrets

MAX_IMAGE_BYTES = 3_750_000
"""In base64 this is 5 MB, the most that every provider takes."""
_CHUNK = 1 << 18
_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,1000}\x00",
    "image/webp": rb"RIFF....WEBPVP8",
}


def read(workspace: Workspace, path: str, first: int, limit: int, room: int) -> str | Image:
    """An image, or up to `limit` numbered lines from `first` on, in about `room` characters."""
    with workspace.existing_file(path).open("rb") as file:
        start = file.read(8192)
        file.seek(0)
        for media_type, signature in _IMAGES.items():
            if re.match(signature, start, re.DOTALL):
                if len(data := file.read(MAX_IMAGE_BYTES + 1)) > MAX_IMAGE_BYTES:
                    raise ToolError(f"{path} is an image of over {MAX_IMAGE_BYTES:,} bytes. Read a smaller copy.")
                return Image(data=data, media_type=media_type)
        if b"\0" in start:
            raise ToolError(f"{path} is a binary file, or UTF-16, which `iconv` in a shell can show")
        return _page(_redacted(file, workspace.secrets), first, limit, room)


def _redacted(file: BinaryIO, secrets: Secrets) -> Iterator[str]:
    decode = codecs.getincrementaldecoder("utf-8-sig")(errors="surrogateescape").decode
    held = ""
    while data := file.read(_CHUNK):
        safe, held = secrets.redact_stream(held + decode(data))
        yield safe
    yield secrets.redact(held + decode(b"", True))


def _page(pieces: Iterator[str], first: int, limit: int, room: int) -> str:
    number, text, unended = 1, "", False
    for piece in pieces:
        if number < first:
            unended = not piece.endswith("\n") if piece else unended
            skipped = min(first - number, piece.count("\n"))
            number += skipped
            piece = piece.split("\n", skipped)[-1] if number == first else ""
        text += piece
        if len(text) > 2 * room:
            break
    if not text:
        return f"[The file has {number - 1 + unended} lines.]"
    shown: list[str] = []
    for number, line in enumerate(as_shown(text).removesuffix("\n").split("\n"), first):
        line = f"{number} | {line}"
        if len(line) > room and not shown:
            note = f"[Line {number} is cut short; a shell can show its rest. Read on with offset={number + 1}.]"
            return f"{line[:room]}\n{note}"
        if len(line) > room or len(shown) == limit:
            shown.append(f"[There is more. Read on with offset={number}.]")
            break
        shown.append(line)
        room -= len(line) + 1
    return "\n".join(shown)
