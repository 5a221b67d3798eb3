"""A human gate asks a person which way to go."""

from msgspec.structs import replace

from attractor.agent.truncation import shorten
from attractor.engine.asking import ask
from attractor.engine.run import Cancelled, Step
from attractor.graph.choices import Choice, choices_of, mode_of
from attractor.graph.pipeline import Pipeline, Stage
from attractor.graph.words import is_failure, plain_label
from attractor.journal.questions import Option, Question
from attractor.journal.records import Outcome

_MOST_SHOWN = 20_000


async def human_stage(step: Step) -> Outcome:
    choices = offered(step.stage)
    option, feedback = await ask(step, lambda id: _question(step, id, choices))
    choice = next((choice for choice in choices if _option(choice) == option), None)
    return outcome_of(step.pipeline, step.stage, choice, feedback)


def offered(gate: Stage) -> list[Choice]:
    return choices_of(_as_asked(gate))


def outcome_of(pipeline: Pipeline, gate: Stage, choice: Choice | None, feedback: str) -> Outcome:
    """Raises `Cancelled` for a refusal that has no way on."""
    values = {"human.gate.selected": "", "human.gate.label": "", "human.gate.text": feedback}
    if choice is None:
        return Outcome(preferred_label=feedback if len(feedback) < 200 else "", context_updates=values, output=feedback)
    if choice.edge is None and not any(pipeline.stages[e.target].kind == "conditional" for e in gate.edges):
        raise Cancelled(f"the answer at `{gate.id}` was {choice.label}" + f": {feedback}" * bool(feedback))
    return Outcome(
        choice.outcome,
        (choice.edge and choice.edge.label) or choice.label,
        context_updates=values | {"human.gate.selected": choice.key, "human.gate.label": choice.label},
        failure_reason=f"a person answered {choice.label}" * is_failure(choice.outcome),
        output=feedback,
        explicit=True,
        edge=(choice.edge or gate.edges[0]).index,
    )


def _as_asked(gate: Stage) -> Stage:
    """Where labels alone lead on, free text that names none of them would take an edge by chance."""
    by_label = len(gate.edges) > 1 and all(edge.label and not edge.condition for edge in gate.edges)
    return replace(gate, mode="choice") if gate.mode == "freeform" and by_label else gate


def _default(gate: Stage, choices: list[Choice]) -> str:
    """It may name the stage that a choice leads to."""
    word = plain_label(gate.default_choice)
    named = [choice for choice in choices if word in (plain_label(choice.label), choice.key.casefold())]
    named = named or [choice for choice in choices if choice.edge and choice.edge.target.casefold() == word]
    return f"[{named[0].key}] {named[0].label}" if len(named) == 1 else gate.default_choice


def _option(choice: Choice) -> Option:
    return Option(choice.key, choice.label, choice.edge.target if choice.edge else "")


async def _question(step: Step, id: str, choices: list[Choice]) -> Question:
    """A person is shown what they are approving: the last output, and the files that the run has changed."""
    stage, arrived = step.stage, step.visit.arrived_with
    outputs = (visit.outcome for visit in reversed(step.lane.recent) if visit.outcome and visit.start.kind != "human")
    shown = next((text for done in outputs if (text := f"{done.output}\n{done.stderr}".strip())), "")
    return Question(
        id=id,
        stage=step.visit.name,
        text=step.expand(stage.prompt or stage.title),
        type=mode_of(_as_asked(stage)),  # pyright: ignore[reportArgumentType]
        options=[_option(choice) for choice in choices],
        default=_default(stage, choices),
        timeout=stage.timeout,
        last_output=shorten(shown, _MOST_SHOWN),
        files_changed=await step.run.services.places.changed_files(step.run, step.lane),
        failure=(arrived.failure_reason or "the stage before failed") * is_failure(arrived.status),
    )
