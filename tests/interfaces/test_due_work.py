"""When the watcher starts each DAG. The clock is moved instead of waited for."""

import os
import sqlite3
import subprocess
import time
from contextlib import closing
from subprocess import CompletedProcess

import pytest

from understanding.orchestration import cleanup, operations
from understanding.orchestration.binding import get_store_id
from understanding.orchestration.watcher import WorkWatcher
from understanding.services import due_work
from understanding.store import queue, schema
from understanding.store.workspace import Workspace

DAG_RUN = {"dag_id": "dag", "run_id": "run"}
HOUR_S = 3600
DAY_S = 24 * HOUR_S


class Installation:
    """A workspace whose DAGs were installed, and whose ingestion DAG has run once."""

    def __init__(self, harness, settings=""):
        harness.write_settings(f"settle_s = 0\n{settings}")
        self.workspace = Workspace()
        self.binding = {"home": str(harness.home), "store_id": get_store_id(self.workspace)}
        due_work.reset_starts(self.workspace)
        self.run_ingestion()

    def run_ingestion(self):
        operations.ingest_feeds(self.binding, None, DAG_RUN)

    def find_due_work(self):
        return operations.find_due_work(self.binding)

    def record_starts(self):
        for dag_name in self.find_due_work().keys() - {"profiles"}:
            due_work.record_start(self.workspace, dag_name)


@pytest.fixture
def installation(harness):
    return Installation(harness, "sources.news.expire_days = 0.01\ngrace_days = 0.01")


@pytest.mark.both_databases
def test_new_file_is_due_until_it_is_ingested(harness, installation):
    assert installation.find_due_work() == {}
    (harness.home / "inbox" / "feed.csv").write_text("id,title\n1,降息\n2,\n")
    assert "feed.csv" in installation.find_due_work()["ingest"]
    installation.run_ingestion()
    assert installation.find_due_work().keys() == {"knowledge", "retraining", "changes"}


def test_unreadable_file_is_due_only_after_it_changes(harness, installation):
    path = harness.home / "inbox" / "feed.xlsx"
    for content in (b"PK damaged", b"PK damaged again"):
        path.write_bytes(content)
        assert "feed.xlsx" in installation.find_due_work()["ingest"]
        installation.run_ingestion()
        assert "ingest" not in installation.find_due_work()


@pytest.mark.parametrize(("path", "dag_name"), [("events/a.csv", "behaviour"), ("graph/a.tsv", "knowledge")])
def test_file_starts_only_its_own_dag_once(harness, installation, path, dag_name):
    (harness.home / path).write_text("a")
    assert installation.find_due_work().keys() == {dag_name}
    installation.record_starts()
    assert installation.find_due_work() == {}


def test_changed_settings_start_ingestion(harness, installation):
    harness.write_settings("max_tags = 3")
    assert installation.find_due_work().keys() == {"ingest"}


def test_explicit_schedule_turns_its_dags_watcher_off(harness, installation):
    harness.write_settings("schedule = '0 3 * * *'")
    (harness.home / "inbox" / "feed.csv").write_text("id,title\n1,降息\n")
    assert installation.find_due_work() == {}


def test_invalid_settings_start_ingestion_which_reports_them(harness, installation):
    harness.write_settings("shard = 1")
    assert "shard" in installation.find_due_work()["ingest"]


def test_unexpected_error_in_one_check_starts_its_dag_and_stops_no_other(harness, installation, monkeypatch):
    def raise_error(workspace):
        raise ValueError("secret")

    monkeypatch.setattr(due_work, "has_new_bucket_events", raise_error)
    (harness.home / "inbox" / "feed.csv").write_text("id,title\n1,降息\n")
    reasons_by_dag = installation.find_due_work()
    assert reasons_by_dag["behaviour"] == "the check for due work failed with ValueError"
    assert "feed.csv" in reasons_by_dag["ingest"]


def test_watcher_that_lacks_the_workers_inbox_always_starts_ingestion(harness, installation):
    (harness.home / "inbox").rename(harness.home / "unmounted")
    assert "ingest" in installation.find_due_work()


def test_submitted_item_and_an_expired_lease_start_the_profiles_dag(harness, installation, advance_clock):
    harness.store.submit([{"id": "1", "title": "降息"}])
    assert installation.find_due_work()["profiles"] == "items wait for the text pass"
    with installation.workspace.begin_write() as db:
        queue.lease_entries(db, ["1"], "lost-machine 1 a")
    assert "profiles" not in installation.find_due_work()
    advance_clock(queue.LEASE_DURATION_S + 1)
    assert "profiles" in installation.find_due_work()


def test_items_of_the_online_worker_start_the_profiles_dag_once(installation):
    due_work.add_online_items(installation.workspace, 2)
    due_work.add_online_items(installation.workspace, 1)
    assert installation.find_due_work().keys() == {"profiles"}
    assert operations.report_online_items(installation.binding) == 3
    assert installation.find_due_work() == {}


def test_expiry_and_the_end_of_its_grace_period_start_ingestion(harness, installation, advance_clock):
    harness.store.submit([{"id": "1", "title": "降息"}], "news")
    assert "ingest" not in installation.find_due_work()
    for expected_reason in ("an item has gone stale or expired", "a grace period has ended"):
        advance_clock(0.011 * DAY_S)
        assert installation.find_due_work()["ingest"] == expected_reason
        installation.run_ingestion()
        assert "ingest" not in installation.find_due_work()
    with installation.workspace.begin_read() as db:
        assert db.execute(schema.items.select()).all() == []


def test_idle_dag_runs_at_doubling_intervals_and_then_daily(installation, monkeypatch):
    start_time = time.time()
    run_hours = []
    for hour in range(1, 90):
        monkeypatch.setattr(time, "time", lambda hour=hour: start_time + hour * (HOUR_S + 1))
        if due_work.find_reasons(installation.workspace, "knowledge"):
            due_work.record_start(installation.workspace, "knowledge")
            run_hours.append(hour)
    assert run_hours[:2] == [1, 3]
    assert run_hours[-2] + 24 == run_hours[-1]
    assert len(run_hours) == 7


def test_redis_that_lost_its_data_starts_publishing(harness, redis_server):
    installation = Installation(harness, f"redis_url = '{redis_server.url}'\nredis_prefix = 'due'")
    operations.publish_profiles(installation.binding)
    assert installation.find_due_work() == {}
    redis_server.client.delete("due:cursor")
    assert installation.find_due_work() == {"publish": "Redis lacks changes"}


def test_lasting_reason_is_repeated_once_a_minute(monkeypatch):
    watcher = WorkWatcher({"home": "", "store_id": ""})
    assert watcher.select_unreported({"ingest": ["a"]}) == {"ingest": "a"}
    assert watcher.select_unreported({"ingest": ["a"]}) == {}
    assert watcher.select_unreported({"ingest": ["a", "b"]}) == {"ingest": "b"}
    later_time = time.monotonic() + 61
    monkeypatch.setattr(time, "monotonic", lambda: later_time)
    assert watcher.select_unreported({"ingest": ["a"]}) == {"ingest": "a"}


def create_file(path, age_days):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("content")
    for aged_path in (path, path.parent):
        os.utime(aged_path, (time.time() - age_days * DAY_S,) * 2)


def test_cleanup_deletes_old_logs_and_rotates_large_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(cleanup, "MAX_COMPONENT_LOG_BYTES", 3)
    log_directory = tmp_path / "logs"
    for name, age_days in {"dag/old/task/1.log": 31, "dag/new/1.log": 29, "scheduler.log": 31}.items():
        create_file(log_directory / name, age_days)
    assert cleanup.delete_old_logs(log_directory, []) == 1
    assert [path.name for path in (log_directory / "dag").iterdir()] == ["new"]
    assert (log_directory / "scheduler.log").read_text() == ""
    assert (log_directory / "scheduler.log.1").read_text() == "content"


def test_cleanup_keeps_the_history_of_a_users_dag_and_files_that_are_not_logs(tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERSTANDING_CACHE", str(tmp_path / "cache"))
    with closing(sqlite3.connect(tmp_path / "airflow.db")) as connection:
        connection.executescript(
            "CREATE TABLE dag (dag_id); INSERT INTO dag VALUES ('ingest'), ('report');"
            "CREATE TABLE dag_tag (dag_id, name); INSERT INTO dag_tag VALUES ('ingest', 'ours'), ('report', 'other');"
        )
    log_directory = tmp_path / "logs"
    for name in ("dag_id=ingest/run/deleted.log", "dag_id=ingest/notes.txt", "dag_id=report/run/kept.log"):
        create_file(log_directory / name, 31)
    commands = []
    monkeypatch.setattr(subprocess, "run", lambda command, **_: commands.append(command) or CompletedProcess([], 0))
    operations.clean_airflow(f"sqlite:///{tmp_path}/airflow.db", str(log_directory), "ours")
    assert sorted(path.name for path in log_directory.rglob("*.*")) == ["kept.log", "notes.txt"]
    assert "--exclude-dag-ids=report" in commands[-1]


def test_cleanup_keeps_the_networks_that_an_idle_installation_last_used(tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERSTANDING_CACHE", str(tmp_path / "cache"))
    for name, age_days in {"old/network.blob": 131, "text/network.blob": 100, "video/network.blob": 120}.items():
        create_file(tmp_path / "cache" / name, age_days)
    create_file(tmp_path / "cache" / "encoder" / "model.safetensors", 200)
    create_file(tmp_path / "cache" / "old-embeddings" / "array.npy", 131)
    assert cleanup.delete_unused_networks() == 2
    assert sorted(path.name for path in (tmp_path / "cache").iterdir()) == ["encoder", "text", "video"]
