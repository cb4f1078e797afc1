"""Estimates an item's rates in one scene."""

from understanding.behaviour.slot_factors import SlotFactors
from understanding.profile import ACTIONS, Behaviour, ProbeScores, estimate_measures


def estimate_in_scene(
    behaviour: Behaviour | None, probe: ProbeScores | None, scene: str | None, slot_factors: SlotFactors
) -> dict[str, float]:
    """Return the estimate of each measure in `scene`, or in the main scene if that is None.

    It is the item's overall estimate times the scene's factor, moved towards the rate that the item had in the scene.
    """
    estimates = estimate_measures(behaviour, probe)
    if scene is None:
        return estimates
    for measure, factor in slot_factors.get_scene_factors(scene).items():
        if measure in estimates:
            estimates[measure] *= factor
            if measure in ACTIONS:
                estimates[measure] = min(estimates[measure], 1)
    if not behaviour or scene not in behaviour.scenes:
        return estimates
    scene_engagement = behaviour.scenes[scene]
    scene_share = scene_engagement.exposures / behaviour.exposures
    for measure, scene_rate in scene_engagement.rates.items():
        # The overall estimate already gives the scene's impressions this weight, which must not count twice.
        counted_weight = behaviour.rates[measure].confidence * scene_share
        if scene_rate.confidence > counted_weight:
            added_weight = (scene_rate.confidence - counted_weight) / (1 - counted_weight)
            estimates[measure] += added_weight * (scene_rate.observed - estimates[measure])
    return estimates
