"""The `attractor` command. Each subcommand is loaded only when it is asked for."""

from importlib import import_module
from typing import Any

import click

from attractor.cli.output import say
from attractor.errors import AttractorError

_SECTIONS = {
    "Run": {"running": "demo run resume answer fork agent"},
    "Write a pipeline": {"checking": "init validate info draw", "testing": "test replay"},
    "Plan a project": {"planning": "plan decompose scaffold"},
    "Manage runs": {"managing": "runs show logs diff steer cancel rm"},
    "Serve": {"serving": "serve worker"},
    "Set up": {"setup": "doctor models"},
}
"""Under each heading of the help, the commands by their modules."""
_MODULES = {name: module for each in _SECTIONS.values() for module, names in each.items() for name in names.split()}
_GUESSES = {"help": "--help", "list": "runs", "ls": "runs", "status": "show", "lint": "validate", "stop": "cancel"}
"""What other programs call them."""
_EPILOG = """`attractor COMMAND --help` says more. A run's ID may be the start of one, or `last`.

\b
For Tab completion, add this to ~/.bashrc (for zsh, say zsh_source):
  eval "$(_ATTRACTOR_COMPLETE=bash_source attractor)"
"""


def _load(name: str) -> click.Command:
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _MODULES:
            return _load(cmd_name)
        if ctx.resilient_parsing or cmd_name.startswith("-"):
            return None
        from attractor.graph.source import nearest

        meant = f"run {cmd_name}" if cmd_name.endswith((".dot", ".gv")) else _GUESSES.get(cmd_name)
        meant = meant or nearest(cmd_name, _MODULES, cutoff=0.6)
        advice = f" Did you mean `attractor {meant}`?" * bool(meant)
        raise click.UsageError(f"No such command {cmd_name!r}.{advice}", ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, modules in _SECTIONS.items():
            names = " ".join(modules.values()).split()
            with formatter.section(heading):
                formatter.write_dl([(f"{name:<9}", _load(name).get_short_help_str(200)) for name in names])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (AttractorError, OSError) as error:
            text = str(error)
            say(text if ": error: " in text.partition("\n")[0] else f"error: {text}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(
    cls=_Commands, epilog=_EPILOG, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="attractor")
def main() -> None:
    """Run AI coding workflows written as Graphviz DOT. To see one, with no key: attractor demo"""
