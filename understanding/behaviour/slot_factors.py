"""Estimates how a slot, which is a scene and a position in it, multiplies the rates of the items that it shows.

The model is Gamma-Poisson: an item's sum of a measure in a slot has the mean count × item rate × slot factor. Items
that were shown in several slots determine the factors. Where there are none, the items' predicted rates do.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection

from understanding.profile import ACTIONS, MEASURES, POSITIVE_ACTIONS, Record
from understanding.store import key_values

CORRECTED_MEASURES = (*ACTIONS, "follow_on", "watch_s")
"""A rating, an age and a gender describe the users who reacted, so they do not scale with a slot's attention."""
EXACT_POSITION_COUNT = 10
"""The positions below this have a factor each. The later ones share a factor for each power of two."""
ITEM_RATE_SHAPE = 4
"""The Gamma shape of an item's rate around its prediction, which gives a coefficient of variation of 0.5."""
PRIOR_EVENT_COUNT = 10
"""The weight of a factor's default value, in events."""
MAX_ITEMS_PER_SCENE = 5000
MAX_ITERATIONS = 200
CONVERGENCE_TOLERANCE = 1e-4
MIN_PREDICTION_RATIO = 0.05
"""A predicted rate counts as at least this fraction of the mean prediction."""
REFIT_GROWTH = 1.25
"""The factors are estimated again when a scene's impression count has grown by this ratio."""
MIN_LOG_CHANGE = 0.05
"""A scene keeps its factors unless one has changed by more than this, as a natural logarithm."""
FACTOR_DIGITS = 3
NO_POSITION = -1
_FACTORS_KEY = "slot factors"

POSITION_BUCKET = (
    pl.when(pl.col("position") < EXACT_POSITION_COUNT)
    .then("position")
    .otherwise((2 ** pl.col("position").clip(1).log(2).floor()).clip(EXACT_POSITION_COUNT).cast(pl.Int64, strict=False))
    .alias("position")
)
"""The first position of those that share a factor with an impression's `position`, or null if that is null."""
_SLOT_KEYS = (pl.col("scene").fill_null(""), pl.col("position").fill_null(NO_POSITION))


class SceneFactors(Record):
    """The factors of one scene. A measure that is absent has the factor 1."""

    exposures: int
    """The scene's impression count when the factors were estimated."""
    factors: dict[str, float] = {}
    """For each measure, the rate of an item in this scene divided by its rate in the main scene."""
    position_factors: dict[int, dict[str, float]] = {}
    """For each position bucket and measure, the rate at that position divided by the scene's mean rate."""

    def differs_from(self, other: SceneFactors) -> bool:
        """Return whether any factor differs from that of `other` by more than `MIN_LOG_CHANGE`."""
        pairs = [(self.factors, other.factors)]
        for position in {*self.position_factors, *other.position_factors}:
            pairs.append((self.position_factors.get(position, {}), other.position_factors.get(position, {})))
        return any(
            abs(math.log(first.get(measure, 1) / second.get(measure, 1))) > MIN_LOG_CHANGE
            for first, second in pairs
            for measure in {*first, *second}
        )


class SlotFactors(Record):
    """The factors of each scene, relative to the main scene, which has the most positive actions.

    The impressions with no scene have the name "". A scene or a position that is absent has the factor 1.
    """

    scenes: dict[str, SceneFactors] = {}

    def get_scene_factors(self, scene: str) -> dict[str, float]:
        """Return the factor of `scene` for each measure that has one."""
        return self.scenes[scene].factors if scene in self.scenes else {}

    def needs_refit(self, exposures_by_scene: Mapping[str, int]) -> bool:
        """Return whether a scene is new, is gone, or has an impression count that changed by `REFIT_GROWTH`."""
        return exposures_by_scene.keys() != self.scenes.keys() or any(
            not 1 / REFIT_GROWTH < count / self.scenes[scene].exposures < REFIT_GROWTH
            for scene, count in exposures_by_scene.items()
        )

    def merge(self, refitted: SlotFactors) -> tuple[SlotFactors, set[str]]:
        """Return `refitted` with the old factors of the scenes that barely changed, and the other scenes' names."""
        scenes = {}
        changed_scenes = set()
        for scene, new_factors in refitted.scenes.items():
            old_factors = self.scenes.get(scene) or SceneFactors(exposures=0)
            if new_factors.differs_from(old_factors):
                changed_scenes.add(scene)
                scenes[scene] = new_factors
            else:
                scenes[scene] = old_factors.model_copy(update={"exposures": new_factors.exposures})
        return SlotFactors(scenes=scenes), changed_scenes


def load_slot_factors(db: Connection) -> SlotFactors:
    """Return the factors that the stored rates were corrected with."""
    return SlotFactors.model_validate(key_values.get_value(db, _FACTORS_KEY) or {})


def save_slot_factors(db: Connection, factors: SlotFactors) -> None:
    """Store `factors` for `load_slot_factors`."""
    key_values.set_value(db, _FACTORS_KEY, factors.model_dump(mode="json"))


class _SlotIndices(NamedTuple):
    """Maps the rows of the statistics to items and slots, and the slots to scenes."""

    items: np.ndarray
    slots: np.ndarray
    slot_scenes: np.ndarray
    main_scene: int


def estimate_slot_factors(
    statistics: pl.DataFrame,
    predictions: pl.DataFrame | None = None,
    exposures_by_scene: Mapping[str, int] | None = None,
) -> SlotFactors:
    """Estimate the factors from `statistics`, which has one row for each `item`, `scene` and `position` bucket.

    Its other columns are `exposures`, `MEASURE_count`, `MEASURE_sum` and `MEASURE_squares`. `predictions` has `item`
    and a column for each predicted measure. Pass `exposures_by_scene` if `statistics` has only a sample of the items.
    """
    statistics = statistics.with_columns(*_SLOT_KEYS)
    scene_totals = statistics.group_by("scene").agg(
        pl.col("exposures").sum(),
        action_count=pl.sum_horizontal(f"{action}_sum" for action in POSITIVE_ACTIONS).sum(),
    )
    sampled_exposures = dict(scene_totals.select("scene", "exposures").iter_rows())
    total_exposures = {**sampled_exposures, **(exposures_by_scene or {})}
    scenes = {scene: SceneFactors(exposures=count) for scene, count in sorted(total_exposures.items())}
    if statistics.select("scene", "position").n_unique() < 2:
        return SlotFactors(scenes=scenes)

    rows = _sample_items(statistics)
    slots = rows.select("scene", "position").unique().sort("scene", "position").with_row_index("slot_index")
    rows = rows.join(slots, ["scene", "position"], maintain_order="left")
    item_rows = rows.select(pl.col("item").unique().sort())
    if predictions is not None:
        item_rows = item_rows.join(predictions, "item", "left", maintain_order="left")
    scene_names = sorted(sampled_exposures)
    scene_totals = scene_totals.with_columns(
        pl.col("action_count") * pl.col("scene").replace_strict(total_exposures) / pl.col("exposures")
    )
    indices = _SlotIndices(
        items=_to_dense_indices(rows["item"]),
        slots=rows["slot_index"].to_numpy().astype(np.int64),
        slot_scenes=_to_dense_indices(slots["scene"]),
        main_scene=scene_names.index(scene_totals.sort("action_count", "exposures", "scene")["scene"][-1]),
    )

    # A rare action has too few events of its own, so its factors default to those of clicks.
    action_defaults = (np.ones(len(scene_names)), np.ones(len(slots)))
    amount_defaults = action_defaults
    for measure in CORRECTED_MEASURES:
        counts, sums, squares = rows.select(f"{measure}_count", f"{measure}_sum", f"{measure}_squares").to_numpy().T
        if sums.sum() <= 0:
            continue
        event_counts = sums * sums.sum() / squares.sum()  # the unit in which the variance equals the mean
        scene_factors, position_factors = _fit_factors(
            indices,
            counts,
            event_counts,
            _get_relative_predictions(item_rows, measure),
            *(action_defaults if measure in ACTIONS else amount_defaults),
        )
        if measure == "click":
            action_defaults = (scene_factors, position_factors)
        for scene, factor in zip(scene_names, scene_factors, strict=True):
            if (rounded_factor := _round_factor(factor)) != 1:
                scenes[scene].factors[measure] = rounded_factor
        for (_, scene, position), factor in zip(slots.iter_rows(), position_factors, strict=True):
            if (rounded_factor := _round_factor(factor)) != 1:
                scenes[scene].position_factors.setdefault(position, {})[measure] = rounded_factor
    return SlotFactors(scenes=scenes)


def _round_factor(factor: float) -> float:
    return float(f"{factor:.{FACTOR_DIGITS}g}")


def _to_dense_indices(values: pl.Series) -> np.ndarray:
    """Return the index of each of `values` among the sorted distinct values."""
    return values.rank("dense").to_numpy().astype(np.int64) - 1


def _sample_items(statistics: pl.DataFrame) -> pl.DataFrame:
    """Return all rows of up to `MAX_ITEMS_PER_SCENE` items of each scene, which are selected by the id's hash."""
    is_sampled = pl.col("item").hash().rank("dense").over("scene") <= MAX_ITEMS_PER_SCENE
    sampled_items = statistics.filter(is_sampled).select("item")
    return statistics.join(sampled_items, "item", "semi").sort("item", "scene", "position")


def _get_relative_predictions(item_rows: pl.DataFrame, measure: str) -> np.ndarray:
    """Return each item's prediction of `measure` divided by the mean prediction, or 1 if it has none."""
    if measure not in item_rows.columns:
        return np.ones(len(item_rows))
    prediction = pl.col(measure).clip(0)
    ratios = (prediction / prediction.mean()).fill_nan(None).fill_null(1).clip(MIN_PREDICTION_RATIO)
    return item_rows.select(ratios).to_series().to_numpy()


def _fit_factors(
    indices: _SlotIndices,
    counts: np.ndarray,
    event_counts: np.ndarray,
    relative_predictions: np.ndarray,
    default_scene_factors: np.ndarray,
    default_position_factors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the factors [scenes] and the position factors [slots] of one measure, by expectation maximisation."""
    items, slots, slot_scenes, main_scene = indices
    item_events = np.bincount(items, event_counts)
    slot_events = np.bincount(slots, event_counts)
    scene_events = np.bincount(slot_scenes, slot_events)
    slot_counts = np.bincount(slots, counts) + 1  # keeps the mean of a scene with no value of the measure defined
    item_rates = relative_predictions * event_counts.sum() / (counts @ relative_predictions[items])
    scene_factors = default_scene_factors
    position_factors = default_position_factors
    for _ in range(MAX_ITERATIONS):
        previous_factors = scene_factors[slot_scenes] * position_factors
        expected_events = np.bincount(slots, counts * item_rates[items])
        position_factors = (slot_events + PRIOR_EVENT_COUNT) / (
            expected_events * scene_factors[slot_scenes] + PRIOR_EVENT_COUNT / default_position_factors
        )
        scene_means = np.bincount(slot_scenes, slot_counts * position_factors) / np.bincount(slot_scenes, slot_counts)
        position_factors /= scene_means[slot_scenes]
        scene_factors = (scene_events + PRIOR_EVENT_COUNT) / (
            np.bincount(slot_scenes, expected_events * position_factors) + PRIOR_EVENT_COUNT / default_scene_factors
        )
        prior_rates = relative_predictions * np.mean(item_rates / relative_predictions) * scene_factors[main_scene]
        scene_factors /= scene_factors[main_scene]
        slot_factors = scene_factors[slot_scenes] * position_factors
        effective_counts = np.bincount(items, counts * slot_factors[slots])
        item_rates = (ITEM_RATE_SHAPE + item_events) / (ITEM_RATE_SHAPE / prior_rates + effective_counts)
        if np.abs(np.log(slot_factors / previous_factors)).max() < CONVERGENCE_TOLERANCE:
            break
    return scene_factors, position_factors


def add_effective_counts(statistics: pl.DataFrame, factors: SlotFactors, *, within_scene: bool = False) -> pl.DataFrame:
    """Add `MEASURE_weight` to `statistics`: the number of impressions in the main scene that a row's are equivalent to.

    With `within_scene`, it is the number of impressions at the mean position of the row's own scene. The weights of an
    item's rows add up. `clip_effective_count` makes their sum valid as the denominator of a rate.
    """
    scene, position = _SLOT_KEYS
    slot_name = pl.format("{} {}", position, scene)
    weights = []
    for measure in MEASURES:
        weight = pl.col(f"{measure}_count").cast(pl.Float64)
        factors_by_scene = {
            name: scene_factors.factors[measure]
            for name, scene_factors in factors.scenes.items()
            if measure in scene_factors.factors
        }
        factors_by_slot = {
            f"{bucket} {name}": position_factors[measure]
            for name, scene_factors in factors.scenes.items()
            for bucket, position_factors in scene_factors.position_factors.items()
            if measure in position_factors
        }
        if factors_by_scene and not within_scene:
            weight *= scene.replace_strict(factors_by_scene, default=1, return_dtype=pl.Float64)
        if factors_by_slot:
            weight *= slot_name.replace_strict(factors_by_slot, default=1, return_dtype=pl.Float64)
        weights.append(weight.alias(f"{measure}_weight"))
    return statistics.with_columns(weights)


def clip_effective_count(measure: str) -> pl.Expr:
    """Return an item's `MEASURE_weight`, raised so that its variance is not negative and a rate is at most 1."""
    min_weight = (pl.col(f"{measure}_sum") ** 2 / pl.col(f"{measure}_squares")).fill_nan(0)
    return pl.max_horizontal(f"{measure}_weight", min_weight.clip(upper_bound=f"{measure}_count"))
