"""Tests of the event parser, the merging of impressions and the statistics on them. None needs a store."""

import random
from datetime import UTC

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from understanding.behaviour.archive import merge_into_impressions
from understanding.behaviour.event_files import EVENT_SCHEMA, read_event_file
from understanding.behaviour.experiment import assign_arm
from understanding.behaviour.rates import estimate_prior
from understanding.profile import Behaviour, Cover, CoverFeedback
from understanding.serving_settings import ExperimentSettings
from understanding.store.cover_selection import order_covers, sample_cover

EVENT_STRATEGY = st.fixed_dictionaries(
    {
        "user": st.sampled_from("ab"),
        "item": st.sampled_from("xy"),
        "time": st.integers(0, 200_000),
        "click": st.none() | st.booleans(),
        "rating": st.none() | st.integers(1, 5),
    }
)


def test_wechat_layout_has_day_numbers_and_milliseconds(harness):
    content = "userid,date_,feedid,device,read_comment,play,stay,forward\n8,3,71,1,1,1500,1600,0\n"
    expected_event = {
        "user": "8",
        "item": "71",
        "time": 3 * 86_400,
        "device": "1",
        "read_comment": True,
        "share": False,
        "like": None,
        "watch_s": 1.5,
    }
    events = read_event_file(harness.write_file("user_action.csv", content), UTC)
    assert events.select(*expected_event).to_dicts() == [expected_event]


@given(st.lists(EVENT_STRATEGY, min_size=1, max_size=12), st.randoms())
def test_impressions_do_not_depend_on_event_order_or_repetition(events, rng):
    def merge_events(rows):
        return merge_into_impressions(pl.DataFrame(rows, EVENT_SCHEMA))

    shuffled_events = rng.sample(events * 2, 2 * len(events))
    assert merge_events(shuffled_events).equals(merge_events(events))


def test_prior_estimate_recovers_the_generating_beta_distribution():
    rng = np.random.default_rng(0)
    impression_counts = rng.integers(1, 400, 5000)
    click_counts = rng.binomial(impression_counts, rng.beta(5, 45, 5000)).astype(float)
    prior_mean, prior_strength = estimate_prior(impression_counts.astype(float), click_counts, click_counts)
    assert prior_mean == pytest.approx(0.1, rel=0.08)
    assert prior_strength == pytest.approx(50, rel=0.08)


COVER_A, COVER_B, COVER_C = (Cover(uri=f"file:///media/{name}.jpg", time_s=0, score=0.5) for name in "abc")
COVERS = [COVER_A, COVER_B, COVER_C]
INCONCLUSIVE_FEEDBACK = Behaviour(
    exposures=0,
    rates={},
    covers={
        "a.jpg": CoverFeedback(exposures=20, clicks=2, shares=0),
        "b.jpg": CoverFeedback(exposures=3, clicks=2, shares=0),
    },
)
CONCLUSIVE_FEEDBACK = Behaviour(
    exposures=0,
    rates={},
    covers={
        "a.jpg": CoverFeedback(exposures=2000, clicks=200, shares=10),
        "b.jpg": CoverFeedback(exposures=2000, clicks=200, shares=90),
        "c.jpg": CoverFeedback(exposures=2000, clicks=150, shares=10),
    },
)


def test_cover_order_is_unchanged_while_the_feedback_is_inconclusive():
    assert order_covers(COVERS, INCONCLUSIVE_FEEDBACK) == COVERS


def test_significantly_better_cover_moves_to_the_front():
    assert order_covers(COVERS, CONCLUSIVE_FEEDBACK) == [COVER_B, COVER_A, COVER_C]


@pytest.mark.parametrize(("behaviour", "expected_covers"), [(CONCLUSIVE_FEEDBACK, [COVER_B]), (None, COVERS)])
def test_cover_sampling_draws_every_cover_that_may_be_the_best(behaviour, expected_covers):
    rng = random.Random(0)
    sampled_uris = {sample_cover(COVERS, behaviour, rng).uri for _ in range(100)}
    assert sampled_uris == {cover.uri for cover in expected_covers}


def list_arms(share):
    experiment = ExperimentSettings(name="trial", versions=(1, 2), start="2026-03-01T00:00:00Z", share=share)
    return [assign_arm(experiment, f"u{index}") for index in range(2000)]


def test_arm_assignment_is_stable_across_releases():
    assert "".join(list_arms(share=0.5)[:12]) == "abbaaabbbaba"


def test_arm_assignment_follows_the_share():
    assert list_arms(share=0.5).count("b") == pytest.approx(1000, abs=70)


def test_raising_the_share_moves_no_user_out_of_arm_b():
    arm_pairs = zip(list_arms(share=0.1), list_arms(share=0.5), strict=True)
    assert {new_arm for old_arm, new_arm in arm_pairs if old_arm == "b"} == {"b"}
