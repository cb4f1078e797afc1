"""Score the default pipeline, with no labels from the user, on the dev rows of the public data sets."""

import re
import tempfile
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean
from typing import Any

import jieba.analyse
from rapidfuzz import fuzz

from content_models.text.metrics import compute_f1_at_k, compute_micro_f1
from harness import Row, compute_profiles, create_parser, load_media_rows, load_text_rows
from understanding import Profile
from understanding.components.screen_text.watermark import normalise_ocr_text

type RunPipeline = Callable[[list[Row]], list[Profile]]
type Figure = tuple[str, str]
"""A description and its formatted value: one row of the output table."""

TAG_COUNT = 5
MIN_LINE_SIMILARITY = 80
"""The rapidfuzz ratio, from 0 to 100, at which an OCR line matches a labelled line."""
MIN_TOPIC_SIMILARITY = 90
END_CARD_TOLERANCE_S = 0.5
# The labels of each scored type, in the public data sets and in profiles. The data sets label an attraction as a place.
ENTITY_TYPE_ALIASES = {
    "person": "PER PER.NAM person",
    "place": "LOC LOC.NAM GPE.NAM location place attraction",
    "organization": "ORG ORG.NAM corporation group organization",
}


def _load_toml(file_name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(file_name).read_text(encoding="utf-8"))


def _split_examples(text: str) -> list[str]:
    return re.split(r"[|\n]", text.strip())


def _compute_similarity(expected_text: str, actual_text: str) -> float:
    return fuzz.ratio(normalise_ocr_text(expected_text), normalise_ocr_text(actual_text))


def _score_first_level(dataset: str, rows: list[Row], run_pipeline: RunPipeline) -> Figure:
    classes_by_label = _load_toml("label_map.toml")[dataset]
    categories = [profile.category for profile in run_pipeline(rows)]
    accuracy = mean(
        category is not None and category.path[0] in classes_by_label[row["label"]]
        for row, category in zip(rows, categories, strict=True)
    )
    mean_score = mean(category.score if category else 0 for category in categories)
    return f"`{dataset}` first-level accuracy, {len(rows)} items", f"{accuracy:.3f} (mean score {mean_score:.2f})"


def score_categories(data_directory: Path, run_pipeline: RunPipeline) -> Iterator[Figure]:
    """Yield the first-level accuracy on Chinese and on English articles."""
    for dataset in ("thucnews_articles", "bbc_news"):
        yield _score_first_level(dataset, load_text_rows(data_directory, dataset), run_pipeline)


def score_tags(data_directory: Path, run_pipeline: RunPipeline) -> Iterator[Figure]:
    """Yield the F1 of the top tags, beside that of jieba's TF-IDF."""
    rows = load_text_rows(data_directory, "csl")
    expected_tags = [row["tags"] for row in rows]
    predicted_tags = [[tag.name for tag in profile.tags] for profile in run_pipeline(rows)]
    peer_tags = [jieba.analyse.extract_tags(f"{row['title']}\n{row['body']}", TAG_COUNT) for row in rows]
    f1 = compute_f1_at_k(TAG_COUNT, zip(expected_tags, predicted_tags, strict=True))
    peer_f1 = compute_f1_at_k(TAG_COUNT, zip(expected_tags, peer_tags, strict=True))
    yield f"`csl` tag F1@{TAG_COUNT}, {len(rows)} items", f"{f1:.3f} (jieba's TF-IDF: {peer_f1:.3f})"


def score_entities(data_directory: Path, run_pipeline: RunPipeline) -> Iterator[Figure]:
    """Yield the span F1 of people, places and organisations on each public NER data set."""
    type_by_alias = {
        alias: entity_type for entity_type, aliases in ENTITY_TYPE_ALIASES.items() for alias in aliases.split()
    }

    def select_spans(entities: list[Row]) -> set[tuple[int, int, str]]:
        return {
            (entity["start"], entity["end"], type_by_alias[entity["type"]])
            for entity in entities
            if entity["type"] in type_by_alias
        }

    for dataset in ("peoples_daily_ner", "weibo_ner", "wnut17"):
        rows = [row | {"body": row["text"]} for row in load_text_rows(data_directory, dataset)]
        span_pairs = (
            (select_spans(row["entities"]), select_spans([entity.model_dump() for entity in profile.entities]))
            for row, profile in zip(rows, run_pipeline(rows), strict=True)
        )
        yield f"`{dataset}` person, place and organisation F1", f"{compute_micro_f1(span_pairs):.3f}"


def score_title_entities(data_directory: Path, run_pipeline: RunPipeline) -> Iterator[Figure]:
    """Yield the span F1 of people and programmes in video titles."""
    type_by_label = {"PER": "person", "TELEVISION": "video"}
    rows = [row | {"title": row["text"]} for row in load_text_rows(data_directory, "youku_ner")]
    span_pairs = []
    for row, profile in zip(rows, run_pipeline(rows), strict=True):
        labelled_spans = [(entity["start"], entity["end"], entity["type"]) for entity in row["entities"]]
        expected_spans = {(*span, type_by_label[label]) for *span, label in labelled_spans if label in type_by_label}
        entities = [entity for entity in profile.entities if entity.type in type_by_label.values()]
        span_pairs.append((expected_spans, {(entity.start, entity.end, entity.type) for entity in entities}))
    yield "`youku_ner` person and programme F1", f"{compute_micro_f1(span_pairs):.3f}"


def score_rare_entities(data_directory: Path, run_pipeline: RunPipeline) -> Iterator[Figure]:
    """Yield the F1, on model-labelled sentences, of each entity type that no public data set labels.

    A prediction of a type in another type's sentence is a false positive.
    """
    for language, sentences_by_type in _load_toml("mentions.toml").items():
        examples = [
            (entity_type, sentence)
            for entity_type, sentences in sentences_by_type.items()
            for sentence in _split_examples(sentences)
        ]
        rows = [{"id": str(index), "body": re.sub("[{}]", "", text)} for index, (_, text) in enumerate(examples)]
        profiles = run_pipeline(rows)
        scores = []
        for entity_type in sentences_by_type:
            name_pairs = []
            for (sentence_type, sentence), profile in zip(examples, profiles, strict=True):
                expected_names = set(re.findall("{(.+?)}", sentence)) if sentence_type == entity_type else set()
                predicted_names = {entity.text for entity in profile.entities if entity.type == entity_type}
                name_pairs.append((expected_names, predicted_names))
            scores.append(f"{entity_type} {compute_micro_f1(name_pairs):.2f}")
        yield f"Model-labelled `{language}` sentences, F1", ", ".join(scores)


def score_sentiment(data_directory: Path, run_pipeline: RunPipeline) -> Iterator[Figure]:
    """Yield the sentiment accuracy on posts, reviews and tweets, each as the one comment of an item."""
    sentiment_by_emotion = {"happy": "positive", "angry": "negative", "sad": "negative", "fear": "negative"}
    for dataset in ("ewect_weibo", "online_shopping", "tweeteval_sentiment"):
        examples = [row for row in load_text_rows(data_directory, dataset) if row["label"] != "surprise"]
        labels = [sentiment_by_emotion.get(row["label"], row["label"]) for row in examples]
        profiles = run_pipeline([{"id": row["id"], "title": "-", "comments": [row["text"]]} for row in examples])
        accuracy = mean(profile.sentiment.label == label for label, profile in zip(labels, profiles, strict=True))
        majority_share = max(Counter(labels).values()) / len(labels)
        yield f"`{dataset}` sentiment accuracy", f"{accuracy:.3f} (commonest class: {majority_share:.3f})"


def _score_screen_text(rows: list[Row], run_pipeline: RunPipeline) -> Iterator[Figure]:
    line_hits = []
    topic_hits = []
    platform_hits = []
    end_card_hits = []
    for row, profile in zip(rows, run_pipeline(rows), strict=True):
        labels = row["model-labelled"]
        ocr = profile.video.ocr
        watermark = profile.video.watermark
        caption_lines = [line for sample in labels["caption_samples"] for line in sample["lines"]]
        for expected_line in labels["title_text"] + caption_lines:
            similarities = (_compute_similarity(expected_line, line.text) for line in ocr.lines)
            line_hits.append(max(similarities, default=0) >= MIN_LINE_SIMILARITY)
        topic_hits.append(_compute_similarity("".join(labels["title_text"]), ocr.topic) >= MIN_TOPIC_SIMILARITY)
        watermark_kind = (labels["watermark"] or {}).get("kind")
        expected_platform = None if watermark_kind == "uploader" else watermark_kind
        platform_hits.append((watermark and watermark.platform) == expected_platform)
        if labels["end_card"]:
            end_card_s = (watermark and watermark.end_card_s) or 0
            end_card_hits.append(abs(end_card_s - labels["end_card_start_s"]) <= END_CARD_TOLERANCE_S)
    for description, hits in {
        "title and caption lines found": line_hits,
        "topic text right": topic_hits,
        "platform right": platform_hits,
        f"end card within {END_CARD_TOLERANCE_S} s": end_card_hits,
    }.items():
        yield f"`short-video-feed` {description}", f"{sum(hits)} of {len(hits)}"


def score_videos(data_directory: Path, run_pipeline: RunPipeline) -> Iterator[Figure]:
    """Yield the scores of screen text, watermarks, video categories, and covers of videos in unusual formats."""
    yield from _score_screen_text(load_media_rows(data_directory, "short-video-feed"), run_pipeline)
    yield _score_first_level("ucf101-11", load_media_rows(data_directory, "ucf101-11", "dev"), run_pipeline)
    profiles = run_pipeline(load_media_rows(data_directory, "awkward-formats"))
    cover_count = sum(bool(profile.video.covers) for profile in profiles)
    yield "`awkward-formats` with a cover", f"{cover_count} of {len(profiles)}"


BENCHMARKS = {
    "category": score_categories,
    "tags": score_tags,
    "entities": score_entities,
    "title_entities": score_title_entities,
    "rare_entities": score_rare_entities,
    "sentiment": score_sentiment,
    "video": score_videos,
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--part", action="append", choices=BENCHMARKS)
    parser.add_argument("--model", action="append", type=Path, default=[], help="a model that replaces its starter")
    options = parser.parse_args()
    print("| Figure | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as work_directory:

        def run_pipeline(rows: list[Row]) -> list[Profile]:
            return compute_profiles(Path(tempfile.mkdtemp(dir=work_directory)), rows, options.model)

        for part_name in options.part or BENCHMARKS:
            for description, value in BENCHMARKS[part_name](options.data_directory, run_pipeline):
                print(f"| {description} | {value} |", flush=True)


if __name__ == "__main__":
    main()
