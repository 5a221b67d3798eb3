"""Hands runs to Temporal."""

import asyncio
import os
from datetime import timedelta
from typing import TYPE_CHECKING

from attractor.errors import AttractorError

if TYPE_CHECKING:
    from temporalio.client import Client

_PATIENCE_SECONDS = 15


class Fleet:
    """Give it to a `Runner`. It finds Temporal by Temporal's own variables and config file."""

    def __init__(self) -> None:
        self.task_queue = os.environ.get("TEMPORAL_TASK_QUEUE") or "attractor"
        self.name = f"fleet {self.task_queue}"
        self._client: Client | None = None

    async def connect(self) -> "Client":
        if self._client is None:
            _takeover_seconds()
            try:
                from temporalio.client import Client
                from temporalio.envconfig import ClientConfig
            except ImportError as error:
                raise AttractorError(
                    "a fleet needs Temporal's library; install Attractor with its `fleet` extra"
                ) from error
            try:
                settings = ClientConfig.load_client_connect_config()
                settings.setdefault("target_host", "localhost:7233")
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    self._client = await Client.connect(**settings)
            except (RuntimeError, ValueError, OSError) as error:
                fault = str(error) or "it did not answer"
                raise AttractorError(f"cannot reach Temporal ({fault}); check TEMPORAL_ADDRESS") from error
        return self._client

    async def put(self, run_id: str, *, wake: bool = True) -> None:
        """Without `wake`, a run that Temporal has already is left alone."""
        advice = f"the run is stored; to send it again: attractor resume {run_id}"
        try:
            client = await self.connect()
        except AttractorError as error:
            raise AttractorError(f"{error}; {advice}") from error

        from temporalio.common import WorkflowIDConflictPolicy
        from temporalio.exceptions import TemporalError

        from attractor.fleet.workflow import RunWorkflow

        try:
            await client.start_workflow(
                RunWorkflow.run,
                args=[run_id, _takeover_seconds()],
                id=f"{self.task_queue}-{run_id}",  # Fleets that share a namespace may use the same run id.
                task_queue=self.task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                start_signal="wake" if wake else None,
                rpc_timeout=timedelta(seconds=_PATIENCE_SECONDS),
            )
        except TemporalError as error:
            raise AttractorError(f"Temporal did not take the run ({error}); {advice}") from error


def _takeover_seconds() -> float:
    given = os.environ.get("ATTRACTOR_TAKEOVER_SECONDS") or "30"
    if not (given.isascii() and given.isdecimal() and 0 < int(given) <= 86_400):
        raise AttractorError(f"ATTRACTOR_TAKEOVER_SECONDS is {given!r}; give whole seconds, from 1 to 86400")
    return int(given)
