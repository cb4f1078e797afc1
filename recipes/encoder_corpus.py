"""The shared encoder's training texts, other than those for entities. Only `train` splits are read."""

import random
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from corpora import Row, load_class_examples, load_rows, load_toml
from model_labelled import load_example_tags, load_example_texts
from teachers import embed_with_teacher, encode_with_base, split_story
from understanding.components.sentiment.stage import normalise_comment
from understanding.taxonomy.classes import load_taxonomy
from understanding.text.normalise import normalise_text, remove_promotional_tags

CLASS_NAMES = load_toml("encoder_classes.toml")
HOLDOUT_MODULUS = 10
"""One title in this many is left out, so that the heads can be calibrated on texts that the encoder has not seen."""
MIN_TAG_COUNT = 3
"""A data set's rarer tags are mostly names that stand in the text, from which the encoder learns little."""
SENTIMENT_LABELS = ("negative", "neutral", "positive")
SENTIMENT_BY_EMOTION = {"happy": "positive", "angry": "negative", "sad": "negative", "fear": "negative"}
CHINESE_CHUNK_LENGTH = 100
"""In characters. Longer texts cost more, and add little."""
TEACHER_TITLE_COUNT = 4000


@dataclass(frozen=True)
class TextExample:
    """A normalised text, with the targets that its data set has."""

    text: str
    label: str | None = None
    """A key of its corpus's `class_names`."""
    matches: Sequence[str] = ()
    """The tags or queries that must be near the text."""
    group: str = ""
    """Examples of one group are batched together, so that each is compared with the matches of similar ones."""
    sentiment: str | None = None
    base_states: np.ndarray | None = None
    teacher_vector: np.ndarray | None = None


@dataclass(frozen=True)
class Corpus:
    """Examples that are batched together. An example that is trained on several times stands that many times."""

    name: str
    examples: Sequence[TextExample]
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """The alternative names of each class."""


def is_held_out(text: str) -> bool:
    """Return whether the title `text`, as its data set has it, is left out of the encoder's training."""
    return zlib.crc32(text.encode()) % HOLDOUT_MODULUS == 0


def _normalise(text: str) -> str:
    return normalise_text(text).text


def _sample[T](population: Sequence[T], count: int, rng: random.Random) -> list[T]:
    return rng.sample(population, min(count, len(population)))


def _load_training_rows(data_directory: Path, dataset: str, split: str = "train") -> list[Row]:
    return [row for row in load_rows(data_directory, dataset, split) if not is_held_out(row["title"] or row["body"])]


def _get_class_names(dataset: str) -> dict[str, list[str]]:
    return {label: names.split("|") for label, names in CLASS_NAMES[dataset].items()}


def _add_base_states(examples: Sequence[TextExample]) -> list[TextExample]:
    all_states = encode_with_base([example.text for example in examples])
    return [replace(example, base_states=states) for example, states in zip(examples, all_states, strict=True)]


def _select_common_tags(rows: Sequence[Row]) -> list[list[str]]:
    """Return the tags of each row that at least MIN_TAG_COUNT of `rows` have."""
    counts = Counter(tag for row in rows for tag in set(row["tags"]))
    return [[tag for tag in row["tags"] if counts[tag] >= MIN_TAG_COUNT] for row in rows]


def load_headlines(data_directory: Path, rng: random.Random) -> Iterator[Corpus]:
    """Yield Chinese headlines and article chunks with their classes, and Toutiao's with its keywords too."""
    rows = _load_training_rows(data_directory, "toutiao") + _load_training_rows(data_directory, "toutiao_large")
    examples = [
        TextExample(_normalise(row["title"]), row["label"], tags, rng.choice(("", row["label"])))
        for row, tags in zip(rows, _select_common_tags(rows), strict=True)
        if tags
    ]
    examples = _sample(examples, 42_000, rng)
    # Few rows of these two classes have keywords.
    rare_rows = [row for row in rows if row["label"] in ("news_story", "news_house") and not row["tags"]]
    examples += [TextExample(_normalise(row["title"]), row["label"]) for row in _sample(rare_rows, 1500, rng)]
    yield Corpus("toutiao", examples, _get_class_names("toutiao"))

    for dataset, row_count in {"nlpcc2017_headlines": 4000, "thucnews_titles": 2000}.items():
        rows = _sample(_load_training_rows(data_directory, dataset), row_count, rng)
        examples = [TextExample(_normalise(row["title"]), row["label"]) for row in rows]
        yield Corpus(dataset, examples, _get_class_names(dataset))

    examples = [
        TextExample(_normalise(row["body"][start : start + CHINESE_CHUNK_LENGTH]), row["label"])
        for row in _load_training_rows(data_directory, "thucnews_articles")
        for start in (0, rng.randrange(1, 4) * CHINESE_CHUNK_LENGTH)
    ]
    yield Corpus("thucnews_articles", examples, _get_class_names("thucnews_articles"))


def load_captions(data_directory: Path) -> Corpus:
    """Return short-video captions, matched with their class names and their common hashtags."""
    rows = _load_training_rows(data_directory, "kuairec_captions")
    examples = [
        TextExample(
            _normalise(row["title"])[:CHINESE_CHUNK_LENGTH], None, [*row["label"], *remove_promotional_tags(tags)]
        )
        for row, tags in zip(rows, _select_common_tags(rows), strict=True)
        if row["label"][0] not in ("其他", "颜值", "自拍", "生活")
    ]
    return Corpus("kuairec_captions", examples)


def load_papers(data_directory: Path) -> Iterator[Corpus]:
    """Yield the titles and abstracts of Chinese papers, which keep the encoder from knowing only news."""
    rows = load_rows(data_directory, "csl", "train_titles_level1")[:TEACHER_TITLE_COUNT]
    titles = [_normalise(row["title"]) for row in rows]
    examples = [
        TextExample(title, row["label"][0], teacher_vector=vector)
        for row, title, vector in zip(rows, titles, embed_with_teacher(titles), strict=True)
    ]
    yield Corpus("csl titles", examples, {row["label"][0]: [row["label"][0]] for row in rows})

    rows = _load_training_rows(data_directory, "csl")
    abstracts = [TextExample(_normalise(row["body"])[:160], row["label"][1], row["tags"]) for row in rows]
    examples = [TextExample(_normalise(row["title"]), row["label"][1], row["tags"]) for row in rows]
    class_names = {row["label"][1]: [row["label"][1]] for row in rows}
    yield Corpus("csl", _add_base_states(abstracts) + examples * 2, class_names)


def load_english_texts(data_directory: Path) -> Iterator[Corpus]:
    """Yield English news sentences, video titles and abstracts, with the base encoder's states as an anchor."""
    examples = [
        TextExample(_normalise(sentence), row["label"])
        for row in _load_training_rows(data_directory, "kpcrowd")
        for sentence in split_story(row)[:11]
    ]
    yield Corpus("kpcrowd", _add_base_states(examples), _get_class_names("kpcrowd"))

    rows = _load_training_rows(data_directory, "youtube_trending")
    examples = [TextExample(_normalise(row["title"]), row["label"]) for row in rows]
    yield Corpus("youtube_trending", _add_base_states(examples), _get_class_names("youtube_trending"))

    rows = _load_training_rows(data_directory, "inspec")
    examples = [TextExample(_normalise(row["title"]), None, row["tags"]) for row in rows]
    yield Corpus("inspec", _add_base_states(examples))


def load_queries(data_directory: Path, rng: random.Random) -> Corpus:
    """Return page titles, each matched with a search query that it answers."""
    titles_by_id = {row["id"]: row["title"] for row in load_rows(data_directory, "qbqtc_retrieval", "corpus")}
    rows = _sample(load_rows(data_directory, "qbqtc_retrieval"), 7000, rng)
    examples = [TextExample(_normalise(titles_by_id[row["relevant"][0]]), None, [row["query"]]) for row in rows]
    return Corpus("qbqtc_retrieval", examples)


def load_sentiment_rows(data_directory: Path) -> dict[str, list[tuple[str, str]]]:
    """Return each data set's comments, each with one of SENTIMENT_LABELS."""
    comments_by_dataset = {
        dataset: [
            (row["text"], SENTIMENT_BY_EMOTION.get(row["label"], row["label"]))
            for row in load_rows(data_directory, dataset)
            if row["label"] != "surprise"
        ]
        for dataset in ("ewect_weibo", "online_shopping", "tweeteval_sentiment")
    }
    examples = load_class_examples("sentiment_examples.toml")
    return comments_by_dataset | {"model-labelled": [(text, label) for label in examples for text in examples[label]]}


def load_comments(data_directory: Path, rng: random.Random) -> Corpus:
    """Return short posts and reviews with their sentiment. They keep their emoticons, as the sentiment stage does."""
    row_counts = {"ewect_weibo": 3500, "online_shopping": 2000, "tweeteval_sentiment": 2000, "model-labelled": 1000}
    examples = []
    for dataset, comments in load_sentiment_rows(data_directory).items():
        max_length = 200 if dataset == "tweeteval_sentiment" else 80
        short_comments = [(text, label) for text, label in comments if len(text) <= max_length]
        for text, label in _sample(short_comments, row_counts[dataset], rng):
            examples.append(TextExample(normalise_comment(text), sentiment=label))
    return Corpus("sentiment", examples)


def load_model_labelled_texts(rng: random.Random) -> Iterator[Corpus]:
    """Yield the model-labelled texts and terms, matched with their tags and classes in Chinese and in English."""
    classes_by_path = {tuple(leaf.path): leaf for leaf in load_taxonomy(None).classes}
    tags = load_example_tags()
    english_names = {tag.name: tag.name_en for tag in tags}
    broader_names = {tag.name: tag.broader for tag in tags if tag.broader}

    def collect_matches(text: str, tag_names: Sequence[str], class_path: tuple[str, ...]) -> list[str]:
        names = [*tag_names, *(broader_names[name] for name in tag_names if name in broader_names)]
        leaf = classes_by_path[class_path]
        if text.isascii():
            # The product embeds the Chinese name of a built-in tag, whatever the language of the item.
            return [*(english_names.get(name, name) for name in names), *leaf.path_en, *names, class_path[1]]
        # A tag stands twice, so that it is drawn more often than a class name.
        return [*names, *tag_names, *class_path]

    examples = [
        TextExample(_normalise(text), None, collect_matches(text, tag_names, class_path), class_path[0])
        for class_path, text, _, tag_names in load_example_texts()
        if not is_held_out(text)
    ]
    for class_name, sentences in load_class_examples("category_examples.toml").items():
        english_name = next(leaf.path_en[0] for path, leaf in classes_by_path.items() if path[0] == class_name)
        examples += [TextExample(_normalise(text), None, [class_name, english_name]) for text in sentences]
    yield Corpus("model-labelled texts", examples + [replace(example, group="") for example in examples])

    examples = []
    for tag in tags:
        matches = [tag.name, *collect_matches(tag.name, [tag.name], tag.class_path)]
        for _ in range(3):
            terms = rng.sample(tag.related_terms, min(len(tag.related_terms), rng.choice((1, 2, 3))))
            examples.append(TextExample(_normalise(" ".join(terms)), None, matches, tag.class_path[0]))
        examples.append(TextExample(tag.name_en, None, [tag.name], tag.class_path[0]))
    yield Corpus("model-labelled terms", examples)


def build_corpora(data_directory: Path, rng: random.Random) -> list[Corpus]:
    """Return all corpora. `rng` draws the samples of the larger data sets."""
    return [
        *load_papers(data_directory),
        *load_english_texts(data_directory),
        *load_headlines(data_directory, rng),
        load_captions(data_directory),
        load_queries(data_directory, rng),
        load_comments(data_directory, rng),
        *load_model_labelled_texts(rng),
    ]
