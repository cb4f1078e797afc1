"""A team's own DAGs, on a store that only an Airflow Connection names: the provider, asset events and backfills."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet
import pytest

from support import WorkspaceHarness
from understanding import Store
from understanding.errors import Outage, UserError
from understanding.orchestration import dag_files, provider_operations
from understanding.store import queue
from understanding.store.workspace import Workspace

REPOSITORY = Path(__file__).parents[2]
CONNECTION_SETTINGS = "airflow.connections = { store_url = 'content_db' }\n"
ROWS_BY_DAY = {
    1: [{"id": "first", "title": "元旦"}],
    2: [{"id": "unread", "title": "不在任何范围内"}],
    3: [{"id": "1", "title": "传闻小威退役"}, {"id": "late", "title": "补录"}],
    4: [
        {"id": "1", "title": "小威赢得温网冠军"},
        {"id": "2", "title": "央行宣布降息"},
        {"id": "3", "title": "新款智能手机发布"},
        {"id": "bad"},
    ],
}
THIN_SCRIPT = """
import json, sys
from airflow.sdk import Connection
print(json.dumps(Connection.get("thin").get_hook().get_profiles(["partner:1", "missing"])))
"""


def write_distribution(directory, pyproject_path):
    """Register the provider of the distribution at `pyproject_path` for a process with `directory` on its path."""
    project = tomllib.loads(pyproject_path.read_text())["project"]
    metadata_directory = directory / f"{project['name'].replace('-', '_')}-0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0\n")
    entry_point = project["entry-points"]["apache_airflow_provider"]["provider_info"]
    (metadata_directory / "entry_points.txt").write_text(f"[apache_airflow_provider]\nprovider_info = {entry_point}\n")


@pytest.fixture(scope="module")
def session(postgres, tmp_path_factory):
    """What tests/downstream_session.py recorded, with its `workspace`, its `directory` and its `environment`."""
    directory = tmp_path_factory.mktemp("downstream")
    harness = WorkspaceHarness(directory / "home", directory / "feeds")
    for subdirectory_name in ("home", "warehouse"):
        (directory / subdirectory_name).mkdir()
    source_settings = "sources.partner = { path = '../feeds/{{ ds }}.jsonl', schedule = '@daily' }\ntimezone = 'UTC'"
    harness.write_settings(CONNECTION_SETTINGS + source_settings)
    for day, rows in ROWS_BY_DAY.items():
        harness.write_file(f"2026-01-0{day}.jsonl", rows)
    store_url = postgres.create_database()
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in list(os.environ):
            if name.startswith(("UNDERSTANDING_", "AIRFLOW")) and name != "UNDERSTANDING_CACHE":
                monkeypatch.delenv(name)
        environment = dict(os.environ)
        monkeypatch.setenv("UNDERSTANDING_STORE_URL", store_url)
        workspace = Workspace(harness.home)
    dags_directory = directory / "airflow" / "dags"
    dag_files.install_dags(workspace, dags_directory)
    for name in ("behaviour", "knowledge", "retraining", "upkeep"):  # Each run parses every DAG file.
        (dags_directory / f"understanding_{name}.py").unlink()
    shutil.copy(REPOSITORY / "docs" / "examples" / "downstream_dags.py", dags_directory)
    write_distribution(directory / "site", REPOSITORY / "pyproject.toml")
    environment |= {
        "PYTHONPATH": os.pathsep.join([str(directory / "site"), environment["PYTHONPATH"]]),
        "AIRFLOW_HOME": str(directory / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_CONTENT_DB": store_url,
        "AIRFLOW_CONN_UNDERSTANDING_DEFAULT": json.dumps(
            {"conn_type": "understanding", "extra": {"home": str(harness.home)}}
        ),
        "AIRFLOW_VAR_WAREHOUSE_URL": str(directory / "warehouse"),
    }
    output_path = directory / "session.json"
    command = [sys.executable, REPOSITORY / "tests" / "downstream_session.py", output_path]
    subprocess.run(command, env=environment, check=True)
    record = json.loads(output_path.read_text())
    yield SimpleNamespace(**record, workspace=workspace, directory=directory, environment=environment)
    workspace.close()


def test_example_ingests_waits_and_reads_the_store_of_the_connection(session):
    assert session.import_errors == {}
    assert set(session.report_states.values()) == {"success"}
    assert session.report_results == {"ingest": {"new": 3, "failed": 1}, "count_sports_items": 1}
    assert not (session.directory / "home" / "store.db").exists()


def test_sensor_defers_until_the_items_are_processed(session):
    assert sorted(session.changed_ids) == ["partner:1", "partner:2", "partner:3"]


def test_asset_events_have_adjoining_cursor_ranges_and_counts(session):
    run_event, edit_event = session.events
    assert run_event == {"since": "0", "cursor": edit_event["since"], "profiles": 3, "pending": 0, "deletions": 0}
    assert edit_event["profiles"] == 1
    assert edit_event["deletions"] == 1


def test_items_that_are_only_pending_fire_no_event(session):
    assert session.announcement_states == ["success", "success", "skipped"]


def test_example_exports_the_changes_of_its_event(session):
    assert set(session.sync_states.values()) == {"success"}
    [export_path] = (session.directory / "warehouse").glob("*.parquet")
    deletion, correction = pyarrow.parquet.read_table(export_path).to_pylist()
    assert (deletion["id"], deletion["deleted"]) == ("partner:2", True)
    assert "辟谣" in correction["tag_names"]
    assert correction["embedding"] == Store(session.workspace).embeddings(["partner:1"]).vectors[0].tolist()


def test_source_dag_backfills_its_logical_date_or_its_conf_and_keeps_the_later_title(session):
    assert {profile.id: profile.title for profile in Store(session.workspace).scan()} == {
        "partner:1": "小威赢得温网冠军",
        "partner:3": "新款智能手机发布",
        "partner:first": "元旦",
        "partner:late": "补录",
    }


def test_reprocess_dag_queues_its_selection_and_refuses_to_select_everything(session):
    assert session.reprocess_states == {"queue_items": "success", "announce_pending_work": "success"}
    assert session.unrestricted_reprocess_states["queue_items"] == "failed"
    with session.workspace.begin_read() as db:
        entries = queue.load_entries(db, ["partner:1", "partner:3"])
    assert {item_id: entry.stages for item_id, entry in entries.items()} == {"partner:1": "embedding"}


def test_hook_works_in_an_airflow_that_cannot_import_the_package(session, tmp_path):
    python_path = tmp_path / "python"
    python_path.write_text(f'#!/bin/sh\nPYTHONPATH="{os.environ["PYTHONPATH"]}" exec "{sys.executable}" "$@"\n')
    python_path.chmod(0o755)
    (tmp_path / "understanding.py").write_text("raise ImportError('not installed')")
    write_distribution(tmp_path, REPOSITORY / "provider" / "pyproject.toml")
    extra = {"home": str(session.directory / "home"), "python": str(python_path)}
    environment = session.environment | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]]),
        "AIRFLOW_CONN_THIN": json.dumps({"conn_type": "understanding", "extra": extra}),
    }
    output = subprocess.check_output([sys.executable, "-P", "-c", THIN_SCRIPT], env=environment, text=True)
    assert [profile["title"] for profile in json.loads(output.splitlines()[-1])] == ["小威赢得温网冠军"]


def test_store_of_an_unresolved_connection_is_an_error_and_not_a_new_store(harness):
    harness.write_settings(CONNECTION_SETTINGS)
    with pytest.raises(Outage, match=r"Connection 'content_db'.*UnderstandingHook"):
        Store()
    assert [path.name for path in harness.home.iterdir()] == ["settings.toml"]


@pytest.mark.both_databases
def test_sensor_waits_for_missing_and_queued_items_but_not_for_removed_ones(harness):
    harness.ingest_content([{"id": name, "title": "标题"} for name in ("queued", "hidden", "purged")], source="app")
    harness.store.hide("app:hidden")
    harness.store.delete("app:purged")
    home = str(harness.home)
    assert provider_operations.count_unfinished_items(home, ["app:hidden", "app:purged"], None) == 0
    assert provider_operations.count_unfinished_items(home, ["app:queued", "app:missing"], None) == 2
    assert provider_operations.count_unfinished_items(home, [], "app") == 1
    with pytest.raises(UserError, match="no item of the source 'ap'"):
        provider_operations.count_unfinished_items(home, [], "ap")
