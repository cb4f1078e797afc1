"""How each retrained candidate scored, what it would change, and who promoted or rejected each model version."""

import json
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sqlalchemy import Connection, select

from understanding.profile import Record
from understanding.store import items, key_values
from understanding.store.schema import model_changes, model_decisions, model_evaluations
from understanding.store.sql import insert_rows
from understanding.store.visibility import is_visible

MAX_UNREGISTERED_EVALUATIONS = 5
"""For each task. The evaluation of a registered version is kept as long as that version."""

type RejectionReason = Literal[
    "unscored",
    "regression",
    "low_agreement",
    "no_better_than_active",
    "no_better_than_baseline",
    "too_few_corrections",
    "worse_on_generated_labels",
]


class LabelChange(NamedTuple):
    """The labels that the active model and a candidate give one item, without those that both give."""

    item_id: str
    old_labels: Sequence[str]
    new_labels: Sequence[str]


class ModelEvaluation(Record):
    """A candidate's scores beside those of its references, on the same held-out rows."""

    evaluated_at: float
    compared_version: int
    """The version that was active."""
    rejection_reason: RejectionReason | None
    """None if the candidate passed the gate."""
    metric: str = ""
    candidate_score: float | None = None
    active_score: float | None = None
    baseline_score: float | None = None
    regression: str | None = None
    agreement: float = 1
    min_agreement: float = 0
    compared_item_count: int = 0
    """The number of uncorrected items on which the two models' labels were compared."""
    changed_item_count: int = 0


class StoredEvaluation(NamedTuple):
    """An evaluation, with the version of its candidate if that was registered."""

    id: int
    version: int | None
    evaluation: ModelEvaluation


class ModelDecision(NamedTuple):
    """A promotion or a rejection. The fields are columns of `model_decisions`."""

    is_promoted: bool
    made_by: str | None
    made_at: float


def save_evaluation(
    db: Connection, task: str, version: int | None, evaluation: ModelEvaluation, examples: Sequence[LabelChange]
) -> None:
    """Store `evaluation` with its `examples`, and delete the oldest ones of candidates that were not registered."""
    [evaluation_id] = key_values.allocate_numbers(db, "evaluation id", 1)
    row = {"evaluation_id": evaluation_id, "task": task, "version": version, "document": evaluation.model_dump_json()}
    insert_rows(db, model_evaluations, [row])
    stored_ids = items.find_stored_ids(db, [example.item_id for example in examples])
    example_rows = [
        {
            "evaluation_id": evaluation_id,
            "item_id": example.item_id,
            "old_labels": json.dumps(example.old_labels),
            "new_labels": json.dumps(example.new_labels),
        }
        for example in examples
        if example.item_id in stored_ids  # An item can be purged during training.
    ]
    insert_rows(db, model_changes, example_rows)
    unregistered_ids = [stored.id for stored in list_evaluations(db, task) if stored.version is None]
    _delete_evaluations(db, unregistered_ids[MAX_UNREGISTERED_EVALUATIONS:])


def list_evaluations(db: Connection, task: str) -> list[StoredEvaluation]:
    """Return the evaluations of `task`, newest first."""
    query = select(model_evaluations).filter_by(task=task).order_by(model_evaluations.c.evaluation_id.desc())
    return [
        StoredEvaluation(row.evaluation_id, row.version, ModelEvaluation.model_validate_json(row.document))
        for row in db.execute(query)
    ]


def load_examples(db: Connection, evaluation_id: int) -> list[LabelChange]:
    """Return the examples of an evaluation whose items are visible, in id order."""
    query = select(model_changes).filter_by(evaluation_id=evaluation_id).where(is_visible(model_changes.c.item_id))
    return [
        LabelChange(row.item_id, json.loads(row.old_labels), json.loads(row.new_labels))
        for row in db.execute(query.order_by(model_changes.c.item_id))
    ]


def save_decision(db: Connection, task: str, version: int, user_name: str | None, *, is_promoted: bool) -> None:
    """Record that `user_name`, or else the gate or a timeout, has just promoted or rejected a version."""
    key = {"task": task, "version": version}
    db.execute(model_decisions.delete().filter_by(**key))
    insert_rows(db, model_decisions, [key | ModelDecision(is_promoted, user_name, time.time())._asdict()])


def load_decisions(db: Connection, task: str) -> dict[int, ModelDecision]:
    """Return the latest decision on each version of `task` that has one."""
    rows = db.execute(select(model_decisions).filter_by(task=task))
    return {row.version: ModelDecision(row.is_promoted, row.made_by, row.made_at) for row in rows}


def delete_version_history(db: Connection, task: str, version: int) -> None:
    """Delete the evaluations of a pruned version, and the decision on it."""
    _delete_evaluations(db, [stored.id for stored in list_evaluations(db, task) if stored.version == version])
    db.execute(model_decisions.delete().filter_by(task=task, version=version))


def _delete_evaluations(db: Connection, evaluation_ids: Sequence[int]) -> None:
    for table in (model_evaluations, model_changes):
        db.execute(table.delete().where(table.c.evaluation_id.in_(evaluation_ids)))
