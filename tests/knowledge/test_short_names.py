"""Tests of the aliases and entity types that the graph infers from the items. None needs a model."""

import pytest

from annotated_items import load_rows, save_items
from understanding.knowledge.annotations import ItemAnnotations
from understanding.knowledge.fusion import update_graph
from understanding.knowledge.patterns import Mention, has_organization_cue
from understanding.store import graph as stored_graph
from understanding.store import schema
from understanding.store.graph import Claim
from understanding.store.workspace import Workspace

ENTITY_TYPE_BY_CODE = {"p": "person", "o": "organization", "l": "place"}


def build_graph(item_descriptions, claims=()):
    """Return a workspace of items such as "o华星 p李明!". A letter gives the type, and "!" marks a cue."""
    annotations_by_id = {}
    for index, description in enumerate(item_descriptions):
        names = [(word[1:].rstrip("!"), ENTITY_TYPE_BY_CODE[word[0]]) for word in description.split()]
        organizations = [word[1:-1] for word in description.split() if word.endswith("!")]
        annotations_by_id[str(index)] = ItemAnnotations([], [], names, organizations)
    workspace = Workspace()
    save_items(workspace, annotations_by_id, claims)
    update_graph(workspace)
    return workspace


def get_aliases(graph):
    return {spelling: node for spelling, node, _ in load_rows(graph, schema.node_names) if spelling != node}


def get_types(graph):
    return {node: entity_type for _, node, entity_type in load_rows(graph, schema.node_names)}


@pytest.mark.parametrize(
    ("item_descriptions", "expected_aliases"),
    [
        (["o阿里", "o阿里巴巴", "o阿里小贷"] * 2, {"阿里": "阿里巴巴"}),
        (["o阿里", "o阿里巴巴", "o阿里巴巴集团"] * 2, {"阿里": "阿里巴巴", "阿里巴巴集团": "阿里巴巴"}),
        (["o摩根", "o摩根士丹利"] * 2, {"摩根": "摩根士丹利"}),
        (["o华星", "o华星有限公司"], {"华星有限公司": "华星"}),
        (["o证监会", "o中国证监会"], {"中国证监会": "证监会"}),
        (["l河北", "l河北省"], {"河北省": "河北"}),
        (["o北大 o北京大学"] * 2, {"北大": "北京大学"}),
    ],
)
def test_short_and_full_names_are_one_node(item_descriptions, expected_aliases):
    assert get_aliases(build_graph(item_descriptions)) == expected_aliases


@pytest.mark.parametrize(
    "item_descriptions",
    [
        pytest.param(["o阿里", "o阿里", "o阿里巴巴"], id="one item"),
        pytest.param(["p阿里", "o阿里巴巴"] * 2, id="another type"),
        pytest.param(["o中信", "o中信银行"] * 2, id="common noun"),
        pytest.param(["o京东", "o京东方"] * 2, id="one more character"),
        pytest.param(["o高盛", "o高盛高华"] * 2, id="two words"),
        pytest.param(["o摩根", "o摩根士丹利", "o摩根大通"] * 2, id="two full names"),
        pytest.param(["l吉林", "l吉林省", "l吉林市"] * 2, id="province and city"),
        pytest.param(["o腾讯 o腾讯视频"] * 3, id="subsidiary"),
        pytest.param(["l北京 o北京大学"] * 3, id="location"),
        pytest.param(["o北大", "o北京大学"] * 3, id="never in one item"),
    ],
)
def test_names_without_evidence_stay_separate(item_descriptions):
    assert get_aliases(build_graph(item_descriptions)) == {}


def test_name_in_a_triple_file_does_not_become_an_alias():
    claim = Claim("苹果", "is_a", "水果", 0.95, "line 1", origin="workspace:facts.tsv")
    assert get_aliases(build_graph(["o苹果", "o苹果公司"] * 2, [claim])) == {}


def test_cues_in_two_items_outvote_the_entity_model():
    graph = build_graph(["p华航!"] * 2 + ["p华航"] * 6)
    assert get_types(graph) == {"华航": "organization"}
    with graph.begin_read() as db:
        assert list(stored_graph.load_item_nodes(db).values()) == [["华航"]] * 8


def test_cue_in_one_item_does_not_change_a_type():
    assert get_types(build_graph(["p李明!", "p李明", "p李明"])) == {"李明": "person"}


def test_contraction_of_an_organization_is_no_person():
    graph = build_graph(["p华航 o华夏航空"] * 2 + ["p华航"] * 6)
    assert get_types(graph) == {"华夏航空": "organization"}


@pytest.mark.parametrize(
    ("text", "expected_cue"),
    [("华航CEO致歉", True), ("华航股价下跌", True), ("华航是股东", False), ("华航COOL", False), ("华航", False)],
)
def test_cue_directly_follows_the_name(text, expected_cue):
    assert has_organization_cue(text, Mention("华航", "person", 0, 2)) is expected_cue
