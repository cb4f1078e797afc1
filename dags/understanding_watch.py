"""Start the DAGs that have work, in an Airflow whose triggerer does not. The sensor holds no slot between its polls."""

from datetime import timedelta

from airflow.sdk import DAG, AssetAlias, get_current_context, task

from understanding_schedules import USES_TRIGGERER, create_due_asset
from understanding_tasks import CONFIG, bind_workspace, get_dag_options, operations

DUE_WORK_ALIAS = AssetAlias(f"{CONFIG['dag_prefix']}_due_work")


@task.sensor(
    mode="reschedule",
    poke_interval=60,
    timeout=timedelta(days=1).total_seconds(),
    soft_fail=True,
    outlets=[DUE_WORK_ALIAS],
)
def wait_for_work() -> bool:
    """Update the asset of each DAG that has work, and return whether there is any."""
    reasons_by_dag = operations.find_due_work(bind_workspace())
    outlet_events = get_current_context()["outlet_events"]
    for dag_name, reason in reasons_by_dag.items():
        if dag_name in CONFIG["watched_dags"]:
            outlet_events[DUE_WORK_ALIAS].add(create_due_asset(dag_name), extra={"reason": reason})
    return bool(reasons_by_dag)


if CONFIG["watched_dags"] and not USES_TRIGGERER:
    with DAG(
        schedule="* * * * *",
        is_paused_upon_creation=False,  # The other DAGs depend on it, and an upgrade must not stop them.
        **get_dag_options("watch", "Starts the DAGs that have work", __doc__),
    ):
        wait_for_work()
