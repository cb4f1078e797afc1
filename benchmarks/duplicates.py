"""Score duplicate detection on edited copies of real clips, and on clips that only look alike, in one workspace."""

import random
import sys
import tempfile
from collections import Counter
from itertools import combinations
from pathlib import Path

from harness import Row, compute_profiles, create_parser, load_media_rows

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from video_edits import DISGUISES, EDITS, write_edited_copies


def create_copy_rows(feed_rows: list[Row], near_duplicate_rows: list[Row], output_directory: Path) -> list[Row]:
    """Write edited copies of each feed clip. Return their rows, and those of the first near-duplicate's copies.

    A row's `group` is the id of its original, and `edit` names how it was made.
    """
    copy_rows = [
        {"id": path.name, "video": path, "group": row["id"], "edit": path.stem.rpartition("-")[2]}
        for row in feed_rows
        for path in write_edited_copies(row["video"], output_directory, EDITS | DISGUISES)
    ]
    original, *candidates = near_duplicate_rows
    return copy_rows + [
        row | {"group": original["id"], "edit": "near-duplicates"}
        for row in candidates
        if row["group"] == original["group"]
    ]


def main() -> None:
    data_directory = create_parser(__doc__).parse_args().data_directory
    feed_rows = load_media_rows(data_directory, "short-video-feed")
    near_duplicate_rows = load_media_rows(data_directory, "near-duplicates")
    action_rows = load_media_rows(data_directory, "ucf101-11", "dev")
    with tempfile.TemporaryDirectory() as directory_name:
        work_directory = Path(directory_name)
        copy_rows = create_copy_rows(feed_rows, near_duplicate_rows, work_directory)
        copy_ids = {row["id"] for row in copy_rows}
        original_rows = feed_rows + [row for row in near_duplicate_rows if row["id"] not in copy_ids]
        rows = [*(row | {"group": row["id"]} for row in original_rows), *copy_rows, *action_rows]
        random.Random(0).shuffle(rows)
        profiles = compute_profiles(work_directory / "run", rows)
    canonical_ids = {profile.id: profile.duplicate_of or profile.id for profile in profiles}

    print("| Figure | Result |\n|---|---|")
    hit_counts = Counter(row["edit"] for row in copy_rows if canonical_ids[row["id"]] == canonical_ids[row["group"]])
    for edit, copy_count in Counter(row["edit"] for row in copy_rows).items():
        print(f"| Copies found, {edit} | {hit_counts[edit]} of {copy_count} |")
    canonical_count = sum(canonical_ids[row["id"]] == row["id"] for row in feed_rows)
    print(f"| The original is the one kept | {canonical_count} of {len(feed_rows)} |")

    false_pairs = []
    action_pair_count = 0
    for row, other_row in combinations(rows, 2):
        if canonical_ids[row["id"]] != canonical_ids[other_row["id"]]:
            continue
        if row["group"] != other_row["group"]:
            false_pairs.append((row["id"], other_row["id"]))
        elif row in action_rows:
            action_pair_count += 1
    print(f"| Pairs between groups | {false_pairs} |")
    print(f"| Pairs within a `ucf101-11` group | {action_pair_count} |")


if __name__ == "__main__":
    main()
