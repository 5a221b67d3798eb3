"""Keeping a long conversation inside the model's window, by summing up its older part."""

from collections.abc import Sequence
from typing import Protocol

from attractor.agent.truncation import shorten
from attractor.llm.calls import Response
from attractor.llm.errors import ContextLengthError
from attractor.llm.messages import Message, Role, Text, ToolCall, ToolResult
from attractor.llm.transcript import Compacted, Transcript

DEFAULT_WINDOW = 128_000
FULL = 0.8
"""The share of the window at which a conversation is compacted."""
KEPT = 0.2
"""The share that its latest turns may keep."""
BYTES_PER_TOKEN = 3
_MEDIA_TOKENS = 2_000

_ASK = (
    "This conversation is about to be cut, and you will go on from your own notes. Call no tool now. Write the "
    "notes: what is done, and in which files; what you learned, with exact names, commands and errors; what you "
    "tried that failed; any subagents still working; and what is left, in order."
)


class Ask(Protocol):
    async def __call__(self, messages: Sequence[Message], in_context: bool = True) -> Response:
        """Send messages to the model, with the session's system prompt and tools or without them."""
        ...


def is_due(transcript: Transcript, window: int) -> bool:
    return likely_tokens(transcript) > window * FULL and not transcript.compactions and can_shrink(transcript)


def likely_tokens(transcript: Transcript) -> int:
    return transcript.counted_tokens + sum(map(_likely, transcript.uncounted()))


def _likely(message: Message) -> int:
    """An image is large in bytes, but not in tokens."""
    results = [part for part in message.content if isinstance(part, ToolResult)]
    if images := sum(len(result.images) for result in results):
        return images * _MEDIA_TOKENS + sum(len(result.content) for result in results) // BYTES_PER_TOKEN
    return message.size // BYTES_PER_TOKEN


def can_shrink(transcript: Transcript) -> bool:
    """A second compaction in a row keeps no turns, so a third could gain nothing."""
    return transcript.compactions < 2 and any(message.role == Role.ASSISTANT for message in transcript.messages)


async def compact(transcript: Transcript, window: int, ask: Ask, *, overflowed: bool) -> Compacted:
    """The tasks stay word for word, the latest turns stay as they are, and the model sums up the rest."""
    messages, notes = transcript.messages, ""
    if not overflowed:
        try:  # With the prefix unchanged, this request is read from the provider's cache.
            notes = (await ask([*messages, Message.user(_ASK)])).text.strip()
        except ContextLengthError:
            overflowed = True
    room = min(window, likely_tokens(transcript)) if overflowed else window
    notes = notes or await _notes_from_an_account(messages, room, ask)
    orders = "\n\n".join(order.text for order in transcript.orders)
    text = f"{orders}\n\n## Your notes on the work so far\nThe earlier turns were removed, to save room.\n\n{notes}"
    return Compacted(text, 0 if transcript.compactions else _turns_to_keep(messages, room * KEPT))


async def _notes_from_an_account(messages: Sequence[Message], tokens: int, ask: Ask) -> str:
    account, room = "\n".join(map(_account, messages)), tokens * BYTES_PER_TOKEN // 2
    while True:
        try:
            reply = await ask([Message.user(f"{shorten(account, room)}\n\n{_ASK}")], in_context=False)
            return reply.text.strip() or shorten(account, room // 4)
        except ContextLengthError:
            if (room := room // 3) < 1000:
                raise


def _account(message: Message) -> str:
    lines: list[str] = []
    for part in message.content:
        if isinstance(part, Text):
            lines.append(f"[{message.role}] {part.text}")
        elif isinstance(part, ToolCall):
            lines.append(f"[call] {part.name} {shorten(str(part.arguments), 1000)}")
        elif isinstance(part, ToolResult):
            lines.append(f"[result] {shorten(part.content, 2000)}")
    return "\n".join(lines)


def _turns_to_keep(messages: Sequence[Message], tokens: float) -> int:
    """What is kept begins with a reply, so that no result is parted from its call."""
    kept = 0
    for count, message in enumerate(reversed(messages[2:]), 1):
        if (tokens := tokens - _likely(message)) < 0:
            break
        if message.role == Role.ASSISTANT:
            kept = count
    return kept
