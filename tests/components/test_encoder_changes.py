"""After `embedding_encoder` changes, the old text vectors answer queries until the new ones are complete."""

import shutil

import pytest

from understanding.services import processing
from understanding.store import schema
from understanding.store.workspace import Workspace

DEFAULT_WIDTH = 384
TINY_WIDTH = 16
STORED_ROWS = [{"id": "tennis", "title": "网球"}, {"id": "stocks", "title": "股票"}]


@pytest.fixture
def single_item_batches(monkeypatch):
    monkeypatch.setattr("understanding.pipeline.runner.BATCH_ITEMS", {"video": 1, "text": 1})
    # With one thread, a new item is committed before any backfilled one.
    monkeypatch.setattr("understanding.pipeline.runner.MAX_WORKER_THREADS", {"video": 1, "text": 1})


def process_rows(harness, rows):
    harness.ingest_content(rows)
    harness.process_pending()


def load_serials(harness, version):
    with Workspace(harness.home).begin_read() as db:
        return {row.item_id: row.serial for row in db.execute(schema.vectors.select().filter_by(version=version))}


@pytest.mark.usefixtures("single_item_batches")
def test_old_encoder_serves_until_the_backfill_completes(harness, tiny_encoder):
    process_rows(harness, STORED_ROWS)
    old_version = harness.store.embeddings().version
    harness.write_settings(f"embedding_encoder = '{tiny_encoder}'")
    harness.ingest_content([{"id": "pork", "title": "红烧肉"}])
    shapes = []
    serials = []

    def record_vectors(_item_count):
        shapes.append(harness.store.embeddings().vectors.shape)
        serials.append(load_serials(harness, old_version))

    processing.run_pass(harness.create_plan(), "text", "test", progress=record_vectors)
    assert shapes == [(3, DEFAULT_WIDTH)] * 3
    assert serials[-1] == serials[0]  # the backfill does not compute the old vectors again
    assert harness.store.embeddings().vectors.shape == (3, TINY_WIDTH)
    assert load_serials(harness, old_version) == {}


def test_old_encoder_directory_embeds_queries_after_the_setting_changes(harness, tiny_encoder):
    harness.write_settings(f"embedding_encoder = '{tiny_encoder}'")
    process_rows(harness, STORED_ROWS)
    expected_matches = harness.store.search("足球")
    harness.write_settings("")
    harness.create_plan().sync_store()
    assert expected_matches
    assert harness.store.search("足球") == expected_matches


def test_copy_of_the_encoder_at_another_path_queues_no_work(harness, tiny_encoder, tmp_path):
    harness.write_settings(f"embedding_encoder = '{tiny_encoder}'")
    process_rows(harness, STORED_ROWS)
    copied_directory = shutil.copytree(tiny_encoder, tmp_path / "copy", copy_function=shutil.copyfile)
    harness.write_settings(f"embedding_encoder = '{copied_directory}'")
    assert harness.process_pending() == {}


def test_pending_new_item_does_not_delay_the_switch(harness, tiny_encoder):
    process_rows(harness, STORED_ROWS)
    harness.write_settings(f"embedding_encoder = '{tiny_encoder}'")
    plan = harness.create_plan()
    plan.sync_store()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "switch_spaces", lambda db: None)
        processing.run_pass(plan, "text", "test")
    harness.ingest_content([{"id": "pork", "title": "红烧肉"}])
    plan.sync_store()
    assert harness.store.embeddings().vectors.shape == (2, TINY_WIDTH)
    harness.process_pending()
    assert harness.store.embeddings().vectors.shape == (3, TINY_WIDTH)
