"""The reader of server-sent events. Providers name each event in its data, so only data is kept."""


class SSEReader:
    def __init__(self) -> None:
        self._partial: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that the chunk completes."""
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r", b"")
        self._partial.append(chunk)
        if b"\n" not in chunk:
            return []
        *events, rest = b"".join(self._partial).split(b"\n\n")
        self._partial = [rest]
        found: list[bytes] = []
        for event in events:
            data = event[5:] if event.startswith(b"data:") else event.partition(b"\ndata:")[2]
            if b"\n" in data:
                first, *lines = data.split(b"\n")
                data = b"\n".join([first, *(line[5:] for line in lines if line.startswith(b"data:"))])
            if data := data.strip():
                found.append(data)
        return found
