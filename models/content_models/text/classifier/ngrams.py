"""A linear classifier on the TF-IDF vector of a document's units, unit bigrams and words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.documents import Document
from content_models.text.passage import Passage
from content_models.vectors import l2_normalize

if TYPE_CHECKING:
    from scipy import sparse

NGRAMS_MEMBER_NAME = "ngrams"
MAX_TERM_COUNT = 150_000
MAX_WEIGHT_COUNT = 10_000_000
"""Limits terms times classes, which is the size of a linear model on these vectors."""


def extract_ngrams(passage: Passage) -> list[str]:
    """Return the lower-cased terms of `passage`, with repeats."""
    units = [unit.lower() for unit in passage.get_unit_texts()]
    words = [word.text.lower() for word in passage.words if len(word.text) > 1]
    return [*units, *map(" ".join, pairwise(units)), *words]


def _count_ngrams(document: Document) -> Counter[str]:
    return Counter(chain.from_iterable(extract_ngrams(passage) for passage, _ in document))


class SparseVector(NamedTuple):
    """The non-zero elements of a vector."""

    columns: np.ndarray
    values: np.ndarray


class NgramVectorizer:
    """Converts a document to an L2-normalised vector over `terms`: logarithmic frequency times `idf` [terms]."""

    def __init__(self, terms: Sequence[str], idf: np.ndarray) -> None:
        self.terms = terms
        self.idf = idf.astype(np.float32)
        self._columns_by_term = {term: column for column, term in enumerate(terms)}

    @classmethod
    def from_documents(cls, documents: Iterable[Document], class_count: int) -> Self:
        """Keep the terms that occur in the most `documents`."""
        frequencies: Counter[str] = Counter()
        document_count = 0
        for document in documents:
            frequencies.update(_count_ngrams(document).keys())
            document_count += 1
        frequent_terms = dict(frequencies.most_common(min(MAX_TERM_COUNT, MAX_WEIGHT_COUNT // class_count)))
        idf = 1 + np.log((1 + document_count) / (1 + np.array(list(frequent_terms.values()))))
        return cls(list(frequent_terms), idf)

    def __call__(self, document: Document) -> SparseVector:
        counts = _count_ngrams(document)
        known_terms = [term for term in counts if term in self._columns_by_term]
        columns = np.array([self._columns_by_term[term] for term in known_terms], np.int64)
        values = (1 + np.log(np.array([counts[term] for term in known_terms], np.float32))) * self.idf[columns]
        return SparseVector(columns, l2_normalize(values))

    def build_matrix(self, documents: Iterable[Document]) -> sparse.csr_array:
        """Return the vectors of `documents` as the rows of a matrix [documents, terms]."""
        from scipy import sparse  # serving does not need it

        columns, values = zip(*map(self, documents), strict=True)
        row_starts = np.cumsum([0, *map(len, columns)])
        shape = (len(columns), len(self.terms))
        return sparse.csr_array((np.concatenate(values), np.concatenate(columns), row_starts), shape=shape)


class NgramClassifier(NamedTuple):
    """Returns logits [documents, classes]. It is stored as the member `NGRAMS_MEMBER_NAME` of another model."""

    vectorizer: NgramVectorizer
    weights: np.ndarray
    """[terms, classes]"""

    @classmethod
    def load_member(cls, parent: ModelDirectory) -> Self:
        """Read the classifier that `write_member` stored in `parent`."""
        member = parent.members[parent.config["members"].index(NGRAMS_MEMBER_NAME)]
        arrays = member.load_arrays()
        return cls(NgramVectorizer(member.config["terms"], arrays["idf"]), arrays["term_weights"])

    def write_member(self, parent: ModelDirectory) -> ModelDirectory:
        """Store the classifier in `parent`, and return the updated `parent`."""
        arrays = {"idf": self.vectorizer.idf, "term_weights": self.weights}
        ModelDirectory.write(parent.path / NGRAMS_MEMBER_NAME, {"terms": self.vectorizer.terms}, arrays)
        return parent.update_config(members=[*parent.config.get("members", ()), NGRAMS_MEMBER_NAME])

    def __call__(self, documents: Sequence[Document]) -> np.ndarray:
        return np.array([values @ self.weights[columns] for columns, values in map(self.vectorizer, documents)])
