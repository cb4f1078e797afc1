"""Scores the candidate tags that all sources propose for an item, on one scale."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from content_models.logits import sigmoid
from content_models.model_directory import ModelDirectory
from content_models.model_names import SENTENCE_ENCODER
from content_models.runtime import ExportSpec, load_network
from content_models.runtime.batches import run_row_batches
from content_models.text.encoder.config import WORD_VECTORS_PREFIX
from content_models.text.encoder.model import TextEncoder, load_text_encoder
from content_models.text.encoder.tokenization import WindowTokenizer
from content_models.text.tag_ranking.cohesion import compute_cohesion_features

FEATURE_COUNT = 19
MAX_TITLE_TOKENS = 40
MAX_TAG_TOKENS = 16
LEAD_LENGTH = 2000
"""The characters at the start of a text that are embedded or tokenized."""
MIN_PRIOR = 0.005
MAX_PRIOR = 0.995


class TagCandidate(NamedTuple):
    """A tag that one or more sources propose."""

    name: str
    prior: float
    """The combined score of its sources, from 0 to 1."""
    sources: Sequence[str]


class TagRankingInput(NamedTuple):
    """An item's texts and candidate tags."""

    title: str
    body: str
    candidates: Sequence[TagCandidate]
    """By descending prior."""


class PairWindow(NamedTuple):
    """The input of the cross-encoder: a title, the separator and a tag."""

    token_ids: np.ndarray
    tag_length: int
    """The number of final tokens that are pooled. It is at least 1."""


def compute_candidate_features(
    items: Sequence[TagRankingInput], cohesion_table: Mapping[str, float]
) -> list[np.ndarray]:
    """Return [candidates, FEATURE_COUNT] for each of `items`. The first column is the logit of the prior."""
    return [
        _compute_item_features(item, cosines_by_name, cohesion_table)
        for item, cosines_by_name in zip(items, _compute_cosines(items), strict=True)
    ]


def _join_lowercase_text(item: TagRankingInput) -> str:
    return f"{item.title}\n{item.body}".lower()


def _compute_item_features(
    item: TagRankingInput, cosines_by_name: Mapping[str, float], cohesion_table: Mapping[str, float]
) -> np.ndarray:
    """The constants scale the features to a magnitude near 1. Stored weights depend on them and on the order."""
    text = _join_lowercase_text(item)
    names = [candidate.name.lower() for candidate in item.candidates]
    rows = []
    for rank, (candidate, name) in enumerate(zip(item.candidates, names, strict=True)):
        prior = min(max(candidate.prior, MIN_PRIOR), MAX_PRIOR)
        offset = text.find(name)
        rows.append(
            [
                math.log(prior / (1 - prior)),
                any(source in candidate.sources for source in ("text", "ocr", "subtitles", "speech")),
                "entity" in candidate.sources,
                "mapped" in candidate.sources,
                "editor" in candidate.sources,
                offset < 0,
                0 <= offset < len(item.title),
                math.log1p(text.count(name)),
                math.log(len(text.encode())) / 2 - 2,
                math.log(len(name.encode())) - 2,
                name.isascii(),
                math.log1p(rank) - 1,
                any(name in higher_name for higher_name in names[:rank]),
                any(higher_name in name for higher_name in names[:rank]),
                3 * cosines_by_name.get(name, 0.0),  # only for a tag that the text does not contain
                *compute_cohesion_features(name, text, offset, cohesion_table),
            ]
        )
    return np.array(rows, np.float32)


def _compute_cosines(items: Sequence[TagRankingInput]) -> list[dict[str, float]]:
    """Return, for each item, the word vectors' cosine between its lead and each candidate that its text lacks."""
    absent_names_by_item = []
    texts_to_embed = []
    for item in items:
        text = _join_lowercase_text(item)
        absent_names = [name for candidate in item.candidates if (name := candidate.name.lower()) not in text]
        absent_names_by_item.append(absent_names)
        if absent_names:
            texts_to_embed += [text[:LEAD_LENGTH], *absent_names]
    if not texts_to_embed:
        return [{} for _ in items]
    vectors = iter(load_text_encoder(WORD_VECTORS_PREFIX + SENTENCE_ENCODER).embed_texts(texts_to_embed))
    cosines_by_item: list[dict[str, float]] = [{} for _ in items]
    for cosines_by_name, absent_names in zip(cosines_by_item, absent_names_by_item, strict=True):
        if absent_names:
            text_vector = next(vectors)
            cosines_by_name |= {name: float(text_vector @ next(vectors)) for name in absent_names}
    return cosines_by_item


def build_pair_windows(item: TagRankingInput, tokenizer: WindowTokenizer) -> list[PairWindow]:
    """Pair each candidate of `item` with its title, or with the start of its body if it has no title."""
    names = [candidate.name for candidate in item.candidates]
    title, *tags = tokenizer.tokenize_texts([item.title or item.body[:LEAD_LENGTH], *names])
    title_ids = np.append(title.ids[:MAX_TITLE_TOKENS], tokenizer.separator_id)
    pairs = []
    for tag in tags:
        tag_ids = tag.ids[:MAX_TAG_TOKENS]
        pairs.append(PairWindow(np.append(title_ids, tag_ids), max(1, len(tag_ids))))
    return pairs


class TagRanker:
    """Serves a `TagCandidateScorer`, with its cross-encoder if it has one."""

    def __init__(self, model_directory: ModelDirectory) -> None:
        self._width = model_directory.config["width"]
        self._cohesion_table = model_directory.config["tightness"]

        def build_export() -> ExportSpec:
            from content_models.text.tag_ranking.network import TagCandidateScorer

            example_inputs = (np.ones((3, FEATURE_COUNT), np.float32), np.ones((3, self._width), np.float32))
            network = model_directory.load_weights(TagCandidateScorer(FEATURE_COUNT, self._width))
            return ExportSpec(network, example_inputs)

        self._network = load_network(f"tag ranker {model_directory.digest}", build_export, exact=True)
        self._cross_encoder = TextEncoder(model_directory.encoder) if model_directory.tuned_encoder_path else None

    def score_candidates(self, items: Sequence[TagRankingInput]) -> list[np.ndarray]:
        """Return, for each of `items`, the probability that each of its candidates is a correct tag."""
        features = compute_candidate_features(items, self._cohesion_table)
        inputs = zip(features, self._compute_tag_states(items), strict=True)
        return [sigmoid(logits) for logits in run_row_batches(self._network, inputs)]

    def _compute_tag_states(self, items: Sequence[TagRankingInput]) -> list[np.ndarray]:
        """Return, for each of `items`, the mean of the last layer over each tag's tokens [candidates, width]."""
        if not self._cross_encoder:
            return [np.zeros((len(item.candidates), self._width), np.float32) for item in items]
        pairs_by_item = [build_pair_windows(item, self._cross_encoder.tokenizer) for item in items]
        windows = [pair.token_ids for pairs in pairs_by_item for pair in pairs]
        outputs = iter(self._cross_encoder.encode_windows(windows))
        states_by_item = []
        for pairs in pairs_by_item:
            tag_states = [next(outputs).states[-pair.tag_length :, -self._width :] for pair in pairs]
            states_by_item.append(np.stack([states.mean(axis=0, dtype=np.float32) for states in tag_states]))
        return states_by_item
