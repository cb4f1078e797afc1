"""The validated answers of a language model: at most one for each item and task."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from understanding.item import GeneratedLabel, Item
from understanding.profile import LabelTask
from understanding.store.schema import generated_labels
from understanding.store.sql import replace_item_rows, select_by_keys
from understanding.store.visibility import is_visible

_HAS_VALUE = generated_labels.c.value.is_not(None)


class Answer(NamedTuple):
    """The outcome of one request that the language model answered."""

    item: Item
    value: dict[str, Any] | None
    """None if the answer held no valid label. It is stored too, so that the item is not sent again."""


def load_labels(db: Connection, item_ids: Iterable[str]) -> Iterator[tuple[str, GeneratedLabel]]:
    """Yield (item id, label) for each label of `item_ids`, including those of a text that has since been edited."""
    for row in select_by_keys(db, select(generated_labels).where(_HAS_VALUE), generated_labels.c.item_id, item_ids):
        value = json.loads(row.value)
        yield (
            row.item_id,
            GeneratedLabel(task=row.task, content_digest=row.content_digest, model=row.model, value=value),
        )


def list_recent_labels(db: Connection, task: str, limit: int) -> dict[str, float]:
    """Return the creation times of the latest `limit` labels of `task` on visible items, by item id."""
    query = (
        select(generated_labels.c.item_id, generated_labels.c.created_at)
        .where(generated_labels.c.task == task, _HAS_VALUE, is_visible(generated_labels.c.item_id))
        .order_by(generated_labels.c.created_at.desc(), generated_labels.c.item_id)
        .limit(limit)
    )
    return dict(db.execute(query).all())


def load_answered_digests(db: Connection, task: LabelTask, prompt_digest: str) -> set[str]:
    """Return the digests of the contents that have an answer to the prompt with `prompt_digest`."""
    query = select(generated_labels.c.content_digest).filter_by(task=task, prompt_digest=prompt_digest)
    return set(db.scalars(query))


def save_answers(db: Connection, task: LabelTask, model: str, prompt_digest: str, answers: Sequence[Answer]) -> None:
    """Store `answers`, replacing their items' earlier answers for `task`."""
    common_columns = {"task": task, "model": model, "prompt_digest": prompt_digest, "created_at": time.time()}
    rows = [
        {
            "item_id": answer.item.id,
            "content_digest": answer.item.compute_content_digest(),
            "value": None if answer.value is None else json.dumps(answer.value),
            **common_columns,
        }
        for answer in answers
    ]
    replace_item_rows(db, generated_labels, rows, generated_labels.c.task == task)


def delete_answers(db: Connection, task: LabelTask, limit: int) -> list[str]:
    """Delete up to `limit` answers of `task`, and return their item ids."""
    item_ids = list(db.scalars(select(generated_labels.c.item_id).filter_by(task=task).limit(limit)))
    db.execute(generated_labels.delete().filter_by(task=task).where(generated_labels.c.item_id.in_(item_ids)))
    return item_ids
