"""Stores an editor's decision to quarantine or allow items."""

from collections.abc import Sequence

from understanding.profile import Correction, ModerationStatus
from understanding.services.editing.bulk import add_duplicates, correct_items
from understanding.store import corrections
from understanding.store.workspace import Workspace


def moderate_items(
    workspace: Workspace,
    item_ids: Sequence[str],
    status: ModerationStatus,
    editor_name: str,
    reason: str | None = None,
    *,
    include_duplicates: bool = False,
) -> list[Correction]:
    """Give `item_ids` the `status` in one action, and return its corrections."""
    if not item_ids:
        return []
    if include_duplicates:
        with workspace.begin_read() as db:
            item_ids = add_duplicates(db, item_ids)
    decision = {"status": status, "reasons": [reason] if reason else []}
    action = correct_items(workspace, item_ids, {"moderation": decision}, editor_name)
    with workspace.begin_read() as db:
        return corrections.list_active_corrections_of_action(db, action.id)
