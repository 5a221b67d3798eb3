"""A question for a person, and what counts as an answer to it. Nothing approves by accident."""

import re
from typing import Literal

from msgspec import Struct

from attractor.errors import AttractorError
from attractor.graph.words import affirms, owns_failure, plain_label, refuses, split_label

_BEFORE_FEEDBACK = re.compile(r":|\s+-\s|\n")
_LEAVING = ("exit", "end", "close")


class BadAnswer(AttractorError):
    pass


class Option(Struct, frozen=True, omit_defaults=True):
    key: str
    label: str
    target: str = ""


class Question(Struct, frozen=True, kw_only=True):
    id: str
    stage: str
    text: str
    type: Literal["choice", "yes_no", "confirmation", "freeform"] = "choice"
    options: list[Option] = []
    default: str = ""
    """The answer that a timeout gives."""
    timeout: float | None = None
    last_output: str = ""
    files_changed: list[str] = []
    failure: str = ""
    """What went wrong, if the run came to this question with a failure."""

    def read(self, answer: str) -> tuple[Option | None, str]:
        """The option chosen and any feedback after it, or a freeform answer's text. Raises `BadAnswer`."""
        answer = answer.strip()
        if not self.options and answer:
            return None, answer
        if option := self._option(answer):
            return option, ""
        for mark in _BEFORE_FEEDBACK.finditer(answer[:500]):
            if option := self._option(answer[: mark.start()]):
                return option, answer[mark.end() :].strip()
        # "Fix the tests" may mean Fix, but "a lot is wrong" must never mean [A] Approve.
        first, _, rest = answer.partition(" ")
        if (option := self._option(first.rstrip(",."))) and owns_failure(option.label):
            return option, rest.strip()
        choices = ", ".join(f"[{option.key}] {option.label}" for option in self.options)
        wanted = f"one of {choices}, with any feedback after a colon" if choices else "with some text"
        raise BadAnswer(f"{answer[:60]!r} is not an answer to `{self.stage}`; answer {wanted}")

    def _option(self, text: str) -> Option | None:
        """Each way of naming an option counts only if it names exactly one."""
        key, word, options = split_label(text)[0], plain_label(text), self.options
        # Whoever types "exit" or "stop" does not mean the approval that leads to a stage of that name.
        objects = word in _LEAVING or owns_failure(word)
        leading_there = (option for option in options if option.target.casefold() == word)
        ways = (
            [option for option in options if plain_label(option.label) == word],
            [option for option in options if option.key.casefold() == word],
            [option for option in leading_there if not objects or owns_failure(option.label)],
            [option for number, option in enumerate(options, 1) if str(number) == word],
            [option for option in options if word in ("y", "yes", "approve") and affirms(option.label)],
            [option for option in options if word in ("n", "no", "reject") and refuses(option.label)],
        )
        found = next(filter(None, ways), ())
        return found[0] if word and len(found) == 1 and key.upper() in ("", found[0].key.upper()) else None
