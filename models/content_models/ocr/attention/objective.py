"""The loss of both recognisers."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from content_models.ocr.attention.decoder import locate_characters

DECODER_LOSS_WEIGHT = 0.5


def compute_recognition_loss(ctc_logits: Tensor, decode: Callable[[Tensor], Tensor], targets: Tensor) -> Tensor:
    """Return the sum of the CTC loss and the decoder's loss, for `targets` [lines, characters] padded with 0.

    `decode` maps character steps to logits. It is trained only on lines whose length the CTC head predicts correctly.
    """
    lengths = (targets > 0).sum(1)
    step_counts = torch.full_like(lengths, ctc_logits.shape[1])
    log_probabilities = ctc_logits.float().log_softmax(2).transpose(0, 1)
    ctc_loss = nn.functional.ctc_loss(log_probabilities, targets, step_counts, lengths, zero_infinity=True)

    character_steps, character_counts = locate_characters(ctc_logits.detach())
    is_aligned = character_counts == lengths
    if not is_aligned.any():
        return ctc_loss
    decoder_logits = decode(character_steps[:, : targets.shape[1]])[is_aligned].float()
    decoder_targets = targets[is_aligned, : decoder_logits.shape[1]].flatten()
    decoder_loss = nn.functional.cross_entropy(decoder_logits.flatten(0, 1), decoder_targets, ignore_index=0)
    return ctc_loss + DECODER_LOSS_WEIGHT * decoder_loss
