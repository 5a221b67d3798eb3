"""`output_schema` and `parse_json`: a stage's output as data."""

from typing import Any, cast

from attractor.graph.answers import is_engines
from attractor.graph.dialects import value_name
from attractor.graph.pipeline import Pipeline, Stage
from attractor.graph.variables import as_text
from attractor.llm.shapes import shape_of


def request(stage: Stage) -> str:
    return f"## Your output\nEnd your reply with a JSON object that fits this schema:\n{as_text(stage.schema)}"


def fields(pipeline: Pipeline, stage: Stage, data: object) -> dict[str, Any]:
    """The values to publish, each by its own name and under the stage's. Raises `ValueError`."""
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    found = cast("dict[str, Any]", data)
    if stage.schema is not None:
        shape_of(stage.schema).check(found)
    named = {value_name(key): value for key, value in found.items()}
    named |= {f"{stage.id}.{key}": value for key, value in found.items()}
    return {key: value for key, value in named.items() if not is_engines(key, pipeline.stages)}
