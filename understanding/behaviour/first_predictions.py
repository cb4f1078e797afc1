"""Loads items' first predictions as a frame."""

from collections.abc import Iterable

import polars as pl
from sqlalchemy import Connection

from understanding.profile import MEASURES
from understanding.store.probe_scores import load_probe_scores

_PREDICTION_SCHEMA = {"item": pl.String, **dict.fromkeys(MEASURES, pl.Float64)}


def load_prediction_frame(db: Connection, item_ids: Iterable[str]) -> pl.DataFrame:
    """Return `item` and the first prediction of each measure, or null, for those of `item_ids` that have scores."""
    rows = [{**scores.initial_scores, "item": item_id} for item_id, scores in load_probe_scores(db, item_ids).items()]
    return pl.DataFrame(rows, schema=_PREDICTION_SCHEMA)
