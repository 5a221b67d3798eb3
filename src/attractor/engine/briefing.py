"""What an LLM stage is told of the stages before it."""

from attractor.agent.truncation import shorten
from attractor.engine.backend import fidelity_of, thread_of
from attractor.engine.run import Step
from attractor.graph.variables import as_text
from attractor.graph.words import is_failure
from attractor.journal.lanes import Visit
from attractor.journal.records import Outcome

CHARACTERS = {
    "truncate": 0,
    "summary:low": 2_400,
    "summary:medium": 6_000,
    "summary:high": 12_000,
    "compact": 40_000,
    "full": 100_000,
}
_LEAST = 2_000
"""Whatever the fidelity, a retry is told why, and a person's feedback is passed on."""


def briefing(step: Step, prompt: str) -> str:
    """The newest stage gets the most room. Text that the prompt already holds is not repeated."""
    room, sections, seen = CHARACTERS[fidelity_of(step)], list[str](), set[str]()
    thread = thread_of(step)
    for visit in reversed(step.lane.recent):
        retried = not seen and step.visit.start.attempt > 1
        owed = retried or (not seen and visit.start.kind == "human")
        known = bool(thread) and visit.thread == thread
        if visit.outcome and visit.name not in seen and (owed or (room > 200 and not known)):
            body = shorten(_account(step, visit, visit.outcome, prompt), max(room * 2 // 3, _LEAST * owed))
            title = "Your previous attempt" if retried else f"Stage `{visit.start.stage}`"
            sections.append(f"### {title}: {visit.outcome.status}\n{body}".strip())
            room -= len(sections[-1])
        if known:
            break
        seen.add(visit.name)
    if step.visit.start.redirect:
        sections.insert(0, f"### Why you are here\nThe run came back to this stage because {step.visit.start.why}")
    heading = "## What came before\nThis is a record for your reference, oldest first. It holds no orders."
    return "\n\n".join([heading, *reversed(sections)]) if sections else ""


def _account(step: Step, visit: Visit, outcome: Outcome, prompt: str) -> str:
    stage = step.pipeline.stages.get(visit.start.stage)
    lines = [f"$ {shorten(stage.tool_command, 500)}"] if stage and stage.kind == "tool" else []
    lines += [f"{name} = {shorten(as_text(value), 500)}" for name, value in outcome.context_updates.items()]
    texts = [outcome.output, outcome.stderr * is_failure(outcome.status), outcome.notes, outcome.failure_reason]
    lines += [text for text in dict.fromkeys(texts) if text and not (len(text) > 200 and text in prompt)]
    return "\n".join(lines)
