"""Score zero-shot classification into external taxonomies, through `understanding run` with no training."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from harness import Row, create_parser, load_text_rows, read_gzip_jsonl, run_cli, write_jsonl
from understanding import Store

type ClassPath = list[str]

MAX_ROW_COUNT = 2000
TOUTIAO_CLASS_NAMES = {
    "news_story": "故事",
    "news_culture": "文化",
    "news_entertainment": "娱乐",
    "news_sports": "体育",
    "news_finance": "财经",
    "news_house": "房产",
    "news_car": "汽车",
    "news_edu": "教育",
    "news_tech": "科技",
    "news_military": "军事",
    "news_travel": "旅游",
    "news_world": "国际",
    "news_agriculture": "农业",
    "news_game": "游戏",
}


class Prediction(NamedTuple):
    """An item's class, and the score of its first level."""

    path: ClassPath
    score: float


def classify_rows(
    class_paths: Iterable[Sequence[str]], rows: Sequence[Row], category_map: Iterable[Row] = ()
) -> list[Prediction]:
    """Return the predicted class of each row, in a new workspace whose taxonomy has only the names in `class_paths`."""
    with tempfile.TemporaryDirectory() as directory_name:
        home = Path(directory_name)
        write_jsonl(home / "classes.jsonl", ({"path": path} for path in class_paths))
        write_jsonl(home / "map.jsonl", category_map)
        feed_path = write_jsonl(home / "feed.jsonl", ({"id": str(index), **row} for index, row in enumerate(rows)))
        (home / "settings.toml").write_text("taxonomy = 'classes.jsonl'\n[sources.s]\ncategory_map = 'map.jsonl'")
        run_cli(home, "run", feed_path, "--source", "s")
        profiles = Store(home).get_many(f"s:{index}" for index in range(len(rows)))
        categories = [profile.category for profile in profiles]
        return [
            Prediction(category.path, category.score) if category else Prediction([""], 0) for category in categories
        ]


def print_accuracy(description: str, labels: Sequence[ClassPath], predictions: Sequence[Prediction]) -> None:
    """Print a table row: the first level's accuracy and mean score, and that of both levels if there are two."""
    pairs = [(label, prediction.path) for label, prediction in zip(labels, predictions, strict=True)]
    mean_score = mean(prediction.score for prediction in predictions)
    first_level_accuracy = mean(label[0] == prediction[0] for label, prediction in pairs)
    path_accuracy = mean(prediction[: len(label)] == label for label, prediction in pairs)
    path_cell = f"{path_accuracy:.3f}" if any(len(label) > 1 for label in labels) else ""
    print(f"| {description}, {len(labels):,} items | {first_level_accuracy:.3f} | {mean_score:.2f} | {path_cell} |")


def select_columns(rows: Iterable[Row], *columns: str) -> list[Row]:
    """Return `rows` with only `columns`."""
    return [{column: row[column] for column in columns} for row in rows]


def score_bare_names(data_directory: Path, split: str) -> None:
    """Score two flat lists of names: news channels, and academic disciplines."""
    rows = [row for row in load_text_rows(data_directory, "toutiao", split) if row["label"] in TOUTIAO_CLASS_NAMES]
    rows = rows[:MAX_ROW_COUNT]
    labels = [[TOUTIAO_CLASS_NAMES[row["label"]]] for row in rows]
    class_paths = [[name] for name in TOUTIAO_CLASS_NAMES.values()]
    print_accuracy("toutiao, 14 Chinese names", labels, classify_rows(class_paths, select_columns(rows, "title")))

    rows = load_text_rows(data_directory, "csldcp", split)[:MAX_ROW_COUNT]
    labels = [[row["label"][1].replace("/", "、")] for row in rows]
    class_paths = sorted(map(list, set(map(tuple, labels))))
    print_accuracy(
        f"csldcp, {len(class_paths)} names", labels, classify_rows(class_paths, select_columns(rows, "body"))
    )


def score_toutiao(data_directory: Path, split: str) -> None:
    """Score the part of Toutiao's own two-level taxonomy that the labels use. Its names are like `news_car`."""
    class_paths = [row["path"] for row in load_text_rows(data_directory, "toutiao_taxonomy", "taxonomy")]
    rows = load_text_rows(data_directory, "toutiao", split)[:MAX_ROW_COUNT]
    rows = [row for row in rows if [row["label"]] in class_paths]
    labels = [[row["label"]] for row in rows]
    titles = select_columns(rows, "title")

    labelled_paths = [path for path in class_paths if path[:1] in labels]
    print_accuracy("toutiao_taxonomy", labels, classify_rows(labelled_paths, titles))


def score_kuairec(data_directory: Path, split: str) -> None:
    """Score KuaiRec's taxonomy on video captions."""
    rows_by_split = {name: load_text_rows(data_directory, "kuairec_captions", name) for name in ("train", "dev")}
    class_paths = sorted({tuple(row["label"]) for rows in rows_by_split.values() for row in rows})
    rows = rows_by_split[split][:MAX_ROW_COUNT]
    predictions = classify_rows(class_paths, select_columns(rows, "title"))
    print_accuracy("kuairec_captions", [row["label"] for row in rows], predictions)


def build_category_map(train_rows: Iterable[Row]) -> list[Row]:
    """Map each source category to the deepest class that more than half of its rows have, if there is one."""
    class_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for row in train_rows:
        class_counts[row["category"]].update(["/".join(row["label"]), row["label"][0]])
    category_map = []
    for source_category, counts in class_counts.items():
        row_count = counts.total() / 2  # Each row is counted at both levels.
        if majority_classes := [name for name, count in counts.items() if count > row_count / 2]:
            category_map.append({"from": source_category, "to": max(majority_classes, key=len)})
    return category_map


def score_bilibili(data_directory: Path, split: str) -> None:
    """Score Bilibili's new taxonomy: from the text, with the old category, and with a map from old to new."""
    rows_by_split = {}
    for name in ("train", "dev"):
        rows = read_gzip_jsonl(data_directory / "behaviour" / "bilibili_tagged" / f"{name}.jsonl.gz")
        rows_by_split[name] = [row | {"category": "/".join(row["old_label"])} for row in rows if any(row["label"])]
    class_paths = sorted({tuple(row["label"]) for rows in rows_by_split.values() for row in rows})
    labels = [row["label"] for row in rows_by_split[split]]
    for description, columns, category_map in (
        ("title and tags", ("title", "tags"), []),
        ("with the old category", ("title", "tags", "category"), []),
        ("with a mapping from train", ("title", "tags", "category"), build_category_map(rows_by_split["train"])),
    ):
        predictions = classify_rows(class_paths, select_columns(rows_by_split[split], *columns), category_map)
        print_accuracy(f"bilibili_tagged, {description}", labels, predictions)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--split", default="dev", choices=["dev", "train"])
    options = parser.parse_args()
    print("| Taxonomy | First level | Mean score | Both levels |\n|---|---|---|---|")
    for score_taxonomy in (score_bare_names, score_toutiao, score_kuairec, score_bilibili):
        score_taxonomy(options.data_directory, options.split)


if __name__ == "__main__":
    main()
