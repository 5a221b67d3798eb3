"""What the shell offers on Tab. It creates nothing, and a fault gives no offers in place of an error."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click

from attractor.errors import AttractorError

if TYPE_CHECKING:
    from attractor.journal.state import RunState

_MOST_RUNS = 200


def _offering(
    words: Callable[[click.Context, str], Iterable[str]],
) -> Callable[[click.Context, object, str], list[str]]:
    def complete(context: click.Context, _: object, typed: str) -> list[str]:
        try:
            found = dict.fromkeys(words(context, typed))
        except (AttractorError, OSError):
            return []
        # The shell puts an offer on the command line unquoted.
        return [word for word in found if word.startswith(typed) and all(c.isalnum() or c in "_-./" for c in word)]

    return complete


@_offering
def run_ids(_: click.Context, typed: str) -> list[str]:
    from attractor.runs.home import Home

    if not (home := Home()).has_store:
        return []
    return [*(run.id for run in home.store.listings(prefix=typed, limit=_MOST_RUNS)), "last"]


@_offering
def stages(context: click.Context, _: str) -> Iterable[str]:
    return _state(context).stages


@_offering
def choices(context: click.Context, _: str) -> Iterable[str]:
    return (option.key for asked in _state(context).questions.values() for option in asked.question.options)


@_offering
def starter_names(_: click.Context, __: str) -> Iterable[str]:
    from attractor.runs.starters import starters

    return starters()


def _state(context: click.Context) -> "RunState":
    from attractor.journal.writer import read_state
    from attractor.runs.home import Home

    # While an option still lacks its value, click leaves the arguments unassigned.
    name = context.params.get("run_id") or next(iter(context.args), "")
    if not (home := Home()).has_store:
        raise AttractorError("there are no runs")
    return read_state(home.store, home.find(name))
