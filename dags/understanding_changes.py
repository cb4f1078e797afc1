"""Update the profiles asset whenever profiles have changed, with the range of cursors and the counts of the changes."""

from typing import Any

from airflow.sdk import DAG, AssetOrTimeSchedule, CronTriggerTimetable, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from understanding_schedules import create_immediate_schedule
from understanding_tasks import CONFIG, PROCESSED_ASSET, PROFILES_ASSET, bind_workspace, get_dag_options, operations

MAX_SEARCHED_EVENTS = 25
"""An event that a user creates by hand has no cursor, so the search goes back this far for one that has."""


@task(inlets=[PROFILES_ASSET], outlets=[PROFILES_ASSET])
def announce_changes() -> None:
    """Announce the changes after the previous event's cursor. Airflow stores it with the event, so none is lost."""
    context = get_current_context()
    events = context["inlet_events"][PROFILES_ASSET].ascending(False).limit(MAX_SEARCHED_EVENTS)
    since = next((str(event.extra["cursor"]) for event in events if event.extra and "cursor" in event.extra), "0")
    summary: dict[str, Any] = dict(operations.summarize_changes(bind_workspace(), since))
    if summary["profiles"] == summary["pending"] and not summary["deletions"]:
        raise AirflowSkipException("No finished profile changed")
    context["outlet_events"][PROFILES_ASSET].extra = summary


if "changes" in CONFIG["watched_dags"]:
    schedule = create_immediate_schedule("changes", PROCESSED_ASSET)
else:
    timetable = CronTriggerTimetable(CONFIG["schedule"], timezone="UTC")
    schedule = AssetOrTimeSchedule(timetable=timetable, assets=PROCESSED_ASSET)

with DAG(
    schedule=schedule,
    is_paused_upon_creation=False,  # Teams' DAGs depend on it, and an upgrade must not stop them.
    **get_dag_options("changes", "Announces changed profiles", __doc__),
):
    announce_changes()
