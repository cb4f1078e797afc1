"""Several editors at once: stale answers, claims on the review queue, actions on many items, and their log."""

import time

import pytest

from understanding.errors import Conflict, NotFound, Outage, UserError
from understanding.services.editing import bulk, review
from understanding.services.editing.corrections import decide_name
from understanding.services.maintenance.pruning import prune_workspace
from understanding.store import actions, corrections, review_claims, schema
from understanding.store.filters import Filter
from understanding.store.workspace import Workspace

ITEM_IDS = list("abcde")


@pytest.fixture
def store(harness):
    """Five items, which no stage has processed."""
    harness.ingest_content([{"id": item_id, "title": f"第{item_id}篇"} for item_id in ITEM_IDS])
    return harness.store


@pytest.fixture
def workspace(store):
    return Workspace()


def list_log(workspace):
    with workspace.begin_read() as db:
        entries = actions.list_actions(db, 10)
    return [(action.made_by, action.kind, action.item_count, action.undone_by) for action in entries]


def get_classes(store):
    return {profile.id: profile.category.path[-1] for profile in store.scan() if profile.category}


def test_stale_answer_is_refused_with_who_answered(store, workspace):
    [correction] = store.correct("a", by="li", category="篮球", last_correction=0)
    with pytest.raises(Conflict, match="li has already answered 体育 / 篮球"):
        store.correct("a", by="wang", category="足球", last_correction=0)
    assert get_classes(store) == {"a": "篮球"}
    assert list_log(workspace) == [("li", "correct", 1, None)]
    store.correct("a", by="wang", category="足球", last_correction=correction.id)
    assert get_classes(store) == {"a": "足球"}


def test_unseen_correction_conflicts_only_with_one_of_the_same_tag(store):
    store.correct("a", by="li", add_tags=["NBA"])
    store.correct("a", by="wang", category="篮球", add_tags=["绝杀"], last_correction=0)
    with pytest.raises(Conflict, match="li has already answered"):
        store.correct("a", by="wang", remove_tags=["nba"], last_correction=0)


def test_stale_decision_on_a_name_is_refused_with_who_answered(workspace):
    decide_name(workspace, "云步跑鞋", "product", "li", last_editor="")
    for entity_type, last_editor in [("none", ""), (None, "wang")]:
        with pytest.raises(Conflict, match="li has already answered"):
            decide_name(workspace, "云步跑鞋", entity_type, "wang", last_editor)
    with workspace.begin_read() as db:
        assert corrections.load_decided_names(db) == {"云步跑鞋": "product"}
    decide_name(workspace, "云步跑鞋", None, "wang", last_editor="li")
    assert [kind for _, kind, _, _ in list_log(workspace)] == ["withdraw name", "decide name"]


def test_hidden_items_correction_is_neither_undone_nor_returned(store):
    [correction] = store.correct("a", by="li", category="篮球")
    store.hide("a")
    with pytest.raises(NotFound, match=f"There is no correction {correction.id}"):
        store.undo(correction.id, by="li")
    store.unhide("a")
    assert get_classes(store) == {"a": "篮球"}


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [("绝杀，三分球", ["绝杀", "三分球"]), ("#热血 #青春#", ["热血", "青春"]), ("C#; slam dunk", ["C#", "slam dunk"])],
)
def test_typed_tags_are_split_like_a_feeds(store, text, expected_names):
    assert [correction.value["name"] for correction in store.correct("a", by="li", add_tags=[text])] == expected_names


def test_mistyped_class_gets_suggestions(store):
    with pytest.raises(UserError, match="the nearest are Sports/Basketball"):
        store.correct("a", by="li", category="basketbal")
    with pytest.raises(UserError, match=r"the nearest are .*体育/篮球"):
        store.correct("a", by="li", category="蓝球")


@pytest.mark.both_databases
def test_bulk_correction_has_one_undo_that_keeps_other_corrections(store, workspace, monkeypatch):
    monkeypatch.setattr(bulk, "ITEMS_PER_TRANSACTION", 2)
    store.correct("a", by="li", category="网球")
    store.hide("e")
    action = bulk.correct_items(workspace, [*ITEM_IDS, "a", "missing"], {"category": "篮球"}, "wang")
    assert [profile.id for profile in store.query(category="体育 / 篮球")] == ["a", "b", "c", "d"]
    store.correct("b", by="li", category="足球")
    bulk.undo_corrections(workspace, action.id, "zhao")
    assert get_classes(store) == {"a": "网球", "b": "足球"}
    assert list_log(workspace)[1] == ("wang", "correct", 4, "zhao")


@pytest.mark.parametrize(
    ("item_ids", "category", "message"),
    [(ITEM_IDS, "没有", "is not the id"), (["missing"], "篮球", "None of these"), (["a"] * 10_001, "篮球", "10,000")],
    ids=["class", "missing", "too many"],
)
def test_refused_bulk_correction_leaves_no_trace(store, workspace, item_ids, category, message):
    with pytest.raises(UserError, match=message):
        bulk.correct_items(workspace, item_ids, {"category": category}, "wang")
    assert store.corrections() == []
    assert list_log(workspace) == []


@pytest.mark.both_databases
def test_undone_takedown_restores_only_its_own_items(store, workspace):
    store.hide("a")
    action = bulk.hide_items(workspace, ["a", "b", "c", "d"], "wang")
    assert [profile.id for profile in store.scan()] == ["e"]
    store.unhide("b")
    bulk.hide_items(workspace, ["b"], "li")
    store.delete("c")
    with pytest.raises(NotFound):
        bulk.undo_corrections(workspace, action.id, "wang")
    bulk.undo_hiding(workspace, action.id, "wang")
    assert [profile.id for profile in store.scan()] == ["d", "e"]
    assert store.submit([{"id": "c", "title": "又来了"}])[0].outcome == "taken down"
    assert list_log(workspace)[1] == ("wang", "take down", 3, "wang")


@pytest.mark.both_databases
def test_undone_takedown_skips_items_that_were_taken_down_again(store, workspace):
    action = bulk.hide_items(workspace, ["a", "b", "c"], "wang")
    store.unhide("a")
    store.hide("a")
    bulk.hide_items(workspace, ["b"], "li", include_hidden=True)
    bulk.undo_hiding(workspace, action.id, "wang")
    assert [profile.id for profile in store.scan()] == ["c", "d", "e"]


def test_failed_undo_of_a_takedown_can_be_retried(store, workspace, monkeypatch):
    def raise_outage(*_):
        raise Outage("The store is unavailable")

    action = bulk.hide_items(workspace, ["a"], "wang")
    with monkeypatch.context() as patch, pytest.raises(Outage):
        patch.setattr(bulk, "undo_takedowns", raise_outage)
        bulk.undo_hiding(workspace, action.id, "wang")
    assert bulk.undo_hiding(workspace, action.id, "li").undone_by == "li"
    assert [profile.id for profile in store.scan()] == ITEM_IDS


@pytest.mark.both_databases
def test_pruning_deletes_old_actions_and_keeps_their_corrections(store, workspace):
    [old_correction] = store.correct("a", by="li", category="网球")
    with workspace.begin_write() as db:
        db.execute(schema.actions.update().values(made_at=time.time() - actions.RETENTION_S - 1))
    store.correct("b", by="wang", category="足球")
    prune_workspace(workspace)
    assert list_log(workspace) == [("wang", "correct", 1, None)]
    assert get_classes(store) == {"a": "网球", "b": "足球"}
    store.undo(old_correction.id, by="li")
    assert get_classes(store) == {"b": "足球"}


@pytest.mark.both_databases
def test_editors_get_different_items_until_a_claim_is_skipped_or_expires(store, workspace, monkeypatch):
    def claim_items(editor_name):
        return review.claim_review_items(workspace, Filter(), editor_name, 2)

    with workspace.begin_write() as db:
        db.execute(schema.profiles.update().values(certainty=0.1))
    assert claim_items("li") == ["a", "b"]
    assert claim_items("wang") == ["c", "d"]
    assert claim_items("li") == ["a", "b"]
    review.skip_review_item(workspace, "a", "li")
    assert claim_items("li") == ["b", "e"]
    store.correct("c", by="wang", category="网球")
    assert claim_items("wang") == ["d", "a"]
    assert claim_items("zhao") == []
    later_time = time.time() + review_claims.CLAIM_DURATION_S
    monkeypatch.setattr(time, "time", lambda: later_time)
    assert claim_items("li") == ["b", "d"]
