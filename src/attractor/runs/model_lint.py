"""The lint rule that needs the model catalog."""

from collections.abc import Iterator
from datetime import date, timedelta

from attractor.graph.pipeline import Pipeline
from attractor.graph.source import Diagnostic
from attractor.llm.catalog import retirement_of

_NOTICE = timedelta(days=30)


def retired_models(pipeline: Pipeline) -> Iterator[Diagnostic]:
    named: dict[str, int] = {}
    for stage in pipeline.of_kind("llm"):
        if stage.llm_model:
            named.setdefault(stage.llm_model, stage.place("llm_model"))
        for model in stage.fallback_models:
            named.setdefault(model, stage.place("fallback_models"))
    for model, at in named.items():
        if (retirement := retirement_of(model)) and retirement.by <= date.today() + _NOTICE:
            when = "has been retired" if retirement.by <= date.today() else f"will be retired on {retirement.by}"
            fix = f"write {retirement.successor}, or run with --map-model {model}={retirement.successor}"
            yield pipeline.diagnostic(at, "retired_model", "warning", f"the model {model} {when}", fix)
