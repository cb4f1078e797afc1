"""After any injected fault, a rerun produces the same profiles as a run with no fault."""

import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from servers import PostgresServer, S3Server, wait_until
from support import SAMPLE_DIRECTORY, export_comparable_profiles, parse_json_lines, run_cli
from understanding import Store
from understanding.learning import promotion, training
from understanding.services import processing
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.usefixtures("reuse_network_outputs")

ARTICLES = [row for row in parse_json_lines((SAMPLE_DIRECTORY / "feed.jsonl").read_text()) if row.get("body")]
CATEGORY_ROWS = [{"title": row["title"], "label": "甲乙"[index % 2]} for index, row in enumerate(ARTICLES)]
OUTAGE_STATUS = 1
PARTIAL_FAILURE_STATUS = 3
"""The exit status of a complete run of the test feed, which has one invalid row."""
PHASES = ("ingestion", "processing", "promotion")
# Runs one phase. It prints a line after its imports, so that no kill hits those, and its duration at the end.
PHASE_PROGRAM = """
import sys, time
from pathlib import Path
from understanding.learning import promotion
from understanding.pipeline import PASSES
from understanding.pipeline.plan import create_plan
from understanding.services import ingest, processing
from understanding.store.workspace import Workspace

phase = sys.argv[1]
path = Path(sys.argv[2])
print("ready", flush=True)
start_time = time.monotonic()
if phase == "promotion":
    promotion.add_models(Workspace(), path, promote=True)
elif phase == "ingestion":
    ingest.ingest_paths(create_plan(Workspace()), [path])
else:
    for pass_name in PASSES:
        processing.run_pass(create_plan(Workspace()), pass_name, "killed")
print(time.monotonic() - start_time)
"""


@pytest.fixture(scope="module")
def feed_path(tmp_path_factory):
    """A feed with videos, duplicates, an invalid row, a takedown, and enough edits to span several transactions."""
    feed_directory = tmp_path_factory.mktemp("faults")
    for name in ("cat", "galaxies"):
        shutil.copy(SAMPLE_DIRECTORY / "videos" / f"{name}.mp4", feed_directory)
    rows = [{"id": f"v{index}", "video": f"{name}.mp4"} for index, name in enumerate(["cat", "galaxies", "cat"])]
    rows += [*ARTICLES[:8], ARTICLES[0] | {"id": "copy"}, {"id": "empty"}]
    rows += [{"id": f"edited{index % 7}", "title": f"第{index}次修改"} for index in range(3200)]
    rows.append({"id": "v1", "deleted": True})
    path = feed_directory / "feed.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def reference_profiles(feed_path, tmp_path_factory):
    """The profiles of a run of the feed with no fault."""
    home = tmp_path_factory.mktemp("reference")
    run_cli("run", feed_path, home=home, expected_status=PARTIAL_FAILURE_STATUS)
    return export_comparable_profiles(Store(home))


def start_run(feed_path, **environment):
    command = [sys.executable, "-m", "understanding", "run", feed_path]
    return subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.PIPE, text=True)


def start_phase(phase, input_path):
    """Start PHASE_PROGRAM, and return its process once it has finished its imports."""
    process = subprocess.Popen(
        [sys.executable, "-c", PHASE_PROGRAM, phase, input_path], stdout=subprocess.PIPE, text=True
    )
    process.stdout.readline()
    return process


def restore_snapshot(snapshot_directory, home):
    shutil.rmtree(home)
    shutil.copytree(snapshot_directory, home)


def test_rerun_after_a_kill_at_a_random_time_gives_the_same_profiles(
    harness, feed_path, reference_profiles, tmp_path, request
):
    model_directory = tmp_path / "model"
    training.train("category", harness.write_file("rows.jsonl", CATEGORY_ROWS), model_directory, method="head")
    rng = random.Random(0)
    # Each phase starts from the workspace that the previous one left.
    for phase_index, phase in enumerate(PHASES):
        input_path = model_directory if phase == "promotion" else feed_path
        initial_snapshot = shutil.copytree(harness.home, tmp_path / f"before {phase}")
        duration_s = float(start_phase(phase, input_path).communicate()[0])
        final_snapshot = shutil.copytree(harness.home, tmp_path / f"after {phase}")
        harness.process_pending()
        expected_profiles = export_comparable_profiles(harness.store)
        if phase == "promotion":
            assert expected_profiles != reference_profiles
        else:
            assert expected_profiles == reference_profiles

        remaining_kill_count = len(range(phase_index, request.config.getoption("kills"), len(PHASES)))
        while remaining_kill_count:
            restore_snapshot(initial_snapshot, harness.home)
            process = start_phase(phase, input_path)
            time.sleep(rng.uniform(0, duration_s))
            process.kill()
            if process.wait() != 0:  # Otherwise the phase finished before the kill.
                remaining_kill_count -= 1
            if phase == "ingestion":
                harness.ingest_paths(feed_path)
            elif phase == "promotion":
                promotion.add_models(Workspace(), model_directory, promote=True)
            harness.process_pending()
            assert export_comparable_profiles(harness.store) == expected_profiles
        restore_snapshot(final_snapshot, harness.home)


@pytest.mark.both_databases
def test_two_concurrent_runs_give_the_same_profiles_as_one(harness, feed_path, reference_profiles):
    processes = [start_run(feed_path) for _ in range(2)]
    error_outputs = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [PARTIAL_FAILURE_STATUS] * 2, error_outputs
    assert export_comparable_profiles(harness.store) == reference_profiles


def test_rerun_after_database_restarts_gives_the_same_profiles(feed_path, reference_profiles, monkeypatch):
    with PostgresServer() as server:
        monkeypatch.setenv("UNDERSTANDING_STORE_URL", server.create_database())
        store = Store()

        # The server stops during ingestion.
        process = start_run(feed_path)
        wait_until(lambda: store.get("edited0"), process)
        server.stop()
        _, error_output = process.communicate()
        assert process.returncode == OUTAGE_STATUS, error_output
        assert "is unavailable" in error_output
        assert server.password not in error_output
        server.start()

        # The server restarts during the video pass.
        process = start_run(feed_path)
        wait_until(lambda: (profile := store.get("v0")) and profile.video, process)
        server.stop()
        server.start()
        process.communicate()

        run_cli("run", feed_path, expected_status=PARTIAL_FAILURE_STATUS)
        assert export_comparable_profiles(store) == reference_profiles


@pytest.mark.slow
def test_rerun_after_an_s3_outage_gives_the_same_profiles(harness, feed_path, reference_profiles, monkeypatch):
    with S3Server() as server:
        for name, value in (server.environment | {"AWS_MAX_ATTEMPTS": "1"}).items():
            monkeypatch.setenv(name, value)
        harness.write_settings(f"storage_url = '{server.create_prefix()}'")
        harness.ingest_paths(feed_path)

        server.stop()
        assert "The media store s3://test/" in run_cli("run", feed_path, expected_status=OUTAGE_STATUS).stderr
        assert harness.store.query(state="failed") == []

        server.start()
        run_cli("run", feed_path, expected_status=PARTIAL_FAILURE_STATUS)
        assert export_comparable_profiles(harness.store) == reference_profiles
        assert not (harness.home / "media").exists()


@pytest.mark.slow
def test_rerun_after_a_full_disk_gives_the_same_profiles(home, feed_path, reference_profiles, tmp_path):
    """The workspace is a private tmpfs that grows after each run, so that it fills up at several different steps."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow unprivileged mount namespaces")
    script = """mount -t tmpfs -o size=16k none "$1"
    for size in 16k 400k 800k 1600k 3m 6m 99m; do
        mount -o remount,size=$size "$1"; "$2" -m understanding run "$3"; echo $?
    done; cp -r "$1" "$4" """
    final_home = tmp_path / "final"
    command = ["unshare", "-rm", "sh", "-c", script, "sh", home, sys.executable, feed_path, final_home]
    process = subprocess.run(command, capture_output=True, text=True)
    statuses = list(map(int, process.stdout.split()))
    assert statuses[:3] == [OUTAGE_STATUS] * 3, process.stderr
    assert statuses[-1] == PARTIAL_FAILURE_STATUS, process.stderr
    assert "Traceback" not in process.stderr
    assert export_comparable_profiles(Store(final_home)) == reference_profiles


class ModelHubHandler(BaseHTTPRequestHandler):
    """Serves `server.files` as the Hugging Face model `test/tiny*`. With `server.truncates_weights`, it omits those."""

    COMMIT_HASH = "a" * 40

    def do_GET(self):
        path = self.path.partition("?")[0]
        body = self._describe_model(path) if path.startswith("/api/") else self.server.files[Path(path).name]
        self.send_response(200 if "test/tiny" in path else 404)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", self.COMMIT_HASH)
        self.end_headers()
        is_truncated = self.server.truncates_weights and path.endswith("safetensors")
        if self.command == "GET" and not is_truncated:
            self.wfile.write(body)

    do_HEAD = do_GET

    def _describe_model(self, path):
        entries = [
            {"type": "file", "path": name, "rfilename": name, "size": len(content), "oid": "0"}
            for name, content in self.server.files.items()
        ]
        description = entries if "/tree/" in path else {"id": "test/tiny", "sha": self.COMMIT_HASH, "siblings": entries}
        return json.dumps(description).encode()

    def log_message(self, *_):
        pass


@contextmanager
def start_model_hub(model_directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), ModelHubHandler) as hub:
        hub.files = {path.name: path.read_bytes() for path in model_directory.iterdir()}
        hub.truncates_weights = False
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


@pytest.mark.slow
# The reference run puts the other models into the cache, which the test's hub does not serve.
@pytest.mark.usefixtures("reference_profiles")
def test_rerun_after_an_interrupted_model_download_gives_the_same_vectors(harness, tiny_encoder, tmp_path, monkeypatch):
    articles_path = harness.write_file("feed.jsonl", ARTICLES[:3])

    def load_states_and_vectors(home):
        profiles = export_comparable_profiles(Store(home))
        return {item_id: (profile["state"], profile["embedding"]) for item_id, profile in profiles.items()}

    def run_with_hub_model(expected_status):
        process = start_run(articles_path, UNDERSTANDING_EMBEDDING_ENCODER=model_name, **hub_environment)
        _, error_output = process.communicate()
        assert process.returncode == expected_status, error_output
        return load_states_and_vectors(harness.home)

    cache_directory = tmp_path / "hub"
    cache_directory.mkdir()
    for cached_model in Path(HF_HUB_CACHE).glob("models--*"):
        (cache_directory / cached_model.name).symlink_to(cached_model)
    model_name = f"test/tiny{time.time_ns()}"  # A new name has no compiled network in the cache.
    with start_model_hub(tiny_encoder) as hub:
        hub_environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_CACHE": str(cache_directory),
            "no_proxy": "127.0.0.1",
        }
        hub.truncates_weights = True
        interrupted_results = run_with_hub_model(OUTAGE_STATUS)
        assert set(interrupted_results.values()) == {("pending", None)}
        hub.truncates_weights = False
        resumed_results = run_with_hub_model(0)
    with monkeypatch.context() as patch:
        patch.setenv("UNDERSTANDING_EMBEDDING_ENCODER", str(tiny_encoder))
        run_cli("run", articles_path, home=tmp_path / "local")
    assert resumed_results == load_states_and_vectors(tmp_path / "local")


def test_plan_from_before_a_promotion_does_not_undo_its_backfill(harness):
    harness.ingest_content(ARTICLES[:12])
    stale_plan = harness.create_plan()
    harness.train_and_promote("category", CATEGORY_ROWS, method="head")
    stale_plan.sync_store()
    assert processing.run_pass(stale_plan, "text", "stale").item_count == 0
    harness.process_pending()
    assert {profile.category.source for profile in harness.store.scan()} == {"category@2"}
