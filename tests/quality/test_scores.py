"""The quality scores of the starter, word lists, corrections, training and retraining."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from content_models.model_directory import ModelDirectory
from content_models.text.passage import Passage
from content_models.text.quality.features import extract_features
from content_models.text.quality.model import load_heads
from content_models.text.quality.segments import MAX_SEGMENT_TOKENS, Segment, find_segment_starts
from understanding.errors import InvalidSettingsError, UserError
from understanding.learning import training
from understanding.learning.retraining.corrections import promote_candidate, train_candidates
from understanding.profile import QUALITY_LABELS
from understanding.store.models import get_starter_model
from understanding.store.workspace import Workspace

NEWS = (
    "市公交集团今天宣布，从下月起十二条线路将调整走向，新增二十个站点。末班车将延长到晚上十一点半，方便夜间出行的市民。"
)
CURE = "祖传秘方专治高血压，十天见效，终身不用再吃药，无效退款，加微信 gxy2031 免费领取。"
SHOP = "本店羊绒衫全场六折，满三百包邮，数量有限，欢迎选购，订购电话13912345678。"
CITIES = "北京 上海 广州 深圳 杭州 南京 成都 武汉 西安 重庆 天津 苏州 长沙 青岛 厦门".split()
GARDEN_TEXTS = [f"{city}的{plant}开花了，园丁正在修剪枝叶" for city in CITIES for plant in ("月季", "杜鹃")]
TRAFFIC_TEXTS = [f"{city}地铁新线路今天开始试运行" for city in CITIES]


@pytest.fixture
def process_rows(harness):
    """Process rows, and return each item's `quality` by id."""

    def process(rows):
        harness.ingest_content(rows)
        harness.process_pending()
        return {profile.id: profile.quality for profile in harness.store.scan()}

    return process


def test_starter_flags_each_kind_and_spares_ordinary_items(process_rows):
    rows_and_labels = [
        ({"title": "十二条公交线路下月调整", "body": NEWS}, []),
        ({"body": CURE}, ["advertisement", "scam"]),
        ({"body": SHOP}, ["advertisement"]),
        ({"title": "警方提醒：降压秘方是骗局", "body": f"骗子发来消息：“{CURE}”民警提示切勿相信，被骗请报警。"}, []),
        ({"title": "惊呆了！这种东西千万别碰，看完赶紧转给家人", "body": NEWS}, ["clickbait"]),
        ({"body": "你这个蠢猪，没脑子的废物，给我滚去死"}, ["offensive"]),
        ({"body": "河南的黑人留学生和东北女同学一起包饺子过年"}, []),
        ({"body": "顶顶顶 路过 路过 哈哈哈哈哈"}, ["low_information"]),
        ({"title": "🙂🙂🙂"}, ["low_information"]),
    ]
    qualities = process_rows([{"id": str(index), **row} for index, (row, _) in enumerate(rows_and_labels)])
    for index, (row, expected_labels) in enumerate(rows_and_labels):
        # Without a title, an advertisement's first sentence is also judged as a headline.
        ignored_labels = set() if "title" in row else {"clickbait"}
        assert set(qualities[str(index)].flagged_labels) - ignored_labels == set(expected_labels), row


def test_advertisement_at_the_end_of_a_long_body_is_found(process_rows):
    quality = process_rows([{"id": "a", "title": "十二条公交线路下月调整", "body": f"{NEWS}\n" * 15 + SHOP}])["a"]
    assert quality.flagged_labels == ["advertisement"]
    assert quality.evidence[0].text.startswith("本店羊绒衫")
    assert [(detail.value, detail.field) for detail in quality.contact_details] == [("13912345678", "body")]


def test_scores_do_not_depend_on_the_batch(harness):
    rows = [{"body": text} for text in (CURE, NEWS * 5, SHOP)]
    starter_path = get_starter_model("quality").path
    [alone] = training.predict(starter_path, harness.write_file("one.jsonl", rows[2:]))
    assert list(training.predict(starter_path, harness.write_file("all.jsonl", rows)))[2] == alone


def test_listed_word_raises_its_score_and_a_changed_list_is_applied(harness, process_rows):
    harness.write_settings("quality_words = 'words.csv'")
    words_path = harness.home / "words.csv"
    words_path.write_text("word,label,score\n末班車,vulgar,0.7\nbus,scam,\n", "utf-8")
    qualities = process_rows(
        [{"id": "zh", "body": NEWS}, {"id": "en", "title": "Business is good at the ＢＵＳ depot"}]
    )
    assert qualities["zh"].vulgar == 0.7
    assert [match.word for match in qualities["zh"].matched_words] == ["末班車"]
    assert qualities["en"].scam == 1

    words_path.write_text("word,label\nbusi,scam\n", "utf-8")
    harness.process_pending()
    assert harness.store.require("en").quality.flagged_labels == []


def test_invalid_word_list_names_its_line(harness, process_rows):
    harness.write_settings("quality_words = 'words.csv'")
    (harness.home / "words.csv").write_text("word,label\n赌场,gambling\n", "utf-8")
    with pytest.raises(InvalidSettingsError, match=r"words.csv, line 2: `label` must be one of clickbait"):
        process_rows([{"id": "a", "body": NEWS}])


def test_correction_overrides_one_score_until_it_is_undone(harness, process_rows):
    original = process_rows([{"id": "a", "body": CURE}])["a"]
    store = harness.store
    [correction] = store.correct("a", by="editor", quality={"scam": False})
    corrected = store.require("a").quality
    assert corrected.scores == original.scores | {"scam": 0}
    assert corrected.corrected_labels == ["scam"]
    assert store.query(quality_flag="scam") == []
    store.undo(correction.id, by="editor")
    assert store.require("a").quality == original


def test_training_one_score_keeps_the_other_heads_of_the_active_model(harness, process_rows):
    rows = [{"title": text, "label": "vulgar"} for text in GARDEN_TEXTS]
    rows += [{"title": text, "label": "none"} for text in TRAFFIC_TEXTS]
    first_heads = load_heads(ModelDirectory(harness.train_and_promote("quality", rows)))
    rows = [{"title": text, "广告": "是" if text in TRAFFIC_TEXTS else 0} for text in GARDEN_TEXTS + TRAFFIC_TEXTS]
    model_directory = harness.train_and_promote("quality", rows)
    second_heads = load_heads(ModelDirectory(model_directory))
    changed_labels = [
        label
        for label in QUALITY_LABELS
        if not np.array_equal(first_heads[label].ngram_weights, second_heads[label].ngram_weights)
    ]
    assert changed_labels == ["advertisement"]
    assert training.evaluate(model_directory, harness.write_file("dev.jsonl", rows))["advertisement_auc"] == 1

    qualities = process_rows(
        [
            {"id": "garden", "title": "合肥的月季开花了，园丁正在修剪"},
            {"id": "metro", "title": "昆明地铁新线路开始试运行"},
        ]
    )
    assert qualities["garden"].flagged_labels == ["vulgar"]
    assert qualities["metro"].flagged_labels == ["advertisement"]
    assert qualities["metro"].source == "quality@3"


def test_target_names_the_score_of_a_yes_or_no_label(harness):
    rows = [{"title": text, "label": text in TRAFFIC_TEXTS} for text in GARDEN_TEXTS + TRAFFIC_TEXTS]
    model_directory = harness.train_and_promote("quality", rows, target="clickbait")
    assert training.evaluate(model_directory, harness.write_file("dev.jsonl", rows))["clickbait_auc"] == 1


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"scam": "maybe"}, "line 1: `scam` must be yes, no or a number from 0 to 1, not 'maybe'"),
        ({"label": "rude"}, "line 1: `label` must be `none` or among clickbait"),
        ({"scam": 1}, "`scam` has 15 positive and 0 negative rows"),
        ({"kind": 1}, "it has no `label`, and no column named after a score"),
    ],
)
def test_invalid_training_file_is_refused(harness, cells, message):
    with pytest.raises(UserError, match=message):
        harness.train_and_promote("quality", [{"title": text, **cells} for text in TRAFFIC_TEXTS])


def test_corrections_retrain_the_model(harness, process_rows):
    process_rows([{"id": str(index), "title": text} for index, text in enumerate(GARDEN_TEXTS + TRAFFIC_TEXTS)])
    store = harness.store
    for index in range(len(GARDEN_TEXTS)):
        store.correct(str(index), by="editor", quality={"advertisement": True})
    harness.process_pending()
    workspace = Workspace(harness.home)
    [result] = [result for result in train_candidates(workspace) if result.task == "quality"]
    assert promote_candidate(workspace, result) == "quality@2 is active"
    qualities = process_rows([{"id": "new", "title": "昆明的月季开花了，园丁正在修剪枝叶"}])
    assert qualities["new"].flagged_labels == ["advertisement"]
    assert qualities[str(len(GARDEN_TEXTS))].flagged_labels == []


@given(st.text("字。", min_size=1, max_size=400))
def test_segments_cover_the_tokens_within_the_length_limit(text):
    offsets = np.arange(len(text))[:, None] + [0, 1]
    starts = find_segment_starts(Passage(text, np.zeros(len(text)), offsets))
    lengths = np.diff([*starts, len(text)])
    assert starts[0] == 0
    assert 0 < lengths.min() <= lengths.max() <= MAX_SEGMENT_TOKENS


@given(st.lists(st.text(max_size=12), min_size=1, max_size=4))
def test_ngrams_of_a_segment_do_not_depend_on_its_neighbours(texts):
    segments = [Segment(text, 1, np.zeros(1)) for text in texts]
    features = extract_features(segments)
    expected_ids = [extract_features([segment]).bucket_ids.tolist() for segment in segments]
    assert [ids.tolist() for ids in np.split(features.bucket_ids, features.offsets[1:-1])] == expected_ids
