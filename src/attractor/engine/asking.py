"""Putting a question to a person. The answer may come from an interviewer, the inbox or a timeout."""

import asyncio
from collections.abc import Awaitable, Callable

from attractor.engine.interviewers import Interviewer
from attractor.engine.run import Pause, Run, Step, Unanswered
from attractor.journal.inbox import Answer
from attractor.journal.questions import BadAnswer, Option, Question
from attractor.journal.records import Answered, Asked

MOST_TRIES = 10
_AT_ONCE = 0.1
"""A lane that is answered within these seconds keeps its slot."""


async def ask(step: Step, compose: Callable[[str], Awaitable[Question]]) -> tuple[Option | None, str]:
    """The option chosen and the feedback. `compose` makes the question, given its id, unless it has been asked."""
    run, visit = step.run, step.visit
    if (question := visit.question) is None:
        question = await compose(f"q{visit.step}")
        await run.before_effect(Asked(question, lane=step.lane.id))
    gave_up_slot = False
    if visit.answer is None and run.services.interviewer:
        gave_up_slot = await _wait(step, question, run.services.interviewer)
    await run.journal.flush()
    if visit.answer is None or gave_up_slot:  # An answered lane is walked again as soon as it has a slot.
        raise run.halted or Unanswered([question])
    return question.read(visit.answer.text)


def accept(run: Run, question: str, text: str, by: str) -> None:
    """Record an answer, if its question is still open. Raises `BadAnswer`."""
    if asked := run.state.questions.get(question):
        text = run.services.places.secrets.redact(text)
        asked.question.read(text)
        run.record(Answered(question, text, by, lane=asked.lane))
        run.wake()


async def _wait(step: Step, question: Question, interviewer: Interviewer) -> bool:
    """Whether it took so long that the lane gave up its slot."""
    run, slow = step.run, False
    interview = asyncio.ensure_future(_interview(run, question, interviewer))
    interview.add_done_callback(lambda _: run.wake())
    try:
        async with asyncio.timeout(question.timeout):
            await asyncio.wait([interview], timeout=_AT_ONCE)
            if slow := not interview.done():
                run.asking.add(step.lane.id)
                run.wake()
            while not (step.visit.answer or interview.done() or run.halted):
                await run.stirred()
    except TimeoutError:
        letters = (letter for _, letter in run.journal.store.letters(run.state.created.id))
        posted = any(isinstance(letter, Answer) and letter.question == question.id for letter in letters)
        if question.default and not posted:
            accept(run, question.id, question.default, "timeout")
    finally:
        run.asking.discard(step.lane.id)
        interview.cancel()
        (ending,) = await asyncio.gather(interview, return_exceptions=True)
    if isinstance(ending, Exception):
        raise Pause(f"`{question.stage}` could not be asked: {type(ending).__name__}: {ending}") from ending
    return slow


async def _interview(run: Run, question: Question, interviewer: Interviewer) -> None:
    problem = ""
    for _ in range(MOST_TRIES):
        if (text := await interviewer.ask(question, problem)) is None:
            break
        try:
            accept(run, question.id, text, type(interviewer).__name__)
            break
        except BadAnswer as error:
            problem = str(error)
