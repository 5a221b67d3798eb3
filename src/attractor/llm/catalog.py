"""What is known of models by name. It is advice only: an id that is not here passes through."""

import re
from datetime import date

from msgspec import Struct

CURRENT: dict[str, dict[str, str]] = {
    "anthropic": {
        "claude-opus-5-6": "opus",
        "claude-fable-5-2": "fable",
        "claude-sonnet-5-6": "sonnet",
        "claude-haiku-5-5": "haiku",
    },
    "openai": {"gpt-6.3-astra": "astra", "gpt-6.2-sol": "sol", "gpt-6.1-terra": "terra", "gpt-6-luna": "luna"},
    "gemini": {
        "gemini-3.1-pro-preview": "gemini-pro",
        "gemini-3.8-flash": "flash",
        "gemini-3.5-flash-lite": "flash-lite",
        "gemini-4-carbon": "carbon",
        "gemini-4-argon": "argon",
        "gemini-4-hydrogen": "hydrogen",
        "gemini-4-neon": "neon",
        "gemini-helium": "helium",
    },
}
"""Each provider's current models, the one to prefer first, with their nicknames."""

_RETIREMENTS = (
    (r"claude-3-[57]-sonnet", date(2026, 2, 19), "claude-sonnet-5-6"),
    (r"claude-3(-5)?-haiku", date(2026, 4, 20), "claude-haiku-5-5"),
    (r"claude-3-opus|claude-opus-4(-[01])?", date(2026, 8, 5), "claude-opus-5-6"),
    (r"claude-sonnet-4(-[05])?", date(2026, 11, 30), "claude-sonnet-5-6"),
    (r"claude-opus-4-5", date(2027, 1, 22), "claude-opus-5-6"),
    (r"gpt-5(\.[12])?-codex(-max|-mini)?", date(2026, 7, 23), "gpt-6.2-sol"),
    (r"gpt-4|gpt-4-turbo|gpt-3\.5-turbo|o1(-pro|-mini)?|o[34]-mini", date(2026, 10, 23), "gpt-6.2-sol"),
    (r"gpt-4\.1-nano", date(2026, 10, 23), "gpt-6-luna"),
    (r"(gpt-5|o3)(-pro)?", date(2026, 12, 11), "gpt-6.2-sol"),
    (r"gpt-5-(mini|nano)", date(2026, 12, 11), "gpt-6.1-terra"),
    (r"gpt-(4\.1|4o)(-mini)?", date(2027, 1, 14), "gpt-6-luna"),
    (r"gpt-5\.1|gpt-5\.3-codex", date(2027, 4, 1), "gpt-6.2-sol"),
    (r"gemini-2\.5-pro", date(2026, 12, 1), "gemini-3.8-flash"),
    (r"gemini-2\.5-flash", date(2026, 12, 1), "gemini-3.5-flash-lite"),
)
"""Ids without their dates; the day by which the last of them is gone; a current model to use instead."""

_NICKNAMES = {nickname: model for models in CURRENT.values() for model, nickname in models.items()}
_VENDORS = {"anthropic": r"claude-", "openai": r"gpt-(?!oss)|o\d(-|$)|chatgpt-|codex-", "gemini": r"gemini-"}
_PROVIDER_NAMES = {"google": "gemini", "claude": "anthropic"}


class Retirement(Struct, frozen=True):
    by: date
    successor: str


def provider_name(name: str) -> str:
    name = name.strip().lower()
    return _PROVIDER_NAMES.get(name, name)


def vendor_of(model: str) -> str | None:
    """Whose model it is, going by its id."""
    return next((vendor for vendor, start in _VENDORS.items() if re.match(start, model)), None)


def vendors_id(model: str) -> str:
    """The id that the vendor's own API takes, for a nickname or a spelling such as `claude-sonnet-4.6`."""
    word = model.lower()
    model = _NICKNAMES.get(word) or _NICKNAMES.get(word.removeprefix("claude-")) or (word if vendor_of(word) else model)
    return model.replace(".", "-") if model.startswith("claude-") else model


def split_provider(model: str) -> tuple[str, str]:
    """What stands before the first `/` or `:`, which may be a provider, and what stands after it."""
    match = re.fullmatch(r"([\w-]+)[/:](.+)", model)
    return (provider_name(match[1]), match[2]) if match else ("", model)


def retirement_of(model: str) -> Retirement | None:
    prefix, rest = split_provider(model)
    undated = re.sub(r"-(\d{8}|\d{4}-\d\d-\d\d|latest)$", "", vendors_id(rest if prefix in CURRENT else model))
    return next((Retirement(by, use) for ids, by, use in _RETIREMENTS if re.fullmatch(ids, undated)), None)
