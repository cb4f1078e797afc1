"""Builds the entries of the Log page."""

from typing import NamedTuple

from sqlalchemy import Connection

from understanding.profile import Correction
from understanding.results import EditorAction
from understanding.store import actions, corrections, profiles, visibility
from understanding.store.workspace import Workspace

PAGE_SIZE = 50
MAX_LISTED_ITEMS = 3


class LogEntry(NamedTuple):
    """An action, with its first items."""

    action: EditorAction
    titles_by_id: dict[str, str | None]
    """A hidden item has no title."""
    corrections: list[Correction]
    """Those of the first visible item."""


def list_log_entries(workspace: Workspace, editor_name: str, before: int | None) -> list[LogEntry]:
    """Return a page of the actions with ids below `before`. A non-empty `editor_name` limits them to one editor."""
    with workspace.begin_read() as db:
        page = actions.list_actions(db, PAGE_SIZE, editor_name=editor_name, before=before)
        ids_by_action = {action.id: actions.list_item_ids(db, action.id, MAX_LISTED_ITEMS) for action in page}
        titles = _load_titles(db, {item_id for item_ids in ids_by_action.values() for item_id in item_ids})
        entries = []
        for action in page:
            titles_by_id = {item_id: titles.get(item_id) for item_id in ids_by_action[action.id]}
            visible_id = next((item_id for item_id in titles_by_id if item_id in titles), None)
            first_corrections = (
                corrections.list_item_corrections_of_action(db, action.id, visible_id) if visible_id else []
            )
            entries.append(LogEntry(action, titles_by_id, first_corrections))
    return entries


def _load_titles(db: Connection, item_ids: set[str]) -> dict[str, str]:
    visible_ids = item_ids - visibility.find_hidden_ids(db, item_ids)
    return {profile.id: profile.headline or profile.id for profile in profiles.load_stored_profiles(db, visible_ids)}
