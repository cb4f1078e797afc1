"""Builds the pools that the settings declare. A pool holds the top items by one estimate, within bounds on others."""

from collections.abc import Mapping

from content_models.durations import SECONDS_PER_DAY
from understanding.behaviour.estimates import estimate_in_scene
from understanding.behaviour.slot_factors import SlotFactors, load_slot_factors
from understanding.errors import UserError
from understanding.pipeline.filters import build_filter
from understanding.profile import AMOUNTS, POSITIVE_ACTIONS
from understanding.serving_settings import PoolSettings
from understanding.settings import Settings
from understanding.store import engagement, pools
from understanding.store.change_reader import iter_changed_ids
from understanding.store.engagement import ItemEngagement
from understanding.store.pools import PoolCandidate
from understanding.store.workspace import Workspace
from understanding.taxonomy.class_names import validate_pool_category

POOLS_LOCK_NAME = "pools"


def build_pools(workspace: Workspace) -> dict[str, int]:
    """Update the members of all pools from the items that have changed, and return each pool's size by its name.

    A pool whose category does not exist is left empty, and raises UserError after the others have been saved.
    """
    valid_names = []
    errors = []
    for name in workspace.settings.pools:
        try:
            validate_pool_category(workspace, name)
        except UserError as error:
            errors.append(str(error))
        else:
            valid_names.append(name)
    workspace.record_due_transitions()
    with workspace.acquire_lock(POOLS_LOCK_NAME):
        with workspace.begin_write() as db:
            pools.retain_pools(db, valid_names)
            slot_factors = load_slot_factors(db)
        sizes_by_name = {name: _update_pool(workspace, name, slot_factors) for name in valid_names}
    if errors:
        raise UserError("\n".join(errors))
    return sizes_by_name


def _update_pool(workspace: Workspace, name: str, slot_factors: SlotFactors) -> int:
    """Update the pool's candidates and then its members, and return the member count."""
    settings = workspace.settings
    pool = settings.pools[name]
    item_filter = build_filter(kind=pool.kind, source=pool.source, category=pool.category, tag=pool.tag)
    scene_factors = slot_factors.get_scene_factors(pool.scene) if pool.scene else {}
    inputs = [pool.model_dump(exclude={"size"}), settings.get_pool_target(name), settings.action_weights, scene_factors]
    for item_ids in iter_changed_ids(workspace, pools.get_cursor_key(name), repr(inputs)):
        with workspace.begin_write() as db:
            id_query = engagement.select_recommendable_ids(item_filter, correlated=True)
            engagements = engagement.load_engagements(db, id_query, item_ids)
            candidates = [_build_candidate(item, settings, name, slot_factors) for item in engagements]
            pools.replace_candidates(db, name, item_ids, [candidate for candidate in candidates if candidate])
    with workspace.begin_write() as db:
        return pools.update_members(db, name, pool.size)


def _build_candidate(
    item: ItemEngagement, settings: Settings, name: str, slot_factors: SlotFactors
) -> PoolCandidate | None:
    """Return the entry of `item` in the pool `name`, or None if it is outside that pool's bounds.

    The score is the estimate of the pool's target. If that measures approval, dislikes and reports lower it.
    """
    pool = settings.pools[name]
    target = settings.get_pool_target(name)
    if item.exposures < pool.min_exposures:
        return None
    estimates = estimate_in_scene(item.behaviour, item.probe, pool.scene, slot_factors)
    if target not in estimates or not _is_within_bounds(estimates, pool):
        return None
    score = estimates[target]
    if target in (*POSITIVE_ACTIONS, *AMOUNTS) and score > 0:
        score *= engagement.compute_negative_feedback_factor(estimates, settings.action_weights)
    target_rate = item.behaviour.rates.get(target) if item.behaviour else None
    return PoolCandidate(
        item_id=item.id,
        score=score,
        exposures=item.exposures,
        confidence=target_rate.confidence if target_rate else 0,
        expires_at=item.dated_at + pool.max_age_days * SECONDS_PER_DAY if pool.max_age_days else None,
    )


def _is_within_bounds(estimates: Mapping[str, float], pool: PoolSettings) -> bool:
    """Return whether `estimates` has every measure that `pool` has a bound for, each within its bounds."""
    return (
        estimates.keys() >= {*pool.min, *pool.max}
        and all(estimates[measure] >= lower_bound for measure, lower_bound in pool.min.items())
        and all(estimates[measure] <= upper_bound for measure, upper_bound in pool.max.items())
    )
