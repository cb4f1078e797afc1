"""Tests of storing raw events by origin: corrections, rotation, unloading, storage, and the migration of day files."""

import random
import shutil
import tarfile
from datetime import UTC, datetime

import polars as pl
import pytest

from content_models.durations import SECONDS_PER_DAY
from support import DATA_DIRECTORY, run_cli
from understanding import Store
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.rates import compute_behaviours
from understanding.errors import ForeignStoreError, UserError
from understanding.services import events
from understanding.services.maintenance.backup import create_backup
from understanding.services.maintenance.restore import restore_backup
from understanding.settings import Settings, load_settings
from understanding.store import file_records
from understanding.store.workspace import Workspace

MIDNIGHT = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())
HEADER = "user_id,item_id,time,click\n"
ALICE_CLICK = f"alice,a,{MIDNIGHT},1\n"
ALICE_SKIP = f"alice,a,{MIDNIGHT},0\n"
BOB_SKIP = f"bob,a,{MIDNIGHT + 1},0\n"


def load_file(path, content, home=None):
    path.write_text(content, encoding="utf-8")
    return events.ingest_events(Workspace(home), [path])


def read_clicks(home=None):
    return EventArchive(load_settings(home)).scan_impressions().select("user", "click").collect().rows()


def list_stored_users(directory):
    tables = map(pl.read_parquet, directory.rglob("*.parquet"))
    return {user for table in tables for user in table.get_column("user", default=[])}


@pytest.mark.both_databases
def test_corrected_file_replaces_its_events_and_rotated_file_adds(home, tmp_path):
    load_file(tmp_path / "log.csv", HEADER + ALICE_CLICK)
    load_file(tmp_path / "log.csv", HEADER + BOB_SKIP)
    assert read_clicks() == [("alice", True), ("bob", False)]
    load_file(tmp_path / "log.csv", HEADER + ALICE_SKIP)
    assert read_clicks() == [("alice", False), ("bob", False)]


def test_removed_file_leaves_no_events_or_rates(harness, tmp_path):
    harness.ingest_content([{"id": "a", "title": "一"}])
    load_file(tmp_path / "first.csv", HEADER + ALICE_CLICK)
    load_file(tmp_path / "second.csv", HEADER + BOB_SKIP)
    (tmp_path / "first.csv").unlink()
    run_cli("events", "--remove", tmp_path / "first.csv")
    assert harness.store.get("a").behaviour.exposures == 1
    assert list_stored_users(harness.home) == {"bob"}
    assert harness.store.remove_events(tmp_path / "second.csv") == 1
    assert harness.store.get("a").behaviour is None
    with pytest.raises(UserError, match="No events were loaded from"):
        harness.store.remove_events(tmp_path / "other.csv")


def test_removed_file_in_the_inbox_loads_again_only_by_name(harness):
    harness.write_settings("settle_s = 0")
    path = Workspace().settings.event_inbox / "log.csv"
    load_file(path, HEADER + ALICE_CLICK)
    harness.store.remove_events(path)
    events.ingest_events(Workspace())
    assert read_clicks() == []
    events.ingest_events(Workspace(), [path])
    assert read_clicks() == [("alice", True)]


def test_origin_keeps_its_identity_when_the_workspace_moves(home, tmp_path):
    load_file(Workspace().settings.event_inbox / "log.csv", HEADER + ALICE_CLICK)
    moved_home = shutil.copytree(home, tmp_path / "moved")
    load_file(moved_home / "events" / "log.csv", HEADER + ALICE_SKIP, moved_home)
    assert read_clicks(moved_home) == [("alice", False)]


def test_only_the_changed_days_are_written(home, tmp_path):
    load_file(tmp_path / "first.csv", HEADER + ALICE_CLICK)
    [day_path] = EventArchive(load_settings()).list_day_files()
    modified_at = day_path.stat().st_mtime_ns
    load_file(tmp_path / "second.csv", f"{HEADER}bob,a,{MIDNIGHT + SECONDS_PER_DAY},0\n")
    assert day_path.stat().st_mtime_ns == modified_at


@pytest.fixture
def storage_directory(harness, tmp_path):
    """The directory of `storage_url`, with the events of alice and bob."""
    harness.write_settings(f"storage_url = '{tmp_path / 'storage'}'")
    load_file(tmp_path / "log.csv", HEADER + ALICE_CLICK + BOB_SKIP)
    return tmp_path / "storage"


def remove_local_events(home):
    shutil.rmtree(home / "behaviour")
    shutil.rmtree(home / "event_segments")


def test_impressions_are_rebuilt_from_the_storage(home, storage_directory):
    remove_local_events(home)
    events.update_rates(Workspace())
    assert read_clicks() == [("alice", True), ("bob", False)]


def test_erased_user_leaves_the_storage(home, storage_directory):
    assert Store().delete_users(["alice"]) == 1
    assert list_stored_users(storage_directory) == {"bob"}
    assert list_stored_users(home) == {"bob"}


def test_backup_on_an_outdated_machine_has_no_erased_user(home, storage_directory, tmp_path):
    events.update_rates(Workspace())
    shutil.copytree(home / "behaviour", tmp_path / "outdated")
    Store().delete_users(["alice"])
    shutil.rmtree(home / "behaviour")
    shutil.copytree(tmp_path / "outdated", home / "behaviour")
    create_backup(Workspace(), tmp_path / "backup")
    assert list_stored_users(tmp_path / "backup") == {"bob"}
    restore_backup(tmp_path / "backup", tmp_path / "restored")
    events.update_rates(Workspace(tmp_path / "restored"))
    assert read_clicks(tmp_path / "restored") == [("bob", False)]


def test_read_only_workspace_backs_up_and_cleans_its_cached_segments(home, tmp_path, monkeypatch):
    cache_directory = tmp_path / "cache"
    monkeypatch.setattr(Settings, "state_directory", property(lambda self: cache_directory / self.home.name))
    load_file(tmp_path / "log.csv", HEADER + ALICE_CLICK)
    [segment_path] = cache_directory.glob("*/event_segments/*")
    unlisted_path = segment_path.with_stem(f"{segment_path.stem}0")
    shutil.copyfile(segment_path, unlisted_path)
    events.update_rates(Workspace())
    assert not unlisted_path.exists()
    create_backup(Workspace(), tmp_path / "backup")
    assert list_stored_users(tmp_path / "backup") == {"alice"}


def test_trial_restore_has_the_events_and_leaves_the_storage_unchanged(home, storage_directory, tmp_path):
    remove_local_events(home)
    create_backup(Workspace(), tmp_path / "backup")
    stored_paths = sorted(storage_directory.rglob("*.parquet"))
    trial_home = tmp_path / "trial"
    restore_backup(tmp_path / "backup", trial_home)
    with pytest.raises(ForeignStoreError):
        load_file(tmp_path / "log.csv", HEADER + ALICE_SKIP, trial_home)
    with pytest.raises(ForeignStoreError):
        Store(trial_home).remove_events(tmp_path / "log.csv")
    assert Workspace(trial_home).settings.storage_url == str(storage_directory)
    events.update_rates(Workspace(trial_home))
    assert read_clicks(trial_home) == [("alice", True), ("bob", False)]
    assert sorted(storage_directory.rglob("*.parquet")) == stored_paths


@pytest.fixture
def released_rows(home, tmp_path):
    """Give the workspace the released day files and a record of their file `log.csv`, and return the file's rows."""
    with tarfile.open(DATA_DIRECTORY / "workspace-0006.tar.xz") as archive:
        archive.extractall(tmp_path / "released", [entry for entry in archive if "/behaviour/" in entry.name])
    shutil.copytree(tmp_path / "released" / "home" / "behaviour", home / "behaviour")
    rows = pl.read_parquet(home / "behaviour" / "events" / "*.parquet").drop("rated_at")
    rows = rows.select(column for column in rows if column.is_not_null().any())
    path = tmp_path / "log.csv"
    rows.write_csv(path)
    change_token = f"{path.stat().st_size}:{path.stat().st_mtime_ns}:0"
    with Workspace().begin_write() as db:
        file_records.save_record(db, file_records.FileRecord(path, file_records.EVENTS_SOURCE_PREFIX, change_token))
    return rows


def test_released_events_migrate_whole_and_do_not_count_twice(released_rows, tmp_path):
    archive = EventArchive(load_settings())
    released_users = archive.read_users()
    for paths in ([], [tmp_path / "log.csv"]):
        assert events.ingest_events(Workspace(), paths).counts["new"] == 0
        assert archive.scan_impressions().select(released_rows.columns).collect().equals(released_rows)
        assert archive.read_users().equals(released_users)


def test_truncated_released_day_is_reported_and_the_other_days_migrate(released_rows):
    archive = EventArchive(load_settings())
    day_path = archive.list_day_files()[0]
    expected_count = len(released_rows) - len(pl.read_parquet(day_path))
    day_path.write_bytes(day_path.read_bytes()[:-100])
    [error] = events.ingest_events(Workspace()).errors
    assert str(error).startswith(f"{day_path}: the file is truncated")
    assert (archive.directory / "damaged" / day_path.name).exists()
    assert len(read_clicks()) == expected_count > 0


def test_released_events_migrate_from_a_backup(released_rows, tmp_path):
    create_backup(Workspace(), tmp_path / "backup")
    restore_backup(tmp_path / "backup", tmp_path / "restored")
    user_id = released_rows["user"][0]
    assert Store(tmp_path / "restored").delete_users([user_id]) == released_rows["user"].eq(user_id).sum()
    assert list_stored_users(tmp_path / "restored") == set(released_rows["user"]) - {user_id}


def test_file_that_the_release_loaded_can_be_corrected(released_rows, tmp_path):
    corrected_rows = released_rows.with_columns(~pl.col("click"))
    load_file(tmp_path / "log.csv", corrected_rows.write_csv())
    assert read_clicks() == corrected_rows.select("user", "click").rows()


def test_file_that_the_release_loaded_can_be_removed(released_rows, tmp_path):
    assert Store().remove_events(tmp_path / "log.csv") == len(released_rows)
    assert read_clicks() == []


def generate_file(rng):
    """Return the action and scene of some events by (user, item, time). Few keys exist, so that files overlap."""
    offsets = (-9000, -60, -2, 3, 3000, 6000, 20_000)
    keys = [
        (user, item, MIDNIGHT + day * SECONDS_PER_DAY + offset)
        for user in "uv"
        for item in "ab"
        for day in (0, 1)
        for offset in offsets
    ]
    actions = {key: rng.choice(["impression", "impression", "click", "like", "unlike"]) for key in rng.sample(keys, 16)}
    return {
        key: (action, "feed" if action == "impression" else rng.choice(["feed", ""])) for key, action in actions.items()
    }


def compute_expected_rates(events_by_name):
    """Return (exposures, clicks, likes) of each item, by the documented rules."""
    rows = {
        (*key, action != "impression", action) for rows in events_by_name.values() for key, (action, _) in rows.items()
    }
    unlike_times = {(user, item): time for user, item, time, _, action in sorted(rows) if action == "unlike"}
    actions_by_impression = {}
    previous_by_pair = {}
    for user, item, time, is_reaction, action in sorted(row for row in rows if row[-1] != "unlike"):
        day = time // SECONDS_PER_DAY
        previous_time, previous_day = previous_by_pair.get((user, item), (0, 0))
        if is_reaction and time - previous_time <= 3600:
            day = previous_day
        previous_by_pair[user, item] = (time, day)
        actions = actions_by_impression.setdefault((item, user, day), set())
        if action != "like" or time > unlike_times.get((user, item), 0):
            actions.add(action)
    expected_rates = {}
    for item in {key[0] for key in actions_by_impression}:
        action_sets = [actions for key, actions in actions_by_impression.items() if key[0] == item]
        counts = [sum(action in actions for actions in action_sets) for action in ("click", "like")]
        expected_rates[item] = (len(action_sets), *counts)
    return expected_rates


def compute_stored_rates():
    stored_rates = {}
    for behaviours_by_id in compute_behaviours(EventArchive(load_settings()).scan_impressions()):
        for item_id, behaviour in behaviours_by_id.items():
            rates = [behaviour.rates[action].raw if action in behaviour.rates else 0 for action in ("click", "like")]
            stored_rates[item_id] = (behaviour.exposures, *(round(rate * behaviour.exposures) for rate in rates))
    return stored_rates


@pytest.mark.parametrize("seed", range(3))
def test_any_order_repetition_correction_and_removal_of_files_gives_the_documented_rates(home, tmp_path, seed):
    rng = random.Random(seed)
    workspace = Workspace()
    files = [generate_file(rng) for _ in range(4)]
    events_by_name = {}
    for _ in range(10):
        name = rng.choice(["first.csv", "second.csv", "third.csv"])
        if name in events_by_name and rng.random() < 0.25:
            events.remove_events(workspace, [tmp_path / name])
            del events_by_name[name]
        else:
            rows = rng.choice(files)
            lines = [",".join(map(str, (*key, *values))) for key, values in rows.items()]
            rng.shuffle(lines)
            load_file(tmp_path / name, "\n".join(["user_id,item_id,time,action,scene", *lines]))
            events_by_name[name] = events_by_name.get(name, {}) | rows
        assert compute_stored_rates() == compute_expected_rates(events_by_name)
