"""Run one scheduled step on a workspace, and print its cost as JSON. `incremental_cost.py` starts this script.

Each step imports what it uses, as an Airflow task does, so its CPU time includes the start of the process.
"""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import func, select

from understanding.orchestration import operations
from understanding.orchestration.binding import DagRun, WorkspaceBinding, get_store_id
from understanding.store import changes, schema
from understanding.store.workspace import Workspace

DAG_RUN = DagRun(dag_id="benchmark", run_id="benchmark")
CURSOR_FILE_NAME = "export-cursor"
PROBE_BUDGET = 1000
QUERY_REPEAT_COUNT = 9


def process_items(binding: WorkspaceBinding) -> None:
    """Run the text pass as one shard."""
    operations.run_shard(binding, "text", operations.count_shards(binding, "text"), DAG_RUN["run_id"])


def build_probe_queue(binding: WorkspaceBinding) -> None:
    """Do what `understanding probe-queue` does."""
    from understanding import Store

    Store(binding["home"]).probe_queue(PROBE_BUDGET, dry_run=True)


def export_changes(binding: WorkspaceBinding) -> None:
    """Export the profiles that changed after the cursor in `CURSOR_FILE_NAME`."""
    from understanding import Store

    home = Path(binding["home"])
    Store(home).export(home / "export.jsonl", since=(home / CURSOR_FILE_NAME).read_text(encoding="utf-8"))


def measure_query(binding: WorkspaceBinding, **filters: Any) -> float:
    """Return the median CPU seconds of one `Store.query` of 20 profiles."""
    from understanding import Store

    store = Store(binding["home"])
    durations_s = []
    for _ in range(QUERY_REPEAT_COUNT):
        start_s = time.process_time()
        store.query(limit=20, **filters)
        durations_s.append(time.process_time() - start_s)
    return statistics.median(durations_s)


STEPS: dict[str, Callable[[WorkspaceBinding], object]] = {
    "ingest": partial(operations.ingest_feeds, source_name=None, dag_run=DAG_RUN),
    "process": process_items,
    "indexes": operations.finish_profiles,
    "read-events": partial(operations.ingest_events, dag_run=DAG_RUN),
    "count-events": partial(operations.run_step, task_id="count"),
    "probe-scores": partial(operations.run_step, task_id="score"),
    "pools": partial(operations.run_step, task_id="fill_pools"),
    "probe-queue": build_probe_queue,
    "topics": partial(operations.run_step, task_id="update_topics"),
    "graph": partial(operations.run_step, task_id="update_graph"),
    "export": export_changes,
    "maintenance": operations.prune_workspace,
}
"""The steps in the order in which they follow a change."""
QUERIES: dict[str, Callable[[WorkspaceBinding], float]] = {
    "query-done": partial(measure_query, state="done"),
    "query-no-match": partial(measure_query, state="failed", kind="video"),
}


def measure_step(step_name: str, home: Path) -> dict[str, float]:
    """Run a step, and return the process's CPU time and peak memory, and the number of changed profiles."""
    workspace = Workspace(home, create=False)
    binding = WorkspaceBinding(home=str(home), store_id=get_store_id(workspace))
    with workspace.begin_read() as db:
        last_sequence = changes.get_last_sequence(db)
    if step_name in QUERIES:
        cpu_s = QUERIES[step_name](binding)
    else:
        STEPS[step_name](binding)
        cpu_s = time.process_time()
    with workspace.begin_read() as db:
        changed_count = db.scalar(select(func.count()).where(schema.changes.c.sequence > last_sequence)) or 0
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"cpu_s": cpu_s, "peak_mb": peak_mb, "changed_count": changed_count}


if __name__ == "__main__":
    print(json.dumps(measure_step(sys.argv[1], Path(sys.argv[2]))))
