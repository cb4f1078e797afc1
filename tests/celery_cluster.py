"""An Airflow that `up` did not configure: the Celery executor, the FAB auth manager and Connections."""

import json
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import requests
from cryptography.fernet import Fernet
from psycopg.rows import dict_row

from servers import DAG_PARSE_INTERVAL_S, AirflowClient, find_free_port, kill_process_tree, wait_until

FAB_DIRECTORY = Path(sys.prefix, "fab")
"""`make test` installs fab-requirements.txt there."""
QUEUES_BY_WORKER = {"worker1": "video,other", "worker2": "video,text,gpu"}
ROLES_BY_USER = {"admin": "Admin", "editor": "User", "viewer": "Viewer", "guest": "Public"}
SETUP_SCRIPT = """
import json, sys
from airflow.cli.cli_parser import get_parser

for arguments in json.loads(sys.argv[1]):
    options = get_parser().parse_args(arguments)
    options.func(options)
"""
"""Runs several `airflow` commands in one process, since each import of Airflow takes seconds."""


class CeleryCluster:
    """An Airflow with the Celery executor. Each of its machines has a workspace and an AIRFLOW_HOME of its own."""

    def __init__(self, directory, postgres, redis_server, s3):
        self.directory = directory
        self.dags_directory = directory / "dags"
        self.workspace_homes = {name: directory / name for name in ("admin", "api", *QUEUES_BY_WORKER)}
        self.store_url = postgres.create_database()
        self._metadata_url = postgres.create_database()
        self.exit_stack = ExitStack()
        self._processes = []
        self._port = find_free_port()
        self._password_file = directory / "passwords.json"
        self._password_file.write_text(json.dumps({user: secrets.token_hex(8) for user in ROLES_BY_USER}))
        self._client = AirflowClient(self._port, self._password_file)
        self._sessions = {}
        self._connections = build_connections(self.store_url, redis_server, s3)
        self._environment = self._build_environment(redis_server)
        self._import_blocker_directory = directory / "import_blockers"
        self._import_blocker_directory.mkdir()
        for package_name in ("understanding", "content_models", "torch"):
            (self._import_blocker_directory / f"{package_name}.py").write_text("raise ImportError('not installed')")

    def _build_environment(self, redis_server):
        redis_base_url = redis_server.url.rpartition("/")[0]
        options = {
            "CORE__EXECUTOR": "CeleryExecutor",
            "CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
            "CORE__DAGS_FOLDER": self.dags_directory,
            "CORE__LOAD_EXAMPLES": False,
            "CORE__FERNET_KEY": Fernet.generate_key().decode(),
            "CORE__MP_START_METHOD": "fork",
            "CORE__EXECUTION_API_SERVER_URL": f"{self._client.url}/execution/",
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": DAG_PARSE_INTERVAL_S,
            "DATABASE__SQL_ALCHEMY_CONN": self._metadata_url.replace("://", "+psycopg://"),
            "CELERY__BROKER_URL": f"{redis_base_url}/1",
            "CELERY__RESULT_BACKEND": f"{redis_base_url}/2",
            "API__HOST": "127.0.0.1",
            "API__PORT": self._port,
            "API__SECRET_KEY": secrets.token_hex(32),
            "API_AUTH__JWT_SECRET": secrets.token_hex(32),
        }
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "AIRFLOW"))},
            **{f"AIRFLOW__{name}": str(value) for name, value in options.items()},
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }

    def start(self):
        """Create the users, start the components, and save the Connections. The DAGs are paused, as by default."""
        user_commands = [
            [
                "users",
                "create",
                "-u",
                user,
                "-p",
                password,
                "-r",
                ROLES_BY_USER[user],
                "-e",
                user,
                "-f",
                user,
                "-l",
                "-",
            ]
            for user, password in self._client.passwords.items()
        ]
        setup_process = self._start_process(
            "setup", "-c", SETUP_SCRIPT, json.dumps([["db", "migrate"], *user_commands])
        )
        assert setup_process.wait() == 0, self.read_log("setup")
        self._start_component("api", "api-server")
        self._start_component("processor", "dag-processor")  # This machine has no settings.toml.
        for worker_name, queues in QUEUES_BY_WORKER.items():
            options = f"--celery-hostname {worker_name} --queues {queues} --without-mingle --without-gossip"
            self._start_component(worker_name, f"celery worker --skip-serve-logs --concurrency 1 {options}")
        wait_until(self._has_dags, *self._processes)
        for connection in self._connections:
            self.call_airflow("POST", "connections", json=connection)
        self.set_paused("feed_watch", True)
        # The first request builds the tasks' API, which can take longer than a task waits.
        self.send_request(None, "GET", "/execution/health").raise_for_status()
        self._start_component("scheduler", "scheduler --skip-serve-logs")

    def _has_dags(self):
        with suppress(requests.ConnectionError):
            dag_ids = {dag["dag_id"] for dag in self.call_airflow("GET", "dags")["dags"]}
            return dag_ids >= {"feed_source_partner", "feed_profiles", "feed_behaviour", "feed_watch"}

    def _start_component(self, machine_name, command):
        self._processes.append(self._start_process(machine_name, "-m", "airflow", *command.split()))

    def _start_process(self, machine_name, *arguments):
        import_blockers = [] if machine_name == "api" else [self._import_blocker_directory]
        environment = self._environment | {
            "AIRFLOW_HOME": str(self.directory / "airflow" / machine_name),
            "UNDERSTANDING_HOME": str(self.directory / machine_name),
            "PYTHONPATH": os.pathsep.join(map(str, [*import_blockers, FAB_DIRECTORY, os.environ["PYTHONPATH"]])),
        }
        with (self.directory / f"{machine_name}.log").open("w") as log_file:
            command = [sys.executable, "-P", *arguments]
            process = subprocess.Popen(command, env=environment, stdout=log_file, stderr=log_file)
        self.exit_stack.callback(kill_process_tree, process)
        return process

    def send_request(self, user, method, path, **options):
        """Return the response of the API server to `user`, who is None for a visitor that has not logged in."""
        if user not in self._sessions:
            self._sessions[user] = self._client.create_session(user)
        return self._sessions[user].request(method, self._client.url + path, allow_redirects=False, **options)

    def call_airflow(self, method, path, **options):
        response = self.send_request("admin", method, f"/api/v2/{path}", **options)
        assert response.ok, response.text
        return response.json()

    def set_paused(self, dag_id, is_paused):
        self.call_airflow("PATCH", f"dags/{dag_id}", json={"is_paused": is_paused})

    def wait_for_run(self, dag_id):
        """Return all task instances, once a run of `dag_id` has succeeded. Polling the API would slow the tasks."""

        def get_final_task_instances():
            runs = connection.execute("SELECT 1 FROM dag_run WHERE dag_id = %s AND state = 'success'", [dag_id])
            tasks = connection.execute("SELECT task_id, queue, state FROM task_instance").fetchall()
            assert [task["task_id"] for task in tasks if task["state"] in ("failed", "up_for_retry")] == []
            return runs.fetchone() and tasks

        with psycopg.connect(self._metadata_url, autocommit=True, row_factory=dict_row) as connection:
            return wait_until(get_final_task_instances, *self._processes)

    def read_log(self, machine_name):
        return (self.directory / f"{machine_name}.log").read_text()

    def read_task_logs(self):
        return "".join(path.read_text() for path in self.directory.glob("airflow/*/logs/dag_id=*/**/*.log"))


def build_connections(store_url, redis_server, s3):
    """Return the requests that Airflow's Connection forms send, with their default and blank extras."""
    database = urlsplit(store_url)
    redis_extra = {"db": 0, "ssl": False, "ssl_cert_reqs": "required", "ssl_ca_certs": "", "ssl_check_hostname": False}
    return [
        {
            "connection_id": "content_store",
            "conn_type": "postgres",
            "host": database.hostname,
            "port": database.port,
            "login": database.username,
            "password": database.password,
            "schema": database.path.lstrip("/"),
            "extra": json.dumps({"connect_timeout": 30, "sslmode": "disable"}),
        },
        {
            "connection_id": "content_redis",
            "conn_type": "redis",
            "host": "127.0.0.1",
            "port": redis_server.port,
            "login": "",
            "password": redis_server.password,
            "extra": json.dumps(redis_extra),
        },
        {
            "connection_id": "content_s3",
            "conn_type": "aws",
            "login": "test",
            "password": s3.password,
            "extra": json.dumps({"endpoint_url": s3.storage_options["endpoint_url"], "region_name": "us-east-1"}),
        },
    ]
