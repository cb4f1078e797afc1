"""An update from a few new events gives what a full recomputation does, and touches only what those events bear on."""

import gzip
import random
import shutil
import time
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sqlalchemy import select

from content_models.durations import SECONDS_PER_DAY
from content_models.ranking.recall.patched_index import PatchedEventIndex
from support import run_cli
from understanding import Store
from understanding.behaviour import counting, measure_sums, patched_table, recall_updates
from understanding.behaviour.archive import EventArchive, lock_archive, open_archive
from understanding.behaviour.archive_files import DamagedFileError
from understanding.behaviour.archive_state import read_state
from understanding.behaviour.day_inputs import list_day_inputs, scan_events
from understanding.behaviour.event_ingestion import unload_event_files
from understanding.behaviour.event_merging import annotate_events, merge_events
from understanding.behaviour.origins import OriginStore
from understanding.behaviour.rate_updates import load_rate_model
from understanding.behaviour.rates import compute_behaviours
from understanding.behaviour.recall_files import RecallIndexReader
from understanding.behaviour.recall_index import build_snapshot
from understanding.behaviour.user_history import UserHistory
from understanding.learning.retraining import events as event_retraining
from understanding.profile import Behaviour
from understanding.services import events
from understanding.store import schema
from understanding.store.workspace import Workspace

MIDNIGHT = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
USER_IDS = [f"u{index}" for index in range(40)]
ITEM_IDS = [f"i{index}" for index in range(60)]


def generate_rows(rng, row_count, user_ids=USER_IDS, item_ids=ITEM_IDS):
    """Return impressions on four days. Few times exist, so that files overlap and events are simultaneous."""
    return [
        {
            "user_id": rng.choice(user_ids),
            "item_id": rng.choice(item_ids),
            "time": MIDNIGHT + rng.randrange(3) * SECONDS_PER_DAY + rng.choice([-9000, -60, -2, 3, 3000, 20_000]),
            "scene": rng.choice(["feed", "feed", "related"]),
            "position": rng.randrange(3),
            "cover": rng.choice(["1.jpg", "2.jpg", ""]),
            "click": rng.random() < 0.25,
            "like": rng.random() < 0.1,
            "watch_s": rng.choice([0, 0, 0.1, 12.35]),
        }
        for _ in range(row_count)
    ]


def load_rows(workspace, path, rows):
    pl.DataFrame(rows, infer_schema_length=None).write_csv(path)
    assert events.ingest_events(workspace, [path]).errors == []


def load_stored_behaviours(workspace):
    with workspace.begin_read() as db:
        rows = db.execute(select(schema.engagement_rates.c.item_id, schema.engagement_rates.c.document))
        return {item_id: Behaviour.model_validate_json(document) for item_id, document in rows}


def describe_log(snapshot, end_time):
    """Return the answers of the recall index that a request reads, by item id and by user id."""
    log = snapshot.log
    item_ids = sorted(log.item_ids)
    items = log.find_item_indices(item_ids)
    answers = {
        "first_times": log.index.first_times[items],
        "impressions": log.index.count_item_impressions(items, end_time),
        "totals": log.index.count_all_engagements(end_time, is_discounted=True),
        "trending": log.index.count_window_engagements("1d", end_time, is_discounted=True)[items],
        **log.index.count_item_events(items, end_time)._asdict(),
    }
    histories = {user_id: sorted(UserHistory.from_log(log, user_id).events) for user_id in (*USER_IDS, "0", "bot")}
    return item_ids, histories, answers


def assert_equals_full_recomputation(workspace):
    archive = open_archive(workspace)
    store = OriginStore(workspace)
    inputs_by_day = list_day_inputs(list(store.origins.values()))
    expected_impressions = merge_events(annotate_events(scan_events(store, inputs_by_day, inputs_by_day).collect()))
    impressions = archive.scan_stored_impressions(archive.list_days()).collect()
    assert_frame_equal(impressions, expected_impressions.drop("day"), check_row_order=False)
    assert sum(archive.count_impressions().values()) == len(impressions)

    with workspace.begin_read() as db:
        [expected_behaviours] = compute_behaviours(archive.scan_impressions(), load_rate_model(db))
    assert load_stored_behaviours(workspace) == expected_behaviours

    expected_snapshot = build_snapshot(archive)
    item_ids, histories, answers = describe_log(RecallIndexReader(workspace).get_snapshot(), expected_snapshot.time)
    expected_ids, expected_histories, expected_answers = describe_log(expected_snapshot, expected_snapshot.time)
    assert item_ids == expected_ids
    assert histories == expected_histories
    for name, values in answers.items():
        np.testing.assert_allclose(values, expected_answers[name], atol=1e-4, err_msg=name)


@pytest.fixture
def small_patches(monkeypatch):
    """Make a small log use the patches and the key ranges that a large one does."""
    monkeypatch.setattr(recall_updates, "MIN_PATCHED_EVENTS", 0)
    monkeypatch.setattr(recall_updates, "MAX_PATCH_FRACTION", 1)
    monkeypatch.setattr(patched_table, "MAX_PATCH_FRACTION", 0.5)
    monkeypatch.setattr(measure_sums, "ROWS_PER_RANGE", 200)
    monkeypatch.setattr(measure_sums, "BOUNDARY_SAMPLE_INTERVAL", 10)


@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_changes_equals_a_full_recomputation(home, tmp_path, small_patches, monkeypatch, seed):
    rng = random.Random(seed)
    workspace = Workspace()
    base_rows = generate_rows(rng, 1500) + generate_rows(rng, 4, ["0", "guest"])
    load_rows(workspace, tmp_path / "base.csv", base_rows)
    load_rows(workspace, tmp_path / "users.csv", [{"user_id": user_id, "age": 30} for user_id in USER_IDS[5:]])
    events.update_rates(workspace)
    monkeypatch.delattr(counting, "_rebuild_sums")
    liked_rows = rng.sample([row for row in base_rows if row["like"]], 4)
    late_time = MIDNIGHT + 3 * SECONDS_PER_DAY
    corrected_rows = generate_rows(rng, 15)
    changes = [
        ("new.csv", generate_rows(rng, 20, item_ids=[*ITEM_IDS[:3], "new"])),
        ("shared.csv", generate_rows(rng, 30, ["0", "guest"], ITEM_IDS[:2])),
        ("clicks.csv", [row | {"time": row["time"] + 61, "click": True} for row in rng.sample(base_rows, 10)]),
        (
            "unlikes.csv",
            [
                {"user_id": row["user_id"], "item_id": row["item_id"], "time": late_time, "action": "unlike"}
                for row in liked_rows
            ],
        ),
        ("ages.csv", [{"user_id": user_id, "age": 55, "gender": "F"} for user_id in USER_IDS[3:7]]),
        ("bot.csv", [row | {"like": True} for row in generate_rows(rng, 40, ["bot"])]),
        ("log.csv", corrected_rows),
        ("log.csv", [row | {"click": not row["click"]} for row in corrected_rows[:8]]),
    ]
    rng.shuffle(changes)
    patched_count = 0
    for index, (name, rows) in enumerate(changes):
        load_rows(workspace, tmp_path / name, rows)
        if index % 4 == 1:
            continue  # The next update has two changes.
        events.update_rates(workspace)
        assert_equals_full_recomputation(workspace)
        patched_count += isinstance(RecallIndexReader(workspace).get_snapshot().log.index, PatchedEventIndex)
    assert patched_count > 3
    assert read_state(EventArchive(workspace.settings).files).outlier_ids == {"like": ["bot"]}
    Store().record_events(generate_rows(rng, 5))
    events.ingest_events(workspace)
    for names in (["bot.csv", "ages.csv"], ["unlikes.csv", "shared.csv", "new.csv"]):
        events.remove_events(workspace, [tmp_path / name for name in names])
        assert_equals_full_recomputation(workspace)


def test_events_on_ten_items_change_only_their_profiles(harness, tmp_path, small_patches):
    rng = random.Random(0)
    item_ids = [f"i{index}" for index in range(200)]
    user_ids = [f"u{index}" for index in range(2000)]
    harness.ingest_content([{"id": item_id, "title": item_id} for item_id in item_ids])
    workspace = Workspace()
    load_rows(workspace, tmp_path / "base.csv", generate_rows(rng, 10_000, user_ids, item_ids))
    assert events.update_rates(workspace) == "Rates: 200 profiles changed"
    archive = EventArchive(workspace.settings)
    large_paths = [*archive.list_day_files(), archive.recall_index_path, archive.directory / "item_sums.parquet"]
    change_tokens = list(map(archive.files.get_change_token, large_paths))

    new_rows = [row | {"click": True} for row in generate_rows(rng, 1000, user_ids, item_ids[:10])]
    load_rows(workspace, tmp_path / "new.csv", new_rows)
    assert events.update_rates(workspace) == "Rates: 10 profiles changed"
    assert list(map(archive.files.get_change_token, large_paths)) == change_tokens
    assert events.update_rates(workspace) == "Rates: no events are new"

    # Events on a third of the items move the prior, and so every profile.
    new_rows = [row | {"click": True} for row in generate_rows(rng, 2000, user_ids, item_ids[:70])]
    load_rows(workspace, tmp_path / "many.csv", new_rows)
    assert events.update_rates(workspace) == "Rates: 200 profiles changed"
    [expected_behaviours] = compute_behaviours(archive.scan_impressions())
    assert harness.store.get("i199").behaviour.rates["click"].value == pytest.approx(
        expected_behaviours["i199"].rates["click"].value, rel=0.02
    )


@pytest.fixture
def workspace(home, tmp_path, small_patches):
    """A workspace with the counted events of `first.csv`."""
    workspace = Workspace()
    load_rows(workspace, tmp_path / "first.csv", generate_rows(random.Random(0), 300))
    events.update_rates(workspace)
    return workspace


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_interrupted_update_is_completed_by_the_next(workspace, tmp_path, monkeypatch):
    load_rows(workspace, tmp_path / "second.csv", generate_rows(random.Random(1), 10))
    with monkeypatch.context() as patch:
        patch.setattr(counting, "update_rates", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            events.update_rates(workspace)
    events.update_rates(workspace)
    assert_equals_full_recomputation(workspace)


def test_recount_refits_the_priors_after_most_items_are_removed(workspace, tmp_path):
    load_rows(workspace, tmp_path / "one.csv", [{"user_id": "u", "item_id": "a", "time": MIDNIGHT, "click": True}])
    unload_event_files(workspace, [tmp_path / "first.csv"])
    with lock_archive(workspace) as archive:
        counting.update_counts(workspace, archive, recount=True)
    assert load_stored_behaviours(workspace)["a"].rates["click"].value == 1


def test_truncated_derived_files_are_named_and_derived_again(workspace, caplog):
    archive = EventArchive(workspace.settings)
    behaviours = load_stored_behaviours(workspace)
    day_path = archive.list_day_files()[1]
    for path in (day_path, archive.recall_index_path, archive.directory / "item_sums.parquet"):
        truncate_file(path)
    with pytest.raises(DamagedFileError, match=f"{day_path.name} is truncated.*run `understanding events`"):
        archive.scan_impressions()
    events.update_rates(workspace)
    assert f"{day_path} is truncated" in caplog.text
    assert load_stored_behaviours(workspace) == behaviours
    assert_equals_full_recomputation(workspace)


def test_truncated_raw_file_is_reported_and_the_other_files_load(workspace, tmp_path):
    [segment_path] = (workspace.settings.home / "event_segments").iterdir()
    truncate_file(segment_path)
    (tmp_path / "second.csv").write_text(f"user_id,item_id,time,click\nu,new,{MIDNIGHT},1\n", encoding="utf-8")
    result = run_cli("events", tmp_path / "second.csv", "--no-train", expected_status=3)
    assert f"events --remove {tmp_path / 'first.csv'}" in " ".join(result.stderr.split())
    assert load_stored_behaviours(workspace)["new"].exposures == 1
    events.remove_events(workspace, [tmp_path / "first.csv"])
    assert events.ingest_events(workspace, [tmp_path / "first.csv"]).errors == []
    events.update_rates(workspace)
    assert_equals_full_recomputation(workspace)


@pytest.mark.parametrize("file_name", ["day.parquet", "day.csv.gz"])
def test_truncated_event_file_is_reported_and_the_other_files_load(home, tmp_path, file_name):
    rows = pl.DataFrame(generate_rows(random.Random(0), 50))
    rows.write_parquet(tmp_path / "day.parquet")
    (tmp_path / "day.csv.gz").write_bytes(gzip.compress(rows.write_csv().encode()))
    truncate_file(tmp_path / file_name)
    (tmp_path / "other.csv").write_text(f"user_id,item_id,time,click\nu,new,{MIDNIGHT},1\n", encoding="utf-8")
    report = events.ingest_events(Workspace(), [tmp_path / file_name, tmp_path / "other.csv"])
    assert [error.path for error in report.errors] == [tmp_path / file_name]
    assert "new" in open_archive(Workspace()).scan_impressions().collect()["item"]


def test_training_with_too_little_data_waits_for_more_events(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(event_retraining, "MIN_PATCHED_EVENTS", 0)
    summary = events.train_probe(workspace)
    assert summary.startswith("probe is not trained")
    monkeypatch.delattr(event_retraining, "_scan_training_impressions")
    load_rows(workspace, tmp_path / "one.csv", generate_rows(random.Random(1), 1))
    assert events.train_probe(workspace) == summary
    load_rows(workspace, tmp_path / "many.csv", generate_rows(random.Random(2), 30))
    with pytest.raises(NameError, match="_scan_training_impressions"):
        events.train_probe(workspace)


def test_retention_deletes_only_the_older_days(harness, tmp_path):
    now = time.time()
    rows = [
        {"user_id": f"u{age}", "item_id": "a", "time": now - age * SECONDS_PER_DAY, "click": 1} for age in (0, 29, 31)
    ]
    load_rows(Workspace(), tmp_path / "recent.csv", rows)
    load_rows(Workspace(), tmp_path / "old.csv", [rows[0] | {"user_id": "old", "item_id": "b", "time": MIDNIGHT - 1e8}])
    events.update_rates(Workspace())
    assert load_stored_behaviours(Workspace()).keys() == {"a", "b"}
    harness.write_settings("event_retention_days = 30")
    events.update_rates(Workspace())
    assert {item_id: rates.exposures for item_id, rates in load_stored_behaviours(Workspace()).items()} == {"a": 2}
    tables = map(pl.read_parquet, harness.home.rglob("*.parquet"))
    assert {user for table in tables for user in table.get_column("user", default=[])} == {"u0", "u29"}


def test_workers_with_empty_disks_continue_from_the_storage(harness, store_items, tmp_path, small_patches, monkeypatch):
    def start_worker():
        for name in ("behaviour", "event_segments"):
            shutil.rmtree(harness.home / name, ignore_errors=True)
        return Workspace()

    rng = random.Random(0)
    bucket_inbox = tmp_path / "storage" / "events" / "partner"
    bucket_inbox.mkdir(parents=True)
    harness.write_settings(f"storage_url = '{tmp_path / 'storage'}'")
    store_items([{"id": item_id, "title": item_id} for item_id in ("seen", "unseen")], source="partner")
    pl.DataFrame(generate_rows(rng, 300)).write_csv(bucket_inbox / "first.csv")
    assert events.has_new_bucket_events(start_worker())
    events.ingest_events(start_worker())
    assert events.has_events(start_worker())
    events.update_rates(start_worker())

    monkeypatch.delattr(counting, "_rebuild_sums")
    (bucket_inbox / "second.csv").write_text(f"user_id,item_id,time,click\nnew,seen,{MIDNIGHT},1\nu,,1,1\n", "utf-8")
    [error] = events.ingest_events(start_worker()).errors
    assert (error.path, error.line) == (str(bucket_inbox / "second.csv"), 3)
    assert not events.has_new_bucket_events(start_worker())
    assert events.update_rates(start_worker()) == "Rates: 1 profiles changed"
    start_worker()
    assert [recommendation.id for recommendation in Store().recommend("new")] == ["partner:unseen"]
    assert list((harness.home / "behaviour").glob("events/*")) == []
    assert_equals_full_recomputation(start_worker())
