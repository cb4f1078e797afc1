"""Install the DAG files into an Airflow's DAG directory."""

import json
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from understanding.errors import UserError
from understanding.orchestration.binding import get_store_id
from understanding.orchestration.dag_config import load_dag_config
from understanding.services import due_work
from understanding.store.workspace import Workspace

INSTALLATION_FILE_NAME = "understanding_tasks.json"
"""dags/understanding_tasks.py reads it."""


def install_dags(workspace: Workspace, dags_directory: Path, *, thin: bool = False) -> list[Path]:
    """Copy the DAG files from site-packages, where Airflow does not look, and return the paths written.

    A JSON file beside them binds them to `workspace`. With `thin`, it also makes their tasks start this interpreter.
    It has a copy of the DAGs' configuration, for a machine that parses them and lacks the settings or the interpreter.
    """
    package_spec = find_spec("understanding_dags")
    if not package_spec or not package_spec.submodule_search_locations:
        raise UserError("The DAG files are not installed; install this package with `make install` or pip")
    package_directory = Path(next(iter(package_spec.submodule_search_locations)))
    installation = {
        "home": str(workspace.settings.home),
        "store": get_store_id(workspace),
        "python": sys.executable if thin else None,
        "has_settings_file": (workspace.settings.home / "settings.toml").exists(),
        "config": load_dag_config(str(workspace.settings.home)),
    }
    due_work.reset_starts(workspace)
    dags_directory.mkdir(parents=True, exist_ok=True)
    installation_path = dags_directory / INSTALLATION_FILE_NAME
    installation_path.write_text(json.dumps(installation, indent=2) + "\n", encoding="utf-8")
    dag_paths = [shutil.copyfile(path, dags_directory / path.name) for path in sorted(package_directory.glob("*.py"))]
    return [installation_path, *dag_paths]
