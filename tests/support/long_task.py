"""A model that reads files for many rounds, inside a window that it enforces."""

import json

from tests.support.fake import Fault, Reply

TOO_LONG = Fault(
    400, {"error": {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"}}
)
FILES = 7


def lay_out(folder):
    """Files of 2 KB."""
    for number in range(FILES):
        (folder / f"{number}.txt").write_text(f"{number}{'.' * 62}\n" * 32)


def asks_for_notes(seen):
    return "about to be cut" in seen.prompt


class Reader:
    """Nearly all of its input tokens are cached ones."""

    def __init__(self, rounds, window):
        self.rounds, self.window = rounds, window
        self.done = self.summaries = self.overflows = 0

    def __call__(self, seen):
        tokens = len(json.dumps(seen.body)) // 4
        usage = {"input_tokens": tokens, "cached_tokens": tokens - 10}
        if tokens > self.window:
            self.overflows += 1
            return TOO_LONG
        if asks_for_notes(seen):
            self.summaries += 1
            return Reply(f"I have read {self.done} files.", **usage)
        if self.done == self.rounds:
            return Reply("All read.", **usage)
        self.done += 1
        return Reply(calls=[("read_file", {"file_path": f"{self.done % FILES}.txt"})], **usage)
