"""`check-services`, the store's metrics, and the check of the backlog's age."""

import sqlite3
import time

import pytest

from content_models.durations import SECONDS_PER_HOUR
from servers import find_free_port
from support import parse_json_lines, run_cli
from understanding.errors import Outage
from understanding.services.maintenance.service_checks import check_services
from understanding.services.monitoring import check_backlog_age, collect_store_metrics
from understanding.settings import load_settings
from understanding.store import schema
from understanding.store.queue import BACKFILL_PRIORITY
from understanding.store.workspace import Workspace


def get_errors(home):
    return {check.service: check.error for check in check_services(load_settings(home))}


def test_working_services_pass_and_keep_no_probe(harness, s3, redis_server, tmp_path):
    storage_url = s3.create_prefix()
    source_url = s3.create_prefix()
    s3.file_system.pipe(f"{source_url}/feed.csv", b"id,title\n1,A")
    sqlite3.connect(tmp_path / "cms.db").close()
    harness.write_settings(
        f"""
        storage_url = "{storage_url}"
        redis_url = "{redis_server.url}"
        redis_prefix = "checked"
        sources.bucket.path = "{source_url}"
        sources.cms = {{database = "sqlite:///{tmp_path}/cms.db", query = "SELECT 1 AS id, 'A' AS title"}}
        """
    )
    expected_services = ["store", "storage_url", "redis_url", "sources.bucket", "sources.cms"]
    assert get_errors(harness.home) == dict.fromkeys(expected_services)
    assert [path.rpartition("/")[2] for path in s3.file_system.find(storage_url)] == ["understanding-owner"]
    assert redis_server.client.keys("checked:*") == [b"checked:owner"]
    assert harness.store.query() == []


def test_each_broken_service_is_reported_with_a_fix(harness, s3, redis_server, tmp_path):
    sqlite3.connect(tmp_path / "cms.db").close()
    harness.write_settings(
        f"""
        storage_url = "s3://test/checked"
        redis_url = "{redis_server.url.replace(redis_server.password, "wrong")}"
        sources.local.path = "missing"
        sources.bucket = {{path = "s3://test/feed", storage_options = {{key = "test", secret = "wrong"}}}}
        sources.cms = {{database = "sqlite:///{tmp_path}/cms.db", query = "SELECT * FROM articles"}}
        """
    )
    checks = parse_json_lines(run_cli("check-services", "--json", expected_status=1).stdout)
    failed_services = [check["service"] for check in checks if check["error"] and check["fix"]]
    assert failed_services == ["redis_url", "sources.local", "sources.bucket", "sources.cms"]
    assert "no such table: articles" in checks[-1]["error"]


def test_unreachable_store_ends_the_checks(harness):
    harness.write_settings(f"store_url = 'postgresql://user@127.0.0.1:{find_free_port()}/content'")
    [(service, error)] = get_errors(harness.home).items()
    assert service == "store"
    assert "is unavailable" in error


def test_backlog_age_counts_from_the_edit_and_ignores_backfill(harness):
    harness.write_settings("max_backlog_hours = 1")
    harness.ingest_content([{"id": "1", "title": "旧"}])
    workspace = Workspace()
    with workspace.begin_write() as db:
        db.execute(schema.queue.update().values(queued_at=time.time() - 2 * SECONDS_PER_HOUR))
    metrics = {metric.name: metric.samples for metric in collect_store_metrics(workspace)}
    assert metrics["understanding_backlog_age_seconds"][0].value == pytest.approx(2 * SECONDS_PER_HOUR, abs=60)
    assert {sample.labels["pass"]: sample.value for sample in metrics["understanding_pending_items"]}["text"] == 1
    with pytest.raises(Outage, match=r"has waited 2\.0 hours, and max_backlog_hours is 1"):
        check_backlog_age(workspace)

    with workspace.begin_write() as db:
        db.execute(schema.queue.update().values(priority=BACKFILL_PRIORITY))
    check_backlog_age(workspace)
    harness.ingest_content([{"id": "1", "title": "新"}])
    check_backlog_age(workspace)
