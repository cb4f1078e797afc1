"""Ranking metrics for click models and probing models."""

import numpy as np
from scipy.stats import rankdata, spearmanr

CHALLENGE_WEIGHTS = {"read_comment": 4, "like": 3, "click_avatar": 2, "share": 1}
"""The action weights of the WeChat Big Data Challenge 2021."""
TOP_K = 5
HIT_RATE_FRACTION = 0.05


def compute_user_auc(users: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the mean AUC of the users who have both labels, or NaN if no user has. A tie counts as half."""
    _, user_indices = np.unique(users, return_inverse=True)
    row_counts = np.bincount(user_indices)
    positive_counts = np.bincount(user_indices, labels)
    global_ranks = rankdata(user_indices * (len(scores) + 1) + rankdata(scores, "dense"))
    ranks_within_user = global_ranks - (row_counts.cumsum() - row_counts)[user_indices]
    pair_counts = positive_counts * (row_counts - positive_counts)
    rank_sums = np.bincount(user_indices, ranks_within_user * labels)
    correct_pair_counts = rank_sums - positive_counts * (positive_counts + 1) / 2
    has_pairs = pair_counts > 0
    if not has_pairs.any():
        return np.nan
    return float((correct_pair_counts[has_pairs] / pair_counts[has_pairs]).mean())


def compute_top_k_metrics(users: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """Return precision and NDCG of each user's TOP_K impressions, averaged over the users with a positive label."""
    shuffled_rows = np.random.default_rng(0).permutation(len(users))  # so that ties do not follow the input order
    order = shuffled_rows[np.lexsort((-scores[shuffled_rows], users[shuffled_rows]))]
    _, first_rows, user_indices, row_counts = np.unique(
        users[order], return_index=True, return_inverse=True, return_counts=True
    )
    ranks = np.arange(len(order)) - first_rows[user_indices]
    sorted_labels = labels[order]
    positive_counts = np.bincount(user_indices, sorted_labels)
    has_positive = positive_counts > 0
    if not has_positive.any():
        return {}
    is_top = ranks < TOP_K
    discounts = is_top / np.log2(ranks + 2)
    gains = np.bincount(user_indices, discounts * sorted_labels)[has_positive]
    ideal_gains = np.bincount(user_indices, discounts * (ranks < positive_counts[user_indices]))[has_positive]
    precisions = (np.bincount(user_indices, sorted_labels * is_top) / np.minimum(row_counts, TOP_K))[has_positive]
    return {f"precision@{TOP_K}": float(precisions.mean()), f"ndcg@{TOP_K}": float((gains / ideal_gains).mean())}


def compute_click_metrics(
    actions: list[str], users: np.ndarray, outcomes: np.ndarray, scores: np.ndarray
) -> dict[str, float]:
    """Return the AUC and the user AUC of each of `actions`, their weighted mean, and the first action's top-k metrics.

    `outcomes` and `scores` have a column for each action. The mean uses CHALLENGE_WEIGHTS if `actions` has all four of
    them, and equal weights otherwise. A metric that is undefined for the data is omitted.
    """
    metrics: dict[str, float] = {}
    for action_index, action in enumerate(actions):
        is_logged = ~np.isnan(outcomes[:, action_index])
        if not is_logged.any():
            continue
        action_users = users[is_logged]
        labels = outcomes[is_logged, action_index].astype(np.float64)
        action_scores = scores[is_logged, action_index]
        if not metrics:
            metrics |= compute_top_k_metrics(action_users, labels, action_scores)
        metrics[f"auc_{action}"] = compute_user_auc(np.zeros_like(action_users), labels, action_scores)
        metrics[f"uauc_{action}"] = compute_user_auc(action_users, labels, action_scores)
    metrics = {name: value for name, value in metrics.items() if not np.isnan(value)}

    action_weights = CHALLENGE_WEIGHTS if set(CHALLENGE_WEIGHTS) <= set(actions) else dict.fromkeys(actions, 1)
    weights = {f"uauc_{action}": weight for action, weight in action_weights.items() if f"uauc_{action}" in metrics}
    if not weights:
        return metrics
    weighted_sum = sum(metrics[name] * weight for name, weight in weights.items())
    return {"weighted_uauc": weighted_sum / sum(weights.values()), **metrics}


def count_top_items(item_count: int, fraction: float) -> int:
    """Return how many of `item_count` items are in the top `fraction`, which has at least one."""
    return max(1, round(fraction * item_count))


def compute_hit_rate(expected: np.ndarray, predicted: np.ndarray, fraction: float) -> float:
    """Return the share of the top `fraction` by `expected` that is in the top `fraction` by `predicted`."""
    top_count = count_top_items(len(expected), fraction)
    expected_top = np.argsort(-expected, kind="stable")[:top_count]
    predicted_top = np.argsort(-predicted, kind="stable")[:top_count]
    return len(np.intersect1d(expected_top, predicted_top)) / top_count


def compute_probe_metrics(expected: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return the mean absolute error and, unless either array is constant, Spearman's correlation and the hit rate."""
    metrics = {}
    if np.ptp(expected) and np.ptp(predicted):
        metrics["spearman"] = float(spearmanr(expected, predicted)[0])
        metrics["hit_rate@5%"] = compute_hit_rate(expected, predicted, HIT_RATE_FRACTION)
    metrics["mae"] = float(np.abs(expected - predicted).mean())
    return metrics
