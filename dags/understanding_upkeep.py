"""Publish changed profiles to Redis, remove unreferenced data, and clean Airflow. Each DAG needs its setting."""

import os

from airflow.sdk import DAG, conf, task

from understanding_schedules import create_immediate_schedule
from understanding_tasks import (
    CONFIG,
    DAG_TAG,
    KNOWLEDGE_ASSET,
    POOLS_ASSET,
    bind_workspace,
    get_dag_options,
    operations,
)

DATABASE_VARIABLE = "UNDERSTANDING_AIRFLOW_DATABASE"
"""Only `up` and Compose set it, so the history of a team's own Airflow is never deleted."""


@task(task_id="publish")
def publish_profiles() -> None:
    """Publish the changed profiles to Redis."""
    operations.publish_profiles(bind_workspace())


@task(task_id="prune")
def prune_workspace() -> None:
    """Remove the stored data that nothing refers to."""
    operations.prune_workspace(bind_workspace())


@task
def clean_airflow() -> None:
    """Delete the runs and logs that are over 30 days old, and the compiled networks that are no longer used."""
    log_directory = conf.get_mandatory_value("logging", "base_log_folder")
    operations.clean_airflow(os.environ[DATABASE_VARIABLE], log_directory, DAG_TAG)


if CONFIG["has_redis"]:
    publish_schedule = create_immediate_schedule("publish", POOLS_ASSET, KNOWLEDGE_ASSET)
    with DAG(schedule=publish_schedule, **get_dag_options("publish", "Keeps Redis up to date", __doc__)):
        publish_profiles()

if CONFIG["prune_schedule"]:
    with DAG(schedule=CONFIG["prune_schedule"], **get_dag_options("prune", "Removes unreferenced data", __doc__)):
        prune_workspace()

if DATABASE_VARIABLE in os.environ:
    # With no start date, a new Airflow makes up for a scheduled time only if that was under 2.4 hours ago.
    options = get_dag_options("cleanup", "Deletes old runs, logs and compiled networks", __doc__)
    del options["start_date"]
    with DAG(schedule="29 3 * * *", **options):
        clean_airflow()
