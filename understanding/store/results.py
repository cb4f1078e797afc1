"""The result of each stage for each item, stored with the fingerprint of its inputs."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import Connection, Row, func, select

from understanding.store import items
from understanding.store.schema import results
from understanding.store.sql import (
    delete_item_rows,
    sanitize_text,
    select_by_keys,
    split_into_chunks,
    upsert_tuples,
)
from understanding.store.visibility import is_visible

FAILURE_BATCH_SIZE = 100


class StageResult(NamedTuple):
    """The outcome of one stage for one item. The fields are columns of `results`."""

    fingerprint: str
    state: Literal["done", "failed", "skipped"]
    """A stage is skipped if it is off, does not apply to the item, or lacks the output of a stage it needs."""
    label: str
    """The stage's version and model."""
    output: str | None = None
    error: str | None = None


class StageFailure(NamedTuple):
    """A failed result, for reporting."""

    item_id: str
    stage: str
    message: str
    file: str | None
    """The file that the item came from."""

    def __str__(self) -> str:
        return f"{self.file}, item {self.item_id}, stage {self.stage}: {self.message}"


def load_results(db: Connection, item_ids: Iterable[str]) -> defaultdict[str, dict[str, StageResult]]:
    """Return the results of `item_ids`, by item id and then by stage name."""
    results_by_id: defaultdict[str, dict[str, StageResult]] = defaultdict(dict)
    query = select(results.c.item_id, results.c.stage, *(results.c[name] for name in StageResult._fields))
    for item_id, stage_name, *values in select_by_keys(db, query, results.c.item_id, item_ids):
        results_by_id[item_id][stage_name] = StageResult(*values)
    return results_by_id


def load_outputs(db: Connection, stage_name: str, item_ids: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield (item id, output JSON) for those of `item_ids` that have an output of `stage_name`."""
    query = select(results.c.item_id, results.c.output)
    query = query.where(results.c.stage == stage_name, results.c.output.is_not(None))
    return select_by_keys(db, query, results.c.item_id, item_ids)


def load_output(db: Connection, item_id: str, stage_name: str) -> str | None:
    """Return the output JSON of `stage_name` for `item_id`, or None if it has none."""
    return dict(load_outputs(db, stage_name, [item_id])).get(item_id)


def save_results(db: Connection, new_results: Iterable[tuple[str, str, StageResult]], run_id: str) -> None:
    """Insert or replace each (item id, stage name, result) of `new_results`, as produced by the run `run_id`."""
    finished_at = time.time()
    rows = [
        (item_id, stage_name, fingerprint, state, label, output, error and sanitize_text(error), run_id, finished_at)
        for item_id, stage_name, (fingerprint, state, label, output, error) in new_results
    ]
    upsert_tuples(db, results, ("item_id", "stage", *StageResult._fields, "run_id", "finished_at"), rows)


def stream_failures(db: Connection, limit: int | None = None) -> Iterator[StageFailure]:
    """Yield up to `limit` failures of visible items, by item id and stage name."""
    query = (
        select(results.c.item_id, results.c.stage, results.c.error)
        .where(results.c.state == "failed", is_visible(results.c.item_id))
        .order_by(results.c.item_id, results.c.stage)
        .limit(limit)
    )
    for rows in split_into_chunks(db.execute(query).all(), FAILURE_BATCH_SIZE):
        items_by_id = items.load_items(db, {row.item_id for row in rows})
        for row in rows:
            yield StageFailure(row.item_id, row.stage, row.error, items_by_id[row.item_id].file)


def find_failed_ids(db: Connection) -> list[str]:
    """Return the ids of the items that have a failed result."""
    return list(db.scalars(select(results.c.item_id).where(results.c.state == "failed").distinct()))


def list_recent_failures(db: Connection, limit: int) -> Sequence[Row]:
    """Return the `limit` newest failed rows of `results`, for visible items."""
    query = select(results).where(results.c.state == "failed", is_visible(results.c.item_id))
    return db.execute(query.order_by(results.c.finished_at.desc(), results.c.item_id).limit(limit)).all()


def load_provenance(db: Connection, item_id: str) -> dict[str, Row]:
    """Return the (stage, state, label, run_id, finished_at) row of each of the item's results, by stage name."""
    query = select(results.c.stage, results.c.state, results.c.label, results.c.run_id, results.c.finished_at)
    return {row.stage: row for row in db.execute(query.where(results.c.item_id == item_id))}


def count_by_stage_and_state(db: Connection, state: str | None = None) -> dict[tuple[str, str], int]:
    """Return the number of results by (stage name, state), for one `state` or for all."""
    query = select(results.c.stage, results.c.state, func.count()).group_by(results.c.state, results.c.stage)
    if state:
        query = query.where(results.c.state == state)
    return {(stage_name, result_state): count for stage_name, result_state, count in db.execute(query)}


def invalidate_results(db: Connection, item_ids: Sequence[str], stage_names: Sequence[str]) -> None:
    """Make `stage_names` run again for one chunk of `item_ids` once they are queued. The outputs stay until then."""
    is_selected = results.c.item_id.in_(item_ids) & results.c.stage.in_(stage_names)
    db.execute(results.update().where(is_selected).values(fingerprint=""))


def delete_failures(db: Connection, item_ids: Iterable[str]) -> None:
    """Delete the failed results of `item_ids`, so that their stages can run again."""
    delete_item_rows(db, results, item_ids, results.c.state == "failed")
