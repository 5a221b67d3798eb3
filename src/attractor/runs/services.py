"""Chooses what a run works with, and refuses the run if it would lack something."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from attractor.engine.backend import Backend, fallbacks_of, model_of
from attractor.engine.handlers.registry import BUILT_IN, custom
from attractor.engine.places import Places
from attractor.engine.run import Services
from attractor.errors import AttractorError
from attractor.graph.dialects import lookup_in
from attractor.graph.pipeline import Pipeline, Stage
from attractor.graph.variables import expand
from attractor.journal.records import RunCreated, Settings
from attractor.llm.client import Client
from attractor.llm.errors import ConfigurationError
from attractor.llm.scripted import Script, ScriptedClient
from attractor.runs.loading import Extensions
from attractor.workspace import confinement
from attractor.workspace.secrets import Secrets

_WAYS_FORWARD = """The ways forward:
  - set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY; `attractor models` shows what is set
  - name a local server in your config file, and give --provider NAME
  - give --map-model '*=MODEL', to run every stage on a model that you have
  - give --script FILE, to stand in for the model with scripted replies
  - type `attractor demo`, to see a whole run with no key"""


def assemble(
    created: RunCreated,
    settings: Settings,
    private: Path,
    extensions: Extensions,
    client: Client,
    loaded: Pipeline | None = None,
) -> Services:
    loader = extensions.loader(created.files.__getitem__)
    secrets = Secrets(os.environ, client.keys)

    @cache
    def load(file: str) -> Pipeline:
        return loaded if loaded and file == created.file else loader.load(file)[0]

    def backend_for(stage: Stage) -> Backend:
        from attractor.engine.agent_backend import AgentBackend

        return AgentBackend(has_tools=not settings.no_tools)

    services = Services(
        load=load,
        handlers=BUILT_IN | {kind: custom(function) for kind, function in extensions.handlers.items()},
        backend_for=backend_for,
        client=ScriptedClient(Script.parse(settings.script, "the script")) if settings.script else client,
        places=Places(
            private, lambda root, scratch: confinement.open_workspace(root, scratch, secrets, settings.confinement)
        ),
    )
    confinement.check(settings.confinement)
    check(load(created.file), created.inputs, settings, services)
    return services


def check(pipeline: Pipeline, inputs: Mapping[str, object], settings: Settings, services: Services) -> None:
    for stage in pipeline.stages.values():
        if (handler := services.handlers.get(stage.kind)) is None:
            raise AttractorError(f"`{stage.id}` has the type `{stage.kind}`, for which no handler is registered")
        if handler is BUILT_IN["llm"]:
            _check_tools(stage)
            try:
                model, provider = (expand(name, lookup_in(inputs)) for name in model_of(stage, settings))
                if "$" not in model + provider:  # Otherwise a stage will supply it.
                    services.client.resolve(model, provider)
                for model in fallbacks_of(stage, settings):
                    services.client.resolve(model, None)
            except ConfigurationError as error:
                raise AttractorError(f"`{stage.id}` needs a model, but {error}.\n{_WAYS_FORWARD}") from error


def _check_tools(stage: Stage) -> None:
    if stage.allowed_tools or stage.mcp_servers:
        from attractor.agent import mcp
        from attractor.agent.permissions import Permissions

        try:
            Permissions(stage.allowed_tools)
            mcp.configured(stage.mcp_servers)
        except AttractorError as error:
            raise AttractorError(f"`{stage.id}`: {error}") from error
