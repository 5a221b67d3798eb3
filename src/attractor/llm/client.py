"""The client, which sends each request to its provider's adapter."""

import os
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Protocol, Self

from msgspec.structs import replace

from attractor.llm.adapters.base import ProviderAdapter
from attractor.llm.calls import Request, Response
from attractor.llm.errors import ConfigurationError, StreamError
from attractor.llm.streaming import StreamEvent

Watcher = Callable[[StreamEvent], None]


class Completer(Protocol):
    """What an agent needs of a client."""

    async def complete(self, request: Request, watch: Watcher | None = None) -> Response: ...


class Client:
    def __init__(self, providers: Mapping[str, ProviderAdapter], default_provider: str | None = None) -> None:
        self.providers = dict(providers)
        self.default_provider = default_provider or next(iter(providers), None)

    @classmethod
    def from_env(cls) -> Self:
        """A client for each provider whose key is in the environment."""
        from attractor.llm.adapters.anthropic import AnthropicAdapter

        providers: dict[str, ProviderAdapter] = {}
        if key := os.environ.get("ANTHROPIC_API_KEY"):
            providers["anthropic"] = AnthropicAdapter(key, os.environ.get("ANTHROPIC_BASE_URL"))
        return cls(providers)

    def resolve(self, model: str | None, provider: str | None) -> tuple[ProviderAdapter, str]:
        """The adapter and the model id that a request would go to."""
        name = provider or self.default_provider
        if name is None or name not in self.providers:
            wanted = f"the provider {name} is not" if name else "no model provider is"
            raise ConfigurationError(f"{wanted} configured")
        adapter = self.providers[name]
        return adapter, model or adapter.default_model

    def stream(self, request: Request) -> AsyncGenerator[StreamEvent]:
        adapter, model = self.resolve(request.model, request.provider)
        return adapter.stream(replace(request, model=model, provider=adapter.name))

    async def complete(self, request: Request, watch: Watcher | None = None) -> Response:
        """The whole reply. `watch` sees each event as it arrives. Nothing is retried."""
        response = None
        async with aclosing(self.stream(request)) as events:
            async for event in events:
                response = event.response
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
