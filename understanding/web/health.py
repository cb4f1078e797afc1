"""Builds the context of the Health page."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from functools import partial
from typing import Any, NamedTuple, get_args

from sqlalchemy import Connection

from understanding.pipeline import PASSES
from understanding.pipeline.plan import Plan, create_plan
from understanding.profile import PublisherKind
from understanding.services import failures
from understanding.services.drift import CORRECTED_FIELDS
from understanding.store import activity, bad_rows, browsing, profiles, publishers, queue, results
from understanding.store.browsing import CategoryCount
from understanding.web.airflow_runs import get_run_path
from understanding.web.app_state import AppState
from understanding.web.drift import load_drift_report

MIX_DAY_COUNT = 14
ACTIVITY_HOUR_COUNT = 24
MAX_CLASSES = 7
MAX_FAILURES = 20
MAX_ERRORS_PER_FILE = 25
MAX_PUBLISHERS = 15
MAX_HOT_TOPICS = 6
TODAY_CACHE_TTL_S = 10
PAST_DAY_CACHE_TTL_S = 600
PROBE_REPORT_CACHE_TTL_S = 60


class StageHealth(NamedTuple):
    """One stage's backlog, and its throughput in the last `ACTIVITY_HOUR_COUNT` hours."""

    name: str
    model: str
    pending_count: int
    failed_count: int
    item_count: int
    items_per_second: float | None
    """While the stage is running."""
    hourly_counts: list[int]


class CategoryMix(NamedTuple):
    """The distribution of first-level categories in one day or one source."""

    name: str
    item_count: int
    mean_confidence: float | None
    shares: list[float]
    """The share of each of the most frequent classes, and then of all other classes together."""


def build_health_context(app_state: AppState, source: str) -> dict[str, Any]:
    """Return the variables of `health.html`. A non-empty `source` limits the daily category mix to that source."""
    plan = create_plan(app_state.workspace)
    drift_report = load_drift_report(app_state)
    with plan.workspace.begin_read() as db:
        return {
            "state_counts": Counter(profiles.count_by_state(db)),
            "backlog_count": queue.count_entries(db),
            "stages": _list_stage_health(db, plan),
            "disabled_stages": [name for name, stage in plan.stages.items() if stage.off()],
            "failures": failures.list_item_failures(db, MAX_FAILURES),
            "profiles_dag_id": plan.workspace.settings.airflow.get_dag_id("profiles"),
            "get_run_path": get_run_path,
            "video_stages": [name for name, stage in plan.stages.items() if "video" in stage.fields],
            "bad_files": bad_rows.list_bad_files(db, MAX_FAILURES, MAX_ERRORS_PER_FILE),
            "bad_row_count": bad_rows.count_bad_rows(db),
            "hot_topics": app_state.store.topics("hot")[:MAX_HOT_TOPICS],
            "rates_by_kind": {
                kind: publishers.list_rates(db, kind, MAX_PUBLISHERS) for kind in get_args(PublisherKind)
            },
            "rate_day_count": publishers.WINDOW_DAYS,
            "sources": browsing.list_sources(db),
            "selected_source": source,
            "probe_report": app_state.get_cached(
                "probe report", PROBE_REPORT_CACHE_TTL_S, app_state.store.probe_report
            ),
            "drift": drift_report,
            "corrected_fields": CORRECTED_FIELDS,
            **_build_mix_context(_load_daily_counts(app_state, db), source),
        }


def _list_stage_health(db: Connection, plan: Plan) -> list[StageHealth]:
    pending_counts = queue.count_pending_by_stage(db)
    failed_counts = results.count_by_stage_and_state(db, "failed")
    activity_rows = activity.load_recent_activity(db, ACTIVITY_HOUR_COUNT)
    current_hour = activity.get_current_hour()
    hours = range(current_hour - ACTIVITY_HOUR_COUNT + 1, current_hour + 1)
    stage_healths = []
    for stage in sorted(plan.stages.values(), key=lambda stage: PASSES.index(stage.pass_name)):
        if stage.off():
            continue
        stage_rows = [row for row in activity_rows if row.stage == stage.name]
        counts_by_hour = {hour: item_count for hour, _, item_count, _ in stage_rows}
        item_count = sum(counts_by_hour.values())
        busy_seconds = sum(row.seconds for row in stage_rows)
        stage_healths.append(
            StageHealth(
                name=stage.name,
                model=plan.stage_labels[stage.name],
                pending_count=pending_counts[stage.name],
                failed_count=failed_counts.get((stage.name, "failed"), 0),
                item_count=item_count,
                items_per_second=item_count / busy_seconds if busy_seconds else None,
                hourly_counts=[counts_by_hour.get(hour, 0) for hour in hours],
            )
        )
    return stage_healths


def _load_daily_counts(app_state: AppState, db: Connection) -> dict[str, list[CategoryCount]]:
    """Return the counts of each recent day of arrival, oldest first, by month and day."""
    timezone = app_state.workspace.settings.timezone
    today = datetime.now(timezone).date()
    counts_by_day = {}
    for days_ago in reversed(range(MIX_DAY_COUNT)):
        day = today - timedelta(days=days_ago)
        start = datetime.combine(day, time(), timezone).timestamp()
        end = datetime.combine(day + timedelta(days=1), time(), timezone).timestamp()
        ttl_s = PAST_DAY_CACHE_TTL_S if days_ago else TODAY_CACHE_TTL_S
        load_counts = partial(browsing.count_by_source_and_category, db, start, end)
        counts_by_day[f"{day:%m-%d}"] = app_state.get_cached(("mix", start), ttl_s, load_counts)
    return counts_by_day


def _build_mix_context(counts_by_day: dict[str, list[CategoryCount]], source: str) -> dict[str, Any]:
    selected_by_day = {
        day: [count for count in counts if source in ("", count.source)] for day, counts in counts_by_day.items()
    }
    class_totals = _sum_by_class([count for counts in selected_by_day.values() for count in counts])
    class_names = [name for name, _ in class_totals.most_common(MAX_CLASSES)]
    counts_by_source: dict[str, list[CategoryCount]] = {}
    for counts in counts_by_day.values():
        for count in counts:
            counts_by_source.setdefault(count.source or "", []).append(count)
    source_mixes = [_compute_mix(name, counts, class_names) for name, counts in counts_by_source.items()]
    return {
        "class_names": class_names,
        "daily_mixes": [_compute_mix(day, counts, class_names) for day, counts in selected_by_day.items()],
        "source_mixes": sorted(source_mixes, key=lambda mix: -mix.item_count),
    }


def _sum_by_class(counts: Sequence[CategoryCount]) -> Counter[str]:
    class_totals: Counter[str] = Counter()
    for count in counts:
        class_totals[count.first_level] += count.item_count
    return class_totals


def _compute_mix(name: str, counts: Sequence[CategoryCount], class_names: Sequence[str]) -> CategoryMix:
    class_totals = _sum_by_class(counts)
    item_count = class_totals.total()
    if not item_count:
        return CategoryMix(name, 0, None, [])
    shares = [class_totals[class_name] / item_count for class_name in class_names]
    predicted_count = sum(count.predicted_count for count in counts)
    mean_confidence = sum(count.confidence_sum for count in counts) / predicted_count if predicted_count else None
    return CategoryMix(name, item_count, mean_confidence, [*shares, max(0, 1 - sum(shares))])
