"""What a person is told when a run stops."""

import shutil
import sys
from textwrap import fill, indent

from attractor.cli.output import one_line, say, say_json, table
from attractor.journal.questions import Question
from attractor.journal.state import Tally
from attractor.runs.report import Report, cache_hit_rate
from attractor.wording import count, money, span

_COLOURS = {"completed": "green", "failed": "red", "cancelled": "red"}
_MOST_LISTED = 20
_MOST_IN_PATH = 40
_TAIL_LINES = 15
_MARGIN = 11


def print_answer(report: Report) -> None:
    """The last stage's own words are the result, and the summary is progress."""
    say(report.last_output)
    print_report(report, as_json=False, err=True)


def print_report(report: Report, as_json: bool, err: bool = False, *, in_full: bool = False) -> None:
    if as_json:
        say_json(report)
        return
    cost = (
        "scripted model, no cost" if report.scripted else f"{money(report.cost_usd)} of {money(report.max_budget_usd)}"
    )
    facts = f"{count(report.steps, 'step')}, {span(report.duration)}, {cost}"
    say(f"{report.status.upper()}  {report.name}  ({facts})", _COLOURS.get(report.status, "yellow"), err=err)
    for title, text in _sections(report, in_full):
        if text:
            say(f"{title:<{_MARGIN}}{indent(text, ' ' * _MARGIN).lstrip()}", err=err)


def _sections(report: Report, in_full: bool) -> list[tuple[str, str]]:
    failed = report.status == "failed"
    files = report.files_changed
    unconfirmed = f"up to {money(report.unconfirmed_usd)} more, for calls that never reported back"
    return [
        ("Why", _fitted(report.error or "")),
        ("Output", _tail(report.last_output) if failed and report.last_output not in (report.error or "") else ""),
        ("Path", _fitted(_path(report.completed_nodes))),
        ("At", report.current_node or "" if report.status in ("running", "paused", "interrupted") else ""),
        ("Question", "\n\n".join(map(describe_question, report.questions[:_MOST_LISTED]))),
        ("Unresolved", ", ".join(report.unresolved)),
        *([] if report.scripted else _accounts(report) if in_full else [("Cost", _costs(report))]),
        ("Also", unconfirmed if report.unconfirmed_usd else ""),
        ("Files", "" if files is None else _listed(files) or "none changed"),
        ("Branch", report.branch or ""),
        ("Warnings", _fitted(_listed(report.warnings))),
        ("Run", f"{report.id}  (prompts and replies: {report.folder})"),
        ("Next", report.next_command or _suggestion(report)),
    ]


def describe_question(question: Question) -> str:
    """What is being approved, the question, and how to answer it."""
    lines = [f"│ {line}" for line in _fitted(question.last_output, margin=_MARGIN + 2).splitlines()]
    if files := question.files_changed:
        lines.append(f"Files changed: {', '.join(files[:_MOST_LISTED])}" + ", ..." * (len(files) > _MOST_LISTED))
    if question.failure:
        lines.append(f"This follows a failure: {question.failure}")
    lines.append(f"{question.text}  ({question.id})")
    if question.options:
        lines += [f"  [{option.key}] {option.label}" for option in question.options]
        lines.append("Answer with a key or a label. Feedback goes after a colon.")
    return "\n".join(lines)


def _fitted(prose: str, margin: int = _MARGIN) -> str:
    """On a terminal, long lines break between words and keep to the margin."""
    if not sys.stdout.isatty():
        return prose
    width = max(20, shutil.get_terminal_size().columns - margin)
    return "\n".join(fill(line, width, break_long_words=False, break_on_hyphens=False) for line in prose.splitlines())


def _suggestion(report: Report) -> str:
    if report.status == "running":
        return f"attractor logs {report.id} -f"
    return f"attractor {'diff' if report.files_changed else 'logs'} {report.id}"


def _path(stages: list[str]) -> str:
    half = _MOST_IN_PATH // 2
    if len(stages) > _MOST_IN_PATH:
        stages = [*stages[:half], f"({len(stages) - _MOST_IN_PATH:,} more)", *stages[-half:]]
    return " → ".join(stages)


def _costs(report: Report) -> str:
    rows = [
        (
            name,
            money(tally.cost_usd),
            count(tally.calls, "call"),
            count(tally.usage.total_tokens, "token"),
            span(tally.seconds),
        )
        for name, tally in _dearest_first(report.stages)
    ]
    return _listed(table(rows).splitlines())


def _dearest_first(tallies: dict[str, Tally]) -> list[tuple[str, Tally]]:
    return sorted((item for item in tallies.items() if item[1].calls), key=lambda item: -item[1].cost_usd)


def _accounts(report: Report) -> list[tuple[str, str]]:
    if not (stages := _dearest_first(report.stages)):
        return []
    rows: list[tuple[str, ...]] = [("name", "cost", "calls", "tokens in", "tokens out", "cached", "time")]
    rows += [(*_account(name, tally), span(tally.seconds)) for name, tally in stages]
    rows += [(*_account(name, tally), "") for name, tally in _dearest_first(report.models)]
    heading, *lines = table(rows).splitlines()
    return [
        ("Cost", heading),
        ("Stages", "\n".join(lines[: len(stages)])),
        ("Models", "\n".join(lines[len(stages) :])),
        ("Cache", f"{cache_hit_rate(report.models.values()):.0%} of input tokens were read from the cache"),
    ]


def _account(name: str, tally: Tally) -> tuple[str, ...]:
    numbers = (tally.calls, tally.usage.input_tokens, tally.usage.output_tokens)
    return one_line(name, 60), money(tally.cost_usd), *(f"{n:,}" for n in numbers), f"{cache_hit_rate([tally]):.0%}"


def _listed(lines: list[str]) -> str:
    more = len(lines) - _MOST_LISTED
    return "\n".join(lines[:_MOST_LISTED] + [f"and {more:,} more"] * (more > 0))


def _tail(text: str, lines: int = _TAIL_LINES) -> str:
    return "\n".join(line if len(line) < 200 else one_line(line, 200) for line in text.splitlines()[-lines:])
