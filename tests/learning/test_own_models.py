"""Follows a team's category model from staging to production. The titles are model-written and model-labelled."""

import hashlib
import json
import random
from datetime import UTC, datetime
from itertools import product

import pytest

from content_models.training.options import TrainingOptions
from support import WorkspaceHarness, parse_json_lines, run_cli
from understanding.errors import UserError
from understanding.learning import promotion, training
from understanding.learning.file_run import FileRun
from understanding.learning.retraining import corrections
from understanding.learning.tasks.category import CategoryTask
from understanding.services.drift import CORRECTED_FIELDS, compute_drift
from understanding.store.workspace import Workspace
from understanding.web.app_state import AppState
from understanding.web.drift import collect_drift_metrics
from understanding.web.metrics import get_metrics
from understanding.web.rendering import compile_fragment

CITIES = "北京 上海 广州 深圳 成都 杭州 武汉 南京 西安 重庆 天津 苏州 长沙 青岛 厦门 郑州".split()
PHONE_TEMPLATE = "{}门店首发新款手机，摄像头和屏幕升级"
INTERNET_TEMPLATE = "{}互联网公司上线电商网站"
SPORTS_TEMPLATE = "{}队在足球联赛中夺冠"
LOTTERY_TEMPLATE = "{}彩民竞猜足球比分"
# The team files lotteries under finance, which the starter cannot know.
TEMPLATES_BY_LABEL = {
    "体育": [SPORTS_TEMPLATE, "{}网球公开赛今天开打"],
    "财经": ["{}多家银行下调存款利率", LOTTERY_TEMPLATE],
    "科技": [PHONE_TEMPLATE, INTERNET_TEMPLATE],
    "美食": ["{}最好吃的十家火锅店", "{}家常红烧肉的做法"],
}
TAXONOMY = "id,path,replaces\n1,体育,\n2,财经,\n3,科技,\n4,美食,\n"
RENAMED_TAXONOMY = TAXONOMY.replace("体育", "运动")
SPLIT_TAXONOMY = RENAMED_TAXONOMY.replace("3,科技,", "5,数码,\n6,互联网,")


def build_rows(cities):
    return [
        {"id": template.format(city), "title": template.format(city), "label": label}
        for label, templates in TEMPLATES_BY_LABEL.items()
        for template, city in product(templates, cities)
    ]


TRAINING_ROWS = build_rows(CITIES[:10])
DEV_ROWS = build_rows(CITIES[10:])


def write_taxonomy(harness, taxonomy):
    (harness.home / "classes.csv").write_text(taxonomy)
    harness.write_settings("taxonomy = 'classes.csv'")


def get_paths(harness, template):
    profiles = harness.store.get_many(template.format(city) for city in CITIES[10:])
    return {"/".join(profile.category.path) for profile in profiles}


def ingest_titles(harness, titles, **options):
    harness.ingest_content([{"id": title, "title": title} for title in titles], **options)
    harness.process_pending()


@pytest.fixture(scope="module")
def staging(tmp_path_factory):
    """A staging workspace with the finished process of `train`, its files, and its model in `model_directory`."""
    directory = tmp_path_factory.mktemp("staging")
    harness = WorkspaceHarness(directory, directory / "feeds")
    write_taxonomy(harness, TAXONOMY)
    harness.data_path = harness.write_file("labels.jsonl", TRAINING_ROWS)
    harness.dev_path = harness.write_file("dev.jsonl", DEV_ROWS)
    harness.model_directory = directory / "model"
    file_options = ["--data", harness.data_path, "--dev", harness.dev_path, "--out", harness.model_directory]
    harness.process = run_cli("train", "category", "--model", "fasttext", *file_options, home=directory)
    return harness


def test_model_goes_from_staging_to_production_and_outlives_taxonomy_changes(staging, harness):
    assert "category@1 (active)" in staging.process.stdout
    assert "the most frequent class (baseline)" in staging.process.stdout
    assert f"models add {staging.model_directory} --promote" in staging.process.stderr

    write_taxonomy(harness, RENAMED_TAXONOMY)
    assert run_cli("models", "add", staging.model_directory, "--promote").stdout == "category@2\n"
    ingest_titles(harness, [row["title"] for row in DEV_ROWS])
    assert get_paths(harness, SPORTS_TEMPLATE) == {"运动"}
    assert get_paths(harness, LOTTERY_TEMPLATE) == {"财经"}
    prediction = parse_json_lines(run_cli("predict", "category@2", staging.dev_path).stdout)[0]
    assert prediction["label"] == "运动"
    assert prediction["class_id"] == "1"
    renamed_path = harness.write_file("renamed.jsonl", staging.dev_path.read_text().replace("体育", "运动"))
    assert training.evaluate("category@2", renamed_path)["accuracy"] == 1
    assert training.evaluate("category@2", staging.dev_path)["accuracy"] == 1

    source = harness.store.get(DEV_ROWS[0]["id"]).category.source
    record = json.loads(run_cli("models", "show", source, "--json").stdout)
    data_digest = hashlib.sha256(staging.data_path.read_bytes()).hexdigest()
    assert record["data_digests"]["labels.jsonl"] == data_digest
    assert record["parameters"] == {"method": "fasttext", "seed": 0}
    assert (datetime.now(UTC) - datetime.fromisoformat(record["trained_at"])).total_seconds() < 3600
    assert f"| Release | {record['release']} |" in run_cli("models", "show", source).stdout

    write_taxonomy(harness, SPLIT_TAXONOMY)
    harness.process_pending()
    assert get_paths(harness, PHONE_TEMPLATE) == {"数码"}
    assert get_paths(harness, INTERNET_TEMPLATE) == {"互联网"}
    assert get_paths(harness, LOTTERY_TEMPLATE) == {"财经"}
    report = compute_drift(Workspace())
    assert report.removed_labels == ["科技"]
    assert report.untrained_labels == ["数码", "互联网"]

    assert "To undo this: understanding models promote category@2" in run_cli("models", "rollback", "category").stderr
    run_cli("models", "promote", "category@2")
    assert harness.create_plan().setup.models["category"].version == 2


def test_corrections_teach_a_class_that_the_model_lacks(staging, harness):
    write_taxonomy(harness, TAXONOMY + "7,专栏,\n")
    promotion.add_models(Workspace(), staging.model_directory, promote=True)
    promotion.unpin_tasks(Workspace(), "category")
    titles = [f"{city}市民注意，{day}有大雨" for day, city in product(["今天", "明天", "周末"], CITIES)]
    ingest_titles(harness, titles)
    assert {profile.category.id for profile in harness.store.get_many(titles[40:])} != {"7"}
    for title in titles[:40]:
        harness.store.correct(title, by="editor", category="专栏")

    [result, *_] = corrections.train_candidates(Workspace())
    assert corrections.promote_candidate(Workspace(), result) == "category@3 is active"
    harness.process_pending()
    assert {profile.category.id for profile in harness.store.get_many(titles[40:])} == {"7"}


def test_merged_classes_add_their_probabilities(staging, harness):
    write_taxonomy(harness, "id,path,replaces\n1,生活,4\n2,财经,\n3,科技,\n")
    report = training.compare(staging.model_directory, staging.dev_path)
    assert report.metrics["accuracy"] == 1
    assert [(scores.label, scores.support) for scores in report.classes] == [("生活", 24), ("科技", 12), ("财经", 12)]


def test_evaluate_gives_the_classes_and_confusions_of_a_version(staging):
    report = json.loads(run_cli("evaluate", "category@1", staging.dev_path, "--json", home=staging.home).stdout)
    assert report["confusions"][0] == {"expected": "财经", "predicted": "体育", "count": 6}
    assert {scores["label"]: scores["recall"] for scores in report["classes"]}["财经"] == 0.5
    assert report["comparison"]["baseline"]["metrics"]["accuracy"] == 0.25
    assert not report["comparison"]["is_recommended"]


def test_worse_model_from_a_small_file_is_not_recommended(harness, tmp_path):
    write_taxonomy(harness, TAXONOMY)
    rows = build_rows(CITIES)
    labels = random.Random(0).sample([row["label"] for row in rows], len(rows))
    data_path = harness.write_file(
        "labels.jsonl", [row | {"label": label} for row, label in zip(rows, labels, strict=True)]
    )
    process = run_cli("train", "category", "--model", "fasttext", "--data", data_path, "--out", tmp_path / "model")
    assert "Promotion is not recommended" in process.stderr
    assert "on 25 rows" in process.stderr
    assert "--promote" not in process.stderr
    assert "128 rows of labels.jsonl" in (tmp_path / "model" / "README.md").read_text()


def test_rows_that_a_model_was_trained_on_are_left_out_of_the_comparison(staging, harness):
    write_taxonomy(harness, TAXONOMY)
    promotion.add_models(Workspace(), staging.model_directory, promote=True)
    report = training.compare("category@1", harness.write_file("all.jsonl", TRAINING_ROWS + DEV_ROWS))
    assert report.metrics["rows"] == len(TRAINING_ROWS + DEV_ROWS)
    assert report.comparison.active.metrics["rows"] == len(DEV_ROWS)
    assert "was trained on 80 of the 80 rows" in training.compare("category@1", staging.data_path).comparison.reason


def test_labels_outside_the_taxonomy_are_reported_before_training(harness, tmp_path):
    write_taxonomy(harness, SPLIT_TAXONOMY)
    with pytest.raises(UserError, match=r"classes.csv lacks the labels 体育 \(rows: 20\), 科技 \(rows: 20\)"):
        training.train("category", harness.write_file("labels.jsonl", TRAINING_ROWS), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_interrupted_training_is_not_resumed_after_a_taxonomy_change(harness):
    data_path = harness.write_file("labels.jsonl", TRAINING_ROWS)

    def compute_input_key(taxonomy):
        write_taxonomy(harness, taxonomy)
        return FileRun(CategoryTask(), data_path, None, TrainingOptions("fasttext")).input_key

    assert compute_input_key(TAXONOMY) == compute_input_key(TAXONOMY)
    assert compute_input_key(TAXONOMY) != compute_input_key("id,path,aliases\n1,生活,体育|美食\n2,财经,\n3,科技,\n")


def test_metrics_report_the_backlog_while_the_taxonomy_is_invalid(staging, harness):
    write_taxonomy(harness, TAXONOMY)
    promotion.add_models(Workspace(), staging.model_directory, promote=True)
    write_taxonomy(harness, TAXONOMY + "1,专栏,\n")
    metrics_text = get_metrics(AppState()).body.decode()
    assert "understanding_backlog_age_seconds" in metrics_text
    assert "understanding_class_drift" not in metrics_text


@pytest.mark.parametrize("task", ["tag-mapping", "video-tags"])
def test_tags_outside_a_closed_vocabulary_are_reported_before_training(harness, tmp_path, task):
    (harness.home / "tags.csv").write_text("name\n体育\n财经\n美食\n")
    harness.write_settings("vocabulary = 'tags.csv'\nclosed_tags = true")
    rows = [row | {"tags": [row["label"]], "path": "labels.jsonl"} for row in TRAINING_ROWS]
    with pytest.raises(UserError, match=r"tags.csv lacks the tags 科技\."):
        training.train(task, harness.write_file("labels.jsonl", rows), tmp_path / "model")


def test_video_tag_head_needs_rows_with_different_tags(harness, tmp_path):
    data_path = harness.write_file("labels.jsonl", [{"path": "labels.jsonl", "tags": ["猫"]}])
    with pytest.raises(UserError, match="every row has the same tags, so --model head would"):
        training.train("video-tags", data_path, tmp_path / "model")


def test_released_model_follows_a_rename_and_its_rollback_can_be_undone(staging, harness, tmp_path):
    """A released model has no class ids, so the store records them at its promotion."""
    training.train("category", staging.data_path, tmp_path / "model", method="fasttext")
    write_taxonomy(harness, TAXONOMY)
    promotion.add_models(Workspace(), tmp_path / "model", promote=True)
    write_taxonomy(harness, SPLIT_TAXONOMY)
    assert next(training.predict(tmp_path / "model", staging.dev_path))["label"] == "运动"
    promotion.roll_back_tasks(Workspace(), "category")
    promotion.promote_versions(Workspace(), {"category": 2})
    assert harness.create_plan().setup.models["category"].version == 2


@pytest.mark.both_databases
def test_drift_is_reported_for_the_source_that_changed(staging, harness):
    write_taxonomy(harness, TAXONOMY)
    promotion.add_models(Workspace(), staging.model_directory, promote=True)
    ingest_titles(harness, [row["title"] for row in DEV_ROWS], source="steady")
    sports_titles = [SPORTS_TEMPLATE.format(city + team) for city, team in product(CITIES, ["青年", "女足"])]
    ingest_titles(harness, sports_titles, source="shifted")
    for title in sports_titles[:8]:
        harness.store.correct(f"shifted:{title}", by="editor", category="体育")

    report = compute_drift(Workspace())
    template = compile_fragment('{% include "drift.html" %}')
    html = template.render(drift=report, corrected_fields=CORRECTED_FIELDS, format_time=str)
    assert '<td class="figure bad">75%</td>' in html
    assert "体育 25% → 100%" in html
    values = {
        (sample.name.removeprefix("understanding_"), *sample.labels.values()): sample.value
        for gauge in collect_drift_metrics(report)
        for sample in gauge.samples
    }
    assert values["class_drift", "steady"] == 0
    assert values["class_drift", "shifted"] == 0.75
    assert values["drift_alert", "steady", "classes"] == 0
    assert values["drift_alert", "shifted", "classes"] == 1
    assert values["class_share", "shifted", "training", "体育"] == 0.25
    assert values["corrected_share", "shifted", "recent", "category"] == 0.25
    training_confidence = values["category_confidence", "steady", "training"]
    assert values["category_confidence", "steady", "recent"] == pytest.approx(training_confidence, abs=0.01)
