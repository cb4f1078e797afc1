"""Incremental updates give the results of a full computation, at a cost that does not grow with the catalogue."""

import random
import time
from itertools import pairwise
from unittest import mock

import pytest

from annotated_items import load_rows, save_items
from content_models.durations import SECONDS_PER_DAY, SECONDS_PER_HOUR
from sqlite_steps import count_sqlite_steps
from understanding.knowledge import annotations, clusters, facts, fusion, hot_topics, item_links
from understanding.knowledge.annotations import ItemAnnotations
from understanding.knowledge.vocabulary import MAX_NAME_LENGTH
from understanding.learning.retraining import links
from understanding.pipeline.takedown import purge_items, retract_items
from understanding.profile import Profile
from understanding.services import knowledge
from understanding.services.takedowns import erase_residue
from understanding.store import changes, graph, graph_queue, profiles, schema, visibility_transitions
from understanding.store.graph import Claim
from understanding.store.items import Tombstone
from understanding.store.sql import split_into_chunks
from understanding.store.workspace import Workspace

GRAPH_TABLES = (schema.facts, schema.node_names, schema.mentions)
DERIVED_TABLES = (schema.lexicon, schema.item_spellings, schema.linked_items, schema.node_counts, schema.linked_claims)
FILE_ORIGIN = "workspace:facts.tsv"
PEOPLE = [f"人物{index}" for index in range(14)]
STABLE_NAMES = [(name, "person") for name in PEOPLE] + [(f"城市{index}", "place") for index in range(30)]
"""Each has one spelling and one type, and none is the short form of another."""
CONTESTED_NAMES = [
    *((name, "organization") for name in ("瑞银", "瑞银集团", "北大", "北京大学", "IBM", "Ibm", "苹果", "小李")),
    *((name, "person") for name in ("北大", "小李", "人物1", "人物2", "人物3")),
    ("苹果", "food"),
    *STABLE_NAMES[-12:],
]


def generate_item(rng, item_id, vocabulary, relations):
    names = rng.choices(vocabulary, [1 / (rank + 2) for rank in range(len(vocabulary))], k=rng.randrange(5))
    names = list(dict.fromkeys(names))
    claims = [
        Claim(head, rng.choice(relations), tail, rng.choice([0.6, 0.8]), "sentence", item_id)
        for (head, _), (tail, _) in pairwise(names)
        if rng.random() < 0.5
    ]
    return ItemAnnotations([rng.choice(vocabulary)[0]], [], names), claims


def replace_file_claims(workspace, rng):
    triples = [
        ("人物1", "alias", "小李"),
        ("人物2", "alias", "小李"),
        ("人物1", "born_in", "瑞银"),
        ("人物2", "spouse", "人物3"),
        ("人物2", "co_occurs", "北大"),
        ("item3", "item", "城市0"),
    ]
    with workspace.begin_write() as db:
        graph.delete_file_claims(db, FILE_ORIGIN)
        graph.add_claims(db, [Claim(*triple, 0.95, "line", origin=FILE_ORIGIN) for triple in rng.sample(triples, 4)])


def apply_random_changes(workspace, rng, vocabulary, relations):
    """Add or edit items, and hide, restore, purge or mark as a duplicate one of them."""
    item_ids = [f"item{index}" for index in rng.sample(range(40), 6)]
    new_items = {item_id: generate_item(rng, item_id, vocabulary, relations) for item_id in item_ids}
    groups = schema.duplicate_groups
    with workspace.begin_write() as db:
        db.execute(schema.tombstones.delete().where(schema.tombstones.c.item_id.in_(item_ids)))
        db.execute(groups.delete().where(groups.c.item_id.in_(item_ids)))
    claims = [claim for _, item_claims in new_items.values() for claim in item_claims]
    save_items(workspace, {item_id: item[0] for item_id, item in new_items.items()}, claims)
    with workspace.begin_write() as db:
        visibility_transitions.hide_items(db, [f"item{rng.randrange(30)}"])
        visibility_transitions.unhide_items(db, [f"item{index}" for index in rng.sample(range(40), 8)])
        purge_items(db, {f"item{rng.randrange(30)}": Tombstone(time.time(), "command")})
    if rng.random() < 0.5:
        with workspace.begin_write() as db:
            db.execute(groups.insert().values(item_id=max(item_ids), rank="[]", kept_id="original"))
    if rng.random() < 0.5:
        erase_residue(workspace)


def compute_graph_from_scratch(workspace, home):
    """Return the graph's tables as one update computes them from the annotations and claims of `workspace`."""
    new_workspace = Workspace(workspace.settings.model_copy(update={"home": home, "store_url": None}))
    with workspace.begin_read() as source, new_workspace.begin_write() as db:
        for table in (*GRAPH_TABLES, *DERIVED_TABLES, schema.snapshots):
            db.execute(table.delete())
        for table in (
            schema.item_annotations,
            schema.claims,
            schema.visibility,
            schema.tombstones,
            schema.duplicate_groups,
        ):
            db.execute(table.delete())
            if rows := source.execute(table.select()).mappings().all():
                db.execute(table.insert(), list(map(dict, rows)))
    fusion.update_graph(new_workspace, refit=True)
    return [load_rows(new_workspace, table) for table in GRAPH_TABLES]


@pytest.mark.both_databases
@pytest.mark.parametrize("refits_lexicon", [True, False])
def test_graph_after_random_changes_equals_a_new_graph(harness, tmp_path, monkeypatch, refits_lexicon):
    monkeypatch.setattr(facts, "COUNT_PRECISION_BITS", 2)
    workspace = Workspace()
    rng = random.Random(1)
    vocabulary = CONTESTED_NAMES if refits_lexicon else STABLE_NAMES
    relations = ["spouse", "born_in", "friend", *(["alias"] if refits_lexicon else [])]
    monkeypatch.setattr(fusion, "is_rebuild_due", lambda db, last_fit: refits_lexicon)
    fact_states = set()
    for _ in range(12):
        apply_random_changes(workspace, rng, vocabulary, relations)
        if refits_lexicon and rng.random() < 0.4:
            replace_file_claims(workspace, rng)
        with monkeypatch.context() as patch:
            patch.setattr(fusion, "ITEMS_PER_BATCH", 4)
            fusion.update_graph(workspace)
        expected_tables = compute_graph_from_scratch(workspace, tmp_path / "expected")
        for table, expected_rows in zip(GRAPH_TABLES, expected_tables, strict=True):
            assert load_rows(workspace, table) == expected_rows
        fact_states.update((fact[1], fact[5]) for fact in expected_tables[0])
    assert fact_states >= {("spouse", "accepted"), ("spouse", "overruled"), ("co_occurs", "weak")}


def test_interrupted_update_is_completed_by_the_next(tmp_path, monkeypatch):
    workspace = Workspace()
    rng = random.Random(0)
    apply_random_changes(workspace, rng, STABLE_NAMES, ["spouse"])
    monkeypatch.setattr(fusion, "ITEMS_PER_BATCH", 2)

    def link_or_crash(db, item_ids):
        item_links.link_items(db, item_ids)
        if not graph_queue.list_queued_ids(db, 1):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fusion, "link_items", link_or_crash)
        fusion.update_graph(workspace)
    fusion.update_graph(workspace)
    expected_tables = compute_graph_from_scratch(workspace, tmp_path / "expected")
    assert [load_rows(workspace, table) for table in GRAPH_TABLES] == expected_tables


def test_item_that_is_purged_and_ingested_again_between_updates_keeps_its_fact():
    workspace = Workspace()
    annotations_by_id = {"item": ItemAnnotations([], [], STABLE_NAMES[:2])}
    claims = [Claim("人物0", "spouse", "人物1", 0.8, "sentence", "item")]
    save_items(workspace, annotations_by_id, claims)
    fusion.update_graph(workspace)
    retract_items(workspace, ["item"])
    assert load_rows(workspace, schema.facts) == set()
    save_items(workspace, annotations_by_id, claims)
    fusion.update_graph(workspace)
    assert [fact[:3] for fact in load_rows(workspace, schema.facts)] == [("人物0", "spouse", "人物1")]


def test_name_longer_than_max_name_length_does_not_stop_the_update():
    workspace = Workspace()
    names = [("a" * (MAX_NAME_LENGTH + 1), "person"), STABLE_NAMES[0]]
    save_items(workspace, {item_id: ItemAnnotations([], [], names) for item_id in ("first", "second")})
    fusion.update_graph(workspace)
    assert ("人物0", "first", 1) in load_rows(workspace, schema.mentions)


def add_catalogue_items(workspace, indices):
    """Add items that share a few themes and a frequent name, and that each have a name of their own."""
    annotations_by_id = {
        f"item{index}": ItemAnnotations(
            tags=[f"{tag}{index % 8}" for tag in ("red", "green", "blue")],
            category=[],
            names=[("中国", "place"), (f"人物{index}", "person"), (f"机构{index // 4}", "organization")],
        )
        for index in indices
    }
    fields = {"kind": "article", "title": "", "body": "", "revision": 1, "state": "done", "updated_at": 0}
    with workspace.begin_write() as db:
        profiles.save_profiles(db, [Profile(id=item_id, **fields) for item_id in annotations_by_id])
    for chunk_index, chunk in enumerate(split_into_chunks(annotations_by_id.items(), 50)):
        save_items(workspace, dict(chunk), published_at=(indices.start + 50 * chunk_index) * SECONDS_PER_HOUR / 2)


def run_steps(workspace, refit=False):
    knowledge.update_topics(workspace, refit=refit)
    knowledge.update_graph(workspace, refit=refit)
    knowledge.embed_graph(workspace)


def test_new_item_costs_the_same_in_a_larger_catalogue_and_changes_few_profiles(harness, monkeypatch):
    harness.write_settings("topic_sizes = [8]\nrecent_topics = 8")
    monkeypatch.setattr(annotations, "LARGE_CATALOGUE_SIZE", 50)
    monkeypatch.setattr(hot_topics, "MAX_ITEMS", 200)
    monkeypatch.setattr(links, "MIN_STORED_TRIPLES", 10**6)
    workspace = Workspace()
    annotations.annotate_items(workspace)
    step_counts = []
    for indices in (range(261), range(262, 2081)):
        add_catalogue_items(workspace, indices)
        run_steps(workspace, refit=True)
        run_steps(workspace)
        with workspace.begin_read() as db:
            cursor = changes.get_latest_cursor(db, workspace)
        add_catalogue_items(workspace, range(indices.stop, indices.stop + 1))
        with mock.patch("time.time", return_value=time.time() + 2 * SECONDS_PER_DAY):
            step_counts.append(count_sqlite_steps(workspace, run_steps, workspace))

        # The new item is the second to mention its organisation, which thereby becomes a node.
        earlier_change, new_change = sorted(harness.store.changes(cursor).changes, key=lambda change: change.id)
        assert earlier_change.id == f"item{indices.stop - 1}"
        assert earlier_change.profile.nodes == ["中国", f"机构{indices.stop // 4}"]
        assert new_change.profile.nodes == earlier_change.profile.nodes
        assert {topic.kind for topic in new_change.profile.topics} == {"long", "recent"}
        assert len(new_change.profile.clusters) == 1
    assert step_counts[1] <= 1.2 * step_counts[0]


def test_large_model_is_refitted_once_enough_items_have_changed(monkeypatch):
    monkeypatch.setattr(annotations, "LARGE_CATALOGUE_SIZE", 50)
    workspace = Workspace()
    add_catalogue_items(workspace, range(250))
    with workspace.begin_read() as db:
        last_fit = annotations.build_fit_record(annotations.get_annotation_progress(db))
    due_states = []
    for index in range(250, 253):
        add_catalogue_items(workspace, range(index, index + 1))
        with workspace.begin_read() as db:
            due_states.append(annotations.is_refit_due(db, last_fit, min_interval_hours=0))
    assert due_states == [False, False, True]


def test_items_assigned_between_rebuilds_have_the_clusters_of_a_rebuild(monkeypatch):
    workspace = Workspace()
    add_catalogue_items(workspace, range(80))
    clusters.update_clusters(workspace)
    monkeypatch.setattr(clusters, "is_rebuild_due", lambda db, last_fit: False)
    add_catalogue_items(workspace, range(80, 90))
    save_items(workspace, {"item0": ItemAnnotations(["red1", "blue1", "other"], [], [])})
    with workspace.begin_write() as db:
        visibility_transitions.hide_items(db, ["item1"])
    assert clusters.update_clusters(workspace) == "Tag clusters: 12 new or changed items were assigned"
    memberships = load_rows(workspace, schema.memberships)
    assert len(memberships) == 89
    clusters.update_clusters(workspace, refit=True)
    assert load_rows(workspace, schema.memberships) == memberships
