"""Builds the context of the Review page."""

from datetime import datetime, time
from typing import Any, NamedTuple

from understanding.profile import Correction, Profile
from understanding.services.editing import review
from understanding.services.editing.class_choices import load_alternative_classes
from understanding.store import actions, browsing, corrections, items, profiles, review_claims
from understanding.taxonomy.class_names import build_validated_filter
from understanding.taxonomy.classes import TaxonomyClass
from understanding.taxonomy.label_schema import LabelSchema
from understanding.web.app_state import AppState
from understanding.web.browse import MAX_COUNT
from understanding.web.item import build_correction_target

CLAIM_COUNT = 10
"""The number of items that an open page holds, so that the next one is shown with no request."""


class ReviewCard(NamedTuple):
    """One item to review."""

    profile: Profile
    correction_target: dict[str, object]
    video_key: str | None
    alternative_classes: list[TaxonomyClass]
    lost_corrections: list[Correction]


def build_review_context(
    app_state: AppState, label_schema: LabelSchema, arguments: dict[str, Any], editor_name: str | None
) -> dict[str, Any]:
    """Return the variables of `review.html`, after claiming its items for `editor_name`. None claims nothing."""
    workspace = app_state.workspace
    item_filter = build_validated_filter(arguments, workspace)
    item_ids = review.claim_review_items(workspace, item_filter, editor_name, CLAIM_COUNT) if editor_name else []
    timezone = workspace.settings.timezone
    midnight = datetime.combine(datetime.now(timezone), time(), timezone)
    # One transaction, so that `last_correction` is that of the profile on the card.
    with workspace.begin_read() as db:
        if not editor_name:
            item_ids = review.build_review_queue(db, item_filter, CLAIM_COUNT)
        profiles_by_id = profiles.load_profiles(db, item_ids, workspace)
        items_by_id = items.load_items(db, item_ids)
        last_correction_ids = corrections.get_last_correction_ids(db, item_ids)
        alternatives_by_id = load_alternative_classes(db, label_schema, profiles_by_id.values())
        unreviewed_ids = browsing.get_certainties(db, item_filter, item_ids)
        claims = review_claims.load_claims(db, editor_name or "")
        skipped_count = len(browsing.get_certainties(db, item_filter, claims.skipped_ids))
        others_count = len(browsing.get_certainties(db, item_filter, claims.others_ids - claims.skipped_ids))
        left_count = browsing.count_unreviewed(db, item_filter, MAX_COUNT + skipped_count) - skipped_count
        done_count = actions.count_single_corrections(db, editor_name or "", midnight.timestamp())
    cards = []
    for item_id in item_ids:
        if (profile := profiles_by_id.get(item_id)) and item_id in unreviewed_ids:
            item = items_by_id[item_id]
            target = build_correction_target(profile, last_correction_ids)
            lost_corrections = [
                correction for correction in item.corrections if correction.id in profile.lost_corrections
            ]
            cards.append(ReviewCard(profile, target, item.video, alternatives_by_id[item_id], lost_corrections))
    return {
        "cards": cards,
        "done_count": done_count,
        "left_count": left_count,
        "is_count_capped": left_count == MAX_COUNT,
        "skipped_count": skipped_count,
        "others_count": others_count,
    }
