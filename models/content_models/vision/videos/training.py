"""Train the video classifiers and taggers."""

import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from content_models.model_directory import ModelDirectory, extract_weights
from content_models.runtime.batches import pad_rows
from content_models.runtime.machine import get_device
from content_models.training.head_init import initialize_with_ridge
from content_models.training.likelihood import compute_smoothed_nll, fit_temperature
from content_models.training.loop import CHECKPOINT_FILE, enable_autocast, fit_network, to_tensors
from content_models.training.options import TrainingOptions, TrainingSchedule, compute_epoch_count
from content_models.vision.image_text import siglip
from content_models.vision.videos.feature_store import FeatureStore
from content_models.vision.videos.model import TSN_METHODS, VideoFrames, find_parent_indices
from content_models.vision.videos.netvlad import VideoHead
from content_models.vision.videos.segments import SEGMENT_COUNT
from content_models.vision.videos.temporal import TemporalNetwork
from content_models.vision.videos.tsn import Tsn
from content_models.vision.videos.tsn_inputs import TsnInputStore

MAX_INITIALIZATION_ROWS = 2000
EVALUATION_BATCH_SIZE = 8
CLASS_NAME_WEIGHT = 1.4
"""The weight of the SigLIP vector of a class's name in the initial output layer."""
TAG_TARGET_OFFSET = 0.4
"""Subtracted from the 0 or 1 targets of the ridge fit, so that an absent tag starts with a negative logit."""
UNLABELLED_TAG_WEIGHT = 0.3
"""A tag that a row neither confirms nor rejects counts as a negative with this weight."""
MAX_OVERSAMPLING = 8

type VideoNetwork = Tsn | TemporalNetwork | VideoHead
type InputStore = TsnInputStore | FeatureStore


class LabelledVideo(NamedTuple):
    """A training video and its labels."""

    video: VideoFrames
    target: np.ndarray
    """[classes]. For a category, a boolean mask of the correct classes. For tags, 1 yes, -1 no and 0 unlabelled."""


class _Example(NamedTuple):
    inputs: Any
    """A path in the `InputStore` for a TSN, and otherwise the result of `VideoFrames.to_arrays`."""
    target: np.ndarray


def compute_partial_label_loss(logits: Tensor, targets: Tensor, parent_indices: Sequence[int | None]) -> Tensor:
    """Return the cross-entropy, averaged over each row's counted tags (Durand et al., 2019).

    `targets` is as in `LabelledVideo`. A tag with a parent counts only in rows that have the parent.
    """
    all_rows = torch.ones_like(targets[:, 0], dtype=torch.bool)
    has_parent = torch.stack([all_rows if index is None else targets[:, index] > 0 for index in parent_indices], dim=1)
    weights = torch.where(targets == 0, UNLABELLED_TAG_WEIGHT, 1.0) * has_parent
    losses = nn.functional.binary_cross_entropy_with_logits(logits, (targets > 0).float(), weights, reduction="none")
    return (losses.sum(1) / weights.sum(1)).mean()


def oversample_rows(targets: np.ndarray) -> np.ndarray:
    """Return the row indices of `targets`, each repeated according to its rarest tag (Gupta et al., 2019)."""
    tag_counts = np.maximum(1, (targets > 0).sum(axis=0))
    repeat_factors = np.where(targets > 0, np.sqrt(tag_counts.mean() / tag_counts), 1)
    repeat_counts = repeat_factors.max(axis=1).clip(1, MAX_OVERSAMPLING).round().astype(int)
    return np.repeat(np.arange(len(targets)), repeat_counts)


def _embed_class_names(label_paths: Sequence[Sequence[str]]) -> np.ndarray:
    """Return centred SigLIP vectors of the class names. Centring cancels meaningless names, which embed alike."""
    names = (re.sub("(?<=[a-z])(?=[A-Z])|_", " ", ", ".join(path)) for path in label_paths)
    vectors = siglip.embed_descriptions([f"a video of {name}." for name in names])
    return vectors - vectors.mean(axis=0)


def _get_head(network: VideoNetwork) -> VideoHead:
    return network if isinstance(network, VideoHead) else network.head


def _stack_targets(examples: Sequence[_Example]) -> Tensor:
    [targets] = to_tensors([np.stack([example.target for example in examples])])
    return targets


class _VideoObjective:
    """The initialization, the loss and the schedule of a TSN if there is an `input_store`, or else of a `VideoHead`."""

    def __init__(self, config: dict[str, Any], examples: list[_Example], input_store: InputStore | None) -> None:
        self._config = config
        self._examples = examples
        self._input_store = input_store
        self._parent_indices = find_parent_indices(config["classes"])
        self.is_tagging = examples[0].target.dtype != bool

    def build_network(self) -> VideoNetwork:
        """Return a network whose output layer is a ridge fit on the pooled vectors of the first examples."""
        network: VideoNetwork
        if isinstance(self._input_store, TsnInputStore):
            network = Tsn(self._config)
        elif self._input_store:
            network = TemporalNetwork(self._config)
        else:
            network = VideoHead(self._config, self._config["width"])
        network.eval().to(get_device())
        head = _get_head(network)
        examples = self._examples[:MAX_INITIALIZATION_ROWS]
        pooled_vectors = self._run_batches(network, head.pool_frames, examples)
        positives = (_stack_targets(examples) > 0).float()
        targets = positives - TAG_TARGET_OFFSET if self.is_tagging else nn.functional.normalize(positives, p=1)
        initialize_with_ridge(head.out, pooled_vectors, targets)
        if not isinstance(network, Tsn) and not self.is_tagging:
            [name_vectors] = to_tensors([_embed_class_names(self._config["classes"])])
            head.out.weight.data[:, : name_vectors.shape[1]] += CLASS_NAME_WEIGHT * name_vectors
        return network

    def build_schedule(self, options: TrainingOptions, example_count: int) -> TrainingSchedule:
        if isinstance(self._input_store, TsnInputStore):
            epochs = compute_epoch_count(example_count, target_sample_count=1200, min_epochs=3, max_epochs=30)
            schedule = options.build_schedule(epochs, batch_size=8, learning_rate=3e-4, encoder_learning_rate=1e-4)
        elif self._input_store:
            epochs = compute_epoch_count(example_count, target_sample_count=1200, min_epochs=4, max_epochs=40)
            schedule = options.build_schedule(epochs, batch_size=16, learning_rate=1e-3)
        elif self.is_tagging:
            epochs = compute_epoch_count(example_count, target_sample_count=6000, min_epochs=5, max_epochs=100)
            schedule = options.build_schedule(epochs, batch_size=32, learning_rate=1e-3)
        else:  # with a few hundred videos, more steps only make the ridge fit worse
            epochs = min(8, 1 + example_count // 1000)
            schedule = options.build_schedule(epochs, batch_size=32, learning_rate=1e-4)
        # The head is too sensitive for bfloat16, and is cheap in float32.
        return replace(schedule, mixed_precision=False, early_stopping_epochs=10)

    def compute_loss(self, network: VideoNetwork, batch: Sequence[_Example]) -> Tensor:
        logits = _get_head(network)(*self._build_head_inputs(network, batch))
        return self.compute_logit_loss(logits, batch)

    def compute_logit_loss(self, logits: Tensor, examples: Sequence[_Example]) -> Tensor:
        if self.is_tagging:
            return compute_partial_label_loss(logits, _stack_targets(examples), self._parent_indices)
        return compute_smoothed_nll(logits, _stack_targets(examples))

    def predict_logits(self, network: VideoNetwork, examples: Sequence[_Example]) -> Tensor:
        return self._run_batches(network, _get_head(network), examples)

    @torch.no_grad()
    def _run_batches(
        self, network: VideoNetwork, head_function: Callable[..., Tensor], examples: Sequence[_Example]
    ) -> Tensor:
        batches = batched(examples, EVALUATION_BATCH_SIZE, strict=False)
        return torch.cat([head_function(*self._build_head_inputs(network, batch)) for batch in batches])

    def _build_head_inputs(self, network: VideoNetwork, batch: Sequence[_Example]) -> list[Tensor]:
        """Return the frame vectors [videos, frames, width] and the frame weights [videos, frames] of `batch`."""
        if self._input_store is None or isinstance(network, VideoHead):
            columns = zip(*(example.inputs for example in batch), strict=True)
            return to_tensors([pad_rows(column, max(map(len, column))) for column in columns])
        arrays = [self._input_store.sample_inputs(example.inputs, augment=network.head.training) for example in batch]
        [inputs] = to_tensors([np.concatenate(arrays)])
        with enable_autocast(isinstance(network, Tsn)):
            frames = network.embed_frames(inputs if self._config.get("end_to_end") else inputs.float()).float()
        return [frames, torch.full_like(frames[..., 0], 1 / SEGMENT_COUNT)]


def train_video_model(
    train_videos: Iterable[LabelledVideo],
    validation_videos: Iterable[LabelledVideo],
    config: dict[str, Any],
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    """Train the model that `options.method` names. `validation_videos` select its epoch and its temperature.

    `config` has the task and the classes. A TSN has the frozen backbone, unless `options.encoder` names a ResNet to
    fine-tune. `config` may then set `end_to_end`, whose default is true only on CUDA.
    """
    config = config | {"method": options.method, "temperature": 1.0}
    if options.method == "neighbours":
        return _write_neighbour_tagger(train_videos, config, output_directory)
    input_directory = output_directory / "inputs"
    input_store: InputStore | None = None
    if options.method in TSN_METHODS and not options.encoder:
        config |= {"frozen_backbone": True, **TSN_METHODS[options.method]}
        input_store = FeatureStore()
    elif options.method in TSN_METHODS:
        config = {"end_to_end": get_device() == "cuda", **config, "backbone": options.encoder}
        config |= TSN_METHODS[options.method]
        input_store = TsnInputStore(config, input_directory, options.seed)
    examples = _prepare_examples(train_videos, input_store)
    validation_examples = _prepare_examples(validation_videos, input_store)
    if not input_store:
        frame_vectors, _ = examples[0].inputs
        config |= {"width": frame_vectors.shape[1], "netvlad": True}

    objective = _VideoObjective(config, examples, input_store)
    if objective.is_tagging:
        examples = [examples[index] for index in oversample_rows(np.stack([example.target for example in examples]))]

    def compute_validation_score(network: VideoNetwork) -> float:
        logits = objective.predict_logits(network, validation_examples)
        return -objective.compute_logit_loss(logits, validation_examples).item()

    network = fit_network(
        objective.build_network,
        examples,
        objective.compute_loss,
        objective.build_schedule(options, len(examples)),
        score=compute_validation_score if validation_examples else None,
        checkpoint=output_directory / CHECKPOINT_FILE,
    )
    if validation_examples and not objective.is_tagging:
        validation_logits = objective.predict_logits(network, validation_examples)
        config["temperature"] = fit_temperature(validation_logits, _stack_targets(validation_examples))
    directory = ModelDirectory.write(output_directory, config, extract_weights(network))
    shutil.rmtree(input_directory, ignore_errors=True)
    return directory


def _prepare_examples(labelled_videos: Iterable[LabelledVideo], input_store: InputStore | None) -> list[_Example]:
    return [
        _Example(input_store.add_video(video.frames) if input_store else video.to_arrays(), target)
        for video, target in labelled_videos
    ]


def _write_neighbour_tagger(
    labelled_videos: Iterable[LabelledVideo], config: dict[str, Any], output_directory: Path
) -> ModelDirectory:
    vectors = []
    labels = []
    for video, target in labelled_videos:
        vectors.append(video.mean_vector)
        labels.append(np.flatnonzero(target > 0).tolist())
    return ModelDirectory.write(output_directory, config | {"labels": labels}, {"vectors": np.stack(vectors)})
