"""Stores annotations directly, for the tests of the topics and the graph that need no model."""

import json

from understanding.knowledge.annotations import save_annotations


def save_items(workspace, annotations_by_id, claims=(), published_at=0):
    """Store each item's `ItemAnnotations`, with its tags as its words, and `claims` of these items or of files."""
    rows = [
        {
            "item_id": item_id,
            "stale": False,
            "at": published_at,
            "words": " ".join(annotations.tags),
            "document": json.dumps(annotations, ensure_ascii=False),
        }
        for item_id, annotations in annotations_by_id.items()
    ]
    with workspace.begin_write() as db:
        save_annotations(db, rows, claims)


def load_rows(workspace, table):
    """Return the rows of `table` as a set of tuples."""
    with workspace.begin_read() as db:
        return set(map(tuple, db.execute(table.select())))
