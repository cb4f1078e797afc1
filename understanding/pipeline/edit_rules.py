"""The rules by which one edit changes one item. They give the same result for dated edits in any order."""

from collections.abc import Sequence, Set
from datetime import UTC, datetime
from typing import Literal

from understanding.item import MEDIA_FIELDS, Edit, Item
from understanding.store.items import Tombstone

EditOutcome = Literal["new", "edited", "unchanged", "deleted", "taken down", "empty", "comment"]
"""`taken down` is a row for an item that was deleted earlier. `empty` is one that would leave the item no content."""

CONTENT_FIELDS = (*MEDIA_FIELDS, *"title body tags category author published_at expires_at comments extra".split())


def list_changed_fields(old_item: Item, new_item: Item) -> list[str]:
    """Return the names of the content fields that differ."""
    return [name for name in CONTENT_FIELDS if getattr(old_item, name) != getattr(new_item, name)]


def build_tombstone(edit: Edit, item: Item | None, now: datetime) -> Tombstone:
    """Return a tombstone that is no older than the item's rows, so that replaying them does not bring it back."""
    deleted_at = max([edit.updated_at or now, *(item.stamps.values() if item else ())])
    return Tombstone(deleted_at.timestamp(), "feed")


def is_blocked_by_tombstone(edit: Edit, tombstone: Tombstone, now: datetime) -> bool:
    """Return whether the item stays deleted.

    A deletion by command is final. Any other is undone by a newer row, and an expiry also by a later `expires_at`.
    """
    if tombstone.deleted_by == "command":
        return True
    if edit.updated_at:
        return edit.updated_at.timestamp() <= tombstone.deleted_at
    postpones_expiry = (edit.values.get("expires_at") or now) > now
    return not (tombstone.deleted_by == "expiry" and postpones_expiry)


def resolve_edit(
    edit: Edit,
    old_item: Item | None,
    tombstone: Tombstone | None,
    now: datetime,
    arrival_times: Set[datetime],
    joined_comments: Sequence[str] = (),
) -> tuple[EditOutcome, Item | None]:
    """Return the outcome of `edit`, and the item to store, if there is one.

    A stamp in `arrival_times` stands for a future time, and so does not prove that a deletion is out of date.
    `joined_comments` are the item's comments that came as rows of their own.
    """
    if tombstone and is_blocked_by_tombstone(edit, tombstone, now):
        return "taken down", None
    item = _replace_joined_comments(old_item or _create_empty_item(edit, tombstone, now), ())
    if edit.updated_at and item.withdrawn_at and edit.updated_at <= item.withdrawn_at:
        return "unchanged", None
    if not edit.deleted:
        new_item = _merge_values(item, edit)
    elif edit.updated_at and any(stamp > edit.updated_at for stamp in set(item.stamps.values()) - arrival_times):
        new_item = _clear_older_fields(item, edit.updated_at)
    else:
        return "deleted", None
    if not (new_item.title or new_item.body or new_item.video or new_item.cover or new_item.image_keys):
        return "deleted" if edit.deleted else "empty", None
    new_item = _replace_joined_comments(new_item, joined_comments)
    if old_item and not list_changed_fields(old_item, new_item):
        return "unchanged", new_item
    updated_at = max(new_item.stamps.values()) if edit.updated_at else now
    revision_fields = {"revision": item.revision + 1, "updated_at": updated_at, "file": edit.file or item.file}
    return "edited" if old_item else "new", new_item.model_copy(update=revision_fields)


def _replace_joined_comments(item: Item, joined_comments: Sequence[str]) -> Item:
    """Return `item` with `joined_comments` after the comments that its own rows gave."""
    if not (joined_comments or item.joined_comment_count):
        return item
    own_comments = item.comments[: len(item.comments) - item.joined_comment_count]
    comments = [*own_comments, *joined_comments]
    return item.model_copy(update={"comments": comments, "joined_comment_count": len(joined_comments)})


def _create_empty_item(edit: Edit, tombstone: Tombstone | None, now: datetime) -> Item:
    withdrawn_at = None
    if tombstone and tombstone.deleted_by == "feed":
        withdrawn_at = datetime.fromtimestamp(tombstone.deleted_at, UTC)
    return Item(id=edit.id, source=edit.source, updated_at=now, arrived_at=now, withdrawn_at=withdrawn_at)


def _merge_values(item: Item, edit: Edit) -> Item:
    """Return `item` with those values of `edit` that are no older than the stamp of their field or extra column."""

    def is_current(stamp_name: str) -> bool:
        return not edit.updated_at or edit.updated_at >= item.stamps.get(stamp_name, edit.updated_at)

    values = {name: value for name, value in edit.values.items() if name != "extra" and is_current(name)}
    # Subtitles belong to one video, so they are dropped with the video that is replaced or outdated.
    if edit.values.get("video", item.video) != item.video:
        if not is_current("video"):
            values.pop("subtitles", None)
        elif item.video and item.subtitles and is_current("subtitles") and not edit.keeps_subtitles:
            values.setdefault("subtitles", None)
    extra = {name: value for name, value in edit.values.get("extra", {}).items() if is_current(f"extra.{name}")}
    stamps = dict(item.stamps)
    if edit.updated_at:
        stamps |= dict.fromkeys([*values, *(f"extra.{name}" for name in extra)], edit.updated_at)
    # The body's pictures have the body's stamp.
    stamps.pop("body_images", None)
    if not is_current("body"):
        values.pop("body_images", None)
    elif "body" in values and item.body_images:
        values.setdefault("body_images", [])
    validators = {name: (edit if name in values else item).fetched.get(name) for name in MEDIA_FIELDS}
    fetched = {name: validator for name, validator in validators.items() if validator}
    return item.model_copy(update={**values, "extra": item.extra | extra, "stamps": stamps, "fetched": fetched})


def _clear_older_fields(item: Item, withdrawn_at: datetime) -> Item:
    """Apply a deletion that arrived after a newer row: clear only the fields that are no newer than `withdrawn_at`."""
    stamps = {name: stamp for name, stamp in item.stamps.items() if stamp > withdrawn_at}
    older_names = item.stamps.keys() - stamps.keys()
    if "body" in older_names:
        older_names.add("body_images")
    extra = {name: value for name, value in item.extra.items() if f"extra.{name}" not in older_names}
    defaults = {
        name: Item.model_fields[name].get_default(call_default_factory=True)
        for name in CONTENT_FIELDS
        if name in older_names
    }
    fetched = {name: validator for name, validator in item.fetched.items() if name not in older_names}
    return item.model_copy(
        update=defaults | {"extra": extra, "stamps": stamps, "fetched": fetched, "withdrawn_at": withdrawn_at}
    )
