"""Defines the `video-category` and `video-tags` tasks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.metrics import compute_precision_recall_f1
from content_models.training.options import TrainingOptions
from content_models.vision.videos.model import TSN_METHODS, VideoFrames
from understanding.components.category.stage import Categorise
from understanding.components.video_labels.stage import (
    SEGMENT_BUFFER_MAX_SIDE,
    SEGMENT_BUFFER_SIZE,
    VideoCategory,
    VideoTags,
    get_key_frame_input,
)
from understanding.errors import UserError
from understanding.item import Item
from understanding.learning.classification import Label, LabelEncoder
from understanding.learning.inference import create_setup
from understanding.learning.item_task import BaselinePredictions, Examples, pair_tag_sets
from understanding.learning.label_spellings import LabelSpellings, clean_label
from understanding.learning.label_validation import validate_training_tags
from understanding.learning.tasks.media_file import MediaFileTask, Predictor, load_media_files, load_video_frames
from understanding.learning.tasks.media_stages import StageRunner, load_key_frame_runner, load_stage_runner
from understanding.learning.taxonomy_task import CategoryFormatter, TaxonomyTask
from understanding.pipeline.stage import Stage
from understanding.pipeline.task import Example, Metrics, Row
from understanding.settings import load_settings
from understanding.store.file_records import RowError
from understanding.store.models import PlaceholderModel
from understanding.tables.cells import parse_tags
from understanding.taxonomy.label_schema import LabelSchema
from understanding.text.normalise import to_name_key

type TagPaths = set[tuple[str, ...]]

# The values of a tag in a `video-tags` target.
PRESENT = 1
ABSENT = -1
UNKNOWN = 0


def _load_model_runner(stage_class: type[Stage], model: ModelDirectory) -> StageRunner:
    """Return a runner for `stage_class` with `model`. A TSN samples its own frames, and other methods key frames."""
    if model.config["method"] in TSN_METHODS:
        return load_stage_runner([stage_class], create_setup(model))
    return load_key_frame_runner([stage_class], create_setup(model))


def decode_segments(item: Item) -> VideoFrames:
    """Return the input of a TSN for the video of `item`."""
    return VideoFrames(load_video_frames(item, SEGMENT_BUFFER_SIZE, SEGMENT_BUFFER_MAX_SIDE))


def _create_frame_loader(method: str) -> Callable[[Item], VideoFrames]:
    if method in TSN_METHODS:
        return decode_segments
    run_item = load_key_frame_runner([], create_setup())
    return lambda item: get_key_frame_input(run_item(item))


def _fit_video_model(
    examples: Examples,
    validation_examples: Examples,
    encode_target: Callable[[Example], np.ndarray],
    config: Row,
    options: TrainingOptions,
    output_directory: Path,
) -> ModelDirectory:
    from content_models.vision.videos.training import LabelledVideo, train_video_model

    load_frames = _create_frame_loader(options.method)

    def load_videos(source_examples: Examples) -> Iterator[LabelledVideo]:
        for frames, example in load_media_files(source_examples, load_frames):
            yield LabelledVideo(frames, encode_target(example))

    return train_video_model(load_videos(examples), load_videos(validation_examples), config, options, output_directory)


class VideoCategoryTask(MediaFileTask[Label], TaxonomyTask):
    """Classifies a video by its frames."""

    name = "video-category"
    methods = ("head", *TSN_METHODS)
    predicts_without_model = True

    def fit_model(
        self,
        examples: Examples[Label],
        validation_examples: Examples[Label],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        label_encoder = LabelEncoder([*examples, *validation_examples])

        def encode_target(example: Example[Label]) -> np.ndarray:
            return label_encoder.get_class_mask(example.label)

        config = label_encoder.build_config(self.name)
        return _fit_video_model(examples, validation_examples, encode_target, config, options, output_directory)

    def load_predictor(self, model: ModelDirectory) -> Predictor:
        formatter = CategoryFormatter(model)
        # `Categorise` converts a model's labels to the file's classes, and classifies zero-shot if there is no model.
        if load_settings().taxonomy or isinstance(model, PlaceholderModel):
            run_item = load_key_frame_runner([VideoCategory, Categorise], create_setup(model))
            return lambda item: formatter.format_category(run_item(item)[Categorise].category)
        run_item = _load_model_runner(VideoCategory, model)
        return lambda item: formatter.format_category(run_item(item)[VideoCategory].category)


def _parse_tag_paths(value: Any) -> TagPaths:
    paths = set()
    for tag in parse_tags(value):
        levels = [clean_label(level) for level in tag.replace("＞", ">").split(">")]
        if path := tuple(level for level in levels if level):
            paths.add(path)
    return paths


def _respell_tags(examples: Examples[TagPaths], spellings: LabelSpellings) -> Examples[TagPaths]:
    return [Example(example.item, set(map(spellings.respell_path, example.label))) for example in examples]


def _collect_tag_sets(labels: Sequence[TagPaths], predictions: Sequence[Row]) -> list[tuple[set[str], set[str]]]:
    """Return the expected and the predicted tags of each row, by their names in the vocabulary."""
    get_name = LabelSchema(create_setup()).get_vocabulary_name
    return [
        ({get_name(path[-1]) for path in paths}, set(map(get_name, prediction["tags"])))
        for paths, prediction in zip(labels, predictions, strict=True)
    ]


class VideoTagsTask(MediaFileTask[TagPaths]):
    """Tags a video by its frames.

    A tag may include its parents, as in `体育>网球`. The `absent` column lists tags that are known not to apply.
    """

    name = "video-tags"
    methods = ("head", "neighbours", "tsn")
    label_column = "tags"
    min_row_count = 1

    def read_item(self, fields: Row, row: Row) -> Row:
        return super().read_item(fields, row) | {"extra": {"absent": sorted(_parse_tag_paths(row.get("absent")))}}

    def read_label(self, value: Any, item: Item) -> TagPaths:
        """Return the path of each tag in `value`, and the paths of its ancestors."""
        return {path[:depth] for path in _parse_tag_paths(value) for depth in range(1, len(path) + 1)}

    def select_examples(self, rows: Sequence[tuple[RowError, Example[TagPaths]]], path: Path) -> Examples[TagPaths]:
        """Give each tag its most frequent spelling."""
        examples = super().select_examples(rows, path)
        spellings = LabelSpellings(tag_path for example in examples for tag_path in example.label)
        spellings.log_variants(path)
        return _respell_tags(examples, spellings)

    def prepare_evaluation_examples(self, examples: Examples[TagPaths], model: ModelDirectory) -> Examples[TagPaths]:
        return _respell_tags(examples, LabelSpellings(model.config["classes"]))

    def validate_examples(self, examples: Examples[TagPaths], method: str) -> None:
        if not any(example.label for example in examples):
            raise UserError("no row has a tag")
        if method != "neighbours" and all(example.label == examples[0].label for example in examples):
            raise UserError(
                f"every row has the same tags, so --model {method} would give them to every video; "
                "add other videos, or pass --model neighbours"
            )
        validate_training_tags(path[-1] for example in examples for path in example.label)

    def fit_model(
        self,
        examples: Examples[TagPaths],
        validation_examples: Examples[TagPaths],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        classes = sorted({path for example in examples for path in example.label})
        name_keys = [to_name_key(path[-1]) for path in classes]

        def encode_target(example: Example[TagPaths]) -> np.ndarray:
            absent_names = {to_name_key(path[-1]) for path in example.item.extra["absent"]}
            target = np.full(len(classes), UNKNOWN, np.int8)
            target[[name_key in absent_names for name_key in name_keys]] = ABSENT
            target[[path in example.label for path in classes]] = PRESENT
            return target

        config = {"task": self.name, "classes": classes}
        return _fit_video_model(examples, validation_examples, encode_target, config, options, output_directory)

    def load_predictor(self, model: ModelDirectory) -> Predictor:
        run_item = _load_model_runner(VideoTags, model)
        label_schema = LabelSchema(create_setup())

        def predict_item(item: Item) -> Row:
            tags = label_schema.canonicalise_tags(run_item(item)[VideoTags].tags)
            return {"tags": list(dict.fromkeys(tag.name for tag in tags))}

        return predict_item

    def compute_metrics(self, labels: Sequence[TagPaths], predictions: Sequence[Row]) -> Metrics:
        return compute_precision_recall_f1(_collect_tag_sets(labels, predictions))

    def list_confusion_pairs(self, labels: Sequence[TagPaths], predictions: Sequence[Row]) -> Iterator[tuple[str, str]]:
        return pair_tag_sets(_collect_tag_sets(labels, predictions))

    def predict_baseline(self, examples: Examples[TagPaths]) -> BaselinePredictions:
        tag_counts = Counter(path[-1] for example in examples for path in sorted(example.label))
        prediction = {"tags": [tag for tag, _ in tag_counts.most_common(1)]}
        return BaselinePredictions("the most frequent tag", [prediction] * len(examples))
