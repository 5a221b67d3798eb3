"""Chooses what a run works with, and refuses the run if it would lack something."""

import os
from functools import cache
from pathlib import Path

from attractor.engine.backend import Backend, model_of
from attractor.engine.handlers.registry import BUILT_IN, custom
from attractor.engine.places import Places
from attractor.engine.run import Services
from attractor.errors import AttractorError
from attractor.graph.pipeline import Pipeline, Stage
from attractor.journal.records import RunCreated, Settings
from attractor.llm.client import Client
from attractor.llm.errors import ConfigurationError
from attractor.llm.scripted import Script, ScriptedClient
from attractor.runs.loading import Extensions
from attractor.workspace.local import Workspace
from attractor.workspace.secrets import Secrets

_WAYS_FORWARD = """The ways forward:
  - set ANTHROPIC_API_KEY (and ANTHROPIC_BASE_URL, for a gateway)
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
    secrets = Secrets(os.environ)

    @cache
    def load(file: str) -> Pipeline:
        return loaded if loaded and file == created.file else loader.load(file)[0]

    def backend_for(stage: Stage) -> Backend:
        from attractor.engine.agent_backend import AgentBackend

        return AgentBackend()

    services = Services(
        load=load,
        handlers=BUILT_IN | {kind: custom(function) for kind, function in extensions.handlers.items()},
        backend_for=backend_for,
        client=ScriptedClient(Script.parse(settings.script, "the script")) if settings.script else client,
        places=Places(private, lambda root, scratch: Workspace(root, scratch=scratch, secrets=secrets)),
    )
    check(load(created.file), settings, services)
    return services


def check(pipeline: Pipeline, settings: Settings, services: Services) -> None:
    for stage in pipeline.stages.values():
        if (handler := services.handlers.get(stage.kind)) is None:
            raise AttractorError(f"`{stage.id}` has the type `{stage.kind}`, for which no handler is registered")
        if handler is BUILT_IN["llm"]:
            try:
                services.client.resolve(*model_of(stage, settings))
            except ConfigurationError as error:
                raise AttractorError(f"`{stage.id}` needs a model, but {error}.\n{_WAYS_FORWARD}") from error
