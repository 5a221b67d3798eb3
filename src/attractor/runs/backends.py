"""Which backend does each LLM stage, and whether it can."""

from collections.abc import Mapping

from msgspec import Struct

from attractor.engine.backend import Backend, fallbacks_of, model_of
from attractor.engine.handlers.registry import BackendFunction, CustomBackend
from attractor.errors import AttractorError
from attractor.graph.dialects import lookup_in
from attractor.graph.pipeline import Stage
from attractor.graph.variables import expand
from attractor.journal.records import Settings
from attractor.llm.client import Client
from attractor.llm.errors import ConfigurationError

_WAYS_FORWARD = """The ways forward:
  - set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY; `attractor models` shows what is set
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
        return "agent" if name == "auto" or self.settings.script else name

    def for_stage(self, stage: Stage) -> Backend:
        if (name := self._name(stage)) in self.custom:
            return CustomBackend(self.custom[name])
        from attractor.engine.agent_backend import AgentBackend

        return AgentBackend(has_tools=not self.settings.no_tools)

    def check(self, stage: Stage) -> None:
        """Raise if the stage could not run, so that the run is refused before it starts."""
        if (name := self._name(stage)) in self.custom:
            return
        if name != "agent":
            known = ", ".join(["auto", "agent", *self.custom])
            raise AttractorError(f"`{stage.id}` asks for the backend `{name}`; the backends are {known}")
        _check_tools(stage)
        try:
            self._check_models(stage)
        except ConfigurationError as error:
            raise AttractorError(f"`{stage.id}` needs a model, but {error}.\n{_WAYS_FORWARD}") from error

    def _check_models(self, stage: Stage) -> None:
        model, provider = (expand(name, lookup_in(self.inputs)) for name in model_of(stage, self.settings))
        if "$" not in model + provider:  # Otherwise a stage will supply it.
            self.client.resolve(model, provider)
        for model in fallbacks_of(stage, self.settings):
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
