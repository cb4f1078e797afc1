"""The options that a user sets for a training run, and the schedule that a method derives from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from content_models.model_names import BERT_BY_LANGUAGE, SHARED_ENCODER
from content_models.pretrained import pin_model_name


@dataclass(frozen=True)
class TrainingSchedule:
    """The hyperparameters of one call of `fit_network`."""

    epochs: int
    batch_size: int
    learning_rate: float
    encoder_learning_rate: float = 0
    """The peak learning rate of the pretrained parameters, whose names start with `encoder.`."""
    weight_decay: float = 0.01
    early_stopping_epochs: int = 3
    """Training stops after this many epochs without a new best validation score."""
    mixed_precision: bool = True
    clips_gradients: bool = True
    seed: int = 0


@dataclass(frozen=True)
class TrainingOptions:
    """A user's choices for a training run. None selects the method's default."""

    method: str
    encoder: str | None = None
    language: str | None = None
    """The language of nearly all of the data, if there is one."""
    epochs: int | None = None
    seed: int = 0

    @cached_property
    def _pinned_encoder(self) -> str | None:
        """`encoder`, with the latest commit if it is a hub repository. The model's config stores this name."""
        return pin_model_name(self.encoder) if self.encoder else None

    @property
    def shared_encoder(self) -> str:
        """`encoder`, or else the one that the pipeline runs anyway, so that the model needs no extra encoder pass."""
        return self._pinned_encoder or SHARED_ENCODER

    @property
    def native_encoder(self) -> str:
        """`encoder`, or else the monolingual BERT of `language` if there is one."""
        return self._pinned_encoder or BERT_BY_LANGUAGE.get(self.language or "", SHARED_ENCODER)

    def build_schedule(
        self, default_epochs: int, batch_size: int, learning_rate: float, **schedule_fields: Any
    ) -> TrainingSchedule:
        """Return a schedule with the user's `seed`, and the user's `epochs` in place of `default_epochs` if set."""
        epochs = self.epochs or default_epochs
        return TrainingSchedule(epochs, batch_size, learning_rate, seed=self.seed, **schedule_fields)


def compute_epoch_count(example_count: int, target_sample_count: int, min_epochs: int, max_epochs: int) -> int:
    """Return target_sample_count / example_count, rounded and clamped to [min_epochs, max_epochs]."""
    return max(min_epochs, min(max_epochs, round(target_sample_count / example_count)))
