"""Options that several commands share."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import click

from attractor.cli import completion
from attractor.cli.output import json_option
from attractor.journal.records import Remote

if TYPE_CHECKING:
    from click.types import OptionHelpExtra


class _Number(click.Option):
    """Its range is told to whoever leaves it, and kept out of the help."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.type.name = "whole number" if isinstance(self.type, click.IntRange) else "number"

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        number = super().type_cast_value(ctx, value)
        if isinstance(number, float) and math.isnan(number):  # It is neither below a range nor above it.
            raise click.BadParameter(f"{value!r} is not a valid number.", ctx, self)
        return number

    def get_help_extra(self, ctx: click.Context) -> "OptionHelpExtra":
        extra = super().get_help_extra(ctx)
        extra.pop("range", None)
        return extra


number_option = partial(click.option, cls=_Number)
run_argument = click.argument("run_id", metavar="ID", shell_complete=completion.run_ids)


def pairs(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if bad := [pair for pair in given if "=" not in pair[1:]]:
        raise click.BadParameter(f"{bad[0]!r} is not {option.metavar}")
    return dict(pair.split("=", 1) for pair in given)


SETTINGS = (
    click.option("--model", metavar="M", help="The model for stages that name none."),
    click.option("--provider", metavar="P", help="The provider for stages that name no model."),
    click.option(
        "--map-model",
        metavar="OLD=NEW",
        multiple=True,
        callback=pairs,
        help="Use NEW wherever the pipeline says OLD. OLD may be *.",
    ),
    number_option(
        "--max-budget-usd",
        metavar="X",
        type=click.FloatRange(0, 10**9),
        help="Pause before spending more.  [default: 50]",
    ),
    number_option(
        "--max-steps",
        metavar="N",
        type=click.IntRange(1, 10**15),
        help="Pause after this many stages.  [default: 1000]",
    ),
    click.option(
        "--script",
        metavar="FILE",
        type=click.Path(),
        help="Stand in for every model with the replies in this TOML file.",
    ),
    click.option("--backend", metavar="B", help="What does LLM stages: auto, agent, claude, codex or gemini."),
    click.option("--auto-approve", is_flag=True, default=None, help="Approve at human gates, except after a failure."),
    click.option("--on-stop", metavar="COMMAND", help="Run this when the run pauses or ends."),
)
SHOWING = (
    click.option("-v", "--verbose", is_flag=True, help="Also show prompts, replies and tool output."),
    json_option,
)

STARTING = (
    click.option(
        "-w",
        "--workdir",
        metavar="DIR",
        default=".",
        type=click.Path(),
        help="Where the work is done.  [default: here]",
    ),
    click.option("--run-id", metavar="ID", help="Name the run."),
    click.option("--logs-dir", metavar="DIR", type=click.Path(file_okay=False), help="Write the run folder here."),
    click.option("--worktree", is_flag=True, help="Work on a copy of the files, and leave a branch to review."),
    click.option("--no-tools", is_flag=True, help="Make each LLM stage one completion, with no tools."),
    click.option("--system-prompt", metavar="TEXT", help="In place of the agent's whole system prompt."),
)
CONFINING = (
    click.option("--sandbox", is_flag=True, help="Confine commands with bubblewrap."),
    click.option("--docker", is_flag=True, help="Run commands in a container."),
    click.option("--docker-image", metavar="IMAGE", help="The container's image.  [default: python:3.12-slim]"),
    click.option("--allow-network", is_flag=True, help="Let confined commands use the network."),
)
FLEET = (
    click.option("--fleet", is_flag=True, help="Give the work to a fleet of workers."),
    click.option(
        "--repo", metavar="URL", help="With --fleet: the git repository to work on, and to push the result to."
    ),
    click.option("--ref", metavar="REF", help="With --fleet: the branch, tag or commit.  [default: HEAD]"),
    click.option("--setup", metavar="COMMAND", help="With --fleet: run this on each fresh checkout."),
)


def remote_from(options: dict[str, Any]) -> Remote | None:
    """Takes the fleet's options out of the rest."""
    fleet, repo, ref, setup = (options.pop(name) for name in ("fleet", "repo", "ref", "setup"))
    if fleet and not repo:
        raise click.UsageError("--fleet needs --repo URL, since workers cannot see your files")
    if not fleet and (repo or ref or setup):
        raise click.UsageError("--repo, --ref and --setup need --fleet")
    return Remote(repo, ref or "HEAD", setup or "") if fleet else None


Command = Callable[..., None]


def with_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)
