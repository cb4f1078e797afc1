"""The fixtures and pytest hooks that all tests share."""

import copy
import hashlib
import os
import shutil
import time
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings
from sqlalchemy import create_engine
from sqlalchemy.util import LRUCache

from content_models.model_names import SENTENCE_ENCODER
from content_models.pretrained import download_model
from content_models.runtime.openvino_backend import CompiledNetwork
from servers import PostgresServer, RedisServer, S3Server
from startup import sitecustomize as deprecations
from support import SAMPLE_DIRECTORY, WorkspaceHarness, run_cli_subprocess
from understanding import Store
from understanding.store.s3 import CompatibleS3FileSystem

STARTUP_DIRECTORY = Path(deprecations.__file__).parent
MAX_CACHED_STATEMENTS = 2000
GROUP_ORDER = [
    "web_airflow",
    "test_media_methods",
    "test_airflow",
    "test_cluster",
    "web",
    "test_faults",
    "test_text_methods",
    "test_ranking_methods",
]
"""The slowest groups of tests, which start first. The second does not wait for the first to prepare `sample_home`."""

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


class SharedStatementCache(LRUCache):
    """SQLAlchemy's cache of compiled statements, keyed by a dialect's name instead of its instance.

    Each `Store` has an engine and a dialect of its own, so each test would compile its statements again.
    """

    def get(self, key, default=None):
        dialect, *statement_key = key
        return super().get((dialect.name, *statement_key), default)

    def __setitem__(self, key, compiled_statement):
        dialect, *statement_key = key
        super().__setitem__((dialect.name, *statement_key), compiled_statement)


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="how many times the crash test kills a process")


def pytest_configure(config):
    """Make a deprecation warning from this project an error, in this process and in its Python subprocesses."""
    for category in deprecations.CATEGORIES:
        config.addinivalue_line("filterwarnings", f"error::{category.__name__}:{deprecations.MODULE_PATTERN}")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP_DIRECTORY), os.environ.get("PYTHONPATH")]))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep the tests that share a fixture on one parallel worker, and start the slowest so that both end together."""

    def get_group_name(item):
        if item.path.parent.name != "web":
            return item.path.stem
        return "web_airflow" if "airflow" in item.fixturenames else "web"

    for item in items:
        item.add_marker(pytest.mark.xdist_group(get_group_name(item)))
    index_by_group = {name: index for index, name in enumerate(GROUP_ORDER)}
    items.sort(key=lambda item: index_by_group.get(get_group_name(item), len(GROUP_ORDER)))


def pytest_generate_tests(metafunc):
    """Run a `both_databases` test on SQLite and on PostgreSQL, unless it uses the sample workspace, which is SQLite."""
    if metafunc.definition.get_closest_marker("sqlite_only"):
        return
    is_marked = metafunc.definition.get_closest_marker("both_databases")
    if is_marked and "harness" in metafunc.fixturenames and "sample_home" not in metafunc.fixturenames:
        metafunc.parametrize("database", ["sqlite", "postgres"])


@pytest.fixture(scope="session", autouse=True)
def share_compiled_statements():
    options = {"compiled_cache": SharedStatementCache(MAX_CACHED_STATEMENTS)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("understanding.store.database.create_engine", partial(create_engine, execution_options=options))
        yield


@pytest.fixture
def database():
    """The database type of the `home` workspace."""
    return "sqlite"


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def s3_server():
    with S3Server() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The S3 server, with the AWS_* environment variables set for it."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, database, request):
    """An empty directory that UNDERSTANDING_HOME names, so that no test reads the developer's settings or workspace."""
    for name in [name for name in os.environ if name.startswith("UNDERSTANDING_") and name != "UNDERSTANDING_CACHE"]:
        monkeypatch.delenv(name)
    CompatibleS3FileSystem.clear_instance_cache()  # a cached client keeps the AWS_* variables of the test that made it
    monkeypatch.setenv("UNDERSTANDING_HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    if database == "postgres":
        postgres = request.getfixturevalue("postgres")
        store_url = postgres.create_database()
        monkeypatch.setenv("UNDERSTANDING_STORE_URL", store_url)
    yield tmp_path / "home"
    if database == "postgres":
        postgres.drop_database(store_url)


@pytest.fixture(scope="module")
def isolated_environment():
    """Do for a module's fixtures what the `home` fixture does for each test: ignore the user's settings."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in list(os.environ):
            if name.startswith("UNDERSTANDING_") and name != "UNDERSTANDING_CACHE":
                monkeypatch.delenv(name)
        yield


@pytest.fixture
def harness(home, tmp_path):
    return WorkspaceHarness(home, tmp_path / "feeds")


@pytest.fixture(scope="session")
def sample_home(tmp_path_factory):
    """The sample feed after one `understanding run` with the real models. Tests must not change it."""
    base_directory = tmp_path_factory.getbasetemp()
    if os.environ.get("PYTEST_XDIST_WORKER"):
        base_directory = base_directory.parent  # the workers share it
    home = base_directory / "sample"
    with FileLock(base_directory / "sample.lock"):
        if not (base_directory / "sample.done").exists():
            run_cli_subprocess("run", SAMPLE_DIRECTORY, home=home)
            (base_directory / "sample.done").touch()
    return home


@pytest.fixture
def advance_clock(monkeypatch):
    """A function that adds seconds to `time.time` for the rest of the test."""

    def advance(seconds):
        get_time = time.time
        monkeypatch.setattr(time, "time", lambda: get_time() + seconds)

    return advance


@pytest.fixture
def sample_store(sample_home):
    return Store(sample_home)


@pytest.fixture(scope="module")
def reuse_network_outputs():
    """Run each network once for each input, for a module whose tests process the same videos or texts many times."""
    outputs_by_call = {}
    run_network = CompiledNetwork.__call__

    def run_or_reuse(network, *inputs):
        call = (network._key, *((array.shape, hashlib.sha256(array.tobytes()).digest()) for array in inputs))
        if call not in outputs_by_call:
            outputs_by_call[call] = copy.deepcopy(run_network(network, *inputs))
        return copy.deepcopy(outputs_by_call[call])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CompiledNetwork, "__call__", run_or_reuse)
        yield


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The directory of a randomly initialised BERT that is small enough to fine-tune in seconds."""
    import torch
    from transformers import BertConfig, BertModel

    encoder_directory = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=250037, **sizes)).save_pretrained(encoder_directory)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(download_model(SENTENCE_ENCODER) / name, encoder_directory)
    return encoder_directory
