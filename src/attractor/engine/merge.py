"""Bringing the files of isolated branches back together.

The merge is worked out away from the workdir and noted in the journal. Only then is it applied, as a merge
of its own against the files as they are by then, so applying it twice changes nothing.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from attractor.engine import isolation
from attractor.engine.lanes import walk_lanes
from attractor.engine.run import Step
from attractor.graph.dot import quote
from attractor.journal.lanes import Lane
from attractor.journal.records import Included, LaneOpened
from attractor.workspace.extras import not_ignored
from attractor.workspace.git import as_text, commit_of, git
from attractor.workspace.merging import merge, with_markers
from attractor.workspace.snapshots import Snapshots

_AGENT_SETTINGS = ("llm_model", "llm_provider", "fallback_models", "reasoning_effort", "backend")
_AGENT_BOUNDS = ("allowed_tools", "pass_env", "pre_tool_hook", "post_tool_hook")
_DIFF_CHARACTERS = 60_000

_TASK = """\
Branches of this pipeline worked side by side, and their changes conflict. All that could be merged is merged in \
your working directory. These files conflict, and where they are text they hold conflict markers:

{conflicts}

If the branches did different jobs, combine their changes so that each job is done. If they are rival attempts at \
one job, keep the best whole, and take out what the others changed. `git show COMMIT:PATH` gives a branch's version \
of a file. Leave no markers, check that the result works, and do not commit. If you cannot, report `fail`."""


async def merge_branches(step: Step, branches: Sequence[Lane], *, with_agent: bool) -> str:
    """Apply the branches' changes to the lane's files. Gives what went wrong, if anything did."""
    run, notes, places = step.run, step.visit.notes, step.run.services.places
    branches = [lane for lane in branches if lane.opened.base and lane.tree]
    if not branches or "applied" in notes or (snapshots := places.at(step.lane.workdir).snapshots) is None:
        return ""
    await step.before_effect()
    if "merged" not in notes:
        step.note("merged", await asyncio.to_thread(_merge_all, step, snapshots, branches))
    before, tree, commit, conflicts = notes["merged"]
    if conflicts:
        tree, conflicts = (
            await _resolve(step, snapshots, branches, commit, conflicts) if with_agent else ("", conflicts)
        )
    await step.before_effect()
    if conflicts := conflicts or await isolation.uninterrupted(_apply, step, snapshots, before, tree):
        refs = ", ".join(each.ref for lane in branches if (each := places.worktree_of(lane.workdir)))
        return f"the branches' changes conflict in {', '.join(conflicts[:20])}, so none was applied; they are in {refs}"
    clashes = list[str]()
    for worktree in filter(None, (places.worktree_of(lane.workdir) for lane in branches)):
        for name in await isolation.uninterrupted(worktree.bring_back, snapshots.root):
            run.warn(
                f"a branch and the workdir both changed a file that is not merged; the branch's is {as_text(name)}"
            )
            clashes.append(name.removesuffix(f".{worktree.name}"))
    if sources := as_text(", ".join((await asyncio.to_thread(not_ignored, snapshots.root, clashes))[:20])):
        return f"the branches' changes conflict in a submodule, in {sources}; the other versions lie beside them"
    step.note("applied", True)
    await places.snapshot(run, step.lane)
    return ""


def _merge_all(step: Step, snapshots: Snapshots, branches: Sequence[Lane]) -> tuple[str, str, str, list[str]]:
    """The present tree, the merged one, a commit that keeps it, and the paths that conflict."""
    root, now = snapshots.root, snapshots.take(f"Before {step.visit.name}")
    tree, conflicts = now.tree, list[str]()
    base = git(root, "rev-parse", f"{branches[0].opened.base}^{{tree}}")
    for lane in branches:
        tree, paths = merge(root, base, tree, lane.tree)
        conflicts += map(as_text, paths)
    commit = commit_of(root, tree, f"The merge at {step.visit.name}", now.commit)
    git(root, "update-ref", step.run.services.places.worktree(_name(step)).ref, commit)
    return now.tree, tree, commit, list(dict.fromkeys(conflicts))


def _apply(step: Step, snapshots: Snapshots, before: str, merged: str) -> list[str]:
    now = snapshots.take(f"Before {step.visit.name}")
    tree, conflicts = merge(snapshots.root, before, now.tree, merged)
    if not conflicts:
        snapshots.move_to(tree, f"After {step.visit.name}")
    return list(map(as_text, conflicts))


def _name(step: Step) -> str:
    return f"{step.visit.step}-merge"


async def _resolve(
    step: Step, snapshots: Snapshots, branches: Sequence[Lane], commit: str, conflicts: list[str]
) -> tuple[str, list[str]]:
    """Give the conflict to an agent, once, on a lane and in a worktree of its own. Gives what still conflicts."""
    run, lane, root = step.run, step.lane, snapshots.root
    name, before = lane.id_for_child(f"{step.stage.id} merge"), step.visit.notes["merged"][0]
    if name not in run.state.lanes:
        # Where there are no markers to look for, as when one side deleted the file, the agent must say so itself.
        is_unmarked = not set(conflicts) <= set(await asyncio.to_thread(with_markers, root, before, commit))
        source = f"merge#{step.visit.step}"
        run.record(Included(source, "merge.dot", {"merge.dot": _pipeline(step, branches, is_unmarked)}))
        workdir = run.services.places.worktree(_name(step)).path / Path(lane.workdir).relative_to(root)
        values = {"merge.task": await _task(step, branches, conflicts)}
        prefix = f"{step.visit.name}/"
        opening = LaneOpened("merge", source, str(workdir), prefix, lane.id, base=commit, values=values, lane=name)
    else:
        opening = run.state.lanes[name].opened
        await isolation.restore(run, run.state.lanes[name])
    await walk_lanes(run, [opening])
    resolver = run.state.lanes[name]
    if resolver.end is None or resolver.end.status != "completed":
        return "", conflicts
    return resolver.tree, list(map(as_text, await asyncio.to_thread(with_markers, root, before, resolver.tree)))


def _pipeline(step: Step, branches: Sequence[Lane], needs_verdict: bool) -> str:
    """The agent has the join's model, or else that of an agent in the branches, whose bounds it keeps."""
    agents = (stage for lane in branches for stage in isolation.writers(step.pipeline, lane.opened))
    agent = next((stage for stage in agents if stage.kind == "llm"), step.stage)
    modelled = step.stage if step.stage.llm_model or step.stage.backend else agent
    given = {name: modelled.get(name) for name in _AGENT_SETTINGS} | {name: agent.get(name) for name in _AGENT_BOUNDS}
    settings = "".join(f", {name}={quote(value)}" for name, value in given.items() if value)
    stage = f'merge [prompt="${{merge.task}}", fidelity=truncate, goal_gate={needs_verdict}{settings}]'
    return f"digraph Merge {{ {stage}; start -> merge -> end }}"


async def _task(step: Step, branches: Sequence[Lane], conflicts: list[str]) -> str:
    sections = [_TASK.format(conflicts="\n".join(f"- {path}" for path in conflicts))]
    for lane in branches:
        done = (step.pipeline.stages.get(key) for key, visit in lane.finished.items() if visit.prompts)
        tasks = "\n".join(step.expand(stage.prompt or stage.title)[:2000] for stage in done if stage)
        item = f"\nIts $item: {lane.opened.values['item']}"[:500] if lane.opened.values else ""
        diff = await isolation.changes(step.run, lane, max(_DIFF_CHARACTERS // len(branches), 500))
        sections.append(f"## Branch `{lane.opened.name}`, commit {lane.commit}\nIts task: {tasks}{item}\n\n{diff}")
    return "\n\n".join(sections)
