"""Rebuild the sentiment starter: `python recipes/sentiment.py DATA`."""

import random

from content_models.training.options import TrainingOptions
from corpora import create_parser
from encoder_corpus import load_sentiment_rows
from understanding.learning.tasks.category import SentimentTask
from understanding.pipeline.task import Example, create_item

COMMENT_COUNTS = {"ewect_weibo": 4000, "online_shopping": 4000, "tweeteval_sentiment": 2000, "model-labelled": 1000}
"""The most comments that are drawn from each data set."""
VALIDATION_COUNT = 500


def main() -> None:
    options = create_parser("sentiment", __doc__).parse_args()
    rng = random.Random(1)
    examples = [
        Example(create_item(comments=[comment]), label)
        for dataset, comments in load_sentiment_rows(options.data_directory).items()
        for comment, label in rng.sample(comments, min(len(comments), COMMENT_COUNTS[dataset]))
    ]
    rng.shuffle(examples)
    SentimentTask().fit_model(
        examples[VALIDATION_COUNT:], examples[:VALIDATION_COUNT], TrainingOptions("head"), options.output_directory
    )


if __name__ == "__main__":
    main()
