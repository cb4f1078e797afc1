"""Update the topics, the hot topics, the tag clusters and the knowledge graph. Each task does only what is due."""

from airflow.sdk import DAG, task

from understanding_schedules import create_throttled_schedule
from understanding_tasks import (
    CONFIG,
    KNOWLEDGE_ASSET,
    add_step_tasks,
    bind_workspace,
    get_dag_options,
    get_dag_run,
    mark_bad_rows,
    operations,
)


@task
def read_new_triples() -> None:
    """Ingest the new and changed triple files."""
    mark_bad_rows(operations.ingest_triples(bind_workspace(), get_dag_run()))


with DAG(
    schedule=create_throttled_schedule("knowledge", CONFIG["knowledge_schedule"]),
    **get_dag_options("knowledge", "Learns from the whole catalogue", __doc__),
):
    add_step_tasks(read_new_triples(), CONFIG["knowledge_steps"], outlets={"update_graph": [KNOWLEDGE_ASSET]})
