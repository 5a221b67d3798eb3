"""The types of attributes. Each reader takes the text as written and raises `ValueError` saying what fits."""

import math
import re
from collections.abc import Callable
from typing import Annotated, get_args, get_origin

from attractor.graph.words import outcome_word

Reader = Callable[[str], object]

_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def boolean(text: str) -> bool:
    if (value := _BOOLEANS.get(text.strip().lower())) is None:
        raise ValueError("true or false")
    return value


def whole(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"\s*\d{1,15}\s*", text) or int(text) < least:
            raise ValueError(f"a whole number, {least} or more")
        return int(text)

    return read


def number(text: str) -> float:
    if not re.fullmatch(r"\s*-?(\d++\.?\d*|\.\d+)\s*", text) or math.isinf(float(text)):
        raise ValueError("a number, such as 2 or 0.5")
    return float(text)


def dollars(text: str) -> float:
    if (amount := number(text.strip().removeprefix("$"))) < 0:
        raise ValueError("an amount that is not negative")
    return amount


def duration(text: str) -> float:
    """Seconds."""
    text = text.strip().lower()
    if re.fullmatch(r"\d{1,9}(\.\d+)?", text):
        text += "s"
    seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in _DURATION.findall(text[:40]))
    if len(text) > 40 or _DURATION.sub("", text).strip() or seconds <= 0:
        raise ValueError("a duration, such as 250ms, 90s, 15m, 1h30m or 1d")
    return seconds


def names(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def one_of(*words: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if (word := text.strip().lower()) not in words:
            raise ValueError("one of " + ", ".join(words))
        return word

    return read


def success_or_fail(text: str) -> str:
    return one_of("success", "fail")(outcome_word(text))


Text = Annotated[str, str]
Name = Annotated[str, str.strip]
Names = Annotated[tuple[str, ...], names]
Flag = Annotated[bool, boolean]
Fidelity = Annotated[str, one_of("full", "truncate", "compact", "summary:low", "summary:medium", "summary:high")]


def readers(struct: type) -> dict[str, Reader]:
    """The fields of a struct that are attributes, which are those annotated with a reader."""
    hints = struct.__annotations__.items()
    return {name: get_args(hint)[1] for name, hint in hints if get_origin(hint) is Annotated}
