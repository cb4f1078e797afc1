"""Publishing to Redis, ingesting a PostgreSQL query, and exporting to S3, each with a real server."""

import json
import time

import numpy as np
import pytest

from servers import RedisServer, find_free_port, wait_until
from support import parse_json_lines, run_cli
from understanding.errors import UserError
from understanding.orchestration import operations
from understanding.orchestration.binding import get_store_id
from understanding.services import ingest
from understanding.services.export.redis_publisher import publish_to_redis
from understanding.store.media import MediaStore
from understanding.store.workspace import Workspace

FEED = "id,title\n1,温网开赛\n2,央行降息\n3,不变\n"
EDITS = [{"id": "1", "deleted": True}, {"id": "2", "title": "央行加息"}, {"id": "4", "title": "新的"}]


@pytest.fixture
def redis_client(harness, redis_server):
    """A Redis client. The workspace publishes under the prefix `kv`, whose keys are deleted after the test."""
    harness.write_settings(f"redis_url = '{redis_server.url}'\nredis_prefix = 'kv'")
    yield redis_server.client
    delete_published_keys(redis_server.client)


def delete_published_keys(client):
    for key in client.keys("kv:*"):
        client.delete(key)


def get_published_titles(client):
    return {
        key.decode().removeprefix("kv:item:"): json.loads(client.hget(key, "profile"))["title"]
        for key in client.keys("kv:item:*")
    }


def publish_feed(harness):
    harness.ingest_content(FEED, "feed.csv")
    publish_to_redis(Workspace())


def test_run_publishes_vectors_to_redis(harness, redis_client):
    run_cli("run", harness.write_file("feed.csv", FEED))
    published_vector = np.frombuffer(redis_client.hget("kv:item:1", "text"), "<f2")
    np.testing.assert_array_equal(published_vector, harness.store.embeddings(["1"]).vectors[0])


def test_publishing_writes_only_the_changes(harness, redis_client):
    publish_feed(harness)
    harness.ingest_content(EDITS)
    assert publish_to_redis(Workspace()) == "Redis: 2 items written, 1 removed"
    assert get_published_titles(redis_client) == {"2": "央行加息", "3": "不变", "4": "新的"}
    assert publish_to_redis(Workspace()) == "Redis: 0 items written, 0 removed"


def test_publishing_refills_a_redis_that_lost_its_data(harness, redis_client):
    publish_feed(harness)
    delete_published_keys(redis_client)
    publish_to_redis(Workspace())
    assert get_published_titles(redis_client) == {"1": "温网开赛", "2": "央行降息", "3": "不变"}


def test_publishing_after_a_restore_reverts_edits_but_not_takedowns(harness, redis_client, tmp_path):
    publish_feed(harness)
    run_cli("backup", tmp_path / "backup")
    harness.ingest_content(EDITS)
    publish_to_redis(Workspace())
    run_cli("restore", tmp_path / "backup", "--take-over", home=tmp_path / "restored")
    run_cli("publish", home=tmp_path / "restored")
    assert get_published_titles(redis_client) == {"2": "央行降息", "3": "不变"}


def test_incremental_postgres_query_resumes_from_its_cursor(harness, postgres):
    database_url = postgres.create_database()
    # The casts, the colon, the percent signs and the comment must all reach PostgreSQL unchanged.
    query = "SELECT id, doc::jsonb, updated_at FROM posts WHERE doc::text NOT LIKE '% :draft%' -- live"
    source_settings = f"[sources.cms]\ndatabase = '{database_url}'\nincremental = true\ncolumns.title = 'doc.title'\n"
    harness.write_settings(f"{source_settings}query = {json.dumps(query)}")

    def insert_post(post_id, day):
        values = f"""({post_id}, '{{"title": "第{day}天"}}', '2026-01-0{day} 08:00+08')"""
        postgres.execute_sql(f"INSERT INTO posts VALUES {values}", database_url)

    postgres.execute_sql("CREATE TABLE posts (id bigint, doc json, updated_at timestamptz)", database_url)
    insert_post(1, day=1)
    insert_post(7301234567890123456, day=2)
    assert ingest.ingest_source(harness.create_plan(), "cms").counts == {"new": 2}
    insert_post(1, day=3)
    assert ingest.ingest_source(harness.create_plan(), "cms").counts == {"unchanged": 1, "edited": 1}
    assert harness.get_titles() == {"cms:1": "第3天", "cms:7301234567890123456": "第2天"}


def test_incremental_export_to_s3_resumes_from_its_manifest(harness, s3):
    prefix = s3.create_prefix()
    harness.ingest_content([{"id": "1", "title": "一"}])
    run_cli("export", "--out", f"{prefix}/0.jsonl")
    harness.ingest_content([{"id": "2", "title": "二"}])
    run_cli("export", "--out", f"{prefix}/1.jsonl", "--since", f"{prefix}/0.jsonl.manifest.json")
    exported_rows = parse_json_lines(s3.file_system.cat(f"{prefix}/1.jsonl").decode())
    assert [row["id"] for row in exported_rows] == ["2"]


def test_redis_cluster_is_published_to_through_any_node(harness):
    with RedisServer(is_cluster_node=True) as entry_node, RedisServer(is_cluster_node=True) as slot_node:
        slot_node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        entry_node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", slot_node.port, slot_node.cluster_port)
        slot_node.client.config_set("requirepass", entry_node.password)
        for node in (entry_node, slot_node):
            wait_until(lambda node=node: b"cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO"))
        harness.write_settings(f"redis_url = '{entry_node.url}'")
        with pytest.raises(UserError, match="set redis_prefix to a hash tag"):
            publish_feed(harness)
        harness.write_settings(f"redis_url = '{entry_node.url}'\nredis_prefix = '{{kv}}'")
        publish_feed(harness)
        assert json.loads(slot_node.client.hget("{kv}:item:1", "profile"))["title"] == "温网开赛"


def test_redis_outage_does_not_fail_the_task_that_announces_profiles(harness, caplog):
    harness.write_settings(f"redis_url = 'redis://127.0.0.1:{find_free_port()}'")
    harness.ingest_content(FEED, "feed.csv")
    binding = {"home": str(harness.home), "store_id": get_store_id(Workspace())}
    assert operations.finish_profiles(binding) == 3
    assert "Redis is unavailable" in caplog.text


def test_named_lock_outlasts_the_idle_session_timeout(postgres, monkeypatch):
    store_url = postgres.create_database()
    postgres.execute_sql(f"ALTER DATABASE {store_url.rpartition('/')[2]} SET idle_session_timeout = '500ms'")
    monkeypatch.setenv("UNDERSTANDING_STORE_URL", store_url)
    database = Workspace().database
    with database.acquire_lock("publishing"):
        time.sleep(1)
        with database.try_lock("publishing") as is_acquired:
            assert not is_acquired


def test_byte_range_of_a_media_file_is_read_from_s3(s3):
    media = MediaStore(s3.create_prefix())
    key = media.put_bytes("1", b"0123456789", ".jpg")
    assert media.read_range(key, 0, 10) == b"0123456789"
    assert media.read_range(key, 2, 5) == b"234"
