"""Train category models on 600 Toutiao headlines, and score them while the taxonomy changes and a source drifts."""

import os
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

from content_models.model_directory import ModelDirectory
from custom_taxonomy import TOUTIAO_CLASS_NAMES
from harness import Row, create_parser, create_work_directory, load_text_rows, write_jsonl
from understanding import Store
from understanding.learning import promotion, training
from understanding.learning.training_record import load_training_record
from understanding.services.drift import compute_drift
from understanding.store.workspace import Workspace

TRAINING_ROW_COUNT = 600
DEV_ROW_COUNT = 600
SOURCE_ROW_COUNT = 150
SPLIT_NAMES = ("科技", "游戏")
"""The second model is trained with these two as one class, `UNSPLIT_NAME`."""
UNSPLIT_NAME = "科技游戏"


def load_rows(data_directory: Path, split: str) -> list[Row]:
    """Return the shuffled rows of `split`, with Chinese class names as labels."""
    rows = [
        {"id": str(row["id"]), "title": row["title"], "label": TOUTIAO_CLASS_NAMES[row["label"]]}
        for row in load_text_rows(data_directory, "toutiao", split)
        if row["label"] in TOUTIAO_CLASS_NAMES
    ]
    return random.Random(0).sample(rows, len(rows))


def select_workspace(home: Path, names_by_id: Mapping[str, str], replaced_ids: Mapping[str, str] | None = None) -> None:
    """Make `home` the current workspace, with a taxonomy of `names_by_id`."""
    home.mkdir(exist_ok=True)
    os.environ["UNDERSTANDING_HOME"] = str(home)
    classes = [
        {"id": class_id, "path": name, "replaces": (replaced_ids or {}).get(class_id)}
        for class_id, name in names_by_id.items()
    ]
    write_jsonl(home / "classes.jsonl", classes)
    (home / "settings.toml").write_text("taxonomy = 'classes.jsonl'")


def omit_classes(*names: str) -> dict[str, str]:
    """Return `TOUTIAO_CLASS_NAMES` without `names`."""
    return {class_id: name for class_id, name in TOUTIAO_CLASS_NAMES.items() if name not in names}


def train_head(directory: Path, rows: Sequence[Row]) -> Path:
    """Train a `head` model on `rows` in `directory`, print the recommendation, and return `directory`."""
    training.train("category", write_jsonl(directory.with_suffix(".jsonl"), rows), directory, method="head")
    record = load_training_record(ModelDirectory(directory))
    if record and record.comparison:
        print(f"{directory.name} is recommended: {record.comparison.is_recommended}, since {record.comparison.reason}")
    return directory


def score_renames(work_directory: Path, training_rows: Sequence[Row], dev_path: Path) -> None:
    """Score one model before and after a rename, a merge and a split that has no labels."""
    select_workspace(work_directory / "staging", TOUTIAO_CLASS_NAMES)
    model = train_head(work_directory / "model", training_rows)
    print("On dev,", training.compare(model, dev_path).comparison.reason)

    select_workspace(work_directory / "production", TOUTIAO_CLASS_NAMES | {"news_sports": "运动"})
    promotion.add_models(Workspace(), model, promote=True)
    print("In another workspace, with 体育 renamed:", training.evaluate("category@2", dev_path)["accuracy"])
    select_workspace(work_directory / "production", omit_classes("房产"), {"news_finance": "news_house"})
    print("With 房产 merged into 财经:", training.evaluate("category@2", dev_path)["accuracy"])
    select_workspace(work_directory / "production", omit_classes("科技") | {"devices": "数码", "web": "互联网"})
    confusions = training.compare("category@2", dev_path).confusions
    print("With 科技 split:", {pair.predicted: pair.count for pair in confusions if pair.expected == "科技"})


def score_split(work_directory: Path, training_rows: Sequence[Row], dev_path: Path) -> None:
    """Score a model whose class is split into `SPLIT_NAMES`, which the dev rows have labels for."""
    select_workspace(work_directory / "split", omit_classes(*SPLIT_NAMES) | {"unsplit": UNSPLIT_NAME})
    unsplit_rows = [row | {"label": UNSPLIT_NAME} if row["label"] in SPLIT_NAMES else row for row in training_rows]
    model = train_head(work_directory / "unsplit-model", unsplit_rows)
    select_workspace(work_directory / "split", TOUTIAO_CLASS_NAMES)
    report = training.compare(model, dev_path)
    recalls = {scores.label: scores.recall for scores in report.classes if scores.label in SPLIT_NAMES}
    print("After the split:", report.metrics["accuracy"], "with the recalls", recalls)


def measure_drift(work_directory: Path, dev_rows: Sequence[Row]) -> None:
    """Print the drift of a random source, and of one in which a third of the items are about sports."""
    select_workspace(work_directory / "production", TOUTIAO_CLASS_NAMES)
    sports_rows = [row for row in dev_rows[2 * SOURCE_ROW_COUNT :] if row["label"] == "体育"][: SOURCE_ROW_COUNT // 3]
    rows_by_source = {
        "random": dev_rows[:SOURCE_ROW_COUNT],
        "sports": [*sports_rows, *dev_rows[SOURCE_ROW_COUNT + len(sports_rows) : 2 * SOURCE_ROW_COUNT]],
    }
    store = Store()
    for source, rows in rows_by_source.items():
        store.submit([{"id": row["id"], "title": row["title"]} for row in rows], source)
    store.run()
    for drift in compute_drift(Workspace()).sources:
        top_classes = drift.recent.class_counts.most_common(1)
        print(f"Drift of {drift.source}: {drift.class_distance:.2f}, {top_classes}, alerts {drift.list_alerts()}")


def main() -> None:
    """Run each scenario."""
    parser = create_parser(__doc__)
    parser.add_argument("--work", type=Path, help="a new directory for the workspaces and models")
    options = parser.parse_args()
    work_directory = create_work_directory(options.work)
    training_rows = load_rows(options.data_directory, "train")[:TRAINING_ROW_COUNT]
    dev_rows = load_rows(options.data_directory, "dev")
    dev_path = write_jsonl(work_directory / "dev.jsonl", dev_rows[:DEV_ROW_COUNT])
    score_renames(work_directory, training_rows, dev_path)
    score_split(work_directory, training_rows, dev_path)
    measure_drift(work_directory, dev_rows)


if __name__ == "__main__":
    main()
