"""Tests of `Store.record_events`, and of the compaction of its events into the raw events."""

import time

import pytest
from polars.testing import assert_frame_equal

from understanding import Store
from understanding.behaviour.archive import EventArchive
from understanding.errors import ForeignStoreError
from understanding.services import events
from understanding.services.maintenance.backup import create_backup
from understanding.services.maintenance.restore import restore_backup
from understanding.store import recorded_events
from understanding.store.workspace import Workspace

START_TIME = 1_700_006_400
EVENTS = [
    {"user_id": "alice", "item_id": "1", "time": START_TIME, "position": 3, "age": 31},
    {"user_id": "alice", "item_id": "1", "time": START_TIME, "click": True},
    {"user_id": "alice", "item_id": "1", "time": START_TIME, "like": True},
    {"user_id": "bob", "item_id": "1", "time": START_TIME + 5},
]


def load_impressions(home=None):
    """Run the steps of the behaviour DAG that store and count events, and return the impressions."""
    workspace = Workspace(home)
    events.ingest_events(workspace)
    events.update_rates(workspace)
    return EventArchive(workspace.settings).scan_impressions().collect()


def count_table_rows(user_id):
    with Workspace().begin_read() as db:
        return len(recorded_events.load_user_events(db, user_id))


def test_recorded_events_give_the_impressions_of_a_file_whenever_they_are_compacted(harness, tmp_path):
    file_workspace = Workspace(tmp_path / "from_file")
    events.ingest_events(file_workspace, [harness.write_file("events.jsonl", EVENTS)])
    for event in EVENTS:
        harness.store.record_events([event])
        impressions = load_impressions()
    assert impressions.select("user", "click", "like", "position", "age").rows() == [
        ("alice", True, True, 3, 31),
        ("bob", False, False, None, None),
    ]
    assert_frame_equal(impressions, EventArchive(file_workspace.settings).scan_impressions().collect())


def test_invalid_event_does_not_affect_the_others(harness):
    receipts = harness.store.record_events(
        [
            {"user_id": "u", "item_id": "1", "click": "maybe"},
            {"item_id": "2"},
            "text",
            {"user_id": "u", "item_id": "3", "action": "click", "age": "old"},
        ],
        source="app",
    )
    assert [receipt.outcome for receipt in receipts] == ["failed", "failed", "failed", "recorded"]
    assert receipts[0].error == "click: 'maybe' is neither true nor false"
    assert receipts[3].warnings == ["age: 'old' is not an age from 1 to 120"]
    assert load_impressions().select("item", "click").rows() == [("app:3", True)]


def test_event_time_defaults_to_now(harness):
    start_time = time.time()
    harness.store.record_events([{"user_id": "u", "item_id": "1"}])
    assert start_time <= load_impressions()["time"].item() <= time.time()


@pytest.mark.both_databases
def test_row_is_deleted_only_when_the_history_includes_it(harness):
    harness.store.record_events(EVENTS[:1])
    events.ingest_events(Workspace())
    assert count_table_rows("alice") == 1
    harness.store.record_events(EVENTS[1:])
    events.update_rates(Workspace())
    assert count_table_rows("alice") == 2


@pytest.mark.parametrize("is_compacted", [False, True])
def test_erasure_removes_recorded_events_and_refuses_later_ones(harness, is_compacted):
    store = harness.store
    store.record_events(EVENTS)
    if is_compacted:
        load_impressions()
    store.delete_users(["alice"])
    assert store.record_events(EVENTS[:1])[0].outcome == "erased user"
    assert [path for path in harness.home.rglob("*") if path.is_file() and b"alice" in path.read_bytes()] == []
    assert load_impressions()["user"].to_list() == ["bob"]


def test_restore_keeps_recorded_events_except_those_of_erased_users(harness, tmp_path):
    harness.store.record_events(EVENTS)
    create_backup(Workspace(), tmp_path / "backup")
    harness.store.delete_users(["alice"])
    restore_backup(tmp_path / "backup", tmp_path / "restored")
    assert load_impressions(tmp_path / "restored")["user"].to_list() == ["bob"]


def test_compaction_leaves_the_storage_of_another_store_unchanged(harness, tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERSTANDING_STORAGE_URL", str(tmp_path / "storage"))
    Store(tmp_path / "owner").record_events(EVENTS)
    load_impressions(tmp_path / "owner")
    stored_paths = set((tmp_path / "storage").rglob("*.parquet"))
    harness.store.record_events(EVENTS)
    with pytest.raises(ForeignStoreError):
        load_impressions()
    assert sum(path.parent.name == "event_segments" for path in stored_paths) == 2  # the events and the users
    assert set((tmp_path / "storage").rglob("*.parquet")) == stored_paths
    assert count_table_rows("alice") == 3
