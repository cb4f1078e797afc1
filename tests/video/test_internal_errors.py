"""An exception in the decoder's Python code is reported as a bug, and is not stored as an item's error."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from support import load_sample_image, run_cli, write_video
from understanding.errors import InternalError
from understanding.video.decoder_client import Decoder, get_decoder

# Run at the start of each subprocess: decoding raises for a video that is 64 pixels wide.
INJECTED_BUG = """
from understanding.video.decoder.display import DisplayTransform
initialise = DisplayTransform.__init__
def initialise_or_raise(self, frame, pixel_aspect_ratio):
    if frame.width == 64:
        raise TypeError("injected bug")
    initialise(self, frame, pixel_aspect_ratio)
DisplayTransform.__init__ = initialise_or_raise
"""
EXPECTED_STATES = {"affected": "pending", "other": "done", "article": "done"}


@pytest.fixture
def pending_items(harness, tmp_path):
    """Queue three items, and write the bug that affects one of them to tmp_path, for the module search path."""
    write_video(harness.feed_directory / "affected.mp4", [load_sample_image("cat", (64, 64))] * 3)
    write_video(harness.feed_directory / "other.mp4", [load_sample_image("cat", (96, 96))] * 3)
    rows = [{"id": item_id, "video": f"{item_id}.mp4"} for item_id in ("affected", "other")]
    harness.ingest_content([*rows, {"id": "article", "title": "小威赢得温网冠军"}])
    (tmp_path / "sitecustomize.py").write_text(INJECTED_BUG)


def test_the_affected_item_stays_pending_and_the_others_are_processed(harness, pending_items, tmp_path, monkeypatch):
    get_decoder().close()
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)  # A new decoder process gets this process's path.
        # One run more than an item's maximum number of attempts.
        error_outputs = [run_cli("run", expected_status=1).stderr for _ in range(4)]
    get_decoder().close()
    assert "A bug in content-understanding left 1 item(s) pending" in error_outputs[-1]
    assert "On item 'affected'" in error_outputs[-1]
    assert "TypeError: injected bug" in error_outputs[-1]
    assert {profile.id: profile.state for profile in harness.store.scan()} == EXPECTED_STATES
    assert harness.store.get("affected").errors == []

    run_cli("run")
    assert harness.store.get("affected").state == "done"


@pytest.mark.slow
def test_the_dag_run_fails_and_still_publishes_the_other_profiles(harness, pending_items, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    run_cli("install-dags", tmp_path / "dags")
    tasks_path = tmp_path / "dags" / "understanding_tasks.py"
    tasks_path.write_text(tasks_path.read_text().replace('"retries": 2', '"retries": 0'))
    airflow_variables = {"AIRFLOW_HOME": str(tmp_path), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    for arguments in (["db", "migrate"], ["dags", "test", "understanding_profiles"]):
        subprocess.run([sys.executable, "-m", "airflow", *arguments], env=os.environ | airflow_variables)

    with closing(sqlite3.connect(tmp_path / "airflow.db")) as connection:
        task_states = dict(connection.execute("SELECT task_id, state FROM task_instance"))
        [(run_state,)] = connection.execute("SELECT state FROM dag_run")
    assert task_states["understand_video"] == "failed"
    assert task_states["finish_profiles"] == "success"
    assert run_state == "failed"
    assert {profile.id: profile.state for profile in harness.store.scan()} == EXPECTED_STATES


def test_a_decoder_that_cannot_import_its_libraries_is_an_internal_error(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", [load_sample_image("cat", (64, 64))])
    (tmp_path / "av.py").write_text("raise ImportError('a broken install')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InternalError, match="the video decoder exited with status 1"):
        list(Decoder().scan_video(path))
