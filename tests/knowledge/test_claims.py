"""Tests of the extraction patterns, the files of triples and the entity linker. None needs a store."""

import re

import pytest

from understanding.knowledge.linking import EntityLinker, LexiconBuilder
from understanding.knowledge.patterns import Mention, find_claims
from understanding.knowledge.triple_files import read_claims

ENTITY_TYPE_BY_CODE = {"p": "person", "o": "organization", "l": "place", "v": "video"}


def parse_annotated_text(annotated_text):
    """Return the plain text and its mentions. `[pAnn]` marks the person Ann."""
    text = ""
    mentions = []
    for plain_text, type_code, name in re.findall(r"([^[]*)(?:\[(\w)(.*?)\])?", annotated_text):
        text += plain_text
        if name:
            mentions.append(Mention(name, ENTITY_TYPE_BY_CODE[type_code], len(text), len(text) + len(name)))
            text += name
    return text, mentions


@pytest.mark.parametrize(
    ("annotated_text", "expected_triples"),
    [
        ("[p张三]的妻子[p李四]出席", {"张三 spouse 李四"}),
        ("[p张三]老婆,[p李四]老婆,谁更美", set()),
        ("[o星河科技]副总裁[p王五]表示", {"王五 works_for 星河科技"}),
        ("[p王五]1980年出生于[l杭州]。", {"王五 born_in 杭州", "王五 born_on 1980"}),
        ("导演[p赵六]执导的电影《[v远山]》", {"赵六 directed 远山", "赵六 is_a 导演"}),
        ("[l杭州]、[l苏州]等城市", {"杭州 is_a 城市", "苏州 is_a 城市"}),
        ("[o中国人民银行](简称央行)宣布", {"中国人民银行 alias 央行"}),
        ("[pAnn Lee], chief executive of [oAcme], said", {"Ann Lee works_for Acme"}),
        ("[oWorld Trade Organization] (WTO) and [oAcme] (NYSE)", {"World Trade Organization alias WTO"}),
        ("companies such as [oAcme] and [oZenith] fell", {"Acme is_a company", "Zenith is_a company"}),
        ("[p张三]批评了[p李四]", set()),
    ],
)
def test_patterns_find_the_stated_triples(annotated_text, expected_triples):
    matches = find_claims(*parse_annotated_text(annotated_text))
    assert {f"{match.head} {match.relation} {match.tail}" for match in matches} == expected_triples


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("headerless.tsv", "甲\t总部\t乙\n丙\t总部\t007\n"),
        ("headerless.csv", "甲,总部,乙\r\n丙,总部,007\r\n".encode("utf-16")),
        ("source_column.csv", "head,relation,tail,source\n甲,总部,乙,百科\n丙,总部,007,百科\n"),
        ("chinese_header.csv", "导出\n尾实体,关系,头实体\n乙,总部,甲\n007,总部,丙\n"),
        (
            "rows.jsonl",
            [{"subject": "甲", "predicate": "总部", "object": "乙"}, {"head": "丙", "relation": "总部", "tail": "007"}],
        ),
    ],
)
def test_triples_are_read_with_or_without_a_header(harness, file_name, content):
    claims = read_claims([harness.write_file(file_name, content)])
    triples = [(claim.head, claim.relation, claim.tail) for claim in claims]
    assert triples == [("甲", "总部", "乙"), ("丙", "总部", "007")]


NEIGHBOURS_BY_NODE = {"李娜(网球)": {"法网"}}


@pytest.fixture
def linker():
    builder = LexiconBuilder(
        file_names=["李娜(网球)", "李娜(歌手)", "法网"],
        mention_counts={("苹果", "organization"): 2, ("苹果", "food"): 1}
        | {(name, None): 1 for name in ("李娜", "a", "b")},
        aliases=[("李娜(网球)", "李娜"), ("李娜(歌手)", "李娜"), ("a", "b"), ("b", "a")],
    )
    return EntityLinker(builder.iter_entries())


def test_ambiguous_alias_is_linked_by_its_neighbour_in_the_item(linker):
    node_by_name = linker.link_names([("李娜", "person"), ("法網", None)], NEIGHBOURS_BY_NODE)
    assert node_by_name == {"李娜": "李娜(网球)", "法網": "法网"}


def test_ambiguous_alias_without_a_neighbour_is_not_linked(linker):
    assert linker.link_names([("李娜", "person")], NEIGHBOURS_BY_NODE) == {}


def test_name_is_not_linked_to_a_node_of_another_type(linker):
    assert linker.link_names([("苹果", "food")], NEIGHBOURS_BY_NODE) == {}


@pytest.mark.parametrize("name", ["a", "b"])
def test_alias_cycle_resolves_to_one_node(linker, name):
    assert linker.resolve_nodes(name) == ["a"]
