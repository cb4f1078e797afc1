"""Measure each scheduled step after a small change, in a store of N items and 100 N events and in a tenth of it.

The change is ten new items, and 1,000 events on ten stored items. Each step runs in a new process. A store that
WORK_DIRECTORY already has is used again, and an interrupted build continues with its unfinished step.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from harness import INBOX_FILE_AGE_S, create_parser, load_text_rows, write_jsonl
from scheduled_steps import CURSOR_FILE_NAME, QUERIES, STEPS
from understanding.store import changes
from understanding.store.workspace import Workspace

SIZE_RATIO = 10
NEW_ITEM_COUNT = 10
NEW_EVENT_COUNT = 1000
EVENT_ITEM_COUNT = 10
SETTINGS = "[pools.top]\nrank_by = 'click'\n"
SEED_MARKER_NAME = "built-seed"
EVENT_STEPS = ("read-events", "count-events")
"""The steps that need the generated events, as do those that read the rates."""
RATE_STEPS = ("probe-scores", "pools", "probe-queue")
CATCH_UP_STEPS = ("indexes", "pools")
"""They read the change feed, to which the first runs of later steps add up to every item, so a build repeats them."""


class StepCost(NamedTuple):
    """The cost of one run of a step."""

    cpu_s: float
    peak_mb: float
    changed_count: int


def run_step(step_name: str, home: Path) -> StepCost:
    """Run a step of `scheduled_steps.py` in a new process."""
    command = [sys.executable, str(Path(__file__).with_name("scheduled_steps.py")), step_name, str(home)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return StepCost(**json.loads(output.splitlines()[-1]))


def call_in_subprocess(function: Callable[..., object], *arguments: object) -> None:
    """Call `function` in a new process. A child inherits its parent's peak memory, so this process must stay small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        executor.submit(function, *arguments).result()


def generate_seed(data_directory: Path, seed_home: Path, item_count: int) -> None:
    """Create the workspace of processed real items at `seed_home`."""
    from synthetic_store import REAL_ITEM_COUNT, generate_store

    shutil.rmtree(seed_home, ignore_errors=True)
    generate_store(data_directory, seed_home, min(REAL_ITEM_COUNT, item_count))


def generate_items(data_directory: Path, home: Path, item_count: int) -> None:
    """Create the workspace at `home`, with its items and a pool. Both sizes are copies of one processed seed."""
    from synthetic_store import COPIED_TABLES, multiply_store

    seed_home = home.with_name("seed")
    if not (seed_home / SEED_MARKER_NAME).exists():
        call_in_subprocess(generate_seed, data_directory, seed_home, item_count)
        (seed_home / SEED_MARKER_NAME).touch()
    # A store's first maintenance runs VACUUM, which needs free disk space of twice the database's size.
    run_step("maintenance", seed_home)
    shutil.rmtree(home, ignore_errors=True)
    shutil.copytree(seed_home, home)
    multiply_store(home, item_count, COPIED_TABLES)
    (home / "settings.toml").write_text(SETTINGS, encoding="utf-8")


def generate_events(home: Path) -> None:
    """Store the raw events of the workspace at `home`."""
    from synthetic_events import store_events

    store_events(Workspace(home))


def build_store(data_directory: Path, home: Path, item_count: int, step_names: Sequence[str]) -> None:
    """Generate what the store at `home` lacks, and run each of `step_names` that has never run on it."""

    def run_once(name: str, function: Callable[..., object], *arguments: object) -> None:
        marker_path = home / f"built-{name}"
        if not marker_path.exists():
            start_times = os.times()
            function(*arguments)
            end_times = os.times()
            cpu_s = sum(end_times[:4]) - sum(start_times[:4])
            print(f"{item_count:,} items, first {name}: {cpu_s:.0f} s of CPU", file=sys.stderr, flush=True)
            marker_path.touch()

    run_once("items", call_in_subprocess, generate_items, data_directory, home, item_count)
    if not set(step_names).isdisjoint(EVENT_STEPS + RATE_STEPS):
        run_once("events", call_in_subprocess, generate_events, home)
        step_names = [name for name in STEPS if name in (*EVENT_STEPS, *step_names)]
    for step_name in step_names:
        if step_name not in ("export", *QUERIES):
            run_once(step_name, run_step, step_name, home)
    for step_name in CATCH_UP_STEPS:
        if step_name in step_names:
            run_once(f"{step_name}-catch-up", run_step, step_name, home)


def write_change(data_directory: Path, home: Path, step_names: Sequence[str]) -> None:
    """Save the export cursor, and put the files for those of `step_names` that read any in the inboxes."""
    from synthetic_events import write_new_events

    workspace = Workspace(home)
    with workspace.begin_read() as db:
        (home / CURSOR_FILE_NAME).write_text(changes.get_latest_cursor(db, workspace), encoding="utf-8")
    run_name = f"change-{time.time_ns()}"
    paths = []
    if "ingest" in step_names:
        start_index = NEW_ITEM_COUNT * len(list(workspace.settings.inbox.iterdir()))
        rows = load_text_rows(data_directory, "toutiao")[start_index : start_index + NEW_ITEM_COUNT]
        items = [{"id": f"{run_name}-{row['id']}", "title": row["title"]} for row in rows]
        paths.append(write_jsonl(workspace.settings.inbox / f"{run_name}.jsonl", items))
    if "read-events" in step_names:
        paths.append(workspace.settings.event_inbox / f"{run_name}.csv")
        write_new_events(workspace, paths[-1], NEW_EVENT_COUNT, EVENT_ITEM_COUNT)
    modified_at = time.time() - INBOX_FILE_AGE_S
    for path in paths:
        os.utime(path, (modified_at, modified_at))


def format_duration(seconds: float) -> str:
    """Return `seconds` with its unit, which is milliseconds for a query."""
    return f"{seconds:.2f} s" if seconds >= 0.2 else f"{1000 * seconds:.1f} ms"


def parse_arguments() -> argparse.Namespace:
    parser = create_parser(__doc__)
    parser.add_argument("work_directory", type=Path, help="the directory of the generated stores")
    parser.add_argument("--items", type=int, default=1_000_000, help="N, the item count of the larger store")
    parser.add_argument("--step", choices=[*STEPS, *QUERIES], action="append", help="by default, all steps")
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    step_names = [name for name in (*STEPS, *QUERIES) if not options.step or name in options.step]
    item_counts = (options.items // SIZE_RATIO, options.items)
    homes = [options.work_directory.resolve() / f"items-{item_count}" for item_count in item_counts]
    for home, item_count in zip(homes, item_counts, strict=True):
        build_store(options.data_directory, home, item_count, step_names)
    for home in homes:
        call_in_subprocess(write_change, options.data_directory, home, step_names)
    print(f"| Step | CPU, {item_counts[0]:,} items | CPU, {item_counts[1]:,} items | Ratio | Peak memory | Changed |")
    print("|---|---|---|---|---|---|")
    for step_name in step_names:
        small, large = (run_step(step_name, home) for home in homes)
        durations = f"{format_duration(small.cpu_s)} | {format_duration(large.cpu_s)} | {large.cpu_s / small.cpu_s:.1f}"
        print(f"| {step_name} | {durations} | {large.peak_mb:,.0f} MB | {large.changed_count:,} |", flush=True)


if __name__ == "__main__":
    main()
