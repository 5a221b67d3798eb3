"""Messages and their parts, the same for every provider."""

from base64 import b64encode
from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

Json = dict[str, Any]


class Role(StrEnum):
    SYSTEM = "system"
    DEVELOPER = "developer"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class _Part(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, kw_only=True, tag_field="kind"):
    native: Json | None = None
    """What the provider needs back untouched, such as a signature. No other provider is sent it."""


class Text(_Part, frozen=True, tag="text"):
    text: str


class Thinking(_Part, frozen=True, tag="thinking"):
    text: str
    redacted: bool = False


class Opaque(_Part, frozen=True, tag="opaque"):
    """A block that only its provider understands, such as a server-side search. All of it is in `native`."""


class _Media(_Part, frozen=True):
    """Has either `data` or a `url`."""

    data: bytes | None = None
    media_type: str = ""
    url: str | None = None

    def __post_init__(self) -> None:
        if (self.data is None) == (self.url is None):
            raise ValueError(f"give {type(self).__name__} either data or a url")
        if self.url is not None and ":" not in self.url.partition("/")[0]:
            self._load(self.url)

    def _load(self, path: str) -> None:
        """Only an image is read, since a URL may come from someone who should not be sent our other files."""
        from mimetypes import guess_type

        kind = guess_type(path)[0] or ""
        if not (isinstance(self, Image) and kind.startswith("image/")):
            raise ValueError(f"{path!r} is not a URL; for a file, use {type(self).__name__}.from_file")
        force_setattr(self, "data", Path(path).expanduser().read_bytes())
        force_setattr(self, "media_type", self.media_type or kind)
        force_setattr(self, "url", None)

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        from mimetypes import guess_type

        return cls(Path(path).expanduser().read_bytes(), guess_type(path)[0] or "")

    @property
    def mime(self) -> str:
        """The media type: as given, or by the URL's ending, or the usual one."""
        from mimetypes import guess_type

        return self.media_type or guess_type((self.url or "").partition("?")[0])[0] or _USUAL_TYPES[type(self)]

    @property
    def base64(self) -> str:
        return b64encode(self.data or b"").decode()

    @property
    def as_url(self) -> str:
        return self.url or f"data:{self.mime};base64,{self.base64}"


class Image(_Media, frozen=True, tag="image"):
    detail: Literal["auto", "low", "high"] = "auto"


class Audio(_Media, frozen=True, tag="audio"):
    pass


class Document(_Media, frozen=True, tag="document"):
    file_name: str = "document.pdf"


_USUAL_TYPES: dict[type, str] = {Image: "image/png", Audio: "audio/wav", Document: "application/pdf"}


class ToolCall(_Part, frozen=True, tag="tool_call"):
    id: str
    name: str
    arguments: Json = {}
    raw_arguments: str | None = None
    """Set only when what the model wrote is not a JSON object. Such a call must not be run."""

    def result(self, output: str | Image, is_error: bool = False) -> "ToolResult":
        if isinstance(output, Image):
            return ToolResult(self.id, "The image is attached.", is_error, [output], self.name)
        return ToolResult(self.id, output, is_error, name=self.name)


class ToolResult(_Part, frozen=True, tag="tool_result"):
    tool_call_id: str
    content: str
    is_error: bool = False
    images: Sequence[Image] = ()
    name: str = ""
    """The tool's. Gemini matches results by it; where it is missing, the adapter looks for the call."""


Part = Text | Image | Audio | Document | Thinking | Opaque | ToolCall | ToolResult


class Message(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, dict=True):
    role: Role
    content: Sequence[Part]
    origin: str = ""
    """The provider that wrote it. Reasoning and native data go back only there."""

    @classmethod
    def system(cls, text: str) -> "Message":
        return cls(Role.SYSTEM, [Text(text)])

    @classmethod
    def user(cls, *content: str | Part) -> "Message":
        return cls(Role.USER, [Text(part) if isinstance(part, str) else part for part in content])

    @classmethod
    def assistant(cls, text: str) -> "Message":
        return cls(Role.ASSISTANT, [Text(text)])

    @classmethod
    def tool_result(cls, tool_call_id: str, content: str, is_error: bool = False) -> "Message":
        return cls(Role.TOOL, [ToolResult(tool_call_id, content, is_error)])

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content if isinstance(part, Text))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.content if isinstance(part, ToolCall)]

    @cached_property
    def call_ids(self) -> list[str]:
        return [call.id for call in self.tool_calls]

    @cached_property
    def size(self) -> int:
        """Its length in bytes, which no tokenizer's count exceeds."""
        return len(msgspec.json.encode(self))

    @cached_property
    def wire(self) -> dict[str, list[msgspec.Raw]]:
        """Its encoding for each provider. A history is sent again every turn, but encoded only once."""
        return {}
