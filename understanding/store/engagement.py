"""Items' observed engagement rates, and the queries for the items that may be recommended."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, Table, func, select

from understanding.profile import POSITIVE_ACTIONS, Behaviour, ProbeScores
from understanding.store import items, schema
from understanding.store.filters import Filter
from understanding.store.profiles import mark_existing_changed
from understanding.store.schema import (
    changes,
    duplicate_groups,
    engagement_rates,
    past_profiles,
    probe_scores,
    profiles,
)
from understanding.store.sql import (
    delete_item_rows,
    replace_item_rows,
    select_by_keys,
)
from understanding.store.staleness import is_fresh

DEFAULT_NEGATIVE_WEIGHTS = {"dislike": 4, "report": 8}
"""The weight of each negative action that the setting `action_weights` does not name."""

# Join conditions for a query on `profiles`.
_RATES_MATCH = engagement_rates.c.item_id == profiles.c.item_id
_PROBE_SCORES_MATCH = probe_scores.c.item_id == profiles.c.item_id


class ItemEngagement(NamedTuple):
    """An item's observed and predicted rates."""

    id: str
    dated_at: float
    """The time of publication, or else of arrival."""
    behaviour: Behaviour | None
    probe: ProbeScores | None

    @property
    def exposures(self) -> int:
        return self.behaviour.exposures if self.behaviour else 0


def select_recommendable_ids(where: Filter | None = None, *, correlated: bool = False) -> Select:
    """Return a query for the served ids that match `where`, have been processed and are not duplicates.

    An item that is pending again, as after an edit, is included unless its previous profile had failed. A `correlated`
    query tests one item at a time, which is faster if the caller restricts it to a few ids.
    """
    duplicate_rows = select(duplicate_groups.c.item_id).where(
        duplicate_groups.c.item_id == profiles.c.item_id, duplicate_groups.c.kept_id != duplicate_groups.c.item_id
    )
    # With `state = 'done'`, SQLite would scan the state index in place of the index that gives the caller's order.
    is_finished = profiles.c.state.not_in(["pending", "failed"])
    previous_state = (
        select(past_profiles.c.state)
        .where(past_profiles.c.item_id == profiles.c.item_id)
        .order_by(past_profiles.c.saved_at.desc())
        .limit(1)
        .scalar_subquery()
    )
    is_pending_update = (profiles.c.state == "pending") & (previous_state == "done")
    where = where or Filter()
    id_query = where.select_served_ids(correlated=correlated)
    return id_query.where(is_finished | is_pending_update, ~duplicate_rows.exists())


@lru_cache(maxsize=64)
def _build_recommendable_lookup(item_filter: Filter) -> Select:
    return select_recommendable_ids(item_filter, correlated=True)


def find_recommendable_ids(db: Connection, item_filter: Filter, item_ids: Iterable[str]) -> set[str]:
    """Return those of `item_ids` that `select_recommendable_ids` selects for `item_filter`."""
    query = _build_recommendable_lookup(item_filter)
    return {item_id for (item_id,) in select_by_keys(db, query, profiles.c.item_id, item_ids)}


def compute_engagement_score(rates: Mapping[str, float], weights: Mapping[Any, float]) -> float:
    """Return the weighted sum of the positive actions' `rates`, lowered by the negative actions' rates.

    If `weights` covers none of the positive actions in `rates`, each has weight 1.
    """
    weighted_rates = [
        weight * rates[action] for action, weight in weights.items() if action in rates and action in POSITIVE_ACTIONS
    ]
    score = sum(weighted_rates or [rates.get(action, 0) for action in POSITIVE_ACTIONS])
    return score * compute_negative_feedback_factor(rates, weights)


def compute_negative_feedback_factor(rates: Mapping[str, float], weights: Mapping[Any, float]) -> float:
    """Return the product of (1 - rate) ** |weight| over the negative actions, which is 1 if `rates` has none."""
    factor = 1.0
    for action, default_weight in DEFAULT_NEGATIVE_WEIGHTS.items():
        if action in rates:
            factor *= abs(1 - rates[action]) ** abs(weights.get(action, default_weight))
    return factor


def _replace_documents(db: Connection, table: Table, rows: Sequence[dict[str, Any]]) -> int:
    """Replace the items' rows in `table`, and return the number of profiles that this changed."""
    item_ids = [row["item_id"] for row in rows]
    old_documents = dict(select_by_keys(db, select(table.c.item_id, table.c.document), table.c.item_id, item_ids))
    replace_item_rows(db, table, rows)
    changed_ids = [row["item_id"] for row in rows if row["document"] != old_documents.get(row["item_id"])]
    return mark_existing_changed(db, changed_ids)


def save_rates(db: Connection, behaviour_by_id: Mapping[str, Behaviour], weights: Mapping[Any, float]) -> int:
    """Store the rates of the items that were not taken down, and return the number of changed profiles."""
    tombstones = items.load_tombstones(db, behaviour_by_id)
    rows = [
        {
            "item_id": item_id,
            "exposures": behaviour.exposures,
            "merit": compute_engagement_score({name: rate.value for name, rate in behaviour.rates.items()}, weights),
            "document": behaviour.model_dump_json(),
        }
        for item_id, behaviour in behaviour_by_id.items()
        if item_id not in tombstones
    ]
    return _replace_documents(db, engagement_rates, rows)


def list_rated_ids(db: Connection) -> set[str]:
    """Return the ids of all items that have rates."""
    return set(db.scalars(select(engagement_rates.c.item_id)))


def delete_rates(db: Connection, item_ids: Collection[str]) -> int:
    """Delete the rates of `item_ids`, and return the number of changed profiles."""
    delete_item_rows(db, engagement_rates, item_ids)
    return mark_existing_changed(db, item_ids)


def load_engagements(
    db: Connection, id_query: Select, item_ids: Iterable[str], exposure_limit: int | None = None
) -> list[ItemEngagement]:
    """Return the fresh items of `item_ids` that `id_query` selects and that have under `exposure_limit` impressions."""
    query = (
        id_query.where(is_fresh())
        .join(schema.items, schema.items.c.item_id == profiles.c.item_id)
        .outerjoin(engagement_rates, _RATES_MATCH)
        .outerjoin(probe_scores, _PROBE_SCORES_MATCH)
        .add_columns(schema.items.c.dated_at, engagement_rates.c.document, probe_scores.c.document)
    )
    if exposure_limit is not None:
        query = query.where(func.coalesce(engagement_rates.c.exposures, 0) < exposure_limit)
    return [
        ItemEngagement(
            id=item_id,
            dated_at=dated_at or 0,
            behaviour=Behaviour.model_validate_json(rates_document) if rates_document else None,
            probe=ProbeScores.model_validate_json(probe_document) if probe_document else None,
        )
        for item_id, dated_at, rates_document, probe_document in select_by_keys(db, query, profiles.c.item_id, item_ids)
    ]


def has_rate(db: Connection, measure: str) -> bool:
    """Return whether any item has a rate of `measure`. This reads every item's rates if none has."""
    has_measure = engagement_rates.c.document.contains(f'"{measure}":{{"value":', autoescape=True)
    return db.scalar(select(engagement_rates.c.item_id).where(has_measure).limit(1)) is not None


def order_by_probe_score(id_query: Select, exposure_limit: int) -> Select:
    """Restrict `id_query` to scored items with fewer than `exposure_limit` impressions, highest score first."""
    exposed_rows = select(engagement_rates.c.item_id).where(
        _RATES_MATCH, engagement_rates.c.exposures >= exposure_limit
    )
    query = id_query.join(probe_scores, _PROBE_SCORES_MATCH).where(~exposed_rows.exists())
    return query.order_by(probe_scores.c.merit.desc())


def order_by_recency(id_query: Select) -> Select:
    """Order `id_query` with the most recently changed item first."""
    return id_query.join(changes, changes.c.item_id == id_query.selected_columns[0]).order_by(changes.c.sequence.desc())


def order_by_date(id_query: Select) -> Select:
    """Order `id_query` by the time of publication, or else of arrival, with the newest item first."""
    id_column = id_query.selected_columns[0]
    query = id_query.join(schema.items, schema.items.c.item_id == id_column)
    return query.order_by(schema.items.c.dated_at.desc(), id_column)


def order_by_engagement(id_query: Select) -> Select:
    """Restrict `id_query` to the items that have rates, with the highest engagement score first."""
    return id_query.join(engagement_rates, _RATES_MATCH).order_by(engagement_rates.c.merit.desc())
