"""Takedowns work whatever else is broken, reach Redis at once, and leave no trace of the item."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest
from s3fs import S3FileSystem

from support import SAMPLE_DIRECTORY, run_cli, run_cli_subprocess
from understanding import Store
from understanding.errors import Outage, UserError
from understanding.knowledge import fusion
from understanding.orchestration import dag_config, operations
from understanding.services import ingest, knowledge
from understanding.services.export.redis_publisher import publish_to_redis
from understanding.store import key_values, lexicon
from understanding.store.workspace import Workspace

BROKEN_SETTINGS = {
    "unknown key": "max_tgas = 3",
    "invalid value": "max_tags = -1",
    "syntax error": "max_tags = = 3",
    "missing taxonomy": "taxonomy = 'missing.csv'",
    "another source": "[sources.other]\nexpire_dyas = 3",
}
DELETION = {"id": "1", "deleted": True}


def delete_by_feed_file(harness):
    run_cli("run", harness.write_file("deletion.jsonl", [DELETION]), expected_status=2)


def delete_by_submission(harness):
    with pytest.raises(UserError):
        harness.store.submit([DELETION])


def delete_by_dag_task(harness):
    shutil.copy(harness.write_file("deletion.jsonl", [DELETION]), harness.home / "inbox")
    assert dag_config.load_dag_config(str(harness.home))["schedule"] == "* * * * *"
    with pytest.raises(UserError):
        operations.ingest_feeds(
            {"home": str(harness.home), "store_id": harness.store_identity}, None, {"dag_id": "ingest", "run_id": "1"}
        )


DELETION_METHODS = {
    "command": lambda harness: run_cli("delete", "1"),
    "python": lambda harness: harness.store.delete("1"),
    "feed file": delete_by_feed_file,
    "submission": delete_by_submission,
    "dag task": delete_by_dag_task,
}


@pytest.mark.parametrize(
    ("method", "mistake"),
    [
        *((method, "unknown key") for method in DELETION_METHODS),
        *(("dag task", mistake) for mistake in list(BROKEN_SETTINGS)[1:]),
        ("python", "syntax error"),
        ("submission", "missing taxonomy"),
    ],
)
def test_takedown_reaches_store_and_redis_despite_invalid_settings(harness, redis_server, tmp_path, method, mistake):
    prefix = tmp_path.name
    settings = f"redis_url = '{redis_server.url}'\nredis_prefix = '{prefix}'\nsettle_s = 0\n"
    harness.write_settings(settings)
    harness.ingest_content([{"id": "1", "title": "一"}, {"id": "2", "title": "二"}])
    publish_to_redis(Workspace())
    with Workspace().begin_read() as db:
        harness.store_identity = key_values.get_value(db, "identity")
    harness.write_settings(settings + BROKEN_SETTINGS[mistake])

    DELETION_METHODS[method](harness)

    assert redis_server.client.keys(f"{prefix}:item:*") == [f"{prefix}:item:2".encode()]
    harness.write_settings(settings)
    assert harness.get_titles() == {"2": "二"}


def test_rows_of_source_with_invalid_settings_are_not_read_as_deletions(harness):
    harness.ingest_content([{"id": "1", "title": "一"}], source="cms")
    harness.write_settings("[sources.cms]\ndeleted_value = [2]")
    with pytest.raises(UserError, match="deleted_value"):
        harness.store.submit([{"id": "1", "deleted": 1}], "cms")
    harness.write_settings("")
    assert harness.get_titles() == {"cms:1": "一"}


def test_file_whose_deletions_were_applied_early_is_still_ingested(harness):
    harness.ingest_content([{"id": "1", "title": "一"}])
    harness.write_settings("max_tgas = 3")
    feed_path = harness.write_file("mixed.jsonl", [DELETION, {"id": "2", "title": "二"}])
    with pytest.raises(UserError):
        harness.store.run(feed_path)
    harness.write_settings("")
    harness.ingest_paths(feed_path)
    assert harness.get_titles() == {"2": "二"}


def test_feed_is_applied_while_redis_is_unavailable(harness, redis_server):
    harness.write_settings(f"redis_url = '{redis_server.url}'\nredis_prefix = 'outage'")
    harness.ingest_content([{"id": "1", "title": "一"}, {"id": "2", "title": "二"}])
    redis_server.stop()
    try:
        harness.ingest_content([DELETION, {"id": "3", "title": "三"}])
        with pytest.raises(Outage, match="taken down in the store"):
            harness.store.delete("2")
    finally:
        redis_server.start()
    assert harness.get_titles() == {"3": "三"}


def format_time(**offset):
    return (datetime.now(UTC) + timedelta(**offset)).isoformat()


@pytest.mark.both_databases
def test_deletion_overrides_future_timestamp_and_survives_replay(harness):
    row = {"id": "1", "title": "一", "updated_at": format_time(hours=8)}
    deleted_at = format_time(seconds=-5)
    harness.ingest_content([row])
    assert harness.store.get("1").updated_at <= datetime.now(UTC)
    harness.ingest_content([DELETION | {"updated_at": deleted_at}])
    assert harness.get_titles() == {}
    assert harness.ingest_content([row | {"author": "甲"}]).counts == {"taken down": 1}


def test_future_timestamp_does_not_block_later_edits(harness):
    harness.ingest_content([{"id": "1", "title": "一", "updated_at": "2099-01-01"}])
    harness.ingest_content([{"id": "1", "title": "二", "updated_at": format_time()}])
    harness.ingest_content([{"id": "1", "title": "一", "updated_at": "2099-01-01", "author": "甲"}])
    assert harness.get_titles() == {"1": "二"}


def test_future_timestamps_in_one_file_keep_their_order(harness):
    harness.ingest_content(
        [{"id": "1", "title": title, "updated_at": format_time(hours=hours)} for title, hours in (("新", 8), ("旧", 7))]
    )
    assert harness.get_titles() == {"1": "新"}


def test_new_workspace_records_machine_time_zone(harness, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Shanghai")
    run_cli_subprocess("run")
    monkeypatch.setenv("TZ", "UTC")
    harness.ingest_content([{"id": "1", "title": "一", "published_at": "2026-01-02 08:00"}])
    assert harness.store.get("1").published_at == datetime(2026, 1, 2, tzinfo=UTC)


def test_timezone_setting_overrides_recorded_zone(harness):
    Workspace()
    harness.write_settings("timezone = 'Asia/Tokyo'")
    harness.ingest_content([{"id": "1", "title": "一", "published_at": "2026-01-02 09:00"}])
    assert harness.store.get("1").published_at == datetime(2026, 1, 2, tzinfo=UTC)


def find_files_containing(directory, text):
    encodings = text.encode(), text.encode("unicode_escape")
    paths = (path for path in directory.rglob("*") if path.is_file())
    return [path.name for path in paths if any(encoded in path.read_bytes() for encoded in encodings)]


def test_deleted_names_leave_every_file_of_the_workspace(harness):
    harness.write_settings("topic_sizes = [2]")
    rows = [{"id": f"tennis{index}", "title": f"陈志远在第{index}站网球比赛获得冠军"} for index in range(10)]
    rows += [
        {
            "id": f"secret{index}",
            "title": f"欧阳振华谈{subject}",
            "body": f"欧阳振华出生于杭州，他的妻子是王丽。他喜欢螺蛳粉和{subject}。",
        }
        for index, subject in enumerate(["围棋", "书法", "登山"])
    ]
    harness.ingest_content(rows)
    harness.process_pending()
    workspace = Workspace()
    knowledge.update_topics(workspace)
    knowledge.update_graph(workspace)
    store = Store(workspace)
    assert store.entity("欧阳振华").facts != []
    assert any("螺蛳" in word for topic in store.topics() for word in topic.words)

    for index in range(3):
        store.delete(f"secret{index}")

    for text in ("欧阳振华", "王丽", "螺蛳"):
        assert find_files_containing(harness.home, text) == []
    assert store.entity("陈志远").items == 10
    assert "网球" in " ".join(word for topic in store.topics() for word in topic.words)
    harness.ingest_content([{"id": "new", "title": "陈志远再获网球冠军"}])
    harness.process_pending()
    knowledge.update_topics(workspace)


def test_name_of_an_earlier_revision_leaves_every_file_of_the_workspace(harness, monkeypatch):
    monkeypatch.setattr(fusion, "is_rebuild_due", lambda db, last_fit: False)  # as in a large catalogue
    for title in ("欧阳振华出生于杭州", "陈志远出生于苏州"):
        harness.ingest_content([{"id": "1", "title": title}])
        harness.process_pending()
        knowledge.update_topics(Workspace())
        knowledge.update_graph(Workspace())
    with Workspace().begin_read() as db:
        assert lexicon.load_entries(db, ["欧阳振华"]) != []
    harness.store.delete("1")
    assert find_files_containing(harness.home, "欧阳振华") == []


def test_delete_does_not_wait_for_unfinished_scan(harness):
    harness.ingest_content([{"id": str(index), "title": f"机密{index}号"} for index in range(3)])
    store = harness.store
    for profile in store.scan():
        store.delete(profile.id)
    ingest.ingest_watched(harness.create_plan())
    assert find_files_containing(harness.home, "机密") == []


def test_media_that_s3_refuses_to_delete_stays_queued(harness, s3, monkeypatch):
    media_url = s3.create_prefix()
    harness.write_settings(f"media_url = '{media_url}'")
    harness.write_file("clip.mp4", (SAMPLE_DIRECTORY / "videos" / "cat.mp4").read_bytes()[:2000])
    harness.ingest_content([{"id": "1", "video": "clip.mp4"}])
    with monkeypatch.context() as patch:
        patch.setattr(S3FileSystem, "_bulk_delete", refuse_silently)
        with pytest.raises(Outage, match="did not delete"):
            harness.store.delete("1")
    assert len(s3.file_system.glob(f"{media_url}/??/*/*")) == 1
    ingest.ingest_watched(harness.create_plan())
    s3.file_system.invalidate_cache()
    assert s3.file_system.glob(f"{media_url}/??/*/*") == []


async def refuse_silently(*_, **__):
    return []
