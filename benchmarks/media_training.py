"""Train each video, audio and image method with `understanding train`, and score it on `dev` as it is served."""

import os
import re
from pathlib import Path

from harness import create_parser, create_work_directory, load_media_training_rows, run_training, write_jsonl
from understanding.learning import training
from understanding.pipeline.task_registry import load_task_class

# Each run is a task, a method and a data set.
RUNS = [
    *(
        (task, method, "ucf101-11")
        for task in ("video-category", "video-tags", "video-embedding")
        for method in load_task_class(task).methods
    ),
    ("audio-category", "vggish", "esc-10"),
    ("faces", "gallery", "lfw-identities"),
    *(("aesthetics", method, "oasis-beauty") for method in load_task_class("aesthetics").methods),
]


def write_split(data_directory: Path, dataset: str, split: str, output_path: Path) -> Path:
    """Write one split of `dataset` to `output_path` as training rows, and return the path."""
    return write_jsonl(output_path, load_media_training_rows(data_directory, dataset, split))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--only", default="", help="a regular expression that selects runs by `TASK METHOD SET`")
    parser.add_argument("--work", type=Path, help="the directory for the trained models")
    options = parser.parse_args()
    data_directory = options.data_directory
    work_directory = create_work_directory(options.work)
    home = work_directory / "home"
    os.environ["UNDERSTANDING_HOME"] = str(home)

    def print_scores(task: str, method: str, dataset: str, model_directory: Path, training_time: str = "") -> None:
        dev_path = write_split(data_directory, dataset, "dev", work_directory / f"{task}-dev.jsonl")
        scores = ", ".join(
            f"{name} {value:.3f}"
            for name, value in training.evaluate(model_directory, dev_path).items()
            if not name.startswith(("first_", "rows"))
        )
        print(f"| {task} | {method} | {dataset} | {training_time} | {scores} |", flush=True)

    for task, method, dataset in RUNS:
        if not re.search(options.only, f"{task} {method} {dataset}"):
            continue
        train_path = write_split(data_directory, dataset, "train", work_directory / f"{task}.jsonl")
        model_directory = work_directory / f"{task}-{method}"
        target_arguments = ["--target", "beauty_mean"] if task == "aesthetics" else []
        result = run_training(home, task, train_path, model_directory, "--model", method, *target_arguments)
        print_scores(task, method, dataset, model_directory, f"{result.seconds:.0f} s")


if __name__ == "__main__":
    main()
