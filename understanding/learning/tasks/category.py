"""Defines the `category` and `sentiment` tasks."""

import random
from collections.abc import Iterator, Sequence
from datetime import UTC
from pathlib import Path

from content_models.model_directory import ModelDirectory
from content_models.text.category.logit_adapter import get_base_model
from content_models.text.classifier.model import METHODS
from content_models.training.options import TrainingOptions
from understanding.components.category.stage import Categorise
from understanding.components.category.text_scorer import SOURCE_LABELS_WEIGHT, join_source_labels
from understanding.components.sentiment.stage import CommentSentiment, sample_comments
from understanding.feed.fields import get_field_name, parse_fields
from understanding.item import Item
from understanding.learning.classification import Label
from understanding.learning.inference import create_setup, run_stages
from understanding.learning.item_task import Examples, detect_main_language
from understanding.learning.taxonomy_task import CategoryFormatter, TaxonomyTask
from understanding.learning.text_classifier import TextClassifierTask
from understanding.pipeline.stage import Job
from understanding.pipeline.task import Example, Row
from understanding.tables.cells import parse_text

COMMENT_HEADERS = ("comment", "评论")
SOURCE_TAGS_METHOD = "stacked"
"""The one method for which `train`, `predict` and `evaluate` read the `tags` of a row."""
TAG_DROPOUT = 0.25
"""The fraction of training rows whose tags are removed, so that the model also classifies items without tags."""


def _remove_tags(item: Item) -> Item:
    return item.model_copy(update={"tags": []}) if item.tags else item


class CategoryTask(TextClassifierTask, TaxonomyTask):
    """Classifies an item's title, body and source tags into a taxonomy of one or two levels."""

    name = "category"
    methods = tuple(METHODS)
    stages = (Categorise,)
    allows_two_levels = True
    marker_classes = ()

    def select_default_method(self, examples: Examples[Label]) -> str:
        """Return `stacked` if its kernel models fit all `examples`, and BERT has a topic prompt for them."""
        from content_models.training.kernel_ridge import MAX_ROW_COUNT

        return "stacked" if len(examples) <= MAX_ROW_COUNT and detect_main_language(examples) == "zh" else "bert"

    def read_item(self, fields: Row, row: Row) -> Row:
        tag_cells = {header: value for header, value in row.items() if get_field_name(header) == "tags"}
        return super().read_item(fields, row) | {"tags": parse_fields(tag_cells, UTC).get("tags", [])}

    def get_weighted_texts(self, item: Item) -> list[tuple[str, float]]:
        weighted_texts = super().get_weighted_texts(item)
        if weighted_texts and (label_text := join_source_labels(item)):
            weighted_texts.append((label_text, SOURCE_LABELS_WEIGHT))
        return weighted_texts

    def fit_model(
        self,
        examples: Examples[Label],
        validation_examples: Examples[Label],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        rng = random.Random(options.seed)
        dropout = TAG_DROPOUT if options.method == SOURCE_TAGS_METHOD else 1.0

        def drop_tags(source_examples: Examples[Label]) -> Examples[Label]:
            return [
                Example(_remove_tags(example.item), example.label) if rng.random() < dropout else example
                for example in source_examples
            ]

        return super().fit_model(drop_tags(examples), drop_tags(validation_examples), options, output_directory)

    def predict_items(self, model: ModelDirectory, items: Sequence[Item]) -> Iterator[Row]:
        if get_base_model(model).config["method"] != SOURCE_TAGS_METHOD:
            items = list(map(_remove_tags, items))
        formatter = CategoryFormatter(model)
        for jobs in run_stages(self.stages, create_setup(model), items):
            for job in jobs:
                yield formatter.format_category(job[Categorise].category)


class SentimentTask(TextClassifierTask):
    """Classifies comments. A row is one comment: its `comment`, or else its title and body."""

    name = "sentiment"
    stages = (CommentSentiment,)

    def read_item(self, fields: Row, row: Row) -> Row:
        comment = next((parse_text(row[header]) for header in COMMENT_HEADERS if header in row), "")
        if not comment:
            comment = "\n".join(text for text in super().read_item(fields, row).values() if text)
        return {"comments": [comment]}

    def get_weighted_texts(self, item: Item) -> list[tuple[str, float]]:
        return [(text, 1.0) for text in sample_comments(item)]

    def format_prediction(self, job: Job, model: ModelDirectory) -> Row:
        sentiment = job[CommentSentiment].sentiment
        if sentiment is None:
            return {"label": None, "score": None}
        return {"label": sentiment.label, "score": sentiment.shares[0].share}
