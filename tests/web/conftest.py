"""One browser, one real Airflow, and one `site` that serves the pages without Airflow's other processes."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from editing_feed import ROWS_BY_SOURCE
from mock_language_model import MockLanguageModel
from servers import MANUAL_SCHEDULE_SETTINGS, Server, find_executable, start_local_airflow
from support import run_cli_subprocess
from understanding import Store

EXAMPLE_PATH = Path(__file__).parents[2] / "docs" / "examples" / "clickbait.py"
TIMEOUT_MS = 60_000


class Site(Server):
    """page_server.py on the workspace `home`. Its users are admin, op, editor, li and viewer."""

    def __init__(self, home):
        super().__init__()
        self.home = home
        self.store = Store(home)
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [sys.executable, Path(__file__).with_name("page_server.py"), self.port]
        variables = {"UNDERSTANDING_HOME": str(home), "AIRFLOW_HOME": str(self.directory)}
        self.popen_options = {"env": os.environ | variables}

    def check_health(self):
        self.send_request("viewer", "GET", "/static/pages.css").raise_for_status()

    def send_request(self, user, method, path, headers=None, **options):
        """Send a request as `user` to `path`, which is below /understanding, and return the response."""
        with requests.Session() as session:
            session.trust_env = False
            session.headers["authorization"] = f"Bearer {user}"
            return session.request(method, f"{self.url}/understanding{path}", headers=headers, **options)

    def open_page(self, page, user, path="/"):
        """Open `path` as `user` in a frame like Airflow's, and return the frame's locator once its scripts have run."""
        page.context.add_cookies([{"name": "_token", "value": user, "url": self.url}])
        page.goto(f"{self.url}/plugin/content/understanding{path}")
        self.wait_for_page(page)
        return page.frame_locator("iframe")

    @staticmethod
    def wait_for_page(page):
        """Wait until the frame has loaded the address that its window shows, and has run its scripts."""
        page.wait_for_function(
            """() => frames[0]?.htmx && frames[0].document.readyState === "complete"
                && location.href.endsWith(frames[0].location.href.slice(location.origin.length))"""
        )


@pytest.fixture(scope="package")
def start_site():
    """`Site`, for a module that needs a workspace of its own."""
    return Site


@pytest.fixture(scope="package")
def site(sample_home, tmp_path_factory):
    """The pages on a copy of the sample. Tests change separate items."""
    with Site(shutil.copytree(sample_home, tmp_path_factory.mktemp("site") / "home")) as server:
        yield server


@pytest.fixture(scope="package")
def editing_site(site):
    """`site` after the rows of editing_feed.py have been processed."""
    for source, rows in ROWS_BY_SOURCE.items():
        site.store.submit(rows, source)
    assert site.store.run() == []
    return site


@pytest.fixture(scope="package")
def browser():
    executable_path = find_executable("chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    options = {"executable_path": executable_path, "args": ["--disable-gpu"]}  # an emulated GPU is slower than none
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as chromium:
        yield chromium


@pytest.fixture
def create_page(browser):
    """A function that returns a page with its own cookies. An uncaught error in a script fails the test."""
    contexts = []
    script_errors = []

    def create(**options):
        context = browser.new_context(**{"viewport": {"width": 1280, "height": 900}, "locale": "en-US"} | options)
        context.set_default_timeout(TIMEOUT_MS)
        context.on("weberror", lambda event: script_errors.append(event.error.stack or event.error.message))
        contexts.append(context)
        return context.new_page()

    yield create
    for context in contexts:
        context.close()
    assert [stack for stack in script_errors if "/understanding/static/" in stack] == []


@pytest.fixture
def select_body_text():
    """A function that selects the UTF-16 offsets from `start` to `end` in the body on the item page in `frame`."""
    script = """(field, [start, end]) => {
        field.textContent = field.textContent;
        getSelection().setBaseAndExtent(field.firstChild, start, field.firstChild, end);
    }"""
    return lambda frame, start, end: frame.locator("[data-field=body]").evaluate(script, [start, end])


@pytest.fixture
def page(create_page):
    return create_page()


@pytest.fixture(scope="package")
def example_python_path(tmp_path_factory):
    """A PYTHONPATH on which the docs' example component is installed, as a package of that one file."""
    site_directory = tmp_path_factory.mktemp("site")
    shutil.copy(EXAMPLE_PATH, site_directory)
    metadata_directory = site_directory / "clickbait-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: clickbait\nVersion: 1")
    (metadata_directory / "entry_points.txt").write_text("[understanding.stages]\nclickbait = clickbait:Clickbait")
    return os.pathsep.join([str(site_directory), os.environ["PYTHONPATH"]])


@pytest.fixture(scope="package")
def language_model():
    """A mock that finds no entity in any item."""
    with MockLanguageModel(lambda _: {"entities": []}) as server:
        yield server


@pytest.fixture(scope="package")
def airflow(sample_home, example_python_path, language_model, tmp_path_factory):
    """Airflow on a copy of the sample, whose DAGs run only when a test starts them. Tests change separate items."""
    home = shutil.copytree(sample_home, tmp_path_factory.mktemp("web") / "home")
    (home / "settings.toml").write_text(
        f"{MANUAL_SCHEDULE_SETTINGS}approve_retrained = true\n"
        f"language_model = {{ base_url = '{language_model.base_url}', model = 'mock', daily_requests = 2, "
        "scheduled_tasks = ['entities'], sources = ['esports'] }\n"
    )
    users = "admin:admin,op:op,editor:user,viewer:viewer"
    with start_local_airflow(home, users, PYTHONPATH=example_python_path) as client:
        yield client


@pytest.fixture(scope="package")
def run_with_example_installed(airflow, example_python_path):
    """A function that runs a command on the workspace of `airflow` with the same components, and returns its output."""

    def run_command(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", example_python_path)
            return run_cli_subprocess(*arguments, home=airflow.home).stdout

    return run_command


@pytest.fixture(scope="package")
def call_api(airflow):
    """A function that sends a request as `user`, asserts its status, and returns its JSON. `~` is our API's root."""
    sessions = {}

    def send_request(user, method, path, expected_status=200, **options):
        if user not in sessions:
            sessions[user] = airflow.create_session(user)
        response = sessions[user].request(method, airflow.url + path.replace("~", "/understanding/api", 1), **options)
        assert response.status_code == expected_status, response.text
        return response.json() if response.content else None

    return send_request


@pytest.fixture(scope="package")
def trigger_dag(call_api):
    """A function that starts a run of one of our DAGs, and returns the run's path in Airflow's API."""

    def trigger(name):
        runs_path = f"/api/v2/dags/understanding_{name}/dagRuns"
        dag_run = call_api("admin", "POST", runs_path, json={"logical_date": None})
        return f"{runs_path}/{dag_run['dag_run_id']}"

    return trigger
