"""An LLM stage gives its prompt to a backend, and reads a verdict from what comes back."""

from msgspec.structs import replace

from attractor.engine import structured, verdicts
from attractor.engine.backend import Reply, Task
from attractor.engine.briefing import briefing
from attractor.engine.routing import stale_values
from attractor.engine.run import Step
from attractor.graph.answers import Answers, answers_of
from attractor.graph.words import is_failure
from attractor.journal.records import Outcome


async def llm_stage(step: Step) -> Outcome:
    return await converse(step, answers_of(step.pipeline, step.stage, step.lane.inputs))


async def converse(step: Step, answers: Answers, remark: str = "") -> Outcome:
    """A model whose answer cannot be read is asked once more."""
    stage, visit = step.stage, step.visit
    task, backend = Task(step, answers), step.run.services.backend_for(stage)
    ask_for_data = "" if stage.schema is None else structured.request(stage)
    ask_for_verdict = f"{verdicts.instructions(answers, backend.has_tools)}\n{remark}".strip()
    if not visit.prompts:
        step.note("status_file", verdicts.file_version(step.workspace.root / "status.json"))
        prompt = step.expand(stage.prompt or stage.title)
        needs_verdict = answers.needs_verdict or remark
        task.say(_paragraphs(prompt, briefing(step, prompt), ask_for_verdict if needs_verdict else "", ask_for_data))
    while True:
        reply = await backend(task)
        output = reply.text if stage.schema is not None else visit.notes.get("output") or reply.text
        if reply.unfinished:
            return Outcome("fail", failure_reason=reply.unfinished, output=output)
        try:
            outcome = _with_data(task, reply, _outcome(task, reply))
            if not is_failure(outcome.status) and (stale := stale_values(step.pipeline, step.lane, stage, outcome)):
                raise verdicts.Unclear(f"left `{stale[0]}` out of its verdict's context")
            return replace(outcome, output=output or outcome.notes or outcome.failure_reason)
        except verdicts.Unclear as problem:
            if len(visit.prompts) > 1:
                return Outcome("fail", failure_reason=f"the model {problem}, though asked twice", output=output)
            step.note("output", output)
            step.note("owes_verdict", owes_verdict := isinstance(problem, _NoVerdict))
            needs_verdict = answers.needs_verdict or owes_verdict
            task.say(_paragraphs(f"Your reply {problem}.", ask_for_verdict if needs_verdict else "", ask_for_data))


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


class _NoVerdict(verdicts.Unclear):
    pass


def _outcome(task: Task, reply: Reply) -> Outcome:
    visit = task.step.visit
    try:
        verdict = _verdict(task, reply)
        owed = task.answers.needs_verdict or task.tried_to_report or visit.notes.get("owes_verdict")
    except verdicts.Unclear:
        verdict, owed = None, True
    if verdict or not owed:
        return verdict or Outcome()
    if task.step.stage.auto_status and len(visit.prompts) > 1:
        return Outcome(notes="it gave no verdict, and auto_status counts that as success")
    raise _NoVerdict("gave no clear verdict")


def _with_data(task: Task, reply: Reply, outcome: Outcome) -> Outcome:
    """Add the fields that `output_schema` asks for. They may have come with the verdict, as its context."""
    step = task.step
    if step.stage.schema is None or is_failure(outcome.status):
        return outcome
    offered = [verdicts.closing_object(reply.text), outcome.context_updates or None]
    candidates = [data for data in offered if data is not None] or [None]
    problems: list[ValueError] = []
    for data in candidates:
        try:
            fields = structured.fields(step.pipeline, step.stage, data)
            return replace(outcome, context_updates=outcome.context_updates | fields)
        except ValueError as problem:
            problems.append(problem)
    raise verdicts.Unclear(f"gave output that does not fit its schema ({problems[0]})")


def _verdict(task: Task, reply: Reply) -> Outcome | None:
    """By the tool; else by a status file written in this visit; else from the reply's text. Raises `Unclear`."""
    step, answers = task.step, task.answers
    if reported := reply.outcome or task.reported:
        return reported
    files = [step.folder / "status.json"]
    if verdicts.file_version(shared := step.workspace.root / "status.json") != step.visit.notes["status_file"]:
        files.append(shared)
    for file in files:
        try:
            if verdict := verdicts.read_status_file(file, answers, step.workspace.secrets):
                return verdict
        except verdicts.Unclear:
            if len(step.visit.prompts) == 1:  # The second answer may mend it, though the file stays.
                raise
    if step.stage.schema is not None and not answers.needs_verdict:
        return None  # A field named `status` is then data.
    return verdicts.read_reply(reply.text, answers)
