"""Real servers on loopback, each with its data in a temporary directory. A test whose server is missing is skipped."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

import psutil
import psycopg
import pytest
import redis
import requests
import s3fs

MANUAL_SCHEDULE_SETTINGS = "".join(
    f"{prefix}schedule = '0 0 29 2 *'\n" for prefix in ("", "behaviour_", "knowledge_", "retraining_")
)
"""Schedules every DAG for 29 February, so that it runs only when a test triggers it."""
MIN_POLL_INTERVAL_S = 0.05
MAX_POLL_INTERVAL_S = 1.5
POLL_INTERVAL_FACTOR = 15
"""The pause after a poll, as a multiple of its duration. Polling shares one core with the work that it waits for."""
DAG_PARSE_INTERVAL_S = 3600
"""Longer than any test. By default, Airflow parses every DAG file every 30 s, which takes seconds for each."""
STARTUP_TIMEOUT_S = 120
AIRFLOW_SHUTDOWN_TIMEOUT_S = 90
FIRST_PORT = 20_000
PORTS_PER_WORKER = 500

_worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_ports = count(FIRST_PORT + _worker_index * PORTS_PER_WORKER)


def find_free_port():
    """Return a free loopback TCP port that no other test has got.

    It is below the ephemeral range, so no outgoing connection can take it before its server has started.
    """
    while True:
        port = next(_ports)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_until(condition, *processes, timeout_s=400):
    """Poll `condition` until it returns a true value, and return that. Fail if any of `processes` exits first."""
    deadline = time.monotonic() + timeout_s
    while True:
        start_time = time.monotonic()
        if result := condition():
            return result
        interval_s = POLL_INTERVAL_FACTOR * (time.monotonic() - start_time)
        for process in processes:
            assert process.poll() is None, f"Process {process.pid} exited with status {process.returncode}"
        assert time.monotonic() < deadline, f"The condition is still false after {timeout_s} s"
        time.sleep(min(max(interval_s, MIN_POLL_INTERVAL_S), MAX_POLL_INTERVAL_S))


def find_executable(name, *extra_directories):
    """Return the path of the program `name`. If it is missing, skip the test or, with SERVERS_REQUIRED, fail it."""
    directories = [os.environ["PATH"], Path(sys.executable).parent, *extra_directories]
    if path := shutil.which(name, path=os.pathsep.join(map(str, directories))):
        return path
    if os.environ.get("SERVERS_REQUIRED"):
        pytest.fail(f"{name} is not installed, and SERVERS_REQUIRED is set")
    pytest.skip(f"{name} is not installed")


def kill_process_tree(process):
    """Kill `process` and all its descendants, and wait for it."""
    with suppress(psutil.NoSuchProcess):
        root_process = psutil.Process(process.pid)
        for member in [root_process, *root_process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class Server(ABC):
    """A server process that runs within a `with` block. A subclass sets `command`, and optionally `popen_options`."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp())
        self.port = find_free_port()
        self.password = secrets.token_hex(8)
        self.command = []
        self.popen_options = {}
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def start(self):
        """Start the server, with the data of any earlier run, and wait until it is ready."""
        with (self.directory / "server.log").open("ab") as log_file:
            self.process = subprocess.Popen(
                list(map(str, self.command)), stdout=log_file, stderr=log_file, cwd=self.directory, **self.popen_options
            )
        wait_until(self._is_ready, self.process, timeout_s=STARTUP_TIMEOUT_S)

    def stop(self):
        """Kill the server without a clean shutdown."""
        kill_process_tree(self.process)

    @abstractmethod
    def check_health(self):
        """Raise an exception unless the server accepts requests."""

    def _is_ready(self):
        try:
            self.check_health()
        except Exception:
            return False
        return True


class PostgresServer(Server):
    """PostgreSQL with an ICU locale, so that text does not sort by bytes by default, as in most real databases."""

    def __init__(self):
        initdb_path = Path(find_executable("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin")))).resolve()
        super().__init__()
        if os.geteuid() == 0:
            self.popen_options = {"user": "nobody"}  # PostgreSQL refuses to run as root.
        self.directory.chmod(0o777)
        (self.directory / "password").write_text(self.password)
        authentication_options = "--username test --auth scram-sha-256 --pwfile password"
        locale_options = "--encoding UTF8 --locale C --locale-provider icu --icu-locale en"
        subprocess.run(
            [initdb_path, "data", "--no-sync", *authentication_options.split(), *locale_options.split()],
            cwd=self.directory,
            check=True,
            capture_output=True,
            **self.popen_options,
        )
        # No Unix socket (-k), no fsync (-F), and up to 200 connections (-N).
        server_options = ["-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", "-F", "-N", 200]
        self.command = [initdb_path.with_name("postgres"), *server_options]

    def get_url(self, database_name="postgres"):
        """Return the connection URL of `database_name`."""
        return f"postgresql://test:{self.password}@127.0.0.1:{self.port}/{database_name}"

    def execute_sql(self, statement, database_url=None):
        """Execute and commit `statement` in the database at `database_url`, by default `postgres`."""
        with psycopg.connect(database_url or self.get_url(), autocommit=True) as connection:
            connection.execute(statement)

    def check_health(self):
        self.execute_sql("SELECT 1")

    def create_database(self):
        """Create an empty database, and return its URL."""
        database_name = f"test_{secrets.token_hex(6)}"
        self.execute_sql(f"CREATE DATABASE {database_name}")
        return self.get_url(database_name)

    def drop_database(self, database_url):
        """Drop the database at `database_url`, closing its connections."""
        self.execute_sql(f"DROP DATABASE {database_url.rpartition('/')[2]} WITH (FORCE)")


class RedisServer(Server):
    """Redis with a password and no persistence."""

    def __init__(self, *, is_cluster_node=False):
        executable = find_executable("redis-server")
        super().__init__()
        self.url = f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self.command = [executable, "--bind", "127.0.0.1", "--port", self.port, "--requirepass", self.password]
        self.command += ["--save", ""]
        if is_cluster_node:
            self.cluster_port = find_free_port()
            self.command += ["--cluster-enabled", "yes", "--cluster-port", self.cluster_port]

    def check_health(self):
        self.client.ping()


class S3Server(Server):
    """SeaweedFS's S3 gateway, with the bucket `test`."""

    def __init__(self):
        executable = find_executable("weed")
        super().__init__()
        endpoint_url = f"http://127.0.0.1:{self.port}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": self.password,
            "AWS_ENDPOINT_URL": endpoint_url,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        self.storage_options = {"key": "test", "secret": self.password, "endpoint_url": endpoint_url}
        self.file_system = s3fs.S3FileSystem(**self.storage_options, use_listings_cache=False)
        self.popen_options = {"env": os.environ | self.environment}
        self.command = [
            executable,
            "server",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-dir=.",
            "-volume.max=0",
            "-master.volumeSizeLimitMB=64",
            "-master.telemetry=false",
            "-master.peers=none",  # skips a leader election of 15 s
            "-s3",
            f"-s3.port={self.port}",
            f"-s3.port.grpc={find_free_port()}",
            "-s3.port.iceberg=0",
        ]
        for service in ("master", "volume", "filer"):
            self.command += [f"-{service}.port={find_free_port()}", f"-{service}.port.grpc={find_free_port()}"]

    def check_health(self):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
            connection.request("GET", "/healthz")
            assert connection.getresponse().status == 200
        self.file_system.makedirs("test", exist_ok=True)
        self.file_system.pipe("test/ping", b"ping" * 1000)

    def create_prefix(self):
        """Return the URL of an unused prefix in the bucket."""
        return f"s3://test/{secrets.token_hex(6)}"


class AirflowClient:
    """The address and the users' passwords of a running Airflow API server."""

    def __init__(self, port, password_file):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.passwords = json.loads(password_file.read_text())

    def create_session(self, user=None):
        """Return an HTTP session that ignores proxies. With `user`, it sends that user's token, also in `.token`."""
        session = requests.Session()
        session.trust_env = False
        if user:
            credentials = {"username": user, "password": self.passwords[user]}
            session.token = session.post(f"{self.url}/auth/token", json=credentials).json()["access_token"]
            session.headers["authorization"] = f"Bearer {session.token}"
        return session


@contextmanager
def start_local_airflow(home, users="admin:admin", **environment):
    """Run `understanding up` on `home` with `users` as NAME:ROLE pairs. Yield a client with `process` and `home`."""
    (home / "airflow").mkdir(exist_ok=True)
    (home / "airflow" / "airflow.cfg").write_text(
        f"[core]\nsimple_auth_manager_users = {users}\n"
        f"[dag_processor]\nmin_file_process_interval = {DAG_PARSE_INTERVAL_S}\n"
    )
    port = find_free_port()
    log_path = home / "up.log"
    with log_path.open("w") as log_file:
        command = [sys.executable, "-m", "understanding", "up", "--port", str(port)]
        process = subprocess.Popen(
            command, env=os.environ | {"UNDERSTANDING_HOME": str(home)} | environment, stderr=log_file
        )
    try:
        wait_until(lambda: "is ready" in log_path.read_text(), process)
        airflow = AirflowClient(port, home / "airflow" / "passwords.json")
        airflow.process = process
        airflow.home = home
        yield airflow
    finally:
        process.terminate()
        process.wait(AIRFLOW_SHUTDOWN_TIMEOUT_S)
