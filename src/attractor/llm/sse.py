"""The reader of server-sent events. Providers name each event in its data, so only data is kept."""

from attractor.llm.errors import StreamError

LARGEST_EVENT = 64 << 20
"""In bytes. An event can hold a whole generated image."""


class SSEReader:
    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that the chunk completes."""
        if self._after_return or b"\r" in chunk:
            chunk = self._with_line_feeds(chunk)
        partial = self._partial
        searched = max(len(partial) - 1, 0)
        partial += chunk
        if (end := partial.rfind(b"\n\n", searched)) < 0:
            if len(partial) > LARGEST_EVENT:
                raise StreamError(f"the reply has an event of over {LARGEST_EVENT >> 20} MB")
            return []
        self._partial = partial[end + 2 :]
        found: list[bytes] = []
        for event in bytes(partial)[:end].split(b"\n\n"):
            data = event[5:] if event.startswith(b"data:") else event.partition(b"\ndata:")[2]
            if b"\n" in data:
                first, *lines = data.split(b"\n")
                data = b"\n".join([first, *(line[5:].removeprefix(b" ") for line in lines if line[:5] == b"data:")])
            if data := data.strip():
                found.append(data)
        return found

    def end(self) -> list[bytes]:
        """The data of a last event that had no blank line after it."""
        return self.feed(b"\n\n\n")

    def _with_line_feeds(self, chunk: bytes) -> bytes:
        """A line may end in CR, LF or both, and a chunk may end between the two."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
