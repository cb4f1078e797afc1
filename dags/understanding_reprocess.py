"""Queue stages to run again on chosen items, and start the profiles DAG. Trigger it with params."""

from airflow.sdk import DAG, Param, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

from understanding_tasks import announce_pending_work, bind_workspace, get_dag_options, operations

TEXT_LIST = {"type": ["array", "null"], "items": {"type": "string"}}
PARAMS = {
    "ids": Param(None, description="The items' ids. By default, every item that matches the filters.", **TEXT_LIST),
    "filters": Param(
        None,
        type=["object", "null"],
        additionalProperties={"not": {"type": "null"}},  # A null filter would select every item.
        description='Such as {"source": "cms", "state": "failed"}.',
    ),
    "stages": Param(None, description="The stages to run again. By default, all.", **TEXT_LIST),
    "all": Param(False, type="boolean", description="Confirm that every item is to be recomputed."),
}


@task(retries=0)
def queue_items() -> int:
    """Queue the items that the params select, and return the number of pending items."""
    params = get_current_context()["params"]
    if unknown_names := params.keys() - PARAMS.keys():  # A misspelled restriction would select too many items.
        raise AirflowFailException(f"There is no param {min(unknown_names)!r}; the params are {', '.join(PARAMS)}")
    if not any(params.values()):
        raise AirflowFailException("Choose what to recompute with ids, filters or stages, or set `all`")
    return operations.queue_reprocessing(
        bind_workspace(), params["ids"], params["stages"] or [], params["filters"] or {}
    )


with DAG(schedule=None, params=PARAMS, **get_dag_options("reprocess", "Recomputes chosen items", __doc__)):
    announce_pending_work(queue_items())
