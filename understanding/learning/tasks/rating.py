"""Defines the `rating` task. A row has a `user_id`, an `item_id` and a `rating`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from content_models.keys import KeyTable, flatten_tables, hash_names, restore_tables
from content_models.model_directory import WEIGHTS_FILE, ModelDirectory, serialize_arrays
from content_models.ranking.features import ItemFeatures
from content_models.ranking.ratings.model import RATING_METHODS, RatingModel
from content_models.training.options import TrainingOptions
from understanding.behaviour.impressions import hash_column, list_item_ids
from understanding.behaviour.item_features import VectorVersions
from understanding.errors import UserError
from understanding.learning.readers.event_frames import MIN_EVENT_COUNT, predict_event_file, read_impressions
from understanding.learning.readers.item_features import load_prediction_features, load_training_features
from understanding.learning.rounding import round_metrics
from understanding.pipeline.task import Evaluation, FitResult, Row, Split, Task

MIN_ITEM_COUNT = 10
DATA_REQUIREMENT = f"training needs {MIN_EVENT_COUNT} ratings of {MIN_ITEM_COUNT} items, not all the same"
FACTOR_PREFIX = "factors."
"""The prefix of the user and item factor tables in a model's arrays."""


def is_learnable(ratings: pl.DataFrame) -> bool:
    """Return whether `ratings` meet `DATA_REQUIREMENT`."""
    return (
        len(ratings) >= MIN_EVENT_COUNT
        and ratings["item"].n_unique() >= MIN_ITEM_COUNT
        and ratings["rating"].n_unique() > 1
    )


def _find_item_indices(ratings: pl.DataFrame, item_ids: Sequence[str]) -> np.ndarray:
    return ratings["item"].replace_strict(list(item_ids), range(len(item_ids)), return_dtype=pl.Int32).to_numpy()


def fit_rating_model(
    ratings: pl.DataFrame,
    features: Sequence[ItemFeatures],
    versions: VectorVersions,
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Fit a model on each user's last rating of each item. It also stores factors for unrated items in `features`."""
    from content_models.ranking.ratings.training import train_rating_model

    ratings = ratings.unique(["user", "item"], keep="last", maintain_order=True)
    rated_ids = set(ratings["item"].unique())
    rated_items = [item for item in features if item.id in rated_ids]
    unrated_items = [item for item in features if item.id not in rated_ids]
    model = train_rating_model(
        hash_column("user", ratings["user"]),
        _find_item_indices(ratings, [item.id for item in rated_items]),
        ratings["rating"].to_numpy(),
        rated_items,
        {"task": "rating", "spaces": versions},
        options,
        output_directory,
    )
    if unrated_items:
        _append_item_factors(model, unrated_items)
    return ModelDirectory(output_directory)


def _append_item_factors(model: ModelDirectory, items: Sequence[ItemFeatures]) -> None:
    """Add factors that are predicted from the content of `items` to the weights file of `model`."""
    arrays = model.load_arrays()
    stored_keys, stored_factors = restore_tables(arrays, FACTOR_PREFIX)["items"]
    keys = np.concatenate([stored_keys, hash_names("item", (item.id for item in items))])
    factors = np.concatenate([stored_factors, RatingModel(model).predict_factors(items).astype(np.float16)])
    arrays |= flatten_tables({"items": KeyTable.from_unsorted(keys, factors)}, FACTOR_PREFIX)
    (model.path / WEIGHTS_FILE).write_bytes(serialize_arrays(arrays))


def predict_ratings(model: RatingModel, events: pl.DataFrame, features: Sequence[ItemFeatures]) -> np.ndarray:
    """Return the predicted rating of each of `events`. `features` must include every item of `events`."""
    item_indices = _find_item_indices(events, [item.id for item in features])
    return model(hash_column("user", events["user"]), model.get_item_factors(features)[item_indices])


class RatingTask(Task[pl.DataFrame]):
    """Predicts the rating that a user gives to an item."""

    name = "rating"
    methods = tuple(RATING_METHODS)
    accepts_item_files = True

    def read_dataset(self, path: Path, method: str | None = None) -> pl.DataFrame:
        return read_impressions(path, "rating")

    def validate_dataset(self, dataset: pl.DataFrame, method: str) -> None:
        if not is_learnable(dataset):
            raise UserError(DATA_REQUIREMENT)

    def fit_dataset(self, split: Split[pl.DataFrame], options: TrainingOptions, output_directory: Path) -> FitResult:
        ratings = split.training
        spaces = ["text"] if RATING_METHODS[options.method].reads_content else []
        features, versions = load_training_features(list_item_ids(ratings), self.item_files, spaces, options.encoder)
        return FitResult(fit_rating_model(ratings, features, versions, options, output_directory), len(ratings))

    def evaluate_dataset(self, model: ModelDirectory, dataset: pl.DataFrame) -> Evaluation:
        errors = self._predict_ratings(model, dataset) - dataset["rating"].to_numpy()
        rmse = float(np.sqrt((errors**2).mean()))
        return Evaluation(round_metrics({"rmse": rmse, "mae": float(np.abs(errors).mean()), "rows": len(errors)}))

    def predict_file(self, model: ModelDirectory, path: Path) -> Iterator[Row]:
        def predict_rows(events: pl.DataFrame) -> list[Row]:
            return [{"score": round(rating, 4)} for rating in self._predict_ratings(model, events).tolist()]

        return predict_event_file(path, predict_rows)

    def _predict_ratings(self, model: ModelDirectory, events: pl.DataFrame) -> np.ndarray:
        rating_model = RatingModel(model)
        item_ids = list_item_ids(events)
        unrated_mask = rating_model.is_unrated(item_ids)
        unrated_ids = [item_id for item_id, is_unrated in zip(item_ids, unrated_mask, strict=True) if is_unrated]
        features_by_id = load_prediction_features(unrated_ids, self.item_files, model.config["spaces"])
        features = [features_by_id.get(item_id) or ItemFeatures(item_id) for item_id in item_ids]
        return predict_ratings(rating_model, events, features)
