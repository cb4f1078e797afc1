"""The configuration, assets and tasks that the DAGs share.

In a thin install these files run on Airflow's own Python, which may be 3.11 and cannot import `understanding`.
"""

import json
import logging
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

from airflow.sdk import Asset, conf, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from understanding_connections import get_connection_variables
from understanding_subprocess import SubprocessModule

if TYPE_CHECKING:
    from understanding.orchestration.binding import DagRun, WorkspaceBinding
    from understanding.orchestration.dag_config import DagConfig, StepConfig

log = logging.getLogger(__name__)

# `understanding install-dags` writes this file. A machine whose paths differ overrides them with the two variables.
INSTALLATION = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
WORKSPACE_HOME = os.environ.get("UNDERSTANDING_HOME") or INSTALLATION["home"]
THIN_INSTALL_PYTHON = os.environ.get("UNDERSTANDING_PYTHON") or INSTALLATION["python"]
os.environ["UNDERSTANDING_HOME"] = WORKSPACE_HOME

# Type checkers see the real modules, so the DAGs' calls are checked for both kinds of install.
if TYPE_CHECKING or not THIN_INSTALL_PYTHON:
    from understanding.orchestration import dag_config
    from understanding.orchestration import operations as operations
else:
    dag_config = SubprocessModule(THIN_INSTALL_PYTHON, "dag_config")
    operations = SubprocessModule(THIN_INSTALL_PYTHON, "operations")

BINDING: "WorkspaceBinding" = {
    "home": WORKSPACE_HOME,
    "store_id": INSTALLATION["store"],
    "has_settings_file": INSTALLATION["has_settings_file"],
}


def _load_config() -> "DagConfig":
    """Read the settings. A machine that lacks them, or a thin install's interpreter, uses the installed copy."""
    lacks_settings = INSTALLATION["has_settings_file"] and not Path(WORKSPACE_HOME, "settings.toml").exists()
    if lacks_settings or (THIN_INSTALL_PYTHON and not shutil.which(THIN_INSTALL_PYTHON)):
        log.warning("The settings in %s cannot be read here, so those of `install-dags` are used", WORKSPACE_HOME)
        return INSTALLATION["config"]
    return dag_config.load_dag_config(WORKSPACE_HOME)


CONFIG = _load_config()
DAG_TAG = "content understanding"
PENDING_WORK_ASSET = Asset(f"{CONFIG['dag_prefix']}_pending_work")
PROCESSED_ASSET = Asset(f"{CONFIG['dag_prefix']}_processed")
PROFILES_ASSET = Asset(f"{CONFIG['dag_prefix']}_profiles")
KNOWLEDGE_ASSET = Asset(f"{CONFIG['dag_prefix']}_knowledge")
POOLS_ASSET = Asset(f"{CONFIG['dag_prefix']}_pools")


def bind_workspace() -> "WorkspaceBinding":
    """Export the configured Connections as environment variables, and return the first argument of an operation."""
    os.environ.update(get_connection_variables(CONFIG["connections"]))
    return BINDING


def get_dag_run() -> "DagRun":
    """Return the run of the current task."""
    task_instance = get_current_context()["ti"]
    return {"dag_id": task_instance.dag_id, "run_id": task_instance.run_id}


def format_page_link(text: str, page_path: str, **parameters: object) -> str:
    """Return a Markdown link to one of our pages in Airflow's UI. A thin install has no pages, and gets the text."""
    text = re.sub(r"[!-/:-@[-`{-~]", r"\\\g<0>", text)
    if THIN_INSTALL_PYTHON:
        return text
    base_path = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
    url = f"{base_path}/plugin/content{base_path}/understanding{page_path}?{urlencode(parameters)}"
    return f"[{text}]({url.removesuffix('?')})"


def mark_bad_rows(bad_row_count: int) -> None:
    """Give the current run a note if it found bad rows. Airflow shows it in the grid and on the run's page."""
    if bad_row_count:
        link = format_page_link("Health 运行状况", "/health")
        note = f"⚠️ Bad rows 错误行: **{bad_row_count:,}**. See {link}, or run `understanding errors`."
        get_current_context()["ti"].update_dagrun_note(note)


def get_task_options(task_kind: str) -> dict[str, Any]:
    """Return the queue, pool and executor configuration of `task_kind`: a pass's name, "gpu" or "other"."""
    return CONFIG["task_options"][task_kind]


def get_dag_options(name: str, description: str, documentation: str | None) -> dict[str, Any]:
    """Return the DAG arguments that all DAGs share. The DAG's id is `name` after the `dag_prefix` setting."""
    return {
        "dag_id": f"{CONFIG['dag_prefix']}_{name}",
        "description": description,
        "doc_md": documentation,
        "start_date": datetime(2025, 1, 1, tzinfo=UTC),
        "catchup": False,
        "max_active_runs": 1,
        "tags": [DAG_TAG],
        "default_args": {
            "retries": 2,
            "retry_delay": timedelta(seconds=20),
            "execution_timeout": timedelta(hours=CONFIG["task_timeout_hours"]),
            **get_task_options("other"),
        },
    }


@task
def run_step(step_id: str) -> None:
    """Run one behaviour or knowledge step."""
    operations.run_step(bind_workspace(), step_id)


def add_step_tasks(ingest_task: Any, steps: Sequence["StepConfig"], outlets: Mapping[str, list[Asset]]) -> None:
    """Add a task for each of `steps` to the current DAG, after `ingest_task`. `outlets` is by task id."""
    tasks_by_id: dict[str, Any] = {}
    for step in steps:
        task_id = step["task_id"]
        task_options = get_task_options("gpu") if step["is_training"] else {}
        step_task = run_step.override(task_id=task_id, outlets=outlets.get(task_id), **task_options)(task_id)
        upstream_tasks = [tasks_by_id[upstream_id] for upstream_id in step["upstream_task_ids"]]
        step_task.set_upstream(upstream_tasks or ingest_task)
        tasks_by_id[task_id] = step_task


@task(outlets=[PENDING_WORK_ASSET])
def announce_pending_work(pending_count: int) -> None:
    """Start the profiles DAG, unless no item is pending."""
    if not pending_count:
        raise AirflowSkipException("No work is pending")
    log.info("%d items have work pending", pending_count)
