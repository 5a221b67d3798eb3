"""Asking a model for its verdict, and reading it. Nothing unclear counts as one."""

import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from attractor.graph.answers import Answers, is_engines
from attractor.graph.dialects import value_name, verdict_fields
from attractor.graph.words import is_failure, is_pass, outcome_word, plain_label
from attractor.journal.records import Outcome
from attractor.nesting import is_shallow
from attractor.workspace.secrets import Secrets

MAX_STATUS_BYTES = 1_000_000

_MARKS = re.compile(r"[*`]|(?<!\w)_+|_+(?!\w)|^[\s#+-]+")
_VERDICT_LINE = re.compile(r"(?:final |overall )?(outcome|status|verdict)\s*:\s*(.+)", re.IGNORECASE)
_AFTER_THE_WORD = re.compile(r"\s[-\u2013\u2014]|[.,;:(!\u2014]")
_WORD = re.compile(r"\w+")
_CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


class Unclear(ValueError):
    """Says what is wrong with a verdict, for the model to mend."""


class _Fields(Struct):
    outcome: str = ""
    label: str = ""
    notes: str = ""
    context: dict[str, Any] = {}
    suggested_next_ids: tuple[str, ...] = ()


def instructions(answers: Answers, has_tools: bool) -> str:
    how = "call the tool `report_outcome`, with" if has_tools else "end your reply with a JSON object that has"
    lines = [f"## Your verdict\nWhen you have finished, {how}:", f"- `outcome`: {_either(answers.outcomes)}"]
    if answers.labels:
        lines.append(f"- `label`: {_either(answers.labels)}. It chooses what happens next.")
    if answers.values:
        wanted = (f"`{key}` ({_either(values)}?)" if values else f"`{key}`" for key, values in answers.values.items())
        lines.append(f"- `context`: an object with {', '.join(wanted)}. What happens next depends on it.")
    lines.append("- `notes`: why; and if it did not pass, what is wrong")
    return "\n".join([*lines, "Report `fail` if the work is not done or does not pass. Do not round up."])


def _either(words: tuple[str, ...]) -> str:
    return " or ".join(f"`{word}`" for word in words)


def from_fields(given: Mapping[str, object], answers: Answers) -> Outcome:
    """Raises `Unclear`."""
    try:
        fields = msgspec.convert(verdict_fields(given), _Fields)
    except msgspec.ValidationError as error:
        raise Unclear(str(error)) from error
    if _hints_at_failure(given) and is_pass(outcome_word(fields.outcome)):
        raise Unclear("it gives both a pass and a failure")
    labels = {plain_label(label): label for label in answers.labels}
    label = labels.get(plain_label(fields.label or fields.outcome), "")
    status = _status(fields.outcome, answers, bool(label))
    if not is_failure(status):
        if labels and not label and (fields.label or (answers.needs_label and not fields.suggested_next_ids)):
            raise Unclear(f"`label` must be {_either(answers.labels)}")
        if is_failure(outcome_word(plain_label(label or fields.label))) and not answers.tests_outcome:
            status = "fail"  # It did its job, and its finding is "Reject".
    failed = is_failure(status)
    context = {value_name(key): value for key, value in fields.context.items()}
    return Outcome(
        status,
        label or fields.label,
        fields.suggested_next_ids,
        {key: value for key, value in context.items() if not is_engines(key, answers.stages)},
        notes="" if failed else fields.notes,
        failure_reason=(fields.notes or f"the model reported `{label or status}`") if failed else "",
        explicit=True,
    )


def _status(text: str, answers: Answers, has_label: bool) -> str:
    word = outcome_word(text)
    if word in (*answers.outcomes, "partial_success", "retry"):
        return word
    if is_failure(word):
        return "fail"
    if is_pass(word) or (has_label and plain_label(text) in ("", *map(plain_label, answers.labels))):
        return "success"
    raise Unclear(f"`outcome` must be {_either(answers.outcomes)}")


def _hints_at_failure(fields: Mapping[str, object]) -> bool:
    """Whether an outcome, under any of its names, begins with a word of failure."""
    outcomes = (verdict_fields({name: value}).get("outcome") for name, value in fields.items())
    return any(is_failure(outcome_word(word[0])) for text in outcomes if (word := _WORD.search(str(text))))


def _clear(fields: Mapping[str, object], answers: Answers) -> Outcome | None:
    try:
        return from_fields(fields, answers)
    except Unclear:
        return None


def _from_object(fields: Mapping[str, object] | None, answers: Answers) -> Outcome | None:
    """The object may be about something else, so it is `Unclear` only if it speaks of failure."""
    if not fields:
        return None
    return from_fields(fields, answers) if _hints_at_failure(fields) else _clear(fields, answers)


def _object(text: str) -> dict[str, object] | None:
    try:
        found = msgspec.json.decode(text, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        return None
    return found if is_shallow(found) else None


def file_version(path: Path) -> list[int] | None:
    """Changes whenever the file is written."""
    return [(stat := path.stat()).st_ctime_ns, stat.st_ino, stat.st_size] if path.exists() else None


def read_status_file(path: Path, answers: Answers, secrets: Secrets) -> Outcome | None:
    """Raises `Unclear` if the file speaks of failure without being a verdict."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_STATUS_BYTES:
        return None
    fields = _object(secrets.redact(path.read_text(encoding="utf-8-sig", errors="replace")))
    return _from_object(fields, answers)


def read_reply(text: str, answers: Answers) -> Outcome | None:
    """By a closing JSON object; else by a line such as `OUTCOME: fail`; else by a last line that is a label.

    Raises `Unclear` if the reply speaks of failure without being a verdict, since that is more than saying nothing.
    """
    if verdict := _from_object(closing_object(text), answers):
        return verdict
    # Code blocks and quotations are what the model saw, not what it says.
    spoken = (line for line in _CODE_BLOCK.sub("", text).splitlines() if not line.lstrip().startswith(">"))
    lines = [line for line in (_MARKS.sub("", line[:300]).strip() for line in spoken) if line]
    said: list[Outcome | None] = []
    doubted = False
    for number, line in enumerate(lines):
        # In the middle of a reply, "Status: ok" is more likely to be about something else.
        if (match := _VERDICT_LINE.match(line)) and (match[1].lower() != "status" or not 0 < number < len(lines) - 3):
            words = (match[2], _AFTER_THE_WORD.split(match[2])[0].strip(" \u2705\u274c"))
            extra = {"label": lines[-1]} if _names_label(lines[-1], answers) else {}
            said.append(next(filter(None, (_clear({"outcome": word} | extra, answers) for word in words)), None))
            doubted |= _hints_at_failure({"outcome": match[2]})
    if said:
        agreed = len({verdict and (verdict.status, verdict.preferred_label) for verdict in said}) == 1
        final = said[-1] if agreed or _VERDICT_LINE.match(lines[-1]) else None
        if doubted and (final is None or not (agreed or is_failure(final.status))):
            raise Unclear("its lines do not agree on a verdict")
        return final
    last = lines[-1].rstrip(".") if lines else ""
    return _clear({"label": last}, answers) if _names_label(last, answers) else None


def _names_label(line: str, answers: Answers) -> bool:
    return plain_label(line) in map(plain_label, answers.labels)


def closing_object(text: str) -> dict[str, object] | None:
    """The JSON object that a text ends with, in a code fence or not."""
    text = text.rstrip().removesuffix("```").rstrip()
    if not text.endswith("}"):
        return None
    # An object that holds many others is found by the start of its line.
    for opening in islice(re.finditer(r"^\{", text, re.MULTILINE), 50):
        if (found := _object(text[opening.start() :])) is not None:
            return found
    start = len(text)
    for _ in range(200):
        if (start := text.rfind("{", 0, start)) < 0:
            break
        if (found := _object(text[start:])) is not None:
            return found
    return None
