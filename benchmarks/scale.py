"""Time reads, `similar`, export and a small run on a store of generated profiles. Use an idle machine.

The store is the empty database that UNDERSTANDING_STORE_URL names, or else SQLite. The small run is also timed in a
new SQLite workspace.
"""

import os
import random
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any
from unittest import mock

import numpy as np
from sqlalchemy import Connection, select

from harness import Row, create_parser, load_text_rows, measure_median_s, run_cli, write_feed
from synthetic_store import generate_store
from understanding import Store
from understanding.pipeline.plan import create_plan
from understanding.services import ingest, processing
from understanding.store import schema, vectors
from understanding.store.workspace import Workspace

NEIGHBOUR_COUNT = 10
SMALL_RUN_COUNT = 3
SMALL_RUN_SIZE = 10


def format_median_ms(function: Callable[[Any], object], arguments: Iterable) -> str:
    """Call `function` once with each of `arguments`, and return the median time as a table cell."""
    return f"{1000 * measure_median_s(function, arguments):.2f} ms"


def find_exact_neighbours(home: Path, query_ids: list[str], **filters: Any) -> list[set[str]]:
    """Return the ids of the nearest items to each of `query_ids` that match `filters`, by exhaustive search."""
    store = Store(home)
    query_vectors = store.embeddings(query_ids).vectors
    allowed_ids = set(store.embeddings(**filters).ids) if filters else None
    neighbour_lists: list[list[tuple[float, str]]] = [[] for _ in query_ids]
    with Workspace(home).begin_read() as connection:
        for item_ids, matrix in vectors.stream_vectors(connection, "text"):
            score_matrix = query_vectors @ matrix.T
            if allowed_ids is not None:
                score_matrix[:, [item_id not in allowed_ids for item_id in item_ids]] = -np.inf
            for neighbours, scores, query_id in zip(neighbour_lists, score_matrix, query_ids, strict=True):
                top_indices = np.argsort(-scores)[: NEIGHBOUR_COUNT + 1]  # One may be the query item.
                neighbours += [(scores[index], item_ids[index]) for index in top_indices if item_ids[index] != query_id]
                neighbours.sort(reverse=True)
                del neighbours[NEIGHBOUR_COUNT:]
    return [{item_id for _, item_id in neighbours} for neighbours in neighbour_lists]


def compute_recall(home: Path, query_ids: list[str], **filters: Any) -> float:
    """Return the mean share of the exact nearest neighbours that `Store.similar` returns."""
    store = Store(home)
    recalls = []
    for query_id, expected_ids in zip(query_ids, find_exact_neighbours(home, query_ids, **filters), strict=True):
        actual_ids = {match.id for match in store.similar(query_id, NEIGHBOUR_COUNT, **filters)}
        recalls.append(len(actual_ids & expected_ids) / NEIGHBOUR_COUNT)
    return mean(recalls)


def measure_write_lock_s(home: Path, rows: list[Row]) -> float:
    """Return the seconds in write transactions per new title. Writes are serialised, so this limits a cluster."""
    workspace = Workspace(home)
    begin_write = workspace.begin_write
    durations_s = []

    @contextmanager
    def begin_timed_write() -> Iterator[Connection]:
        start_time = time.perf_counter()
        with begin_write() as connection:
            yield connection
        durations_s.append(time.perf_counter() - start_time)

    with mock.patch.object(workspace, "begin_write", begin_timed_write):
        plan = create_plan(workspace)
        unique_source = str(time.time_ns())
        ingest.submit_rows(plan, [{"title": row["title"]} for row in rows], unique_source)
        processing.run_pass(plan, "text", "benchmark")
    return sum(durations_s) / len(rows)


def measure_small_runs(home: Path, rows: list[Row]) -> str:
    """Return the median time of a run of a few new items, in the workspace at `home` and in an empty one."""
    large_store_seconds = []
    empty_store_seconds = []
    with tempfile.TemporaryDirectory() as work_directory:
        for run_index in range(SMALL_RUN_COUNT):
            batch = rows[run_index * SMALL_RUN_SIZE : (run_index + 1) * SMALL_RUN_SIZE]
            new_rows = [row | {"id": f"{time.time()}-{row['id']}"} for row in batch]
            feed_path = write_feed(Path(work_directory, f"feed{run_index}"), new_rows)
            large_store_seconds.append(run_cli(home, "run", feed_path).seconds)
            with mock.patch.dict(os.environ, {"UNDERSTANDING_STORE_URL": ""}):
                empty_store_seconds.append(run_cli(Path(work_directory, f"empty{run_index}"), "run", feed_path).seconds)
    return f"{median(large_store_seconds):.1f} s; {median(empty_store_seconds):.1f} s"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("home", type=Path, help="a new directory, or a workspace that this script has generated")
    parser.add_argument("--items", type=int, default=1_000_000)
    options = parser.parse_args()
    home = options.home
    figures = {}
    if not home.exists():
        figures["Building the vector index"] = f"{generate_store(options.data_directory, home, options.items):.0f} s"
    with Workspace(home).begin_read() as connection:
        item_ids = connection.scalars(select(schema.vectors.c.item_id)).all()
    sampled_ids = random.Random(0).sample(item_ids, 2000)
    store = Store(home)

    figures["`get`"] = format_median_ms(store.get, sampled_ids)
    for description, filters in (("`similar`", {}), ("`similar`, in one source of five", {"source": "partner1"})):
        latency = format_median_ms(partial(store.similar, **filters), sampled_ids[:200])
        recall = compute_recall(home, sampled_ids[:100], **filters)
        figures[description] = f"{latency}, recall@{NEIGHBOUR_COUNT} {recall:.3f}"
    figures["`similar`, in one category"] = format_median_ms(partial(store.similar, category="体育"), sampled_ids[:30])
    for description, filter_arguments in (("a fifth", ["--source", "partner1"]), ("all", [])):
        result = run_cli(home, "export", "--out", os.devnull, *filter_arguments)
        figures[f"`export` of {description}"] = f"{result.seconds:.0f} s, {result.peak_mb:,.0f} MB"

    rows = load_text_rows(options.data_directory, "toutiao")
    figures["`run` of ten new items; in an empty store"] = measure_small_runs(home, rows)
    lock_seconds = measure_write_lock_s(home, rows[SMALL_RUN_COUNT * SMALL_RUN_SIZE :])
    figures["The write lock, for each new title"] = f"{1000 * lock_seconds:.2f} ms"

    print(f"| Of {len(item_ids):,} items | |\n|---|---|")
    for description, value in figures.items():
        print(f"| {description} | {value} |")


if __name__ == "__main__":
    main()
