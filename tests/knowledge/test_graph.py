"""Tests of the stored graph: how claims are fused into facts, withdrawn, queried and exported."""

import csv

import pytest

from support import parse_json_lines, run_cli
from understanding.errors import UserError
from understanding.learning import training
from understanding.services import knowledge
from understanding.services.takedowns import take_down_items
from understanding.store.workspace import Workspace

pytestmark = pytest.mark.both_databases

# Two items, one of them in traditional characters, give one birthplace. The third gives another.
BIRTHPLACE_ITEMS = [
    {"id": "1", "title": "人物", "body": "陈志远出生于杭州，今年担任主教练。"},
    {"id": "2", "title": "陳志遠出生於杭州"},
    {"id": "3", "title": "传闻", "body": "陈志远出生于南京，今年担任主教练。"},
]
TRIPLES = "陈志远\t出生地\t苏州\n陈志远\t别名\t老陈\n陈志远\tinstance of\t教练\n教练\t上位词\t职业\n"


def ingest_and_update_graph(harness, rows):
    harness.ingest_content(rows)
    harness.process_pending()
    knowledge.update_topics(Workspace())
    knowledge.update_graph(Workspace())


def import_triples(harness, content):
    knowledge.ingest_triples(Workspace(), [harness.write_file("facts.tsv", content)])
    knowledge.update_graph(Workspace())


def get_states_by_tail(store, name, relation):
    return {fact.tail: fact.state for fact in store.entity(name, unsure=True).facts if fact.relation == relation}


def read_csv_rows(path):
    return list(csv.reader(path.read_text(encoding="utf-8").splitlines()))


@pytest.fixture
def store(harness):
    """A store whose graph has been built from `BIRTHPLACE_ITEMS`."""
    ingest_and_update_graph(harness, BIRTHPLACE_ITEMS)
    return harness.store


def test_fact_is_weak_with_one_source_and_accepted_with_two(harness):
    store = harness.store
    ingest_and_update_graph(harness, BIRTHPLACE_ITEMS[:1])
    assert get_states_by_tail(store, "陈志远", "born_in") == {"杭州": "weak"}
    assert store.entity("陈志远").facts == []

    ingest_and_update_graph(harness, BIRTHPLACE_ITEMS[1:])
    assert get_states_by_tail(store, "陳志遠", "born_in") == {"杭州": "accepted", "南京": "overruled"}
    [fact] = (fact for fact in store.entity("陈志远").facts if fact.relation == "born_in")
    assert fact.confidence == 0.84
    assert fact.support == 2
    assert {evidence.item_id for evidence in fact.evidence} == {"1", "2"}


def test_file_overrules_items_and_its_invalid_row_is_reported(harness, store):
    triples_path = harness.write_file("facts.tsv", f"{TRIPLES}only\ttwo\n")
    assert "facts.tsv, line 5: it has two cells" in run_cli("knowledge", triples_path, expected_status=3).stderr
    expected_states = {"苏州": "accepted", "杭州": "overruled", "南京": "overruled"}
    assert get_states_by_tail(store, "老陈", "born_in") == expected_states


def test_entity_command_resolves_an_alias_to_its_node(harness, store):
    import_triples(harness, TRIPLES)
    [neighbourhood] = parse_json_lines(run_cli("entity", "老陈", "--json").stdout)
    assert neighbourhood["name"] == "陈志远"
    assert neighbourhood["type"] == "person"
    assert neighbourhood["items"] == 3
    assert neighbourhood["hypernyms"][0] == "教练"
    assert "职业" in neighbourhood["hypernyms"]


def test_items_are_linked_to_the_node_that_they_mention(store):
    assert [profile.id for profile in store.query(node="陈志远")] == ["1", "2", "3"]
    assert "陈志远" in store.get("2").nodes


def test_neo4j_export_has_the_facts_and_all_of_their_endpoints(harness, store, tmp_path):
    import_triples(harness, TRIPLES)
    output_directory = tmp_path / "neo4j"
    run_cli("export-graph", output_directory)
    node_ids = {row[0] for row in read_csv_rows(output_directory / "nodes.csv")}
    _header, *relationships = read_csv_rows(output_directory / "relationships.csv")
    assert ["node:陈志远", "born_in", "node:苏州", "0.95", "1"] in relationships
    assert {node_id for start_id, _, end_id, *_ in relationships for node_id in (start_id, end_id)} <= node_ids


def test_takedown_withdraws_the_claims_of_the_item(store):
    take_down_items(Workspace(), ["3"], purge=True)
    assert get_states_by_tail(store, "陈志远", "born_in") == {"杭州": "accepted"}


def test_emptying_a_file_withdraws_its_triples(harness, store):
    import_triples(harness, TRIPLES)
    assert store.entity("老陈").name == "陈志远"
    import_triples(harness, "")
    assert get_states_by_tail(store, "陈志远", "born_in") == {"杭州": "accepted", "南京": "overruled"}
    with pytest.raises(UserError, match="no node '老陈'"):
        store.entity("老陈")


def generate_relation_rows():
    templates_by_relation = {
        "夫妻": ["{}与{}结婚了", "{}和{}举行婚礼"],
        "师生": ["{}拜{}为师", "{}跟随{}学艺"],
        "unknown": ["{}没见过{}", "名单上有{}以及{}"],
    }
    rows = []
    for relation, templates in templates_by_relation.items():
        for index, template in enumerate(templates * 8):
            head = f"甲{index}"
            tail = f"乙{index}{relation}"
            rows.append({"text": template.format(head, tail), "head": head, "tail": tail, "relation": relation})
    return rows


def test_trained_relation_model_classifies_pairs_and_adds_facts(harness):
    model_directory = harness.train_and_promote("relations", generate_relation_rows(), method="head")
    input_rows = [
        {"text": "上周，周明与林芳结婚了", "head": {"start": 3, "end": 5}, "tail": "林芳"},
        {"text": "甲0拜访乙0师生", "head": "甲0", "tail": "乙0师生"},
        {"text": "短", "head": {"start": 0, "end": 9}, "tail": "短"},
    ]
    input_path = harness.write_file("input.jsonl", input_rows)
    unseen_pair, training_pair, invalid_row = training.predict(model_directory, input_path)
    assert unseen_pair["relation"] == "夫妻"
    assert unseen_pair["known_pair"] is False
    assert training_pair["relation"] == "师生"
    assert training_pair["known_pair"] is True
    assert "line 3: the offsets of its head" in invalid_row["error"]

    items = [{"id": "1", "title": "张伟明与王丽娜结婚了"}, {"id": "2", "title": "王丽娜和张伟明举行婚礼"}]
    ingest_and_update_graph(harness, items)
    assert get_states_by_tail(harness.store, "张伟明", "spouse") == {"王丽娜": "accepted"}
