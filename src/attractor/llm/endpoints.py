"""Providers, from the environment and from the user's config file."""

import os
from importlib import import_module
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from attractor.config import read_config, user_config_path
from attractor.llm.adapters.base import HttpAdapter, Timeouts
from attractor.llm.errors import ConfigurationError
from attractor.llm.prices import ModelFacts, price_list_at

HOSTED = ("anthropic", "openai", "gemini")

_ADAPTERS = {
    "anthropic": "AnthropicAdapter",
    "openai": "OpenAIAdapter",
    "gemini": "GeminiAdapter",
    "compat": "OpenAICompatibleAdapter",
}
Seconds = Annotated[float, Meta(gt=0)]


class Endpoint(Struct, forbid_unknown_fields=True):
    """A `[providers.NAME]` table. What it leaves out comes from the known provider of that name."""

    protocol: Literal["anthropic", "openai", "gemini", "compat"] | None = None
    base_url: str | None = None
    api_key: str | None = None
    api_key_env: str | None = None
    model: str | None = None
    """For a request that names none."""
    price_list: str | None = None
    vendor: Literal["ollama", "vllm", "llama.cpp", "openrouter", "deepseek", "litellm"] | None = None
    """Whose server it is, for the `compat` protocol, when neither its name nor its URL says."""
    headers: dict[str, str] = {}
    connect_timeout: Seconds = 10
    silence_timeout: Seconds = 600
    total_timeout: Seconds | None = None


class Config(Struct):
    """The part of the user's config file that is about models."""

    provider: str | None = None
    providers: dict[str, Endpoint] = {}
    models: dict[str, ModelFacts] = {}


_KNOWN = {
    "anthropic": Endpoint("anthropic", api_key_env="ANTHROPIC_API_KEY", price_list="anthropic"),
    "openai": Endpoint("openai", api_key_env="OPENAI_API_KEY", price_list="openai"),
    "gemini": Endpoint("gemini", api_key_env="GEMINI_API_KEY", price_list="google"),
    "openrouter": Endpoint("compat", "https://openrouter.ai/api/v1", None, "OPENROUTER_API_KEY", None, "openrouter"),
    "deepseek": Endpoint("compat", "https://api.deepseek.com", None, "DEEPSEEK_API_KEY", None, "deepseek"),
    "ollama": Endpoint("compat", "http://localhost:11434/v1"),
}
_OPENAI_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}


def adapter_class(protocol: str) -> type[HttpAdapter]:
    return getattr(import_module(f"attractor.llm.adapters.{protocol}"), _ADAPTERS[protocol])


def read_user_config() -> Config:
    return read_config(user_config_path(), Config)


def adapters(config: Config) -> dict[str, HttpAdapter]:
    """An adapter for each known provider whose key is set, and for each table that has what it needs."""
    tables = {name.lower(): table for name, table in config.providers.items()}
    found: dict[str, HttpAdapter] = {}
    for name in {**_KNOWN, **tables}:
        endpoint = _completed(name, tables.get(name, Endpoint()))
        if endpoint.api_key or (name in tables and not endpoint.api_key_env):
            found[name] = _adapter(name, endpoint)
    return found


def how_to_configure(name: str) -> str:
    table = {key.lower(): value for key, value in read_user_config().providers.items()}.get(name, Endpoint())
    if variable := _completed(name, table).api_key_env:
        return f"set {variable}"
    advice = f"add [providers.{name}], with its base_url and model, to {user_config_path()}"
    return f"check its spelling ({', '.join(HOSTED)}), or {advice}"


def _completed(name: str, table: Endpoint) -> Endpoint:
    known, env = _KNOWN.get(name, Endpoint("compat")), os.environ
    variable = table.api_key_env or known.api_key_env
    key = table.api_key or env.get(variable or "")
    headers, listed = table.headers, _KNOWN.get(table.vendor or "", known).price_list
    if variable == "GEMINI_API_KEY":
        key = key or env.get("GOOGLE_API_KEY")
    url = table.base_url or known.base_url or (env.get(f"{name.upper()}_BASE_URL") if name in HOSTED else None)
    if name == "gemini":  # Google's own name for it. Passed over, a gateway's key would go to Google.
        url = url or env.get("GOOGLE_GEMINI_BASE_URL")
    if name == "anthropic" and not table.base_url:
        lines = (line.partition(":") for line in env.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines())
        headers = {header.strip(): value.strip() for header, colon, value in lines if colon} | headers
    if name == "openai":
        headers = {header: env[source] for source, header in _OPENAI_HEADERS.items() if env.get(source)} | headers
    return replace(
        table,
        protocol=table.protocol or known.protocol,
        base_url=url,
        api_key=key,
        api_key_env=variable,
        headers=headers,
        price_list=listed if table.price_list is None else table.price_list,
    )


def _adapter(name: str, endpoint: Endpoint) -> HttpAdapter:
    if not endpoint.base_url and name not in HOSTED:
        raise ConfigurationError(f"[providers.{name}] in {user_config_path()} needs a base_url")
    if endpoint.vendor and endpoint.protocol != "compat":
        raise ConfigurationError(f'[providers.{name}] in {user_config_path()}: `vendor` needs protocol = "compat"')
    adapter = adapter_class(endpoint.protocol or "compat")(
        endpoint.api_key or "",
        endpoint.base_url,
        name=name,
        vendor=endpoint.vendor,
        default_headers=endpoint.headers,
        timeouts=Timeouts(endpoint.connect_timeout, endpoint.silence_timeout, endpoint.total_timeout),
    )
    adapter.default_model = endpoint.model or (adapter.default_model if name in HOSTED else "")
    adapter.price_list = price_list_at(adapter.base_url) if endpoint.price_list is None else endpoint.price_list
    return adapter
