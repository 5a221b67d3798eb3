import pytest

from attractor import Outcome


@pytest.fixture
def walk(project):
    """Runs a pipeline whose stages give the outcomes listed for them in turn. The last repeats; the rest succeed."""

    def run(body, options=None, **outcomes):
        def listed(step):
            given = outcomes.get(step.stage.id, "success")
            given = given if isinstance(given, list) else [given]
            outcome = given[min(step.visit.number, len(given)) - 1]
            return Outcome(outcome) if isinstance(outcome, str) else outcome

        return project.run(body, handlers={"llm": listed}, **options or {})

    return run
