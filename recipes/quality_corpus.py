"""The labelled texts of the quality starter: public data sets, model-labelled examples, and combinations of both."""

import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from corpora import Row, load_rows, load_toml, split_examples
from model_labelled import EXAMPLES_DIRECTORY
from understanding.components.quality.contact_details import find_contact_details
from understanding.profile import QUALITY_LABELS

QUALITY_EXAMPLES_DIRECTORY = EXAMPLES_DIRECTORY / "quality"
EXCERPT_LENGTH = 150
"""In characters. Encoding only excerpts of the articles covers many more of them in the same time."""

# These patterns choose the ordinary texts that are most like positives, and withhold labels that are in doubt.
CONFUSABLE_PATTERN = re.compile(
    "诈骗|骗子|骗局|贷款|借钱|赌|彩票|兼职|赚钱|涨停|收益|偏方|治愈|减肥|优惠|促销|折扣|报名|热线|电话|微信|免费|"
    "黑人|白人|种族|歧视|女权|女性|女人|男人|同性恋|河南人|东北人|上海人|性侵|强奸"
)
SUGGESTIVE_PATTERN = re.compile(
    "性感|走光|露[点乳背胸]|[爆巨美]乳|胸|臀|裸|床|诱惑|撩|激情|情色|美女|sex|nude|porn", re.I
)
SCAM_SMS_PATTERN = re.compile(
    "太.阳.城|首.?存|领取.*驗|領取|代开|发票|办证|刻章|赌场|博[彩采]|特码|[一x]肖|娱乐城|返水|抽选|幸[运運]用户|栏目组|领取.*验证码|套现|麻将.*(?:程序|机)|控制器|佰.嘉|订单失效"
)
DOUBTFUL_SMS_PATTERN = re.compile("贷|借|抵.?押|款|[卡帐账]号|[工农建]行|邮政|理财|股|肖|期|奖|兼职|诚聘|包过|证")


class LabelledText(NamedTuple):
    """The texts of one item, the headline first, and the target of each score that is known for it."""

    texts: tuple[str, ...]
    targets: dict[str, float]
    source: str


def build_targets(specification: str) -> dict[str, float]:
    """Parse a list such as "scam advertisement ?clickbait". A score after `?` is unknown, and an unlisted one is 0."""
    names = specification.split()
    return {label: float(label in names) for label in QUALITY_LABELS if f"?{label}" not in names}


def load_examples(path: Path) -> Iterator[LabelledText]:
    """Yield the model-labelled examples in `path`."""
    targets = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("#"):
            targets = build_targets(line.removeprefix("#"))
        else:
            yield LabelledText(tuple(line.split("|")), targets, path.stem)


def generate_phrase_examples() -> Iterator[LabelledText]:
    """Yield random combinations of the model-written phrases. A third have their opening as a title."""
    for table in load_toml("quality_templates.toml")["phrases"]:
        rng = random.Random(table["openings"])
        openings = split_examples(table["openings"].strip())
        claims = split_examples(table["claims"].strip())
        separator = " " if table["claims"].isascii() else "，"
        for index in range(table["count"]):
            texts = (rng.choice(openings), separator.join(rng.sample(claims, rng.randint(2, 4))))
            texts = texts if index % 3 == 0 else (separator.join(texts),)
            yield LabelledText(texts, build_targets(table["labels"]), f"{table['source']} from phrases")


def _get_text(row: Row) -> str:
    return row.get("text") or row["title"]


def _sample_rows(data_directory: Path, dataset: str, split: str, count: int | None = None) -> list[Row]:
    rows = load_rows(data_directory, dataset, split)
    random.Random(dataset).shuffle(rows)
    return rows[:count]


def _restore_digits(text: str) -> str:
    """Put random digits for the `x` that masks each digit in `spam_sms_zh`, which real text does not have."""
    rng = random.Random(text)
    return re.sub(
        "(?<![A-Za-wyz])x+(?![a-wyz])", lambda match: "".join(rng.choices("0123456789", k=len(match[0]))), text
    )


def load_messages(data_directory: Path, split: str, count: int) -> Iterator[LabelledText]:
    """Yield the scams in `spam_sms_zh`, which a pattern identifies, and `count` other messages."""
    for index, row in enumerate(_sample_rows(data_directory, "spam_sms_zh", split)):
        is_scam = row["label"] == "spam" and bool(SCAM_SMS_PATTERN.search(row["text"]))
        if row["label"] == "ham":
            specification = "?offensive ?vulgar ?low_information"
        elif is_scam:
            specification = "advertisement scam"
        else:
            specification = "advertisement ?scam" if DOUBTFUL_SMS_PATTERN.search(row["text"]) else "advertisement"
        if is_scam or index < count:
            targets = build_targets(f"{specification} ?clickbait")
            yield LabelledText((_restore_digits(row["text"]),), targets, "spam_sms_zh")


def load_labelled_sets(data_directory: Path, split: str, english_headline_count: int) -> Iterator[LabelledText]:
    """Yield the rows of the data sets of offensive comments and of clickbait."""
    for index, row in enumerate(_sample_rows(data_directory, "cold_offensive", split)):
        targets = {"offensive": float(row["label"] == "offensive")}
        if index % 10 == 0:
            targets |= {"advertisement": 0.0, "scam": 0.0}
        yield LabelledText((row["text"],), targets, "cold_offensive")
    for dataset, count in (("clickbait_zh", None), ("clickbait_en", english_headline_count)):
        for row in _sample_rows(data_directory, dataset, split, count):
            targets = build_targets("clickbait ?vulgar" if row["label"] == "clickbait" else "")
            yield LabelledText((row["title"],), targets, dataset)


def load_ordinary_texts(
    data_directory: Path,
    dataset: str,
    random_count: int,
    confusable_count: int,
    specification: str,
    split: str = "train",
) -> Iterator[LabelledText]:
    """Yield random short texts of `dataset` as negatives, and then some that match `CONFUSABLE_PATTERN`."""
    texts = [text for row in _sample_rows(data_directory, dataset, split) if 0 < len(text := _get_text(row)) < 140]
    confusable_texts = [text for text in texts[random_count:] if CONFUSABLE_PATTERN.search(text)]
    for text in texts[:random_count] + confusable_texts[:confusable_count]:
        doubt = " ?vulgar" if SUGGESTIVE_PATTERN.search(text) else ""
        yield LabelledText((text,), build_targets(specification + doubt), dataset)


def _cut_excerpt(body: str, center: int, length: int) -> str:
    """Return about `length` characters of `body` around `center`, from the start of a sentence if one is near."""
    start = max(0, min(center - length // 2, len(body) - length))
    boundary = re.search(r"[。！？]|\. ", body[start : start + length // 3]) if start else None
    return body[start + (boundary.end() if boundary else 0) : start + length].strip()


def load_article_excerpts(data_directory: Path, dataset: str, count: int, length: int) -> Iterator[LabelledText]:
    """Yield `count` news articles as negatives, each cut to its headline and its most confusable passage or its end."""
    for row in _sample_rows(data_directory, dataset, "train", count):
        body = row["body"]
        positions = [match.start() for match in CONFUSABLE_PATTERN.finditer(body)]
        center = max(
            positions, key=lambda x: sum(abs(x - other) < length / 2 for other in positions), default=len(body)
        )
        texts = (row["title"] or body[:24], _cut_excerpt(body, center, length))
        doubt = " ?vulgar" if SUGGESTIVE_PATTERN.search("".join(texts)) else ""
        yield LabelledText(texts, build_targets("?clickbait" + doubt), dataset)


def load_article_endings(data_directory: Path, dataset: str, length: int) -> Iterator[LabelledText]:
    """Yield the last `length` characters of each news article that has contact details or is in English."""
    for row in load_rows(data_directory, dataset):
        body = row["body"]
        if row["title"] or find_contact_details(body, "body"):
            texts = (row["title"] or body[:24], _cut_excerpt(body, len(body), length))
            yield LabelledText(texts, build_targets("?clickbait ?vulgar"), dataset)


def load_calibration_texts(data_directory: Path) -> list[LabelledText]:
    """Return texts that no head is fitted on: samples of `dev` splits, whole articles, and held-out examples."""
    articles = _sample_rows(data_directory, "thucnews_articles", "dev")
    return [
        *load_labelled_sets(data_directory, "dev", english_headline_count=200),
        *load_messages(data_directory, "dev", count=400),
        *load_ordinary_texts(data_directory, "toutiao", 600, 0, "?clickbait", "dev"),
        *load_ordinary_texts(data_directory, "thucnews_titles", 200, 0, "", "dev"),
        *load_ordinary_texts(data_directory, "kuairec_captions", 300, 0, "?clickbait ?low_information", "dev"),
        *(LabelledText((row["body"],), build_targets("?clickbait"), "thucnews_articles") for row in articles),
        *load_examples(QUALITY_EXAMPLES_DIRECTORY / "held_out" / "calibration.txt"),
    ]


def load_training_texts(data_directory: Path) -> list[LabelledText]:
    """Return the public and the model-labelled training texts."""
    casual = "?clickbait ?offensive ?low_information"
    return [
        *load_labelled_sets(data_directory, "train", english_headline_count=1200),
        *load_messages(data_directory, "train", count=1800),
        *load_ordinary_texts(data_directory, "toutiao", 700, 600, "?clickbait"),
        *load_ordinary_texts(data_directory, "thucnews_titles", 500, 250, ""),
        *load_ordinary_texts(data_directory, "kuairec_captions", 600, 100, "?clickbait ?low_information"),
        *load_ordinary_texts(data_directory, "ewect_weibo", 400, 150, casual),
        *load_ordinary_texts(data_directory, "online_shopping", 200, 80, "?low_information"),
        *load_ordinary_texts(data_directory, "tweeteval_sentiment", 400, 0, casual),
        *load_article_excerpts(data_directory, "thucnews_articles", 813, EXCERPT_LENGTH),
        *load_article_excerpts(data_directory, "kpcrowd", 200, 3 * EXCERPT_LENGTH),
        *load_article_endings(data_directory, "thucnews_articles", 4 * EXCERPT_LENGTH),
        *load_article_endings(data_directory, "kpcrowd", 3 * EXCERPT_LENGTH),
        *generate_phrase_examples(),
        *(text for path in sorted(QUALITY_EXAMPLES_DIRECTORY.glob("*.txt")) for text in load_examples(path)),
    ]
