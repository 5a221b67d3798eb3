"""Rules for misspelt outcomes, labels and stylesheet selectors."""

from collections.abc import Iterator
from functools import cache

from attractor.graph.choices import choices_of, mode_of
from attractor.graph.conditions import Comparison
from attractor.graph.lint.origins import Origins, is_mute
from attractor.graph.pipeline import Edge, Pipeline, Stage
from attractor.graph.source import Diagnostic, Speller, slips
from attractor.graph.stylesheet import Stylesheet
from attractor.graph.words import OUTCOMES, is_failure, is_pass, outcome_word, plain_label


def comparisons(pipeline: Pipeline) -> Iterator[tuple[Stage, Comparison, int]]:
    """Each test in the conditions of edges and goal gates, with its stage and its place."""
    for edge in pipeline.edges:
        if edge.condition:
            for test in edge.condition.comparisons():
                yield pipeline.stages[edge.source], test, _place(edge)
    for stage in pipeline.stages.values():
        if stage.gate_condition:
            for test in stage.gate_condition.comparisons():
                yield stage, test, stage.place("goal_gate")


def _place(edge: Edge) -> int:
    return edge.written["condition"][1] if "condition" in edge.written else edge.at


@cache
def _slipped_outcomes() -> dict[str, str]:
    words = ("failed", "failure", "passed", "succeeded", *OUTCOMES)
    return {slip: outcome_word(word) for word in words for slip in slips(word)}


def outcomes(pipeline: Pipeline, origins: Origins) -> Iterator[Diagnostic]:
    real = Speller(OUTCOMES)
    for stage, test, at in comparisons(pipeline):
        word = test.value
        if word in OUTCOMES or test.key.rpartition(".")[2] != "outcome" or test.operator not in ("=", "!=") or not word:
            continue
        meant = None if is_pass(word) or is_failure(word) else _slipped_outcomes().get(word)
        deciders = origins.tested_by(stage, test.key)
        if deciders and all(map(is_mute, deciders)):
            message = f"the outcome of `{deciders[0].id}` is `success` or `fail`, and never `{word}`"
            fix = real.fix(word, "test `outcome=success` or `outcome=fail`, or what it prints: `tool.last_line`")
        elif meant:
            message, fix = f"`{word}` is not an outcome, but is one slip from one", ""
        else:
            continue
        yield pipeline.diagnostic(
            at, "unknown_outcome", "warning", message, f"did you mean `{meant}`?" if meant else fix
        )


def labels(pipeline: Pipeline, origins: Origins) -> Iterator[Diagnostic]:
    """A model is offered any label that its own edges test for, so there only a near miss is a typo."""

    @cache
    def offered(name: str) -> tuple[set[str], Speller]:
        stage = pipeline.stages[name]
        if stage.kind == "human":
            known = [choice.label for choice in choices_of(stage)]
            known += (edge.label for edge in stage.edges if edge.label)
        else:
            known = [edge.label for edge in stage.edges if edge.label]
        plain = [plain_label(label) for label in known]
        return set(plain), Speller(plain)

    for stage, test, at in comparisons(pipeline):
        if not (test.key == "preferred_label" or test.key.endswith(".label")) or test.operator not in ("=", "!="):
            continue
        label, deciders = plain_label(test.value), origins.tested_by(stage, test.key)
        if not (label and deciders) or any(label in offered(o.id)[0] and not is_mute(o) for o in deciders):
            continue
        known, speller = offered(deciders[0].id)
        closed = all(other.kind == "human" and mode_of(other) != "freeform" for other in deciders)
        if all(map(is_mute, deciders)):
            fix = "a command gives no label; test `outcome` or `tool.last_line`"
        elif closed or (known and 3 < len(label) < 80 and not known.isdisjoint(slips(label))):
            fix = speller.fix(label, "write the label of one of its edges")
        else:
            continue
        message = f"`{deciders[0].id}` offers no label `{test.value}`"
        yield pipeline.diagnostic(at, "unknown_label", "warning", message, fix)


def selectors(pipeline: Pipeline) -> Iterator[Diagnostic]:
    text, at = pipeline.written.get("model_stylesheet", ("", 0))
    try:
        named = [selector for selector in Stylesheet(text).rules if selector[0] in "#."]
    except ValueError:
        return  # It was reported when the pipeline was built.
    if not named:
        return
    known = dict.fromkeys(f".{name}" for stage in pipeline.stages.values() for name in stage.classes)
    known |= dict.fromkeys(f"#{name}" for name in pipeline.stages)
    speller = Speller(known)
    for selector in named:
        if selector not in known:
            fix = speller.fix(selector, "remove the rule" + ", or give a stage that `class`" * (selector[0] == "."))
            message = f"the stylesheet's `{selector}` matches no stage, so its rule does nothing"
            yield pipeline.diagnostic(at, "unused_selector", "warning", message, fix)
