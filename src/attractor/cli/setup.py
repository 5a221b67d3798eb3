"""Commands that show what this machine is set up for."""

from itertools import groupby

import click

from attractor.cli.output import json_option, say, say_json, table
from attractor.llm.client import Client
from attractor.llm.endpoints import HOSTED, how_to_configure
from attractor.llm.models import ModelInfo, known_models

_MARKS = {"found": ("✓", "green"), "missing": ("-", None), "broken": ("✗", "red")}


@click.command()
@json_option
def models(as_json: bool) -> None:
    """List the known models and the configured providers."""
    import msgspec

    client = Client.from_env()
    found = known_models(client)
    if as_json:
        say_json([msgspec.structs.asdict(info) | {"configured": info.provider in client.providers} for info in found])
        return
    for name in dict.fromkeys([*HOSTED, *client.providers]):
        if adapter := client.providers.get(name):
            default = " (the default provider)" * (name == client.default_provider)
            say(f"{name}: configured{default}; its default model is {adapter.default_model or 'not set'}", "green")
        else:
            say(f"{name}: not configured; {how_to_configure(name)}", "yellow")
        say(table([_row(info) for info in found if info.provider == name], "  "))
    say(
        "Prices are US dollars for a million tokens, in and out. Any other id is passed to its provider as it is.",
        "dim",
    )


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Show what is set up, and how to set up the rest.

    Exits with 1 if something is broken, or nothing could do an LLM stage.
    """
    import msgspec

    from attractor.runs.doctor import examine

    findings = examine()
    if as_json:
        say_json(msgspec.to_builtins(findings))
    else:
        for group, found in groupby(findings, lambda finding: finding.group):
            say(group)
            for each in found:
                mark, colour = _MARKS[each.state]
                say(f"  {mark} {each.name:<11} {each.detail}", colour)
    if any(finding.state == "broken" for finding in findings):
        raise SystemExit(1)


def _row(info: ModelInfo) -> tuple[str, ...]:
    priced = info.input_cost_per_million is not None
    price = f"${info.input_cost_per_million:g} / ${info.output_cost_per_million:g}" if priced else "no known price"
    window = f"{info.context_window:,} tokens" if info.context_window else ""
    return info.id, ", ".join(info.aliases), price, window
