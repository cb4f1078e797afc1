"""Tests of the event index, the popularity mixture, collaborative filtering and the fusion ranker, on arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from content_models.ranking.recall.collaborative import CollaborativeModel
from content_models.ranking.recall.event_index import WINDOW_NAMES, WINDOW_SECONDS, EventIndex, Feedback
from content_models.ranking.recall.fusion import CandidateList, fit_fusion_weights
from content_models.ranking.recall.popularity import estimate_window_weights

TIMES = st.sampled_from([0, 1, 600, 601, 3600, 4000, 90_000, 3_000_000])


def build_index(times, users, items, feedback=Feedback.ENGAGED, positions=np.nan):
    times, users, items, feedback, positions = np.broadcast_arrays(times, users, items, feedback, positions)
    order = np.argsort(times, kind="stable")
    item_indices = np.unique(items, return_inverse=True)[1]
    return EventIndex.from_events(
        times[order].astype(float), users[order], item_indices[order], feedback[order], positions[order].astype(float)
    )


@settings(max_examples=40)
@given(st.lists(st.tuples(TIMES, st.integers(0, 2), st.sampled_from(Feedback)), min_size=1, max_size=20), TIMES)
def test_window_counts_equal_a_scan_of_the_earlier_events(events, query_time):
    times, items, feedback = np.array(events).T
    index = build_index(times, 1, items, feedback)
    query_items = np.arange(-1, index.item_count)
    counts = index.count_item_events(query_items, query_time)
    for window_index, seconds in enumerate(WINDOW_SECONDS.values()):
        is_in_window = (index.times >= query_time - seconds) & (index.times < query_time)
        is_counted = is_in_window & (index.items == query_items[:, None])
        is_engaged = index.feedback == Feedback.ENGAGED
        assert counts.exposures[:, window_index].tolist() == is_counted.sum(axis=1).tolist()
        assert counts.engagements[:, window_index].tolist() == (is_counted & is_engaged).sum(axis=1).tolist()


@pytest.mark.parametrize("top_position", [0, 1])
def test_impression_at_a_low_position_counts_as_less_exposure(top_position):
    index = build_index(0, 1, [0, 1, 2], Feedback.SKIPPED, [top_position, top_position + 2, np.nan])
    assert index.count_item_events(np.arange(3), 1).exposures[:, -1].tolist() == [1, 0.5, 1]


def test_repeated_engagements_of_a_user_are_discounted_until_the_next_day():
    index = build_index(times=[1, 2, 3, 4, 5, 86_400], users=[7, 7, 7, 0, 0, 7], items=range(6))
    counts = index.count_item_events(np.arange(6), 90_000)
    assert counts.discounted_engagements[:, -1] == pytest.approx([1, 1 / 2, 1 / 3, 1, 1, 1])


def test_unidentified_user_has_no_rows():
    index = build_index([1, 2, 3], [0, 7, 7], 0)
    assert index.get_user_rows(0).tolist() == []
    assert index.get_user_rows(7).tolist() == [1, 2]


@pytest.mark.parametrize(("is_news", "expected_range"), [(True, (0.8, 1)), (False, (0, 0.3))])
def test_short_windows_get_their_weight_only_if_items_turn_over(is_news, expected_range):
    rng = np.random.default_rng(0)
    times = rng.uniform(0, 60 * 86_400, 6000)
    items = times // 43_200 if is_news else rng.integers(0, 500, len(times))
    weights = estimate_window_weights(build_index(times, 0, items), times.max(), is_discounted=False)
    assert expected_range[0] <= weights[: WINDOW_NAMES.index("7d")].sum() <= expected_range[1]


def test_neighbours_rank_the_next_item_above_the_previous_one():
    users, items = np.indices((5, 5)).reshape(2, -1)
    model = CollaborativeModel.fit(build_index(items, users + 1, items), np.inf)
    assert model.score_neighbours(np.array([2]), np.ones(1)).select_top_items(4).tolist() == [3, 4, 1, 0]


def test_collaborative_model_ignores_later_events_and_unidentified_users():
    index = build_index(times=[1, 2, 1, 2, 9], users=[5, 5, 0, 0, 5], items=[0, 1, 0, 2, 3])
    model = CollaborativeModel.fit(index, end_time=9)
    assert model.score_neighbours(np.array([0]), np.ones(1)).items.tolist() == [1]


def test_factors_score_the_items_of_the_same_audience_highest():
    rng = np.random.default_rng(0)
    users = np.arange(200).repeat(4)
    items = users % 2 * 6 + rng.integers(0, 6, len(users))
    model = CollaborativeModel.fit(build_index(0, users + 1, items), np.inf)
    assert set(model.score_factors(np.array([6, 7, 8]), np.ones(3)).select_top_items(6)) == set(range(6, 12))


def test_fusion_learns_the_true_weights_despite_a_known_offset():
    rng = np.random.default_rng(0)
    candidate_lists = []
    for signals in rng.normal(size=(2000, 8, 2)):
        offsets = signals[:, 1]
        chosen_index = np.argmax(signals[:, 0] + offsets + rng.gumbel(size=8))
        candidate_lists.append(CandidateList(signals, np.arange(8) == chosen_index, offsets))
    assert fit_fusion_weights(candidate_lists, np.array([0.0, 0.5])) == pytest.approx([1, 0], abs=0.1)
