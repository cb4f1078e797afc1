"""Tests training, prediction and model versions through the CLI and the `training` module."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from labelled import CATEGORY_ROWS, ENTITY_ROWS, HELD_OUT_CATEGORY_ROWS, TAG_ROWS
from support import parse_json_lines, run_cli
from understanding.errors import UserError
from understanding.learning import lifecycle, promotion, training
from understanding.store.workspace import Workspace


@pytest.fixture(scope="module")
def category_model(tmp_path_factory):
    """The directory of a category model from `understanding train`. Tests must not change it."""
    directory = tmp_path_factory.mktemp("category")
    data_path = directory / "labels.jsonl"
    data_path.write_text("\n".join(map(json.dumps, CATEGORY_ROWS)), encoding="utf-8")
    model_path = directory / "model"
    run_cli("train", "category", "--data", data_path, "--out", model_path, "--model", "head", home=directory / "home")
    return model_path


def test_evaluate_prints_metrics_as_json(harness, category_model):
    data_path = harness.write_file("held_out.jsonl", HELD_OUT_CATEGORY_ROWS)
    metrics = json.loads(run_cli("evaluate", category_model, data_path, "--json").stdout)
    assert metrics["accuracy"] == 1
    assert metrics["rows"] == len(HELD_OUT_CATEGORY_ROWS)


def test_predict_reports_an_invalid_row_and_predicts_the_others(harness, category_model):
    data_path = harness.write_file("new.csv", "id,标题\n1,羽毛球公开赛\n2,\n3,饺子怎么包\n")
    sports, invalid, food = parse_json_lines(run_cli("predict", category_model, data_path, expected_status=3).stdout)
    assert sports["label"] == ["甲", "球"]
    assert "line 3" in invalid["error"]
    assert food["label"] == ["甲", "吃"]


def test_added_model_keeps_its_version_and_queues_no_work(harness, category_model):
    harness.ingest_content([{"id": "1", "title": "央行宣布降息"}])
    harness.process_pending()
    assert run_cli("models", "add", category_model).stdout == "category@2\n"
    assert run_cli("models", "add", category_model).stdout == "category@2\n"
    assert harness.process_pending() == {}


def test_promotion_backfills_and_rollback_restores_the_category(harness, category_model, tmp_path):
    harness.ingest_content([{"id": "1", "title": "央行宣布降息"}])
    harness.process_pending()
    starter_category = harness.store.get("1").category
    model_copy = shutil.copytree(category_model, tmp_path / "model")
    promotion.add_models(Workspace(), model_copy)
    shutil.rmtree(model_copy)

    run_cli("models", "promote", "category@2")
    expected_stages = ["category", "interest_tags", "mapped_tags", "timeliness", "regions"]
    assert harness.process_pending() == dict.fromkeys(expected_stages, 1)
    category = harness.store.get("1").category
    assert category.path == ["乙", "钱"]
    assert category.source == "category@2"
    versions = parse_json_lines(run_cli("models", "list", "--json").stdout)
    is_active = {version["name"]: version["active"] for version in versions if version["task"] == "category"}
    assert is_active == {"category@1": False, "category@2": True}

    run_cli("models", "rollback", "category")
    harness.process_pending()
    assert harness.store.get("1").category == starter_category


def test_models_list_includes_a_task_with_no_starter_and_creates_no_store(home):
    versions = parse_json_lines(run_cli("models", "list", "--json").stdout)
    assert {"task": "faces", "version": 1, "folder": "", "active": True, "pinned": False, "name": "faces@1"} in versions
    assert list(home.iterdir()) == []


def test_fine_tuned_classifier_keeps_its_encoder_and_its_label_format(harness, tmp_path, tiny_encoder):
    training_rows = [row | {"label": row["label"][1]} for row in CATEGORY_ROWS]
    dev_rows = [row | {"label": row["label"][1]} for row in HELD_OUT_CATEGORY_ROWS]
    data_path = harness.write_file("labels.jsonl", training_rows)
    dev_path = harness.write_file("dev.jsonl", dev_rows)
    model_path = tmp_path / "model"
    metrics = training.train(
        "category", data_path, model_path, dev=dev_path, method="bert", encoder=str(tiny_encoder), epochs=60
    )
    assert metrics["accuracy"] > 0.65  # the encoder starts from random weights, and guessing scores 1/3
    assert {row["label"] for row in training.predict(model_path, dev_path)} == {"球", "吃", "钱"}
    [version] = promotion.add_models(Workspace(), model_path)
    shutil.rmtree(model_path)
    assert training.evaluate(version.directory.path, dev_path) == metrics


def test_card_has_the_data_the_metrics_and_a_plot_with_escaped_labels(harness, tmp_path):
    labels = {"球": "<script>&", "吃": "吃", "钱": "钱"}
    data_path = harness.write_file("labels.jsonl", [row | {"label": labels[row["label"][1]]} for row in CATEGORY_ROWS])
    dev_rows = [row | {"label": labels[row["label"][1]]} for row in HELD_OUT_CATEGORY_ROWS]
    model_path = tmp_path / "model"
    training.train("category", data_path, model_path, dev=harness.write_file("dev.jsonl", dev_rows), method="fasttext")
    card = (model_path / "README.md").read_text(encoding="utf-8")
    assert "48 rows of labels.jsonl" in card
    assert "| accuracy | 1.0 |" in card
    plot_texts = [element.text for element in ElementTree.parse(model_path / "confusion.svg").findall("{*}text")]
    assert plot_texts.count("<script>&") == 2
    assert plot_texts.count("4") == 3


def test_previous_model_survives_a_failed_run_and_is_replaced_by_a_successful_run(harness, tmp_path, monkeypatch):
    def fail_to_write(*arguments):
        raise OSError("No space left on device")

    data_path = harness.write_file("labels.jsonl", CATEGORY_ROWS)
    model_path = tmp_path / "model"
    training.train("category", data_path, model_path, method="fasttext")
    (model_path / "notes.txt").write_text("the user's file")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(lifecycle, "write_model_card", fail_to_write)
        training.train("category", data_path, model_path, method="head")
    assert json.loads((model_path / "config.json").read_bytes())["method"] == "fasttext"
    assert training.evaluate(model_path, harness.write_file("dev.jsonl", HELD_OUT_CATEGORY_ROWS))["accuracy"] == 1

    training.train("category", data_path, model_path, method="head")
    file_names = {path.name for path in model_path.glob("[!.]*")}
    assert file_names == {
        "README.md",
        "config.json",
        "notes.txt",
        "training.json",
        "training_rows.bin",
        "weights.safetensors",
    }


@pytest.mark.slow
def test_student_heads_share_one_encoder_and_are_promoted_together(harness, tmp_path, tiny_encoder):
    teachers = {
        "category": (CATEGORY_ROWS, "fasttext"),
        "entities": (ENTITY_ROWS, "lexicon"),
        "tags": (TAG_ROWS, "crf"),
    }
    arguments = []
    for task, (rows, method) in teachers.items():
        data_path = harness.write_file(f"{task}.jsonl", rows)
        training.train(task, data_path, tmp_path / task, method=method)
        arguments += ["--teacher", tmp_path / task, "--data", data_path]
    run_cli("distil", *arguments, "--out", tmp_path / "student", "--encoder", tiny_encoder, "--epochs", 60)
    assert run_cli("models", "add", tmp_path / "student", "--promote").stdout == "category@2\nentities@2\ntags@2\n"
    active_versions = harness.create_plan().setup.models
    assert len({active_versions[task].directory.encoder for task in teachers}) == 1

    harness.ingest_content([{"id": "1", "title": "今天关于股票行情的消息"}, {"id": "2", "body": "今天CZ31延误了吗"}])
    harness.process_pending()
    assert harness.store.get("1").category.path == ["乙", "钱"]
    assert [(entity.text, entity.type) for entity in harness.store.get("2").entities] == [("CZ31", "航班")]


def test_frequent_entities_are_proposed_until_the_lexicon_has_them(harness):
    title = "刘德华第{}次在上海举办演唱会，门票由蓝鲸票务代售"
    harness.ingest_content([{"id": str(number), "title": title.format(number)} for number in range(1, 4)])
    harness.process_pending()
    proposals = [line.rsplit(",", 1)[0] for line in run_cli("propose").stdout.splitlines()]
    assert '"刘德华","person","3"' in proposals
    assert '"上海","place","3"' in proposals

    lexicon_path = harness.write_file("names.csv", "名称,类型\n刘德华,歌手\n上海,none\n蓝鲸票务,平台\n".encode("gbk"))
    harness.write_settings(f"entity_lexicon = '{lexicon_path}'")
    assert "category" not in harness.process_pending()
    entities = [(entity.text, entity.type) for entity in harness.store.get("1").entities]
    assert entities == [("刘德华", "歌手"), ("蓝鲸票务", "平台")]
    assert run_cli("propose").stdout.splitlines()[1:] == []


@pytest.mark.parametrize(
    ("task", "rows", "expected_error"),
    [
        pytest.param("category", CATEGORY_ROWS[:16], "every row has the class 甲/球", id="one class"),
        pytest.param("category", CATEGORY_ROWS[::10], "5 rows, and training needs at least 10", id="too few rows"),
        pytest.param("category", [*CATEGORY_ROWS, {"title": "一"}], "line 49: it has no `label`", id="no label"),
        pytest.param(
            "entities",
            [*ENTITY_ROWS, {"text": "一", "entities": [{"start": 0, "end": 2, "type": "x"}]}],
            "line 25: the offsets 0 to 2",
            id="invalid offsets",
        ),
        pytest.param(
            "tags", [row | {"tags": ["不在文中"]} for row in CATEGORY_ROWS], "occurs in their text", id="absent tags"
        ),
        pytest.param("sentiment", CATEGORY_ROWS, "line 1: its label must be one name", id="two levels"),
        pytest.param(
            "tag-mapping",
            [row | {"tags": [row["title"]]} for row in CATEGORY_ROWS],
            "no vocabulary to map onto",
            id="no frequent tags",
        ),
        pytest.param("mood", CATEGORY_ROWS, "no task 'mood'; the tasks are .*category", id="unknown task"),
    ],
)
def test_unusable_training_file_is_rejected_before_any_output(harness, tmp_path, task, rows, expected_error):
    with pytest.raises(UserError, match=expected_error):
        training.train(task, harness.write_file("labels.jsonl", rows), tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("task", "options", "expected_error"),
    [
        ("category", {"target": "label"}, "category does not accept --target"),
        ("links", {"items": ["items.csv"]}, "links does not accept --items"),
        ("clicks", {"graph": ["facts.tsv"], "method": "deepfm"}, "deepfm does not accept --graph; .*kgcn"),
        ("category", {"method": "svm"}, "no category model 'svm'; the choices are .*fasttext"),
    ],
)
def test_unsupported_option_is_rejected(harness, tmp_path, task, options, expected_error):
    with pytest.raises(UserError, match=expected_error):
        training.train(task, harness.write_file("labels.jsonl", CATEGORY_ROWS), tmp_path / "model", **options)


def test_unknown_task_cannot_be_promoted_or_rolled_back():
    with pytest.raises(UserError, match="no task 'mood'"):
        promotion.promote_versions(Workspace(), {"mood": 1})
    with pytest.raises(UserError, match="no task 'mood'"):
        promotion.roll_back_tasks(Workspace(), "mood")


def test_training_does_not_overwrite_an_unrelated_directory(harness):
    readme_path = harness.write_file("README.md", "the user's file")
    with pytest.raises(UserError, match="is not empty and is not a training directory"):
        training.train("category", harness.write_file("labels.jsonl", CATEGORY_ROWS), harness.feed_directory)
    assert readme_path.read_text() == "the user's file"
