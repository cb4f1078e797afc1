"""The backlog, the throughput and the failures, as Prometheus metrics and as a check that can fail an Airflow task."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from content_models.durations import SECONDS_PER_HOUR
from understanding.errors import Outage
from understanding.pipeline import PASSES
from understanding.store import activity, bad_rows, queue, results
from understanding.store.workspace import Workspace

if TYPE_CHECKING:
    from prometheus_client.core import GaugeMetricFamily


def check_backlog_age(workspace: Workspace) -> None:
    """Raise Outage if a new or edited item has waited longer than the setting `max_backlog_hours`."""
    max_age_h = workspace.settings.max_backlog_hours
    with workspace.begin_read() as db:
        age_h = queue.get_backlog_age_s(db) / SECONDS_PER_HOUR
    if max_age_h and age_h > max_age_h:
        raise Outage(
            f"An item has waited {age_h:.1f} hours, and max_backlog_hours is {max_age_h:g}; "
            "check that the profiles DAG runs, or add workers and shards"
        )


def collect_store_metrics(workspace: Workspace) -> Iterator[GaugeMetricFamily]:
    """Yield the gauges that describe the store. They are the same in every process."""
    from prometheus_client.core import GaugeMetricFamily

    def build_gauge(name: str, description: str, label: str, values: Counter[str]) -> GaugeMetricFamily:
        gauge = GaugeMetricFamily(f"understanding_{name}", description, labels=[label])
        for label_value, value in sorted(values.items()):
            gauge.add_metric([label_value], value)
        return gauge

    with workspace.begin_read() as db:
        pending_counts = Counter({pass_name: queue.count_entries(db, pass_name) for pass_name in PASSES})
        backlog_age_s = queue.get_backlog_age_s(db)
        failure_counts = results.count_by_stage_and_state(db, "failed")
        bad_row_count = bad_rows.count_bad_rows(db)
        activity_rows = activity.load_recent_activity(db, 2)
    previous_hour = activity.get_current_hour() - 1
    item_counts = Counter({row.stage: row.items for row in activity_rows if row.hour == previous_hour})
    failed_counts = Counter({stage_name: count for (stage_name, _), count in failure_counts.items()})
    yield build_gauge("pending_items", "Items that wait for a pass, backfill included.", "pass", pending_counts)
    yield GaugeMetricFamily("understanding_backlog_age_seconds", "The longest wait of a new item.", backlog_age_s)
    yield build_gauge("items_last_hour", "Items that a stage processed in the last whole hour.", "stage", item_counts)
    yield build_gauge("failed_items", "Items on which a stage has failed.", "stage", failed_counts)
    yield GaugeMetricFamily("understanding_bad_rows", "Rows that were not ingested or dismissed.", bad_row_count)
