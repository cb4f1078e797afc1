"""`delete-users` removes a user's events, and keeps them from loading again."""

import polars as pl
import pytest

from support import run_cli
from understanding import Store
from understanding.services import events
from understanding.store.workspace import Workspace

EVENTS = """user_id,item_id,time,click,age
alice,1,2026-01-01 10:00,1,31
alice,2,2026-01-02 10:00,1,31
bob,1,2026-01-01 11:00,0,45
"""


def load_events(harness, file_name, content):
    events.ingest_events(Workspace(), [harness.write_file(file_name, content)])
    events.update_rates(Workspace())


def list_stored_users(home):
    tables = map(pl.read_parquet, home.rglob("*.parquet"))
    return {user for table in tables for user in table.get_column("user", default=[])}


@pytest.fixture(autouse=True)
def stored_events(harness):
    harness.ingest_content([{"id": "1", "title": "一"}, {"id": "2", "title": "二"}])
    load_events(harness, "events.csv", EVENTS)


@pytest.mark.both_databases
def test_erased_user_leaves_events_and_rates(harness):
    assert harness.store.delete_users(["alice"]) == 2
    assert list_stored_users(harness.home) == {"bob"}
    assert harness.store.get("1").behaviour.exposures == 1
    assert harness.store.get("2").behaviour is None


def test_events_of_erased_user_never_load_again(harness):
    run_cli("delete-users", "alice", "carol")
    load_events(harness, "later.csv", EVENTS + "carol,1,2026-01-03 10:00,1,20\ndave,1,2026-01-03 10:00,1,20\n")
    assert list_stored_users(harness.home) == {"bob", "dave"}


def test_id_of_erased_user_is_not_stored(harness):
    harness.store.delete_users(["alice"])
    assert [path for path in harness.home.rglob("*") if path.is_file() and b"alice" in path.read_bytes()] == []


def test_restore_erases_users_who_were_erased_after_the_backup(harness, tmp_path):
    run_cli("backup", tmp_path / "backup")
    harness.store.delete_users(["alice"])
    run_cli("restore", tmp_path / "backup", home=tmp_path / "restored")
    assert list_stored_users(tmp_path / "restored") == {"bob"}
    assert Store(tmp_path / "restored").get("1").behaviour.exposures == 1
