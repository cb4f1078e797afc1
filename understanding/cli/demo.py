"""Run the sample feed, and the events of simulated viewers, through the real DAGs."""

import logging
import shutil
import socket
import time
from collections.abc import Sequence
from pathlib import Path

from content_models.durations import SECONDS_PER_DAY
from understanding import Profile, Store
from understanding.behaviour.archive import EventArchive
from understanding.behaviour.simulation import SIMULATED_SCENE, SimulatedItem, simulate_events
from understanding.cli.events import print_recommendations
from understanding.cli.ingest import PARTIAL_FAILURE_EXIT_CODE
from understanding.cli.terminal import print_profile
from understanding.orchestration.local_airflow import HOST, LocalAirflow
from understanding.settings import Settings
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

SAMPLE_DIRECTORY = Path(__file__).parent.parent / "sample"
SAMPLE_SOURCE = "sample"
SIMULATED_USER_COUNT = 320
SIMULATED_DAY_COUNT = 6
IMPRESSIONS_PER_DAY = 5
"""For each user. With fewer, a click model learns too little about a user to beat the items' rates."""
COLD_START_INTERVAL = 5
"""One item in this many gets no events, so that its probe scores come from its content alone."""
EXAMPLE_USER_ID = f"{SIMULATED_SCENE}-1"
RECOMMENDATION_COUNT = 5


def run_demo() -> int:
    """Run the DAGs on the sample, print the profiles and one user's recommendations, and return the exit status."""
    workspace = Workspace()
    settings = workspace.settings
    store = Store(workspace)
    shutil.copytree(SAMPLE_DIRECTORY, settings.inbox / SAMPLE_SOURCE, dirs_exist_ok=True)
    with LocalAirflow(workspace, _find_free_port()) as airflow:
        log.info("Running the DAGs. The first run on a machine downloads 2 GB of models and prepares them.")
        airflow.wait_for_runs(lambda: _is_sample_processed(store))
        has_simulated_events = _add_simulated_events(settings, store)
        if has_simulated_events:
            log.info("Learning from simulated viewers")
            airflow.wait_for_runs(lambda: True, settings.airflow.get_dag_id("behaviour"))
    profiles = store.query(source=SAMPLE_SOURCE)
    for profile in sorted(profiles, key=lambda profile: profile.kind):
        print_profile(profile)
        print()
    print(f"{len(profiles)} profiles. The covers are under {settings.media_location}.")
    if has_simulated_events:
        print(f"The impressions, and the probe scores learned from them, are simulated. For {EXAMPLE_USER_ID}:\n")
        print_recommendations(store.recommend(EXAMPLE_USER_ID, RECOMMENDATION_COUNT))
    print(f"\nNext: UNDERSTANDING_HOME={settings.home} understanding search '猫'")
    return PARTIAL_FAILURE_EXIT_CODE if any(profile.state == "failed" for profile in profiles) else 0


def _find_free_port() -> int:
    with socket.create_server((HOST, 0)) as server_socket:
        return server_socket.getsockname()[1]


def _is_sample_processed(store: Store) -> bool:
    profiles = store.query(source=SAMPLE_SOURCE)
    return bool(profiles) and all(profile.state != "pending" for profile in profiles)


def _add_simulated_events(settings: Settings, store: Store) -> bool:
    """Write the simulated events unless they exist, and return True.

    Return False if the workspace has other items or events, because no real model may learn from simulated ones.
    """
    events_path = settings.event_inbox / f"{SIMULATED_SCENE}.csv"
    if any(path != events_path for path in settings.event_inbox.iterdir()):
        return False
    if any(profile.source != SAMPLE_SOURCE for profile in store.scan()):
        return False
    if events_path.exists():
        return True
    if EventArchive(settings).list_day_files():
        return False
    items = _select_simulated_items(store.query(source=SAMPLE_SOURCE))
    start_time = (time.time() // SECONDS_PER_DAY - SIMULATED_DAY_COUNT) * SECONDS_PER_DAY
    events = simulate_events(items, SIMULATED_USER_COUNT, SIMULATED_DAY_COUNT, IMPRESSIONS_PER_DAY, start_time)
    events.write_csv(events_path)
    return True


def _select_simulated_items(profiles: Sequence[Profile]) -> list[SimulatedItem]:
    return [
        SimulatedItem(profile.id, profile.category.path[0] if profile.category else "")
        for position, profile in enumerate(profiles, start=1)
        if position % COLD_START_INTERVAL != 0
    ]
