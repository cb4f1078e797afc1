"""The parts of the `span`, `bilstm-crf` and `deep-wide` keyphrase methods, each on a signal that only it can use."""

from itertools import product

import numpy as np
import pytest
import torch

from content_models.text.entities.bio import build_transition_mask, compute_marginals, extract_spans
from content_models.text.keyphrases.candidates import DocumentField, find_candidates
from content_models.text.keyphrases.relaxed_candidates import find_relaxed_candidates
from content_models.text.keyphrases.span_network import SpanRanker
from content_models.text.keyphrases.tag_statistics import TagStatistics, hash_phrases, hash_words, label_words
from content_models.text.keyphrases.word_inputs import join_span_inputs
from content_models.text.keyphrases.word_models import compute_mention_probabilities
from content_models.text.keyphrases.word_sequence import MAX_FIELD_WORDS, Mentions, WordSequence
from content_models.text.keyphrases.word_tagger import WordTagger
from content_models.text.keyphrases.word_training import fit_blend
from content_models.text.passage import Passage

BEGIN_LABEL = 1
SIZES = {"word_features": 1, "word_vectors": 16, "phrase_features": 2}


def build_fields(*texts):
    return [DocumentField(Passage(text, np.empty(0), np.empty(0))) for text in texts]


def find_phrases(*texts, find=find_relaxed_candidates):
    return {candidate.text for candidate in find(build_fields(*texts))}


@pytest.mark.parametrize(
    ("texts", "phrase"),
    [
        (["北宋的城市"], "北宋"),
        (["提取β-胡萝卜素的方法"], "β-胡萝卜素"),
        (["京沪高速铁路的票价", "京沪高速铁路是高速铁路网的一部分。"], "高速铁路"),
        (["It is so. " * 50 + "We use sparse matrices."], "sparse matrices"),
    ],
    ids=["part of speech", "hyphen", "segmentation error", "late phrase"],
)
def test_relaxed_candidates_include_what_the_strict_rules_miss(texts, phrase):
    assert phrase not in find_phrases(*texts, find=find_candidates)
    assert phrase in find_phrases(*texts)


def test_relaxed_candidates_split_no_whole_name():
    assert find_phrases("重读《百年孤独》") == {"重读", "百年孤独"}


def test_every_candidate_of_a_long_text_has_a_mention_in_the_sequence():
    fields = build_fields("early phrase. " + "so " * MAX_FIELD_WORDS + "late phrase, late phrase")
    candidates = find_relaxed_candidates(fields)
    mentions = WordSequence(fields).find_candidate_mentions(candidates)
    assert sorted(candidates[index].text for index in mentions.phrase_indices) == ["early", "early phrase", "phrase"]


def test_mention_splits_no_english_word():
    mentions = WordSequence(build_fields("Art", "a start in art")).find_phrase_mentions(["art"])
    assert mentions.first_word_indices.tolist() == [0, 4]


def test_statistics_count_each_document_once():
    sequence = WordSequence(build_fields("solar power and solar heat"))
    tagged = TagStatistics.from_document(sequence, label_words(5, [(0, 1)]), ["solar power"], ["solar power"])
    untagged = TagStatistics.from_document(sequence, label_words(5, []), ["solar power"], [])
    statistics = TagStatistics.merge_documents([tagged, tagged, untagged])
    counts_by_hash = dict(zip(statistics.hashes, statistics.counts.tolist(), strict=True))
    assert counts_by_hash[hash_words(sequence)[0, 0]] == [3, 2, 2, 0]
    assert counts_by_hash[hash_phrases(["solar power"])[0]] == [3, 2, 2, 0]


def test_mention_probability_is_that_of_the_crf_paths_with_the_span():
    word_count = 5
    emissions = np.random.default_rng(0).normal(size=(word_count, 3))
    transitions = np.where(build_transition_mask(1), 0.0, -1e4)
    paths = np.array(list(product(range(3), repeat=word_count)))
    previous_labels = np.pad(paths[:, :-1], ((0, 0), (1, 0)))
    weights = np.exp((emissions[range(word_count), paths] + transitions[previous_labels, paths]).sum(axis=1))
    first_indices, last_indices = np.triu_indices(word_count)
    expected_probabilities = [
        weights[[(first, last + 1, 0) in extract_spans(path) for path in paths]].sum() / weights.sum()
        for first, last in zip(first_indices, last_indices, strict=True)
    ]
    [marginals] = compute_marginals(emissions[None], np.array([word_count]), transitions)
    mentions = Mentions(np.empty(0), first_indices, last_indices, np.empty(0))
    assert compute_mention_probabilities(marginals, mentions) == pytest.approx(expected_probabilities, abs=1e-6)


def measure_tagger_accuracy(build_batch, *, is_deep_wide):
    """Train on batches of (cue flags, word ids, index of the one tag), and return the accuracy on a new batch."""
    torch.manual_seed(0)
    network = WordTagger(SIZES, is_deep_wide=is_deep_wide)
    word_vectors = 4 * torch.eye(SIZES["word_vectors"])
    optimizer = torch.optim.Adam(network.parameters(), 0.02)

    def compute_emissions(cues, word_ids):
        return network(cues[..., None], word_vectors[word_ids], word_ids * 0, torch.ones_like(cues))[0]

    for _ in range(50):
        cues, word_ids, tag_indices = build_batch(32)
        labels = torch.nn.functional.one_hot(torch.nn.functional.one_hot(tag_indices, cues.shape[1]), 3).bool()
        optimizer.zero_grad()
        network.crf.compute_loss(compute_emissions(cues, word_ids), labels, torch.ones_like(cues)).backward()
        optimizer.step()
    network.eval()
    cues, word_ids, tag_indices = build_batch(200)
    return (compute_emissions(cues, word_ids)[..., BEGIN_LABEL].argmax(1) == tag_indices).float().mean()


def test_bilstm_tags_the_second_word_before_a_cue():
    def build_batch(size):
        tag_indices = torch.randint(6, (size,))
        return torch.eye(8)[tag_indices + 2], torch.randint(16, (size, 8)), tag_indices

    assert measure_tagger_accuracy(build_batch, is_deep_wide=False) > 0.95


def test_only_attention_tags_the_other_mention_of_a_cued_word():
    def build_batch(size):
        first_half = torch.rand(size, 16).argsort(1)[:, :5]
        order = torch.rand(size, 5).argsort(1)
        tag_indices = torch.randint(5, (size,))
        cue_indices = order[range(size), tag_indices]
        return torch.eye(10)[cue_indices], torch.cat([first_half, first_half.gather(1, order)], 1), 5 + tag_indices

    assert measure_tagger_accuracy(build_batch, is_deep_wide=True) > 0.9
    assert measure_tagger_accuracy(build_batch, is_deep_wide=False) < 0.5


def test_span_logits_do_not_depend_on_the_other_documents_of_a_batch():
    rng = np.random.default_rng(0)
    mentions = np.array([[0, 0, 1], [0, 2, 3], [1, 1, 1], [2, 3, 3]])
    documents = [
        [rng.normal(size=(4, 1)), rng.normal(size=(4, 16)), np.arange(4), rng.normal(size=(3, 2)), mentions]
        for _ in range(3)
    ]
    network = SpanRanker(SIZES).eval()

    def compute_logits(batch):
        return network(*map(torch.tensor, join_span_inputs(batch))).tolist()

    assert compute_logits(documents)[3:6] == pytest.approx(compute_logits(documents[1:2]), abs=1e-5)


@pytest.mark.parametrize("logit", [-200, 200])
def test_span_loss_is_finite_at_extreme_logits(logit):
    network = SpanRanker(SIZES)
    for member in network.members:
        torch.nn.init.constant_(member.deep.bias, logit)
    document = [np.ones((2, 1)), np.ones((2, 16)), np.arange(2), np.ones((2, 2)), np.array([[0, 0, 0], [1, 1, 1]])]
    inputs = [torch.tensor(array) for array in join_span_inputs([document])]
    assert network.compute_loss(inputs, torch.tensor([1.0, 0.0]), torch.zeros(2, 3)).isfinite()


@pytest.mark.parametrize(
    ("document_count", "tag_index", "expected_weight"),
    [(100, 0, 0.5), (900, 0, 0.25), (100, 2, 0)],
    ids=["few documents", "many documents", "starter disagrees"],
)
def test_weight_of_the_starter_in_the_blend(document_count, tag_index, expected_weight):
    blend = fit_blend([np.array([1.0, -2.0, -4.0])] * document_count, [np.eye(3)[tag_index]] * document_count)
    assert blend["starter"] == pytest.approx(expected_weight, abs=0.01)
