"""Select the entities over which a link model's softmax is computed."""

import torch
from torch import Tensor

MAX_RANDOM_NEGATIVES = 1024


def sample_candidates(tails: Tensor, entity_count: int) -> tuple[Tensor, Tensor]:
    """Return the candidate entities for a batch with `tails`, and the index of each tail among them.

    They are random entities and the tails themselves, which tend to be the frequent entities. In a small graph, all
    entities are candidates.
    """
    random_negatives = torch.randint(entity_count, (min(MAX_RANDOM_NEGATIVES, len(tails)),), device=tails.device)
    if entity_count <= 2 * MAX_RANDOM_NEGATIVES:
        return torch.arange(entity_count, device=tails.device), tails
    candidates, candidate_indices = torch.cat([tails, random_negatives]).unique(return_inverse=True)
    return candidates, candidate_indices[: len(tails)]
