"""Tests retraining from corrections and generated labels. The texts are model-written and model-labelled."""

import random
from itertools import chain, product
from unittest import mock

import pytest

from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory
from content_models.model_names import SENTENCE_ENCODER, SHARED_ENCODER
from content_models.text.category.logit_adapter import RELEASED_STARTER_DIGEST, STARTER_DIGEST_KEY, get_base_model
from mock_language_model import MockLanguageModel
from support import parse_json_lines, run_cli
from understanding.learning import promotion
from understanding.learning.retraining import category_adapter, corrections
from understanding.learning.retraining.labels import is_held_out
from understanding.pipeline.stage import Job
from understanding.pipeline.task import create_item
from understanding.services import model_overview
from understanding.store.models import get_starter_model
from understanding.store.workspace import Workspace
from understanding.taxonomy.label_schema import LabelSchema

pytestmark = pytest.mark.usefixtures("reuse_network_outputs")

CITIES = "北京 上海 广州 深圳 成都 杭州 武汉 南京 西安 重庆 天津 苏州".split()
TEMPLATES_BY_CLASS = {
    "体育": ["{}队在足球联赛中夺冠", "{}网球公开赛今天开打"],
    "财经": ["{}多家银行下调存款利率", "{}经济增速超出预期"],
    "美食": ["{}最好吃的十家火锅店", "{}家常红烧肉的做法"],
}
# The editors classify e-sports as sports (体育). The starter classifies most as games (游戏).
ESPORTS_TEMPLATES = ["{}战队赢得英雄联盟总决赛", "王者荣耀职业联赛落户{}", "{}电竞选手宣布退役", "DOTA2邀请赛在{}开战"]
GAME_TEMPLATES = ["{}玩家分享塞尔达通关攻略", "{}工作室发布单机游戏新作"]


def build_rows(templates):
    titles = [template.format(city) for city, template in product(CITIES, templates)]
    return [{"id": title, "title": title} for title in titles]


ESPORTS_ROWS = build_rows(ESPORTS_TEMPLATES)
CORRECTED_ROWS = ESPORTS_ROWS[:40]
UNCORRECTED_ROWS = ESPORTS_ROWS[40:]


def get_categories(harness, rows):
    return [profile.category for profile in harness.store.get_many(row["id"] for row in rows)]


def get_first_levels(harness, rows):
    return [category.path[0] for category in get_categories(harness, rows)]


def ingest_and_correct_esports(harness):
    harness.ingest_content(build_rows(chain(ESPORTS_TEMPLATES, GAME_TEMPLATES, *TEMPLATES_BY_CLASS.values())))
    harness.process_pending()
    assert get_first_levels(harness, ESPORTS_ROWS).count("游戏") > 30
    for row in CORRECTED_ROWS:
        harness.store.correct(row["id"], by="editor", category="体育")


def test_category_corrections_generalise_and_preserve_other_classes(harness):
    ingest_and_correct_esports(harness)
    exported_rows = parse_json_lines(run_cli("labels", "category").stdout)
    assert {tuple(row["label"]) for row in exported_rows} == {("体育",)}

    output = run_cli("retrain").stdout
    assert "category@2 is better than category@1" in output
    assert "category@2 is active" in output
    assert harness.process_pending()["category"] == 144
    assert get_first_levels(harness, UNCORRECTED_ROWS) == ["体育"] * 8
    for class_name, templates in (TEMPLATES_BY_CLASS | {"游戏": GAME_TEMPLATES}).items():
        assert set(get_first_levels(harness, build_rows(templates))) == {class_name}

    assert "category: no correction is new" in run_cli("retrain").stdout
    assert "no better than category@2" in run_cli("retrain", "--force").stdout


def promote_released_adapter(harness, directory):
    """Activate an adapter for CORRECTED_ROWS in the form that release 49a7e3a stored: on its starter and encoder."""
    plan = harness.create_plan()
    label_schema = LabelSchema(plan.setup)
    label = label_schema.find_class_by_label(["体育"])
    rows = [(Job(create_item(title=row["title"]), ()), label) for row in CORRECTED_ROWS if not is_held_out(row["id"])]
    anchor_jobs = [Job(create_item(title=row["title"]), ()) for row in build_rows(GAME_TEMPLATES)]
    starter = ModelDirectory(STARTERS_DIRECTORY / f"category-{RELEASED_STARTER_DIGEST}")
    with mock.patch.object(category_adapter, "SHARED_ENCODER", SENTENCE_ENCODER):
        adapter = category_adapter.fit_category_adapter(
            starter, None, label_schema, rows, [1.0] * len(rows), anchor_jobs, directory
        )
    del adapter.config[STARTER_DIGEST_KEY]
    adapter.update_config()
    promotion.add_models(plan.workspace, directory)
    promotion.promote_retrained_version(plan.workspace, "category", 2, compared_version=1)


def test_released_adapter_serves_on_its_starter_until_it_is_refitted_on_the_current_one(harness, tmp_path):
    ingest_and_correct_esports(harness)
    promote_released_adapter(harness, tmp_path / "adapter")
    harness.process_pending()
    assert get_base_model(harness.create_plan().setup.models["category"].directory).encoder == SENTENCE_ENCODER
    assert get_first_levels(harness, UNCORRECTED_ROWS) == ["体育"] * 8

    [result, *_] = corrections.train_candidates(Workspace())
    assert corrections.promote_candidate(Workspace(), result) == "category@3 is active"
    refitted_adapter = harness.create_plan().setup.models["category"].directory
    assert refitted_adapter.encoder == SHARED_ENCODER
    assert get_base_model(refitted_adapter).digest == get_starter_model("category").digest
    harness.process_pending()
    assert get_first_levels(harness, UNCORRECTED_ROWS) == ["体育"] * 8


def test_candidate_that_is_worse_on_held_out_corrections_is_not_registered(harness):
    """The held-out corrections confirm the active model, and the training corrections contradict it."""
    rows = build_rows([*TEMPLATES_BY_CLASS["体育"], *TEMPLATES_BY_CLASS["财经"]])
    harness.ingest_content(rows)
    harness.process_pending()
    for row, first_level in zip(rows, get_first_levels(harness, rows), strict=True):
        harness.store.correct(row["id"], by="editor", category=first_level if is_held_out(row["id"]) else "美食")
    [result, *_] = corrections.train_candidates(Workspace())
    assert result.version is None
    assert "accuracy 0.000 against 1.000" in result.summary
    lost_candidate, _ = model_overview.list_task_summaries(Workspace())[0].versions
    assert lost_candidate.state == "lost"
    assert lost_candidate.evaluation.rejection_reason == "no_better_than_active"


def test_candidate_awaiting_approval_is_retrained_if_another_model_becomes_active(harness):
    ingest_and_correct_esports(harness)
    harness.write_settings("approve_retrained = true")
    workspace = Workspace()
    [result, *_] = corrections.train_candidates(workspace)
    assert "it would change 8 of " in result.summary
    assert {item_id for item_id, _ in result.examples} == {row["id"] for row in UNCORRECTED_ROWS}
    promotion.reject_version(workspace, "category", result.version, "li")
    assert model_overview.load_version_details(workspace, "category", result.version).summary.state == "rejected"
    assert result.version == 2
    assert "category" not in harness.process_pending()

    templates_by_label = TEMPLATES_BY_CLASS | {"游戏": [*ESPORTS_TEMPLATES, *GAME_TEMPLATES]}
    labelled_rows = [
        row | {"label": label} for label, templates in templates_by_label.items() for row in build_rows(templates)
    ]
    harness.train_and_promote("category", labelled_rows, method="head")
    assert "category@3 has become active" in corrections.promote_candidate(workspace, result)
    assert "models promote category@4" in run_cli("retrain").stderr

    promotion.promote_versions(workspace, {"category": 4})
    harness.process_pending()
    assert set(get_first_levels(harness, UNCORRECTED_ROWS)) == {"体育"}
    assert {category.source for category in get_categories(harness, UNCORRECTED_ROWS)} == {"category@4"}


def test_noisy_generated_labels_train_a_better_model(harness):
    """The class 丙 has a meaningless name, so only labels can teach that it covers food and e-sports."""
    (harness.home / "classes.csv").write_text("path\n体育\n财经\n丙\n", encoding="utf-8")
    harness.write_settings("taxonomy = 'classes.csv'")
    templates_by_class = {
        "体育": [*TEMPLATES_BY_CLASS["体育"], "{}男篮加时险胜", "{}马拉松鸣枪起跑"],
        "财经": [*TEMPLATES_BY_CLASS["财经"], "{}上市公司股价大涨", "{}发行地方债券"],
        "丙": [*TEMPLATES_BY_CLASS["美食"], *ESPORTS_TEMPLATES],
    }
    classes_by_title = {row["title"]: name for name, texts in templates_by_class.items() for row in build_rows(texts)}
    harness.ingest_content([{"id": title, "title": title} for title in classes_by_title])
    harness.process_pending()

    def get_noisy_answer(document):
        rng = random.Random(document["title"])
        is_random = rng.random() < 0.2
        return {"category": rng.choice(list(templates_by_class)) if is_random else classes_by_title[document["title"]]}

    with MockLanguageModel(get_noisy_answer) as server:
        harness.write_settings(f"taxonomy = 'classes.csv'{server.settings}")
        harness.store.generate_labels("category")
    [result, *_] = corrections.train_candidates(Workspace())
    assert "category@2 is better than category@1" in result.summary
    assert "model-labelled rows" in result.summary
    corrections.promote_candidate(Workspace(), result)
    new_rows = [{"id": template, "title": template.format("长沙")} for template in templates_by_class["丙"]]
    harness.ingest_content(new_rows)
    harness.process_pending()
    assert set(get_first_levels(harness, new_rows)) == {"丙"}


def test_entity_corrections_add_a_new_type(harness):
    part_numbers = ["{}{}-{}".format(*components) for components in product("KXQZ", "RVW", (17, 205, 48, 930, 61, 7))]
    cities_by_part = dict(zip(part_numbers, CITIES * 6, strict=True))
    harness.ingest_content(
        [
            {"id": part_number, "title": f"记者在{city}看到，编号{part_number}的零件已经到货"}
            for part_number, city in cities_by_part.items()
        ]
    )
    harness.process_pending()
    for part_number in part_numbers[:60]:
        harness.store.correct(part_number, by="editor", entities=[{"text": part_number, "type": "part"}])
    assert "entities@2 is active" in run_cli("retrain").stdout
    harness.process_pending()
    for part_number in part_numbers[60:]:
        entities = [(entity.text, entity.type) for entity in harness.store.get(part_number).entities]
        assert entities == [(cities_by_part[part_number], "place"), (part_number, "part")]
