"""Ingest viewers' events, then update the rates, the probe and ranking models, the probe scores and the pools."""

from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException

from understanding_schedules import create_throttled_schedule
from understanding_tasks import (
    CONFIG,
    POOLS_ASSET,
    add_step_tasks,
    bind_workspace,
    get_dag_options,
    get_dag_run,
    mark_bad_rows,
    operations,
)


@task
def read_new_events() -> None:
    """Ingest the new event files. The other tasks are skipped if the workspace has no events at all."""
    has_events, bad_row_count = operations.ingest_events(bind_workspace(), get_dag_run())
    mark_bad_rows(bad_row_count)
    if not has_events:
        raise AirflowSkipException("There are no events")


with DAG(
    schedule=create_throttled_schedule("behaviour", CONFIG["behaviour_schedule"]),
    max_active_tasks=1,  # Each training task uses every core.
    **get_dag_options("behaviour", "Learns from viewers' events", __doc__),
):
    add_step_tasks(read_new_events(), CONFIG["behaviour_steps"], outlets={"fill_pools": [POOLS_ASSET]})
