"""Items' predicted rates: the current prediction, the first one, and those in between."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, literal, select

from understanding.profile import Behaviour, ProbeScores
from understanding.store import change_reader, engagement, history
from understanding.store.filters import Filter
from understanding.store.profiles import mark_changed, mark_existing_changed
from understanding.store.schema import changes, engagement_rates, past_probe_scores, probe_scores, profiles
from understanding.store.sql import insert_rows, replace_item_rows, select_by_keys, split_into_chunks
from understanding.store.staleness import is_fresh

SCORING_CURSOR_KEY = "probe scores cursor"

_EXPOSURES_QUERY = select(engagement_rates.c.item_id, engagement_rates.c.exposures)


class OutdatedItem(NamedTuple):
    """A processed item that the active model has not scored."""

    id: str
    reusable_scores: ProbeScores | None
    """The scores of an earlier model, if the content is unchanged and the item is no longer probed."""


def find_outdated_items(
    db: Connection, item_ids: Iterable[str], model_name: str, exposure_limit: int
) -> list[OutdatedItem]:
    """Return the processed items of `item_ids` that have no current probe scores from `model_name`."""
    is_probed = is_fresh() & (func.coalesce(engagement_rates.c.exposures, 0) < exposure_limit)
    query = (
        Filter()
        .select_ids()
        .outerjoin(probe_scores, probe_scores.c.item_id == profiles.c.item_id)
        .outerjoin(engagement_rates, engagement_rates.c.item_id == profiles.c.item_id)
        .where(profiles.c.state != "pending", probe_scores.c.model.is_distinct_from(model_name))
        .add_columns(probe_scores.c.model, probe_scores.c.document, is_probed.label("is_probed"))
    )
    return [
        OutdatedItem(
            row.item_id, ProbeScores.model_validate_json(row.document) if row.model and not row.is_probed else None
        )
        for row in select_by_keys(db, query, profiles.c.item_id, item_ids)
    ]


def load_change_sequences(db: Connection, item_ids: Sequence[str]) -> dict[str, int]:
    """Return the sequence number of each item's latest change."""
    return dict(select_by_keys(db, select(changes.c.item_id, changes.c.sequence), changes.c.item_id, item_ids))


def load_probe_scores(db: Connection, item_ids: Iterable[str]) -> dict[str, ProbeScores]:
    """Return the current scores of those of `item_ids` that have some."""
    query = select(probe_scores.c.item_id, probe_scores.c.document)
    rows = select_by_keys(db, query, probe_scores.c.item_id, item_ids)
    return {item_id: ProbeScores.model_validate_json(document) for item_id, document in rows}


def save_probe_scores(
    db: Connection, scores_by_id: Mapping[str, ProbeScores], model_name: str, weights: Mapping[Any, float]
) -> int:
    """Store the scores that `model_name` predicted, archive the replaced ones, and return how many profiles changed.

    Each item keeps its first prediction. An item that had none gets the new scores as its first.
    """
    now = time.time()
    stored_rows = select_by_keys(db, select(probe_scores), probe_scores.c.item_id, scores_by_id)
    old_rows = {row.item_id: row for row in stored_rows}
    history_by_id = history.load_probe_history(db, scores_by_id.keys() - old_rows)  # what a rollback has archived
    earlier_scores = {item_id: periods[-1].scores for item_id, periods in history_by_id.items()}
    earlier_scores |= {item_id: ProbeScores.model_validate_json(row.document) for item_id, row in old_rows.items()}
    exposures_by_id = dict(select_by_keys(db, _EXPOSURES_QUERY, engagement_rates.c.item_id, scores_by_id))
    new_rows = []
    archived_rows = []
    changed_ids = []
    for item_id, prediction in scores_by_id.items():
        scores = _add_first_prediction(prediction, earlier_scores.get(item_id), exposures_by_id.get(item_id, 0))
        old_row = old_rows.get(item_id)
        row = {
            "item_id": item_id,
            "model": model_name,
            "merit": engagement.compute_engagement_score(scores.scores, weights),
            "document": scores.model_dump_json(),
            "scored_at": old_row.scored_at if old_row else now,
            "initial_exposures": scores.initial_exposures,
            "realised_at": old_row.realised_at if old_row else None,
        }
        new_rows.append(row)
        if old_row is None:
            changed_ids.append(item_id)
        elif old_row.document != row["document"]:
            changed_ids.append(item_id)
            row["scored_at"] = max(now, old_row.scored_at + history.MIN_SAVE_INTERVAL_S)
            old_values = {**old_row._mapping, "replaced_at": row["scored_at"]}
            archived_rows.append({column.name: old_values[column.name] for column in past_probe_scores.c})
    insert_rows(db, past_probe_scores, archived_rows)
    replace_item_rows(db, probe_scores, new_rows)
    return mark_existing_changed(db, changed_ids)


def _add_first_prediction(prediction: ProbeScores, earlier_scores: ProbeScores | None, exposures: int) -> ProbeScores:
    """Return `prediction` with the first prediction of an item that had `earlier_scores` and now has `exposures`."""
    first_scores = earlier_scores or prediction
    if first_scores.initial_exposures is None:
        first_fields = {"initial_scores": first_scores.scores, "initial_exposures": exposures}
    else:
        first_fields = first_scores.model_dump(include={"initial_scores", "initial_exposures"})
    return prediction.model_copy(update=first_fields)


def delete_probe_scores(db: Connection) -> None:
    """Archive and delete all probe scores, and record a change for each item that had some."""
    mark_changed(db, db.scalars(select(probe_scores.c.item_id)).all())
    query = select(probe_scores.c.item_id, probe_scores.c.scored_at, literal(time.time()), probe_scores.c.document)
    db.execute(past_probe_scores.insert().from_select(["item_id", "scored_at", "replaced_at", "document"], query))
    db.execute(probe_scores.delete())
    change_reader.delete_cursor(db, SCORING_CURSOR_KEY)


def mark_realised(db: Connection, item_ids: Iterable[str], exposure_limit: int) -> None:
    """Record which of `item_ids` have reached `exposure_limit` impressions since their first prediction."""
    exposed_rows = _EXPOSURES_QUERY.where(
        engagement_rates.c.item_id == probe_scores.c.item_id, engagement_rates.c.exposures >= exposure_limit
    )
    for chunk in split_into_chunks(item_ids):
        statement = probe_scores.update().where(
            probe_scores.c.item_id.in_(chunk),
            func.coalesce(probe_scores.c.realised_at, 0) == 0,  # IS NULL would make SQLite scan that column's index
            probe_scores.c.initial_exposures < exposure_limit,
            exposed_rows.exists(),
        )
        db.execute(statement.values(realised_at=time.time()))


def load_realised_items(db: Connection, exposure_limit: int, limit: int) -> list[tuple[ProbeScores, Behaviour]]:
    """Return the scores and rates of the `limit` items that `mark_realised` recorded last."""
    query = (
        select(probe_scores.c.document, engagement_rates.c.document)
        .join(engagement_rates, engagement_rates.c.item_id == probe_scores.c.item_id)
        .where(probe_scores.c.realised_at > 0, engagement_rates.c.exposures >= exposure_limit)
        .order_by(probe_scores.c.realised_at.desc(), probe_scores.c.item_id)
        .limit(limit)
    )
    return [
        (ProbeScores.model_validate_json(probe_document), Behaviour.model_validate_json(rates_document))
        for probe_document, rates_document in db.execute(query)
    ]
