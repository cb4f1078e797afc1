"""The duplicates component: copies of a video, and reposts of an article."""

from collections.abc import Collection, Iterator
from pathlib import Path

from sqlalchemy import Connection

from understanding.pipeline.component import Component, DisplayRow
from understanding.profile import Profile
from understanding.store import duplicate_groups


class VideoSignatureComponent(Component):
    """Has no field. It computes, in the video pass, the signature by which videos are compared."""

    stage = "understanding.components.duplicates.video_signature:Film"


class PictureSignaturesComponent(Component):
    """Has no field. It computes, in the video pass, the signatures by which the pictures of posts are compared."""

    stage = "understanding.components.duplicates.picture_signature:PictureSignatures"


class DuplicatesComponent(Component):
    """Groups the duplicates, and names each group's best item in `duplicate_of` and its earliest in `original_id`."""

    stage = "understanding.components.duplicates.stage:Duplicates"
    field = "duplicate_of"
    correction = "understanding.components.duplicates.correction:parse_corrections"
    template = Path(__file__).with_name("panel.html")
    template_region = "main"

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        yield "duplicate of", profile.duplicate_of or ""
        yield "original", "this item" if profile.original_id == profile.id else profile.original_id or ""

    def remove_relations(self, db: Connection, item_ids: Collection[str]) -> None:
        if canonical_ids := duplicate_groups.remove_items(db, item_ids):
            from understanding.components.duplicates.comparison import StoredItemComparer

            duplicate_groups.split_groups(db, canonical_ids, StoredItemComparer(db))
