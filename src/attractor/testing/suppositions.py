"""What a stage can give: its outcomes, and the values that its edges test."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product

from msgspec.structs import replace

from attractor.engine import verdicts
from attractor.engine.handlers import human
from attractor.engine.run import Cancelled
from attractor.graph.answers import Answers, answers_of
from attractor.graph.conditions import Comparison
from attractor.graph.pipeline import Pipeline, Stage
from attractor.graph.words import is_failure, is_pass, owns_failure
from attractor.journal.lanes import Lane
from attractor.journal.records import Outcome

Values = dict[str, str]

WORKED, CHECKED = 1, 2
"""How far a lane has come: a model has done something, and a check has passed."""
_MOST_MIXES = 256
_OF_THIS_HOP = ("outcome", "preferred_label", "current_node")
_LASTING = (".outcome", ".exit_code", "human.gate.selected", "human.gate.label", "last_stage")
"""The ends of the names that follow from the outcomes so far, and so are never supposed."""


class Suppositions:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.answers = {name: answers_of(pipeline, stage) for name, stage in pipeline.stages.items()}
        self.complete = True
        self.counted = {name: stage.max_visits for name, stage in pipeline.stages.items() if stage.max_visits}
        """The stages whose visits matter, each with the count beyond which more make no difference."""
        self.most_restarts = 0
        tests = [(stage, test) for stage in pipeline.stages.values() for test in tests_of(stage)]
        for stage, test in tests:
            most = int(test.value) + 1 if test.value.isdecimal() else 1
            if test.key.startswith("internal.node_visit_count"):
                name = test.key.removeprefix("internal.node_visit_count")[1:] or stage.id
                self.counted[name] = max(self.counted.get(name, 0), most)
            elif test.key == "internal.loop_restart_count":
                self.most_restarts = max(self.most_restarts, most)
        self.remembered = sorted({test.key for _, test in tests if test.key.endswith(_LASTING)})
        codes = (value for _, test in tests if test.key.endswith(".exit_code") for value in _samples([test]))
        self.exit_codes = sorted({0, 1, *(int(code) for code in codes if code.isdecimal())})
        self._has_model = bool(pipeline.of_kind("llm"))
        self._outcomes: dict[str, list[Outcome]] = {}

    def outcomes(self, stage: Stage, lane: Lane) -> list[Outcome]:
        assert lane.visit
        arrived = lane.visit.arrived_with
        asks_model = stage.kind == "join" and stage.prompt and not is_failure(arrived.status)
        if stage.kind in ("conditional", "exit", "join") and not asks_model:
            origin = arrived.carried_from or lane.context.get("last_stage") or stage.id
            return [Outcome(arrived.status, arrived.preferred_label, carried_from=origin)]
        if stage.id not in self._outcomes:
            self._outcomes[stage.id] = list(self._own(stage))
        return self._outcomes[stage.id]

    def _own(self, stage: Stage) -> Iterator[Outcome]:
        answers = self.answers[stage.id]
        if stage.kind == "start":
            yield Outcome()
        elif stage.kind == "human":
            typed = [(None, text) for text in (*answers.labels, "other text")]
            for choice, text in [(choice, "") for choice in human.offered(stage)] or typed:
                with suppress(Cancelled):
                    yield human.outcome_of(self.pipeline, stage, choice, text)
        elif stage.kind in ("llm", "join"):
            yield from self._verdicts(stage)
        elif stage.kind == "tool":
            yield from (Outcome("fail" if code else "success", exit_code=code) for code in self.exit_codes)
            if "status" in stage.tool_command:
                yield from (replace(each, exit_code=0, explicit=False) for each in self._verdicts(stage))
        else:
            yield from (
                Outcome(word, label)
                for word in _words(answers)
                for label in ("", *answers.labels)
                if label or not answers.needs_label or is_failure(word)
            )

    def _verdicts(self, stage: Stage) -> Iterator[Outcome]:
        answers = self.answers[stage.id]
        for word, label in product(_words(answers), ("", *answers.labels)):
            with suppress(verdicts.Unclear):
                yield verdicts.from_fields({"outcome": word, "label": label}, answers)

    def values(self, stage: Stage, lane: Lane, held: Values) -> list[Values]:
        """Every mix of the values that could turn one of its conditions."""
        tests = defaultdict[str, list[Comparison]](list)
        for test in tests_of(stage):
            if test.key not in held and self._is_open(test.key, lane):
                tests[test.key].append(test)
        if not tests:
            return [{}]
        samples = {key: _samples(each) for key, each in tests.items()}
        mixes = list(islice(product(*samples.values()), _MOST_MIXES + 1))
        self.complete &= len(mixes) <= _MOST_MIXES
        return [dict(zip(samples, mix, strict=True)) for mix in mixes]

    def _is_open(self, key: str, lane: Lane) -> bool:
        if key in _OF_THIS_HOP or key.startswith(("internal.node_visit_count", "internal.loop_restart_count")):
            return False
        name = key.rpartition(".")[0]
        if key.endswith((".outcome", ".exit_code")) and name != "tool":  # Each branch is searched apart from the rest.
            visit = lane.finished.get(name)
            return visit.start.lane != lane.id if visit else bool(lane.parent) or name not in self.pipeline.stages
        return not key.endswith(_LASTING)

    def progress(self, so_far: int, stage: Stage, outcome: Outcome) -> int:
        """A command before any model has worked only prepares, unless the pipeline branches on it."""
        answers = self.answers[stage.id]
        if outcome.carried_from or stage.kind in ("start", "fork"):
            return so_far
        tests_work = stage.kind == "tool" and (so_far or not self._has_model)
        judges = answers.needs_verdict or stage.kind in ("human", "child") or tests_work
        passed = not is_failure(outcome.status) and (is_pass(outcome.status) or not stage.goal_gate)
        if judges and passed and not owns_failure(outcome.preferred_label):
            return CHECKED
        return max(so_far, WORKED * (stage.kind != "tool"))


def tests_of(stage: Stage) -> list[Comparison]:
    conditions = (*(edge.condition for edge in stage.edges), stage.gate_condition)
    return [test for condition in conditions if condition for test in condition.comparisons()]


def _words(answers: Answers) -> list[str]:
    """The last two are accepted from any stage, though its prompt may not offer them."""
    return list(dict.fromkeys(["success", *answers.outcomes, "partial_success", "retry"]))


def _samples(tests: list[Comparison]) -> list[str]:
    """Values of one key that, between them, make each test true and false."""
    found = [test.value if test.operator else "true" for test in tests]
    if tests[0].key.endswith(".outcome"):
        return list(dict.fromkeys([*found, "success", "fail"]))
    if numbers := [float(test.value) for test in tests if test.operator.startswith(("<", ">"))]:
        return list(dict.fromkeys([*found, *(f"{number + step:.15g}" for number in numbers for step in (-1, 1))]))
    found.append(" ".join(test.value for test in tests if test.operator == "contains"))
    other = ["other"] * any(test.operator == "!=" or not test.value for test in tests)
    return list(dict.fromkeys([*found, "", *other]))
