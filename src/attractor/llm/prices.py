"""What calls cost. The figures come from genai-prices, which is loaded on first need."""

import ipaddress
from contextlib import suppress
from functools import cache
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import replace

from attractor.llm.calls import Usage
from attractor.llm.catalog import vendor_of

ANY_PROVIDER = "*"
"""The price list of a hosted endpoint that genai-prices does not know."""

_LIST_NAMES = {"gemini": "google"}
Dollars = Annotated[float, Meta(ge=0)]


class Rates(Struct, frozen=True):
    """US dollars for a million tokens."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0


class Price(Struct, frozen=True):
    tiers: tuple[tuple[int, Rates], ...] = ((0, Rates()),)
    """Each applies to a whole call whose prompt has more than that many tokens. In rising order."""
    known: bool = True
    """False for an unpriced model, which counts at its provider's highest price."""
    context_window: int | None = None

    def rates(self, input_tokens: int) -> Rates:
        return next(rates for start, rates in reversed(self.tiers) if input_tokens > start or not start)

    def cost(self, usage: Usage) -> float:
        rates = self.rates(usage.input_tokens)
        fresh = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        return (
            fresh * rates.input
            + usage.cache_read_tokens * rates.cache_read
            + usage.cache_write_tokens * rates.cache_write
            + usage.output_tokens * rates.output
        ) / 1e6

    def worst_case(self, input_tokens: int) -> tuple[float, float]:
        """The most that a prompt of this size can cost, and the cost of each token of its reply."""
        rates = self.rates(input_tokens)
        return input_tokens * max(rates.input, rates.cache_write) / 1e6, rates.output / 1e6


class ModelFacts(Struct, frozen=True, forbid_unknown_fields=True):
    """A `[models.ID]` table of the config file. Prices are for a million tokens."""

    input: Dollars | None = None
    output: Dollars | None = None
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    context_window: Annotated[int, Meta(ge=1)] | None = None

    def __post_init__(self) -> None:
        if (self.input is None) != (self.output is None):
            raise ValueError("give both `input` and `output`, or neither")

    def applied_to(self, price_list: str, model: str) -> Price:
        price = price_of(price_list, model)
        if self.input is not None and self.output is not None:
            cached = (self.input if rate is None else rate for rate in (self.cache_read, self.cache_write))
            price = replace(price, tiers=((0, Rates(self.input, self.output, *cached)),), known=True)
        return replace(price, context_window=self.context_window or price.context_window)


def price_list_at(url: str) -> str:
    """The price list of a server of which only the address is known: none, if it is local."""
    host = ""
    try:
        host = urlsplit(url).hostname or ""
        local = ipaddress.ip_address(host).is_private
    except ValueError:
        local = "." not in host or host.endswith((".local", ".localhost"))
    return "" if local else ANY_PROVIDER


@cache
def price_of(price_list: str, model: str) -> Price:
    if not price_list:
        return Price()
    from datetime import UTC, datetime

    from genai_prices.data_snapshot import get_snapshot

    snapshot, now = get_snapshot(), datetime.now(UTC)
    providers = {provider.id: provider for provider in snapshot.providers}
    provider = providers.get(_LIST_NAMES.get(price_list, price_list))
    name, window = model if provider and provider.id == "openrouter" else model.rpartition("/")[2], None
    with suppress(LookupError):
        found = snapshot.find_provider_model(name, provider, None, None)[1]
        window = found.context_window
        if provider or vendor_of(name):  # Each host sets its own price for an open model.
            return replace(_price(found.get_prices(now)), context_window=window)
    dearest = [_price(other.get_prices(now)).tiers[-1][1] for other in (provider or providers["anthropic"]).models]
    highest = (max(getattr(rates, field) for rates in dearest) for field in Rates.__struct_fields__)
    return Price(((0, Rates(*highest)),), known=False, context_window=window)


def _price(prices: Any) -> Price:
    listed = [getattr(prices, f"{name}_mtok", None) for name in Rates.__struct_fields__]
    starts = sorted({0, *(tier.start for price in listed for tier in getattr(price, "tiers", ()))})

    def rate(price: Any, start: int) -> float:
        passed = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
        return float(passed[-1] if passed else getattr(price, "base", price) or 0)

    listed[2:] = [listed[0] if price is None else price for price in listed[2:]]
    return Price(tuple((start, Rates(*(rate(price, start) for price in listed))) for start in starts))
