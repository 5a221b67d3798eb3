"""Looking models up: the catalog's names, with their prices and limits."""

from msgspec import Struct

from attractor.llm import catalog
from attractor.llm.catalog import Retirement
from attractor.llm.client import Client
from attractor.llm.endpoints import HOSTED, adapter_class


class ModelInfo(Struct, frozen=True):
    id: str
    provider: str
    aliases: tuple[str, ...]
    context_window: int | None
    max_output: int | None
    supports_reasoning: bool
    input_cost_per_million: float | None
    output_cost_per_million: float | None
    retirement: Retirement | None


def describe(client: Client, model: str, provider: str | None = None) -> ModelInfo:
    """A model as this client would call it, at the prices that it would count."""
    adapter, model = client.resolve(model, provider)
    price, family = client.price(adapter, model), adapter.family(model)
    rates, nickname = price.rates(0), catalog.CURRENT.get(adapter.name, {}).get(model)
    return ModelInfo(
        id=model,
        provider=adapter.name,
        aliases=(nickname,) if nickname else (),
        context_window=price.context_window,
        max_output=family.max_output,
        supports_reasoning=bool(family.efforts),
        input_cost_per_million=rates.input if price.known else None,
        output_cost_per_million=rates.output if price.known else None,
        retirement=catalog.retirement_of(model),
    )


def _keyless() -> Client:
    return Client({name: adapter_class(name)() for name in HOSTED})


def get_model_info(model: str) -> ModelInfo | None:
    """A hosted model by its id or nickname, or None if neither the catalog nor the price list has it."""
    info = describe(_keyless(), model)
    return info if info.aliases or info.input_cost_per_million is not None else None


def list_models(provider: str | None = None) -> list[ModelInfo]:
    """The current models of the hosted providers."""
    return [
        info for info in known_models(Client({})) if not provider or info.provider == catalog.provider_name(provider)
    ]


def known_models(client: Client) -> list[ModelInfo]:
    """The hosted providers' current models, and the default model of each endpoint that the client has."""
    both = Client(_keyless().providers | client.providers, models=client.models)
    defaults = [(name, adapter.default_model) for name, adapter in client.providers.items() if adapter.default_model]
    current = [(name, model) for name in HOSTED for model in catalog.CURRENT[name]]
    return [describe(both, model, name) for name, model in dict.fromkeys(current + defaults)]


def get_latest_model(provider: str) -> ModelInfo | None:
    return next(iter(list_models(provider)), None)
