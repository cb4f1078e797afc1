"""Rebuild the tag starters, which read the entity and category starters' output: `python recipes/tags.py DATA`.

They are `tags`, `tag-mapping`, `tag-ranking` and `tag-selection`. One encoder pass serves all four. With `--out`, only
`tags` is trained.
"""

import random
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory
from content_models.model_names import SHARED_ENCODER
from content_models.text.encoder.config import EncoderConfig
from content_models.text.keyphrases.objective import KeyphraseExample, KeyphraseObjective
from content_models.text.keyphrases.training import compute_word_frequencies
from content_models.text.objectives import train_heads
from content_models.text.tag_ranking.training import fit_row_cohesion, train_light_ranker
from content_models.training.options import TrainingOptions, TrainingSchedule
from corpora import create_parser, load_rows
from tag_data import HOLDOUT_DATASETS, TaggedJob, load_judged_jobs, load_tagged_jobs
from tag_selection import train_selection_model
from understanding.components import MappedTags, Tags
from understanding.components.tags.stage import build_phrase_fields
from understanding.learning.inference import create_setup, load_stages, run_batch
from understanding.learning.tasks.tag_ranking import build_ranking_example, simulate_source_tags
from understanding.pipeline.stage import Setup
from understanding.pipeline.task import Example
from understanding.taxonomy.classes import load_taxonomy
from understanding.text.normalise import normalise_text
from understanding.text.parts import encode_text_parts

# The loss weight of each data set that has tags.
DATASET_WEIGHTS = {"csl": 1.0, "toutiao": 0.7, "toutiao_large": 0.7, "inspec": 0.3, "kpcrowd": 0.3}
# The data sets from which word frequencies are computed.
FREQUENCY_DATASETS = (
    "csl",
    "toutiao",
    "inspec",
    "kpcrowd",
    "nlpcc2017_headlines",
    "thucnews_titles",
    "kuairec_captions",
    "cluener",
    "peoples_daily_ner",
    "multiconer2_en",
)


def count_words(data_directory: Path, excluded_datasets: Collection[str]) -> dict[str, float]:
    """Return the word frequencies of FREQUENCY_DATASETS, without `excluded_datasets`."""
    return compute_word_frequencies(
        normalise_text(row[field]).text
        for dataset in FREQUENCY_DATASETS
        if dataset not in excluded_datasets
        for row in load_rows(data_directory, dataset)
        for field in ("title", "body", "text")
        if row.get(field)
    )


def train_phrase_scorer(
    rows: Sequence[TaggedJob], word_frequencies: dict[str, float], output_directory: Path
) -> ModelDirectory:
    """Train the `tags` starter on `rows`."""
    lexicon = load_taxonomy(None).lexicon
    documents = [
        KeyphraseExample(build_phrase_fields(job, parts, lexicon), dict.fromkeys(tags, 1.0), DATASET_WEIGHTS[dataset])
        for (dataset, job, tags), parts in zip(
            rows, encode_text_parts([row.job for row in rows], SHARED_ENCODER), strict=True
        )
        if parts
    ]
    encoder_config = EncoderConfig(SHARED_ENCODER)
    objective = KeyphraseObjective(documents, [], encoder_config, word_frequencies)
    schedule = TrainingSchedule(epochs=7, batch_size=32, learning_rate=3e-3, weight_decay=0.1, mixed_precision=False)
    [model_directory] = train_heads([objective], encoder_config, schedule, output_directory)
    return model_directory


def train_ranker(rows: Sequence[TaggedJob], setup: Setup) -> ModelDirectory:
    """Train the `tag-ranking` starter on `rows`, with simulated source tags."""
    examples = simulate_source_tags([Example(row.job.item, row.tags) for row in rows], seed=0)
    jobs = [replace(row.job, item=example.item) for row, example in zip(rows, examples, strict=True)]
    run_batch(load_stages([Tags, MappedTags], setup), jobs)
    ranking_examples = [
        example for row, job in zip(rows, jobs, strict=True) if (example := build_ranking_example(job, row.tags))
    ]
    random.Random(0).shuffle(ranking_examples)
    cohesion_table = fit_row_cohesion(ranking_examples)
    options = TrainingOptions("light", language="zh")
    return train_light_ranker(ranking_examples, cohesion_table, options, STARTERS_DIRECTORY / "tag-ranking")


def main() -> None:
    parser = create_parser("tags", __doc__)
    optional_datasets = (*FREQUENCY_DATASETS, "toutiao_large")
    parser.add_argument("--without", dest="excluded_datasets", action="append", default=[], choices=optional_datasets)
    options = parser.parse_args()
    data_directory = options.data_directory
    datasets = [dataset for dataset in DATASET_WEIGHTS if dataset not in options.excluded_datasets]
    rows = [row for dataset in datasets for row in load_tagged_jobs(data_directory, dataset)]
    word_frequencies = count_words(data_directory, options.excluded_datasets)
    phrase_scorer = train_phrase_scorer(rows, word_frequencies, options.output_directory)
    if not phrase_scorer.is_starter:
        return

    mapper_config = {"task": "tag-mapping", "method": "tag2tag", "encoder": SHARED_ENCODER}
    mapper = ModelDirectory.write(STARTERS_DIRECTORY / "tag-mapping", mapper_config)
    ranker = train_ranker(rows, create_setup(phrase_scorer, mapper))

    setup = create_setup(phrase_scorer, mapper, ranker)
    judged_rows = load_judged_jobs(data_directory)
    run_batch(load_stages([Tags, MappedTags], setup), [row.job for row in judged_rows])
    headlines = [row for row in rows if row.dataset in HOLDOUT_DATASETS]
    train_selection_model(data_directory, setup, headlines, judged_rows)


if __name__ == "__main__":
    main()
