"""Workers whose workspace is a read-only mount, or lacks its settings."""

import os
import shutil
import time

import pytest

from content_models.runtime.machine import get_cache_directory
from support import run_cli
from understanding import Store
from understanding.errors import Outage
from understanding.orchestration import operations
from understanding.orchestration.binding import get_store_id
from understanding.store.workspace import Workspace

DAG_RUN = {"dag_id": "dag", "run_id": "run"}


def test_task_fails_without_the_settings_that_the_dags_were_installed_with(harness):
    binding = {"home": str(harness.home), "store_id": get_store_id(Workspace()), "has_settings_file": True}
    with pytest.raises(Outage, match=r"settings\.toml is missing"):
        operations.ingest_feeds(binding, None, DAG_RUN)


@pytest.mark.parametrize("database", ["postgres"])
def test_read_only_workspace_is_never_written_to(harness, tmp_path, monkeypatch):
    """Permissions do not apply to root, so the mount is simulated, and the test checks that nothing was written."""
    check_access = os.access
    monkeypatch.setattr(
        os,
        "access",
        lambda path, *arguments, **options: path != harness.home and check_access(path, *arguments, **options),
    )
    feed_path = harness.write_file("feed.csv", "id,title\n1,小威赢得网球大满贯\n2,央行宣布降息\n")
    harness.write_settings(f"storage_url = '{tmp_path}/storage'\nsettle_s = 0\nsources.news.path = '{feed_path}'")
    workspace = Workspace()
    binding = {"home": str(harness.home), "store_id": get_store_id(workspace)}
    try:
        assert operations.ingest_feeds(binding, None, DAG_RUN) == (2, 0)
        assert operations.run_shard(binding, "text", 1, "run") == 2
        Store().record_events([{"user_id": "u", "item_id": "news:1", "click": 1}])
        assert operations.ingest_events(binding, DAG_RUN) == (True, 0)
        operations.run_step(binding, "count")
        assert operations.ingest_triples(binding, DAG_RUN) == 0
        run_cli("index")
        run_cli("delete", "news:2")
        assert [match.id for match in Store().search("网球")] == ["news:1"]
        assert Store().get("news:1").behaviour.rates["click"].raw == 1
        assert [path.name for path in harness.home.iterdir()] == ["settings.toml"]
    finally:
        shutil.rmtree(workspace.settings.state_directory)


@pytest.mark.slow
def test_prepare_models_loads_the_speech_model_and_creates_no_store(home):
    start_time = time.time()
    run_cli("prepare-models")
    assert max(path.stat().st_mtime for path in get_cache_directory().glob("speech-decoder*/")) >= start_time
    assert list(home.iterdir()) == []
