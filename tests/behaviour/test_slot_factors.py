"""The estimation of the factors of scenes and positions, on simulated counts."""

import numpy as np
import polars as pl
import pytest

from understanding.behaviour.slot_factors import (
    POSITION_BUCKET,
    SceneFactors,
    SlotFactors,
    add_effective_counts,
    clip_effective_count,
    estimate_slot_factors,
)
from understanding.profile import MEASURES

ITEM_COUNT = 400


def build_statistics(rows):
    """Return the statistics of (item, scene, position, impression count, click count) rows."""
    schema = {"item": pl.String, "scene": pl.String, "position": pl.Int64, "exposures": pl.Int64, "clicks": pl.Float64}
    frame = pl.DataFrame(rows, schema, orient="row")
    empty_columns = {f"{measure}_{name}": 0 for measure in MEASURES for name in ("count", "sum", "squares")}
    return frame.with_columns(**empty_columns).with_columns(
        click_count="exposures", click_sum="clicks", click_squares="clicks"
    )


def simulate_slot(rng, rates, item_indices, factor, scene, position=None):
    return [(f"{index}", scene, position, 200, rng.binomial(200, rates[index] * factor)) for index in item_indices]


def draw_rates(rng):
    return np.sort(rng.gamma(4, 0.025, ITEM_COUNT))


@pytest.mark.parametrize("seed", range(3))
def test_scene_factor_is_recovered_although_the_scene_shows_only_the_best_items(seed):
    rng = np.random.default_rng(seed)
    rates = draw_rates(rng)
    rows = simulate_slot(rng, rates, range(ITEM_COUNT), 1, "feed")
    rows += simulate_slot(rng, rates, range(300, ITEM_COUNT), 0.4, "probe")
    factors = estimate_slot_factors(build_statistics(rows))
    assert factors.get_scene_factors("feed") == {}
    assert factors.get_scene_factors("probe")["click"] == pytest.approx(0.4, abs=0.06)


def test_predictions_determine_the_factor_of_a_scene_that_shares_no_item():
    rng = np.random.default_rng(0)
    rates = draw_rates(rng)
    rows = simulate_slot(rng, rates, range(300), 1, "feed")
    rows += simulate_slot(rng, rates, range(300, ITEM_COUNT), 0.4, "probe")
    predictions = pl.DataFrame({"item": [f"{index}" for index in range(ITEM_COUNT)], "click": rates})
    factors = estimate_slot_factors(build_statistics(rows), predictions)
    assert factors.get_scene_factors("probe")["click"] == pytest.approx(0.4, abs=0.03)


def test_position_factors_make_the_rates_of_equal_items_equal():
    rng = np.random.default_rng(0)
    rates = draw_rates(rng)
    rows = simulate_slot(rng, rates, range(ITEM_COUNT), 1.5, None, 0)
    rows += simulate_slot(rng, rates, range(ITEM_COUNT), 0.5, None, 5)
    factors = estimate_slot_factors(build_statistics(rows))
    statistics = add_effective_counts(build_statistics([("a", None, 0, 100, 15), ("b", None, 5, 100, 5)]), factors)
    adjusted_rates = statistics["click_sum"] / statistics["click_weight"]
    assert adjusted_rates.to_list() == pytest.approx([0.1, 0.1], rel=0.05)


def test_adjusted_rate_of_an_action_is_at_most_1():
    factors = SlotFactors(scenes={"probe": SceneFactors(exposures=1, factors={"click": 0.4})})
    statistics = add_effective_counts(
        build_statistics([("a", "probe", None, 10, 8), ("b", "probe", 1, 10, 0)]), factors
    )
    assert statistics.select(clip_effective_count("click")).to_series().to_list() == [8, 4]


def test_merge_replaces_only_the_factors_that_changed():
    def build_factors(exposures, **factor_by_scene):
        scenes = {
            name: SceneFactors(exposures=exposures, factors={"click": factor})
            for name, factor in factor_by_scene.items()
        }
        return SlotFactors(scenes=scenes)

    merged, changed_scenes = build_factors(100, probe=0.4, push=2).merge(build_factors(200, probe=0.41, push=3))
    assert merged == build_factors(200, probe=0.4, push=3)
    assert changed_scenes == {"push"}
    assert not merged.needs_refit({"probe": 210, "push": 200})
    assert merged.needs_refit({"probe": 260, "push": 200})
    assert merged.needs_refit({"probe": 200, "push": 200, "search": 1})


def test_later_positions_share_buckets():
    positions = pl.DataFrame({"position": [None, 0, 9, 10, 15, 16, 31, 32]})
    assert positions.select(POSITION_BUCKET).to_series().to_list() == [None, 0, 9, 10, 10, 16, 16, 32]
