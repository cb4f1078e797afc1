"""Rebuild the category starter: `python recipes/category.py DATA`."""

import random
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from content_models.model_names import SHARED_ENCODER
from content_models.text.category.model import ClassPrototypes
from content_models.text.category.training import CategoryExample, LabelledTaxonomy, train_prototype_classifier
from content_models.text.documents import compute_document_vector
from content_models.text.encoder.model import load_text_encoder
from content_models.training.options import TrainingSchedule
from corpora import Row, create_parser, load_class_examples, load_rows
from encoder_corpus import is_held_out
from model_labelled import load_example_texts
from teachers import split_story
from understanding.taxonomy.classes import Taxonomy, load_taxonomy
from understanding.text.normalise import normalise_text

ENTERTAINMENT_CLASSES = "娱乐 影视 综艺 音乐"
# For each data set, the built-in first-level classes that a label may map to. Rows with other labels are skipped.
CLASSES_BY_LABEL = {
    "thucnews_titles": {
        "science": "科技 数码 科学",
        "politics": "时政 国际 军事",
        "finance": "财经 理财",
        "stocks": "财经 理财",
        "entertainment": ENTERTAINMENT_CLASSES,
        "realty": "房产",
        "society": "社会 法律",
        "education": "教育",
        "sports": "体育",
        "game": "游戏",
    },
    "thucnews_articles": {
        "时政": "时政 国际 军事 社会",
        "财经": "财经 理财",
        "娱乐": ENTERTAINMENT_CLASSES,
        "科技": "科技 数码 科学",
        "时尚": "时尚 美妆",
        **{name: name for name in "体育 房产 家居 游戏 教育".split()},
    },
    "toutiao": {
        "news_entertainment": ENTERTAINMENT_CLASSES,
        "news_world": "国际 时政 军事",
        "news_military": "军事 国际",
        "news_car": "汽车",
        "news_finance": "财经 理财",
        "news_sports": "体育",
        "news_travel": "旅游",
        "news_game": "游戏",
        "news_culture": "文化 历史 读书 艺术 收藏",
        "news_tech": "科技 数码",
        "news_house": "房产",
        "news_edu": "教育",
        "news_agriculture": "三农",
        "news_story": "情感 读书",
        "stock": "理财",
    },
    "nlpcc2017_headlines": {
        "regimen": "养生 健康",
        "food": "美食",
        "tech": "科技 数码",
        "essay": "情感 读书 心理",
        "world": "国际 时政",
        "game": "游戏",
        "fashion": "时尚 美妆",
        "baby": "育儿",
        "finance": "财经 理财",
        "discovery": "科学 动物",
        "travel": "旅游",
        "society": "社会 法律",
        "story": "情感 读书",
        "entertainment": ENTERTAINMENT_CLASSES,
        "military": "军事",
        "car": "汽车",
        "sports": "体育",
        "history": "历史",
    },
    "kuairec_captions": {
        "亲子": "育儿",
        "民生资讯": "社会 天气",
        "健康": "健康 养生",
        "时尚": "时尚 购物 婚嫁",
        "颜值": "生活",
        "自拍": "生活",
        "生活": "生活",
        "运动": "体育 户外",
        "二次元": "动漫",
        "艺术": "艺术 手工",
        "喜剧": "搞笑",
        "科学与法律": "科学 法律",
        "宠物": "宠物 动物",
        "影视综": "影视 综艺",
        "明星娱乐": "娱乐",
        "房产家居": "房产 家居",
        "人文": "历史 文化 宗教",
        "时政资讯": "时政 国际",
        "高新数码": "数码 科技",
        **{name: name for name in "美食 舞蹈 读书 情感 健身 游戏 摄影 美妆 音乐 旅游".split()},
        **{name: name for name in "三农 汽车 军事 星座命理 教育 财经".split()},
    },
    "kpcrowd": {
        "sports": "体育",
        "politics_us": "时政",
        "politics_world": "国际 时政",
        "science": "科学 环境 动物",
        "health": "健康 养生",
        "fashion": "时尚 美妆 娱乐",
        "business": "财经 理财",
        "crime": "社会 法律",
        "art_and_culture": f"{ENTERTAINMENT_CLASSES} 艺术 文化 读书",
        "tech": "科技 数码 游戏",
    },
}
BARE_NAME_DATASETS = ("nlpcc2017_headlines", "kuairec_captions", "thucnews_articles", "csl", "kpcrowd")
"""The data sets whose own class names calibrate the scores for a team's taxonomy."""
ROWS_PER_DATASET = 1800
CALIBRATION_ROWS_PER_DATASET = 150
CHINESE_LEAD_LENGTH = 200
ENGLISH_LEAD_SENTENCE_COUNT = 5
MIN_TEXT_LENGTH = 4
SCHEDULE = TrainingSchedule(epochs=4, batch_size=128, learning_rate=3e-3, mixed_precision=False)


class LabelledText(NamedTuple):
    """A text with the indices of the first-level classes that its label allows, and of its leaf if that is known."""

    text: str
    classes: frozenset[int]
    leaf: int | None = None


def encode_examples(texts: Iterable[LabelledText]) -> list[CategoryExample]:
    """Encode `texts`, except those that are too short after normalisation."""
    normalised_texts = [labelled._replace(text=normalise_text(labelled.text).text) for labelled in texts]
    long_texts = [labelled for labelled in normalised_texts if len(labelled.text) >= MIN_TEXT_LENGTH]
    passages = load_text_encoder(SHARED_ENCODER).encode_without_states([labelled.text for labelled in long_texts])
    return [
        CategoryExample([(passage, 1.0)], classes, leaf)
        for passage, (_, classes, leaf) in zip(passages, long_texts, strict=True)
    ]


def load_model_labelled_texts(taxonomy: Taxonomy) -> Iterator[LabelledText]:
    """Yield the model-labelled texts, which cover every class, also those that no public data set has."""
    leaf_indices = {leaf_class.path: index for index, leaf_class in enumerate(taxonomy.classes)}
    for class_path, text, _, _ in load_example_texts():
        yield LabelledText(text, frozenset({taxonomy.first_levels.index(class_path[0])}), leaf_indices[class_path])
    for class_name, texts in load_class_examples("category_examples.toml").items():
        for text in texts:
            yield LabelledText(text, frozenset({taxonomy.first_levels.index(class_name)}))


def get_lead(row: Row) -> str:
    """Return the title of `row` and the start of its body."""
    if row["title"].isascii() and row["title"] and row.get("body"):
        return " ".join(split_story(row)[:ENGLISH_LEAD_SENTENCE_COUNT])
    return f"{row['title']} {row.get('body', '')[:CHINESE_LEAD_LENGTH]}"


def get_first_label(row: Row) -> str:
    """Return the first level of the label of `row`."""
    return row["label"] if isinstance(row["label"], str) else row["label"][0]


def split_rows(data_directory: Path, dataset: str) -> tuple[list[Row], list[Row]]:
    """Return a sample of `dataset` to train on, and a sample of the rows that the encoder was not trained on."""
    rows = load_rows(data_directory, dataset)
    random.Random(1).shuffle(rows)
    train_rows = [row for row in rows if not is_held_out(row["title"] or row["body"])]
    calibration_rows = [row for row in rows if is_held_out(row["title"] or row["body"])]
    return train_rows[:ROWS_PER_DATASET], calibration_rows[:CALIBRATION_ROWS_PER_DATASET]


def map_rows(dataset: str, rows: Iterable[Row], taxonomy: Taxonomy) -> Iterator[LabelledText]:
    """Yield the lead of each of `rows` whose label is in CLASSES_BY_LABEL, with its classes in `taxonomy`."""
    for row in rows:
        if class_names := CLASSES_BY_LABEL[dataset].get(get_first_label(row)):
            yield LabelledText(get_lead(row), frozenset(map(taxonomy.first_levels.index, class_names.split())))


def build_bare_taxonomy(data_directory: Path, dataset: str, background: Sequence[float]) -> LabelledTaxonomy:
    """Return the first-level names of `dataset` as a taxonomy, with rows that the encoder was not trained on."""
    train_rows, rows = split_rows(data_directory, dataset)
    names = sorted({get_first_label(row) for row in train_rows + rows})
    leaves = Taxonomy.from_paths([name] for name in names).leaves
    prototypes = ClassPrototypes(leaves, load_text_encoder(SHARED_ENCODER), background)
    texts = (LabelledText(get_lead(row), frozenset({names.index(get_first_label(row))})) for row in rows)
    return LabelledTaxonomy(prototypes, encode_examples(texts))


def compute_background(examples: Sequence[CategoryExample]) -> list[float]:
    """Return the mean vector of `examples`, in which Chinese and English each weigh half."""
    vectors = np.stack([compute_document_vector(example.document) for example in examples]).astype(float)
    is_english = np.array([example.document[0][0].text.isascii() for example in examples])
    return ((vectors[is_english].mean(axis=0) + vectors[~is_english].mean(axis=0)) / 2).round(5).tolist()


def main() -> None:
    options = create_parser("category", __doc__).parse_args()
    taxonomy = load_taxonomy(None)
    model_labelled_texts = list(load_model_labelled_texts(taxonomy))
    examples = encode_examples(text for text in model_labelled_texts if not is_held_out(text.text))
    calibration_examples = encode_examples(text for text in model_labelled_texts if is_held_out(text.text))
    for dataset in CLASSES_BY_LABEL:
        train_rows, calibration_rows = split_rows(options.data_directory, dataset)
        examples += encode_examples(map_rows(dataset, train_rows, taxonomy))
        calibration_examples += encode_examples(map_rows(dataset, calibration_rows, taxonomy))
    background = compute_background(examples)
    prototypes = ClassPrototypes(taxonomy.leaves, load_text_encoder(SHARED_ENCODER), background)
    calibration = LabelledTaxonomy(prototypes, calibration_examples)
    other_calibrations = [
        build_bare_taxonomy(options.data_directory, dataset, background) for dataset in BARE_NAME_DATASETS
    ]
    train_prototype_classifier(examples, calibration, other_calibrations, SCHEDULE, options.output_directory)


if __name__ == "__main__":
    main()
