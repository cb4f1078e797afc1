"""Serve a rating model. The row of a user or an item has FACTOR_COUNT factors, followed by a bias."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from content_models.keys import find_key_indices, hash_names, restore_tables
from content_models.model_directory import ModelDirectory
from content_models.ranking.features import FeatureTransformer, ItemFeatures
from content_models.ranking.linear_features import LinearFeaturizer
from content_models.runtime import ExportSpec, Network, load_network
from content_models.runtime.batches import pad_rows
from content_models.text.encoder.config import WORD_VECTORS_PREFIX
from content_models.text.encoder.model import WordVectors, load_text_encoder

FACTOR_COUNT = 16
TOWER_COUNT = 3
MAX_TOKENS = 64
MAX_TAGS_IN_TEXT = 4
BATCH_SIZE = 128


class RatingMethod(NamedTuple):
    """The variant of probabilistic matrix factorization (PMF) that a method trains."""

    tower_branches: tuple[str, ...]
    """The branches of its `CBiLstm`. With none, it has no tower."""
    is_constrained: bool = False
    """PMF+: it has biases, and a user's prior depends on which items the user rated."""
    reads_content: bool = True
    """Whether an item's prior mean is predicted from its content."""


RATING_METHODS = {
    "ridge-pmf+": RatingMethod((), is_constrained=True),
    "cbilstm-pmf+": RatingMethod(("cnn", "bilstm"), is_constrained=True),
    "cbilstm-pmf": RatingMethod(("cnn", "bilstm")),
    "bls-pmf": RatingMethod(("bilstm",)),
    "ls-pmf": RatingMethod(("lstm",)),
    "convmf": RatingMethod(("cnn",)),
    "pmf": RatingMethod((), reads_content=False),
}


class ItemTexts:
    """The title, first tags and text of each of `items`, as tokens with the static word vectors of `encoder_name`."""

    def __init__(self, items: Sequence[ItemFeatures], encoder_name: str) -> None:
        encoder = load_text_encoder(WORD_VECTORS_PREFIX + encoder_name)
        assert isinstance(encoder, WordVectors)
        texts = [" ".join([item.title, *item.tags[:MAX_TAGS_IN_TEXT], item.text]) for item in items]
        self._token_ids = [passage.ids[:MAX_TOKENS] for passage in encoder.tokenizer.tokenize_texts(texts)]
        self._word_vectors = encoder.table
        self.vector_width = encoder.table.shape[1]

    def get_inputs(self, item_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the word vectors [items, MAX_TOKENS, width] and the mask [items, MAX_TOKENS] of `item_indices`."""
        token_ids = [self._token_ids[index] for index in item_indices]
        mask = pad_rows([np.ones(len(ids), np.float32) for ids in token_ids], MAX_TOKENS)
        return self._word_vectors[pad_rows(token_ids, MAX_TOKENS)].astype(np.float32), mask


class RatingModel:
    """Predict ratings with the model in `directory`. An item without ratings gets its factors from its content."""

    def __init__(self, directory: ModelDirectory) -> None:
        self.config = directory.config
        self._directory = directory
        self._arrays = directory.load_arrays()
        self._factor_tables = restore_tables(self._arrays, "factors.")
        self._method = RATING_METHODS[self.config["method"]]

    @cached_property
    def _tower_network(self) -> Network:
        def build_spec() -> ExportSpec:
            from content_models.ranking.ratings.network import CBiLstm, TowerEnsemble

            texts = ItemTexts([ItemFeatures("", "a plot")] * 2, self._directory.encoder)
            branches = self._method.tower_branches
            towers = [CBiLstm(branches, texts.vector_width, FACTOR_COUNT + 1) for _ in range(TOWER_COUNT)]
            network = self._directory.load_weights(TowerEnsemble(towers), "towers.")
            return ExportSpec(network, texts.get_inputs(np.arange(2)))

        return load_network(f"rating {self._directory.digest}", build_spec, exact=True)

    def is_unrated(self, item_ids: Sequence[str]) -> np.ndarray:
        """Return whether each of `item_ids` is absent from the training ratings."""
        return find_key_indices(self._factor_tables["items"].keys, hash_names("item", item_ids)) < 0

    def predict_factors(self, items: Sequence[ItemFeatures]) -> np.ndarray:
        """Return rows [items, FACTOR_COUNT + 1] from the content of `items` alone."""
        arrays = self._arrays
        factors = np.tile(arrays["new_item"].astype(np.float32), (len(items), 1))
        if not self._method.reads_content:
            return factors
        transformer = FeatureTransformer(self.config, arrays)
        featurizer = LinearFeaturizer.from_arrays(arrays)
        for start in range(0, len(items), BATCH_SIZE):
            batch = items[start : start + BATCH_SIZE]
            factors[start : start + BATCH_SIZE] += featurizer(batch, transformer(batch)) @ arrays["ridge"]
            if self._method.tower_branches:
                texts = ItemTexts(batch, self._directory.encoder)
                [tower_outputs] = self._tower_network(*texts.get_inputs(np.arange(len(batch))))
                factors[start : start + BATCH_SIZE] += (tower_outputs - arrays["tower_centre"]) * arrays["tower_heed"]
        return factors

    def get_item_factors(self, items: Sequence[ItemFeatures]) -> np.ndarray:
        """Return the trained row of each of `items`, or the result of `predict_factors` for an unrated one."""
        item_ids = [item.id for item in items]
        factors = self._factor_tables["items"].lookup_rows(hash_names("item", item_ids))
        unrated_indices = np.flatnonzero(self.is_unrated(item_ids))
        factors[unrated_indices] = self.predict_factors([items[index] for index in unrated_indices.tolist()])
        return factors

    def __call__(self, user_keys: np.ndarray, item_factors: np.ndarray) -> np.ndarray:
        """Return the rating of each of `user_keys` for the matching row of `item_factors`, from `get_item_factors`."""
        user_table = self._factor_tables["users"]
        is_new_user = find_key_indices(user_table.keys, user_keys) < 0
        user_factors = np.where(is_new_user[:, None], self._arrays["new_user"], user_table.lookup_rows(user_keys))
        products = (user_factors[:, :-1] * item_factors[:, :-1]).sum(1)
        offsets = products + user_factors[:, -1] + item_factors[:, -1]
        min_rating, max_rating = self.config["range"]
        return (self.config["mean"] + offsets).clip(min_rating, max_rating)
