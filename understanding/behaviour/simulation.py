"""Simulates user events for the demo, the tests and the benchmarks. They are no evidence about real users."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from content_models.durations import SECONDS_PER_DAY

SIMULATED_SCENE = "simulated"
CLICK_BIAS = -1.2
"""The logit of a click by a neutral user on an average item."""
POST_CLICK_BIASES = {"like": -1.2, "share": -2.2, "read_comment": -1.0, "click_avatar": -2.4}
"""The same for each action that can only follow a click."""
PREFERENCE_WEIGHT = 1.2
"""The weight of a user's individual preference for a topic; the demographic preference has the weight 1."""
POST_CLICK_AFFINITY_WEIGHT = 0.5
"""The weight of the user's affinity for the topic in the logit of an action that follows a click."""
TOPIC_APPEAL_STD = 0.6
ITEM_APPEAL_STD = 0.2
DEMOGRAPHIC_EFFECT_STD = 0.6
AGE_RANGE = (16, 70)
"""Ages are uniform in this half-open range."""
AGE_MEAN = 43
AGE_STD = 16
WATCH_TIME_SHAPE = 3
WATCH_TIME_SCALE_S = 5
"""With `WATCH_TIME_SHAPE`, the parameters of the gamma distribution of `watch_s` after a click."""


class SimulatedItem(NamedTuple):
    """An item that simulated users are shown."""

    id: str
    topic: str
    first_day: int = 0
    """The index of the first day on which the item is shown."""


def simulate_events(
    items: Sequence[SimulatedItem],
    user_count: int,
    day_count: int,
    impressions_per_day: int,
    start_time: float,
    *,
    drift: float = 0,
    seed: int = 0,
) -> pl.DataFrame:
    """Return `day_count` days of events from the Unix time `start_time`, with the headers of an event file.

    Each user is shown `impressions_per_day` random items a day. The logit of an action adds the user's affinity for
    the item's topic to the item's appeal, which depends mostly on its topic. The affinity has a part that age and
    gender determine, and an individual part. `drift` is the fraction of the individual variance redrawn each day.
    """
    rng = np.random.default_rng(seed)
    topics, topic_indices = np.unique([item.topic for item in items], return_inverse=True)
    topic_appeal = rng.normal(0, TOPIC_APPEAL_STD, (len(topics), 2))
    item_appeal = topic_appeal[topic_indices] + rng.normal(0, ITEM_APPEAL_STD, (len(items), 2))
    click_appeal, post_click_appeal = item_appeal.T

    ages = rng.integers(*AGE_RANGE, user_count)
    is_female = rng.random(user_count) < 0.5
    demographics = np.stack([(ages - AGE_MEAN) / AGE_STD, 2 * is_female - 1], axis=1)
    demographic_preferences = demographics @ rng.normal(0, DEMOGRAPHIC_EFFECT_STD, (2, len(topics)))
    preferences = rng.normal(size=demographic_preferences.shape)

    item_ids = pl.Series([item.id for item in items])
    user_ids = pl.Series([f"{SIMULATED_SCENE}-{number}" for number in range(1, user_count + 1)])
    first_days = np.array([item.first_day for item in items])
    user_indices = np.arange(user_count).repeat(impressions_per_day)
    impression_count = len(user_indices)

    day_frames = []
    for day in range(day_count):
        preferences = (1 - drift) ** 0.5 * preferences + drift**0.5 * rng.normal(size=preferences.shape)
        item_indices = rng.choice(np.flatnonzero(first_days <= day), impression_count)
        topic_affinities = PREFERENCE_WEIGHT * preferences + demographic_preferences
        affinities = topic_affinities[user_indices, topic_indices[item_indices]]
        is_clicked = _sample_bernoulli(rng, affinities + click_appeal[item_indices] + CLICK_BIAS)
        post_click_logits = POST_CLICK_AFFINITY_WEIGHT * affinities + post_click_appeal[item_indices]
        post_click_actions = {
            action: is_clicked & _sample_bernoulli(rng, post_click_logits + bias)
            for action, bias in POST_CLICK_BIASES.items()
        }
        times = int(start_time) + day * SECONDS_PER_DAY + rng.integers(0, SECONDS_PER_DAY, impression_count)
        watch_times = rng.gamma(WATCH_TIME_SHAPE, WATCH_TIME_SCALE_S, impression_count)
        follow_on_counts = rng.poisson(np.exp(click_appeal[item_indices]))
        columns = {
            "user_id": user_ids[user_indices],
            "item_id": item_ids[item_indices],
            "time": times,
            "scene": SIMULATED_SCENE,
            "click": is_clicked,
            **post_click_actions,
            "watch_s": np.where(is_clicked, watch_times, 0).round(1),
            "follow_on": np.where(is_clicked, follow_on_counts, 0),
            "age": ages[user_indices],
            "gender": np.where(is_female[user_indices], "female", "male"),
        }
        day_frames.append(pl.DataFrame(columns))
    return pl.concat(day_frames).cast({pl.Boolean: pl.Int8}).sort("time", maintain_order=True)


def _sample_bernoulli(rng: np.random.Generator, logits: np.ndarray) -> np.ndarray:
    """Return booleans that are true with the probabilities sigmoid(`logits`)."""
    return rng.logistic(size=len(logits)) < logits
