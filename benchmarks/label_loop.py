"""Measure what generated labels and retraining add to the final profiles, with a mock language model.

The store holds `train` items, and the mock answers from their labels, with errors. The `dev` items arrive afterwards
and are never sent, so only a retrained model can change their profiles.
"""

import random
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from content_models.text.metrics import compute_f1_at_k, compute_micro_f1
from harness import Row, create_parser, create_work_directory, load_text_rows, run_cli, write_jsonl
from understanding import Profile, Store
from understanding.profile import LabelTask
from understanding.text.normalise import fold_text

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from mock_language_model import MockLanguageModel

MAX_CHARACTERS = 2000
"""The default of `language_model.max_characters`."""
TOUTIAO_NAMES = dict(
    zip(
        "story culture entertainment sports finance house car edu tech military travel world agriculture game".split(),
        "故事 文化 娱乐 体育 财经 房产 汽车 教育 科技 军事 旅游 国际 农业 游戏".split(),
        strict=True,
    )
)
YOUKU_TYPES = {"PER": "person", "TELEVISION": "video"}
WEIBO_TYPES = {"PER.NAM": "person", "ORG.NAM": "organization", "LOC.NAM": "place", "GPE.NAM": "place"}


class Case(NamedTuple):
    """A data set's task, and the function that returns a row's label, or None to omit the row."""

    task: LabelTask
    get_label: Callable[[Row], object]


def _get_entities(row: Row, types: dict[str, str]) -> list[Row]:
    return [
        {"text": row["text"][span["start"] : span["end"]], "type": types[span["type"]]}
        for span in row["entities"]
        if span["type"] in types
    ]


CASES = {
    "csldcp": Case("category", lambda row: row["label"][-1]),
    "toutiao": Case("category", lambda row: TOUTIAO_NAMES.get(row["label"].removeprefix("news_"))),
    "nlpcc2017_headlines": Case("category", lambda row: row["label"]),
    "inspec": Case("tags", lambda row: row["tags"]),
    "csl": Case("tags", lambda row: row["tags"]),
    "weibo_ner": Case("entities", lambda row: _get_entities(row, WEIBO_TYPES)),
    "youku_ner": Case("entities", lambda row: _get_entities(row, YOUKU_TYPES)),
}


def load_rows(data_directory: Path, dataset: str, split: str, count: int) -> list[Row]:
    """Return a sample of `count` rows, each with a `title`, a `body` and a `label`."""
    rows = []
    for row in load_text_rows(data_directory, dataset, split):
        label = CASES[dataset].get_label(row)
        if label is not None:
            title = row.get("text", row.get("title"))
            rows.append({"id": f"{split}-{row['id']}", "title": title, "body": row.get("body", ""), "label": label})
    return random.Random(0).sample(rows, min(count, len(rows)))


def list_choices(task: LabelTask, rows: Sequence[Row]) -> list[str]:
    """Return the classes or the entity types in `rows`."""
    if task == "category":
        return sorted({row["label"] for row in rows})
    return sorted({entity["type"] for row in rows for entity in row["label"]}) if task == "entities" else []


def build_noisy_answer(task: LabelTask, row: Row, choices: Sequence[str], error_rate: float, is_biased: bool) -> Row:
    """Return the row's label, with each class, tag or entity wrong with probability `error_rate`.

    A wrong class is any other, or with `is_biased` always the first. A wrong tag is a random part of the text, so it
    passes validation. A wrong entity has another type.
    """
    rng = random.Random(row["id"])

    def choose_name(name: str) -> str:
        if rng.random() >= error_rate:
            return name
        return choices[0] if is_biased else rng.choice([choice for choice in choices if choice != name])

    def choose_tag(tag: str) -> str:
        if rng.random() >= error_rate:
            return tag
        text = f"{row['title']} {row['body']}"
        start = rng.randrange(len(text))
        return rng.choice(text.split()) if text.isascii() else text[start : start + len(tag)]

    if task == "category":
        return {"category": choose_name(row["label"])}
    if task == "tags":
        return {"tags": [choose_tag(tag) for tag in row["label"]]}
    return {"entities": [entity | {"type": choose_name(entity["type"])} for entity in row["label"]]}


def score_profiles(task: LabelTask, rows: Sequence[Row], profiles: Sequence[Profile], choices: Sequence[str]) -> float:
    """Return the accuracy, the tags' F1@5, or the micro F1 of the distinct entities whose type is in `choices`."""
    pairs = list(zip((row["label"] for row in rows), profiles, strict=True))
    if task == "category":
        return mean(profile.category is not None and profile.category.path == [label] for label, profile in pairs)
    if task == "tags":
        tag_lists = [(list(map(fold_text, tags)), [tag.name for tag in profile.tags]) for tags, profile in pairs]
        return compute_f1_at_k(5, tag_lists)
    return compute_micro_f1(
        (
            {(entity["text"], entity["type"]) for entity in entities},
            {(entity.text, entity.type) for entity in profile.entities if entity.type in choices},
        )
        for entities, profile in pairs
    )


def write_source_feed(home: Path, source: str, rows: Sequence[Row]) -> Path:
    """Write `rows` without their labels, and return the path."""
    return write_jsonl(home / f"{source}.jsonl", ({key: row[key] for key in ("id", "title", "body")} for row in rows))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("datasets", nargs="+", choices=CASES)
    parser.add_argument("--items", type=int, default=3000, help="the number of train items in the store")
    parser.add_argument("--dev-items", type=int, default=1000)
    parser.add_argument("--requests", type=int, default=500)
    parser.add_argument("--error-rates", type=float, nargs="+", default=[0.15])
    parser.add_argument("--biased", action="store_true", help="every wrong answer is the same class or type")
    parser.add_argument("--work-directory", type=Path, help="keeps the processed stores, for the next call")
    options = parser.parse_args()
    work_directory = create_work_directory(options.work_directory)
    print("| Set | Errors | Promoted | Stored: before | With labels | Retrained | `dev`: before | Retrained |")
    print("|---|---|---|---|---|---|---|---|")
    for dataset in options.datasets:
        task = CASES[dataset].task
        rows_by_source = {
            "train": load_rows(options.data_directory, dataset, "train", options.items),
            "dev": load_rows(options.data_directory, dataset, "dev", options.dev_items),
        }
        initial_home = work_directory / f"{dataset}-{options.items}-{options.dev_items}"
        choices = list_choices(task, rows_by_source["train"])
        prepare_store(initial_home, task, rows_by_source, choices)
        for error_rate in options.error_rates:
            home = work_directory / "home"
            shutil.rmtree(home, ignore_errors=True)
            shutil.copytree(initial_home, home)
            answers_by_id = {
                row["id"]: build_noisy_answer(task, row, choices, error_rate, options.biased)
                for row in rows_by_source["train"]
            }
            cells = run_loop(home, task, rows_by_source, choices, answers_by_id, options.requests)
            print(f"| `{dataset}`, {task} | {error_rate:.0%} | {' | '.join(cells)} |", flush=True)


def prepare_store(home: Path, task: LabelTask, rows_by_source: dict[str, list[Row]], choices: Sequence[str]) -> None:
    """Process both splits in the workspace `home`. A category's classes are bare names."""
    home.mkdir(exist_ok=True)
    write_jsonl(home / "classes.jsonl", ({"path": name} for name in choices))
    (home / "settings.toml").write_text("taxonomy = 'classes.jsonl'\n" if task == "category" else "")
    for source, rows in rows_by_source.items():
        run_cli(home, "run", write_source_feed(home, source, rows), "--source", source)


def run_loop(
    home: Path,
    task: LabelTask,
    rows_by_source: dict[str, list[Row]],
    choices: Sequence[str],
    answers_by_id: dict[str, Row],
    request_count: int,
) -> list[str]:
    """Generate labels, retrain and backfill in the workspace `home`, and return the table's cells."""
    store = Store(home)

    def score_source(source: str) -> str:
        rows = rows_by_source[source]
        profiles = store.get_many(f"{source}:{row['id']}" for row in rows)
        return f"{score_profiles(task, rows, profiles, choices):.3f}"

    initial_score = score_source("train")
    initial_dev_score = score_source("dev")
    dev_ids = [f"dev:{row['id']}" for row in rows_by_source["dev"]]
    for item_id in dev_ids:
        store.hide(item_id)
    answers_by_text = {
        (profile.title[:MAX_CHARACTERS], profile.body[:MAX_CHARACTERS]): answers_by_id[profile.id.partition(":")[2]]
        for profile in store.scan(source="train")
    }
    with MockLanguageModel(lambda texts: answers_by_text[texts.get("title", ""), texts.get("body", "")]) as server:
        with (home / "settings.toml").open("a", encoding="utf-8") as settings_file:
            settings_file.write(f"{server.settings}daily_requests = {request_count}\n")
            if task == "entities":
                settings_file.write(f"entity_types = {choices}\n")
        print(store.generate_labels(task), file=sys.stderr)
    labelled_score = score_source("train")
    retraining_output = run_cli(home, "retrain").output
    print(retraining_output, file=sys.stderr)
    for item_id in dev_ids:
        store.unhide(item_id)
    run_cli(home, "run")
    promoted_cell = "yes" if "is active" in retraining_output else "no"
    return [promoted_cell, initial_score, labelled_score, score_source("train"), initial_dev_score, score_source("dev")]


if __name__ == "__main__":
    main()
