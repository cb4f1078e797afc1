"""Time `understanding run` beside a baseline script of stock libraries. Use an idle machine.

`understanding run` is timed as a whole process, in a new workspace, with the compiled networks already cached. The
baseline reports its own time, which excludes loading its models.
"""

import json
import sys
import tempfile
from pathlib import Path

import understanding
from harness import CommandResult, create_parser, load_media_rows, load_text_rows, run_timed, write_feed


def run_feed(python: str, home: Path, feed_path: Path) -> CommandResult:
    """Run `understanding run` as installed for `python`. With -P, the working directory's code is not imported."""
    return run_timed(["-P", "-m", "understanding", "run", feed_path], home, python)


def print_row(description: str, seconds: float, peak_mb: float, baseline_seconds: float | None = None) -> None:
    ratio = f"{baseline_seconds / seconds:.1f}×" if baseline_seconds else ""
    print(f"| {description} | {seconds:.1f} s | {ratio} | {peak_mb:,.0f} MB |", flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("stock_stack", type=Path, nargs="?", help="the baseline script; by default, none is timed")
    parser.add_argument("--feed", action="append", choices=["articles", "titles", "videos"])
    parser.add_argument("--compare", metavar="PYTHON", help="the interpreter of another installation to time")
    options = parser.parse_args()
    data_directory = options.data_directory
    titles = load_text_rows(data_directory, "toutiao") + load_text_rows(data_directory, "toutiao", "train")
    rows_by_feed = {
        "articles": load_text_rows(data_directory, "thucnews_articles")[:100],
        "titles": titles[:2000],
        "videos": load_media_rows(data_directory, "short-video-feed"),
    }
    pythons = {"this installation": sys.executable}
    if options.compare:
        pythons["the other installation"] = options.compare
    with tempfile.TemporaryDirectory() as directory_name:
        work_directory = Path(directory_name)
        for name, python in pythons.items():
            run_feed(python, work_directory / name / "warm-up", Path(understanding.__file__).parent / "sample")
        print("| Feed | Program | Time | Speed-up | Memory |\n|---|---|---|---|---|")
        for feed_name in options.feed or rows_by_feed:
            rows = rows_by_feed[feed_name]
            feed_path = write_feed(work_directory / feed_name, rows)
            description = f"{len(rows):,} {feed_name}"
            baseline_seconds = None
            if options.stock_stack:
                result = run_timed([options.stock_stack, feed_path])
                baseline_seconds = json.loads(result.output.splitlines()[-1])["work_s"]
                print_row(f"{description} | the baseline", baseline_seconds, result.peak_mb)
            for name, python in pythons.items():
                result = run_feed(python, work_directory / name / feed_name, feed_path)
                print_row(f"{description} | {name}", result.seconds, result.peak_mb, baseline_seconds)


if __name__ == "__main__":
    main()
