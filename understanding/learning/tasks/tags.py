"""Defines the `tags` task. A row has a `title`, a `body` and `tags`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from content_models.model_directory import ModelDirectory
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.model import prepare_passages
from content_models.text.keyphrases.scorers import METHODS
from content_models.text.metrics import compute_f1_at_k
from content_models.training.options import TrainingOptions
from understanding.components.entities.stage import Entities
from understanding.components.ranked_tags.stage import RankedTags
from understanding.components.tags.stage import Tags, build_phrase_fields
from understanding.errors import UserError
from understanding.item import Item
from understanding.learning.inference import create_setup, run_stages
from understanding.learning.item_task import BaselinePredictions, Examples, StageTask
from understanding.pipeline.stage import Job, Stage
from understanding.pipeline.task import Example, Metrics, Row
from understanding.settings import load_settings
from understanding.tables.cells import parse_tags
from understanding.taxonomy.classes import load_taxonomy
from understanding.taxonomy.label_schema import LabelSchema
from understanding.text.normalise import fold_text
from understanding.text.parts import get_text_parts

if TYPE_CHECKING:
    from content_models.text.keyphrases.objective import KeyphraseExample

type Label = list[str]

TAG_CUTOFFS = (5, 10)
MIN_EXTRACTABLE_ROWS = 5
"""The fewest rows in which a tag must occur in the text."""


def build_keyphrase_examples(
    jobs: Sequence[Job], tag_scores: Sequence[dict[str, float]], encoder_config: EncoderConfig
) -> Iterator[KeyphraseExample]:
    """Yield an example for each of `jobs` that has text. The jobs must have the output of `Entities`."""
    from content_models.text.keyphrases.objective import KeyphraseExample

    lexicon = load_taxonomy(load_settings().taxonomy).lexicon
    texts = [part.normalised.text for job in jobs for part in get_text_parts(job)]
    passages = iter(prepare_passages(encoder_config, texts))
    for job, scores_by_tag in zip(jobs, tag_scores, strict=True):
        if document := [(part, next(passages)) for part in get_text_parts(job)]:
            yield KeyphraseExample(build_phrase_fields(job, document, lexicon), scores_by_tag)


def _has_extractable_tag(example: Example[Label]) -> bool:
    text = fold_text(f"{example.item.title}\n{example.item.body}")
    return any(len(tag) > 1 and tag in text for tag in example.label)


class TagsTask(StageTask[Label]):
    """Extracts keyphrases from an item's text."""

    name = "tags"
    methods: ClassVar[tuple[str, ...]] = METHODS
    unsupervised_methods: ClassVar[tuple[str, ...]] = ("textrank", "embedding", "lda", "doc2vec", "tfidf")
    label_column = "tags"
    stages: ClassVar[tuple[type[Stage], ...]] = (Entities, Tags, RankedTags)

    def read_label(self, value: Any, item: Item) -> Label:
        folded_tags = map(fold_text, parse_tags(value))
        return list(dict.fromkeys(tag for tag in folded_tags if tag))

    def validate_examples(self, examples: Examples[Label], method: str) -> None:
        if method not in self.unsupervised_methods and sum(map(_has_extractable_tag, examples)) < MIN_EXTRACTABLE_ROWS:
            raise UserError(
                f"fewer than {MIN_EXTRACTABLE_ROWS} rows have a tag that occurs in their text, "
                "and tags are extracted from the text"
            )

    def build_tagged_documents(
        self, examples: Examples[Label], encoder_config: EncoderConfig
    ) -> Iterator[KeyphraseExample]:
        """Yield `examples` as the keyphrase trainer's input, encoded as `encoder_config` specifies."""
        tag_scores = (dict.fromkeys(example.label or (), 1.0) for example in examples)
        for jobs in run_stages([Entities], create_setup(), [example.item for example in examples]):
            yield from build_keyphrase_examples(jobs, [next(tag_scores) for _ in jobs], encoder_config)

    def fit_model(
        self,
        examples: Examples[Label],
        validation_examples: Examples[Label],
        options: TrainingOptions,
        output_directory: Path,
    ) -> ModelDirectory:
        from content_models.text.keyphrases.training import train_keyphrase_model

        build_training_rows = partial(self.build_tagged_documents, examples)
        build_validation_rows = partial(self.build_tagged_documents, validation_examples)
        return train_keyphrase_model(build_training_rows, build_validation_rows, options, output_directory)

    def prepare_evaluation_examples(self, examples: Examples[Label], model: ModelDirectory) -> Examples[Label]:
        return [example for example in examples if example.label]

    def format_prediction(self, job: Job, model: ModelDirectory) -> Row:
        return {"tags": [tag.name for tag in job[RankedTags].tags]}

    def predict_baseline(self, examples: Examples[Label]) -> BaselinePredictions:
        tag_counts = Counter(tag for example in examples for tag in example.label)
        prediction = {"tags": [tag for tag, _ in tag_counts.most_common(max(TAG_CUTOFFS))]}
        return BaselinePredictions("the most frequent tags", [prediction] * len(examples))

    def compute_metrics(self, labels: Sequence[Label], predictions: Sequence[Row]) -> Metrics:
        get_name = LabelSchema(create_setup()).get_vocabulary_name
        tag_lists = [
            (list(map(get_name, tags)), list(map(get_name, prediction["tags"])))
            for tags, prediction in zip(labels, predictions, strict=True)
        ]
        return {f"f1@{cutoff}": compute_f1_at_k(cutoff, tag_lists) for cutoff in TAG_CUTOFFS}
