"""Ingest what is new in the inbox or in one source, and start the profiles DAG if any item is pending."""

import re
from datetime import timedelta
from typing import Any

import pendulum
from airflow.sdk import DAG, CronDataIntervalTimetable, Param, get_current_context, task

from understanding_schedules import create_immediate_schedule
from understanding_tasks import (
    CONFIG,
    announce_pending_work,
    bind_workspace,
    get_dag_options,
    get_dag_run,
    mark_bad_rows,
    operations,
)

SOURCE_PARAMS = {"again": Param(False, type="boolean", description="Apply the rows even if they have not changed.")}
RANGE_PARAMS = {
    "since": Param(None, type=["string", "null"], description="Read the partitions from this date or time."),
    "until": Param(None, type=["string", "null"], description="Read them up to this one. By default, up to now."),
}


def get_range_options(source_name: str | None) -> dict[str, Any]:
    """Return the arguments of `ingest_feeds` that select partitions: from the params, or else the data interval."""
    context = get_current_context()
    if param_options := {name: value for name in RANGE_PARAMS if (value := context["params"].get(name))}:
        return param_options
    source_schedule = CONFIG["source_schedules"].get(source_name or "")
    dag_run = context["dag_run"]
    if not (source_schedule and source_schedule["partition_hours"] and dag_run.logical_date):
        return {}
    since = pendulum.instance(dag_run.logical_date).in_timezone(source_schedule["timezone"])
    interval_length = (dag_run.data_interval_end or since) - (dag_run.data_interval_start or since)
    # The interval need not start where a partition does, and must still select no more partitions than it is long.
    extra_s = max(0, (interval_length - timedelta(hours=source_schedule["partition_hours"])).total_seconds())
    until = since.add(seconds=extra_s)
    if dag_run.run_type == "scheduled":
        return {"since": since.isoformat(), "until": until.isoformat(), "include_due": True}
    # With no offset, a date selects its partition even if the store has recorded another time zone than the DAG's.
    return {"since": since.naive().isoformat(), "until": until.naive().isoformat()}


@task
def read_new_files(source_name: str | None) -> int:
    """Ingest the new and changed files, and return the number of pending items. A bad row does not fail the task."""
    force = bool(get_current_context()["params"].get("again"))
    pending_count, bad_row_count = operations.ingest_feeds(
        bind_workspace(), source_name, get_dag_run(), force=force, **get_range_options(source_name)
    )
    mark_bad_rows(bad_row_count)
    return pending_count


@task(retries=0)
def check_backlog() -> None:
    """Fail if a new or edited item has waited longer than the setting `max_backlog_hours`."""
    operations.check_backlog(bind_workspace())


def escape_source_name(source_name: str) -> str:
    """Replace each character that a DAG id cannot contain with its hexadecimal code point between dots."""
    return re.sub(r"[^\w-]", lambda match: f".{ord(match[0]):x}.", source_name)


with DAG(schedule=create_immediate_schedule("ingest"), **get_dag_options("ingest", "Reads new feed files", __doc__)):
    announce_pending_work(read_new_files(None))
    if CONFIG["checks_backlog"]:
        check_backlog()

for source_name, source_schedule in CONFIG["source_schedules"].items():
    options = get_dag_options(f"source_{escape_source_name(source_name)}", f"Reads the source {source_name}", __doc__)
    # Airflow evaluates a cron expression in the time zone of start_date.
    options["start_date"] = pendulum.datetime(2025, 1, 1, tz=source_schedule["timezone"])
    options |= {"schedule": source_schedule["schedule"], "params": SOURCE_PARAMS}
    if source_schedule["partition_hours"]:
        options["schedule"] = CronDataIntervalTimetable(source_schedule["schedule"], source_schedule["timezone"])
        options["params"] = RANGE_PARAMS | SOURCE_PARAMS
    with DAG(**options):
        announce_pending_work(read_new_files(source_name))
