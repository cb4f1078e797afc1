"""Run each pass over the pending items, in parallel shards, and start another run while items are pending."""

from airflow.sdk import DAG, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from understanding_schedules import create_asset_schedule, create_due_asset
from understanding_tasks import (
    CONFIG,
    PENDING_WORK_ASSET,
    PROCESSED_ASSET,
    announce_pending_work,
    bind_workspace,
    get_dag_options,
    get_task_options,
    operations,
)


@task(trigger_rule="all_done")
def plan_shards(pass_name: str) -> list[int]:
    """Return the shard count once for each shard, to map the next task over. It runs even if an earlier pass failed."""
    shard_count = operations.count_shards(bind_workspace(), pass_name)
    return [shard_count] * shard_count


@task
def run_shard(pass_name: str, shard_count: int, run_id: str | None = None) -> int:
    """Process pending items and return their number. A failed item is stored with its cause, and fails no task."""
    return operations.run_shard(bind_workspace(), pass_name, shard_count, run_id or "")


@task(outlets=[PROCESSED_ASSET], trigger_rule="all_done")
def finish_profiles(*item_counts_by_pass: list[int] | None) -> int:
    """Update the probe scores, the indexes and Redis, and start the DAG that announces the changes.

    It runs even if a pass failed, so that one item that stays pending does not withhold the others' profiles.
    """
    shard_item_counts = [item_count for item_counts in item_counts_by_pass for item_count in item_counts or ()]
    online_item_count = operations.report_online_items(bind_workspace())
    is_retry = get_current_context()["ti"].try_number > 1  # The first try has taken the online worker's count.
    if not (any(shard_item_counts) or online_item_count or is_retry):
        raise AirflowSkipException("No profile changed")
    return operations.finish_profiles(bind_workspace())


due_assets = [create_due_asset("profiles")] if "profiles" in CONFIG["watched_dags"] else []
with DAG(
    schedule=create_asset_schedule(PENDING_WORK_ASSET, *due_assets),
    max_active_tasks=CONFIG["shards"],  # Airflow's default is 16.
    **get_dag_options("profiles", "Turns pending items into profiles", __doc__),
):
    pass_tasks: list = []
    for pass_name in CONFIG["pass_names"]:
        shard_counts = plan_shards.override(task_id=f"plan_{pass_name}_shards")(pass_name)
        if pass_tasks:
            pass_tasks[-1] >> shard_counts
        run_pass = run_shard.override(task_id=f"understand_{pass_name}", **get_task_options(pass_name))
        pass_tasks.append(run_pass.partial(pass_name=pass_name).expand(shard_count=shard_counts))
    # The last task determines the run's state, so it must also depend on the passes.
    continue_backlog = announce_pending_work.override(task_id="continue_backlog", trigger_rule="none_failed")
    pass_tasks >> continue_backlog(finish_profiles(*pass_tasks))
