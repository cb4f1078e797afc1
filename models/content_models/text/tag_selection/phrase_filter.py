"""Predicts whether an editor would keep a phrase as a tag.

The ranker orders phrases by their importance in a text. An important phrase can still be a fragment, a verb or a
common word, which no reader follows.
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from content_models.model_directory import ModelDirectory
from content_models.text.keyphrases.candidates import is_stop_word
from content_models.text.keyphrases.patterns import find_hashtag_spans, find_whole_name_spans
from content_models.text.passage import split_words
from content_models.text.tag_ranking.model import MAX_PRIOR, MIN_PRIOR, TagRankingInput
from content_models.text.tag_selection.model import SelectionModel, compute_length_scale

_ENTITY_TYPE_GROUPS = (("person",), ("organization",), ("place",), ("book", "video", "music", "game"))
_PROPER_NOUN_POS_TAGS = frozenset("nr nrt nrfg ns nt nz j".split())
_NOUN_POS_TAGS = frozenset("n vn ng l".split())
_PERSONAL_PATTERN = re.compile(r"我(?![国院们省市])|(?<!其)[你您他她]|[!?]|\b(?:I|[Yy]ou|[Hh]e|[Ss]he|said)\b")
MIN_PROSE_LENGTH = 50


def is_impersonal(body: str) -> bool:
    """Return whether `body` is prose with no personal pronoun, exclamation or question."""
    return len(body) >= MIN_PROSE_LENGTH and not _PERSONAL_PATTERN.search(body)


class PhraseFilter:
    """Scores phrases with the `filter` of `model`. `tag_spellings` and `related_terms` are a vocabulary's.

    `keyphrase_model` is the `tags` starter, whose config has the word frequencies.
    """

    def __init__(
        self,
        model: SelectionModel,
        keyphrase_model: ModelDirectory,
        tag_spellings: Collection[str],
        related_terms: Collection[str],
    ) -> None:
        self._model = model
        self._keyphrase_model = keyphrase_model
        self._tag_spellings = tag_spellings
        self._related_terms = related_terms

    def compute_features(
        self, item: TagRankingInput, ranker_scores: Sequence[float], entity_types: Mapping[str, str]
    ) -> np.ndarray:
        """Return a row for each candidate of `item`. `entity_types` has the type of each entity name in the item.

        The constants scale the features to a magnitude near 1. Stored weights depend on them and on the order.
        """
        text = f"{item.title}\n{item.body}"
        hashtags = {text[start:end] for start, end in find_hashtag_spans(text)}
        whole_names = {text[start:end] for start, end in find_whole_name_spans(text)}
        byte_count = len(text.encode())
        length_scale = compute_length_scale(byte_count)
        lowercase_text = text.lower()
        lowercase_title = item.title.lower()
        best_score = max(ranker_scores)
        scored_names = [
            (candidate.name, score) for candidate, score in zip(item.candidates, ranker_scores, strict=True)
        ]
        rows = []
        for candidate, ranker_score in zip(item.candidates, ranker_scores, strict=True):
            name = candidate.name
            score = min(max(ranker_score, MIN_PRIOR), MAX_PRIOR)
            mention_count = lowercase_text.count(name.lower())
            is_in_title = name.lower() in lowercase_title
            entity_type = entity_types.get(name)
            rows.append(
                [
                    math.log(score / (1 - score)) / 2,
                    ranker_score / max(best_score, MIN_PRIOR),
                    math.log(length_scale * byte_count) / 2 - 2,
                    math.log1p(length_scale * mention_count) / 2,
                    is_in_title,
                    is_in_title and mention_count > 1,
                    "editor" in candidate.sources and mention_count == 0,
                    name in hashtags,
                    name not in hashtags and any(name in hashtag for hashtag in hashtags),
                    any(name in other_name and other_score > ranker_score for other_name, other_score in scored_names),
                    name in whole_names,
                    name in entity_types,
                    *[entity_type in group for group in _ENTITY_TYPE_GROUPS],
                    *self._compute_lexical_features(name),
                ]
            )
        return np.array(rows, np.float64)

    def _compute_lexical_features(self, name: str) -> list[float]:
        """Return the features of `name` that do not depend on the item."""
        words = split_words(name)
        last_word = words[-1]
        return [
            name.lower() in self._tag_spellings,
            name.lower() in self._related_terms,
            *self._model.compute_keyword_features(name),
            self._keyphrase_model.config["frequency"].get(name.lower(), 0.0) / 5,
            math.log(len(name.encode())) - 2,
            len(words) == 1,
            len(words) > 2,
            name.isascii(),
            name[0].isupper(),
            not name[0].isalnum() or not name[-1].isalnum(),
            any(map(is_stop_word, words)),
            len(words) > 1 and any(len(word.text) == 1 for word in words),
            words[0].pos_tag in ("v", "d", "a", "m"),
            last_word.pos_tag in _PROPER_NOUN_POS_TAGS,
            last_word.pos_tag in _NOUN_POS_TAGS,
            len(words) > 1 and last_word.pos_tag in _NOUN_POS_TAGS,
            last_word.pos_tag == "v",
        ]

    def score_phrases(self, features_by_item: Sequence[np.ndarray]) -> list[list[float]]:
        """Return the probability that an editor keeps the phrase of each row of each item's features."""
        return self._model.predict_probabilities("filter", features_by_item)
