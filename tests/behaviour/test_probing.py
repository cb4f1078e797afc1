"""Pools, the probing queue and the history of predictions, on a store with given rates and no model."""

import io
import time

import numpy as np
import polars as pl
import pytest

from content_models.durations import SECONDS_PER_DAY, SECONDS_PER_HOUR
from support import parse_json_lines, run_cli
from understanding.behaviour import probe_queue
from understanding.behaviour.feature_export import export_features
from understanding.behaviour.slot_factors import SceneFactors, SlotFactors, save_slot_factors
from understanding.errors import InvalidSettingsError, UserError
from understanding.profile import Behaviour, Engagement, ProbeScores, Rate
from understanding.services import events
from understanding.settings import load_settings
from understanding.store import engagement, history, probe_scores
from understanding.store.workspace import Workspace

ITEM_IDS = [f"item{index}" for index in range(8)]
WEIGHTS = {"click": 1}


def build_engagement(exposures, confidence=1, **rates):
    rates = {name: Rate(value=value, raw=value, confidence=confidence) for name, value in rates.items()}
    return Engagement(exposures=exposures, rates=rates)


def save_rates(item_id, exposures, scenes=None, **rates):
    behaviour = Behaviour(**vars(build_engagement(exposures, **rates)), scenes=scenes or {})
    with Workspace().begin_write() as db:
        engagement.save_rates(db, {item_id: behaviour}, WEIGHTS)


def save_predictions(clicks_by_id, version=2):
    source = f"probe@{version}"
    scores = {item_id: ProbeScores(scores={"click": click}, source=source) for item_id, click in clicks_by_id.items()}
    with Workspace().begin_write() as db:
        probe_scores.save_probe_scores(db, scores, source, WEIGHTS)


def list_ids(matches):
    return [match.id for match in matches]


def update_pool(harness):
    events.update_pools(Workspace())
    return list_ids(harness.store.pool("best"))


def export_rows(store, **options):
    buffer = io.BytesIO()
    store.export(buffer, **options)
    return {row["id"]: row for row in parse_json_lines(buffer.getvalue().decode())}


@pytest.fixture(autouse=True)
def predicted_items(store_items):
    """Eight items with no impressions, whose predicted click rates rise from 0.1 to 0.8."""
    store_items([{"id": item_id, "title": item_id} for item_id in ITEM_IDS])
    save_predictions({item_id: (index + 1) / 10 for index, item_id in enumerate(ITEM_IDS)})


@pytest.mark.both_databases
def test_item_graduates_with_enough_impressions_and_keeps_its_entry_time(harness):
    harness.write_settings("pools.best = {rank_by = 'click', min = {click = 0.12}, min_exposures = 200}")
    save_rates("item0", 199, click=0.3)
    save_rates("item1", 200, click=0.1)
    assert update_pool(harness) == []

    cursor = harness.store.changes().cursor
    save_rates("item0", 200, click=0.3, confidence=0.75)
    update_pool(harness)
    [member] = harness.store.pool("best")
    assert member.id == "item0"
    assert member.score == pytest.approx(0.25)
    assert member.exposures == 200
    assert member.confidence == 0.75
    assert member.entered_at.timestamp() == pytest.approx(time.time(), abs=60)
    assert {item_id: row["pools"] for item_id, row in export_rows(harness.store, since=cursor).items()} == {
        "item0": ["best"]
    }

    save_rates("item0", 300, click=0.2)
    update_pool(harness)
    [row] = parse_json_lines(run_cli("pool", "best", "--json").stdout)
    assert row == member.model_dump(mode="json") | {"score": pytest.approx(0.2), "exposures": 300, "confidence": 1}


def test_pool_update_changes_only_the_items_that_enter_or_leave(harness):
    harness.write_settings("pools.best = {rank_by = 'click', size = 2}")
    assert update_pool(harness) == ["item7", "item6"]
    save_rates("item7", 200, click=0.01)
    cursor = harness.store.changes().cursor
    assert update_pool(harness) == ["item6", "item5"]
    page = harness.store.changes(cursor)
    assert {change.id: change.profile.pools for change in page.changes} == {"item5": ["best"], "item7": []}
    update_pool(harness)
    assert harness.store.changes(page.cursor).changes == []

    harness.write_settings("")
    events.update_pools(Workspace())
    changes = harness.store.changes(page.cursor).changes
    assert {change.id: change.profile.pools for change in changes} == {"item5": [], "item6": []}
    harness.write_settings("pools.best = {rank_by = 'click', size = 2}")
    assert update_pool(harness) == ["item6", "item5"]


def test_incremental_pool_equals_a_pool_that_is_built_at_once(harness):
    rng = np.random.default_rng(0)
    table = "{rank_by = 'click', size = 3, min = {click = 0.3}}"
    harness.write_settings(f"pools.best = {table}")
    for step in range(7):
        item_id = str(rng.choice(ITEM_IDS))
        if step % 5 == 4 and harness.store.get(item_id):
            harness.store.delete(item_id)
        else:
            save_rates(item_id, 200, click=rng.random())
        harness.write_settings(f"pools.best = {table}\npools.new{step} = {table}")
        assert update_pool(harness) == list_ids(harness.store.pool(f"new{step}"))


@pytest.mark.both_databases
def test_item_leaves_a_pool_on_time_at_its_max_age(harness, store_items, advance_clock):
    harness.write_settings("pools.best = {rank_by = 'click', size = 1, max_age_days = 2}")
    store_items([{"id": "item7", "published_at": int(time.time() - 1.5 * SECONDS_PER_DAY)}])
    assert update_pool(harness) == ["item7"]
    store = harness.store
    cursor = store.changes().cursor
    advance_clock(SECONDS_PER_DAY)
    assert store.pool("best") == []
    assert store.query(pool="best") == []
    assert store.get("item7").pools == []
    assert list_ids(store.changes(cursor).changes) == ["item7"]
    assert update_pool(harness) == ["item6"]


def test_pool_and_queue_use_the_estimates_and_the_target_of_their_scene(harness):
    harness.write_settings("scene_targets = {mini = 'share'}\npools.best = {scene = 'mini'}")
    with Workspace().begin_write() as db:
        save_slot_factors(db, SlotFactors(scenes={"mini": SceneFactors(exposures=1, factors={"share": 2})}))
    save_rates("item0", 100, share=0.1)
    save_rates("item1", 100, share=0.15, scenes={"mini": build_engagement(50, share=0.05)})
    update_pool(harness)
    assert {member.id: member.score for member in harness.store.pool("best")} == pytest.approx(
        {"item0": 0.2, "item1": 0.05}
    )
    turns = harness.store.probe_queue(1000, scene="mini")
    assert {turn.id: turn.score for turn in turns if turn.score} == pytest.approx({"item0": 0.2, "item1": 0.05})


def test_pool_with_no_target_is_refused(harness):
    harness.write_settings("pools.best = {scene = 'mini'}")
    with pytest.raises(InvalidSettingsError, match=r"pools\.best needs `rank_by`"):
        load_settings()


@pytest.mark.both_databases
def test_allocation_lasts_until_its_events_load_or_it_times_out(harness, advance_clock):
    store = harness.store
    preview = store.probe_queue(250, seed=0, dry_run=True)
    first_turns = store.probe_queue(250, seed=0)
    assert first_turns == preview
    assert list_ids(first_turns[:4]) == ["item7", "item6", "item5", "item4"]
    assert set(list_ids(store.probe_queue(250))) == set(ITEM_IDS) - set(list_ids(first_turns))
    assert store.probe_queue(250) == []

    save_rates("item7", 50, click=0.5)
    save_rates("item6", 40, click=0.5)
    save_rates("item5", 10, click=0.5)
    assert {turn.id: turn.exposures for turn in store.probe_queue(1000)} == {"item7": 50, "item6": 40}

    advance_clock(25 * SECONDS_PER_HOUR)
    assert set(list_ids(store.probe_queue(1000))) == set(ITEM_IDS)


def test_item_that_is_being_probed_is_not_displaced_by_new_arrivals(harness, store_items, advance_clock):
    harness.write_settings("probe_timeout_hours = 100")
    assert list_ids(harness.store.probe_queue(1)) == ["item7"]
    save_rates("item7", 50, click=0.8)
    advance_clock(3 * SECONDS_PER_DAY)
    store_items([{"id": "new", "title": "new", "published_at": int(time.time())}])
    save_predictions({"new": 0.7})
    assert list_ids(harness.store.probe_queue(125)[:2]) == ["item7", "new"]


def test_unspent_budget_is_reported(harness):
    assert run_cli("probe-queue", "--budget", 400, "--dry-run").stderr == ""
    assert "600 of the budget of 1,000 impressions cannot be spent" in run_cli("probe-queue", "--budget", 1000).stderr
    assert "for up to 24 hours: 8" in run_cli("probe-queue", "--budget", 1000).stderr


def test_target_that_was_never_logged_is_an_error(harness):
    save_rates("item0", 200, click=0.1, like=0.1, scenes={"share": build_engagement(200, click=0.1)})
    with pytest.raises(UserError, match="'share' was never logged"):
        harness.store.probe_queue(100, target="share")
    assert {turn.reason for turn in harness.store.probe_queue(100, target="like")} == {"exploring"}


def test_shortlist_has_the_newest_items_and_those_with_the_best_estimates(harness, store_items, monkeypatch):
    monkeypatch.setattr(probe_queue, "MIN_SHORTLIST_LENGTH", 2)
    monkeypatch.setattr(probe_queue, "SHORTLIST_RATIO", 0)
    store_items([{"id": item_id, "title": item_id} for item_id in ("new0", "new1")])
    assert set(list_ids(harness.store.probe_queue(1000))) == {"new0", "new1", "item6", "item7"}


@pytest.mark.both_databases
def test_first_prediction_is_kept_and_past_exports_have_the_prediction_of_the_time(harness, advance_clock):
    first_time = time.time()
    advance_clock(10)
    save_rates("item0", 200, click=0.9)
    save_predictions({"item0": 0.9}, version=3)
    second_time = time.time()
    advance_clock(10)
    with Workspace().begin_write() as db:
        probe_scores.delete_probe_scores(db)
    rollback_time = time.time()
    advance_clock(10)
    save_predictions({"item0": 0.7}, version=4)

    store = harness.store
    assert store.get("item0").probe == ProbeScores(
        scores={"click": 0.7}, source="probe@4", initial_scores={"click": 0.1}, initial_exposures=0
    )
    past_times = (first_time + 5, second_time + 5, rollback_time + 5)
    past_probes = [export_rows(store, as_of=str(round(past_time)))["item0"]["probe"] for past_time in past_times]
    assert [probe and probe["scores"] for probe in past_probes] == [{"click": 0.1}, {"click": 0.9}, None]

    advance_clock(2 * SECONDS_PER_DAY)
    with Workspace().begin_write() as db:
        history.delete_expired_history(db, retention_days=1)
        assert len(history.load_probe_history(db, ["item0"])["item0"]) == 1


def test_features_have_the_prediction_of_the_impressions_time(
    harness, store_items, load_events, advance_clock, tmp_path
):
    start_time = int(time.time())
    store_items([{"id": "late", "title": "late"}])
    save_rates("late", 200, click=0.5)
    advance_clock(100)
    save_predictions({"item0": 0.9, "late": 0.5}, version=3)
    advance_clock(1000)
    load_events(
        [
            {"user_id": f"user{offset}", "item_id": item_id, "time": start_time + offset, "click": 1}
            for offset in (-50, 50, 500)
            for item_id in ("item0", "late")
        ]
    )
    export_features(Workspace(), tmp_path / "features.parquet")
    rows = pl.read_parquet(tmp_path / "features.parquet")
    assert rows.filter(item_id="item0")["probe_click"].to_list() == pytest.approx([0.1, 0.1, 0.9])
    assert rows.filter(item_id="late")["probe_click"].to_list() == [None, None, 0.5]
    assert rows["probe_share"].is_null().all()
    assert harness.store.features("user50", ["late", "item0"])["probe_click"].to_list() == pytest.approx([0.5, 0.9])


@pytest.mark.both_databases
def test_report_scores_only_the_predictions_that_preceded_the_impressions(harness, store_items):
    item_ids = [f"new{index}" for index in range(20)]
    store_items([{"id": item_id, "title": item_id} for item_id in [*item_ids, "trained"]])
    save_rates("trained", 200, click=0.9)
    save_predictions({"trained": 0.9} | {item_id: index / 100 for index, item_id in enumerate(item_ids)})
    turns = harness.store.probe_queue(1250, seed=0)
    realised_rates = {item_id: index / 100 + 0.05 for index, item_id in enumerate(item_ids)}
    for item_id, rate in realised_rates.items():
        save_rates(item_id, 200, click=rate)
    save_predictions(realised_rates, version=3)
    with Workspace().begin_write() as db:
        probe_scores.mark_realised(db, [*ITEM_IDS, *item_ids, "trained"], 200)

    report = harness.store.probe_report()
    [accuracy] = report.predictions
    assert report.items == 20
    assert accuracy.mae == 0.05
    assert accuracy.baseline_mae == 0.05
    assert accuracy.hit_rates == {"5%": 1, "20%": 1}
    assert accuracy.random_hit_rates == {"5%": 0.05, "20%": 0.2}
    [outcome] = report.allocations
    random_rates = [realised_rates[turn.id] for turn in turns if turn.reason == "exploring"]
    assert outcome.random_items == 5
    assert outcome.random_rate == pytest.approx(np.mean(random_rates))
    assert outcome.promising_rate == pytest.approx(0.185)
    assert "top 5%: 1.00 (0.05)" in run_cli("probe-report").stdout
