"""The trigger behind the asset watchers. The triggerer cannot import DAG files, so it is in this package."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Hashable
from typing import Any

from airflow.triggers.base import BaseEventTrigger, TriggerEvent
from understanding_dags.understanding_connections import get_connection_variables

from understanding.orchestration.binding import WorkspaceBinding


class DueWorkTrigger(BaseEventTrigger):
    """Fires whenever the DAG `dag_name` has work.

    All triggers of one workspace share one watcher. It is a subprocess, so that neither its queries nor the secrets of
    `connections` reach the triggerer's other triggers.
    """

    def __init__(self, dag_name: str, binding: WorkspaceBinding, connections: dict[str, str]) -> None:
        super().__init__()
        self._dag_name = dag_name
        self._watcher_arguments = {"binding": binding, "connections": connections}

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"dag_name": self._dag_name, **self._watcher_arguments}

    def shared_stream_key(self) -> Hashable:
        return (__name__, json.dumps(self._watcher_arguments, sort_keys=True))

    @classmethod
    async def open_shared_stream(cls, kwargs: dict[str, Any]) -> AsyncIterator[dict[str, str]]:
        """Yield each line of the watcher. If that exits, raise, which makes Airflow start the triggers again."""
        variables = await asyncio.to_thread(get_connection_variables, kwargs["connections"])
        binding = kwargs["binding"] | {"home": os.environ.get("UNDERSTANDING_HOME") or kwargs["binding"]["home"]}
        command = [sys.executable, "-P", "-m", "understanding.orchestration.watcher", json.dumps(binding)]
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*command, env=os.environ | variables, stdin=pipe, stdout=pipe)
        assert process.stdout
        try:
            async for line in process.stdout:
                yield json.loads(line)
            raise RuntimeError(f"The watcher of {binding['home']} exited with status {await process.wait()}")
        finally:
            if process.returncode is None:
                process.terminate()

    async def filter_shared_stream(self, shared_stream: AsyncIterator[dict[str, str]]) -> AsyncIterator[TriggerEvent]:
        async for reasons_by_dag in shared_stream:
            if self._dag_name in reasons_by_dag:
                yield TriggerEvent({"reason": reasons_by_dag[self._dag_name]})

    async def run(self) -> AsyncIterator[TriggerEvent]:
        async for event in self.filter_shared_stream(self.open_shared_stream(self._watcher_arguments)):
            yield event
