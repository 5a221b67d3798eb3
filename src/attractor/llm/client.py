"""The client, which sends each request through its middleware to its provider's adapter."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Protocol, Self

from msgspec.structs import replace

from attractor.llm import catalog, endpoints
from attractor.llm.adapters.base import ProviderAdapter
from attractor.llm.calls import Request, Response
from attractor.llm.chain import Middleware, chain
from attractor.llm.errors import ConfigurationError, StreamError
from attractor.llm.prices import ModelFacts, Price, price_of
from attractor.llm.streaming import StreamEvent

Watcher = Callable[[StreamEvent], None]


class Completer(Protocol):
    """What an agent needs of a client."""

    async def complete(self, request: Request, watch: Watcher | None = None) -> Response: ...


class Client:
    """Neither `complete` nor `stream` retries. `generate`, and the functions beside it, do."""

    def __init__(
        self,
        providers: Mapping[str, ProviderAdapter],
        default_provider: str | None = None,
        *,
        middleware: Sequence[Middleware] = (),
        models: Mapping[str, ModelFacts] | None = None,
    ) -> None:
        """The default provider, for models whose id does not give one away, is the first unless it is named."""
        self.providers = dict(providers)
        self.default_provider = default_provider or next(iter(providers), None)
        self.middleware = tuple(middleware)
        self.models = dict(models or {})
        self._routes: dict[tuple[str | None, str | None], tuple[ProviderAdapter, str]] = {}

    @classmethod
    def from_env(cls, *, middleware: Sequence[Middleware] = ()) -> Self:
        """A client for the providers whose keys are in the environment, and those in the user's config file."""
        config = endpoints.read_user_config()
        default = config.provider and catalog.provider_name(config.provider)
        return cls(endpoints.adapters(config), default, middleware=middleware, models=config.models)

    def resolve(self, model: str | None, provider: str | None) -> tuple[ProviderAdapter, str]:
        """The adapter and the model id that a request would go to."""
        if (model, provider) not in self._routes:
            self._routes[model, provider] = self._route((model or "").strip(), provider or "")
        return self._routes[model, provider]

    def _route(self, model: str, provider: str) -> tuple[ProviderAdapter, str]:
        name = provider if provider in self.providers else catalog.provider_name(provider)
        prefix, rest = catalog.split_provider(model)
        # A gateway such as OpenRouter has ids like `anthropic/claude-sonnet-4.6`, and serves every vendor's.
        only_gateway = self.default_provider not in (None, *endpoints.HOSTED)
        is_provider = prefix in self.providers or (prefix in endpoints.HOSTED and not only_gateway)
        if is_provider and name in ("", prefix):
            name, model = prefix, rest
        vendor = catalog.vendor_of(catalog.vendors_id(model))
        if not name:
            name = vendor if vendor and (vendor in self.providers or not only_gateway) else self.default_provider
        if name is None:
            raise ConfigurationError("no model provider is configured")
        if (adapter := self.providers.get(name)) is None:
            raise ConfigurationError(f"the provider {name} is not configured; {endpoints.how_to_configure(name)}")
        if not (model := model or adapter.default_model):
            raise ConfigurationError(f"no model is named, and {name} has no default; set `model` in [providers.{name}]")
        return adapter, catalog.vendors_id(model) if name in endpoints.HOSTED else model

    def price(self, adapter: ProviderAdapter, model: str) -> Price:
        """A local server is free, unless it stands in front of a vendor's model, or the config file prices it."""
        facts, price_list = self.models.get(model), adapter.price_list
        if not price_list:
            model = catalog.vendors_id(model.rpartition("/")[2].rpartition("anthropic.")[2])  # As Bedrock has it.
            price_list = catalog.vendor_of(model) or ""
        return facts.applied_to(price_list, model) if facts else price_of(price_list, model)

    @property
    def keys(self) -> dict[str, str]:
        """Each provider's key, for those who must keep them out of sight."""
        keys = {f"{name} key": getattr(adapter, "api_key", "") for name, adapter in self.providers.items()}
        for name, adapter in self.providers.items():
            keys |= {f"{name} {header}": key for header, key in getattr(adapter, "logins", {}).items()}
        return {name: key for name, key in keys.items() if key}

    def stream(self, request: Request) -> AsyncGenerator[StreamEvent]:
        """The reply's events. Closing the generator, or cancelling its task, closes the connection."""
        if not self.middleware:
            return self._send(request)
        adapter, model = self.resolve(request.model, request.provider)
        name = next(name for name, candidate in self.providers.items() if candidate is adapter)
        return chain(self.middleware, self._send)(replace(request, model=model, provider=name))

    def _send(self, request: Request) -> AsyncGenerator[StreamEvent]:
        adapter, model = self.resolve(request.model, request.provider)
        return adapter.stream(replace(request, model=model, provider=adapter.name))

    async def complete(self, request: Request, watch: Watcher | None = None) -> Response:
        """The whole reply. `watch` sees each event as it arrives."""
        response = None
        async with aclosing(self.stream(request)) as events:
            async for event in events:
                response = event.response or response
                if watch:
                    watch(event)
        if response is None:
            raise StreamError("the stream ended without a response")
        return response

    async def close(self) -> None:
        for adapter in self.providers.values():
            await adapter.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
