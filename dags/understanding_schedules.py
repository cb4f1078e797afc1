"""The schedules that start a DAG only when it has work, which is when its asset `…_due` is updated.

With the `triggerer` watcher an asset watcher updates that asset, and otherwise the sensor in understanding_watch.py.
"""

from typing import Any

from airflow.sdk import (
    Asset,
    AssetAndTimeSchedule,
    AssetAny,
    AssetTriggeredTimetable,
    AssetWatcher,
    CronTriggerTimetable,
)

from understanding_tasks import BINDING, CONFIG, THIN_INSTALL_PYTHON

USES_TRIGGERER = CONFIG["watcher"] == "triggerer" and not THIN_INSTALL_PYTHON


def create_due_asset(dag_name: str) -> Asset:
    """Return the asset that is updated when the DAG `dag_name` has work."""
    watchers = []
    if USES_TRIGGERER:
        from understanding.orchestration.trigger import DueWorkTrigger

        watchers.append(AssetWatcher(dag_name, DueWorkTrigger(dag_name, BINDING, CONFIG["connections"])))
    return Asset(f"{CONFIG['dag_prefix']}_{dag_name}_due", watchers=watchers)


def create_asset_schedule(*assets: Asset) -> AssetTriggeredTimetable:
    """Return a schedule on any of `assets`. All updates that arrive during a run start one more run, not one each."""
    return AssetTriggeredTimetable(AssetAny(*assets), batch_asset_events=True)


def create_immediate_schedule(dag_name: str, *other_assets: Asset) -> Any:
    """Return a schedule that starts `dag_name` as soon as it has work, or the setting `schedule` if that is set."""
    if dag_name not in CONFIG["watched_dags"]:
        return CONFIG["schedule"]
    return create_asset_schedule(create_due_asset(dag_name), *other_assets)


def create_throttled_schedule(dag_name: str, cron: str) -> Any:
    """Return a schedule that starts `dag_name` when it has work, once in each period of `cron` at most.

    If the user has set `cron`, return it unchanged.
    """
    if dag_name not in CONFIG["watched_dags"]:
        return cron
    return AssetAndTimeSchedule(timetable=CronTriggerTimetable(cron, timezone="UTC"), assets=create_due_asset(dag_name))
