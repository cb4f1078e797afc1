"""Runs the docs' example DAGs and ours in one Airflow process, and writes what happened to a JSON file.

Usage: downstream_session.py OUTPUT_PATH. tests/interfaces/test_downstream.py prepares its environment.
"""

import asyncio
import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from airflow.dag_processing.dagbag import DagBag
from airflow.models import dagrun
from airflow.models.asset import AssetEvent, AssetModel
from airflow.models.xcom import XComModel
from airflow.sdk import Connection
from airflow.settings import DAGS_FOLDER
from airflow.utils import db
from airflow.utils.session import create_session
from sqlalchemy import select

from understanding_provider import sensors

PROFILE_EVENTS = select(AssetEvent).join(AssetEvent.asset).where(AssetModel.name == "understanding_profiles")


def run_dag(dag, **options):
    """Run `dag` with no retries, and return the state of each of its tasks."""
    for task in dag.tasks:
        task.retries = 0
    dag_run = dag.test(**{"logical_date": None, **options})
    return {instance.task_id: instance.state for instance in dag_run.get_task_instances()}


def run_on_latest_event(dag):
    """Run `dag` as if the latest event of the profiles asset had triggered it."""
    create_run = dagrun.get_or_create_dagrun

    def create_triggered_run(*, session, **options):
        dag_run = create_run(session=session, **options)
        dag_run.consumed_asset_events.append(session.scalars(PROFILE_EVENTS.order_by(AssetEvent.id.desc())).first())
        session.commit()
        return dag_run

    with patch.object(dagrun, "get_or_create_dagrun", create_triggered_run):
        return run_dag(dag)


def run_session():
    db.upgradedb()
    sys.path.append(DAGS_FOLDER)
    dag_bag = DagBag(DAGS_FOLDER)
    dags = dag_bag.dags
    store = Connection.get("understanding_default").get_hook().get_store()
    record = {"import_errors": dag_bag.import_errors}

    async def process_during_sleep(_):
        record["changed_ids"] = store.run().changed_ids

    with patch.object(sensors, "asyncio", SimpleNamespace(to_thread=asyncio.to_thread, sleep=process_during_sleep)):
        record["report_states"] = run_dag(dags["partner_report"], logical_date=datetime(2026, 1, 4, tzinfo=UTC))
    announcement_states = [run_dag(dags["understanding_changes"])]

    store.delete("partner:2")
    store.correct("partner:1", by="li", add_tags=["辟谣"])
    store.run()
    announcement_states.append(run_dag(dags["understanding_changes"]))
    record["sync_states"] = run_on_latest_event(dags["warehouse_sync"])

    run_dag(dags["understanding_source_partner"], logical_date=datetime(2026, 1, 3, 8, tzinfo=UTC))
    run_dag(dags["understanding_source_partner"], run_conf={"since": "2026-01-01", "until": "2026-01-01"})
    announcement_states.append(run_dag(dags["understanding_changes"]))
    record["announcement_states"] = [states["announce_changes"] for states in announcement_states]

    # It comes first, because `DAG.test` leaves a run's conf in the DAG's params.
    record["unrestricted_reprocess_states"] = run_dag(dags["understanding_reprocess"])
    run_conf = {"filters": {"category": "体育"}, "stages": ["embedding"]}
    record["reprocess_states"] = run_dag(dags["understanding_reprocess"], run_conf=run_conf)

    with create_session() as session:
        record["events"] = [event.extra for event in session.scalars(PROFILE_EVENTS.order_by(AssetEvent.id))]
        xcoms = session.scalars(select(XComModel).filter_by(dag_id="partner_report", key="return_value"))
        record["report_results"] = {xcom.task_id: xcom.value for xcom in xcoms}
    return record


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(run_session()))
