"""Score the default quality model and moderation rules on dev rows and held-out examples, and time the stage."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from harness import Row, create_parts_parser, load_text_rows, run_parts, write_feed
from understanding import Profile, Store
from understanding.pipeline.plan import create_plan
from understanding.pipeline.runner import PassReport
from understanding.services import ingest, processing
from understanding.store.workspace import Workspace

EXAMPLES_PATH = Path(__file__).parents[1] / "recipes" / "examples" / "quality" / "held_out" / "evaluation.txt"
LABELLED_SETS = {
    "clickbait_zh": ("clickbait", "clickbait"),
    "clickbait_en": ("clickbait", "clickbait"),
    "cold_offensive": ("offensive", "offensive"),
    "spam_sms_zh": ("advertisement", "spam"),
}
"""The score that each data set measures, and the data set's positive label."""
NEWS_SETS = ("thucnews_articles", "bbc_news", "toutiao")


def process_rows(directory: Path, rows: Sequence[Row]) -> tuple[list[Profile], PassReport]:
    """Run the default text pass on `rows` in a new workspace. A row's `text` is its body."""
    feed_path = write_feed(directory, [{"body": row.get("text", "")} | row for row in rows])
    plan = create_plan(Workspace(directory / "home"))
    plan.sync_store()
    ingest.ingest_paths(plan, [feed_path])
    report = processing.run_pass(plan, "text", "benchmark")
    return Store(directory / "home").get_many(row["id"] for row in rows), report


def count_quarantined(profiles: Sequence[Profile]) -> int:
    return sum(profile.moderation.status == "quarantined" for profile in profiles)


def score_labelled_sets(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield each data set's AUC, beside that of character n-grams that are trained on that set alone."""
    yield "| Data set | Rows | AUC | Baseline | Positives quarantined | Negatives quarantined |"
    yield "|---|---|---|---|---|---|"
    for dataset, (label, positive_label) in LABELLED_SETS.items():
        training_rows = load_text_rows(data_directory, dataset, "train")
        rows = load_text_rows(data_directory, dataset)
        text_key = "text" if "text" in rows[0] else "title"
        vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), min_df=2, sublinear_tf=True)
        baseline = make_pipeline(vectorizer, LogisticRegression(alpha=0.1))
        baseline.fit(
            [row[text_key] for row in training_rows], [row["label"] == positive_label for row in training_rows]
        )
        targets = [row["label"] == positive_label for row in rows]
        baseline_auc = roc_auc_score(targets, baseline.decision_function([row[text_key] for row in rows]))

        profiles, _ = process_rows(work_directory / dataset, rows)
        auc = roc_auc_score(targets, [profile.quality.scores[label] for profile in profiles])
        groups = [
            [profile for profile, target in zip(profiles, targets, strict=True) if target == side] for side in (1, 0)
        ]
        counts = " | ".join(f"{count_quarantined(group)} of {len(group)}" for group in groups)
        yield f"| `{dataset}` | {len(rows):,} | {auc:.3f} | {baseline_auc:.3f} | {counts} |"


def score_examples(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield, for each group of the held-out examples, how many have their first label flagged and are quarantined."""
    rows = []
    for line in EXAMPLES_PATH.read_text(encoding="utf-8").splitlines():
        if line.startswith("#"):
            label = next((name for name in line.split()[1:] if not name.startswith("?")), None)
        else:
            title, _, body = line.rpartition("|")
            rows.append({"id": str(len(rows)), "title": title, "body": body, "label": label})
    profiles_by_label = defaultdict(list)
    for row, profile in zip(rows, process_rows(work_directory / "examples", rows)[0], strict=True):
        profiles_by_label[row["label"]].append(profile)
    yield "| Model-labelled examples | Items | Flagged as such | Quarantined |\n|---|---|---|---|"
    for label, profiles in profiles_by_label.items():
        flagged_count = sum(label in profile.quality.flagged_labels for profile in profiles) if label else ""
        yield f"| {label or 'ordinary'} | {len(profiles)} | {flagged_count} | {count_quarantined(profiles)} |"


def score_news(data_directory: Path, work_directory: Path) -> Iterator[str]:
    """Yield how much real news is quarantined, and the stage's share of the time of all stages."""
    yield "| News | Items | Quarantined | Time in `quality` |\n|---|---|---|---|"
    for dataset in NEWS_SETS:
        profiles, report = process_rows(work_directory / dataset, load_text_rows(data_directory, dataset))
        time_share = report.stage_seconds["quality"] / sum(report.stage_seconds.values())
        yield f"| `{dataset}` | {len(profiles):,} | {count_quarantined(profiles)} | {time_share:.1%} |"


PARTS = {"examples": score_examples, "sets": score_labelled_sets, "news": score_news}


def main() -> None:
    run_parts(PARTS, create_parts_parser(__doc__, PARTS, "a new directory for the workspaces").parse_args())


if __name__ == "__main__":
    main()
