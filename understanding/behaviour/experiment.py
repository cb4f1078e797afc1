"""A/B tests: assigns users to the arms a and b, and compares the rates of the impressions that each arm served.

A served list is recognised by its request id, which starts with a hash of the experiment's name and with the arm.
Serving therefore writes nothing.
"""

import logging
import math
import uuid
from datetime import tzinfo
from typing import NamedTuple

import polars as pl
from sqlalchemy import Connection

from content_models.keys import hash_name
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.rankers import get_ranking_task
from understanding.behaviour.rules import to_timestamp
from understanding.errors import UserError
from understanding.pipeline.filters import validate_pool_name
from understanding.profile import ACTIONS, AMOUNTS
from understanding.results import ArmName, Assignment
from understanding.serving_settings import ExperimentSettings
from understanding.settings import Settings
from understanding.store import models
from understanding.store.models import ModelVersion

log = logging.getLogger(__name__)

MIN_SAMPLE_RATIO_P = 0.001
"""A lower p-value is reported as a sample ratio mismatch (Fabijan et al., 2019)."""
Z_SCORE_95 = 1.96
"""The half-width of a 95% confidence interval, in standard errors."""
HASH_RANGE = 2**64
COMPARED_MEASURES = (*ACTIONS, *AMOUNTS)


class ArmComparison(NamedTuple):
    """One measure in both arms. The field names are the keys of `experiment --json`."""

    measure: str
    users_a: int
    """The number of users in arm a for whom the measure was logged."""
    users_b: int
    a: float
    """The measure's mean per impression in arm a."""
    b: float
    difference: float
    """b - a."""
    low: float
    """The lower bound of the 95% confidence interval of `difference`."""
    high: float


class ExperimentReport(NamedTuple):
    """The comparison of both arms."""

    comparisons: list[ArmComparison]
    sample_ratio_p: float
    """The probability of a split of users at least this far from `share`, if both arms are logged alike."""
    has_request_ids: bool
    """False if no event has a request id of the experiment, and all events of each arm's users were counted."""


def load_arm_versions(db: Connection, settings: Settings, arm_name: ArmName) -> dict[str, ModelVersion]:
    """Return the model versions that the arm `arm_name` names, by task. Raise UserError if one does not exist."""
    experiment = settings.experiment
    if not experiment:
        return {}
    setting_name = f"experiment.{arm_name}.models"
    number_by_task = experiment.arms[arm_name].version_by_task
    if experiment.versions:
        setting_name = "experiment.versions"
        number_by_arm = dict(zip(experiment.arms, experiment.versions, strict=True))
        number_by_task = {get_ranking_task(settings): number_by_arm[arm_name]}
    try:
        return {task: models.get_version(db, settings, task, number) for task, number in number_by_task.items()}
    except UserError as error:
        raise UserError(f"Setting {setting_name}: {error}") from None


def validate_experiment(db: Connection, settings: Settings) -> None:
    """Raise UserError if an arm of `settings.experiment` names a model version or a pool that does not exist."""
    for arm_name, arm in settings.experiment.arms.items() if settings.experiment else ():
        load_arm_versions(db, settings, arm_name)
        if arm.pool is not None:
            try:
                validate_pool_name(arm.pool, settings)
            except UserError as error:
                raise UserError(f"Setting experiment.{arm_name}.pool: {error}") from None


def assign_arm(experiment: ExperimentSettings, user_id: str) -> ArmName:
    """Return the user's arm, "a" or "b", from a hash of `experiment.name` and `user_id`.

    Raising `experiment.share` only moves users from a to b.
    """
    user_hash = hash_name(experiment.name, user_id) % HASH_RANGE
    return "b" if user_hash < experiment.share * HASH_RANGE else "a"


def create_request_id() -> str:
    """Return a new request id that belongs to no experiment."""
    return uuid.uuid4().hex


def create_assignment(experiment: ExperimentSettings, user_id: str) -> Assignment:
    """Return the user's arm, with a new request id of that arm."""
    arm_name = assign_arm(experiment, user_id)
    return Assignment(
        experiment=experiment.name,
        arm=arm_name,
        external=experiment.arms[arm_name].external,
        request_id=f"{_get_request_prefix(experiment)}{arm_name}-{create_request_id()}",
    )


def _get_request_prefix(experiment: ExperimentSettings) -> str:
    return f"x{hash_name('experiment', experiment.name) % 2**32:08x}-"


def _assign_arms(experiment: ExperimentSettings, user_ids: pl.Series) -> pl.Series:
    """Return the arm of each of `user_ids`."""
    distinct_ids = user_ids.unique().to_list()
    arms = [assign_arm(experiment, user_id) for user_id in distinct_ids]
    return user_ids.replace_strict(distinct_ids, arms, return_dtype=pl.String)


def _select_since_start(experiment: ExperimentSettings, timezone: tzinfo) -> pl.Expr:
    return pl.col("time") >= to_timestamp(experiment.start, timezone)


def select_served_arm(settings: Settings) -> pl.Expr:
    """Return the arm of `settings.experiment` that served each impression, or null if neither did."""
    experiment = settings.experiment
    if not experiment:
        return pl.lit(None, pl.String)
    arm = pl.col("request_id").str.extract(f"^{_get_request_prefix(experiment)}([ab])-")
    return pl.when(_select_since_start(experiment, settings.timezone)).then(arm)


def compare_arms(settings: Settings) -> ExperimentReport:
    """Compare the arms of `settings.experiment` on each measure that has been logged since its start."""
    experiment = settings.experiment
    if not experiment:
        raise UserError("No experiment is set; add an [experiment] table to settings.toml")
    values = pl.col(COMPARED_MEASURES).cast(pl.Float64)
    user_totals = (
        EventArchive(settings)
        .scan_impressions()
        .filter(_select_since_start(experiment, settings.timezone), ~pl.col("is_shared"))
        .group_by("user", arm=select_served_arm(settings))
        .agg(values.sum(), values.count().name.suffix("_count"))
        .collect()
    )
    has_request_ids = user_totals["arm"].is_not_null().any()
    if has_request_ids:
        user_totals = user_totals.drop_nulls("arm")
    else:
        user_totals = user_totals.with_columns(arm=_assign_arms(experiment, user_totals["user"]))
    comparisons = [
        comparison for measure in COMPARED_MEASURES if (comparison := _compare_measure(user_totals, measure))
    ]
    if not comparisons:
        user_counts = [f"{user_totals['arm'].eq(arm_name).sum():,} in {arm_name}" for arm_name in experiment.arms]
        raise UserError(
            "The comparison needs events from two users in each arm since experiment.start "
            f"({experiment.start.isoformat()}); there are {' and '.join(user_counts)}"
        )
    report = ExperimentReport(comparisons, _test_sample_ratio(experiment, user_totals["user"]), has_request_ids)
    _warn_of_bias(experiment, report)
    return report


def _test_sample_ratio(experiment: ExperimentSettings, user_ids: pl.Series) -> float:
    """Return the two-sided p-value of the users' split, by the normal approximation of the binomial distribution.

    Each user counts once, in the current arm, so a user whom a higher `share` has moved is no mismatch.
    """
    arms = _assign_arms(experiment, user_ids.unique())
    expected_count = experiment.share * len(arms)
    z_score = (int(arms.eq("b").sum()) - expected_count) / math.sqrt(expected_count * (1 - experiment.share))
    return math.erfc(abs(z_score) / math.sqrt(2))


def _warn_of_bias(experiment: ExperimentSettings, report: ExperimentReport) -> None:
    if not report.has_request_ids:
        log.warning(
            "No event has a request_id of the experiment %r, so all events of its users are counted, including those "
            "that no arm served. Log each recommendation's request_id",
            experiment.name,
        )
    if report.sample_ratio_p < MIN_SAMPLE_RATIO_P:
        log.warning(
            "Sample ratio mismatch (p = %.2g): the users with events are not split by experiment.share = %g. One arm "
            "probably loses requests or events, so the comparison is biased",
            report.sample_ratio_p,
            experiment.share,
        )


def _compare_measure(user_totals: pl.DataFrame, measure: str) -> ArmComparison | None:
    """Compare the arms on `measure`. Return None if an arm has fewer than two users, or if every value is zero.

    One user's impressions are not independent, so the variance is that of a ratio of per-user sums, by the delta
    method (Deng et al., 2018).
    """
    value_sum = pl.col(measure)
    value_count = pl.col(f"{measure}_count")
    rate = value_sum.sum() / value_count.sum()
    variance = (value_sum - rate * value_count).var() * pl.len() / value_count.sum().cast(pl.Float64) ** 2
    arm_statistics = (
        user_totals.filter(value_count > 0)
        .group_by("arm")
        .agg(user_count=pl.len(), rate=rate, variance=variance)
        .sort("arm")
    )
    has_enough_users = len(arm_statistics) == 2 and arm_statistics["user_count"].gt(1).all()
    if not has_enough_users or not user_totals[measure].ne(0).any():
        return None
    user_count_a, user_count_b = arm_statistics["user_count"]
    rate_a, rate_b = arm_statistics["rate"]
    difference = rate_b - rate_a
    margin = Z_SCORE_95 * float(arm_statistics["variance"].sum()) ** 0.5
    return ArmComparison(
        measure=measure,
        users_a=user_count_a,
        users_b=user_count_b,
        a=rate_a,
        b=rate_b,
        difference=difference,
        low=difference - margin,
        high=difference + margin,
    )
