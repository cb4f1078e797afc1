"""Computes each item's rates, overall and by scene, with empirical Bayes shrinkage towards the mean rate."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from understanding.behaviour.measure_sums import (
    ITEM_GROUP,
    SUM_DECIMALS,
    add_sums,
    aggregate_by_item,
    aggregate_by_user,
    fill_missing_sums,
)
from understanding.behaviour.outlier_users import find_outlier_users, mask_outlier_users
from understanding.behaviour.slot_factors import (
    SlotFactors,
    add_effective_counts,
    clip_effective_count,
    estimate_slot_factors,
)
from understanding.profile import ACTIONS, MEASURES, Behaviour, Record

DEFAULT_PRIOR_STRENGTH = 20
"""The prior's weight, in impressions, when there is too little data to estimate it."""
MAX_PRIOR_STRENGTH = 5000
ITEMS_PER_BATCH = 2000
ALL_SCENES = ""
"""The scope of the overall rates. Any other scope is the name of a scene."""

_SUM_COLUMNS = pl.col("exposures", "^.*_(count|sum|squares|weight)$")


class Prior(NamedTuple):
    """The rate of an item with no impressions, and its weight in impressions."""

    mean: float
    strength: float


class RateModel(Record):
    """What an item's rates depend on, besides its own impressions."""

    factors: SlotFactors = SlotFactors()
    priors: dict[str, dict[str, Prior]] = {}
    """By scope and measure. A measure with no prior has no rate."""


def estimate_prior(counts: np.ndarray, sums: np.ndarray, squared_sums: np.ndarray) -> Prior:
    """Return the prior's mean and its strength in impressions, by the method of moments.

    For each item, `counts` has the number of values, `sums` their sum, and `squared_sums` the sum of their squares.
    The strength is the variance within items divided by the variance between items.
    """
    total_count = counts.sum()
    item_count = len(counts)
    item_means = sums / counts
    strength = float(DEFAULT_PRIOR_STRENGTH)
    if item_count > 2 and total_count > item_count:
        within_variance = (squared_sums - sums**2 / counts).sum() / (total_count - item_count)
        between_sum_of_squares = (counts * (item_means - sums.sum() / total_count) ** 2).sum()
        excess_sum_of_squares = between_sum_of_squares - (item_count - 1) * within_variance
        between_variance = excess_sum_of_squares / (total_count - (counts**2).sum() / total_count)
        if between_variance > 0:
            strength = float(np.clip(within_variance / between_variance, 1, MAX_PRIOR_STRENGTH))
        else:
            strength = MAX_PRIOR_STRENGTH
    return Prior(float(np.average(item_means, weights=counts / (counts + strength))), strength)


def compute_item_sums(impressions: pl.LazyFrame) -> pl.DataFrame:
    """Return `aggregate_by_item` of `impressions`, without the values of their outlier users."""
    rows = impressions.drop("device", "request_id", strict=False).collect()
    return aggregate_by_item(mask_outlier_users(rows, find_outlier_users(aggregate_by_user(rows).lazy())))


def sum_by_scope(item_sums: pl.DataFrame, factors: SlotFactors, scope: str) -> pl.DataFrame:
    """Return one row for each item in `scope`, sorted by id. `MEASURE_weight` is its count, corrected for the slots."""
    if scope != ALL_SCENES:
        item_sums = item_sums.filter(scene=scope)
    sums = add_effective_counts(fill_missing_sums(item_sums), factors, within_scene=scope != ALL_SCENES)
    sums = sums.group_by("item").agg(_SUM_COLUMNS.sum(), pl.col("first_shown").min()).sort("item")
    sums = sums.with_columns(pl.col("^.*_(sum|squares|weight)$").round(SUM_DECIMALS))
    return sums.with_columns(clip_effective_count(measure) for measure in MEASURES)


def fit_slot_factors(
    item_sums: pl.DataFrame,
    predictions: pl.DataFrame | None = None,
    exposures_by_scene: Mapping[str, int] | None = None,
) -> SlotFactors:
    """Call `estimate_slot_factors` with `item_sums`, added up over the covers."""
    slot_sums = add_sums([item_sums.drop("cover")], ITEM_GROUP[:-1])
    return estimate_slot_factors(fill_missing_sums(slot_sums), predictions, exposures_by_scene)


def fit_priors(scope_sums: pl.DataFrame) -> dict[str, Prior]:
    """Return the prior of each measure that has data in a result of `sum_by_scope`. An action must have occurred."""
    priors = {}
    for measure in MEASURES:
        observed_sums = scope_sums.filter(pl.col(f"{measure}_count") > 0)
        columns = (f"{measure}_weight", f"{measure}_sum", f"{measure}_squares")
        counts, sums, squared_sums = observed_sums.select(columns).to_numpy().T
        if len(counts) and (measure not in ACTIONS or sums.any()):
            priors[measure] = estimate_prior(counts, sums, squared_sums)
    return priors


def fit_rate_model(item_sums: pl.DataFrame, predictions: pl.DataFrame | None = None) -> RateModel:
    """Fit the slot factors and all priors on `item_sums`. `estimate_slot_factors` describes `predictions`."""
    factors = fit_slot_factors(item_sums, predictions)
    scopes = {ALL_SCENES, *item_sums["scene"].drop_nulls().unique()}
    priors = {scope: fit_priors(sum_by_scope(item_sums, factors, scope)) for scope in scopes}
    return RateModel(factors=factors, priors=priors)


def compute_posteriors(scope_sums: pl.DataFrame, priors: Mapping[str, Prior]) -> pl.DataFrame:
    """Return `item`, `exposures`, `first_shown`, and a column of `Rate` structs for each measure in `priors`.

    `scope_sums` comes from `sum_by_scope`. A rate is null for an item with no value of the measure.
    """
    rate_columns = {}
    for measure in MEASURES:
        prior = priors.get(measure)
        if prior is None:
            continue
        value_count = pl.col(f"{measure}_count")
        value_sum = pl.col(f"{measure}_sum")
        weight = pl.col(f"{measure}_weight")
        raw_rate = (value_sum / value_count).round_sig_figs(4)
        adjusted_rate = (value_sum / weight).round_sig_figs(4)
        rate = pl.struct(
            value=((value_sum + prior.strength * prior.mean) / (weight + prior.strength)).round_sig_figs(4),
            raw=raw_rate,
            confidence=(weight / (weight + prior.strength)).round(3),
            adjusted=pl.when(adjusted_rate != raw_rate).then(adjusted_rate),
        )
        rate_columns[measure] = pl.when(value_count > 0).then(rate)
    return scope_sums.select("item", "exposures", "first_shown", **rate_columns)


def compute_item_posteriors(impressions: pl.LazyFrame, factors: SlotFactors) -> pl.DataFrame:
    """Return `compute_posteriors` of the overall rates, corrected by `factors`, with priors fitted on `impressions`."""
    scope_sums = sum_by_scope(compute_item_sums(impressions), factors, ALL_SCENES)
    return compute_posteriors(scope_sums, fit_priors(scope_sums))


def _iter_rate_documents(item_sums: pl.DataFrame, model: RateModel, scope: str) -> Iterator[tuple[str, dict]]:
    """Yield the id of each item in `scope`, with a dict of its `exposures` and its non-null `rates`."""
    posteriors = compute_posteriors(sum_by_scope(item_sums, model.factors, scope), model.priors[scope])
    for row in posteriors.drop("first_shown").iter_rows(named=True):
        item_id = row.pop("item")
        impression_count = row.pop("exposures")
        rates = {measure: rate for measure, rate in row.items() if rate}
        yield item_id, {"exposures": impression_count, "rates": rates}


def build_behaviours(item_sums: pl.DataFrame, model: RateModel) -> dict[str, Behaviour]:
    """Return the `Behaviour` of each item by its id, from all of its rows of `aggregate_by_item`."""
    if item_sums.is_empty():
        return {}
    documents_by_id: dict[str, dict] = {
        item_id: document | {"scenes": {}, "covers": {}}
        for item_id, document in _iter_rate_documents(item_sums, model, ALL_SCENES)
    }
    for scene in sorted(filter(None, item_sums["scene"].unique())):
        for item_id, scene_document in _iter_rate_documents(item_sums, model, scene):
            documents_by_id[item_id]["scenes"][scene] = scene_document
    cover_sums = fill_missing_sums(item_sums.drop_nulls("cover")).group_by("item", "cover")
    cover_counts = cover_sums.agg(pl.col("exposures").sum(), clicks=pl.sum("click_sum"), shares=pl.sum("share_sum"))
    for row in cover_counts.sort("item", "cover").iter_rows(named=True):
        item_id = row.pop("item")
        cover_name = row.pop("cover")
        documents_by_id[item_id]["covers"][cover_name] = row
    return {item_id: Behaviour.model_validate(document) for item_id, document in documents_by_id.items()}


def compute_behaviours(impressions: pl.LazyFrame, model: RateModel | None = None) -> Iterator[dict[str, Behaviour]]:
    """Yield the `Behaviour` of each item of `impressions`, by item id, in batches of `ITEMS_PER_BATCH`.

    Without `model`, one is fitted on `impressions`.
    """
    item_sums = compute_item_sums(impressions).sort("item")
    model = model or fit_rate_model(item_sums)
    for batch_sums in item_sums.with_columns(batch=pl.col("item").rle_id() // ITEMS_PER_BATCH).partition_by("batch"):
        yield build_behaviours(batch_sums, model)
