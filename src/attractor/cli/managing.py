"""Commands that look at runs, from any terminal."""

import click

from attractor.cli.output import json_option
from attractor.cli.summary import print_report
from attractor.runs.home import Home


@click.command()
@click.argument("run_id", metavar="ID")
@json_option
def show(run_id: str, as_json: bool) -> None:
    """Show how a run stands. ID may be the start of an id, or `last`."""
    print_report(Home().report(run_id), as_json)
