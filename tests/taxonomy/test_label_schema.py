"""The team's taxonomy and vocabulary, and its sources' mappings onto them."""

import csv
import io

import pytest

from support import run_cli
from understanding.errors import UserError
from understanding.learning import promotion, training
from understanding.store.workspace import Workspace

TAXONOMY = """id,path,aliases,replaces,tags
1,运动,,,
11,运动/网球,,,温网|大满贯
12,运动/足球,,,世界杯|进球
20,金融,理财,,利率|降息
"""
VOCABULARY = """id,name,name_en,aliases,blocked
t1,温布尔登,Wimbledon,温网,
t2,小威廉姆斯,Serena Williams,小威,
t3,冠军,,夺冠,yes
t4,货币政策,,,
"""
ROWS = [
    {"id": "tennis", "title": "小威赢得温网冠军", "tags": ["夺冠", "溫網", "草地赛季"]},
    {"id": "football", "title": "梅西在世界杯决赛打进两球"},
    {"id": "rates", "title": "央行宣布降息，利率下调", "tags": ["央妈"]},
]


def write_label_schema(harness, settings="", taxonomy=TAXONOMY, vocabulary=VOCABULARY):
    """Write the two files, and settings that name them and also contain `settings`."""
    (harness.home / "classes.csv").write_text(taxonomy)
    (harness.home / "tags.csv").write_text(vocabulary)
    harness.write_settings(f"taxonomy = 'classes.csv'\nvocabulary = 'tags.csv'\n{settings}")


def get_categories(harness):
    """Return the (class id, path) of each item, by item id."""
    return {profile.id: (profile.category.id, "/".join(profile.category.path)) for profile in harness.store.scan()}


def query_ids(harness, **filters):
    return [profile.id for profile in harness.store.query(**filters)]


def build_training_rows(labels):
    """Return five variants of each of ROWS, with the corresponding one of `labels`."""
    return [
        {"title": f"{row['title']}{variant}", "label": label}
        for row, label in zip(ROWS, labels, strict=True)
        for variant in range(5)
    ]


def test_renaming_and_merging_classes_updates_profiles_without_reclassifying(harness):
    write_label_schema(harness)
    harness.ingest_content(ROWS)
    harness.process_pending()
    assert get_categories(harness) == {
        "tennis": ("11", "运动/网球"),
        "football": ("12", "运动/足球"),
        "rates": ("20", "金融"),
    }
    cursor = harness.store.changes().cursor

    merged_taxonomy = "id,path,replaces,tags\n11,体育/球类,12,温网|大满贯|世界杯|进球\n20,钱,,利率|降息\n"
    write_label_schema(harness, taxonomy=merged_taxonomy)
    assert "category" not in harness.process_pending()
    assert get_categories(harness) == {
        "tennis": ("11", "体育/球类"),
        "football": ("11", "体育/球类"),
        "rates": ("20", "钱"),
    }
    assert query_ids(harness, category="11") == ["football", "tennis"]
    with pytest.raises(UserError, match="not a class"):
        query_ids(harness, category="运动")
    assert len(harness.store.changes(cursor).changes) == 3


def test_moving_a_tag_to_another_class_reclassifies_once(harness):
    write_label_schema(harness)
    harness.ingest_content(ROWS)
    harness.process_pending()
    write_label_schema(
        harness, taxonomy=TAXONOMY.replace("温网|大满贯", "大满贯").replace("利率|降息", "利率|降息|温网")
    )
    assert harness.process_pending()["category"] == 3
    assert harness.process_pending() == {}


def test_a_category_map_overrides_the_model_and_reruns_only_its_items(harness):
    write_label_schema(harness)
    source_categories = ["Money > Funds", "赛事", "其他"]
    rows = [row | {"category": category} for row, category in zip(ROWS, source_categories, strict=True)]
    harness.ingest_content(rows, source="p")
    harness.process_pending()
    unmapped_report = run_cli("unmapped", "--categories", "--csv").stdout.lstrip("\ufeff")
    assert [row[:2] for row in csv.reader(io.StringIO(unmapped_report))] == [
        ["from", "to"],
        ["Money > Funds", "运动/网球"],
        ["其他", "金融"],
        ["赛事", "运动/足球"],
    ]

    (harness.home / "map.csv").write_text("from,to\nmoney,理财\n赛事,1\n其他,\n")
    write_label_schema(harness, "[sources.p]\ncategory_map = 'map.csv'")
    assert harness.process_pending()["category"] == 2
    assert get_categories(harness) == {
        "p:tennis": ("20", "金融"),
        "p:football": ("12", "运动/足球"),
        "p:rates": ("20", "金融"),
    }
    assert {profile.id: profile.category.source for profile in harness.store.scan()} == {
        "p:tennis": "mapping",
        "p:football": "mapping",
        "p:rates": "category@1",
    }


def test_tags_take_vocabulary_names_and_a_closed_vocabulary_allows_no_others(harness):
    write_label_schema(harness)
    harness.ingest_content([*ROWS, {"id": "en", "title": "Serena Williams wins at Wimbledon again"}], source="p")
    harness.process_pending()
    tennis_profile = harness.store.get("p:tennis")
    expected_tags = {("t1", "温布尔登"), ("t2", "小威廉姆斯"), (None, "草地赛季")}
    assert expected_tags <= {(tag.id, tag.name) for tag in tennis_profile.tags}
    tag_names = {tag.name for tag in (*tennis_profile.tags, *tennis_profile.mapped_tags)}
    assert tag_names.isdisjoint({"冠军", "夺冠", "温网", "小威"})
    assert [line.split()[0] for line in run_cli("unmapped").stdout.splitlines()] == ["from", "央妈", "草地赛季"]

    write_label_schema(harness, "closed_tags = true\n[sources.p]\ntag_map = {'央妈' = 't4', '草地赛季' = '-'}")
    harness.process_pending()
    assert {profile.id: sorted((tag.id, tag.name) for tag in profile.tags) for profile in harness.store.scan()} == {
        "p:en": [("t1", "Wimbledon"), ("t2", "Serena Williams")],
        "p:football": [],
        "p:rates": [("t4", "货币政策")],
        "p:tennis": [("t1", "温布尔登"), ("t2", "小威廉姆斯")],
    }
    assert query_ids(harness, tag="t1") == ["p:en", "p:tennis"]
    assert len(run_cli("unmapped").stdout.splitlines()) == 1


def test_a_model_with_a_label_outside_the_taxonomy_is_not_promoted(harness, tmp_path):
    data_path = harness.write_file("labels.jsonl", build_training_rows(["网球", "篮球", "20"]))
    training.train("category", data_path, tmp_path / "model", method="fasttext")
    write_label_schema(harness)
    harness.ingest_content(ROWS)
    with pytest.raises(UserError, match=r"not promoted: .*classes.csv lacks its labels 篮球\."):
        promotion.add_models(Workspace(), tmp_path / "model", promote=True)
    assert "category@2" not in run_cli("models", "list").stdout


def test_a_promoted_models_labels_follow_a_class_rename(harness):
    write_label_schema(harness)
    harness.ingest_content(ROWS)
    harness.train_and_promote("category", build_training_rows(["网球", "足球", "20"]), method="head")
    write_label_schema(harness, taxonomy=TAXONOMY.replace("网球", "Tennis"))
    harness.process_pending()
    assert get_categories(harness) == {
        "tennis": ("11", "运动/Tennis"),
        "football": ("12", "运动/足球"),
        "rates": ("20", "金融"),
    }
    assert harness.store.get("tennis").category.source == "category@2"

    promotion.roll_back_tasks(Workspace(harness.home), "category")
    assert harness.create_plan().setup.models["category"].version == 1


@pytest.mark.parametrize(
    ("invalid_schema", "expected_message"),
    [
        ({"taxonomy": TAXONOMY + "12,运动/篮球,,,\n"}, "classes.csv, line 6: the id '12' belongs to 运动/足球"),
        ({"taxonomy": TAXONOMY + "13,运动/足球,,,\n"}, "line 6: 运动/足球 has two ids"),
        ({"vocabulary": VOCABULARY + "t5,溫網,,,\n"}, "tags.csv, line 6: the name '温网' belongs to the tag 温布尔登"),
        ({"settings": "[sources.p]\ncategory_map = {a = '篮球'}"}, "sources.p.category_map: '篮球' is not the id"),
        ({"settings": "[sources.p]\ntag_map = {a = 't3'}"}, "'t3' is blocked"),
    ],
)
def test_an_invalid_schema_is_reported_with_its_location_and_fails_no_item(harness, invalid_schema, expected_message):
    write_label_schema(harness)
    harness.ingest_content(ROWS, source="p")
    write_label_schema(harness, **invalid_schema)
    with pytest.raises(UserError, match=expected_message):
        harness.process_pending()

    write_label_schema(harness)
    harness.process_pending()
    assert {profile.state for profile in harness.store.scan()} == {"done"}
