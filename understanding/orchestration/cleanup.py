"""Delete the old runs, logs and compiled networks of an Airflow that `up` or Compose owns."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import NullPool, create_engine, text

from content_models.durations import SECONDS_PER_DAY
from content_models.runtime.cache import ARRAY_FILE
from content_models.runtime.machine import get_cache_directory
from content_models.runtime.openvino_backend import BLOB_FILE
from understanding.errors import Outage

RETENTION_S = 30 * SECONDS_PER_DAY
MAX_COMPONENT_LOG_BYTES = 20 * 2**20
HISTORY_TABLES = ("dag_run", "task_instance", "asset_event", "dag_version", "log", "job")
"""Not `trigger`, because the row of an asset watcher is as old as its DAG."""


def list_untagged_dags(database_url: str, dag_tag: str) -> list[str]:
    """Return the ids of the DAGs without `dag_tag` in the metadata database at `database_url`. A user added them."""
    query = text("SELECT dag_id FROM dag WHERE dag_id NOT IN (SELECT dag_id FROM dag_tag WHERE name = :name)")
    with create_engine(database_url, poolclass=NullPool).connect() as connection:
        return list(connection.scalars(query, {"name": dag_tag}))


def delete_old_runs(database_url: str, excluded_dag_ids: Collection[str]) -> None:
    """Run `airflow db clean` on the metadata database at `database_url`. It keeps each DAG's last scheduled run."""
    cutoff = datetime.fromtimestamp(time.time() - RETENTION_S, UTC).isoformat()
    options = ["--clean-before-timestamp", cutoff, "--tables", ",".join(HISTORY_TABLES)]
    if excluded_dag_ids:
        options.append(f"--exclude-dag-ids={','.join(excluded_dag_ids)}")
    flags = ["--yes", "--skip-archive", "--error-on-cleanup-failure"]
    # A task's environment names a database that cannot be opened.
    environment = os.environ | {
        f"AIRFLOW__{section}__SQL_ALCHEMY_CONN": database_url for section in ("DATABASE", "CORE")
    }
    command = [sys.executable, "-P", "-m", "airflow", "db", "clean", *options, *flags]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise Outage(f"`airflow db clean` exited with status {result.returncode}: {result.stderr.strip()}")


def delete_old_logs(log_directory: Path, excluded_dag_ids: Collection[str]) -> int:
    """Delete the old *.log files in the subdirectories of `log_directory`, and return their number.

    The files in `log_directory` itself are those of running components. A large one is copied to NAME.1 and emptied.
    """
    cutoff = time.time() - RETENTION_S
    for path in log_directory.glob("*.log"):
        if path.stat().st_size > MAX_COMPONENT_LOG_BYTES:
            shutil.copyfile(path, f"{path}.1")
            os.truncate(path, 0)
    excluded_names = {f"dag_id={dag_id}" for dag_id in excluded_dag_ids}
    deleted_count = 0
    emptied_directories: set[Path] = set()
    for directory, _, file_names in log_directory.walk(top_down=False):
        if directory == log_directory or excluded_names.intersection(directory.parts):
            continue
        for path in map(directory.joinpath, file_names):
            if path.suffix == ".log" and not path.is_symlink() and path.stat().st_mtime < cutoff:
                path.unlink()
                deleted_count += 1
                emptied_directories.add(directory)
        if directory in emptied_directories:
            with suppress(OSError):  # It still has files.
                directory.rmdir()
                emptied_directories.add(directory.parent)
    return deleted_count


def delete_unused_networks() -> int:
    """Delete the compiled networks and arrays that were last loaded long before the newest, and return their number.

    Their age is not measured from now, so that an idle installation keeps the networks that it will need.
    """
    paths = (path for file_name in (BLOB_FILE, ARRAY_FILE) for path in get_cache_directory().glob(f"*/{file_name}"))
    load_times = {path.parent: path.parent.stat().st_mtime for path in paths}
    cutoff = max(load_times.values(), default=0) - RETENTION_S
    unused_directories = [directory for directory, loaded_at in load_times.items() if loaded_at < cutoff]
    for directory in unused_directories:
        # The rename is atomic, so no process finds a cache entry without its network.
        shutil.rmtree(directory.rename(directory.with_suffix(".unused")))
    return len(unused_directories)
