"""Tests of the models that read the graph: link prediction, tag mapping and graph-based ranking."""

import re

import numpy as np
import polars as pl
import pytest

from content_models.graph.links.complex_training import complete_symmetric_relations
from content_models.graph.links.model import LinkPredictor
from content_models.model_directory import ModelDirectory
from content_models.ranking.graph_ranker.model import build_histories
from content_models.ranking.history import ImpressionLog
from support import run_cli
from understanding.learning import training
from understanding.pipeline.task_registry import load_task_class
from understanding.services import events, knowledge
from understanding.store.workspace import Workspace

# Each person lives in a town, and is a citizen of that town's country. There are 136 nodes.
RESIDENCE_TRIPLES = [
    *((f"town{index}", "in", f"country{index % 4}") for index in range(12)),
    *((f"person{index}", "lives", f"town{index % 12}") for index in range(120)),
]
CITIZEN_TRIPLES = [(f"person{index}", "citizen", f"country{index % 4}") for index in range(120)]

FILM_COUNT = 80
DIRECTOR_TRIPLES = [(f"film{index}", "directed_by", f"director{index % 4}") for index in range(FILM_COUNT)]
FILM_LINKS = [(str(index), f"film{index}") for index in range(FILM_COUNT)]


def format_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


@pytest.mark.parametrize("method", load_task_class("links").methods)
def test_link_model_predicts_held_out_links(harness, tmp_path, method):
    train_path = harness.write_file("train.tsv", format_tsv(RESIDENCE_TRIPLES + CITIZEN_TRIPLES[:100]))
    dev_path = harness.write_file("dev.tsv", format_tsv(CITIZEN_TRIPLES[100:]))
    model_directory = tmp_path / "model"
    metrics = training.train("links", train_path, model_directory, dev=dev_path, method=method)
    assert metrics["mrr"] > 0.5

    input_triples = [
        ("person101", "citizen", "country1"),
        ("person101", "citizen", "country2"),
        ("nobody", "citizen", "country1"),
    ]
    predictions = training.predict(model_directory, harness.write_file("input.tsv", format_tsv(input_triples)))
    true_score, false_score, unknown_head_score = (prediction["score"] for prediction in predictions)
    assert true_score > 5 * false_score
    assert unknown_head_score == pytest.approx(1 / 136, rel=0.01)


def test_dev_triples_are_not_wrong_answers_in_a_later_evaluation(harness, tmp_path):
    dev_triples = [("person0", "lives", f"town{index}") for index in range(1, 11)]
    test_triples = [("person0", "lives", "person1")]
    train_path = harness.write_file("train.tsv", format_tsv(RESIDENCE_TRIPLES))
    dev_path = harness.write_file("dev.tsv", format_tsv([*dev_triples, ("nobody", "lives", "town0")]))
    training.train("links", train_path, tmp_path / "model", dev=dev_path, epochs=2)
    predictor = LinkPredictor(ModelDirectory(tmp_path / "model"))
    assert predictor.rank_triples(test_triples)[0] == predictor.rank_triples(test_triples + dev_triples)[0]
    assert len(predictor.graph.rows) == len(RESIDENCE_TRIPLES)


def test_only_mostly_symmetric_relations_get_their_missing_reverse_triples():
    symmetric_rows = [[0, 0, 1], [1, 0, 0], [2, 0, 3]]
    directed_rows = [[0, 1, 1], [1, 1, 0], [2, 1, 3], [3, 1, 4]]
    rows = symmetric_rows + directed_rows
    assert complete_symmetric_relations(np.array(rows)).tolist() == [*rows, [3, 0, 2]]


@pytest.mark.both_databases
def test_link_model_is_trained_on_the_stored_graph_and_finds_similar_nodes(harness):
    triples_path = harness.write_file("facts.tsv", format_tsv(RESIDENCE_TRIPLES + CITIZEN_TRIPLES))
    assert "links@2 is active" in run_cli("knowledge", triples_path).stderr
    similar_people = harness.store.entity("person5").similar
    assert {int(name.removeprefix("person")) % 12 for name in similar_people} == {5}
    two_hop_facts = harness.store.entity("town1", hops=2, limit=500).facts
    assert {fact.head for fact in two_hop_facts} >= {"person1", "town5"}


@pytest.mark.both_databases
def test_graph_tag_mapping_follows_the_stored_hypernyms_and_aliases(harness):
    triples = [("金毛", "is_a", "犬"), ("犬", "别名", "狗"), ("布偶", "is_a", "长毛猫"), ("长毛猫", "is_a", "猫")]
    knowledge.ingest_triples(Workspace(), [harness.write_file("facts.tsv", format_tsv(triples + RESIDENCE_TRIPLES))])
    knowledge.update_graph(Workspace())
    train_rows = [{"title": "宠物", "tags": ["狗", "猫"]}] * 10
    model_directory = harness.train_and_promote("tag-mapping", train_rows, method="graph")
    input_path = harness.write_file("input.jsonl", [{"title": "宠物", "source_tags": ["金毛", "布偶", "town1"]}])
    [prediction] = training.predict(model_directory, input_path)
    assert {tag["external"]: tag["name"] for tag in prediction["mapped_tags"]} == {"金毛": "狗", "布偶": "猫"}


def test_history_has_only_the_earlier_engagements_of_its_user():
    zeros = np.zeros(6)
    users = np.array([7, 3, 7, 7, 3, 7])
    engaged = np.array([1, 1, 0, 1, 0, 1], bool)
    impression_log = ImpressionLog(days=zeros, users=users, items=zeros, context=zeros, outcomes=zeros, engaged=engaged)
    impression_histories, final_histories = build_histories(impression_log, np.arange(1, 7))
    assert impression_histories[:, :3].tolist() == [[0, 0, 0], [0, 0, 0], [1, 0, 0], [1, 0, 0], [2, 0, 0], [4, 1, 0]]
    assert final_histories.lookup_rows(np.array([3, 7, 9]))[:, :3].tolist() == [[2, 0, 0], [6, 4, 1], [0, 0, 0]]


def generate_film_events():
    """Return the events of the first 60 films, and those of the last 20. Each user clicks one director's films."""
    user_ids, item_ids = np.nonzero(np.random.default_rng(0).random((120, FILM_COUNT)) < 0.5)
    film_events = (
        pl.DataFrame({"user_id": user_ids, "item_id": item_ids, "click": user_ids % 4 == item_ids % 4})
        .sample(fraction=1, shuffle=True, seed=0)
        .with_columns(time=1_700_000_000 + pl.int_range(len(user_ids)))
    )
    return film_events.filter(pl.col("item_id") < 60), film_events.filter(pl.col("item_id") >= 60)


@pytest.mark.parametrize("method", ["ripplenet", "kgcn-alternate"])
def test_graph_ranker_ranks_unseen_items_by_their_neighbours(harness, tmp_path, method):
    train_events, dev_events = generate_film_events()
    train_path = harness.write_file("train.csv", train_events.write_csv())
    dev_path = harness.write_file("dev.csv", dev_events.write_csv())
    graph_paths = [
        harness.write_file("facts.tsv", format_tsv(DIRECTOR_TRIPLES)),
        harness.write_file("films.tsv", format_tsv(FILM_LINKS)),
    ]
    options = {"dev": dev_path, "graph": graph_paths, "method": method, "epochs": 8}
    metrics = training.train("clicks", train_path, tmp_path / "model", **options)
    assert metrics["uauc_click"] > 0.9


@pytest.mark.slow
def test_recommendations_follow_the_graph_and_give_the_path_as_the_reason(harness):
    harness.write_settings("ranking_model = 'ripplenet'")
    harness.ingest_content([{"id": index, "title": str(index)} for index in range(FILM_COUNT)])
    harness.process_pending()
    triples_path = harness.write_file("facts.tsv", format_tsv(DIRECTOR_TRIPLES))
    links_path = harness.write_file("films.tsv", format_tsv([("item_id", "entity"), *FILM_LINKS]))
    run_cli("knowledge", triples_path, links_path)
    train_events, _ = generate_film_events()
    workspace = Workspace()
    events.ingest_events(workspace, [harness.write_file("events.csv", train_events.write_csv())])
    events.update_rates(workspace)
    assert "clicks@2 is active" in events.train_ranker(workspace)

    unseen_ids = [str(index) for index in range(60, FILM_COUNT)]
    assert int(harness.store.rank("1", unseen_ids)[0].id) % 4 == 1
    recommendation = harness.store.recommend("1")[0]
    expected_reason = rf"you chose items about film\d+ —directed_by→ director1 ←directed_by— film{recommendation.id}"
    assert re.fullmatch(expected_reason, recommendation.reason)
