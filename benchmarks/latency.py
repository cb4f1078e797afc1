"""Time `understanding run` of one title as a whole process, and warm `analyze_item` in Python and over HTTP."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from airflow_server import start_airflow
from harness import Row, create_parser, load_text_rows, measure_median_s, run_cli, write_feed
from understanding import Store

RUN_COUNT = 3
TITLE_COUNT = 64
ARTICLE_COUNT = 15
CALLER_COUNT = 32


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its finished children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def print_times(name: str, function: Callable[[Any], object], arguments: Sequence, item_count: int = 1) -> None:
    """Print the median wall and CPU times of `function` over `arguments`, divided by the `item_count` of one call."""
    wall_times_s = []
    cpu_times_s = []
    for argument in arguments:
        wall_start = time.perf_counter()
        cpu_start = get_cpu_seconds()
        function(argument)
        wall_times_s.append(time.perf_counter() - wall_start)
        cpu_times_s.append(get_cpu_seconds() - cpu_start)
    cells = [f"{1000 * median(times_s) / item_count:,.0f} ms" for times_s in (wall_times_s, cpu_times_s)]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_http_times(home: Path, titles: Sequence[Row], articles: Sequence[Row]) -> None:
    """Print the median wall times of `POST /api/analyze` under a local Airflow. The server's CPU time is not known."""
    with start_airflow(home) as server:
        post_row = partial(server.call_api, "/analyze")
        post_row(titles[0])
        for description, rows in (("a title", titles), ("an article", articles)):
            print(f"| `POST /api/analyze` of {description} | {1000 * measure_median_s(post_row, rows):,.0f} ms | |")


def load_rows(data_directory: Path, dataset: str, row_count: int) -> list[Row]:
    """Return the first rows of a text data set, without their labels."""
    rows = load_text_rows(data_directory, dataset)[:row_count]
    return [{key: row[key] for key in ("id", "title", "body") if key in row} for row in rows]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--no-http", action="store_true", help="leave out the rows that start Airflow")
    options = parser.parse_args()
    data_directory = options.data_directory
    titles = load_rows(data_directory, "toutiao", TITLE_COUNT)
    articles = load_rows(data_directory, "thucnews_articles", ARTICLE_COUNT)
    with tempfile.TemporaryDirectory() as directory_name, ThreadPoolExecutor(CALLER_COUNT) as pool:
        work_directory = Path(directory_name)
        feed_path = write_feed(work_directory, titles[:1])
        store = Store(work_directory / "home")
        store.analyze_item(titles[0])
        homes = [work_directory / f"home-{index}" for index in range(RUN_COUNT)]
        print("| Work | Wall time | CPU time |\n|---|---|---|")
        print_times("`run` of one title", lambda home: run_cli(home, "run", feed_path), homes)
        print_times("`analyze_item` of a title", store.analyze_item, titles)
        print_times("`analyze_item` of an article", store.analyze_item, articles)
        print_times(
            f"A title among {CALLER_COUNT} concurrent calls",
            lambda rows: list(pool.map(store.analyze_item, rows)),
            [titles] * RUN_COUNT,
            len(titles),
        )
        if not options.no_http:
            print_http_times(work_directory / "home", titles, articles)


if __name__ == "__main__":
    main()
