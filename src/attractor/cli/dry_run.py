"""Shows what a run would do."""

from collections.abc import Mapping
from textwrap import indent
from typing import Any

from attractor.cli.checking import model_name
from attractor.cli.output import one_line, say, say_json
from attractor.runs.dry_run import Preview, dry_run
from attractor.wording import count, money


def show(file: str, as_json: bool, options: Mapping[str, Any]) -> int:
    """Print the dry run, and give the exit code. `options` are those of `Runner.run`."""
    result = dry_run(file, **options)
    if as_json:
        say_json(result)
        return int(result.status != "completed")
    say(f"Dry run of {result.name}: nothing is called, run or changed.")
    if result.goal:
        say(f"Goal: {result.goal}")
    say(f"Limits: {money(result.max_budget_usd)}, {count(result.max_steps, 'step')}\n")
    for stage in result.stages:
        _show_stage(stage)
    say()
    if result.off_route and not result.error:
        say(f"Not on this route: {one_line(', '.join(result.off_route), 600)}")
    for warning in result.warnings:
        say(f"warning: {warning}", "yellow")
    if result.missing_inputs:
        say(f"A run needs {' '.join(f'--var {name}=VALUE' for name in result.missing_inputs)}", "yellow")
    if result.error:
        say(f"error: {result.error}", "red")
        return 1
    say(f"If all goes well, a run reaches an exit through {count(len(result.stages), 'stage')}.", "green")
    return 0


def _show_stage(stage: Preview) -> None:
    margin = "│ " * stage.depth
    facts = [stage.kind, model_name(stage.model, stage.provider, stage.configured), "goal gate" * stage.goal_gate]
    via = f"  ← {one_line(stage.via)}" * bool(stage.via)
    say(f"{margin}▶ {stage.id}  ({', '.join(filter(None, facts))}){via}", "cyan")
    for mark, text in (("system: ", stage.system_prompt), ("", stage.prompt), ("$ ", stage.command), ("", stage.note)):
        if text.strip():
            say(indent(mark + text.strip(), f"{margin}    ", lambda _: True))
