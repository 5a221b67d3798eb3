"""The `attractor` command. Each subcommand is loaded only when it is asked for."""

from importlib import import_module
from typing import Any

import click

from attractor.cli.output import say
from attractor.errors import AttractorError

_MODULES = {
    "run": "running",
    "resume": "running",
    "answer": "running",
    "fork": "running",
    "agent": "running",
    "demo": "running",
    "validate": "checking",
    "info": "checking",
    "draw": "checking",
    "init": "checking",
    "test": "testing",
    "replay": "testing",
    "plan": "planning",
    "decompose": "planning",
    "scaffold": "planning",
    "runs": "managing",
    "show": "managing",
    "logs": "managing",
    "diff": "managing",
    "steer": "managing",
    "cancel": "managing",
    "rm": "managing",
    "serve": "serving",
    "worker": "serving",
    "models": "setup",
    "doctor": "setup",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _MODULES.get(cmd_name)
        return getattr(import_module(f"{__name__}.{module}"), cmd_name) if module else None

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


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="attractor")
def main() -> None:
    """Run AI coding workflows written as Graphviz DOT. To see one, with no key: attractor demo"""
