"""Open the workspace of a task, and verify that its store is the one that the DAG files were installed for."""

from pathlib import Path
from typing import TYPE_CHECKING, NotRequired, TypedDict

from understanding.errors import InvalidSettingsError, Outage

if TYPE_CHECKING:
    from understanding.store.workspace import Workspace


class WorkspaceBinding(TypedDict):
    """The workspace directory that a task works in, and the id of the store that it must find there."""

    home: str
    store_id: str
    has_settings_file: NotRequired[bool]
    """Whether the workspace had a settings.toml when the DAG files were installed."""


class DagRun(TypedDict):
    """The Airflow run that a task belongs to."""

    dag_id: str
    run_id: str


def get_store_id(workspace: Workspace) -> str:
    """Return the id that the store of `workspace` was given when it was created."""
    from understanding.store import key_values

    with workspace.begin_read() as connection:
        return key_values.get_value(connection, "identity")


def open_workspace(binding: WorkspaceBinding) -> Workspace:
    """Open the workspace of `binding`. Raise Outage, and create nothing, if it is incomplete or has another store.

    InvalidSettingsError is raised only after the store has been verified, so the caller can still apply takedowns.
    """
    from understanding.store.partial_settings import load_partial_settings
    from understanding.store.workspace import Workspace

    settings_path = Path(binding["home"], "settings.toml")
    if binding.get("has_settings_file") and not settings_path.exists():
        raise Outage(
            f"{settings_path} is missing, and these DAGs were installed with it; mount it on every machine, "
            "or run `understanding install-dags` again"
        )
    try:
        workspace = Workspace(binding["home"], create=False)
    except InvalidSettingsError:
        _verify_store(Workspace(load_partial_settings(binding["home"]), create=False), binding["store_id"])
        raise
    _verify_store(workspace, binding["store_id"])
    return workspace


def _verify_store(workspace: Workspace, expected_store_id: str) -> None:
    store_id = get_store_id(workspace)
    if store_id != expected_store_id:
        raise Outage(
            f"{workspace.database.name} is the store {store_id}, and these DAGs were installed for "
            f"{expected_store_id}; check UNDERSTANDING_HOME and store_url, or run `understanding install-dags` again"
        )
