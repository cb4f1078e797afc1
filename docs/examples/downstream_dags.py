"""Two DAGs of a team: one loads a partner's daily file, and one keeps a warehouse's copy of the profiles current."""

from datetime import UTC, datetime

from airflow.sdk import DAG, Asset, CronDataIntervalTimetable, task

from understanding_provider.hooks import UnderstandingHook
from understanding_provider.operators import UnderstandingExportOperator, UnderstandingIngestOperator
from understanding_provider.sensors import UnderstandingItemsSensor


@task
def count_sports_items() -> int:
    with UnderstandingHook().get_store() as store:
        return store.read_table(source="partner", category="体育").num_rows


# With this timetable `ds` is the day that has just ended. With "@daily" it is the new day, which has no file yet.
timetable = CronDataIntervalTimetable("@daily", "UTC")
with DAG("partner_report", schedule=timetable, start_date=datetime(2026, 1, 1, tzinfo=UTC)):
    ingest = UnderstandingIngestOperator(task_id="ingest", source="partner", since="{{ ds }}", until="{{ ds }}")
    wait = UnderstandingItemsSensor(task_id="wait", source="partner", poke_interval=10, timeout=3600)
    ingest >> wait >> count_sports_items()


with DAG("warehouse_sync", schedule=[Asset("understanding_profiles")], max_active_runs=1):

    @task
    def get_cursor(triggering_asset_events=None) -> str:
        """Return the `since` of the run's oldest event. A manual run has none, and exports everything."""
        events = [event for asset_events in triggering_asset_events.values() for event in asset_events]
        return min(events, key=lambda event: event.timestamp).extra.get("since", "0") if events else "0"

    UnderstandingExportOperator(
        task_id="export",
        out="{{ var.value.warehouse_url }}/{{ dag_run.run_after.strftime('%Y%m%dT%H%M%S.%f') }}.parquet",
        since=get_cursor(),
        flat=True,
        embeddings=True,
    )
