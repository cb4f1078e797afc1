"""Work that must not grow with the catalogue: a page of a filter's matches, a backfill's transactions, and pruning."""

import random

import pytest

from sqlite_steps import count_sqlite_steps
from understanding.pipeline.filters import build_filter
from understanding.pipeline.plan import Plan, create_plan
from understanding.profile import Profile
from understanding.services.maintenance import pruning
from understanding.services.takedowns import take_down_items
from understanding.store import (
    backfill,
    facets,
    filter_paging,
    profiles,
    queue,
    schema,
    vectors,
    visibility_transitions,
)
from understanding.store.workspace import Workspace


def save_random_profiles(workspace, indices):
    rng = random.Random(indices.start)
    new_profiles = [
        Profile(
            id=f"item{index:05}",
            kind="article",
            title="title",
            body="",
            revision=1,
            state=rng.choice(["done", "done", "failed"]),
            updated_at=1_700_000_000 + index,
            source=rng.choice(["a", "b", "c", None]),
            author=rng.choice(["ann", "bob", f"author{index}"]),
        )
        for index in indices
    ]
    with workspace.begin_write() as db:
        profiles.save_profiles(db, new_profiles)
        facets.replace_facets(db, new_profiles, create_plan(workspace, db).filter_fields)


def query_ids(workspace, arguments, **options):
    with workspace.begin_read() as db:
        return [profile.id for profile in profiles.stream_profiles(db, build_filter(**arguments), workspace, **options)]


@pytest.mark.both_databases
def test_page_of_matches_is_a_slice_of_all_matches(harness, monkeypatch):
    monkeypatch.setattr(filter_paging, "MAX_COUNTED_MATCHES", 30)
    monkeypatch.setattr(filter_paging, "PAGE_SIZE", 7)
    workspace = Workspace()
    save_random_profiles(workspace, range(120))
    with workspace.begin_write() as db:
        visibility_transitions.hide_items(db, [f"item{index:05}" for index in range(0, 120, 9)])
    choices = {
        "state": ["done", "failed", ["done", "failed"], []],
        "source": ["a", ["a", "c"], "absent"],
        "author": ["ann", ["ann", "bob", "ANN"], "author5"],
        "arrived_at": ["2023-11-14T22:13:30..", "..2023-11-14T22:13:40"],
        "local": [True, False],
    }
    rng = random.Random(0)
    match_count = 0
    for _ in range(60):
        arguments = {name: rng.choice(choices[name]) for name in rng.sample(list(choices), rng.randrange(4))}
        after = rng.choice([None, "item00040"])
        limit = rng.choice([1, 10, 500])
        expected_ids = query_ids(workspace, arguments, after=after)[:limit]
        assert query_ids(workspace, arguments, after=after, limit=limit) == expected_ids, arguments
        match_count += len(expected_ids)
    assert match_count > 200


def test_page_of_matches_reads_no_more_rows_in_a_larger_store(monkeypatch):
    monkeypatch.setattr(filter_paging, "MAX_COUNTED_MATCHES", 50)
    workspace = Workspace()
    filters = [
        {"state": "done"},
        {"state": "done", "author": "ann"},
        {"source": ["a", "b"]},
        {"kind": "video"},
        {"language": "ko"},
        {"ttl_class": "hours"},
        {"state": "done", "tag": "absent"},
        {"category_score": "0.9.."},
        {"published_at": "..2001-01-01"},
        {"local": True},
        {"stale": True},
    ]
    step_counts = []
    for indices in (range(600), range(600, 3000)):
        save_random_profiles(workspace, indices)
        step_counts.append(
            [count_sqlite_steps(workspace, query_ids, workspace, arguments, limit=20) for arguments in filters]
        )
    for arguments, small_count, large_count in zip(filters, *step_counts, strict=True):
        assert large_count <= 1.5 * small_count, arguments


@pytest.mark.both_databases
def test_backfill_is_queued_in_pages_and_resumes_after_a_crash(harness, monkeypatch):
    monkeypatch.setattr(backfill, "PAGE_SIZE", 4)
    harness.store.submit([{"id": f"item{index:02}", "title": f"标题{index}"} for index in range(14)])
    workspace = Workspace()
    with workspace.begin_write() as db:
        db.execute(schema.queue.delete())
        db.execute(schema.stage_recipes.update().filter_by(stage="language").values(recipe="outdated"))
        vectors.set_serving_version(db, "text", "outdated")
    page_sizes = []
    enqueue_items = Plan.enqueue_items

    def enqueue_or_crash(plan, db, names_by_item, priority):
        page_sizes.append(len(names_by_item))
        enqueue_items(plan, db, names_by_item, priority)
        if len(page_sizes) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Plan, "enqueue_items", enqueue_or_crash)
    plan = create_plan(workspace)
    with pytest.raises(KeyboardInterrupt):
        plan.sync_store()
    with workspace.begin_write() as db:
        assert queue.count_entries(db) == 8
        plan.switch_spaces(db)
        assert vectors.get_serving_versions(db)["text"] == "outdated"

    create_plan(workspace).sync_store()
    assert page_sizes == [4, 4, 4, 4, 2]
    with workspace.begin_read() as db:
        assert queue.count_pending_by_stage(db)["language"] == 14
        assert backfill.load_progress(db) is None


def test_second_backfill_keeps_the_stages_of_an_unfinished_one():
    with Workspace().begin_write() as db:
        backfill.advance_progress(db, backfill.restart_backfill(db, ["tags"]), ["item"] * backfill.PAGE_SIZE)
        assert backfill.restart_backfill(db, ["category"]) == (["category", "tags"], "")


def test_scheduled_pruning_reads_the_whole_store_only_when_that_is_due(harness, monkeypatch):
    monkeypatch.setattr(pruning, "MIN_MEDIA_CHANGES", 5)
    workspace = Workspace()
    forced_compactions = []
    monkeypatch.setattr(workspace, "compact", lambda force: forced_compactions.append(force) or True)
    assert pruning.prune_due_parts(workspace) == ["Media files: 0, of 0.0 MB", "Model versions: 0"]

    harness.store.submit([{"id": "first", "title": "标题"}])
    assert pruning.prune_due_parts(workspace) == ["Model versions: 0"]
    assert forced_compactions == [True]

    harness.store.submit([{"id": str(index), "title": f"标题{index}"} for index in range(4)])
    take_down_items(Workspace(), ["first"], purge=True)
    assert pruning.prune_due_parts(workspace) == ["Media files: 0, of 0.0 MB", "Model versions: 0"]
    assert forced_compactions == [True, True]
