"""Classifies documents into a two-level taxonomy that is given only by its names and keywords."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean
from typing import NamedTuple

import numpy as np

from content_models.logits import log_softmax
from content_models.model_directory import ModelDirectory
from content_models.runtime import ExportSpec, load_network
from content_models.runtime.batches import batch_by_width
from content_models.runtime.cache import get_or_create_array
from content_models.text.documents import (
    BATCH_WORD_COUNT,
    Document,
    WordBag,
    WordBagVectorizer,
    compute_document_vector,
    pad_bags,
)
from content_models.text.encoder.model import Encoder
from content_models.text.lexicon import Lexicon
from content_models.vectors import l2_normalize

MAX_UNDISCOUNTED_WORD_COUNT = 25
"""The keyword matches of a passage with more words are discounted, since some of them occur by chance."""
MIN_KNOWN_LEAF_SHARE = 0.75
"""The learned offsets apply to a taxonomy if this share of its leaves are those that they were trained for. They
lower the accuracy on any other."""
TITLE_TOKEN_COUNT = 30
ARTICLE_TOKEN_COUNT = 100
"""A title and an article have separate temperatures. That of a document between these lengths is interpolated."""


@dataclass(frozen=True)
class Leaf:
    """A second-level class. Its `repr` is part of the cache key of the prototypes."""

    parent: int
    """The index of its first-level class."""
    names: Sequence[str]
    """Its path in each language."""
    keywords: Sequence[str]


class CategoryFeatures(NamedTuple):
    """The inputs of `PrototypeScorer` for one document."""

    vector: np.ndarray
    bag: WordBag
    keyword_scores: np.ndarray
    """[leaves]"""


def build_parent_matrix(leaves: Sequence[Leaf]) -> np.ndarray:
    """Return the one-hot first-level class of each of `leaves` [leaves, first_levels]."""
    parent_indices = [leaf.parent for leaf in leaves]
    return np.eye(max(parent_indices) + 1, dtype=np.float32)[parent_indices]


class ClassPrototypes:
    """A taxonomy as the network reads it: a prototype vector for each leaf, and the leaves of each keyword.

    `background` is the direction that the vectors of all texts share. It is removed from the prototypes, because a
    class whose name lies near it would otherwise attract texts on any subject.
    """

    def __init__(self, leaves: Sequence[Leaf], encoder: Encoder, background: Sequence[float] = ()) -> None:
        self.background = background
        self.encoder_name = encoder.config.name
        self.leaf_names = [leaf.names[0] for leaf in leaves]
        self.parent_matrix = build_parent_matrix(leaves)
        cache_key = f"prototypes {encoder.config.output_cache_key} {leaves}"
        self.vectors = get_or_create_array(cache_key, lambda: _compute_prototypes(leaves, encoder))
        if background:
            direction = l2_normalize(np.array(background, np.float32))
            self.vectors = l2_normalize(self.vectors - np.outer(self.vectors @ direction, direction))
        self._leaf_indices_by_keyword = defaultdict(list)
        for leaf_index, leaf in enumerate(leaves):
            for keyword in {keyword.lower() for keyword in leaf.keywords}:
                self._leaf_indices_by_keyword[keyword].append(leaf_index)
        self._lexicon = Lexicon(self._leaf_indices_by_keyword)

    def compute_keyword_scores(self, document: Document) -> np.ndarray:
        """Score each leaf by its keywords in `document` [leaves]. Distinct keywords score more than repeats of one."""
        keyword_weights: defaultdict[str, float] = defaultdict(float)
        for passage, passage_weight in document:
            length_discount = min(1.0, (MAX_UNDISCOUNTED_WORD_COUNT / max(1, len(passage.words))) ** 0.5)
            counts = Counter(keyword for keyword, _ in self._lexicon.find_terms(passage.text, passage.words))
            for keyword, count in counts.items():
                keyword_weights[keyword] += passage_weight * length_discount * count**0.5
        scores = np.zeros(len(self.parent_matrix), np.float32)
        for keyword, keyword_weight in keyword_weights.items():
            leaf_indices = self._leaf_indices_by_keyword[keyword]
            scores[leaf_indices] += keyword_weight / len(leaf_indices) ** 0.5
        return np.log1p(scores)


def _compute_prototypes(leaves: Sequence[Leaf], encoder: Encoder) -> np.ndarray:
    """Return [leaves, width]: the mean of each leaf's names and of its keywords, with equal weights, centred."""
    remaining_vectors = iter(encoder.embed_texts([text for leaf in leaves for text in (*leaf.names, *leaf.keywords)]))
    prototypes = []
    for leaf in leaves:
        name_vectors = [next(remaining_vectors) for _ in leaf.names]
        keyword_vectors = [next(remaining_vectors) for _ in leaf.keywords]
        group_means = [l2_normalize(np.sum(vectors, 0)) for vectors in (name_vectors, keyword_vectors) if vectors]
        prototypes.append(l2_normalize(np.sum(group_means, 0)))
    # The component that all prototypes share does not separate them. The factor keeps a single prototype non-zero.
    shared_component = np.mean(prototypes, axis=0) * (1 - 1 / len(prototypes))
    return l2_normalize(np.array(prototypes) - shared_component).astype(np.float32)


def _raise_weights(document: Document) -> Document:
    """Scale the weights of `document` to a sum of at least 1, as in training, so a title's keywords count fully."""
    total_weight = min(1.0, sum(weight for _, weight in document))
    return [(passage, weight / total_weight) for passage, weight in document]


def count_tokens(document: Document) -> int:
    """Return the number of tokens in all passages of `document`."""
    return sum(len(passage.ids) for passage, _ in document)


def extract_category_features(
    document: Document, vectorizer: WordBagVectorizer, prototypes: ClassPrototypes
) -> CategoryFeatures:
    """Return the features of `document` for the taxonomy of `prototypes`."""
    keyword_scores = prototypes.compute_keyword_scores(document)
    return CategoryFeatures(compute_document_vector(document), vectorizer(document), keyword_scores)


def collate_features(batch: Sequence[CategoryFeatures], prototypes: ClassPrototypes) -> tuple[np.ndarray, ...]:
    """Return the arguments of `PrototypeScorer.forward` for `batch`."""
    vectors, bags, keyword_scores = zip(*batch, strict=True)
    return np.stack(vectors), *pad_bags(bags), np.stack(keyword_scores), prototypes.vectors, prototypes.parent_matrix


class PrototypeClassifier:
    """Serves a `PrototypeScorer` for the taxonomy of `prototypes`."""

    def __init__(self, model_directory: ModelDirectory, prototypes: ClassPrototypes) -> None:
        config = model_directory.config

        def build_export() -> ExportSpec:
            from content_models.text.category.network import PrototypeScorer

            network = model_directory.load_weights(PrototypeScorer(config["width"], len(config["words"]) + 1))
            bag = WordBag(np.arange(3), np.ones(3, np.float32))
            example = CategoryFeatures(prototypes.vectors[0], bag, prototypes.parent_matrix[:, 0])
            return ExportSpec(network, collate_features([example, example], prototypes))

        self._prototypes = prototypes
        self._vectorizer = WordBagVectorizer(config["words"])
        # The starter of release 49a7e3a has only `temperature`, applies its offsets to every taxonomy, and reads
        # weights as they are. Users' adapters were fitted on those logits.
        self._raises_weights = "leaves" in config
        known_leaves = set(config.get("leaves", prototypes.leaf_names))
        known_leaf_share = mean(name in known_leaves for name in prototypes.leaf_names)
        self._applies_offsets = known_leaf_share >= MIN_KNOWN_LEAF_SHARE
        temperature = config["temperature" if self._applies_offsets else "other_temperature"]
        article_temperature = config.get("article_temperature", temperature) if self._applies_offsets else temperature
        self._temperatures = (temperature, article_temperature)
        self._leaf_temperature = config.get("leaf_temperature", 1) if self._applies_offsets else temperature
        self._network = load_network(f"category head {model_directory.digest}", build_export, exact=True)

    def predict_logits(self, documents: Sequence[Document]) -> tuple[np.ndarray, np.ndarray]:
        """Return the calibrated first-level logits [documents, first_levels] and leaf logits [documents, leaves]."""
        if self._raises_weights:
            documents = list(map(_raise_weights, documents))
        features = [extract_category_features(document, self._vectorizer, self._prototypes) for document in documents]
        leaf_count, first_level_count = self._prototypes.parent_matrix.shape
        first_level_logits = np.zeros((len(documents), first_level_count), np.float32)
        leaf_logits = np.zeros((len(documents), leaf_count), np.float32)
        for indices in batch_by_width((row.bag.padded_length for row in features), BATCH_WORD_COUNT):
            inputs = collate_features([features[index] for index in indices], self._prototypes)
            first_level_logits[indices], leaf_logits[indices] = self._network(*inputs)
        if not self._applies_offsets:
            probabilities = np.exp(log_softmax(leaf_logits)) @ self._prototypes.parent_matrix
            first_level_logits = np.log(probabilities.clip(min=np.finfo(np.float32).tiny))
        token_counts = [count_tokens(document) for document in documents]
        temperatures = np.interp(token_counts, (TITLE_TOKEN_COUNT, ARTICLE_TOKEN_COUNT), self._temperatures)
        return first_level_logits / temperatures[:, None].astype(np.float32), leaf_logits / self._leaf_temperature
