"""Fit the tag selection starter: keyword counts, the tag matcher and the phrase filter. `tags.py` runs it."""

import csv
import random
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory, extract_weights
from content_models.model_names import SHARED_ENCODER
from content_models.text.lexicon import Lexicon
from content_models.text.passage import split_words
from content_models.text.tag_selection.model import STARTER_NAME, load_selection_model
from corpora import load_rows
from encoder_corpus import is_held_out
from tag_data import HOLDOUT_DATASETS, JudgedJob, TaggedJob
from understanding.components import InterestTags, RankedTags
from understanding.components.ranked_tags.stage import collect_entity_types
from understanding.learning.inference import load_stages
from understanding.pipeline.stage import Job, Setup
from understanding.taxonomy.vocabulary import Vocabulary, VocabularyEntry, load_built_in_vocabulary
from understanding.text.normalise import to_name_key
from understanding.text.parts import encode_text_parts

MIN_KEYWORD_COUNT = 2
# A term's association with a keyword is the smoothed fraction of its titles that have the keyword and do not name it.
MIN_PAIR_COUNT = 2
ASSOCIATION_SMOOTHING = 2
MIN_ASSOCIATION = 0.06
MIN_ASSOCIATED_KEYWORD_COUNT = 15
VOCABULARY_SIZES = (20, 1000, 1000, 1000, 1000, 2500)
"""The headlines are divided equally among closed vocabularies of this many of the commonest keywords."""
HIDDEN_SIZE = 12
MAX_ITERATIONS = 150
WEIGHT_DECAY = {"matcher": 4.0, "filter": 5.0}
"""The factor on the sum of the squared weights, against the sum of the losses."""

type Sample = tuple[np.ndarray, bool]
"""The features of a candidate, and whether it is correct."""


class SkipPerceptron(nn.Module):
    """The network that `SelectionModel` serves: features [candidates, feature_count] -> logits [candidates]."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(feature_count, HIDDEN_SIZE)
        self.out = nn.Linear(feature_count + HIDDEN_SIZE, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.out(torch.cat([features, self.hidden(features).tanh()], dim=1))[:, 0]


def fit_perceptron(network_name: str, samples: Sequence[Sample]) -> dict[str, np.ndarray]:
    """Return the weights that minimise the regularised cross-entropy on `samples`."""
    features = torch.tensor(np.array([row for row, _ in samples], np.float32))
    targets = torch.tensor([float(is_correct) for _, is_correct in samples])
    torch.manual_seed(0)
    network = SkipPerceptron(features.shape[1])
    optimizer = torch.optim.LBFGS(network.parameters(), max_iter=MAX_ITERATIONS, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        penalty = network.hidden.weight.square().sum() + network.out.weight.square().sum()
        loss = nn.functional.binary_cross_entropy_with_logits(network(features), targets, reduction="sum")
        loss = (loss + WEIGHT_DECAY[network_name] * penalty) / len(samples)
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return extract_weights(network, f"{network_name}.")


def count_keywords(data_directory: Path) -> dict[str, Any]:
    """Return the config entries `keywords` and `associations`, counted on the headlines that are not held out.

    The commonest keyword is first.
    """
    rows = [row for dataset in HOLDOUT_DATASETS for row in load_rows(data_directory, dataset)]
    documents = [
        (to_name_key(row["title"]), set(map(to_name_key, row["tags"])) - {""})
        for row in rows
        if row["tags"] and not is_held_out(row["title"])
    ]
    keyword_counts = Counter(keyword for _, keywords in documents for keyword in sorted(keywords))
    lexicon = Lexicon(keyword for keyword, count in keyword_counts.most_common() if count >= MIN_KEYWORD_COUNT)
    mention_counts = Counter[str]()
    joint_counts = Counter[str]()
    pair_counts = Counter[tuple[str, str]]()
    for title, keywords in documents:
        mentioned_terms = {term for term, _ in lexicon.find_terms(title, split_words(title))}
        mention_counts.update(mentioned_terms)
        joint_counts.update(mentioned_terms & keywords)
        pair_counts.update(product(keywords - mentioned_terms, mentioned_terms))
    associations: dict[str, dict[str, float]] = {}
    for (keyword, term), pair_count in sorted(pair for pair in pair_counts.items() if pair[1] >= MIN_PAIR_COUNT):
        strength = pair_count / (mention_counts[term] + ASSOCIATION_SMOOTHING)
        if strength >= MIN_ASSOCIATION and keyword_counts[keyword] >= MIN_ASSOCIATED_KEYWORD_COUNT:
            associations.setdefault(keyword, {})[term] = round(strength, 2)
    counts = {term: (keyword_counts[term], mention_counts[term], joint_counts[term]) for term in lexicon.terms}
    return {"keywords": counts, "associations": associations}


def _load_closed_stage(setup: Setup, names: Iterable[str]) -> InterestTags:
    """Load the stage as a team would that has a closed vocabulary of the bare `names`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "vocabulary.csv")
        with path.open("w", encoding="utf-8", newline="") as output:
            csv.writer(output).writerows([name] for name in ("name", *names))
        settings = setup.settings.model_copy(update={"vocabulary": path, "closed_tags": True})
        [stage] = load_stages([InterestTags], replace(setup, settings=settings))
    return stage


def _iter_match_samples(stage: InterestTags, job: Job, correct_names: Collection[str]) -> Iterator[Sample]:
    [parts] = encode_text_parts([job], SHARED_ENCODER)
    if parts:
        [candidates] = stage.matcher.find_candidates([stage.build_query(job, parts)])
        for tag_index, features in zip(candidates.tag_indices, candidates.features, strict=True):
            yield features, stage.entries[tag_index].name in correct_names


def _add_ancestors(vocabulary: Vocabulary, entries: Sequence[VocabularyEntry]) -> set[str]:
    return {entry.name for leaf in entries for entry in (leaf, *vocabulary.iter_ancestors(leaf))}


def build_match_samples(setup: Setup, headlines: Sequence[TaggedJob], judged: Sequence[JudgedJob]) -> list[Sample]:
    """Match the headlines against vocabularies of their keywords, and the judged rows against the built-in tags.

    The judged rows are also matched against a team's vocabulary, which has a random half of the built-in names.
    """
    samples: list[Sample] = []
    keywords = [keyword for keyword in load_selection_model().directory.config["keywords"] if keyword.isalnum()]
    stages_by_size = {size: _load_closed_stage(setup, keywords[:size]) for size in set(VOCABULARY_SIZES)}
    for index, (_, job, tags) in enumerate(headlines):
        samples += _iter_match_samples(stages_by_size[VOCABULARY_SIZES[index % len(VOCABULARY_SIZES)]], job, tags)

    vocabulary = load_built_in_vocabulary()
    names = [entry.name for entry in vocabulary.entries]
    custom_stage = _load_closed_stage(setup, random.Random(0).sample(names, len(names) // 2))
    for stage in (*load_stages([InterestTags], setup), custom_stage):
        for row in judged:
            correct_names = _add_ancestors(vocabulary, [vocabulary.by_id[name] for name in row.interest_tags])
            samples += _iter_match_samples(stage, row.job, correct_names)
    return samples


def build_filter_samples(setup: Setup, judged: Sequence[JudgedJob]) -> list[Sample]:
    """Return a sample for each of the ranker's candidates that has a judgement."""
    [stage] = load_stages([RankedTags], setup)
    samples = []
    for row, (item, scores) in zip(judged, stage.rank_candidates([row.job for row in judged]), strict=True):
        if not item.candidates:
            continue
        features = stage.phrase_filter.compute_features(item, scores, collect_entity_types(row.job))
        for candidate, candidate_features in zip(item.candidates, features, strict=True):
            if candidate.name in row.kept_phrases or candidate.name in row.rejected_phrases:
                samples.append((candidate_features, candidate.name in row.kept_phrases))
    return samples


def train_selection_model(
    data_directory: Path, setup: Setup, headlines: Sequence[TaggedJob], judged: Sequence[JudgedJob]
) -> None:
    """Write the starter. The jobs of `judged` must have the outputs of `Tags` and `MappedTags`."""
    output_directory = STARTERS_DIRECTORY / STARTER_NAME
    config = {"encoder": SHARED_ENCODER, **count_keywords(data_directory)}
    # The stages compute their features from this config, before there are any weights.
    ModelDirectory.write(output_directory, config)
    arrays = fit_perceptron("matcher", build_match_samples(setup, headlines, judged))
    arrays |= fit_perceptron("filter", build_filter_samples(setup, judged))
    ModelDirectory.write(output_directory, config, arrays)
