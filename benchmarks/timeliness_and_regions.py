"""Score `ttl_class` and `regions` on 200 model-labelled dev rows beside simple baselines, and measure their cost.

The labels are in `timeliness_and_regions.tsv`. A row's region is right if the first one is among its labelled codes, or
if it has none and is labelled with none.
"""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from harness import (
    Row,
    compute_profiles,
    create_parts_parser,
    load_text_rows,
    run_cli,
    run_parts,
    run_timed,
    write_feed,
)
from understanding.store.activity import RETENTION_HOURS, load_recent_activity
from understanding.store.workspace import Workspace
from understanding.taxonomy.regions import load_region_table

LABELS_PATH = Path(__file__).with_suffix(".tsv")
STAGE_NAMES = ("timeliness", "regions")
COST_ROW_COUNTS = {"toutiao": 2000, "thucnews_articles": 100}
START_UP_SCRIPT = """
import time
from understanding.components import Categorise, Entities
from understanding.learning.inference import create_setup, load_stages
setup = create_setup()
start_time = time.process_time()
from understanding.components import Regions, TimelinessStage
for stage in load_stages([Regions, TimelinessStage], setup):
    stage.model()
print(time.process_time() - start_time)
"""


def load_labelled_rows(data_directory: Path) -> list[Row]:
    """Return the dev rows with their `dataset`, `ttl_class` and `regions`."""

    @cache
    def load_rows_by_id(dataset: str) -> dict[str, Row]:
        return {row["id"]: row for row in load_text_rows(data_directory, dataset)}

    with LABELS_PATH.open(encoding="utf-8") as labels_file:
        labels = list(csv.DictReader(labels_file, delimiter="\t"))
    return [
        load_rows_by_id(label["dataset"])[label["id"]] | label | {"id": f"{label['dataset']}-{label['id']}"}
        for label in labels
    ]


def match_first_name(text: str) -> str:
    """Return the code of the table's first and then longest name in `text`, or an empty string."""
    matches = [
        (text.index(name), -len(name), entry.code)
        for entry in load_region_table().values()
        for name in (entry.name, *entry.aliases.split("|"))
        if len(name) > 1 and name in text
    ]
    return min(matches)[-1] if matches else ""


def format_accuracies(method: str, rows: Sequence[Row], hits: Sequence[bool]) -> str:
    """Return a table row with the overall accuracy, and that of each data set."""
    hits_by_dataset = defaultdict(list)
    for row, is_hit in zip(rows, hits, strict=True):
        hits_by_dataset[row["dataset"]].append(is_hit)
    accuracies = " | ".join(f"{sum(group) / len(group):.3f}" for group in (hits, *hits_by_dataset.values()))
    return f"| {method} | {accuracies} |"


def score_accuracy(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield the accuracy of the pipeline with default settings, and of the baselines."""
    rows = load_labelled_rows(data_directory)
    profiles = compute_profiles(work_directory / "accuracy", rows)
    row_counts = Counter(row["dataset"] for row in rows)
    yield f"| Method | All | {' | '.join(f'{dataset} ({count})' for dataset, count in row_counts.items())} |"
    yield "|---" * (2 + len(row_counts)) + "|"

    expected_classes = [row["ttl_class"] for row in rows]
    predicted_classes = [profile.timeliness.ttl_class for profile in profiles]
    [(majority_class, _)] = Counter(expected_classes).most_common(1)
    class_pairs = list(zip(expected_classes, predicted_classes, strict=True))
    yield format_accuracies("ttl_class", rows, [expected == predicted for expected, predicted in class_pairs])
    yield format_accuracies(f"Always {majority_class}", rows, [name == majority_class for name in expected_classes])

    codes_by_method = {
        "regions": [profile.regions[0].code if profile.regions else "" for profile in profiles],
        "No region": [""] * len(rows),
        "First name in the text": [match_first_name(f"{profile.title}\n{profile.body}") for profile in profiles],
        "First name in the title": [match_first_name(profile.title) for profile in profiles],
    }
    for method, codes in codes_by_method.items():
        hits = [code in row["regions"].split(" ") for row, code in zip(rows, codes, strict=True)]
        yield format_accuracies(method, rows, hits)
    yield f"\n(expected, predicted) counts: {sorted(Counter(class_pairs).items())}"
    located_pairs = [(row, code) for row, code in zip(rows, codes_by_method["regions"], strict=True) if row["regions"]]
    located_hit_count = sum(code in row["regions"].split() for row, code in located_pairs)
    yield f"Right among the rows that have a region: {located_hit_count} of {len(located_pairs)}"
    yield f"Local items: {[profile.id for profile in profiles if any(region.local for region in profile.regions)]}"


def measure_cost(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield the time that the two stages take in a run, and that they need to start in a new process."""
    start_up_s = float(run_timed(["-c", START_UP_SCRIPT], work_directory / "start-up").output)
    yield "| Feed | Run | `timeliness` | `regions` | Their start-up | Share |\n|---|---|---|---|---|---|"
    for dataset, row_count in COST_ROW_COUNTS.items():
        home = work_directory / dataset / "home"
        feed_path = write_feed(home.parent, load_text_rows(data_directory, dataset, "train")[:row_count])
        run_s = run_cli(home, "run", feed_path).seconds
        with Workspace(home).begin_read() as db:
            activity_rows = load_recent_activity(db, RETENTION_HOURS)
        durations_s = [sum(row.seconds for row in activity_rows if row.stage == name) for name in STAGE_NAMES]
        cells = " | ".join(f"{seconds:.3f} s" for seconds in (*durations_s, start_up_s))
        yield f"| {row_count} of {dataset} | {run_s:.1f} s | {cells} | {(sum(durations_s) + start_up_s) / run_s:.1%} |"


PARTS = {"accuracy": score_accuracy, "cost": measure_cost}


def main() -> None:
    run_parts(PARTS, create_parts_parser(__doc__, PARTS, "the directory for the workspaces").parse_args())


if __name__ == "__main__":
    main()
