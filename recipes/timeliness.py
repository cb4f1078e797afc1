"""Rebuild the timeliness starter: `python recipes/timeliness.py DATA`."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from scipy import sparse

from content_models.hybrid_matrix import HybridMatrix
from content_models.model_directory import ModelDirectory
from content_models.model_names import SHARED_ENCODER
from content_models.text.classifier.linear import SparseFeaturizer, compute_document_vectors, list_leading_tokens
from content_models.text.classifier.model import encode_documents
from content_models.text.documents import Document
from content_models.training.ridge import cross_fit_ridge
from corpora import Row, create_parser, load_class_examples, load_rows
from model_labelled import EXAMPLES_DIRECTORY
from understanding.learning.tasks.timeliness import TimelinessTask
from understanding.pipeline.task import Example, create_item
from understanding.profile import TTL_CLASSES

MAX_BODY_CHARACTERS = 400
"""The labels were given on the opening of each article."""
MIN_TOKEN_FREQUENCY = 2
TEMPERATURE = 0.2
"""Turns the regression's outputs, which lie between about 0 and 1, into logits."""


def iter_examples(data_directory: Path) -> Iterator[Example[str]]:
    """Yield the model-labelled rows of the public data sets, and then the model-written texts."""

    @cache
    def load_rows_by_id(dataset: str) -> dict[str, Row]:
        return {row["id"]: row for row in load_rows(data_directory, dataset)}

    with (EXAMPLES_DIRECTORY / "timeliness_labels.tsv").open(encoding="utf-8") as labels_file:
        for label in csv.DictReader(labels_file, delimiter="\t"):
            row = load_rows_by_id(label["dataset"])[label["id"]]
            title = row.get("title") or row.get("text") or ""
            body = (row.get("body") or "")[:MAX_BODY_CHARACTERS]
            yield Example(create_item(title=title, body=body), label["ttl_class"])
    for ttl_class, texts in load_class_examples("timeliness_examples.toml").items():
        for text in texts:
            title, _, body = text.partition("//")
            yield Example(create_item(title=title, body=body), ttl_class)


def fit_starter(documents: Sequence[Document], labels: Sequence[str], output_directory: Path) -> float:
    """Fit a ridge regression of the one-hot `labels`, write it, and return its cross-validated accuracy."""
    cue_groups = {
        name: [word.replace("_", " ") for word in words]
        for name, words in load_class_examples("timeliness_cues.toml").items()
    }
    token_counts = Counter(token_id for document in documents for token_id in list_leading_tokens(document))
    token_ids = sorted(token_id for token_id, count in token_counts.items() if count >= MIN_TOKEN_FREQUENCY)
    featurizer = SparseFeaturizer(token_ids, cue_groups)
    sparse_columns = sparse.lil_array((len(documents), featurizer.column_count), dtype=np.float32)
    for row_index, features in enumerate(map(featurizer.extract_features, documents)):
        sparse_columns[row_index, list(features)] = list(features.values())
    class_indices = np.array([TTL_CLASSES.index(label) for label in labels])
    targets = np.eye(len(TTL_CLASSES))[class_indices]
    matrix = HybridMatrix(sparse_columns.tocsr(), compute_document_vectors(documents))
    fit = cross_fit_ridge(matrix, targets, np.ones_like(targets))
    config = {
        "task": TimelinessTask.name,
        "method": "linear",
        "encoder": SHARED_ENCODER,
        "classes": [[ttl_class] for ttl_class in TTL_CLASSES],
        "labels_are_lists": False,
        "temperature": TEMPERATURE,
        "cues": cue_groups,
    }
    arrays = {
        "token_ids": np.array(token_ids, np.int32),
        "sparse_weights": fit.weights[: featurizer.column_count],
        "dense_weights": fit.weights[featurizer.column_count :],
        "bias": fit.intercept,
    }
    ModelDirectory.write(output_directory, config, arrays)
    return float(np.mean(fit.out_of_fold.argmax(axis=1) == class_indices))


def main() -> None:
    options = create_parser("timeliness", __doc__).parse_args()
    task = TimelinessTask()
    rows = [(task.get_weighted_texts(example.item), example.label) for example in iter_examples(options.data_directory)]
    weighted_texts, labels = zip(*(row for row in rows if row[0]), strict=True)
    accuracy = fit_starter(encode_documents(weighted_texts, SHARED_ENCODER), labels, options.output_directory)
    print(f"Cross-validated accuracy on {len(labels):,} rows: {accuracy:.3f}")


if __name__ == "__main__":
    main()
