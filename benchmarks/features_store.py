"""Measure the rows of `features.py` that need a populated store: learning, queries, exports and maintenance.

The work directory keeps each prepared workspace for later runs. Measurements use temporary copies.
"""

import shutil
import statistics
import tempfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl

from airflow_server import start_airflow
from features_queries import PICTURE_SEARCH_FEATURE, POOL_NAME, Query, StoreQueries
from harness import (
    SIMULATION_START_TIME,
    Row,
    load_text_rows,
    measure_seconds,
    run_cli,
    write_feed,
    write_jsonl,
)
from pictures import list_photos
from result_table import ResultTable
from search import TITLE_DATASET
from timers import WallTimer
from understanding import Store
from understanding.behaviour.simulation import SimulatedItem, simulate_events
from understanding.store import queue
from understanding.store.workspace import Workspace

SMALL_STORE_SIZE = 500
CORRECTED_PERCENT = 3
EVENTS_PER_ITEM = 10
CLI_RUN_COUNT = 3
SETTINGS = f"taxonomy = 'classes.jsonl'\nsettle_s = 0\npools.{POOL_NAME}.rank_by = 'click'\n"
EVENT_FILE = "events/log.parquet"
DAG_BY_COMMAND = {"knowledge": "knowledge", "events": "behaviour", "retrain": "retraining"}
SUBMISSION_FEATURE = "Submitting rows"


def _count_corrections(rows: list[Row]) -> int:
    return CORRECTED_PERCENT * len(rows) // 100


def _populate_workspace(rows: list[Row], home: Path) -> None:
    """Process `rows`, correct the category of some, and put simulated events into the event inbox."""
    home.mkdir(parents=True)
    write_jsonl(home / "classes.jsonl", ({"path": label} for label in sorted({row["label"] for row in rows})))
    (home / "settings.toml").write_text(SETTINGS)
    with Store(home) as store:
        store.run(write_feed(home / "feed", rows))
        for row in rows[: _count_corrections(rows)]:
            store.correct(row["id"], by="labels", category=row["label"])
        store.run()
    items = [SimulatedItem(row["id"], row["label"]) for row in rows]
    user_count = len(rows) * EVENTS_PER_ITEM // 100  # Each user has 100 events.
    events = simulate_events(items, user_count, day_count=10, impressions_per_day=10, start_time=SIMULATION_START_TIME)
    events.write_parquet(home / EVENT_FILE)


def _is_queue_empty(home: Path) -> bool:
    with closing(Workspace(home)) as workspace, workspace.begin_read() as connection:
        return queue.count_entries(connection) == 0


def _get_or_create_workspace(home: Path, create_workspace: Callable[[Path], None]) -> Path:
    """Return `home`, after calling `create_workspace` unless an earlier run has completed it."""
    if not home.exists():
        partial_home = home.with_suffix(".partial")
        shutil.rmtree(partial_home, ignore_errors=True)
        create_workspace(partial_home)
        partial_home.rename(home)
    return home


def _fit_models(populated_home: Path, home: Path) -> None:
    """Copy `populated_home`, and add topics, rates and indexes. Training rankers would take minutes."""
    shutil.copytree(populated_home, home)
    for command in ("knowledge", "events --no-train", "index"):
        run_cli(home, *command.split())


def _add_photo(fitted_home: Path, photo_path: Path, home: Path) -> None:
    shutil.copytree(fitted_home, home)
    run_cli(home, "run", photo_path)


def _measure_learning(populated_home: Path, rows: list[Row], directory: Path, table: ResultTable) -> None:
    """Time the commands of DAG_BY_COMMAND, and their DAGs, on copies of `populated_home`."""
    inputs_by_command = {
        "knowledge": (len(rows), "items"),
        "events": (EVENTS_PER_ITEM * len(rows), "events"),
        "retrain": (_count_corrections(rows), "corrections"),
    }
    rows_by_command = {
        command: table.add_input(f"`{command}`", *size)
        for command, size in inputs_by_command.items()
        if table.is_selected(f"`{command}`")
    }
    if rows_by_command and "CLI" in table.interfaces:
        home = shutil.copytree(populated_home, directory / "learning-cli")
        for command, table_row in rows_by_command.items():
            table_row.add_command_result(table.timer.measure_command(run_cli, home, command))
    if rows_by_command and "Airflow" in table.interfaces:
        with start_airflow(shutil.copytree(populated_home, directory / "learning-airflow")) as server:
            for command, table_row in rows_by_command.items():
                table_row.add_time("Airflow", server.measure_dag_run(DAG_BY_COMMAND[command]))


def _measure_query(query: Query, home: Path, item_count: int, table: ResultTable) -> None:
    table_row = table.add_input(query.feature, item_count, "items")
    if query.python_call and "Python" in table.interfaces:
        table_row.add_time("Python", table.timer.measure_warm_mean(query.python_call, query.arguments))
    for peer_name, peer_call in query.peer_calls.items() if table.has_peers else ():
        table_row.add_peer_time(peer_name, table.peer_timer.measure_warm_mean(peer_call, query.arguments))
    if query.command and "CLI" in table.interfaces:
        results = [
            table.timer.measure_command(run_cli, home, *(word.format(argument) for word in query.command.split()))
            for argument in query.arguments[:CLI_RUN_COUNT]
        ]
        table_row.add_command_result(statistics.median_low(results))


def _measure_routes(queries: list[Query], submitted_rows: list[Row], home: Path, table: ResultTable) -> None:
    with start_airflow(home) as server:
        server.airflow.wait_for_runs(partial(_is_queue_empty, home))
        for query in queries:
            paths = list(map(query.route.format, query.arguments))
            seconds = WallTimer().measure_warm_mean(partial(server.call_api, body=query.body), paths)
            table.rows[query.feature].add_time("HTTP", seconds)
        if submitted_rows:
            table.rows[SUBMISSION_FEATURE].add_time("HTTP", measure_seconds(server.call_api, "/items", submitted_rows))


def _measure_queries(
    prepared_home: Path,
    list_queries: Callable[[StoreQueries], list[Query]],
    rows: list[Row],
    search_texts: list[str],
    submitted_rows: list[Row],
    table: ResultTable,
) -> None:
    """Time the selected ones of `list_queries`, and the submission of any `submitted_rows`."""
    events = pl.read_parquet(prepared_home / EVENT_FILE)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        home = shutil.copytree(prepared_home, directory / "home")
        workspace = Workspace(home)
        with Store(workspace) as store:
            all_queries = list_queries(
                StoreQueries(store, workspace, rows, events, search_texts, directory, table.peer_timer)
            )
            queries = [query for query in all_queries if table.is_selected(query.feature)]
            for query in queries:
                _measure_query(query, home, len(rows), table)
            if submitted_rows:
                table_row = table.add_input(SUBMISSION_FEATURE, len(submitted_rows), "rows")
                if "Python" in table.interfaces:
                    store.submit([{"id": "warm-up", "title": rows[0]["title"]}])
                    table_row.add_time("Python", table.timer.measure_call(store.submit, submitted_rows))
        routed_queries = [query for query in queries if query.route]
        if "HTTP" in table.interfaces and (routed_queries or submitted_rows):
            _measure_routes(routed_queries, submitted_rows, shutil.copytree(prepared_home, directory / "http"), table)


def measure_store_features(data_directory: Path, work_directory: Path, table: ResultTable) -> None:
    """Time each feature through each interface, on stores of titles."""
    all_rows = load_text_rows(data_directory, "toutiao", "train")
    search_texts = list(dict.fromkeys(row["query"] for row in load_text_rows(data_directory, TITLE_DATASET)))
    for size in table.list_sizes(SMALL_STORE_SIZE):
        rows = all_rows[:size]
        directory = work_directory / str(size)
        populated_home = _get_or_create_workspace(directory / "populated", partial(_populate_workspace, rows))
        with tempfile.TemporaryDirectory() as directory_name:
            _measure_learning(populated_home, rows, Path(directory_name), table)
        fitted_home = _get_or_create_workspace(directory / "fitted", partial(_fit_models, populated_home))
        submitted_rows = []
        if table.is_selected(SUBMISSION_FEATURE):
            submitted_rows = [{"id": row["id"], "title": row["title"]} for row in all_rows[-size // 10 :]]
        _measure_queries(fitted_home, StoreQueries.list_queries, rows, search_texts, submitted_rows, table)
        if table.is_selected(PICTURE_SEARCH_FEATURE):
            add_photo = partial(_add_photo, fitted_home, list_photos(data_directory)[0])
            photo_home = _get_or_create_workspace(directory / "photo", add_photo)
            _measure_queries(photo_home, StoreQueries.list_picture_queries, rows, search_texts, [], table)
