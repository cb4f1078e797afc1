"""Classify the sentiment of an item's comments."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from understanding.item import Item
from understanding.pipeline.stage import Job, Stage
from understanding.profile import LabelShare, Profile, Record, Sentiment
from understanding.text.normalise import to_simplified_chinese

if TYPE_CHECKING:
    from content_models.text.classifier.model import TextClassifier

MAX_COMMENTS = 200
MAX_COMMENT_LENGTH = 300
"""In characters. A longer comment is truncated."""


class SentimentOutput(Record):
    """The sentiment of an item's comments, or None if it has none."""

    sentiment: Sentiment | None


def normalise_comment(comment: str) -> str:
    """Return the start of `comment` in half-width, simplified form.

    Unlike `normalise_text`, this keeps emoji, which are often the whole comment.
    """
    return to_simplified_chinese(unicodedata.normalize("NFKC", comment[:MAX_COMMENT_LENGTH]))


def sample_comments(item: Item) -> list[str]:
    """Return at most `MAX_COMMENTS` evenly spaced comments of `item`, normalised."""
    comments = [comment.strip() for comment in item.comments if comment.strip()]
    sample_size = min(len(comments), MAX_COMMENTS)
    indices = np.linspace(0, len(comments) - 1, sample_size).round().astype(int)
    return [normalise_comment(comments[index]) for index in indices]


class CommentSentiment(Stage[SentimentOutput]):
    """Classify each comment with the `sentiment` model, and average the probabilities over the item."""

    name = "sentiment"
    fields = ("comments",)
    output = SentimentOutput

    def model(self) -> str:
        return self.setup.get_model_label("sentiment")

    @cached_property
    def _classifier(self) -> TextClassifier:
        """Loaded on first use and not in `load`, because many feeds have no comments."""
        from content_models.text.classifier.model import TextClassifier

        return TextClassifier(self.setup.models["sentiment"].directory)

    def run(self, jobs: Sequence[Job]) -> list[SentimentOutput]:
        from content_models.text.classifier.model import encode_documents

        comments_by_job = [sample_comments(job.item) for job in jobs]
        weighted_texts = [[(comment, 1.0)] for comments in comments_by_job for comment in comments]
        if not weighted_texts:
            return [SentimentOutput(sentiment=None) for _ in jobs]
        documents = encode_documents(weighted_texts, self.setup.models["sentiment"].directory.encoder)
        probabilities = np.exp(self._classifier.predict_log_probabilities(documents))
        split_indices = np.cumsum([len(comments) for comments in comments_by_job])[:-1]
        return [
            SentimentOutput(sentiment=self._average_comments(item_probabilities))
            for item_probabilities in np.split(probabilities, split_indices)
        ]

    def _average_comments(self, probabilities: np.ndarray) -> Sentiment | None:
        """Average one item's `probabilities` [comments, classes]. Return None if there are no comments."""
        if len(probabilities) == 0:
            return None
        model_version = self.setup.models["sentiment"]
        labels = [label for [label] in model_version.directory.config["classes"]]
        means_by_label = dict(zip(labels, probabilities.mean(axis=0).tolist(), strict=True))
        ranked_labels = sorted(labels, key=lambda label: -means_by_label[label])
        return Sentiment(
            label=ranked_labels[0],
            shares=[LabelShare(label=label, share=round(means_by_label[label], 3)) for label in ranked_labels],
            comments=len(probabilities),
            source=str(model_version),
        )

    def publish(self, output: SentimentOutput, profile: Profile) -> None:
        profile.sentiment = output.sentiment
