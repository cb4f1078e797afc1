"""A pass in three worker threads, however many cores the tests have."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from pydantic import BaseModel

from content_models.runtime import worker_threads
from support import SAMPLE_DIRECTORY
from understanding import Store
from understanding.errors import Outage
from understanding.pipeline import runner
from understanding.pipeline.stage import Stage
from understanding.store import queue
from understanding.store.workspace import Workspace


def patch_thread_count(set_attribute):
    for module in (runner, worker_threads):
        set_attribute(module, "get_thread_count", lambda: 3)
    set_attribute(runner, "BATCH_ITEMS", {"video": 1, "text": 2})
    set_attribute(runner, "MAX_WORKER_THREADS", {"video": 3, "text": 3})


@pytest.fixture(autouse=True)
def use_three_threads(monkeypatch):
    patch_thread_count(monkeypatch.setattr)


class Concurrency(BaseModel):
    active_thread_count: int


class SerialStage(Stage[Concurrency]):
    name = "serial"
    fields = ("title",)
    output = Concurrency
    active_thread_count = 0

    def run(self, jobs):
        self.active_thread_count += 1
        for job in jobs:
            self.process_item(job.item)
        outputs = [Concurrency(active_thread_count=self.active_thread_count)] * len(jobs)
        self.active_thread_count -= 1
        return outputs

    def process_item(self, item):
        time.sleep(0.2 if item.title == "slow" else 0.01)
        if item.title == "fatal":
            os.kill(os.getpid(), signal.SIGKILL)


class ConcurrentStage(SerialStage):
    name = "concurrent"
    concurrent = True


def ingest_titles(harness, titles):
    harness.ingest_content([{"id": str(index), "title": title} for index, title in enumerate(titles)])


def test_threads_overlap_only_in_concurrent_stage(harness, monkeypatch):
    barrier = threading.Barrier(3, timeout=20)
    monkeypatch.setattr(ConcurrentStage, "process_item", lambda *_: barrier.wait())
    harness.stages = (ConcurrentStage, SerialStage)
    ingest_titles(harness, ["t"] * 12)
    assert harness.process_pending() == {"concurrent": 12, "serial": 12}
    profiles = harness.store.query()
    assert {profile.state for profile in profiles} == {"done"}
    assert {profile.extensions["serial"]["active_thread_count"] for profile in profiles} == {1}


def test_outage_in_one_thread_cancels_the_others_and_spends_no_attempts(harness, monkeypatch):
    finished_ids = []

    def process_item(_, item):
        if item.id == "4":
            raise Outage("down")
        for _ in range(3000):
            worker_threads.raise_if_cancelled()
            time.sleep(0.01)
        finished_ids.append(item.id)

    harness.stages = (ConcurrentStage,)
    monkeypatch.setattr(ConcurrentStage, "process_item", process_item)
    ingest_titles(harness, ["t"] * 6)
    with pytest.raises(Outage, match="down"):
        harness.process_pending()
    assert finished_ids == []
    with Workspace().begin_read() as db:
        assert [entry.attempts for entry in queue.list_unleased_entries(db, "text", 9)] == [0] * 6


def test_item_that_kills_the_process_fails_no_item_of_another_thread(harness):
    harness.stages = (ConcurrentStage,)
    ingest_titles(harness, ["slow", "t", "fatal", "t", "slow", "slow"])
    script = (
        "from test_worker_threads import *; from understanding.pipeline.plan import Plan; patch_thread_count(setattr);"
        "runner.PassRunner(Plan(Workspace(), [ConcurrentStage]), 'text', 'test').process_pending()"
    )
    test_directory = Path(__file__).parent
    python_path = os.pathsep.join([str(test_directory), str(test_directory.parent), os.environ["PYTHONPATH"]])
    environment = os.environ | {"PYTHONPATH": python_path}
    exit_statuses = [subprocess.run([sys.executable, "-c", script], env=environment).returncode for _ in range(4)]
    assert exit_statuses == [-9, -9, -9, 0]
    assert [profile.state for profile in harness.store.scan()] == ["done", "done", "failed", "done", "done", "done"]


def summarize_profile(profile):
    summary = profile.model_dump(include={"id", "category", "tags", "entities", "duplicate_of"})
    if profile.video:
        summary |= profile.video.model_dump(include={"shots", "ocr"})
        summary["cover_times"] = [cover.time_s for cover in profile.video.covers]
    return summary


def test_sample_results_do_not_depend_on_thread_count(sample_store, home):
    earlier_children = set(psutil.Process().children())
    store = Store(home)
    assert store.run(SAMPLE_DIRECTORY) == []
    assert list(map(summarize_profile, store.scan())) == list(map(summarize_profile, sample_store.scan()))
    for space in ("text", "picture"):
        expected_vectors = sample_store.embeddings(space=space).vectors
        assert store.embeddings(space=space).vectors == pytest.approx(expected_vectors, abs=1e-3)
    assert set(psutil.Process().children()) <= earlier_children  # no decoder process is left running


def test_store_run_returns_bad_rows_and_failed_stages(harness):
    feed_path = harness.write_file("feed.csv", "id,title,video\n1,网球,\n2,,\n3,,bad.mp4\n")
    row_error, stage_failure = harness.store.run(feed_path, harness.write_file("bad.mp4", b"x"))
    assert "line 3" in row_error
    assert "item 3, stage shots" in stage_failure


def test_store_run_without_paths_processes_submitted_rows(harness):
    harness.store.submit([{"id": "1", "title": "央行宣布降息"}])
    assert harness.store.run() == []
    assert harness.store.get("1").category.path[0] == "财经"
