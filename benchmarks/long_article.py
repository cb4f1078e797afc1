"""Measure the peak memory of `run` for one article of nearly the maximum length, beside that for one real article."""

import tempfile
from pathlib import Path

from harness import create_parser, load_text_rows, run_cli, write_feed

ARTICLE_DATASET = "thucnews_articles"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--characters", type=int, default=490_000)
    options = parser.parse_args()
    rows = load_text_rows(options.data_directory, ARTICLE_DATASET, "train")
    long_body = "\n".join(row["body"] for row in rows)[: options.characters]
    with tempfile.TemporaryDirectory() as work_directory:
        for name, body in (("short", rows[0]["body"]), ("long", long_body)):
            feed_path = write_feed(Path(work_directory, name), [rows[0] | {"body": body}])
            result = run_cli(feed_path.parent / "home", "run", feed_path)
            print(f"| {len(body):,} characters | {result.seconds:.0f} s | {result.peak_mb:,.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
