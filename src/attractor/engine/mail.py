"""The owner's side of the inbox. A letter is removed in the same commit as the record that it gives rise to."""

import contextlib
import time

from attractor.engine.asking import accept
from attractor.engine.run import Run
from attractor.journal.inbox import Answer, Steer
from attractor.journal.questions import BadAnswer
from attractor.journal.records import SteeringQueued


def collect(run: Run) -> bool:
    """Act on whatever has been left for the run, and say whether anything had."""
    journal, state = run.journal, run.state
    letters = journal.store.letters(state.created.id)
    newest = {letter.question: number for number, letter in letters if isinstance(letter, Answer)}
    for number, letter in letters:
        if isinstance(letter, Answer):
            if letter.question not in state.questions:
                run.warn(f"an answer to {letter.question} came after the question had closed, and was not used")
            elif number == newest[letter.question]:  # A person may have changed their mind while the run stood still.
                with contextlib.suppress(BadAnswer):  # The sender checked it.
                    accept(run, letter.question, letter.text, "inbox")
        elif isinstance(letter, Steer):
            text = run.services.places.secrets.redact(letter.text)
            for lane in state.lanes.values():
                if not lane.end and all(child.end for child in lane.children.values()):
                    run.record(SteeringQueued(text, lane=lane.id))
        else:
            run.cancel_letter = number  # It stays until the run has stopped, so that a crash does not lose it.
            continue
        journal.consume(number)
    if state.queue:  # Its questions are open to whoever watches the queue, so their time runs.
        for name, asked in list(state.questions.items()):
            if asked.deadline and asked.deadline <= time.time():
                accept(run, name, asked.question.default, "timeout")
    journal.commit()
    return bool(letters)
