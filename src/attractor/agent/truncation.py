"""Cutting long text down to size, keeping its start and above all its end."""


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 4], text[-(limit - limit // 4) :]
    return f"{head}\n[... {len(text) - limit:,} characters are left out ...]\n{tail}"
