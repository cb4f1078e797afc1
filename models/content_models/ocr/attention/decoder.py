"""The layers that both recognisers share: a BiLSTM encoder, multi-head attention and an LSTM decoder."""

import torch
from torch import Tensor, nn

from content_models.layers import BiLstm


class AttentionSeq2Seq(nn.Module):
    """An attention decoder that is aligned by a CTC head (after Hu et al., 2020). A subclass adds the output layer.

    An autoregressive decoder needs millions of lines to learn its alignment. Here the CTC head locates each character,
    attention is biased towards that step, and the decoder corrects the CTC head's prediction. The decoder's input is
    the encoder's state at each character, so all characters are decoded in one pass.
    """

    def __init__(self, width: int, head_count: int = 4) -> None:
        super().__init__()
        self.lstm = BiLstm(width, width)
        self.decoder = nn.LSTM(width, width // 2, batch_first=True)
        self.queries = nn.Linear(width // 2, width)
        self.keys = nn.Linear(width, width)
        # The logarithm of each attention head's penalty per step of distance from the character.
        self.reach = nn.Parameter(torch.linspace(0, -3, head_count)[:, None, None])
        self.merge = nn.Linear(width + width // 2, width)
        self.norm = nn.LayerNorm(width)
        nn.init.zeros_(self.merge.weight)

    def encode_columns(self, columns: Tensor) -> Tensor:
        """Return the encoder's states for `columns`. Both are [lines, steps, width]."""
        return columns + self.lstm(columns, torch.ones_like(columns[..., 0], dtype=torch.float32))

    def decode_states(self, states: Tensor, character_steps: Tensor) -> Tensor:
        """Return the decoder's outputs [lines, characters, width] at `character_steps` [lines, characters]."""
        character_states = gather_steps(states, character_steps)
        hidden, _ = self.decoder(character_states)
        queries, keys, values = (
            tensor.unflatten(2, (len(self.reach), -1)).transpose(1, 2)
            for tensor in (self.queries(hidden), self.keys(states), states)
        )
        step_indices = torch.ones_like(states[:, None, :, 0], dtype=torch.float32).cumsum(2) - 1
        distances = (step_indices - character_steps[..., None]).abs()
        scores = queries @ keys.transpose(2, 3) * keys.shape[3] ** -0.5 - self.reach.exp() * distances[:, None]
        context = (scores.softmax(3).to(values.dtype) @ values).transpose(1, 2).flatten(2)
        return character_states + self.merge(torch.cat([hidden, context], dim=2))


def gather_steps(sequences: Tensor, steps: Tensor) -> Tensor:
    """Return the vectors of `sequences` [lines, steps, width] at `steps` [lines, characters]."""
    return sequences.gather(1, steps[..., None].expand(-1, -1, sequences.shape[2]))


def locate_characters(ctc_logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first step of each character on the best CTC path [lines, steps], and the character counts [lines]."""
    best_labels = ctc_logits.argmax(2)
    previous_labels = nn.functional.pad(best_labels, (1, 0))[:, :-1]
    is_start = ((best_labels > 0) & (best_labels != previous_labels)).float()
    step_numbers = torch.ones_like(is_start).cumsum(1)
    # [lines, characters, steps]: whether the step belongs to the character.
    is_in_character = (is_start.cumsum(1)[:, None] == step_numbers[..., None]).float()
    character_steps = (is_in_character * (is_start * (step_numbers - 1))[:, None]).sum(2)
    return character_steps.long(), is_start.sum(1).long()
