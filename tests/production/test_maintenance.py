"""Backup and restore across databases, and the pruning of media, models and history."""

import io
import shutil
import time
from datetime import UTC, datetime
from unittest import mock

import pytest

from content_models.durations import SECONDS_PER_DAY
from support import SAMPLE_DIRECTORY, WORKSPACE_ARCHIVES, export_comparable_profiles, extract_workspace, run_cli
from understanding import Store
from understanding.errors import UserError
from understanding.learning import promotion
from understanding.services.maintenance.pruning import prune_workspace
from understanding.store import models, schema
from understanding.store.workspace import Workspace

CATEGORY_ROWS = [
    {"title": f"{text}{index}", "label": label}
    for text, label in (("网球", "甲"), ("降息", "乙"))
    for index in range(6)
]
MEDIA_GLOB = "media/*/*/*"


def dump_tables(workspace):
    """Return the rows of every table except the key-value table, which a restore changes."""
    tables = [table for table in schema.metadata.sorted_tables if table is not schema.key_values]
    with workspace.begin_read() as db:
        return {table.name: sorted(map(repr, db.execute(table.select()))) for table in tables}


def rank_items(store, item_ids):
    return [match.id for match in store.rank("simulated-1", item_ids)]


def skip_grace_periods():
    """Return a context manager in which the clock is past every default grace and retention period."""
    future_time = time.time() + 100 * SECONDS_PER_DAY
    return mock.patch("time.time", lambda: future_time)


def test_moving_to_postgres_and_s3_and_back_preserves_all_data(harness, postgres, s3, tmp_path, monkeypatch):
    original_home = extract_workspace(WORKSPACE_ARCHIVES[-1], tmp_path / "original")
    original_store = Store(original_home)
    expected_profiles = export_comparable_profiles(original_store)
    expected_tables = dump_tables(Workspace(original_home))
    expected_ranking = rank_items(original_store, expected_profiles)
    original_cursor = original_store.changes().cursor
    sqlite_backup = tmp_path / "sqlite-backup"
    postgres_backup = tmp_path / "postgres-backup"
    run_cli("backup", sqlite_backup, home=original_home)
    shutil.rmtree(original_home)

    with monkeypatch.context() as patch:
        patch.setenv("UNDERSTANDING_STORE_URL", postgres.create_database())
        patch.setenv("UNDERSTANDING_STORAGE_URL", s3.create_prefix())
        run_cli("restore", sqlite_backup)
        shutil.rmtree(harness.home / "models")  # The models must then be downloaded from S3.
        assert export_comparable_profiles(harness.store) == expected_profiles
        assert dump_tables(Workspace()) == expected_tables
        assert not (harness.home / "store.db").exists()
        assert rank_items(harness.store, expected_profiles) == expected_ranking
        assert "is not empty" in run_cli("restore", sqlite_backup, expected_status=2).stderr
        with pytest.raises(UserError, match="before a restore"):
            harness.store.changes(original_cursor)
        run_cli("backup", postgres_backup)

        # The change feed continues after the restored rows.
        cursor = harness.store.changes().cursor
        harness.store.delete("sample:v-cat")
        assert [change.id for change in harness.store.changes(cursor).changes] == ["sample:v-cat"]

        # Updating a backup removes the deleted item's media from it.
        run_cli("take-over")
        run_cli("backup", sqlite_backup)
        assert list(sqlite_backup.glob(MEDIA_GLOB)) == []
        assert len(list(postgres_backup.glob(MEDIA_GLOB))) == 3

    shutil.rmtree(harness.home / "takedowns")  # Otherwise the restore would replay the deletion.
    final_home = tmp_path / "final"
    assert "missing" not in run_cli("restore", postgres_backup, home=final_home).stderr
    assert export_comparable_profiles(Store(final_home)) == expected_profiles
    assert dump_tables(Workspace(final_home)) == expected_tables


@pytest.mark.both_databases
def test_pruning_removes_only_old_unreferenced_media(harness):
    shutil.copy(SAMPLE_DIRECTORY / "videos" / "cat.mp4", harness.feed_directory)
    harness.ingest_content([{"id": "1", "video": "cat.mp4", "updated_at": "2027-01-02"}])
    harness.process_pending()
    referenced_paths = set(harness.home.glob(MEDIA_GLOB))
    # The first edit is older than the item, so its video is stored but never referenced.
    harness.write_file("stale.mp4", b"an outdated edit")
    harness.ingest_content([{"id": "1", "video": "stale.mp4", "updated_at": "2027-01-01"}, {"id": "1", "title": "猫"}])
    harness.process_pending()
    assert run_cli("prune").stdout == "Media files: 0, of 0.0 MB\nModel versions: 0\n"

    expected_summaries = ["Media files: 1, of 0.0 MB", "Model versions: 0"]
    with skip_grace_periods():
        assert prune_workspace(Workspace(), dry_run=True) == expected_summaries
        assert prune_workspace(Workspace()) == expected_summaries
    assert set(harness.home.glob(MEDIA_GLOB)) == referenced_paths


@pytest.mark.both_databases
def test_pruning_retains_the_model_versions_that_rollbacks_need(harness):
    for seed in range(7):
        harness.train_and_promote("category", CATEGORY_ROWS, method="head", seed=seed)
    workspace = Workspace()
    promotion.roll_back_tasks(workspace, "category")
    assert prune_workspace(workspace) == ["Media files: 0, of 0.0 MB", "Model versions: 0"]

    expected_summaries = ["Media files: 0, of 0.0 MB", "Model versions: category@2, category@3"]
    with skip_grace_periods():
        assert prune_workspace(workspace, dry_run=True) == expected_summaries
        assert prune_workspace(workspace) == expected_summaries
    assert len(list(harness.home.glob("models/*"))) == 5
    for expected_version in (6, 5, 4, 1):
        promotion.roll_back_tasks(workspace, "category")
        with workspace.begin_read() as db:
            assert models.get_active_version(db, workspace.settings, "category").version == expected_version


@pytest.mark.both_databases
def test_ingestion_deletes_history_that_is_older_than_history_days(harness):
    harness.ingest_content([{"id": "1", "title": "央行降息"}])
    harness.process_pending()
    harness.ingest_content([{"id": "1", "title": "央行加息"}])
    workspace = Workspace()
    assert len(dump_tables(workspace)["past_profiles"]) == 1
    assert len(dump_tables(workspace)["past_vectors"]) == 1
    time_before_deletion = datetime.now(UTC)

    with skip_grace_periods():
        harness.ingest_content([])
    assert dump_tables(workspace)["past_profiles"] == []
    assert dump_tables(workspace)["past_vectors"] == []
    with pytest.raises(UserError, match="kept only from"):
        harness.store.export(io.BytesIO(), as_of=time_before_deletion)
