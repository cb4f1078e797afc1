"""Tests the parts of the text classifiers on inputs whose correct result is known."""

from itertools import permutations

import numpy as np
import pytest
import torch
from scipy import sparse

from content_models.text.classifier.neural import build_sequence_network
from content_models.text.classifier.stacked import get_lead_text
from content_models.text.classifier.token_embedding import EMBEDDING_CONFIG
from content_models.text.passage import Passage
from content_models.training import kernel_ridge
from content_models.training.loop import fit_network, to_tensors
from content_models.training.options import TrainingSchedule
from content_models.training.ridge import SPARSE_PENALTY, compute_class_targets, fit_sparse_ridge


@pytest.mark.parametrize(("method", "gap_length"), [("textcnn", 0), ("lstm", 4)])
def test_sequence_network_learns_the_order_of_tokens(method, gap_length):
    # Each row has the same tokens as one of the other class. The gap is wider than any kernel of the TextCNN.
    pairs = list(permutations(range(1, 5), 2))
    token_ids = np.array([[first, *[0] * gap_length, second] for first, second in pairs])
    token_vectors = np.random.default_rng(0).normal(size=(5, 16)).astype(np.float32)[token_ids]
    inputs = to_tensors([token_vectors, token_ids, np.ones(token_ids.shape, np.float32)])
    [labels] = to_tensors([np.array([int(first < second) for first, second in pairs])])
    config = EMBEDDING_CONFIG | {"method": method, "width": 16, "tokens": [1, 2, 3, 4], "classes": ["a", "b"]}
    network = fit_network(
        lambda: build_sequence_network(config),
        range(60),
        lambda network, _: torch.nn.functional.cross_entropy(network(*inputs), labels),
        TrainingSchedule(epochs=1, batch_size=1, learning_rate=1e-2, mixed_precision=False),
    )
    assert network(*inputs).argmax(1).tolist() == labels.tolist()


def test_kernel_ridge_equals_the_direct_solution_with_and_without_each_fold():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 12)).astype(np.float32)
    features[-1] = features[-2]
    targets = rng.normal(size=(40, 3)).astype(np.float32)
    folds = [np.arange(10), np.arange(20, 30)]
    fit = kernel_ridge.cross_fit_kernel_ridge(features, targets, folds)

    vectors = (features - features.mean(0)) / features.std(0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    matrix = np.exp(-((vectors[:, None] - vectors) ** 2).sum(2))

    def predict_without_rows(excluded_rows):
        rows = np.setdiff1d(np.arange(40), excluded_rows)
        regularized = matrix[np.ix_(rows, rows)] + kernel_ridge.PENALTY * np.eye(len(rows))
        return matrix[:, rows] @ np.linalg.solve(regularized, targets[rows])

    assert fit.kernel(features) @ fit.weights == pytest.approx(predict_without_rows([]), abs=1e-4)
    assert fit.out_of_fold == pytest.approx(np.vstack([predict_without_rows(fold)[fold] for fold in folds]), abs=1e-4)


def test_kernel_ridge_learns_xor_from_at_most_the_row_limit(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "MAX_ROW_COUNT", 200)
    features = np.random.default_rng(0).normal(size=(300, 2)).astype(np.float32)
    targets = np.sign(features.prod(1, keepdims=True))
    fit = kernel_ridge.cross_fit_kernel_ridge(features, targets, [np.arange(100)])
    assert fit.weights.shape == (200, 1)
    assert (np.sign(fit.out_of_fold) == targets[:100]).mean() > 0.9


def test_sparse_ridge_ignores_excluded_rows():
    features = sparse.csr_array(np.eye(3, dtype=np.float32))
    weights = fit_sparse_ridge(features, np.ones((3, 1), np.float32), np.array([1]))
    assert weights[:, 0] * (1 + SPARSE_PENALTY) == pytest.approx([1, 0, 1])


def test_partial_label_is_divided_by_class_frequency():
    allowed_mask = np.array([[1, 0, 0]] * 3 + [[0, 0, 1], [1, 1, 0]], bool)
    targets, class_counts = compute_class_targets(allowed_mask)
    assert class_counts.tolist() == [4.5, 1.5, 2]
    assert targets[4] - targets[3] == pytest.approx([0.75, 0.25, -1])


def test_lead_text_has_the_title_and_the_body_but_not_the_tags():
    fields = [("title", 0.5), ("body", 1.0), ("tags", 0.3)]
    assert get_lead_text([(Passage(text, np.empty(0), np.empty(0)), weight) for text, weight in fields]) == "title body"


def test_released_config_builds_the_released_embedding():
    embedding = build_sequence_network({"method": "textcnn", "width": 4, "tokens": [7], "classes": ["a", "b"]}).inputs
    torch.nn.init.ones_(embedding.learned.weight)
    token_vectors = torch.ones(1, 1, 4)
    outputs = embedding.eval()(token_vectors, torch.ones(1, 1, dtype=torch.long), torch.ones(1, 1))
    assert outputs.shape == (1, 1, 192)
    assert torch.equal(outputs, embedding.static(token_vectors) + 1)
