"""What outcomes and edge labels mean."""

import re
from functools import lru_cache

OUTCOMES = ("success", "partial_success", "retry", "fail", "skipped")

_SYNONYMS = {
    **dict.fromkeys(("succeeded", "successful", "ok", "pass", "passed"), "success"),
    **dict.fromkeys(("partial", "partially_succeeded"), "partial_success"),
    **dict.fromkeys(("failed", "failure", "error"), "fail"),
}
_AFFIRMATIVE = frozenset(
    "success yes y approve approved accept accepted confirm confirmed continue proceed ship lgtm "  # noqa: SIM905
    "done complete completed valid ready".split()
)
_REFUSING = frozenset(
    "reject rejected abort aborted cancel cancelled canceled abandon decline deny denied quit stop no n".split()  # noqa: SIM905
)
_MENDING = frozenset("fail retry fix revise rework redo changes blocked invalid".split())  # noqa: SIM905
_PASSES = _AFFIRMATIVE | {"partial_success"}
_FAILURES = _MENDING | (_REFUSING - {"no", "n", "stop"})
_ACCELERATOR = re.compile(r"\s*(?:\[(\w{1,2})\]|(\w)\)|(\w) +-(?= ))\s*")


def outcome_word(text: str) -> str:
    """An outcome in its one spelling. A word that the pipeline invented is kept, in lower case."""
    word = "_".join(text.lower().replace("-", " ").split())
    return _SYNONYMS.get(word, word)


def is_pass(outcome: str) -> bool:
    """Whether the outcome satisfies a goal gate. An invented word may be neither a pass nor a failure."""
    return outcome in _PASSES


def is_failure(outcome: str) -> bool:
    return outcome in _FAILURES


def split_label(label: str) -> tuple[str, str]:
    """A label's accelerator key, as in `[Y] Yes`, `Y) Yes` or `Y - Yes`, and its text."""
    if (match := _ACCELERATOR.match(label)) and match.end() < len(label):
        return match[1] or match[2] or match[3], label[match.end() :].strip()
    return "", label.strip()


@lru_cache(maxsize=4096)
def plain_label(label: str) -> str:
    """The form in which labels are compared."""
    return " ".join(split_label(label)[1].casefold().split())


@lru_cache(maxsize=4096)
def _first_word(label: str) -> str:
    return outcome_word(re.split(r"[\W_]+", plain_label(label), maxsplit=1)[0])


def affirms(label: str) -> bool:
    return _first_word(label) in _AFFIRMATIVE


def refuses(label: str) -> bool:
    """Whether the label turns the work down, as "Reject" and "Abort" do."""
    return _first_word(label) in _REFUSING


def faults(label: str) -> bool:
    """Whether the label says that the work did not pass, as "Fix the tests" and "Needs work" do."""
    return is_failure(_first_word(label)) or _first_word(label) == "needs"


def owns_failure(label: str) -> bool:
    """Whether the label names the way for work that did not pass, as "Fix" and "Reject" do."""
    return refuses(label) or faults(label)
