"""Train each text method with `understanding train` and its defaults, and score it on `dev` as it is served."""

import random
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from content_models.model_names import SHARED_ENCODER
from harness import Row, create_parser, create_work_directory, load_text_rows, run_cli, run_training, write_jsonl
from understanding.learning import training
from understanding.pipeline.task_registry import load_task_class

SUBSET_SIZES = {"200 labels": 200, "2,000 rows": 2000}
WARM_UP_ROW_COUNT = 20
TAG_BY_THUOCL_DOMAIN = {
    "animal": "动物",
    "caijing": "财经",
    "car": "汽车",
    "food": "美食",
    "law": "法律",
    "lishimingren": "历史",
    "medical": "健康",
}


class Run(NamedTuple):
    """One training run. `subset` is a key of SUBSET_SIZES, or empty for the whole `train` split."""

    task: str
    method: str
    dataset: str
    subset: str = ""
    encoder: str = ""

    @property
    def data_description(self) -> str:
        return ", ".join(filter(None, [self.dataset, self.subset, self.encoder]))

    @property
    def name(self) -> str:
        return f"{self.task} {self.method} {self.data_description}"

    @property
    def directory_name(self) -> str:
        return re.sub(r"\W+", "-", self.name)


RUNS = [
    *(Run("category", method, "thucnews_titles") for method in load_task_class("category").methods),
    *(
        Run("category", method, dataset)
        for method in ("stacked", "bert")
        for dataset in ("nlpcc2017_headlines", "toutiao", "kuairec_captions")
    ),
    *(
        Run("category", "stacked", dataset, encoder=SHARED_ENCODER)
        for dataset in ("thucnews_titles", "toutiao", "kuairec_captions")
    ),
    *(Run("category", method, "thucnews_titles", "200 labels") for method in ("stacked", "bert", "ensemble")),
    *(Run("entities", method, "cluener") for method in load_task_class("entities").methods),
    *(Run("tags", method, "csl") for method in load_task_class("tags").methods),
    *(Run("tag-mapping", method, "toutiao") for method in load_task_class("tag-mapping").methods),
    *(Run("tag-ranking", method, "toutiao", "2,000 rows") for method in load_task_class("tag-ranking").methods),
]
TEACHER_RUNS = [
    Run("category", "bert", "thucnews_titles"),
    Run("entities", "bert", "cluener"),
    Run("tags", "bert", "csl"),
]


def evaluate_model(model_directory: Path, data_directory: Path, dataset: str) -> str:
    """Return two table cells: the metrics on the `dev` split, and the rows per second once the model is loaded."""
    warm_up_rows = load_text_rows(data_directory, dataset)[:WARM_UP_ROW_COUNT]
    list(training.predict(model_directory, write_jsonl(model_directory.with_suffix(".jsonl"), warm_up_rows)))
    start_time = time.perf_counter()
    metrics = training.evaluate(model_directory, data_directory / "text" / dataset / "dev.jsonl.gz")
    rows_per_second = metrics.pop("rows") / (time.perf_counter() - start_time)
    scores = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items() if not name.startswith("f1_"))
    return f"{scores} | {rows_per_second:,.0f}"


def iter_public_triples(data_directory: Path) -> Iterator[Row]:
    """Yield a graph for `graph` tag mapping: Cilin's synonyms, and THUOCL's terms under the name of their domain."""
    for split in ("train", "dev"):
        for row in load_text_rows(data_directory, "cilin_synonyms", split):
            yield from ({"head": row["words"][0], "relation": "alias", "tail": word} for word in row["words"][1:])
    for row in load_text_rows(data_directory, "thuocl", "lexicon"):
        if domain_tag := TAG_BY_THUOCL_DOMAIN.get(row["domain"]):
            yield {"head": row["term"], "relation": "broader", "tail": domain_tag}


def score_run(run: Run, data_directory: Path, work_directory: Path) -> None:
    """Train the model of `run`, and print its table row."""
    train_path = data_directory / "text" / run.dataset / "train.jsonl.gz"
    if run.subset:
        rows = random.Random(0).sample(load_text_rows(data_directory, run.dataset, "train"), SUBSET_SIZES[run.subset])
        train_path = write_jsonl(work_directory / "rows.jsonl", rows)
    model_directory = work_directory / run.directory_name
    arguments: list[object] = ["--model", run.method]
    if run.encoder:
        arguments += ["--encoder", run.encoder]
    if run.method == "graph":
        arguments += ["--graph", write_jsonl(work_directory / "graph.jsonl", iter_public_triples(data_directory))]
    result = run_training(work_directory / "home", run.task, train_path, model_directory, *arguments)
    cells = evaluate_model(model_directory, data_directory, run.dataset)
    print(f"| {run.task} | {run.method} | {run.data_description} | {result.seconds:.0f} s | {cells} |", flush=True)


def score_student(data_directory: Path, work_directory: Path) -> None:
    """Distil the trained models of TEACHER_RUNS into one student, and print a table row for each of its tasks."""
    student_directory = work_directory / "student"
    arguments: list[object] = ["--out", student_directory]
    for run in TEACHER_RUNS:
        arguments += ["--teacher", work_directory / run.directory_name]
        arguments += ["--data", data_directory / "text" / run.dataset / "train.jsonl.gz"]
    result = run_cli(work_directory / "home", "distil", *arguments)
    for run in TEACHER_RUNS:
        cells = evaluate_model(student_directory / run.task, data_directory, run.dataset)
        print(f"| {run.task} | student | {run.dataset} | {result.seconds:.0f} s | {cells} |", flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--only", default="", help="a regular expression that selects `TASK METHOD SET` or `student`")
    parser.add_argument("--work", type=Path, help="the directory for the trained models")
    options = parser.parse_args()
    work_directory = create_work_directory(options.work)
    for run in RUNS:
        if re.search(options.only, run.name):
            score_run(run, options.data_directory, work_directory)
    if re.search(options.only, "student"):
        score_student(options.data_directory, work_directory)


if __name__ == "__main__":
    main()
