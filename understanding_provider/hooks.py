"""The hook, which finds a workspace and resolves the Airflow Connections that its settings name."""

import os
import sys
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException
from understanding_dags.understanding_connections import get_connection_variables
from understanding_dags.understanding_subprocess import SubprocessModule

from understanding_provider import CONNECTION_TYPE, DEFAULT_CONNECTION_ID

if TYPE_CHECKING:
    from understanding.client import Store

_S3_VARIABLE = "UNDERSTANDING_S3"


class UnderstandingHook(BaseHook):
    """Accesses the workspace of the Connection `understanding_conn_id`, and never creates a store.

    The Connection's extras are `home` and, for a thin install, `python`. They default to UNDERSTANDING_HOME and
    UNDERSTANDING_PYTHON, so the default Connection need not exist. Every method but `get_store` runs in a subprocess,
    takes and returns JSON values, and works in a thin install.
    """

    conn_name_attr = "understanding_conn_id"
    default_conn_name = DEFAULT_CONNECTION_ID
    conn_type = CONNECTION_TYPE
    hook_name = "Content understanding"

    def __init__(self, understanding_conn_id: str = DEFAULT_CONNECTION_ID) -> None:
        super().__init__()
        self.understanding_conn_id = understanding_conn_id

    def get_store(self) -> "Store":
        """Return the `Store`, with the settings as they are now. It needs a full install."""
        from understanding.client import Store
        from understanding.settings import load_settings
        from understanding.store.workspace import Workspace

        variables = get_connection_variables(load_settings(self._home).airflow.connections)
        # The variables are removed again, so that they cannot select this store for another workspace.
        with patch.dict(os.environ, variables):
            settings = load_settings(self._home)
        if _S3_VARIABLE in variables:  # It is not a setting, and is read whenever a bucket is opened.
            os.environ[_S3_VARIABLE] = variables[_S3_VARIABLE]
        return Store(Workspace(settings, create=False))

    def get_conn(self) -> "Store":
        return self.get_store()

    def ingest_feeds(
        self,
        paths: Sequence[str] = (),
        source: str | None = None,
        *,
        since: str | None = None,
        until: str | None = None,
        again: bool = False,
    ) -> dict[str, int]:
        """Ingest `paths`, or else `source`, as `understanding run` does. Return the number of rows by outcome."""
        return self._operations.ingest_feeds(self._home, list(map(str, paths)), source, since, until, again)

    def export_profiles(self, out: str, **options: Any) -> dict[str, Any]:
        """Call `Store.export` with `out` and `options`, and return the manifest."""
        return self._operations.export_profiles(self._home, str(out), options)

    def get_profiles(self, item_ids: Sequence[str]) -> list[dict[str, Any]]:
        """Return the profiles of `item_ids` in that order, leaving out the missing ones."""
        return self._operations.get_profiles(self._home, item_ids)

    def count_unfinished_items(self, item_ids: Sequence[str] = (), source: str | None = None) -> int:
        """Return how many of `item_ids` have not arrived or are queued, plus the pending items of `source`."""
        return self._operations.count_unfinished_items(self._home, item_ids, source)

    def test_connection(self) -> tuple[bool, str]:
        """Return whether the store opens, and a message for the Test button of the Connection's form."""
        try:
            self.count_unfinished_items()
        except (RuntimeError, OSError, ValueError, AirflowNotFoundException) as error:
            return False, str(error)
        return True, f"Opened the store of {self._home}"

    @cached_property
    def _extra(self) -> dict[str, Any]:
        try:
            return self.get_connection(self.understanding_conn_id).extra_dejson
        except AirflowNotFoundException:
            if self.understanding_conn_id != DEFAULT_CONNECTION_ID:
                raise
            return {}

    @cached_property
    def _home(self) -> str:
        home = self._extra.get("home") or os.environ.get("UNDERSTANDING_HOME")
        if not home:
            raise ValueError(
                f"No workspace is set; give the Connection {self.understanding_conn_id!r} the extra `home`, "
                "or set UNDERSTANDING_HOME"
            )
        return home

    @cached_property
    def _operations(self) -> SubprocessModule:
        """`understanding.orchestration.provider_operations`, with the variables of the workspace's Connections."""
        python = self._extra.get("python") or os.environ.get("UNDERSTANDING_PYTHON")
        # A full install starts Airflow's own interpreter, which must find the same packages.
        variables = {} if python else {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        python = python or sys.executable
        connection_ids = SubprocessModule(python, "provider_operations", variables).get_connection_ids(self._home)
        return SubprocessModule(python, "provider_operations", variables | get_connection_variables(connection_ids))
