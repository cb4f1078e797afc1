"""Orders the items that may be probed, for both the probing queue and the probing slots of recommendations."""

import time

import numpy as np

from content_models.durations import SECONDS_PER_HOUR
from understanding.settings import Settings

EXPLORATION_FRACTION = 0.2
"""The fraction of a budget that goes to random items, so that a wrong estimate can be corrected."""
MIN_SCORE = 1e-9
"""Stands in for a score that is not positive, whose logarithm is undefined."""


def compute_ages(dates: np.ndarray) -> np.ndarray:
    """Return how many seconds older than the newest item each item is, from its date in Unix seconds."""
    dates = np.minimum(dates, time.time())
    return np.asarray(dates.max(initial=0) - dates)


def compute_log_decay(ages_s: np.ndarray, settings: Settings) -> np.ndarray:
    """Return log(1 / (1 + (age / probe_half_life_hours)²)). It is slow among old items, so their estimates decide."""
    return np.asarray(-np.log1p((ages_s / SECONDS_PER_HOUR / settings.probe_half_life_hours) ** 2))


def compute_log_freshness(dates: np.ndarray, exposures: np.ndarray, settings: Settings) -> np.ndarray:
    """Return the logarithm of each item's freshness: its decay with age, times 1 + 1 / √(1 + exposures)."""
    return np.asarray(np.log1p((1 + exposures) ** -0.5) + compute_log_decay(compute_ages(dates), settings))


def sample_order(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return all indices in the order of a weighted draw without replacement, by the Gumbel-max trick."""
    return np.argsort(-(log_weights + rng.gumbel(size=len(log_weights))))


def sort_by_priority(scores: np.ndarray, log_freshness: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Sort the indices `order` by descending score × freshness. A score of NaN counts as the mean of the others.

    If all scores are NaN, no item has a priority, and the result is empty.
    """
    has_score = ~np.isnan(scores)
    if not has_score.any():
        return order[:0]
    scores = np.where(has_score, scores, scores[has_score].mean())
    log_priorities = np.log(np.maximum(scores, MIN_SCORE)) + log_freshness
    return order[np.argsort(-log_priorities[order], kind="stable")]
