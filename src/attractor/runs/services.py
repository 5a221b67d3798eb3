"""Chooses what a run works with, and refuses the run if it would lack something."""

from collections.abc import Mapping
from pathlib import Path

from attractor.engine.backend import calls_a_model
from attractor.engine.handlers.registry import BUILT_IN, custom
from attractor.engine.interviewers import AutoApproveInterviewer, Interviewer
from attractor.engine.places import Places
from attractor.engine.run import Services
from attractor.engine.sources import Sources
from attractor.errors import AttractorError
from attractor.graph.pipeline import Pipeline
from attractor.journal.records import Settings
from attractor.journal.state import RunState
from attractor.llm.client import Client
from attractor.llm.scripted import Script, ScriptedClient
from attractor.runs.backends import Backends
from attractor.runs.loading import Extensions
from attractor.runs.plugins import installed
from attractor.workspace import confinement


def assemble(
    state: RunState,
    settings: Settings,
    private: Path,
    extensions: Extensions,
    client: Client,
    interviewer: Interviewer | None,
    loaded: Mapping[str, Pipeline],
) -> Services:
    created, keys = state.created, client.keys
    if settings.script:
        client = ScriptedClient(Script.parse(settings.script, "the script"))
    backends = Backends(settings, client, created.inputs, installed("backends") | dict(extensions.backends))
    added = installed("handlers") | dict(extensions.handlers)
    handlers = BUILT_IN | {kind: custom(function) for kind, function in added.items()}

    def check(pipeline: Pipeline) -> None:
        for stage in pipeline.stages.values():
            if stage.kind not in handlers:
                raise AttractorError(f"`{stage.id}` has the type `{stage.kind}`, for which no handler is registered")
            if stage.kind not in added and calls_a_model(stage):
                backends.check(stage)

    sources = Sources(created.files, state.included, extensions.loader, check)
    sources.loaded |= loaded
    for source in {created.file, *loaded, *(lane.opened.source for lane in state.lanes.values())}:
        check(sources.load(source))
    confinement.check(settings.confinement)
    return Services(
        sources=sources,
        handlers=handlers,
        backend_for=backends.for_stage,
        client=client,
        places=Places(private, created, settings.confinement, keys),
        interviewer=AutoApproveInterviewer(interviewer) if settings.auto_approve else interviewer,
    )
