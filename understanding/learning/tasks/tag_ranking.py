"""Defines the `tag-ranking` task. A row has a `title`, a `body`, the correct `tags`, and optional `source_tags`."""

import random
import shutil
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.inflection import singularize_phrase
from content_models.training.options import TrainingOptions
from understanding.components.category.stage import Categorise
from understanding.components.entities.stage import Entities
from understanding.components.language.stage import Language
from understanding.components.mapped_tags.stage import MappedTags
from understanding.components.ranked_tags.stage import RankedTags, build_ranker_input
from understanding.components.tags.stage import Tags
from understanding.learning.inference import create_setup, run_stages
from understanding.learning.item_task import Examples
from understanding.learning.tasks.tags import Label, TagsTask
from understanding.pipeline.stage import Job
from understanding.pipeline.task import Example, Row
from understanding.tables.cells import parse_tags
from understanding.text.normalise import fold_text

if TYPE_CHECKING:
    from content_models.text.tag_ranking.training import TagRankingExample

SOURCE_TAG_PROBABILITY = 0.25
"""The share of rows that get simulated source tags."""
MAX_CORRECT_SOURCE_TAGS = 3
WRONG_TAG_PROBABILITY = 0.7
"""The probability that simulated source tags include a tag of another row."""


def simulate_source_tags(examples: Examples[Label], seed: int) -> Iterator[Example[Label]]:
    """Add source tags to some `examples`. A ranker that is trained without any cannot rank them when it is served."""
    rng = random.Random(seed)
    for example in examples:
        source_tags = rng.sample(example.label, min(len(example.label), MAX_CORRECT_SOURCE_TAGS))
        if rng.random() < WRONG_TAG_PROBABILITY:
            source_tags += rng.choice(examples).label[:1]
        if rng.random() >= SOURCE_TAG_PROBABILITY:
            source_tags = []
        yield Example(example.item.model_copy(update={"tags": source_tags}), example.label)


def build_ranking_example(job: Job, label: Label) -> TagRankingExample | None:
    """Return the job's candidates with their relevance, or None if it has none.

    A mapped tag is relevant if its external tag is in `label`.
    """
    from content_models.text.tag_ranking.training import TagRankingExample

    ranker_input = build_ranker_input(job)
    if not ranker_input.candidates:
        return None
    relevant_names = list(label)
    for tag in job[MappedTags].tags:
        if fold_text(tag.external) in label:
            relevant_names += [tag.name, tag.name_en]
    relevant_singulars = set(map(singularize_phrase, relevant_names))
    relevance = [singularize_phrase(candidate.name) in relevant_singulars for candidate in ranker_input.candidates]
    return TagRankingExample(ranker_input, np.array(relevance, np.float32))


class TagRankingTask(TagsTask):
    """Ranks the tag candidates from all stages into one list."""

    name = "tag-ranking"
    methods = ("light", "bert")
    unsupervised_methods = ()
    stages = (Language, Entities, Categorise, Tags, MappedTags, RankedTags)

    def read_item(self, fields: Row, row: Row) -> Row:
        return super().read_item(fields, row) | {"tags": parse_tags(row.get("source_tags"))}

    def build_ranking_examples(self, examples: Examples[Label], seed: int) -> Iterator[TagRankingExample]:
        """Yield each example's candidates and their relevance."""
        examples = [example for example in examples if example.label]
        if not any(example.item.tags for example in examples):
            examples = list(simulate_source_tags(examples, seed))
        job_batches = run_stages(self.stages[:-1], create_setup(), [example.item for example in examples])
        for job, example in zip(chain.from_iterable(job_batches), examples, strict=True):
            if ranking_example := build_ranking_example(job, example.label):
                yield ranking_example

    def fit_model(
        self,
        examples: Examples[Label],
        validation_examples: Examples[Label],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        from content_models.text.tag_ranking.training import train_tag_ranker

        ranking_examples = list(self.build_ranking_examples(examples, options.seed))
        checkpoint_directory = output_directory / "steps"
        model = train_tag_ranker(ranking_examples, options, output_directory, checkpoint_directory)
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
        return model
