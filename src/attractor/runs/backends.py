"""Which backend does each LLM stage, and whether it can."""

import shutil
from collections.abc import Mapping

from msgspec import Struct

from attractor.engine.backend import Backend, fallbacks_of, model_of
from attractor.engine.handlers.registry import BackendFunction, CustomBackend
from attractor.engine.programs import PACKAGES, how_to_install, program_named
from attractor.errors import AttractorError
from attractor.graph.dialects import lookup_in
from attractor.graph.pipeline import Stage
from attractor.graph.variables import expand
from attractor.journal.records import Settings
from attractor.llm.client import Client
from attractor.llm.errors import ConfigurationError

_WAYS_FORWARD = """The ways forward:
  - set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY; `attractor models` shows what is set
  - install Claude Code and log in, and stages on Claude's models, or on none, run there
  - give --backend claude, codex or gemini, to use that program's login; `attractor doctor` shows which you have
  - name a local server in your config file, and give --provider NAME
  - give --map-model '*=MODEL', to run every stage on a model that you have
  - give --script FILE, to stand in for the model with scripted replies
  - type `attractor demo`, to see a whole run with no key"""


class Backends(Struct):
    settings: Settings
    client: Client
    inputs: Mapping[str, object]
    custom: Mapping[str, BackendFunction]

    def _name(self, stage: Stage) -> str:
        """A script stands in for every backend."""
        name = stage.backend if stage.backend not in ("", "auto") else self.settings.backend
        if self.settings.script:
            return "agent"
        return name if name != "auto" else "claude" if self._falls_to_claude(stage) else "agent"

    def _falls_to_claude(self, stage: Stage) -> bool:
        """Whether no configured provider has the stage's model, and Claude Code does."""
        model, provider = self._model(stage)
        if "$" in model + provider:
            model = provider = ""
        try:
            self.client.resolve(model, provider)
        except ConfigurationError:
            return bool(shutil.which("claude")) and program_named("claude").serves(model, provider)
        return False

    def _model(self, stage: Stage) -> list[str]:
        return [expand(name, lookup_in(self.inputs)) for name in model_of(stage, self.settings)]

    def for_stage(self, stage: Stage) -> Backend:
        if (name := self._name(stage)) in self.custom:
            return CustomBackend(self.custom[name])
        if name in PACKAGES:
            from attractor.engine.programs.driver import ProgramBackend

            return ProgramBackend(program_named(name))
        from attractor.engine.agent_backend import AgentBackend

        return AgentBackend(has_tools=not self.settings.no_tools)

    def check(self, stage: Stage) -> None:
        """Raise if the stage could not run, so that the run is refused before it starts."""
        if (name := self._name(stage)) in self.custom:
            return None
        if name in PACKAGES:
            return self._check_program(stage, name)
        if name != "agent":
            known = ", ".join(["auto", "agent", *PACKAGES, *self.custom])
            raise AttractorError(f"`{stage.id}` would run on `{name}`, which is no backend; the backends are {known}")
        _check_tools(stage)
        try:
            self._check_models(stage)
        except ConfigurationError as error:
            raise AttractorError(f"`{stage.id}` needs a model, but {error}.\n{_WAYS_FORWARD}") from error

    def _check_program(self, stage: Stage, name: str) -> None:
        try:
            program_named(name).check(stage, self.settings)
            if not shutil.which(name):
                raise AttractorError(f"it is not on PATH; {how_to_install(name)}")
        except AttractorError as error:
            raise AttractorError(f"`{stage.id}` would run on `{name}`, but {error}") from error

    def _check_models(self, stage: Stage) -> None:
        model, provider = self._model(stage)
        if "$" not in model + provider:  # Otherwise a stage will supply it.
            self.client.resolve(model, provider)
        for model in fallbacks_of(stage, self.settings, lookup_in(self.inputs)):
            if "$" not in model:
                self.client.resolve(model, None)


def _check_tools(stage: Stage) -> None:
    if stage.allowed_tools or stage.mcp_servers:
        from attractor.agent import mcp
        from attractor.agent.permissions import Permissions

        try:
            Permissions(stage.allowed_tools)
            mcp.configured(stage.mcp_servers)
        except AttractorError as error:
            raise AttractorError(f"`{stage.id}`: {error}") from error
