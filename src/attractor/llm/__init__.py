"""One client for every model provider. It knows nothing of agents or pipelines."""

from typing import TYPE_CHECKING

from attractor import lazy

if TYPE_CHECKING:
    from attractor.llm.adapters.anthropic import AnthropicAdapter as AnthropicAdapter
    from attractor.llm.adapters.base import ProviderAdapter as ProviderAdapter, Timeouts as Timeouts
    from attractor.llm.adapters.compat import OpenAICompatibleAdapter as OpenAICompatibleAdapter
    from attractor.llm.adapters.gemini import GeminiAdapter as GeminiAdapter
    from attractor.llm.adapters.openai import OpenAIAdapter as OpenAIAdapter
    from attractor.llm.api import (
        generate as generate,
        generate_object as generate_object,
        get_default_client as get_default_client,
        set_default_client as set_default_client,
        stream as stream,
        stream_object as stream_object,
    )
    from attractor.llm.calls import (
        Request as Request,
        Response as Response,
        ResponseFormat as ResponseFormat,
        ToolChoice as ToolChoice,
        ToolDefinition as ToolDefinition,
        Usage as Usage,
    )
    from attractor.llm.client import Client as Client
    from attractor.llm.errors import SDKError as SDKError
    from attractor.llm.generation import GenerateResult as GenerateResult, TimeoutConfig as TimeoutConfig
    from attractor.llm.messages import (
        Audio as Audio,
        Document as Document,
        Image as Image,
        Message as Message,
        Role as Role,
        Text as Text,
        Thinking as Thinking,
        ToolCall as ToolCall,
        ToolResult as ToolResult,
    )
    from attractor.llm.middleware import (
        CachingMiddleware as CachingMiddleware,
        LoggingMiddleware as LoggingMiddleware,
        RateLimitMiddleware as RateLimitMiddleware,
        TokenCountingMiddleware as TokenCountingMiddleware,
        apply_middleware as apply_middleware,
    )
    from attractor.llm.models import (
        get_latest_model as get_latest_model,
        get_model_info as get_model_info,
        list_models as list_models,
    )
    from attractor.llm.retry import RetryPolicy as RetryPolicy
    from attractor.llm.streaming import (
        StreamAccumulator as StreamAccumulator,
        StreamEvent as StreamEvent,
        StreamEventType as StreamEventType,
    )
    from attractor.llm.tools import Tool as Tool

__getattr__ = lazy.exports(
    __name__,
    {
        ".adapters.anthropic": "AnthropicAdapter",
        ".adapters.base": "ProviderAdapter Timeouts",
        ".adapters.compat": "OpenAICompatibleAdapter",
        ".adapters.gemini": "GeminiAdapter",
        ".adapters.openai": "OpenAIAdapter",
        ".api": "generate generate_object get_default_client set_default_client stream stream_object",
        ".calls": "Request Response ResponseFormat ToolChoice ToolDefinition Usage",
        ".client": "Client",
        ".errors": "SDKError",
        ".generation": "GenerateResult TimeoutConfig",
        ".messages": "Audio Document Image Message Role Text Thinking ToolCall ToolResult",
        ".middleware": "CachingMiddleware LoggingMiddleware RateLimitMiddleware TokenCountingMiddleware "
        "apply_middleware",
        ".models": "get_latest_model get_model_info list_models",
        ".retry": "RetryPolicy",
        ".streaming": "StreamAccumulator StreamEvent StreamEventType",
        ".tools": "Tool",
    },
)
