"""A tool stage runs a command, and its exit code is the verdict."""

import asyncio
import re
from contextlib import suppress

from msgspec.structs import replace

from attractor.engine import interpreters, structured
from attractor.engine.asking import ask
from attractor.engine.run import StageFailure, Step
from attractor.engine.verdicts import Unclear, closing_object, read_status_file
from attractor.graph.answers import answers_of
from attractor.graph.dialects import lookup_in
from attractor.graph.shell import bind
from attractor.graph.variables import REFERENCE, as_text, resolve
from attractor.graph.words import is_failure
from attractor.journal.questions import Option, Question
from attractor.journal.records import CommandStarted, Outcome
from attractor.workspace.capture import MAX_KEPT
from attractor.workspace.fingerprint import fingerprint
from attractor.workspace.local import CommandResult

DEFAULT_TIMEOUT = 3600


async def tool_stage(step: Step) -> Outcome:
    stage = step.stage
    command, variables = command_of(step)
    variables |= {"ATTRACTOR_RUN_ID": step.run.state.created.id, "ATTRACTOR_STAGE": stage.id}
    variables |= {re.sub(r"\W", "_", name): as_text(step.lookup(name)) for name in stage.tool_env}
    timeout = stage.timeout or DEFAULT_TIMEOUT
    if step.visit.command_started and (decided := await _ask_what_happened(step)):
        return decided
    await step.before_effect(None if stage.idempotent else CommandStarted(lane=step.lane.id))
    result = await step.workspace.run(command, timeout=timeout, env=variables, pass_env=stage.pass_env)
    outcome = outcome_of(step, result)
    if is_failure(outcome.status) and not step.lane.tree:
        outcome = replace(outcome, files=await asyncio.to_thread(fingerprint, step.workspace.root))
    return outcome


def outcome_of(step: Step, result: CommandResult) -> Outcome:
    stage, timeout, outcome = step.stage, step.stage.timeout or DEFAULT_TIMEOUT, Outcome()
    if result.exit_code != 0:
        ending = f"timed out after {timeout:g}s" if result.exit_code is None else f"exited with {result.exit_code}"
        outcome = Outcome("fail", failure_reason=f"the command {ending}", timed_out=result.exit_code is None)
    elif (file := step.folder / "status.json").exists():
        outcome = Outcome("fail", failure_reason="the command wrote a status.json with no clear outcome")
        with suppress(Unclear):
            outcome = read_status_file(file, answers_of(step.pipeline, stage), step.workspace.secrets) or outcome
    output, errors = result.stdout.strip(), result.stderr.strip()
    if (stage.parse_json or stage.schema is not None) and not is_failure(outcome.status):
        outcome = _with_data(step, outcome, output)
    return replace(outcome, output=output, stderr=errors, exit_code=result.exit_code, explicit=False)


async def _ask_what_happened(step: Step) -> Outcome | None:
    """The command was cut short, and is not safe to repeat. None means that a person wants it run again."""

    async def question(id: str) -> Question:
        text = f"`{step.stage.id}` was interrupted, and is not idempotent. What should happen?"
        options = [Option("A", "Again"), Option("S", "Succeeded"), Option("F", "Failed")]
        shown, failure = f"$ {step.stage.tool_command}", "the command was interrupted"
        return Question(id=id, stage=step.visit.name, text=text, options=options, last_output=shown, failure=failure)

    option, feedback = await ask(step, question)
    if option is None or option.key == "A":
        return None
    if option.key == "S":
        return Outcome(notes="it was interrupted, and a person said that it had succeeded", output=feedback)
    return Outcome("fail", failure_reason="it was interrupted, and a person said that it had failed", explicit=True)


def _with_data(step: Step, outcome: Outcome, output: str) -> Outcome:
    if (data := closing_object(output)) is None and len(output) > MAX_KEPT:
        reason = f"the command's output ends in no whole JSON object; it is cut at {MAX_KEPT:,} characters"
        return Outcome("fail", failure_reason=f"{reason}, so put long data in a file")
    try:
        fields = structured.fields(step.pipeline, step.stage, data)
    except ValueError as problem:
        return Outcome("fail", failure_reason=f"the command's output is not the data that was wanted: {problem}")
    return replace(outcome, context_updates=outcome.context_updates | fields)


def command_of(step: Step) -> tuple[str, dict[str, str]]:
    command = step.stage.tool_command
    if (sole := REFERENCE.fullmatch(command.strip())) is None:
        try:
            command, variables = bind(command, step.lookup)
        except ValueError as error:
            raise StageFailure(str(error)) from error
        given = set(map(as_text, step.lane.inputs.values()))
        interpreters.check(command, {name: value for name, value in variables.items() if value not in given})
        return command, variables
    # A command that is one reference is a script, so it must not come from a model or from a command's output.
    script = resolve(sole, step.lookup)
    if script is None or not script[0].strip():
        raise StageFailure(f"the command is only {sole[0]}, which is empty; set it with --var")
    if script != resolve(sole, lookup_in(step.lane.inputs)):
        raise StageFailure(f"the command is only {sole[0]}, which came from a stage and so is not run as a script")
    return script[0] + sole.string[script[1] :], {}
