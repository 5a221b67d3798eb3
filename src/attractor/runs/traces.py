"""Whether runs are traced, and where to. OpenTelemetry is imported only if they are."""

import asyncio
import logging
import os
import threading
from functools import cached_property
from typing import TYPE_CHECKING

from attractor.journal.writer import Journal

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider as OwnProvider
    from opentelemetry.trace import TracerProvider

FLUSH_SECONDS = 1.0
"""How long a runner that is closing waits for the collector to take the last spans."""

_log = logging.getLogger("attractor")


class Traces:
    def __init__(self, provider: "TracerProvider | None") -> None:
        """Without the host program's provider, the `OTEL_*` variables decide."""
        self._given = provider

    def watch(self, journal: Journal) -> None:
        if provider := self._given or self._own:
            from attractor.runs.spans import Spans

            journal.listeners.append(Spans(provider.get_tracer("attractor"), journal).hear)

    @cached_property
    def _own(self) -> "OwnProvider | None":
        turned_off = os.environ.get("OTEL_TRACES_EXPORTER") == "none"
        if not _setting("ENDPOINT") or turned_off or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
            return None
        try:
            return _exporting_provider()
        except ImportError:
            _log.warning("an OTLP endpoint is set, but no traces are sent; install Attractor with its `otel` extra")
        except Exception as error:
            _log.warning("no traces are sent; check the OTEL_* variables: %s", error)
        return None

    async def close(self) -> None:
        if provider := self.__dict__.pop("_own", None):
            # The SDK's shutdown takes no time limit, and Python does not wait for a daemon thread as it exits.
            flush = threading.Thread(target=provider.shutdown, daemon=True)
            flush.start()
            await asyncio.to_thread(flush.join, FLUSH_SECONDS)
            if flush.is_alive():
                _log.warning("the trace collector did not answer in time, so the last spans may be lost")


def _setting(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


def _exporting_provider() -> "OwnProvider":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if (protocol := _setting("PROTOCOL")) not in (None, "http/protobuf"):
        raise ValueError(f"the protocol is {protocol}, and only http/protobuf is supported")
    logging.getLogger(OTLPSpanExporter.__module__).addFilter(_is_no_retry)
    resource = Resource.create({"service.name": "attractor"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


def _is_no_retry(message: logging.LogRecord) -> bool:
    """The exporter warns of each retry, which would drown a run's progress. Giving up is an error."""
    return message.levelno != logging.WARNING
