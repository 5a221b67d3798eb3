"""The spend cap. Every model call reserves its worst case in the journal before it is sent."""

import asyncio
import math
import sys
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from attractor.engine.run import Pause, StageFailure, Step
from attractor.graph.pipeline import Stage
from attractor.journal.records import CallReserved, CallSettled
from attractor.llm.calls import Request, Response, Usage
from attractor.llm.client import Watcher
from attractor.llm.endpoints import HOSTED
from attractor.llm.errors import ConfigurationError, NetworkError, ProviderError
from attractor.llm.streaming import StreamEvent
from attractor.wording import money

DEFAULT_MAX_TOKENS = 32_000
DEFAULT_EFFORT = "high"
LEAST_USEFUL_TOKENS = 1024
_LEAST_SHARE, _MOST_SHARE = 1.0, 5.0
_PROMPT_OVERHEAD = 600
"""Tokens that providers add to a prompt, to describe the use of tools."""

_Allowance = tuple[int, Exception | None]
"""A reply's token limit and, if that is less than was wanted, what to raise should it cut the reply."""


class Meter:
    """The client as a stage's agent sees it."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.run = step.run

    async def complete(self, request: Request, watch: Watcher | None = None) -> Response:
        run, lane, client = self.run, self.step.lane.id, self.run.services.client
        adapter, model = client.resolve(request.model, request.provider)
        if not (price := client.price(adapter, model)).known:
            run.warn(f"{model} has no known price, so it counts at the highest of {adapter.name}")
        prompt_usd, token_usd = price.worst_case(_most_tokens(request))
        family = adapter.family(model)
        wanted = min(request.max_tokens or DEFAULT_MAX_TOKENS, family.max_output or sys.maxsize)
        allowed, shortfall = await self._allowance(prompt_usd, token_usd, wanted)
        worst, call, streamed = prompt_usd + allowed * token_usd, run.state.length, 0
        try:
            await run.before_effect(CallReserved(worst, lane=lane))
        except asyncio.CancelledError:
            self._settle(CallSettled(call, model, error="stopped before it was sent", lane=lane))
            raise

        def see(event: StreamEvent) -> None:
            nonlocal streamed
            streamed += len(event.delta)
            if run.services.on_delta:
                run.services.on_delta(lane, event)
            if watch:
                watch(event)

        request = replace(
            request,
            max_tokens=allowed if token_usd else request.max_tokens,
            reasoning_effort=request.reasoning_effort
            or (DEFAULT_EFFORT if adapter.name in HOSTED and family.efforts else None),
            tags=request.tags | self._tags(),
        )
        try:
            response = await client.complete(request, see)
        except BaseException as error:
            owed = _most_owed_after(error, worst, prompt_usd + streamed * token_usd, has_streamed=bool(streamed))
            self._settle(CallSettled(call, model, unconfirmed_usd=owed, error=str(error) or "stopped", lane=lane))
            raise
        answering = client.price(adapter, response.model)
        if answering.known and answering.rates(0).output and model not in client.models:
            price = answering
        usage = Usage() if response.cached else response.usage
        unconfirmed = 0 if response.usage.total_tokens else worst
        self._settle(CallSettled(call, model, usage, price.cost(usage), unconfirmed, lane=lane))
        for warning in response.warnings:
            run.warn(warning)
        if shortfall and response.finish_reason.reason == "length":
            raise shortfall
        return response

    async def share(self) -> float:
        """The dollars to give a program that makes its own calls. Half is kept back, as a crash forfeits a share."""
        wanted = min(max(self.run.state.settings.max_budget_usd / 2, 2 * _LEAST_SHARE), 2 * _MOST_SHARE)
        millionths, _ = await self._allowance(0, 1e-6, int(wanted * 1e6))
        return max(millionths / 2e6, min(millionths / 1e6, _LEAST_SHARE))

    def overspent(self) -> Stage | None:
        """This stage, or one above it, if it has spent more than its own cap."""
        return next((stage for left, reserved, stage in self._stage_budgets() if left + reserved < 0), None)

    def _settle(self, record: CallSettled) -> None:
        self.run.record(record)
        self.run.wake()

    async def _allowance(self, prompt_usd: float, token_usd: float, wanted: int) -> _Allowance:
        """Calls that must wait stand in line, or each settlement would wake them all."""
        if allowance := self._allowance_now(prompt_usd, token_usd, wanted):
            return allowance
        async with self.run.budget_lines[tuple(stage.id for *_, stage in self._stage_budgets())]:
            while not (allowance := self._allowance_now(prompt_usd, token_usd, wanted)):
                await self.run.stirred()
        return allowance

    def _allowance_now(self, prompt_usd: float, token_usd: float, wanted: int) -> _Allowance | None:
        """None if the call does not fit until others have settled."""
        state, worst = self.run.state, prompt_usd + wanted * token_usd
        spent, cap = state.cost_usd + state.unconfirmed_usd, state.settings.max_budget_usd
        if not worst:
            return wanted, None
        run_left = cap - spent - sum(call.usd for call in state.reserved.values())
        stage_left, reserved, stage = min(self._stage_budgets(), key=lambda each: each[0], default=(math.inf, 0, None))
        if worst <= (left := min(run_left, stage_left)):
            return wanted, None
        in_flight = state.reserved if run_left < stage_left else reserved
        if in_flight:
            return None
        if stage and stage_left <= run_left:
            owner = "its own" if stage is self.step.stage else f"`{stage.id}`'s"
            its_cap = money(stage.max_budget_usd or 0)
            shortfall = StageFailure(f"it has too little left of {owner} max_budget_usd of {its_cap}")
        else:
            used = f"{money(spent)} of the run's {money(cap)} budget is used"
            reason = f"{used}, which leaves too little for a model call"
            shortfall = Pause(reason, f"--max-budget-usd {math.ceil(max(cap * 2, spent + worst))}")
        if (allowed := int((left - prompt_usd) / token_usd) if token_usd else 0) < LEAST_USEFUL_TOKENS:
            raise shortfall
        return allowed, shortfall

    def _stage_budgets(self) -> Iterator[tuple[float, float, Stage]]:
        """What is left and what is reserved, for this stage and each fork or supervisor above it that has a cap."""
        state = self.run.state
        for lane in self.step.lane.lineage():
            assert lane.visit
            stage = self.run.services.sources.load(lane.opened.source).stages[lane.visit.start.stage]
            if stage.max_budget_usd is not None:
                reserved = sum(call.usd for call in state.reserved.values() if lane in state.lanes[call.lane].lineage())
                yield stage.max_budget_usd - lane.visit.spent_usd - reserved, reserved, stage

    def _tags(self) -> dict[str, str]:
        visit, lane = self.step.visit, self.step.lane.id
        on_lane = {"lane": lane, "lane_visit": str(self.run.state.lane_attempts[lane, visit.name])} if lane else {}
        return {"stage": visit.name, "visit": str(visit.number), "prompt": str(len(visit.prompts))} | on_lane


def _most_owed_after(error: BaseException, worst: float, so_far: float, *, has_streamed: bool) -> float:
    """What a provider may yet charge for a call that failed."""
    if isinstance(error, ProviderError):
        return min(worst, so_far) if error.status_code == 200 else 0
    if isinstance(error, NetworkError | ConfigurationError) and not has_streamed:
        return 0
    return worst


def _most_tokens(request: Request) -> int:
    if request.most_input_tokens is not None:
        return request.most_input_tokens
    messages = sum(message.size for message in request.messages)
    return messages + len(msgspec.json.encode(request.tools)) + _PROMPT_OVERHEAD
