"""The features that hold an item's predicted rates, as they were known at the time of an impression."""

import math
from collections.abc import Iterable, Sequence

import polars as pl
from sqlalchemy import Connection

from understanding.behaviour.feature_schema import PREDICTION_SCHEMA
from understanding.behaviour.impressions import list_item_ids
from understanding.profile import ProbeScores
from understanding.store.history import load_probe_history
from understanding.store.probe_scores import load_probe_scores

_PERIOD_SCHEMA = {"item": pl.String, "time": pl.Float64, "replaced_at": pl.Float64, **PREDICTION_SCHEMA}


def _to_columns(scores: ProbeScores | None) -> dict[str, float]:
    return {f"probe_{measure}": value for measure, value in scores.scores.items()} if scores else {}


def load_current_predictions(db: Connection, item_ids: Sequence[str]) -> pl.DataFrame:
    """Return the columns of `PREDICTION_SCHEMA`, with one row for each of `item_ids`."""
    scores_by_id = load_probe_scores(db, item_ids)
    return pl.DataFrame([_to_columns(scores_by_id.get(item_id)) for item_id in item_ids], PREDICTION_SCHEMA)


def load_past_predictions(db: Connection, impressions: pl.DataFrame) -> pl.DataFrame:
    """Return the columns of `PREDICTION_SCHEMA` for each of `impressions`, which are in time order.

    A first prediction that was made before any of the item's impressions had loaded cannot leak them, so it also
    applies to the impressions that are dated before it.
    """
    periods = _load_periods(db, list_item_ids(impressions))
    rows = impressions.select("item", "time").join_asof(periods, on="time", by="item", check_sortedness=False)
    return rows.select(pl.when(pl.col("time") < pl.col("replaced_at")).then(pl.col(*PREDICTION_SCHEMA)))


def _load_periods(db: Connection, item_ids: Iterable[str]) -> pl.DataFrame:
    """Return each prediction of `item_ids` with the `time` from which it applies, in order of that time."""
    rows = []
    for item_id, periods in load_probe_history(db, item_ids).items():
        for index, (scored_at, replaced_at, scores) in enumerate(periods):
            is_first = index == 0 and scores.scores == scores.initial_scores
            start_time = -math.inf if is_first and scores.initial_exposures == 0 else scored_at
            rows.append({"item": item_id, "time": start_time, "replaced_at": replaced_at, **_to_columns(scores)})
    return pl.DataFrame(rows, _PERIOD_SCHEMA).sort("time")
