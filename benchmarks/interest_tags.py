"""Score a closed vocabulary of the commonest Toutiao keywords on `toutiao` dev rows, beside string matching."""

import tempfile
from collections import Counter
from pathlib import Path

from content_models.text.metrics import compute_f1_at_k
from harness import compute_profiles, create_parser, load_text_rows, write_jsonl
from understanding.text.normalise import to_name_key

TAG_COUNT = 5


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--size", type=int, default=1000, help="the number of tags in the vocabulary")
    options = parser.parse_args()
    training_rows = load_text_rows(options.data_directory, "toutiao_large", "train")
    keyword_counts = Counter(to_name_key(tag) for row in training_rows for tag in row["tags"] if tag.strip())
    names = [name for name, _ in keyword_counts.most_common(options.size)]

    rows = []
    expected_tags = []
    for row in load_text_rows(options.data_directory, "toutiao"):
        if tags := [name for name in map(to_name_key, row["tags"]) if name in names]:
            rows.append(row)
            expected_tags.append(tags)
    with tempfile.TemporaryDirectory() as work_directory:
        home = Path(work_directory, "home")
        home.mkdir()
        write_jsonl(home / "vocabulary.jsonl", ({"name": name} for name in names))
        (home / "settings.toml").write_text('vocabulary = "vocabulary.jsonl"\nclosed_tags = true\n')
        profiles = compute_profiles(Path(work_directory), rows)

    predictions_by_method = {
        "The pipeline": [[tag.name for tag in profile.tags] for profile in profiles],
        "String matching": [[name for name in names if name in row["title"].lower()] for row in rows],
    }
    print(f"| Method | F1@{TAG_COUNT} on the {len(rows)} rows with one of {len(names):,} tags |\n|---|---|")
    for method, predicted_tags in predictions_by_method.items():
        print(f"| {method} | {compute_f1_at_k(TAG_COUNT, zip(expected_tags, predicted_tags, strict=True)):.3f} |")


if __name__ == "__main__":
    main()
