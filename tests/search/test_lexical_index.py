"""Search by terms as the store changes, with and without a published index. No model runs."""

import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tantivy import Index

from understanding import Store
from understanding.errors import UserError
from understanding.search import lexical_index
from understanding.services import processing
from understanding.services.maintenance.backup import create_backup
from understanding.services.maintenance.pruning import prune_workspace
from understanding.services.maintenance.restore import restore_backup
from understanding.store import changes, profiles, schema
from understanding.store.workspace import Workspace

PUBLISHED_CHANGE_COUNT = 10
BULLETIN_COUNT = 130
"""More than the second round of the ranking holds."""
BULLETINS = [
    {
        "id": f"bulletin{number}",
        "title": f"第{number}期简报" + "更新" * (number % 7),
        "author": "编辑部" if number == 6 else "通讯社",
        "published_at": 1_700_000_000 + 3600 * number,
    }
    for number in range(BULLETIN_COUNT)
]


@pytest.fixture(autouse=True)
def small_publication_threshold(monkeypatch):
    monkeypatch.setattr(lexical_index, "MIN_UNPUBLISHED_CHANGES", PUBLISHED_CHANGE_COUNT)


@pytest.fixture
def store(harness):
    return harness.store


def search_ids(store, text, limit=10, **options):
    return [match.id for match in store.search(text, limit, **options)]


def publish_rows(store, rows):
    """Submit `rows` among enough others to need a published index, and publish it."""
    store.submit([*rows, *BULLETINS[:PUBLISHED_CHANGE_COUNT]])
    assert processing.update_search_indexes(Workspace()) != []


def has_term_in_index_files(directory, term):
    """Return whether an index under `directory` has `term`, even in a document that is marked as deleted."""
    return any(Index.open(str(path)).searcher().doc_freq("units", term) for path in directory.glob("indexes/*"))


def test_exact_names_codes_and_quoted_phrases_come_first(store, subtests):
    filler = "展会上还有许多别的产品。" * 40
    store.submit(
        [
            {"id": "exact", "title": "展会纪实", "body": f"{filler}邝雨桐带来了ZK-4410，她说明天再见。"},
            {"id": "name parts", "title": "邝雨，雨桐"},
            {"id": "other code", "title": "ZK-4411的价格是多少"},
            {"id": "reordered", "title": "再见，明天的告别演出"},
        ]
    )
    for text in ("邝雨桐", "鄺雨桐", "zk4410", "ZK-4410的价格是多少", "“明天再见”的告别演出"):
        with subtests.test(text):
            assert search_ids(store, text)[0] == "exact"


def test_word_is_found_inside_a_longer_word_of_a_title(store):
    store.submit([{"id": "joined", "title": "AdobePhotoshop教程"}, {"id": "other", "title": "Excel教程"}])
    assert search_ids(store, "photoshop") == ["joined"]


def test_title_and_tag_outrank_a_mention_in_the_body(store):
    store.submit(
        [
            {"id": "body", "title": "周末去处", "body": "露营"},
            {"id": "tag", "title": "周末去处", "tags": ["露营"]},
            {"id": "title", "title": "露营", "body": "周末去处"},
        ]
    )
    assert search_ids(store, "露营") == ["tag", "title", "body"]


@pytest.mark.both_databases
@pytest.mark.parametrize("is_published", [False, True])
def test_open_store_follows_edits_and_takedowns(harness, is_published):
    store = harness.store
    store.submit([{"id": "1", "title": "青柠汽水"}])
    if is_published:
        publish_rows(store, [])
    assert search_ids(store, "青柠") == ["1"]

    harness.store.submit([{"id": "1", "title": "蜜桃乌龙"}])
    assert search_ids(store, "青柠") == []
    assert search_ids(store, "蜜桃") == ["1"]

    harness.store.hide("1")
    assert search_ids(store, "蜜桃") == []
    harness.store.unhide("1")
    assert search_ids(store, "蜜桃") == ["1"]
    harness.store.delete("1")
    assert search_ids(store, "蜜桃") == []


def test_next_publication_applies_edits_and_keeps_items_whose_profile_is_unchanged(harness, store):
    publish_rows(store, [{"id": "edited", "title": "青柠汽水"}, {"id": "unchanged", "title": "青柠蛋糕"}])
    store.submit([{"id": "edited", "title": "蜜桃乌龙"}])
    assert processing.update_search_indexes(Workspace()) == []
    with Workspace().begin_write() as db:
        profiles.mark_changed(db, harness.get_titles())
    assert processing.update_search_indexes(Workspace()) == ["Lexical index: 12 items"]
    assert search_ids(store, "青柠") == ["unchanged"]
    assert search_ids(store, "蜜桃") == ["edited"]


def test_changes_that_alter_no_document_advance_the_index_without_a_new_artifact(harness, store):
    publish_rows(store, [{"id": "1", "title": "青柠汽水"}])
    workspace = Workspace()
    with workspace.begin_write() as db:
        published_state = lexical_index.load_index_state(db)
        profiles.mark_changed(db, harness.get_titles())
    assert processing.update_search_indexes(workspace) == []
    with workspace.begin_read() as db:
        assert lexical_index.load_index_state(db) == published_state._replace(sequence=changes.get_last_sequence(db))

    publish_rows(store, BULLETINS[-PUBLISHED_CHANGE_COUNT:])
    assert search_ids(store, "青柠") == ["1"]
    assert (harness.home / published_state.artifact_name).exists()


def test_open_store_with_no_published_index_follows_a_restore(store, home, tmp_path):
    store.submit([{"id": "1", "title": "青柠汽水"}])
    create_backup(Workspace(), tmp_path / "backup")
    store.submit([{"id": "1", "title": "蜜桃乌龙"}])
    assert search_ids(store, "蜜桃") == ["1"]
    with Workspace().begin_write() as db:
        db.execute(schema.items.delete())
    restore_backup(tmp_path / "backup", home)
    assert search_ids(store, "青柠") == ["1"]


def test_recent_item_scores_as_a_published_one_does(store):
    store.submit([{"id": "published", "title": "青柠味汽水"}])
    store.submit([{"id": str(number), "title": "原味的汽水"} for number in range(20)])
    processing.update_search_indexes(Workspace())
    store.submit([{"id": "recent", "title": "青柠味汽水"}])
    scores_by_id = {match.id: match.score for match in store.search("青柠口味的汽水", 30)}
    assert scores_by_id["recent"] == scores_by_id["published"]


def test_purge_erases_terms_from_a_small_index_at_once(store, home):
    publish_rows(store, [{"id": "1", "title": "confidential"}])
    assert has_term_in_index_files(home, "confidential")
    store.delete("1")
    assert not has_term_in_index_files(home, "confidential")


@pytest.mark.parametrize("operation", ["prune", "run after a day"])
def test_purged_terms_leave_a_large_index_later(store, home, monkeypatch, operation):
    monkeypatch.setattr(lexical_index, "MAX_IMMEDIATE_REBUILD_BYTES", 0)
    publish_rows(store, [{"id": "1", "title": "confidential"}])
    store.delete("1")
    assert search_ids(store, "confidential") == []
    assert processing.update_search_indexes(Workspace()) == []
    if operation == "prune":
        prune_workspace(Workspace())
    else:
        monkeypatch.setattr(lexical_index, "MAX_PURGE_DELAY_S", 0)
        processing.update_search_indexes(Workspace())
    assert not has_term_in_index_files(home, "confidential")


@pytest.mark.parametrize("database", ["postgres"])
def test_read_only_client_on_another_machine_follows_the_store(harness, tmp_path):
    storage_setting = f"storage_url = '{tmp_path / 'storage'}'\n"
    harness.write_settings(storage_setting)
    publish_rows(harness.store, [{"id": "published", "title": "confidential 汽水"}])
    harness.store.submit([{"id": "recent", "title": "青柠汽水"}])
    client_home = tmp_path / "client"
    client_home.mkdir()
    (client_home / "settings.toml").write_text(storage_setting)
    client_workspace = Workspace(client_home)
    client_workspace.database.engine = client_workspace.database.engine.execution_options(postgresql_readonly=True)
    client = Store(client_workspace)
    assert sorted(search_ids(client, "汽水")) == ["published", "recent"]
    assert has_term_in_index_files(client_home, "confidential")

    harness.store.delete("published")
    assert search_ids(client, "汽水") == ["recent"]
    assert not has_term_in_index_files(client_home, "confidential")


def test_search_indexes_the_store_in_memory_if_the_published_index_is_missing(store, home):
    publish_rows(store, [{"id": "1", "title": "青柠汽水"}])
    shutil.rmtree(home / "indexes")
    assert search_ids(store, "青柠") == ["1"]


@pytest.mark.parametrize("sort", ["relevance", "newest"])
def test_pages_list_every_match_once(store, sort):
    publish_rows(store, BULLETINS[:100])
    store.submit(BULLETINS[100:])
    pages = [search_ids(store, "简报", 15, offset=offset, sort=sort) for offset in range(0, BULLETIN_COUNT, 15)]
    assert sorted(item_id for page in pages for item_id in page) == sorted(row["id"] for row in BULLETINS)


def test_newest_lists_the_items_with_every_word_by_publication_time(store):
    publish_rows(store, BULLETINS[:14])
    store.submit([{"id": "old", "title": "更新的简报", "published_at": "2020-01-01"}, {"id": "other", "title": "更新"}])
    expected_ids = [f"bulletin{number}" for number in range(13, 0, -1) if number % 7]
    assert search_ids(store, "简报更新", 20, sort="newest") == [*expected_ids, "old"]


def test_filter_finds_an_item_that_many_better_matches_precede(store):
    store.submit([{"id": str(number), "title": "简报"} for number in range(200)] + BULLETINS[:10])
    assert search_ids(store, "简报", author="编辑部") == ["bulletin6"]


def test_result_has_a_snippet_with_highlights(store):
    store.submit([{"id": "1", "title": "展会", "body": "开幕。" * 100 + "邝雨桐带来了ZK-4410。"}])
    [match] = store.search("邝雨桐 zk4410")
    assert [match.snippet[start:end] for start, end in match.highlights] == ["邝雨桐", "ZK", "4410"]


@pytest.mark.parametrize(("options", "message"), [({"offset": -1}, "negative"), ({"sort": "oldest"}, "sort must be")])
def test_invalid_paging_option_is_an_error(store, options, message):
    with pytest.raises(UserError, match=message):
        store.search("简报", **options)


def test_any_title_is_found_by_itself(store):
    @settings(max_examples=15, suppress_health_check=[HealthCheck.too_slow])
    @given(st.text('简报ab1 "“”*:()+-\\^~，😀', max_size=12))
    def check_title(text):
        store.submit([{"id": "1", "title": f"题{text}"}])
        assert search_ids(store, store.get("1").title) == ["1"]

    check_title()
