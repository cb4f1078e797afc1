"""The fusion ranker: a linear model of a candidate's signals, which is trained with a listwise softmax loss."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

L2_PENALTY = 20
"""The strength of the prior that the weights of standardized signals equal their initial values."""


class CandidateList(NamedTuple):
    """The candidates of one request, as a training example."""

    signals: np.ndarray
    """[candidates, signals]"""
    targets: np.ndarray
    """The weight of each candidate that the user engaged with, and 0 for the others. At least one is positive."""
    offsets: np.ndarray
    """A known part of each logit that is not a property of the candidate, such as the effect of its position."""


def compute_fusion_logits(signals: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> np.ndarray:
    """Return the weighted sum of `signals`, each of the shape [candidates]. Both are keyed by the signal's name."""
    return np.sum([weight * signals[name] for name, weight in weights.items()], axis=0)


def fit_fusion_weights(candidate_lists: Sequence[CandidateList], initial_weights: np.ndarray) -> np.ndarray:
    """Return the weights [signals] that minimize the softmax cross-entropy of each list's targets."""
    from scipy.optimize import minimize

    signals = np.concatenate([candidates.signals - candidates.signals.mean(axis=0) for candidates in candidate_lists])
    targets = np.concatenate([candidates.targets / candidates.targets.sum() for candidates in candidate_lists])
    offsets = np.concatenate([candidates.offsets for candidates in candidate_lists])
    lengths = np.array([len(candidates.targets) for candidates in candidate_lists])
    starts = np.cumsum(lengths) - lengths
    initial_logits = signals @ initial_weights + offsets
    scales = np.maximum(signals.std(axis=0), 1e-3)
    standardized_signals = (signals / scales).astype(np.float32)

    def compute_loss_and_gradient(updates: np.ndarray) -> tuple[float, np.ndarray]:
        logits = initial_logits + standardized_signals @ updates.astype(np.float32)
        logits -= np.repeat(np.maximum.reduceat(logits, starts), lengths)
        log_probabilities = logits - np.repeat(np.log(np.add.reduceat(np.exp(logits), starts)), lengths)
        errors = (np.exp(log_probabilities) - targets).astype(np.float32)
        loss = -targets @ log_probabilities + L2_PENALTY * updates @ updates / 2
        return loss, errors @ standardized_signals + L2_PENALTY * updates

    result = minimize(compute_loss_and_gradient, np.zeros(len(scales)), jac=True, method="L-BFGS-B", tol=1e-6)
    return initial_weights + result.x / scales
