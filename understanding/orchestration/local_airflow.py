"""Run a private Airflow for one workspace, on loopback. `airflow standalone` would listen on every interface."""

import json
import logging
import os
import secrets
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self

import psutil
from filelock import FileLock, Timeout

from understanding.errors import Outage, UserError
from understanding.orchestration.dag_config import list_watched_dags
from understanding.orchestration.dag_files import install_dags
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
START_TIMEOUT_S = 300
RUN_TIMEOUT_S = 3600
STOP_TIMEOUT_S = 5
"""For each component, before it is killed."""
ONLINE_WORKER = "online-worker"
ONLINE_WORKER_RESTART_INTERVAL_S = 60
REQUIRED_DAG_NAMES = ("ingest", "profiles", "behaviour", "knowledge", "retraining")
"""The DAGs that exist under any settings. Airflow is ready when it has parsed them."""
SHARED_DAG_MODULES = tuple(f"understanding_{name}.py" for name in ("connections", "schedules", "subprocess", "tasks"))
"""They define no DAG, so the DAG processor need not start a process for each."""


class LocalAirflow:
    """A context manager that runs the API server on `port`, the DAG processor, the scheduler and the triggerer.

    Their state is in `home`, the airflow/ directory of `workspace`.
    """

    def __init__(self, workspace: Workspace, port: int) -> None:
        self.home = workspace.settings.home / "airflow"
        self.url = f"http://{HOST}:{port}"
        self.password_file = self.home / "passwords.json"
        self._jwt_secret_file = self.home / "jwt.secret"
        self._database_file = self.home / "airflow.db"
        self._log_directory = self.home / "logs"
        self._workspace = workspace
        self._settings = workspace.settings
        self._port = port
        self._processes: dict[str, subprocess.Popen] = {}
        self._online_worker_started_at = 0.0
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self.home.mkdir(mode=0o700, exist_ok=True)
        with ExitStack() as exit_stack:
            try:
                exit_stack.enter_context(FileLock(self.home / "up.lock", timeout=0))
                socket.create_server((HOST, self._port)).close()
            except Timeout:
                raise UserError(f"Airflow is already running for {self._settings.home}") from None
            except OSError as error:
                raise UserError(f"Cannot use port {self._port} ({error.strerror}); choose one with --port") from None
            exit_stack.callback(self._stop_components)
            self._start_components()
            self._exit_stack = exit_stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def check_processes(self) -> None:
        """Raise Outage if a component of Airflow has exited. The online worker is started again instead."""
        for name, process in self._processes.items():
            if process.poll() is None:
                continue
            if name != ONLINE_WORKER:
                raise Outage(
                    f"Airflow's {name} stopped with status {process.returncode}; see {self._get_log_path(name)}"
                )
            if time.monotonic() > self._online_worker_started_at + ONLINE_WORKER_RESTART_INTERVAL_S:
                log.warning("The online worker stopped, and is started again; see %s", self._get_log_path(name))
                self._start_online_worker()

    def get_run_states(self) -> dict[tuple[str, str], str]:
        """Return the state of each DAG run, by DAG id and run id."""
        rows = self._query_database("SELECT dag_id, run_id, state FROM dag_run")
        return {(dag_id, run_id): state for dag_id, run_id, state in rows}

    def wait_for_runs(self, condition: Callable[[], bool], dag_id_to_trigger: str | None = None) -> None:
        """Wait until no DAG run is active and `condition` holds. Raise Outage if a run fails in the meantime."""
        deadline = time.monotonic() + RUN_TIMEOUT_S
        earlier_runs = {run for run, state in self.get_run_states().items() if state in ("success", "failed")}
        if dag_id_to_trigger:
            self._run_command("dags", "trigger", dag_id_to_trigger)
        while True:
            self.check_processes()
            states = {state for run, state in self.get_run_states().items() if run not in earlier_runs}
            if "failed" in states or time.monotonic() > deadline:
                raise Outage(f"The DAGs did not finish; their logs are in {self._log_directory}")
            if states <= {"success"} and condition():
                return
            time.sleep(1)

    def _start_components(self) -> None:
        log.info("Starting Airflow in %s", self.home)
        dag_paths = install_dags(self._workspace, self.home / "dags")
        (self.home / "dags" / ".airflowignore").write_text("".join(f"{name}\n" for name in SHARED_DAG_MODULES))
        self._log_directory.mkdir(exist_ok=True)
        _create_secret_file(self.password_file, json.dumps({"admin": secrets.token_urlsafe(12)}) + "\n")
        # Airflow stores a JWT secret only in an airflow.cfg that it creates. With the user's file, each process would
        # generate a different one.
        _create_secret_file(self._jwt_secret_file, secrets.token_urlsafe(64))
        self._run_command("db", "migrate")
        self._start_process("api-server")
        self._start_process("dag-processor")
        self._wait_until_ready({path.name for path in dag_paths})
        # The scheduler starts only now, because a task fails if the API server does not answer.
        self._start_process("scheduler", "--skip-serve-logs")
        self._start_process("triggerer", "--skip-serve-logs")
        if self._settings.airflow.online_worker and "profiles" in list_watched_dags(self._settings):
            self._start_online_worker()

    def _start_online_worker(self) -> None:
        self._online_worker_started_at = time.monotonic()
        self._start_process(ONLINE_WORKER, package_name="understanding")

    def _wait_until_ready(self, dag_file_names: Collection[str]) -> None:
        """Wait for the API server and the required DAGs. Raise UserError if one of `dag_file_names` fails to load."""
        deadline = time.monotonic() + START_TIMEOUT_S
        started_at = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime())
        while not (self._is_api_server_healthy() and self._has_required_dags()):
            self.check_processes()
            import_errors = self._query_database(
                "SELECT filename, stacktrace FROM import_error WHERE timestamp >= ?", started_at
            )
            for file_name, stack_trace in import_errors:
                if Path(file_name).name in dag_file_names:
                    raise UserError(f"The DAG in {file_name} does not load: {stack_trace.strip().splitlines()[-1]}")
            if time.monotonic() > deadline:
                raise Outage(f"Airflow did not start in {START_TIMEOUT_S} s; see {self._log_directory}")
            time.sleep(0.3)

    def _has_required_dags(self) -> bool:
        dag_ids = {dag_id for (dag_id,) in self._query_database("SELECT dag_id FROM dag")}
        return dag_ids.issuperset(map(self._settings.airflow.get_dag_id, REQUIRED_DAG_NAMES))

    def _is_api_server_healthy(self) -> bool:
        """Ask the tasks' API, whose first request builds it. On a busy machine a task would time out on that."""
        connection = HTTPConnection(HOST, self._port, timeout=START_TIMEOUT_S)
        with closing(connection), suppress(OSError, HTTPException):
            connection.request("GET", "/execution/health")
            return connection.getresponse().status == HTTPStatus.OK
        return False

    def _run_command(self, subcommand: str, *arguments: str) -> None:
        """Run an `airflow` subcommand to its end. Raise Outage if it fails."""
        self._start_process(subcommand, *arguments)
        if self._processes[subcommand].wait():
            self.check_processes()
        del self._processes[subcommand]

    def _start_process(self, subcommand: str, *arguments: str, package_name: str = "airflow") -> None:
        with self._get_log_path(subcommand).open("ab") as log_file:
            self._processes[subcommand] = subprocess.Popen(
                [sys.executable, "-P", "-m", package_name, subcommand, *arguments],
                env=self._build_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
            )

    def _build_environment(self) -> dict[str, str]:
        """Drop the caller's AIRFLOW variables, which could point this Airflow at a production database."""
        options = {
            "CORE__DAGS_FOLDER": self.home / "dags",
            "CORE__PLUGINS_FOLDER": self.home / "plugins",
            "CORE__LOAD_EXAMPLES": False,
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": False,
            "CORE__PARALLELISM": self._settings.shards + 1,
            # Under Python's default, forkserver, each executor worker imports a separate copy of Airflow.
            "CORE__MP_START_METHOD": "fork",
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": self.password_file,
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{self._database_file}",
            "LOGGING__BASE_LOG_FOLDER": self._log_directory,
            "API_AUTH__JWT_SECRET": self._jwt_secret_file.read_text(),
            "API__HOST": HOST,
            "API__PORT": self._port,
            "API__BASE_URL": self.url,
        }
        no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")},
            **{f"AIRFLOW__{name}": str(value) for name, value in options.items()},
            "AIRFLOW_HOME": str(self.home),
            "UNDERSTANDING_HOME": str(self._settings.home),
            "UNDERSTANDING_AIRFLOW_DATABASE": str(options["DATABASE__SQL_ALCHEMY_CONN"]),
            "no_proxy": f"{no_proxy},{HOST}" if no_proxy else HOST,
        }

    def _query_database(self, query: str, *parameters: str) -> list[tuple]:
        with closing(sqlite3.connect(f"{self._database_file.as_uri()}?mode=ro", uri=True, timeout=30)) as connection:
            return connection.execute(query, parameters).fetchall()

    def _get_log_path(self, subcommand: str) -> Path:
        return self._log_directory / f"{subcommand}.log"

    def _stop_components(self) -> None:
        """Terminate the components in reverse order, so that the scheduler's tasks can still reach the API server.

        Then kill every remaining process of theirs. A second Ctrl-C skips to that.
        """
        process_tree = []
        for process in self._processes.values():
            with suppress(psutil.NoSuchProcess):
                root_process = psutil.Process(process.pid)
                process_tree += [root_process, *root_process.children(recursive=True)]
        try:
            for process in reversed(self._processes.values()):
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(STOP_TIMEOUT_S)
        finally:
            for remaining_process in process_tree:
                with suppress(psutil.NoSuchProcess):
                    remaining_process.kill()


def _create_secret_file(path: Path, content: str) -> None:
    """Write `content` to a file that only its owner can read, unless `path` exists."""
    if not path.exists():
        path.touch(0o600)
        path.write_text(content)
