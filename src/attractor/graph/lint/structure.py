"""Rules for what every pipeline needs: a start, an exit, and stages that exist and can be reached."""

from collections.abc import Callable, Collection, Iterable, Iterator

from attractor.graph.pipeline import KINDS, Pipeline, Stage
from attractor.graph.source import Diagnostic, Speller

Rule = Callable[[Pipeline], Iterable[Diagnostic]]


def start_node(pipeline: Pipeline) -> Iterator[Diagnostic]:
    starts = pipeline.of_kind("start")
    if not starts:
        fix = "add `start [shape=Mdiamond]` and an edge from it to the first stage"
        yield pipeline.diagnostic(0, "start_node", "error", "the pipeline has no start", fix)
    for extra in starts[1:]:
        message = f"`{extra.id}` is a second start, after `{starts[0].id}`"
        yield pipeline.diagnostic(extra.at, "start_node", "error", message, "keep one Mdiamond")


def terminal_node(pipeline: Pipeline) -> Iterator[Diagnostic]:
    if not pipeline.of_kind("exit"):
        fix = "add `done [shape=Msquare]` and an edge to it from the last stage"
        yield pipeline.diagnostic(0, "terminal_node", "error", "the pipeline has no exit", fix)


def ends(pipeline: Pipeline) -> Iterator[Diagnostic]:
    for edge in pipeline.edges:
        if pipeline.stages[edge.target].kind == "start" and not edge.loop_restart:
            fix = "point it at the first real stage, or set `loop_restart=true` on it"
            message = f"an edge leads back into the start, `{edge.target}`"
            yield pipeline.diagnostic(edge.at, "start_no_incoming", "error", message, fix)
        if pipeline.stages[edge.source].kind == "exit":
            message = f"an edge leaves the exit `{edge.source}`, where the run ends"
            yield pipeline.diagnostic(edge.at, "exit_no_outgoing", "error", message, "remove the edge")


def successors(pipeline: Pipeline, stage: Stage) -> list[str]:
    """Where a run can go from a stage, by an edge or to a retry target."""
    targets = [edge.target for edge in stage.edges]
    if (stage.retry_target or stage.fallback_retry_target or stage.goal_gate) and (
        retry := pipeline.retry_target_of(stage)
    ):
        targets.append(retry.id)
    return targets


def reachable(pipeline: Pipeline) -> set[str]:
    queue = [stage.id for stage in pipeline.of_kind("start")]
    seen = set(queue)
    for name in queue:
        for target in successors(pipeline, pipeline.stages[name]):
            if target not in seen:
                seen.add(target)
                queue.append(target)
    return seen


def reachability(pipeline: Pipeline) -> Iterator[Diagnostic]:
    if not (seen := reachable(pipeline)):
        return
    exits = pipeline.of_kind("exit")
    no_way_out = not any(stage.id in seen for stage in exits)
    for stage in pipeline.stages.values():
        if stage.id not in seen:
            fatal = (no_way_out and stage.kind == "exit") or stage.goal_gate == "required"
            message = f"nothing leads from the start to `{stage.id}`"
            fix = "add an edge to it" + ("" if fatal else ", or remove it")
            yield pipeline.diagnostic(stage.at, "reachability", "error" if fatal else "warning", message, fix)


def undeclared(pipeline: Pipeline) -> Iterator[Diagnostic]:
    """DOT makes a stage of any name in an edge, so a typo would become a paid model call."""
    declared = Speller(stage.id for stage in pipeline.stages.values() if stage.declared)
    bare = [s for s in pipeline.of_kind("llm") if not (s.prompt or s.label or s.is_check)]
    for stage in bare:
        fix = f'declare it: {stage.id} [prompt="..."]'
        if not stage.declared:
            fix = declared.fix(stage.id, fix)
        if stage.declared or stage.edges:
            message = f"`{stage.id}` has no prompt or label, so the model is told only its name"
            yield pipeline.diagnostic(stage.at, "prompt_on_llm_nodes", "warning", message, fix)
        else:
            message = f"an edge leads to `{stage.id}`, which is not declared and leads nowhere"
            yield pipeline.diagnostic(stage.at, "edge_target_exists", "error", message, fix)


def tool_without_command(pipeline: Pipeline) -> Iterator[Diagnostic]:
    for stage in pipeline.stages.values():
        if stage.is_check:
            message = f"the tool stage `{stage.id}` has no command, so an agent does it and gives the verdict"
            fix = 'add tool_command="..." for a check that is exact and free'
            yield pipeline.diagnostic(stage.at, "tool_without_command", "warning", message, fix)


def retry_targets(pipeline: Pipeline) -> Iterator[Diagnostic]:
    missing = {
        owner.written[attribute]: attribute
        for owner in (pipeline, *pipeline.stages.values())
        if owner.retry_target or owner.fallback_retry_target
        for attribute in ("retry_target", "fallback_retry_target")
        if getattr(owner, attribute) and getattr(owner, attribute) not in pipeline.stages
    }
    stages = Speller(pipeline.stages)
    for (name, at), attribute in missing.items():
        fix = stages.fix(name, "name a stage")
        message = f"`{attribute}` names `{name}`, which is not a stage"
        yield pipeline.diagnostic(at, "retry_target_exists", "warning", message, fix)


def goal_gate_has_retry(pipeline: Pipeline) -> Iterator[Diagnostic]:
    for stage in pipeline.stages.values():
        if stage.goal_gate and stage.kind != "exit" and not pipeline.retry_target_of(stage):
            after = [pipeline.stages[edge.target] for edge in stage.edges]
            routed = any(edge.condition for edge in stage.edges) or any(s.kind == "conditional" for s in after)
            if not (routed or stage.max_retries):
                message = f"the goal gate `{stage.id}` has no way to try again, so one failure ends the run"
                fix = 'set `retry_target`, or add an edge with condition="outcome=fail"'
                yield pipeline.diagnostic(stage.at, "goal_gate_has_retry", "warning", message, fix)


def type_known(custom: Collection[str]) -> Rule:
    """The rule that each stage has a handler, given the names of the custom ones."""

    def rule(pipeline: Pipeline) -> Iterator[Diagnostic]:
        known = {*KINDS, *custom}
        kinds = Speller(sorted(known))
        for stage in pipeline.stages.values():
            if stage.kind not in known:
                fix = kinds.fix(stage.kind, "register a handler for it, or remove `type`")
                message = f"no handler is registered for the type `{stage.kind}`, so a run would be refused"
                yield pipeline.diagnostic(stage.place("type"), "type_known", "warning", message, fix)

    return rule


def empty_prompt_file(pipeline: Pipeline) -> Iterator[Diagnostic]:
    for stage in pipeline.stages.values():
        if not stage.prompt.strip() and (written := stage.get("prompt")).startswith("@"):
            message = f"the prompt file of `{stage.id}`, {written[1:]}, is empty"
            yield pipeline.diagnostic(
                stage.place("prompt"), "empty_prompt_file", "warning", message, "write the task in it"
            )
