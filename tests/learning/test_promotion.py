"""Tests which retrained models become active, pinned versions, and the verification of stored models."""

import re

import numpy as np
import polars as pl
import pytest

from content_models.model_directory import ENCODER_WEIGHTS_FILE, WEIGHTS_FILE, ModelDirectory, compute_encoder_name
from understanding.errors import Conflict, Outage, UserError
from understanding.learning import promotion
from understanding.learning.gate import ModelComparison
from understanding.learning.lifecycle import ModelReport, TrainingOutcome
from understanding.learning.retraining import baselines
from understanding.learning.retraining.links import split_triples
from understanding.services import events
from understanding.store import models
from understanding.store.workspace import Workspace

START_TIME = 1_700_006_400
BETTER_OUTCOME = TrainingOutcome(ModelReport(comparison=ModelComparison("mrr", 0.5, baseline_score=0.1)), True)


def write_model(path, value, **config):
    return ModelDirectory.write(path, {"task": "links", "method": "transe", **config}, {"weights": np.full(64, value)})


def get_active_version(task="links"):
    workspace = Workspace()
    with workspace.begin_read() as db:
        return models.get_active_version(db, workspace.settings, task)


def add_better_model(path, value):
    return promotion.add_retrained_model(
        Workspace(), write_model(path, value).path, BETTER_OUTCOME, get_active_version()
    )


def zero_fill_tail(path):
    path.write_bytes(path.read_bytes()[:-32] + bytes(32))


def ingest_feedback(harness, first_day, *, is_random=False, is_inverted=False):
    """Ingest ten days of events. A user likes the items whose number has the same parity, so popularity is no help."""
    days, user_ids, item_ids = np.indices((10, 8, 10)).reshape(3, -1)
    is_liked = (user_ids + item_ids) % 2 == int(is_inverted)
    if is_random:
        is_liked = np.random.default_rng(0).permutation(is_liked)
    times = START_TIME + 86_400 * (first_day + days)
    columns = {"user_id": user_ids, "item_id": item_ids, "time": times, "click": is_liked, "rating": 1 + 4 * is_liked}
    events.ingest_events(Workspace(), [harness.write_file(f"day{first_day}.csv", pl.DataFrame(columns).write_csv())])


@pytest.mark.parametrize(("method", "task"), [("deepfm", "clicks"), ("pmf", "rating")])
def test_model_is_promoted_only_if_it_beats_the_baseline_and_the_active_model(harness, method, task):
    harness.write_settings(f"ranking_model = '{method}'\nhistory_days = 10")
    ingest_feedback(harness, 0, is_random=True)
    assert f"{task}@2 is added, and not promoted, since it is no better" in events.train_ranker(Workspace())

    ingest_feedback(harness, 10)
    assert f"{task}@3 is active" in events.train_ranker(Workspace())

    summary = events.train_ranker(Workspace(), force=True)
    assert re.search(rf"no better: \w+ ([\d.]+), against [\d.]+ for the baseline and \1 for {task}@3", summary)

    ingest_feedback(harness, 20, is_inverted=True)
    assert f"{task}@5 is active" in events.train_ranker(Workspace())


@pytest.mark.parametrize("train_model", [events.train_probe, events.train_ranker])
def test_no_model_is_trained_while_its_items_are_pending(harness, train_model):
    harness.ingest_content([{"id": str(number), "title": f"标题{number}"} for number in range(20)])
    ingest_feedback(harness, 0)
    assert "is not trained: 100% of the impressions are of pending items" in train_model(Workspace(), force=True)


def test_link_baseline_ranks_entities_by_frequency():
    training_triples = [("a", "in", "x"), ("b", "in", "x"), ("c", "in", "y"), ("d", "knows", "a")]
    # The tail x is first. The head d is behind c, and ties with y; a and b are filtered.
    expected_mrr = (1 + 1 / 2.5) / 2
    assert baselines.score_link_baseline(training_triples, [("d", "in", "x")]) == pytest.approx(expected_mrr)


def test_held_out_triples_have_no_inverse_and_no_unknown_name():
    triples = [("a", "parent", "b"), ("b", "child", "a"), ("c", "parent", "b"), ("c", "child", "d"), ("d", "on", "b")]
    split = split_triples(triples, triples, max_count=5)
    assert len(split.held_out) == 1
    assert split.held_out[0] in [("c", "parent", "b"), ("c", "child", "d")]


@pytest.mark.parametrize("command", ["add", "promote", "rollback"])
def test_version_that_the_user_chose_stays_active_until_it_is_unpinned(home, tmp_path, command):
    assert "links@2 is active" in add_better_model(tmp_path / "2", 2.0)
    assert "links@3 is active" in add_better_model(tmp_path / "3", 3.0)
    if command == "add":
        promotion.add_models(Workspace(), tmp_path / "2", promote=True)
    elif command == "promote":
        promotion.promote_versions(Workspace(), {"links": 2})
    else:
        promotion.roll_back_tasks(Workspace(), "links")
    assert "not promoted, since links@2 is pinned" in add_better_model(tmp_path / "4", 4.0)
    assert get_active_version().version == 2

    promotion.unpin_tasks(Workspace(), "links")
    assert "links@5 is active" in add_better_model(tmp_path / "5", 5.0)


def test_approval_replaces_a_pinned_version_only_if_that_was_the_one_compared(home, tmp_path):
    promotion.add_models(Workspace(), write_model(tmp_path / "2", 2.0).path, promote=True)
    promotion.add_models(Workspace(), write_model(tmp_path / "3", 3.0).path)
    with pytest.raises(Conflict, match="links@2 has become active"):
        promotion.promote_retrained_version(Workspace(), "links", 3, 1, approved_by="op")
    promotion.promote_retrained_version(Workspace(), "links", 3, 2, approved_by="op")
    assert get_active_version().version == 3


@pytest.mark.parametrize("damaged_file", ["weights", "config", "encoder"])
def test_damaged_model_is_not_loaded_until_it_is_added_again(home, tmp_path, damaged_file):
    encoder_path = tmp_path / "model" / "encoder"
    encoder_path.mkdir(parents=True)
    (encoder_path / ENCODER_WEIGHTS_FILE).write_bytes(b"weights" * 16)
    encoder_name = compute_encoder_name(encoder_path)
    encoder_path.rename(encoder_path.with_name(encoder_name))
    model = write_model(tmp_path / "model", 1.0, own_encoder=encoder_name)
    promotion.add_models(Workspace(), model.path, promote=True)
    relative_paths = {
        "weights": f"{model.digest}/{WEIGHTS_FILE}",
        "config": f"{model.digest}/config.json",
        "encoder": f"{encoder_name}/{ENCODER_WEIGHTS_FILE}",
    }
    zero_fill_tail(home / "models" / relative_paths[damaged_file])
    assert get_active_version().directory.digest == model.digest
    with pytest.raises(Outage, match=r"is damaged.*models add"):
        get_active_version().directory.load_arrays()
    with pytest.raises(UserError):
        promotion.add_models(Workspace(), home / "models" / model.digest)

    [version] = promotion.add_models(Workspace(), model.path)
    assert version.version == 2
    assert get_active_version().directory.load_arrays()["weights"].tolist() == [1.0] * 64
