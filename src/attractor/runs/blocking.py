"""The ways to take a run, for programs that are not async. They take what `Runner` and its methods take."""

import asyncio
from collections.abc import Awaitable, Callable
from inspect import signature
from pathlib import Path
from typing import Any

from attractor.runs.report import Report
from attractor.runs.runner import Runner


def run(file: str | Path, **options: Any) -> Report:
    """Run a pipeline until it ends or pauses."""
    return _wait(Runner.run, file, options)


def resume(run_id: str, **options: Any) -> Report:
    """Carry a run on from where it stopped."""
    return _wait(Runner.resume, run_id, options)


def answer(run_id: str, text: str, **options: Any) -> Report:
    """Answer a run's open question, and carry the run on unless another process has it."""
    return _wait(Runner.answer, run_id, options | {"text": text})


def fork(run_id: str, stage: str, **options: Any) -> Report:
    """Start a new run from just before a stage of this one."""
    return _wait(Runner.fork, run_id, options | {"stage": stage})


def _wait(method: Callable[..., Awaitable[Report]], subject: object, options: dict[str, Any]) -> Report:
    async def main() -> Report:
        own = {name: options.pop(name) for name in signature(Runner).parameters if name in options}
        async with Runner(**own) as runner:
            return await method(runner, subject, **options)

    return asyncio.run(main())
