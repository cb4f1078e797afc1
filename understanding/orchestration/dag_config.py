"""The configuration that the DAG files are built from, as JSON values so that it can come from another interpreter."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, get_args

from understanding.errors import InvalidSettingsError
from understanding.pipeline import PASSES
from understanding.services.events import BEHAVIOUR_STEPS
from understanding.services.knowledge import KNOWLEDGE_STEPS
from understanding.services.steps import Step
from understanding.settings import AirflowSettings, Settings, TaskKind, load_settings

SCHEDULE_KEYS_BY_DAG = {
    "ingest": "schedule",
    "profiles": "schedule",
    "publish": "schedule",
    "changes": "schedule",
    "behaviour": "behaviour_schedule",
    "knowledge": "knowledge_schedule",
    "retraining": "retraining_schedule",
}
"""The DAGs that start when they have work, unless the user has set the cron expression with that key."""
_HOURS_BY_PARTITION = {"day": 24, "hour": 1}


class SourceSchedule(TypedDict):
    """The cron expression of a source's DAG, and the time zone that it is in."""

    schedule: str
    timezone: str
    partition_hours: int | None
    """The length of a partition, if the source's path or query is a template."""


class StepConfig(TypedDict):
    """A `Step` without its function."""

    task_id: str
    upstream_task_ids: list[str]
    is_training: bool


class DagConfig(TypedDict):
    """Which DAGs exist, when they run, and which tasks they have. A key named after a setting has its value."""

    dag_prefix: str
    task_options: dict[str, dict[str, Any]]
    """The operator arguments of each kind of task."""
    task_timeout_hours: float
    shards: int
    connections: dict[str, str]
    watcher: str
    watched_dags: list[str]
    schedule: str
    behaviour_schedule: str
    knowledge_schedule: str
    retraining_schedule: str
    prune_schedule: str | None
    approve_retrained: bool
    has_redis: bool
    checks_backlog: bool
    generates_labels: bool
    source_schedules: dict[str, SourceSchedule]
    """For each source that has a dedicated DAG."""
    pass_names: list[str]
    behaviour_steps: list[StepConfig]
    knowledge_steps: list[StepConfig]


def load_dag_config(home: str) -> DagConfig:
    """Return the configuration for the workspace at `home`, without opening the store or importing a heavy library."""
    settings = _load_usable_settings(home)
    source_schedules = {
        name: SourceSchedule(
            schedule=source.schedule or settings.schedule,
            timezone=str(source.timezone or settings.timezone),
            partition_hours=_HOURS_BY_PARTITION[source.partition] if source.is_partitioned else None,
        )
        for name, source in settings.sources.items()
        if source.has_dedicated_dag
    }
    return DagConfig(
        dag_prefix=settings.airflow.dag_prefix,
        task_options=_collect_task_options(settings.airflow),
        task_timeout_hours=settings.airflow.task_timeout_hours,
        shards=settings.shards,
        connections=settings.airflow.connections,
        watcher=settings.airflow.watcher,
        watched_dags=list_watched_dags(settings),
        schedule=settings.schedule,
        behaviour_schedule=settings.behaviour_schedule,
        knowledge_schedule=settings.knowledge_schedule,
        retraining_schedule=settings.retraining_schedule,
        prune_schedule=settings.prune_schedule,
        approve_retrained=settings.approve_retrained,
        checks_backlog=bool(settings.max_backlog_hours),
        has_redis=_has_redis(settings),
        generates_labels=bool(settings.language_model and settings.language_model.scheduled_tasks),
        source_schedules=source_schedules,
        pass_names=list(PASSES),
        behaviour_steps=_describe_steps(BEHAVIOUR_STEPS),
        knowledge_steps=_describe_steps(KNOWLEDGE_STEPS),
    )


def list_watched_dags(settings: Settings) -> list[str]:
    """Return the names of the DAGs that the watcher starts."""
    return [
        dag_name
        for dag_name, schedule_key in SCHEDULE_KEYS_BY_DAG.items()
        if schedule_key not in settings.model_fields_set and (dag_name != "publish" or _has_redis(settings))
    ]


def _has_redis(settings: Settings) -> bool:
    return bool(settings.redis_url) or "redis_url" in settings.airflow.connections


def _load_usable_settings(home: str) -> Settings:
    """Ignore invalid settings. The DAGs must still exist to apply takedowns, and their tasks report the error."""
    try:
        return load_settings(home)
    except InvalidSettingsError:
        from understanding.store.partial_settings import load_partial_settings

        return load_partial_settings(home)


def _collect_task_options(settings: AirflowSettings) -> dict[str, dict[str, Any]]:
    tables_by_argument: dict[str, Mapping[TaskKind, Any]] = {
        "queue": settings.queues,
        "pool": settings.pools,
        "executor_config": settings.executor_config,
    }
    return {
        kind: {argument: table[kind] for argument, table in tables_by_argument.items() if table.get(kind)}
        for kind in get_args(TaskKind)
    }


def _describe_steps(steps: Sequence[Step]) -> list[StepConfig]:
    return [
        StepConfig(task_id=step.task_id, upstream_task_ids=list(step.upstream_task_ids), is_training=step.is_training)
        for step in steps
    ]
