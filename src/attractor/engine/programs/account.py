"""What a program spends, put through the run's budget as model calls are."""

from msgspec import Struct

from attractor.engine.budget import DEFAULT_MAX_TOKENS
from attractor.engine.programs.base import Ended, Program, Spent
from attractor.engine.run import Step
from attractor.journal.records import CallReserved, CallSettled
from attractor.llm import catalog
from attractor.llm.calls import Usage
from attractor.llm.prices import Price, price_of

_GROWTH_TOKENS = 50_000
"""What a call's prompt is taken to add to the one before."""


class Session(Struct):
    """A program's own conversation, and how much of it the run has counted."""

    program: str
    id: str
    usd: float = 0
    usage: Usage = Usage()


class Account:
    """The money of one start of a program."""

    def __init__(self, step: Step, program: type[Program], session: Session, model: str, share: float) -> None:
        self.step, self.program, self.session, self.left = step, program, session, share
        self.model = model or next(iter(catalog.CURRENT[program.vendor]))
        self._call: int | None = None
        self._usage, self._usd = Usage(), 0.0
        """Known of, and not yet settled."""
        self._last_tokens = 0

    def reserve(self) -> None:
        self._call = self.step.run.state.length
        self.step.run.record(CallReserved(max(self.left, 0), lane=self.step.lane.id))

    def spend(self, spent: Spent) -> None:
        """The last call is settled with the program's closing figures."""
        self._add(spent.model, spent.usage)
        self._last_tokens = spent.usage.total_tokens
        if spent.goes_on:
            self._settle()
            self.reserve()

    def close(self, ended: Ended | None, has_worked: bool) -> None:
        """Without an ending, the program was stopped before it could say what it had spent."""
        if ended is None and self._call is None:
            return
        unconfirmed = 0.0
        if ended and ended.session_usd is not None:
            self._usd = max(self._usd, ended.session_usd - self.session.usd)
        elif ended and (total := ended.session_usage):
            new = (getattr(total, name) - getattr(self.session.usage, name) for name in Usage.__struct_fields__)
            self._add(self.model, Usage(*(max(count, 0) for count in new)))
        elif ended and ended.usage is not None:
            for model, usage in ended.usage.items():
                self._add(model, usage)
        elif has_worked:
            unconfirmed = max(min(self.left - self._usd, self._most_untold()), 0)
        self._settle(unconfirmed)

    def _most_untold(self) -> float:
        if not self.program.meters_calls:
            return self.left
        prompt_usd, token_usd = self._price(self.model).worst_case(self._last_tokens + _GROWTH_TOKENS)
        return prompt_usd + token_usd * DEFAULT_MAX_TOKENS

    def _price(self, model: str) -> Price:
        vendor, facts = self.program.vendor, self.step.run.services.client.models.get(model)
        return facts.applied_to(vendor, model) if facts else price_of(vendor, catalog.vendors_id(model))

    def _add(self, model: str, usage: Usage) -> None:
        price = self._price(model)
        if not price.known and self.program.meters_calls:
            price = Price()  # Its own figure follows.
        elif not price.known and usage.total_tokens:
            self.step.run.warn(f"{model} has no known price, so it counts at the highest of {self.program.vendor}")
        elif not self.program.meters_calls:
            price = Price(price.tiers[:1])  # A sum over calls says nothing of the size of any one prompt.
        self.model, self._usage, self._usd = model, self._usage + usage, self._usd + price.cost(usage)

    def _settle(self, unconfirmed: float = 0) -> None:
        if self._call is None:
            self.reserve()
        assert self._call is not None
        run = self.step.run
        run.record(CallSettled(self._call, self.model, self._usage, self._usd, unconfirmed, lane=self.step.lane.id))
        run.wake()
        self.session.usd += self._usd
        self.session.usage += self._usage
        self.left -= self._usd
        self._call, self._usage, self._usd = None, Usage(), 0.0
