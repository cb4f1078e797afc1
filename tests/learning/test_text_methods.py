"""Trains every text method on a small dataset, and checks its predictions for other rows."""

from itertools import product
from statistics import mean

import pytest

from content_models.model_names import SHARED_ENCODER
from content_models.training import kernel_ridge
from content_models.training.options import TrainingOptions
from labelled import CATEGORY_ROWS, ENTITY_ROWS, HELD_OUT_CATEGORY_ROWS, HELD_OUT_TAG_ROWS, TAG_ROWS
from support import mark_slow
from understanding.learning import promotion, training
from understanding.learning.file_run import FileRun
from understanding.learning.tasks.category import CategoryTask
from understanding.learning.tasks.entities import EntitiesTask
from understanding.learning.tasks.tag_ranking import TagRankingTask
from understanding.learning.tasks.tags import TagsTask
from understanding.store.workspace import Workspace

TAG_MAPPING_ROWS = [
    {"title": template.format(region), "source_tags": [*source_tags, region], "tags": target_tags}
    for region in ("印度", "广东", "湖南", "泰国", "东北")
    for template, source_tags, target_tags in [
        ("{}大叔自制钓鱼装置，一下午钓了一桶", ["捕鱼", "实拍"], ["钓鱼"]),
        ("{}农村小河边下网，收获不少野鱼", ["捕鱼"], ["钓鱼"]),
        ("{}玩家街机打出万倍炮，金币爆屏", ["捕鱼", "街机"], ["游戏"]),
        ("{}主播的手游通关攻略", ["捕鱼"], ["游戏"]),
        ("{}寺庙里信徒祈福", ["印度", "实拍"], ["宗教"]),
        ("{}今天的路况", ["随手拍"], []),
    ]
]


@pytest.fixture
def train_and_predict(harness, tmp_path):
    """A function that trains `tmp_path / "model"`, and returns its predictions for `test_rows`."""

    def train_and_predict(task, method, training_rows, test_rows, *, encoder=None, epochs=None):
        data_path = harness.write_file("labels.jsonl", training_rows)
        encoder_name = str(encoder) if encoder else None
        training.train(task, data_path, tmp_path / "model", method=method, encoder=encoder_name, epochs=epochs)
        return list(training.predict(tmp_path / "model", harness.write_file("test.jsonl", test_rows)))

    return train_and_predict


@pytest.mark.parametrize("method", mark_slow(["stacked", "lstm", "textcnn", "fasttext", "ensemble"], "ensemble"))
def test_classifier_predicts_new_rows_before_and_after_registration(
    train_and_predict, harness, tmp_path, tiny_encoder, method
):
    test_rows = [
        {"title": "聊聊足球比赛"},
        {"title": "看懂贷款政策\n__label__0"},
        {"body": "家常菜谱和火锅食材。" * 40},
    ]
    predictions = train_and_predict("category", method, CATEGORY_ROWS, test_rows, encoder=tiny_encoder, epochs=40)
    assert [row["label"] for row in predictions] == [["甲", "球"], ["乙", "钱"], ["甲", "吃"]]
    [version] = promotion.add_models(Workspace(), tmp_path / "model")
    assert list(training.predict(version.directory.path, harness.feed_directory / "test.jsonl")) == predictions


@pytest.mark.parametrize("method", ["stacked", "head"])
def test_first_level_label_matches_any_of_its_second_levels(train_and_predict, method):
    training_rows = [row | {"label": row["label"][: 1 + index % 2]} for index, row in enumerate(CATEGORY_ROWS)]
    predictions = train_and_predict("category", method, training_rows, HELD_OUT_CATEGORY_ROWS, encoder=SHARED_ENCODER)
    assert [row["label"] for row in predictions] == [row["label"] for row in HELD_OUT_CATEGORY_ROWS]


def test_default_category_method_reads_source_tags(train_and_predict):
    training_rows = [
        {"title": f"第{number}期", "标签": tag, "label": label}
        for number, (tag, label) in product(range(10), [("网球", "甲"), ("火锅", "乙")])
    ]
    test_rows = [{"title": "最新一期", "tags": [tag]} for tag in ("网球", "火锅")]
    predictions = train_and_predict("category", None, training_rows, test_rows, encoder=SHARED_ENCODER)
    assert [row["label"] for row in predictions] == ["甲", "乙"]


def test_default_category_method_reads_class_names(train_and_predict):
    training_rows = [{"title": "今日更新", "label": label} for label in ("体育", "美食", "财经") * 4]
    test_rows = [{"title": title} for title in ("网球决赛", "红烧肉做法", "股票行情")]
    predictions = train_and_predict("category", None, training_rows, test_rows, encoder=SHARED_ENCODER)
    assert [row["label"] for row in predictions] == ["体育", "美食", "财经"]


@pytest.mark.parametrize(
    ("title", "row_limit", "expected_method"),
    [("今天的新闻", 48, "stacked"), ("今天的新闻", 47, "bert"), ("The news of the day", 48, "bert")],
)
def test_default_category_method_depends_on_the_data(harness, monkeypatch, title, row_limit, expected_method):
    monkeypatch.setattr(kernel_ridge, "MAX_ROW_COUNT", row_limit)
    data_path = harness.write_file("labels.jsonl", [row | {"title": title} for row in CATEGORY_ROWS])
    run = FileRun(CategoryTask(), data_path, None, TrainingOptions("stacked"), is_default_method=True)
    assert run.options.method == expected_method


def test_sentiment_model_learns_custom_classes(harness):
    comments_by_label = {
        "催更": ["快更新", "下一集呢", "怎么还不更", "等更新"],
        "问价": ["多少钱", "什么价格", "贵不贵", "怎么卖"],
    }
    training_rows = [
        {"comment": comment + suffix, "label": label}
        for label, comments in comments_by_label.items()
        for comment, suffix in product(comments, "啊呀")
    ]
    harness.train_and_promote("sentiment", training_rows, method="head")
    harness.ingest_content([{"id": "1", "title": "开箱", "comments": ["这个卖多少钱", "价格呢"]}])
    harness.process_pending()
    sentiment = harness.store.get("1").sentiment
    assert sentiment.label == "问价"
    assert sentiment.source == "sentiment@2"


@pytest.mark.parametrize("method", mark_slow(EntitiesTask.methods, "bert"))
def test_entity_model_learns_a_new_type(train_and_predict, tiny_encoder, method):
    nested_entities = [{"start": 0, "end": 2, "type": "公司"}, *ENTITY_ROWS[0]["entities"]]
    training_rows = [*ENTITY_ROWS, ENTITY_ROWS[0] | {"entities": nested_entities}]
    # A lexicon matches only the flight numbers in the training rows.
    flight_number = "ＣＡ１２３４" if method == "lexicon" else "ＭＵ１２３４"
    test_row = {"text": f" 😀今天{flight_number}已经起飞"}
    [prediction] = train_and_predict("entities", method, training_rows, [test_row], encoder=tiny_encoder, epochs=30)
    assert [(entity["start"], entity["end"], entity["type"]) for entity in prediction["entities"]] == [(4, 10, "航班")]


@pytest.mark.parametrize(
    "method", mark_slow(["span", "bert", "head", "deep-wide", "bilstm-crf", "crf"], "span", "bert")
)
def test_supervised_tag_model_ranks_the_labelled_tag_first_in_new_rows(train_and_predict, tiny_encoder, method):
    encoder = None if method in ("span", "head") else tiny_encoder
    predictions = train_and_predict("tags", method, TAG_ROWS, HELD_OUT_TAG_ROWS, encoder=encoder, epochs=30)
    row_pairs = zip(predictions, HELD_OUT_TAG_ROWS, strict=True)
    precision_at_1 = mean(prediction["tags"][:1] == row["tags"] for prediction, row in row_pairs)
    # The starter scores 0. The tiny encoder has random word vectors, so an unseen city can mislead a model on it.
    assert precision_at_1 >= (0.5 if encoder else 1)


@pytest.mark.slow
def test_promoted_default_tag_model_omits_an_entity_that_is_never_a_tag(harness):
    harness.train_and_promote("tags", TAG_ROWS, epochs=30)
    harness.ingest_content([{"id": "1", "title": "林俊杰在南京取消演唱会"}, {"id": "2", "title": "的了"}])
    harness.process_pending()
    tag_names = [tag.name for tag in harness.store.get("1").tags if {"text", "entity"} & {*tag.sources}]
    assert tag_names[0] == "取消"
    assert "林俊杰" not in tag_names
    assert harness.store.get("2").state == "done"


@pytest.mark.parametrize("method", TagsTask.unsupervised_methods)
def test_unsupervised_tag_model_ranks_the_repeated_term_first(train_and_predict, method):
    training_rows = [{"title": row["title"]} for row in CATEGORY_ROWS]
    body = "利率是借款的价格。央行调整了利率，银行跟着下调利率，储户很关心利率。周末天气不错。"
    [prediction] = train_and_predict("tags", method, training_rows, [{"body": body}])
    assert prediction["tags"][0] == "利率"


def test_context2tag_maps_by_title_or_finds_no_match(train_and_predict):
    test_rows = [
        {"title": "印度的自制椰子钓鱼装置，还真的有几把刷子！", "source_tags": ["捕鱼", "实拍", "印度"]},
        {"title": "这款手游的金币攻略", "source_tags": ["捕鱼"]},
        {"title": "上海今天的路况", "source_tags": ["随手拍"]},
    ]
    predictions = train_and_predict("tag-mapping", "context2tag", TAG_MAPPING_ROWS, test_rows)
    assert [[tag["name"] for tag in row["mapped_tags"]] for row in predictions] == [["钓鱼"], ["游戏"], []]


@pytest.mark.parametrize(
    ("method", "expected_mapping"),
    [
        ("edit-distance", {"钓鱼人": "钓鱼"}),
        ("co-occurrence", {"街机": "游戏"}),
        ("embedding", {"religion": "宗教"}),
        ("tag2tag", {"街机": "游戏", "钓鱼人": "钓鱼"}),
    ],
)
def test_tag2tag_method_maps_only_related_tags(train_and_predict, method, expected_mapping):
    test_row = {"title": "视频", "source_tags": [*expected_mapping, "随手拍"]}
    [prediction] = train_and_predict("tag-mapping", method, TAG_MAPPING_ROWS, [test_row])
    assert {tag["external"]: tag["name"] for tag in prediction["mapped_tags"]} == expected_mapping


@pytest.mark.parametrize("method", TagRankingTask.methods)
def test_tag_ranker_prefers_the_reliable_candidate_source(train_and_predict, tiny_encoder, method):
    training_rows = [row | {"source_tags": ["点击关注"], "tags": [row["title"][:3]]} for row in TAG_ROWS]
    test_row = {"title": "林俊杰在南京举办演唱会", "source_tags": ["点击关注"]}
    [prediction] = train_and_predict("tag-ranking", method, training_rows, [test_row], encoder=tiny_encoder)
    assert prediction["tags"][0] == "林俊杰"
    assert "点击关注" not in prediction["tags"]
