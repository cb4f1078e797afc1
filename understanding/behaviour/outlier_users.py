"""Finds the few users whose activity is so far from everyone else's that they would decide the rates, such as bots."""

from collections.abc import Mapping

import polars as pl

from understanding.behaviour.measure_sums import USER_MEASURES
from understanding.profile import ACTIONS

MIN_USER_COUNT = 10
"""With fewer users, there is no population to compare with."""
MIN_EVENT_COUNT = 20
"""A user needs this many impressions with the action or the amount to be an outlier."""
VOLUME_QUANTILE = 0.95
MIN_VOLUME_RATIO = 10
"""An outlier by volume has this multiple of the total of the user at `VOLUME_QUANTILE`, among those who have any."""
MIN_VOLUME_RATE_RATIO = 2
"""It also has this multiple of the other users' rate, which a user who is merely very active does not."""
MIN_INDISCRIMINATE_RATE = 0.9
"""An outlier by rate takes an action on this fraction of its impressions."""
MIN_INDISCRIMINATE_RATE_RATIO = 3
"""That is also this multiple of the other users' rate."""
MAX_OUTLIER_FRACTION = 0.02
MIN_OUTLIER_LIMIT = 3
"""A pattern that more users show than both this count and `MAX_OUTLIER_FRACTION` is a segment of the audience."""


def find_outlier_users(user_sums: pl.LazyFrame) -> dict[str, list[str]]:
    """Return, for each measure that has any, the ids of the users whose values of it are not to be trusted.

    These are its outliers, and other measures' outliers who take the action nearly always. `user_sums` comes from
    `aggregate_by_user`.
    """
    user_totals = user_sums.select("user", pl.col("^.*_(count|sum|events)$").fill_null(0)).collect()
    measures = [measure for measure in USER_MEASURES if f"{measure}_count" in user_totals.columns]
    if len(user_totals) < MIN_USER_COUNT:
        return {}
    outlier_limit = max(MIN_OUTLIER_LIMIT, MAX_OUTLIER_FRACTION * len(user_totals))
    ids_by_measure = {}
    for measure in measures:
        user_ids = user_totals.filter(_build_outlier_condition(measure))["user"]
        ids_by_measure[measure] = set(user_ids) if len(user_ids) <= outlier_limit else set()
    outliers = user_totals.filter(pl.col("user").is_in(list(set().union(*ids_by_measure.values()))))
    for action in set(measures).intersection(ACTIONS):
        is_indiscriminate = pl.col(f"{action}_sum") > MIN_INDISCRIMINATE_RATE * pl.col(f"{action}_count")
        ids_by_measure[action].update(outliers.filter(is_indiscriminate)["user"])
    return {measure: sorted(user_ids) for measure, user_ids in ids_by_measure.items() if user_ids}


def mask_outlier_users(impressions: pl.DataFrame, ids_by_measure: Mapping[str, list[str]]) -> pl.DataFrame:
    """Set to null the values that `find_outlier_users` rejected, and those users' covers. Their exposures remain."""
    if not ids_by_measure:
        return impressions
    outlier_ids = sorted(set().union(*ids_by_measure.values()))
    return impressions.with_columns(
        pl.when(~pl.col("user").is_in(user_ids)).then(column).alias(column)
        for column, user_ids in (*ids_by_measure.items(), ("cover", outlier_ids))
    )


def _build_outlier_condition(measure: str) -> pl.Expr:
    total = pl.col(f"{measure}_sum")
    count = pl.col(f"{measure}_count").cast(pl.Float64)
    rate = total / count
    other_count = count.sum() - count
    other_rate = (total.sum() - total) / other_count
    usual_total = total.filter(total > 0).quantile(VOLUME_QUANTILE, "lower")
    is_outlier = (total >= MIN_VOLUME_RATIO * usual_total) & (rate >= MIN_VOLUME_RATE_RATIO * other_rate)
    if measure in ACTIONS:
        is_outlier |= (rate >= MIN_INDISCRIMINATE_RATE) & (rate >= MIN_INDISCRIMINATE_RATE_RATIO * other_rate)
    event_count = total if measure in ACTIONS else pl.col(f"{measure}_events")
    return is_outlier & (event_count >= MIN_EVENT_COUNT) & (other_count >= MIN_EVENT_COUNT)
