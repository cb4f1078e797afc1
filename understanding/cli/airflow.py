"""The commands that start a local Airflow, or install the DAGs into an existing one."""

import logging
import os
import sys
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

app = Typer()
log = logging.getLogger(__name__)


@app.command()
def up(port: Annotated[int, Option(ge=1, le=65535)] = 8080) -> None:
    """Start Airflow on loopback with the DAGs. Files put in the inbox become profiles. Ctrl-C stops it."""
    from understanding.orchestration.local_airflow import LocalAirflow
    from understanding.store.workspace import Workspace

    workspace = Workspace()
    with LocalAirflow(workspace, port) as airflow:
        log.info("Airflow is ready at %s (user admin; the password is in %s)", airflow.url, airflow.password_file)
        log.info("The pages are under Content, or at %s/understanding/", airflow.url)
        log.info("Put feeds, videos and documents in %s", workspace.settings.inbox)
        log.info("Put viewers' events in %s", workspace.settings.event_inbox)
        try:
            while True:
                airflow.check_processes()
                time.sleep(1)
        except KeyboardInterrupt:
            log.info("Stopping Airflow")


@app.command("online-worker")
def run_online_worker() -> None:
    """Keep the text models loaded, and process new articles as soon as they are queued. `up` starts one."""
    from understanding.services.online_worker import process_new_items

    process_new_items()
    log.info("The settings or the models have changed, so the online worker restarts")
    os.execv(sys.executable, sys.orig_argv)  # A new process frees the memory of the old models.


@app.command()
def demo() -> None:
    """Run the sample feed and simulated viewers through the real DAGs, print the results, and stop."""
    from understanding.cli.demo import run_demo

    raise Exit(run_demo())


@app.command("install-dags")
def install_dags(
    dags_directory: Annotated[Path, Argument(description="The DAG directory of your Airflow.")],
    thin: Annotated[
        bool, Option("--thin", description="For an Airflow without this package: each task starts this interpreter.")
    ] = False,
) -> None:
    """Copy the DAG files into your Airflow, bound to this workspace's store."""
    from understanding.orchestration import dag_files
    from understanding.store.workspace import Workspace

    for path in dag_files.install_dags(Workspace(), dags_directory, thin=thin):
        print(path)
