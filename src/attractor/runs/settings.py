"""Where a run's settings come from. Strongest first: the caller, the pipeline, the project, the user."""

from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta, Struct

from attractor.config import read_config, read_text, user_config_path
from attractor.errors import AttractorError
from attractor.graph.pipeline import Pipeline
from attractor.journal.records import Settings
from attractor.llm.scripted import Script
from attractor.workspace.confinement import Confinement

PROJECT_FILE = "attractor.toml"


class Changes(TypedDict, total=False):
    """The settings that a resume can change. None leaves one as it is."""

    model: str | None
    provider: str | None
    map_model: dict[str, str] | None
    max_budget_usd: float | None
    max_steps: int | None
    backend: str | None
    auto_approve: bool | None
    script: str | Path | None
    """The path of a script that stands in for every model."""
    on_stop: str | None
    """A command to run when the run stops, in place of the config file's. It is not kept with the run."""


class Options(Changes, total=False):
    logs_dir: str | Path | None
    no_tools: bool | None
    system_prompt: str | None
    """In place of the agent's whole system prompt."""
    sandbox: bool | None
    docker: bool | None
    docker_image: str | None
    allow_network: bool | None


class _ProjectConfig(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A repository is not trusted with endpoints, keys or commands, so it can set none."""

    model: str | None = None
    provider: str | None = None
    backend: str | None = None
    map_model: dict[str, str] | None = None
    max_budget_usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    max_steps: Annotated[int, Meta(ge=1, le=10**15)] | None = None
    provider_retries: Annotated[int, Meta(ge=0, le=1000)] | None = None


class _UserConfig(_ProjectConfig):
    on_stop: str = ""
    on_stop_timeout: Annotated[float, Meta(gt=0, le=1e9)] = 60
    providers: dict[str, Any] = {}
    models: dict[str, Any] = {}
    mcp_servers: dict[str, Any] = {}
    """These three are for the model client and the agent to read."""


def configured(workdir: Path) -> Settings:
    settings = Settings()
    for config in (read_config(user_config_path(), _UserConfig), read_config(workdir / PROJECT_FILE, _ProjectConfig)):
        settings = _merged(settings, msgspec.to_builtins(config))
    return settings


def for_new_run(pipeline: Pipeline | None, workdir: Path, options: Options) -> Settings:
    limits = {"max_steps": pipeline.max_steps, "max_budget_usd": pipeline.max_budget_usd} if pipeline else {}
    settings = _merged(configured(workdir), limits)
    return changed(_merged(settings, {"confinement": _confinement(options)}), options)


def on_stop(options: Changes) -> tuple[str, float]:
    """The command, and its time limit."""
    config, given = read_config(user_config_path(), _UserConfig), options.get("on_stop")
    return config.on_stop if given is None else given, config.on_stop_timeout


def _confinement(options: Options) -> Confinement:
    image, network = options.get("docker_image") or "", bool(options.get("allow_network"))
    docker = options.get("docker") or image
    if docker and options.get("sandbox"):
        raise AttractorError("give --sandbox or --docker, not both")
    return Confinement("docker" if docker else "sandbox" if options.get("sandbox") else "local", image, network)


def changed(settings: Settings, options: Changes | Options) -> Settings:
    given: dict[str, Any] = dict(options)
    if unknown := given.keys() - Options.__annotations__.keys():
        raise TypeError(f"unknown option: {', '.join(sorted(unknown))}")
    try:
        msgspec.convert({key: given[key] for key in given.keys() & _ProjectConfig.__struct_fields__}, _ProjectConfig)
    except msgspec.ValidationError as error:
        raise AttractorError(f"bad setting: {error}") from error
    if path := given.get("script"):
        given["script"] = read_text(path)
        Script.parse(given["script"], str(path))
    if path := given.get("logs_dir"):
        given["logs_dir"] = str(Path(path).resolve())
    return _merged(settings, given)


def _merged(settings: Settings, given: dict[str, Any]) -> Settings:
    changes = {key: value for key, value in given.items() if value is not None and key in Settings.__struct_fields__}
    changes["map_model"] = settings.map_model | changes.get("map_model", {})
    return msgspec.structs.replace(settings, **changes)
