"""Putting a question to a person. The answer may come from an interviewer, the inbox or a timeout."""

import asyncio
from collections.abc import Awaitable, Callable

from attractor.engine.interviewers import Interviewer
from attractor.engine.run import Pause, Run, Step, Unanswered
from attractor.journal.questions import BadAnswer, Option, Question
from attractor.journal.records import Answered, Asked

_MOST_TRIES = 10


async def ask(step: Step, compose: Callable[[str], Awaitable[Question]]) -> tuple[Option | None, str]:
    """The option chosen and the feedback. `compose` makes the question, given its id, unless it has been asked."""
    run, visit = step.run, step.visit
    if (question := visit.question) is None:
        question = await compose(f"q{visit.step}")
        await run.before_effect(Asked(question, lane=step.lane.id))
    if visit.answer is None and run.services.interviewer:
        await _wait(step, question, run.services.interviewer)
    if visit.answer is None:
        raise run.halted or Unanswered([question])
    await run.journal.flush()
    return question.read(visit.answer.text)


def accept(run: Run, question: str, text: str, by: str) -> None:
    """Record an answer, if its question is still open. Raises `BadAnswer`."""
    if asked := run.state.questions.get(question):
        text = run.services.places.workspace(run.state.lanes[asked.lane]).secrets.redact(text)
        asked.question.read(text)
        run.record(Answered(question, text, by, lane=asked.lane))
        run.wake()


async def _wait(step: Step, question: Question, interviewer: Interviewer) -> None:
    run = step.run
    interview = asyncio.ensure_future(_interview(run, question, interviewer))
    interview.add_done_callback(lambda _: run.wake())
    try:
        async with asyncio.timeout(question.timeout):
            while not (step.visit.answer or interview.done() or run.halted):
                await run.stirred()
    except TimeoutError:
        if question.default:
            accept(run, question.id, question.default, "timeout")
    finally:
        interview.cancel()
        (ending,) = await asyncio.gather(interview, return_exceptions=True)
    if isinstance(ending, Exception):
        raise Pause(f"`{question.stage}` could not be asked: {type(ending).__name__}: {ending}") from ending


async def _interview(run: Run, question: Question, interviewer: Interviewer) -> None:
    problem = ""
    for _ in range(_MOST_TRIES):
        if (text := await interviewer.ask(question, problem)) is None:
            break
        try:
            accept(run, question.id, text, type(interviewer).__name__)
            break
        except BadAnswer as error:
            problem = str(error)
