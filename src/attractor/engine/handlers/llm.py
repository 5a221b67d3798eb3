"""An LLM stage gives its prompt to a backend, and reads a verdict from what comes back."""

from msgspec.structs import replace

from attractor.engine import verdicts
from attractor.engine.backend import Reply, Task
from attractor.engine.briefing import briefing
from attractor.engine.run import Step
from attractor.graph.answers import Answers, answers_of
from attractor.journal.records import Outcome


async def llm_stage(step: Step) -> Outcome:
    stage, visit = step.stage, step.visit
    task = Task(step, answers_of(step.pipeline, stage, step.lane.inputs))
    backend = step.run.services.backend_for(stage)
    if not visit.prompts:
        step.note("status_file", verdicts.file_version(step.workspace.root / "status.json"))
        task.say(prompt_for(step, task.answers, backend.has_tools))
    while True:
        reply = await backend(task)
        output = visit.notes.get("output") or reply.text
        if reply.unfinished:
            return Outcome("fail", failure_reason=reply.unfinished, output=output)
        try:
            verdict, owed = _verdict(task, reply), task.answers.needs_verdict or task.tried_to_report
        except verdicts.Unclear:
            verdict, owed = None, True
        if verdict:
            return replace(verdict, output=output or verdict.notes or verdict.failure_reason)
        if not owed and len(visit.prompts) == 1:
            return Outcome(output=output)
        if len(visit.prompts) > 1:
            if stage.auto_status:
                return Outcome(notes="it gave no verdict, and auto_status counts that as success", output=output)
            return Outcome("fail", failure_reason="the model gave no clear verdict, though asked twice", output=output)
        step.note("output", output)
        task.say(f"Your reply had no clear verdict.\n\n{verdicts.instructions(task.answers, backend.has_tools)}")


def prompt_for(step: Step, answers: Answers, has_tools: bool) -> str:
    prompt = step.expand(step.stage.prompt or step.stage.title)
    asking = verdicts.instructions(answers, has_tools) if answers.needs_verdict else ""
    return "\n\n".join(filter(None, (prompt, briefing(step, prompt), asking)))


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
    return verdicts.read_reply(reply.text, answers)
