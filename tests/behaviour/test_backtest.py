"""Tests of the backtest, of the fusion ranker's training, and of the gate on final lists."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from understanding.behaviour.archive import EventArchive
from understanding.behaviour.backtest import MethodResults, compute_ndcg
from understanding.behaviour.replay import EventReplay
from understanding.cli.backtest import run_backtest
from understanding.errors import UserError
from understanding.learning import training
from understanding.learning.gate import ModelComparison, is_promotable
from understanding.learning.retraining.list_gate import (
    ACTIVE_METHOD,
    CANDIDATE_METHOD,
    find_list_regression,
    is_significantly_better,
)
from understanding.learning.tasks.fusion import build_training_lists
from understanding.services import events
from understanding.store.workspace import Workspace

START_TIME = 1_700_006_400
ITEM_COUNT = 120


def build_click(user_id, item_id, seconds, **columns):
    return {"user_id": user_id, "item_id": item_id, "time": START_TIME + seconds, "click": 1, **columns}


def generate_sessions(user_count):
    """Return clicks of users who each read five consecutive items, from a random first one."""
    first_items = np.random.default_rng(0).integers(ITEM_COUNT, size=user_count).tolist()
    return [
        build_click(f"user{user}", (first_item + step) % ITEM_COUNT, 3600 * user + step)
        for user, first_item in enumerate(first_items)
        for step in range(5)
    ]


@pytest.fixture
def catalogue(store_items):
    """Items whose vectors are similar if their numbers have the same remainder modulo 8."""
    store_items([{"id": str(number), "title": "标题", "vector": np.eye(8)[number % 8]} for number in range(ITEM_COUNT)])


@pytest.mark.parametrize(
    ("item_ids", "target_ids", "expected_ndcg"),
    [("abc", "a", 1), ("abc", "c", 0.5), ("abc", "x", 0), ("abc", "abcd", 1), ("a", "ax", 1 / (1 + 1 / np.log2(3)))],
)
def test_ndcg_has_the_textbook_value(item_ids, target_ids, expected_ndcg):
    assert compute_ndcg(list(item_ids), list(target_ids), 3) == pytest.approx(expected_ndcg)


def test_replayed_request_knows_only_earlier_events(load_events):
    load_events(generate_sessions(30))
    replay = EventReplay.from_archive(EventArchive(Workspace().settings))
    requests = list(replay.iter_requests(START_TIME + 20 * 3600, np.inf, 30))
    assert len(requests) == 30
    for request in requests:
        assert request.snapshot.replay_cutoff <= request.snapshot.time
        assert all(event.time < request.snapshot.time for event in request.history.events)
        assert len(request.history.events) + len(request.target_ids) == 5
        past_exposure_count = sum(behaviour.exposures for behaviour in request.snapshot.past_behaviours.values())
        assert past_exposure_count == (replay.log.index.times < request.snapshot.replay_cutoff).sum()


def test_backtest_finds_no_hit_on_items_that_nothing_predicts(harness, catalogue, load_events):
    load_events([build_click(f"user{number}", number, 60 * number) for number in range(ITEM_COUNT)])
    report = harness.store.backtest()
    assert report.request_count == 12
    assert {metrics.hit_rate for metrics in report.methods.values()} == {0}


def test_backtest_credits_the_sequence_source_on_sequential_reading(catalogue, load_events, capsys):
    load_events(generate_sessions(120))
    run_backtest(requests=48, as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert report["methods"]["recommend"]["hit_rate"] > 2 * report["methods"]["popular"]["hit_rate"]
    assert report["sources"]["sequence"]["hit_share"] > 0.8
    assert report["stages"]["final list"] == report["methods"]["recommend"]["hit_rate"]


@pytest.mark.both_databases
def test_held_out_backtest_scores_the_lists_that_recommend_returns(harness, catalogue, load_events):
    load_events(generate_sessions(40))
    store = harness.store
    rows = [build_click(f"user{user}", store.recommend(f"user{user}", 4)[2].id, 10**6) for user in range(3)]
    rows.append(build_click("user3", "not stored", 10**6))
    report = store.backtest(4, held_out=harness.write_file("later.jsonl", rows))
    assert report.methods["recommend"].hit_rate == 0.75
    assert report.methods["recommend"].ndcg == 0.75 * 0.5
    assert report.stages["in the store"] == 0.75


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({}, "needs events"), ({"since": "2023-01-01", "held_out": "x.csv"}, "not both"), ({"requests": 0}, "at least 1")],
)
def test_backtest_rejects_unusable_input(harness, arguments, message):
    with pytest.raises(UserError, match=message):
        harness.store.backtest(**arguments)


@pytest.mark.parametrize(("hit_count", "expected_result"), [(51, False), (60, True)])
def test_only_a_consistent_gain_is_significant(hit_count, expected_result):
    results_by_method = {
        name: SimpleNamespace(ndcgs=[1] * count + [0] * (100 - count)) for name, count in (("a", hit_count), ("b", 50))
    }
    assert is_significantly_better(SimpleNamespace(results_by_method=results_by_method), "a", "b") is expected_result


def test_fusion_ranker_is_trained_from_clicks_alone_and_promoted_by_its_lists(harness, catalogue, load_events):
    load_events(generate_sessions(110))
    assert "fusion@2 is active: ndcg" in events.train_fusion(Workspace())
    assert harness.store.recommend("user0")[0].model == "fusion@2"
    report = harness.store.backtest(requests=6)
    assert "recommend, untrained" in report.methods
    assert "fusion@2 was trained on replayed events" in report.warnings[0]


def test_fusion_model_from_a_file_prefers_the_next_item(harness, catalogue, load_events, tmp_path):
    rows = generate_sessions(70)
    load_events(rows)
    training.train("fusion", harness.write_file("train.jsonl", rows), tmp_path / "model")
    next_item = rows[4]["item_id"] + 1
    later_path = harness.write_file("later.jsonl", [build_click("user0", next_item + step, 10**6) for step in (0, 60)])
    next_row, unrelated_row = training.predict(tmp_path / "model", later_path)
    assert next_row["score"] > unrelated_row["score"]
    assert training.evaluate(tmp_path / "model", later_path)["hit_rate"] == 1


def test_shown_list_has_the_items_of_one_request_and_the_offsets_of_their_positions(catalogue, load_events):
    rows = [
        build_click(user, 3 * request + position, seconds + request, request_id=f"{user}{request}", position=position)
        | {"click": int(request == 0 and position == 2)}
        for user, seconds in (("first", 0), ("second", 10**5))
        for request in range(2)
        for position in range(3)
    ]
    load_events(rows)
    workspace = Workspace()
    replay = EventReplay.from_archive(EventArchive(workspace.settings))
    _, (retrieved_list, shown_list) = build_training_lists(workspace, replay, np.inf)
    assert retrieved_list.targets.max() == 2
    assert shown_list.targets.tolist() == [False, False, True]
    assert np.exp(shown_list.offsets) == pytest.approx([1, 1 / np.log2(3), 0.5])


@pytest.mark.parametrize(
    ("hit_counts", "compares_with_active", "is_expected_to_pass"),
    [
        ((50, 51, 30), True, True),
        ((40, 50, 30), True, False),
        ((40, 50, 30), False, True),
        ((20, 20, 30), False, False),
    ],
)
def test_gate_blocks_only_significantly_worse_lists(hit_counts, compares_with_active, is_expected_to_pass):
    results_by_method = {
        method: MethodResults([1.0] * hit_count + [0.0] * (100 - hit_count))
        for method, hit_count in zip((CANDIDATE_METHOD, ACTIVE_METHOD, "popular"), hit_counts, strict=True)
    }
    backtest = SimpleNamespace(
        request_count=100, results_by_method=results_by_method, get_best_baseline=lambda: "popular"
    )
    regression = find_list_regression(backtest, compares_with_active=compares_with_active)
    assert is_promotable(ModelComparison("auc", 0.9, baseline_score=0.5, regression=regression)) == is_expected_to_pass
