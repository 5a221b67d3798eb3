"""A human gate asks a person which way to go."""

from attractor.agent.truncation import shorten
from attractor.engine.asking import ask
from attractor.engine.run import Cancelled, Step
from attractor.graph.choices import Choice, choices_of, mode_of
from attractor.graph.words import is_failure
from attractor.journal.questions import Option, Question
from attractor.journal.records import Outcome

_MOST_SHOWN = 20_000


async def human_stage(step: Step) -> Outcome:
    choices = choices_of(step.stage)
    option, feedback = await ask(step, lambda id: _question(step, id, choices))
    values = {"human.gate.selected": "", "human.gate.label": "", "human.gate.text": feedback}
    if option is None:
        return Outcome(preferred_label=feedback if len(feedback) < 200 else "", context_updates=values, output=feedback)
    choice = next(choice for choice in choices if _option(choice) == option)
    if choice.edge is None and not any(step.pipeline.stages[e.target].kind == "conditional" for e in step.stage.edges):
        raise Cancelled(f"the answer at `{step.stage.id}` was {choice.label}" + f": {feedback}" * bool(feedback))
    return Outcome(
        choice.outcome,
        (choice.edge and choice.edge.label) or choice.label,
        context_updates=values | {"human.gate.selected": choice.key, "human.gate.label": choice.label},
        failure_reason=f"a person answered {choice.label}" * is_failure(choice.outcome),
        output=feedback,
        explicit=True,
        edge=(choice.edge or step.stage.edges[0]).index,
    )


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
        type=mode_of(stage),  # pyright: ignore[reportArgumentType]
        options=[_option(choice) for choice in choices],
        default=stage.default_choice,
        timeout=stage.timeout,
        last_output=shorten(shown, _MOST_SHOWN),
        files_changed=await step.run.services.places.changed_files(step.run, step.lane),
        failure=(arrived.failure_reason or "the stage before failed") * is_failure(arrived.status),
    )
