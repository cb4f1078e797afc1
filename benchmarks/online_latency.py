"""Measure the time from a new title to its stored profile under `up`, and the DAG runs of an idle installation."""

import argparse
import socket
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from understanding import Store
from understanding.orchestration.local_airflow import HOST, LocalAirflow
from understanding.store.workspace import Workspace

TITLES = (
    "央行宣布下调存款准备金率",
    "小威赢得温网女单冠军",
    "新款电动车续航突破一千公里",
    "Oil prices fall",
    "家常红烧肉的做法",
)
POLL_INTERVAL_S = 0.02
IDLE_DURATION_S = 130
"""Longer than two periods of the watcher's repetition, and of the former default schedule."""


def measure_latency(store: Store, item_id: str, deliver: Callable[[], object]) -> float:
    """Return the seconds from calling `deliver` until the profile of `item_id` is done."""
    start_time = time.perf_counter()
    deliver()
    while not ((profile := store.get(item_id)) and profile.state == "done"):
        time.sleep(POLL_INTERVAL_S)
    return time.perf_counter() - start_time


def wait_until_idle(airflow: LocalAirflow, quiet_s: float) -> None:
    """Wait until no DAG run has been active for `quiet_s`."""
    run_states = None
    while run_states != airflow.get_run_states():
        airflow.wait_for_runs(lambda: bool(airflow.get_run_states()))
        run_states = airflow.get_run_states()
        time.sleep(quiet_s)


def print_latencies(description: str, latencies: list[float]) -> None:
    print(f"| {description} | median {median(latencies):.1f} s | max {max(latencies):.1f} s |", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as home, LocalAirflow(workspace := Workspace(home), port) as airflow:
        store = Store(workspace)
        while "is ready" not in (airflow.home / "logs" / "online-worker.log").read_text():
            time.sleep(1)
        wait_until_idle(airflow, 5)
        run_count = len(airflow.get_run_states())
        time.sleep(IDLE_DURATION_S)
        print(
            f"| DAG runs in {IDLE_DURATION_S} idle seconds | {len(airflow.get_run_states()) - run_count} |", flush=True
        )
        measure_latency(store, "warm-up", partial(store.submit, [{"id": "warm-up", "title": "预热"}]))
        latencies = [
            measure_latency(store, title, partial(store.submit, [{"id": title, "title": title}])) for title in TITLES
        ]
        print_latencies("A submitted title", latencies)
        latencies = []
        for index, title in enumerate(TITLES[:3]):
            feed_path = Path(home, "inbox", f"{index}.csv")
            latencies.append(
                measure_latency(store, str(index), partial(feed_path.write_text, f"id,title\n{index},{title}\n"))
            )
        print_latencies("A title in the inbox", latencies)


if __name__ == "__main__":
    main()
