"""Expiry and reversible takedowns: hidden in every read, restorable during the grace period, and then purged."""

import io
import time
from types import SimpleNamespace

import pytest

from content_models.durations import SECONDS_PER_DAY
from support import parse_json_lines
from understanding.errors import NotFound
from understanding.services import ingest
from understanding.services.export.redis_publisher import publish_to_redis
from understanding.store import duplicate_groups
from understanding.store.workspace import Workspace

ARTICLE_BODY = (
    "市公交集团今天宣布，从下月起十二条线路将调整走向，新增二十个站点，末班车延长到晚上十一点半，方便市民夜间出行。" * 3
)


def export_ids(store, **options):
    output = io.BytesIO()
    store.export(output, **options)
    return [row["id"] for row in parse_json_lines(output.getvalue().decode())]


def test_expired_item_is_hidden_in_every_read_without_ingestion(harness, advance_clock):
    expiring_row = {"id": "alert", "title": "大雾黄色预警", "expires_at": time.time() + SECONDS_PER_DAY}
    harness.ingest_content([expiring_row, {"id": "report", "title": "今年的大雾天气比去年少"}])
    harness.process_pending()
    store = harness.store
    store.correct("alert", by="editor", add_tags=["天气"])
    assert {match.id for match in store.rank("viewer", ["alert", "report"])} == {"alert", "report"}

    advance_clock(2 * SECONDS_PER_DAY)

    assert store.get("alert") is None
    assert [profile.id for profile in store.query()] == ["report"]
    assert [match.id for match in store.search("大雾预警")] == ["report"]
    assert store.similar("report") == []
    assert store.embeddings().ids == ["report"]
    assert [match.id for match in store.recommend("viewer")] == ["report"]
    assert [match.id for match in store.rank("viewer", ["alert", "report"])] == ["report"]
    assert [turn.id for turn in store.probe_queue(10)] == ["report"]
    assert store.revisions("alert") == []
    assert store.corrections() == []
    assert export_ids(store) == ["report"]
    assert export_ids(store, as_of=str(round(time.time() - 1.5 * SECONDS_PER_DAY))) == ["report"]


@pytest.mark.both_databases
def test_timed_expiry_is_a_deletion_in_incremental_export(harness, advance_clock):
    harness.ingest_content([{"id": "1", "title": "一", "expires_at": time.time() + SECONDS_PER_DAY}])
    cursor = harness.store.changes().cursor
    advance_clock(2 * SECONDS_PER_DAY)
    [change] = harness.store.changes(cursor).changes
    assert change.id == "1"
    assert change.profile is None


@pytest.mark.both_databases
def test_mistyped_expire_days_is_reversible_with_corrections(harness, advance_clock):
    harness.write_settings("[sources.news]\nexpire_days = 300")
    harness.ingest_content(
        [{"id": "1", "title": "旧闻", "published_at": time.time() - 200 * SECONDS_PER_DAY}], source="news"
    )
    harness.store.correct("news:1", by="editor", category="美食")
    harness.write_settings("[sources.news]\nexpire_days = 30")
    assert harness.store.get("news:1") is None
    assert ingest.ingest_watched(harness.create_plan()).counts == {"expired": 1}
    cursor = harness.store.changes().cursor
    advance_clock(29 * SECONDS_PER_DAY)
    ingest.ingest_watched(harness.create_plan())

    harness.write_settings("[sources.news]\nexpire_days = 300")

    assert harness.store.get("news:1").category.path == ["美食"]
    assert [change.profile.title for change in harness.store.changes(cursor).changes] == ["旧闻"]


def test_expired_item_is_purged_after_grace_period(harness, advance_clock):
    row = {"id": "1", "title": "一", "expires_at": time.time() - SECONDS_PER_DAY}
    assert harness.ingest_content([row]).counts == {"new": 1, "expired": 1}
    assert [item.reason for item in harness.store.hidden_items()] == ["expiry"]
    advance_clock(31 * SECONDS_PER_DAY)
    ingest.ingest_watched(harness.create_plan())
    assert harness.store.hidden_items() == []
    assert harness.ingest_content([row | {"author": "甲"}]).counts == {"taken down": 1}
    assert harness.ingest_content([row | {"expires_at": time.time() + SECONDS_PER_DAY}]).counts == {"new": 1}


def test_item_that_arrives_expired_is_processed_only_when_revived(harness):
    harness.ingest_content([{"id": "1", "title": "温网开赛", "expires_at": time.time() - SECONDS_PER_DAY}])
    assert harness.process_pending() == {}
    harness.ingest_content([{"id": "1", "expires_at": None}])
    harness.process_pending()
    assert harness.store.get("1").state == "done"


@pytest.mark.both_databases
def test_hidden_item_stays_hidden_through_edits_until_restored(harness):
    harness.ingest_content([{"id": "1", "title": "一"}])
    harness.store.hide("1")
    harness.ingest_content([{"id": "1", "title": "二"}])
    assert harness.get_titles() == {}
    with pytest.raises(NotFound):
        harness.store.correct("1", by="editor", add_tags=["甲"])
    harness.store.unhide("1")
    assert harness.get_titles() == {"1": "二"}


def test_hidden_takedown_becomes_permanent_after_grace_period(harness, advance_clock):
    harness.ingest_content([{"id": "1", "title": "一"}])
    harness.store.hide("1")
    advance_clock(31 * SECONDS_PER_DAY)
    ingest.ingest_watched(harness.create_plan())
    with pytest.raises(NotFound):
        harness.store.unhide("1")
    assert harness.ingest_content([{"id": "1", "title": "二", "updated_at": "2099-01-01"}]).counts == {"taken down": 1}


def test_duplicate_replaces_hidden_item_until_it_is_restored(harness):
    rows = [
        {"id": str(day), "title": "公交改道", "body": ARTICLE_BODY, "published_at": f"2026-01-0{day}"}
        for day in (1, 2, 3)
    ]
    harness.ingest_content(rows)
    harness.process_pending()
    store = harness.store

    assert store.hide("1") == ["2", "3"]
    assert {profile.id: profile.duplicate_of for profile in store.scan()} == {"2": None, "3": "2"}
    store.unhide("1")
    assert {profile.id: profile.duplicate_of for profile in store.scan()} == {"1": None, "2": "1", "3": "1"}
    assert store.delete("2", duplicates=True) == []
    assert harness.get_titles() == {}


@pytest.mark.parametrize(("duplicates", "expected_hidden_ids"), [(True, []), (False, ["2"])])
def test_purge_of_a_group_includes_its_hidden_members(harness, duplicates, expected_hidden_ids):
    harness.ingest_content([{"id": item_id, "title": "公交改道"} for item_id in "12"])
    entries = dict.fromkeys("12", duplicate_groups.IndexEntry(key_sets=[[1]], rank=[0], first_seen_at=0))
    with Workspace(harness.home).begin_write() as db:
        duplicate_groups.add_items(db, entries, SimpleNamespace(is_duplicate=lambda *item_ids: True))
    harness.store.hide("1", duplicates=True)

    assert harness.store.delete("1", duplicates=duplicates) == []
    assert [item.id for item in harness.store.hidden_items()] == expected_hidden_ids


def test_redis_key_expires_with_its_item(harness, redis_server):
    settings = f"redis_url = '{redis_server.url}'\nredis_prefix = 'expiry'\n"
    harness.write_settings(settings + "[sources.news]\nexpire_days = 2")
    published_at = round(time.time())
    harness.ingest_content([{"id": "1", "title": "一", "published_at": published_at}], source="news")
    publish_to_redis(Workspace())
    assert redis_server.client.expiretime("expiry:item:news:1") == published_at + 2 * SECONDS_PER_DAY
    harness.write_settings(settings)
    publish_to_redis(Workspace())
    assert redis_server.client.expiretime("expiry:item:news:1") == -1
