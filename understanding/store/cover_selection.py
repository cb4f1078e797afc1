"""Ranks and samples an item's covers by their logged clicks and shares."""

import random
from collections.abc import Sequence
from statistics import NormalDist

from understanding.profile import Behaviour, Cover, CoverFeedback, Profile

SHARE_REWARD = 3
"""The reward of a share, where that of a click is 1."""
PRIOR_IMPRESSIONS = 30
"""The weight, in impressions, of the mean over all covers in each cover's estimate."""
MIN_SWITCH_PROBABILITY = 0.95


def get_cover_name(uri: str) -> str:
    """Return the file name in `uri`, by which events identify a cover."""
    return uri.rpartition("/")[2]


def list_covers(profile: Profile) -> list[Cover]:
    """Return the covers of a stored `profile`. One that was stored with schema 0006 has only `video.covers`."""
    return profile.covers or (profile.video.covers if profile.video else [])


def _estimate_rewards(covers: Sequence[Cover], behaviour: Behaviour | None) -> list[NormalDist]:
    """Return a normal posterior of each cover's reward per impression, with the mean over `covers` as the prior."""
    feedback_by_name = behaviour.covers if behaviour else {}
    no_feedback = CoverFeedback(exposures=0, clicks=0, shares=0)
    feedbacks = [feedback_by_name.get(get_cover_name(cover.uri), no_feedback) for cover in covers]
    # The pooled rates have Laplace smoothing.
    impression_count = sum(feedback.exposures for feedback in feedbacks) + 2
    click_rate = (sum(feedback.clicks for feedback in feedbacks) + 1) / impression_count
    share_rate = (sum(feedback.shares for feedback in feedbacks) + 1) / impression_count
    mean_reward = click_rate + SHARE_REWARD * share_rate
    # This assumes that every share follows a click.
    mean_squared_reward = click_rate + (2 * SHARE_REWARD + SHARE_REWARD**2) * share_rate
    variance = mean_squared_reward - mean_reward**2
    posteriors = []
    for feedback in feedbacks:
        total_reward = feedback.clicks + SHARE_REWARD * feedback.shares + PRIOR_IMPRESSIONS * mean_reward
        sample_size = feedback.exposures + PRIOR_IMPRESSIONS
        posteriors.append(NormalDist(total_reward / sample_size, (variance / sample_size) ** 0.5))
    return posteriors


def order_covers(covers: list[Cover], behaviour: Behaviour | None) -> list[Cover]:
    """Move the cover with the highest reward to the front, if it beats the first with MIN_SWITCH_PROBABILITY."""
    if len(covers) < 2 or covers[0].corrected or not behaviour or not behaviour.covers:
        return covers
    posteriors = _estimate_rewards(covers, behaviour)
    best_index = max(range(len(covers)), key=lambda index: posteriors[index].mean)
    if (posteriors[0] - posteriors[best_index]).cdf(0) > MIN_SWITCH_PROBABILITY:
        return [covers[best_index], *covers[:best_index], *covers[best_index + 1 :]]
    return covers


def sample_cover(covers: Sequence[Cover], behaviour: Behaviour | None, rng: random.Random) -> Cover:
    """Choose a cover by Thompson sampling. A cover that an editor chose is always returned."""
    if covers[0].corrected:
        return covers[0]
    samples = [rng.gauss(posterior.mean, posterior.stdev) for posterior in _estimate_rewards(covers, behaviour)]
    return covers[samples.index(max(samples))]
