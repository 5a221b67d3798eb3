"""What a pipeline holds, and what a run of it would use. It needs no key."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from attractor.engine.backend import calls_a_model, model_of
from attractor.engine.values import first_values
from attractor.graph.dialects import lookup_in
from attractor.graph.pipeline import Pipeline, Stage
from attractor.graph.variables import Lookup, expand
from attractor.journal.records import Settings
from attractor.llm.client import Client
from attractor.llm.endpoints import HOSTED, adapter_class
from attractor.llm.errors import ConfigurationError
from attractor.runs import settings


class Model(Struct, frozen=True):
    model: str | None = None
    provider: str | None = None
    configured: bool | None = None
    """Whether this machine can call it. None if that is not known before the run."""


class Models:
    """Finds the model that each stage resolves to."""

    def __init__(self, chosen: Settings, client: Client | None = None) -> None:
        self.settings = chosen
        self._given_client = client

    @cached_property
    def _client(self) -> Client:
        return self._given_client or Client.from_env()

    @cached_property
    def _keyless(self) -> Client:
        return Client({name: adapter_class(name)("", None, name=name) for name in HOSTED})

    def of(self, stage: Stage, lookup: Lookup) -> Model:
        if not calls_a_model(stage):
            return Model()
        if self.settings.script:
            return Model("scripted", "scripted", True)
        model, provider = (expand(name, lookup) for name in model_of(stage, self.settings))
        if "$" in model + provider:
            return Model(model or None, provider or None)
        for client in (self._client, self._keyless) if model or provider else (self._client,):
            try:
                adapter, found = client.resolve(model, provider)
            except ConfigurationError:
                continue
            return Model(found, adapter.name, client is self._client)
        return Model(model or None, provider or None, False)


class Node(Struct, kw_only=True):
    id: str
    kind: str
    label: str
    goal_gate: bool
    model: str | None
    provider: str | None
    configured: bool | None
    attributes: dict[str, str]


class Link(Struct):
    source: str
    target: str
    label: str
    condition: str
    weight: float


class Input(Struct):
    name: str
    required: bool
    default: str | None


class Limits(Struct):
    max_budget_usd: float
    max_steps: int
    max_goal_gate_redirects: int
    default_max_retries: int


class Outline(Struct, kw_only=True):
    name: str
    goal: str
    nodes: list[Node]
    edges: list[Link]
    inputs: list[Input]
    limits: Limits


def outline(
    pipeline: Pipeline, workdir: str | Path = ".", client: Client | None = None, chosen: Settings | None = None
) -> Outline:
    """Without `chosen`, models and limits are those of a run in `workdir` with no options."""
    chosen = chosen or settings.for_new_run(pipeline, Path(workdir), {})
    models, lookup = Models(chosen, client), lookup_in(known_values(pipeline, {}))
    return Outline(
        name=pipeline.name,
        goal=pipeline.goal,
        nodes=[_node(stage, models.of(stage, lookup)) for stage in pipeline.stages.values()],
        edges=[Link(e.source, e.target, e.label, e.condition_text, e.weight) for e in pipeline.edges],
        inputs=[Input(name, default is None, default) for name, default in pipeline.inputs.items()],
        limits=Limits(
            chosen.max_budget_usd, chosen.max_steps, pipeline.max_goal_gate_redirects, pipeline.default_max_retries
        ),
    )


def known_values(pipeline: Pipeline, given: Mapping[str, object]) -> dict[str, object]:
    """The values that a run starts with. An input that is missing is left out."""
    missing = {
        name: f"${{{name}}}" for name, default in pipeline.inputs.items() if default is None and name not in given
    }
    values = first_values(pipeline, {**missing, **given})
    return {name: value for name, value in values.items() if name not in missing}


def _node(stage: Stage, model: Model) -> Node:
    return Node(
        id=stage.id,
        kind=stage.kind,
        label=stage.title,
        goal_gate=bool(stage.goal_gate),
        model=model.model,
        provider=model.provider,
        configured=model.configured,
        attributes={name: text for name, (text, _) in stage.written.items()},
    )
