"""The Airflow provider, for a team's own DAGs. Like the DAG files, it needs only Airflow and Python 3.11."""

from typing import Any

CONNECTION_TYPE = "understanding"
DEFAULT_CONNECTION_ID = "understanding_default"


def get_provider_info() -> dict[str, Any]:
    """Return the provider's metadata. Airflow calls this through an entry point."""
    optional_text = {"type": ["string", "null"]}
    connection_type = {
        "connection-type": CONNECTION_TYPE,
        "hook-class-name": "understanding_provider.hooks.UnderstandingHook",
        "hook-name": "Content understanding",
        "ui-field-behaviour": {"hidden-fields": ["host", "schema", "login", "password", "port"], "relabeling": {}},
        "conn-fields": {
            "home": {"label": "Workspace directory", "schema": optional_text},
            "python": {"label": "Interpreter of a thin install", "schema": optional_text},
        },
    }
    return {
        "package-name": "content-understanding",
        "name": "Content understanding",
        "description": "Ingest feeds, wait for profiles, and read or export them.",
        "connection-types": [connection_type],
    }


def get_standalone_provider_info() -> dict[str, Any]:
    """Return the metadata for the distribution in provider/. Airflow requires `package-name` to be its name."""
    return get_provider_info() | {"package-name": "content-understanding-provider"}
