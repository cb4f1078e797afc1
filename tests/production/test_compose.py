"""The properties of docker/compose.yaml that can be checked without a Docker engine."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from servers import find_executable
from understanding.settings import load_settings

DOCKER_DIRECTORY = Path(__file__).parents[2] / "docker"


def copy_docker_directory(parent_directory):
    return shutil.copytree(DOCKER_DIRECTORY, parent_directory / "docker", ignore=shutil.ignore_patterns(".env"))


def run_compose_config(directory):
    command = [find_executable("docker-compose"), "--profile", "gpu", "config", "--format", "json"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


@pytest.fixture(scope="module")
def configured_directory(tmp_path_factory):
    """A copy of docker/ in which make-secrets has run."""
    directory = copy_docker_directory(tmp_path_factory.mktemp("compose"))
    subprocess.run([directory / "make-secrets"], check=True)
    return directory


@pytest.fixture(scope="module")
def services(configured_directory):
    return list(json.loads(run_compose_config(configured_directory).stdout)["services"].values())


def test_compose_file_is_invalid_without_secrets(tmp_path):
    assert run_compose_config(copy_docker_directory(tmp_path)).returncode != 0


def test_make_secrets_fails_if_secrets_exist(configured_directory):
    assert subprocess.run([configured_directory / "make-secrets"], capture_output=True).returncode != 0


def test_no_service_runs_as_root(services):
    assert {service["user"] for service in services}.isdisjoint({"root", "0"})


def test_only_the_api_server_port_is_published_on_loopback(services):
    published_ports = [(port["host_ip"], port["target"]) for service in services for port in service.get("ports", ())]
    assert published_ports == [("127.0.0.1", 8080)]


def test_default_workers_serve_every_queue(configured_directory, services):
    served_queues = set()
    for service in services:
        queues_option = re.search(r"--queues (\S+)", " ".join(service.get("command") or ()))
        if queues_option and "profiles" not in service:
            served_queues.update(queues_option[1].split(","))
    assert served_queues == set(load_settings(configured_directory).airflow.queues.values())


def test_each_image_is_built_by_one_service(services):
    built_images = [service["image"] for service in services if "build" in service]
    assert sorted(built_images) == ["content-understanding:cpu", "content-understanding:gpu"]
