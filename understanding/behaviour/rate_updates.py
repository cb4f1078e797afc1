"""Saves the rates of the items whose sums have changed.

The priors and the slot factors are stored, and are replaced only when a refit moves them materially. Events on a few
items therefore change only those items' profiles.
"""

import logging
import math
from collections.abc import Collection, Mapping

import polars as pl
from sqlalchemy import Connection

from understanding.behaviour.archive import EventArchive
from understanding.behaviour.first_predictions import load_prediction_frame
from understanding.behaviour.measure_sums import SumTable, open_item_sums
from understanding.behaviour.rates import (
    ALL_SCENES,
    DEFAULT_PRIOR_STRENGTH,
    ITEMS_PER_BATCH,
    Prior,
    RateModel,
    build_behaviours,
    fit_priors,
    fit_slot_factors,
    sum_by_scope,
)
from understanding.behaviour.slot_factors import MAX_ITEMS_PER_SCENE, load_slot_factors, save_slot_factors
from understanding.profile import ACTIONS, MEASURES, Record
from understanding.store import engagement, key_values
from understanding.store.filters import Filter
from understanding.store.schema import profiles
from understanding.store.sql import select_by_keys, split_into_chunks
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

REFIT_ITEM_FRACTION = 0.25
"""The priors are refitted when the item updates since their last fit add up to this fraction of the items."""
REPLACE_ITEM_FRACTION = 0.5
"""An update of this fraction of the items adopts every refitted value, since most profiles change anyway."""
MAX_MEAN_DRIFT = 0.02
MAX_STRENGTH_DRIFT = 0.2
"""Otherwise, a prior is kept while its mean and its strength are within these fractions of the refitted ones."""
MAX_FITTED_ITEMS = 50_000
"""The priors of a scope with more items are fitted on a sample of about this size."""
ITEMS_PER_READ = 20_000

_STATE_KEY = "rate model"
_SAMPLE_FRACTION = pl.col("item").hash() / 2.0**64
"""A pseudorandom number from 0 to 1 for each item."""

type SceneTotals = dict[str, dict[str, float]]
"""The sum of each column over the items, by scene. The impressions with no scene have the name ""."""


class _RateState(Record):
    model: RateModel = RateModel()
    totals: SceneTotals = {}
    item_count: int = 0
    """The number of items at the last fit."""
    update_count: int = 0
    """The number of item updates since."""


def load_rate_model(db: Connection) -> RateModel:
    """Return the slot factors and the priors of the stored rates."""
    return _load_state(db).model


def _load_state(db: Connection) -> _RateState:
    state = _RateState.model_validate(key_values.get_value(db, _STATE_KEY) or {})
    state.model.factors = load_slot_factors(db)
    return state


def _save_state(db: Connection, state: _RateState) -> None:
    key_values.set_value(db, _STATE_KEY, state.model_dump(mode="json", exclude={"model": {"factors"}}))
    save_slot_factors(db, state.model.factors)


def update_rates(workspace: Workspace, archive: EventArchive, changes: pl.DataFrame | None) -> int:
    """Save the rates that `changes` to the stored item sums affect, or all if it is None. Return the changed count."""
    item_sums = open_item_sums(archive)
    with workspace.begin_read() as db:
        state = _load_state(db)
    if changes is None:
        item_ids = _list_item_ids(item_sums)
        state.totals = _add_totals({}, item_sums.scan_sums())
        state.item_count = min(state.item_count, len(item_ids))  # A refit is due even if most items were removed.
    else:
        item_ids = set(changes["item"].unique())
        state.totals = _add_totals(state.totals, changes.lazy())
    state.update_count += len(item_ids)
    replaces_all = changes is not None and len(item_ids) >= REPLACE_ITEM_FRACTION * state.item_count
    changed_scopes = _refit_model(workspace, item_sums, state, replaces_all=replaces_all)
    if changed_scopes and changes is not None:
        item_ids |= _list_item_ids(item_sums, changed_scopes)
    with workspace.begin_write() as db:
        _save_state(db, state)
    changed_count = _save_rates(workspace, item_sums, state.model, item_ids)
    if changes is None:
        with workspace.begin_write() as db:
            changed_count += engagement.delete_rates(db, engagement.list_rated_ids(db) - item_ids)
    return changed_count


def _list_item_ids(item_sums: SumTable, scopes: Collection[str] = (ALL_SCENES,)) -> set[str]:
    sums = item_sums.scan_sums()
    if ALL_SCENES not in scopes:
        sums = sums.filter(pl.col("scene").is_in(list(scopes)))
    return set(sums.select(pl.col("item").unique()).collect()["item"])


def _add_totals(totals: SceneTotals, sums: pl.LazyFrame) -> SceneTotals:
    """Return `totals` plus `sums`, without the scenes that have no impressions."""
    scene_sums = sums.group_by(pl.col("scene").fill_null("")).agg(pl.col("exposures", "^.*_(count|sum)$").sum())
    new_totals = {scene: dict(values) for scene, values in totals.items()}
    for row in scene_sums.collect().iter_rows(named=True):
        values = new_totals.setdefault(row.pop("scene"), {})
        for column, value in row.items():
            values[column] = values.get(column, 0) + value
    return {scene: values for scene, values in new_totals.items() if values["exposures"]}


def _compute_mean_rates(totals: SceneTotals) -> dict[str, dict[str, float]]:
    """Return the mean of each measure that has data, by scope. An action must have occurred."""
    means_by_scope: dict[str, dict[str, float]] = {}
    for scope in {ALL_SCENES, *totals}:
        scene_totals = list(totals.values()) if scope == ALL_SCENES else [totals[scope]]
        means_by_scope[scope] = {}
        for measure in MEASURES:
            value_count = sum(values.get(f"{measure}_count", 0) for values in scene_totals)
            value_sum = sum(values.get(f"{measure}_sum", 0) for values in scene_totals)
            if value_count and (value_sum or measure not in ACTIONS):
                means_by_scope[scope][measure] = value_sum / value_count
    return means_by_scope


def _refit_model(workspace: Workspace, item_sums: SumTable, state: _RateState, *, replaces_all: bool) -> set[str]:
    """Refit those parts of `state.model` that are due, and return the scopes whose items need new rates."""
    model = state.model
    exposures_by_scene = {scene: int(values["exposures"]) for scene, values in state.totals.items()}
    means_by_scope = _compute_mean_rates(state.totals)
    are_priors_due = state.update_count >= REFIT_ITEM_FRACTION * state.item_count
    are_factors_due = are_priors_due or model.factors.needs_refit(exposures_by_scene)
    has_same_measures = means_by_scope.keys() == model.priors.keys() and all(
        means.keys() == model.priors[scope].keys() for scope, means in means_by_scope.items()
    )
    if has_same_measures and not are_factors_due:
        return set()

    item_counts = _count_items(item_sums)
    state.item_count = item_counts[ALL_SCENES]
    changed_scopes: set[str] = set()
    if are_factors_due:
        sample = _sample_items(item_sums, item_counts, MAX_ITEMS_PER_SCENE)
        with workspace.begin_read() as db:
            factors = fit_slot_factors(sample, load_prediction_frame(db, sample["item"].unique()), exposures_by_scene)
        model.factors, changed_scopes = model.factors.merge(factors)
        if replaces_all:
            model.factors = factors
    if are_priors_due:
        state.update_count = 0
    sample = _sample_items(item_sums, item_counts, MAX_FITTED_ITEMS)
    old_priors = model.priors
    model.priors = {}
    for scope, means in means_by_scope.items():
        scope_sample = sample.filter(MAX_FITTED_ITEMS / max(item_counts[scope], 1) >= _SAMPLE_FRACTION)
        priors = {measure: Prior(mean, DEFAULT_PRIOR_STRENGTH) for measure, mean in means.items()}
        priors |= fit_priors(sum_by_scope(scope_sample, model.factors, scope))
        for measure, old_prior in old_priors.get(scope, {}).items():
            if (
                measure in priors
                and not replaces_all
                and not (are_priors_due and _has_drifted(old_prior, priors[measure]))
            ):
                priors[measure] = old_prior
        model.priors[scope] = priors
    changed_scopes |= {scope for scope, priors in model.priors.items() if priors != old_priors.get(scope)}
    return {ALL_SCENES} if replaces_all else changed_scopes


def _has_drifted(old_prior: Prior, new_prior: Prior) -> bool:
    is_same_mean = math.isclose(old_prior.mean, new_prior.mean, rel_tol=MAX_MEAN_DRIFT)
    return not is_same_mean or not math.isclose(old_prior.strength, new_prior.strength, rel_tol=MAX_STRENGTH_DRIFT)


def _count_items(item_sums: SumTable) -> dict[str, int]:
    """Return the number of items in each scope."""
    pairs = item_sums.scan_sums().select("scene", "item").unique().collect()
    return dict(pairs.drop_nulls().group_by("scene").len().iter_rows()) | {ALL_SCENES: pairs["item"].n_unique()}


def _sample_items(item_sums: SumTable, item_counts: Mapping[str, int], max_count: int) -> pl.DataFrame:
    """Return all rows of about `max_count` items of each scope."""
    fractions = {scope: max_count / max(item_count, 1) for scope, item_count in item_counts.items()}
    scene_fraction = pl.col("scene").fill_null(ALL_SCENES).replace_strict(fractions, return_dtype=pl.Float64)
    sampled_ids = item_sums.scan_sums().filter(scene_fraction >= _SAMPLE_FRACTION).select(pl.col("item").unique())
    return item_sums.read_sums(sampled_ids.collect()["item"])


def _save_rates(workspace: Workspace, item_sums: SumTable, model: RateModel, item_ids: Collection[str]) -> int:
    """Save the rates of `item_ids`, delete those of the items with no impressions, and return the changed count."""
    changed_count = 0
    unknown_ids: list[str] = []
    for read_ids in split_into_chunks(sorted(item_ids), ITEMS_PER_READ):
        sums = item_sums.read_sums(pl.Series(read_ids))
        for batch_ids in split_into_chunks(read_ids, ITEMS_PER_BATCH):
            behaviours_by_id = build_behaviours(sums.filter(pl.col("item").is_in(batch_ids)), model)
            with workspace.begin_write() as db:
                changed_count += engagement.save_rates(db, behaviours_by_id, workspace.settings.action_weights)
                changed_count += engagement.delete_rates(db, set(batch_ids) - behaviours_by_id.keys())
                stored_rows = select_by_keys(db, Filter().select_ids(), profiles.c.item_id, behaviours_by_id)
                unknown_ids += sorted(behaviours_by_id.keys() - {item_id for (item_id,) in stored_rows})
    if len(unknown_ids) > len(item_ids) / 2:
        log.warning(
            "%s of the %s items in the new events, such as %r, are not in the store. A source's ids are SOURCE:ID",
            f"{len(unknown_ids):,}",
            f"{len(item_ids):,}",
            unknown_ids[0],
        )
    return changed_count
