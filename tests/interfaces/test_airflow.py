"""The DAGs on the real scheduler, as `understanding up` starts it, and the DAGs and the plugin in another Airflow."""

import ipaddress
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from sqlalchemy import select

from servers import start_local_airflow, wait_until
from support import SAMPLE_DIRECTORY, WorkspaceHarness, run_cli
from understanding.store.schema import results
from understanding.store.workspace import Workspace

PLUGINS_DIRECTORY = Path(__file__).parents[2] / "plugins"
SETTINGS = """
knowledge_schedule = "0 0 29 2 *"
retraining_schedule = "0 0 29 2 *"
settle_s = 1
"""


class UpSession:
    """Run `understanding up` on a feed, triples and a submitted row, and stop it. The attributes record the run."""

    def __init__(self, directory):
        (directory / "home").mkdir()
        self.harness = WorkspaceHarness(directory / "home", directory / "feeds")
        self.harness.write_settings(SETTINGS)
        self.foreign_database_path = directory / "foreign.db"

    def run(self):
        self._deliver_feed()
        foreign_url = f"sqlite:///{self.foreign_database_path}"
        with start_local_airflow(self.harness.home, AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=foreign_url) as airflow:
            self._airflow = airflow
            self._session = airflow.create_session("admin")
            self.second_up_stderr = run_cli("up", home=self.harness.home, expected_status=2).stderr
            self.profiles_run_id, self.profiles_run_state = self._wait_for_run("profiles")
            wait_until(lambda: not self.harness.store.query(state="pending"), airflow.process)
            self.article, self.video, self.corrupt_video = self.harness.store.query(source="partner")
            knowledge_run_id = self._deliver_triples()
            self._clean_history()
            self._wait_for_run("knowledge", knowledge_run_id)
            self._submit_article()
            self.runs = self._execute_sql("SELECT dag_id, run_type, state FROM dag_run")
            child_processes = psutil.Process(airflow.process.pid).children(recursive=True)
            self.listening_addresses = list_listening_addresses(child_processes)
            self.anonymous_api_status = airflow.create_session().get(f"{airflow.url}/api/v2/dags").status_code
        _, remaining_processes = psutil.wait_procs(child_processes, timeout=5)
        self.leaked_processes = [process for process in remaining_processes if process.status() != psutil.STATUS_ZOMBIE]
        log_paths = (self.harness.home / "airflow" / "logs").glob("dag_id=*/**/*.log")
        self.task_logs = "".join(path.read_text() for path in log_paths)

    def _deliver_feed(self):
        harness = self.harness
        shutil.copy(SAMPLE_DIRECTORY / "videos" / "cat.mp4", harness.feed_directory)
        harness.write_file("corrupt.mp4", b"corrupt")
        harness.write_file("feed.csv", "id,title,video\n1,小威赢得网球大满贯,\n2,,cat.mp4\n3,降息,corrupt.mp4\n4,,\n")
        (harness.home / "inbox").mkdir()
        harness.feed_directory.rename(harness.home / "inbox" / "partner")

    def _submit_article(self):
        log_path = self.harness.home / "airflow" / "logs" / "online-worker.log"
        wait_until(lambda: "is ready" in log_path.read_text(), self._airflow.process)
        self.harness.store.submit([{"id": "online", "title": "央行宣布降息"}])
        wait_until(lambda: self.harness.store.get("online").state == "done", self._airflow.process)

    def _deliver_triples(self):
        (self.harness.home / "graph" / "facts.tsv").write_text("小威\t别名\tSerena Williams\n小威\t出生地\t萨吉诺\n")
        return self._trigger_dag("knowledge")

    def _clean_history(self):
        self._execute_sql("UPDATE trigger SET created_date = '2020-01-01 00:00:00'")
        self._execute_sql("INSERT INTO log (dttm, event) VALUES ('2020-01-01 00:00:00', 'old')")
        # A scheduled run may have ended already, depending on the time of day.
        self._wait_for_run("cleanup", self._trigger_dag("cleanup"))
        self.audit_events = {event for (event,) in self._execute_sql("SELECT event FROM log")}
        self.watcher_names = {name for (name,) in self._execute_sql("SELECT name FROM asset_watcher")}

    def _trigger_dag(self, name):
        runs_url = f"{self._airflow.url}/api/v2/dags/understanding_{name}/dagRuns"
        response = self._session.post(runs_url, json={"logical_date": None})
        response.raise_for_status()
        return response.json()["dag_run_id"]

    def _wait_for_run(self, name, run_id=None):
        query = f"SELECT run_id, state FROM dag_run WHERE dag_id = 'understanding_{name}' AND end_date NOT NULL"
        if run_id:
            query += f" AND run_id = '{run_id}'"
        return wait_until(lambda: self._execute_sql(query), self._airflow.process)[0]

    def _execute_sql(self, statement):
        database_path = self.harness.home / "airflow" / "airflow.db"
        with closing(sqlite3.connect(database_path, timeout=30, autocommit=True)) as connection:
            return connection.execute(statement).fetchall()


def list_listening_addresses(processes):
    connections = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # A task's process may end at any time.
            connections += process.net_connections()
    return {
        ipaddress.ip_address(connection.laddr.ip)
        for connection in connections
        if connection.status == psutil.CONN_LISTEN
    }


@pytest.fixture(scope="module")
def up_session(isolated_environment, tmp_path_factory):
    session = UpSession(tmp_path_factory.mktemp("up"))
    session.run()
    return session


def test_second_up_for_the_same_workspace_is_rejected(up_session):
    assert "already running" in up_session.second_up_stderr


def test_pending_work_asset_triggers_the_profiles_dag(up_session):
    assert up_session.profiles_run_id.startswith("asset_triggered")


def test_watcher_starts_ingestion(up_session):
    assert ("understanding_ingest", "asset_triggered", "success") in up_session.runs


def test_dag_with_no_work_does_not_run(up_session):
    assert [run for run in up_session.runs if "understanding_behaviour" in run] == []


def test_online_worker_processes_a_submitted_article(up_session):
    with Workspace(up_session.harness.home).begin_read() as db:
        run_ids = set(db.scalars(select(results.c.run_id).where(results.c.item_id == "online")))
    assert {run_id.partition("__")[0] for run_id in run_ids} == {"online"}


def test_no_run_fails(up_session):
    assert [run for run in up_session.runs if "failed" in run] == []


def test_cleanup_deletes_only_old_history(up_session):
    assert "old" not in up_session.audit_events
    assert "success" in up_session.audit_events
    assert up_session.watcher_names >= {"ingest", "profiles", "behaviour"}


def test_profiles_run_succeeds_despite_a_failed_item(up_session):
    assert up_session.profiles_run_state == "success"


def test_article_in_the_inbox_is_categorized(up_session):
    assert up_session.article.category.path == ["体育", "网球"]


def test_video_in_the_inbox_is_categorized(up_session):
    assert up_session.video.category.path == ["宠物", "猫"]


def test_corrupt_video_is_marked_as_failed(up_session):
    assert up_session.corrupt_video.state == "failed"


def test_knowledge_dag_links_an_item_to_its_entity(up_session):
    assert "小威" in up_session.harness.store.get("partner:1").nodes


def test_knowledge_dag_finds_a_fact_by_alias(up_session):
    assert up_session.harness.store.entity("serena williams").facts[0].tail == "萨吉诺"


@pytest.mark.parametrize(
    "expected_text",
    [
        "Rows: 3 new, 1 failed",
        "feed.csv, line 5",
        "Video: 2 items in",
        "item partner:3, stage shots",
        "long10 need 50 items",
    ],
)
def test_task_logs_report_counts_and_failures(up_session, expected_text):
    assert expected_text in up_session.task_logs


def test_airflow_listens_only_on_loopback(up_session):
    assert up_session.listening_addresses == {ipaddress.ip_address("127.0.0.1")}


def test_api_requires_a_login(up_session):
    assert up_session.anonymous_api_status == 401


def test_no_process_outlives_up(up_session):
    assert up_session.leaked_processes == []


def test_airflow_variables_of_the_caller_are_ignored(up_session):
    assert not up_session.foreign_database_path.exists()


EXTERNAL_SETTINGS = """
shards = 40
airflow = { pools = { video = "gpus" }, executor_config = { video = { gpu = 1 } } }
"""
INSPECTION_SCRIPT = """
import json, sys
dags_directory, output_path = sys.argv[1:]
sys.path.append(dags_directory)
from airflow import plugins_manager
from airflow.dag_processing.dagbag import DagBag

dag_bag = DagBag(dags_directory)
inspection = {
    "dag_errors": dag_bag.import_errors,
    "upstream_task_ids": {
        dag_id: {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks}
        for dag_id, dag in dag_bag.dags.items()
    },
    "max_active_tasks": dag_bag.dags["understanding_profiles"].max_active_tasks,
    "task_options": {
        task.task_id: [task.pool, task.executor_config, task.execution_timeout.total_seconds()]
        for task in dag_bag.dags["understanding_profiles"].tasks
    },
    "plugin_names": [plugin["name"] for plugin in plugins_manager.get_plugin_info()],
    "plugin_errors": plugins_manager.get_import_errors(),
    "imported_modules": list(sys.modules),
}
with open(output_path, "w") as output:
    json.dump(inspection, output)
"""


@pytest.fixture(scope="module")
def external_airflow(isolated_environment, tmp_path_factory):
    """What another Airflow loads when the workspace is missing and its plugins directory is the repository's."""
    directory = tmp_path_factory.mktemp("external")
    workspace_home = directory / "home"
    workspace_home.mkdir()
    (workspace_home / "settings.toml").write_text(EXTERNAL_SETTINGS)
    run_cli("install-dags", directory / "dags", home=workspace_home)
    shutil.rmtree(workspace_home)
    environment = os.environ | {
        "AIRFLOW_HOME": str(directory / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(PLUGINS_DIRECTORY),
    }
    output_path = directory / "inspection.json"
    command = [sys.executable, "-c", INSPECTION_SCRIPT, directory / "dags", output_path]
    subprocess.run(command, env=environment, check=True)
    return json.loads(output_path.read_text()) | {"workspace_home": workspace_home}


def test_dags_parse_without_a_store(external_airflow):
    assert external_airflow["dag_errors"] == {}


def test_parsing_creates_no_workspace(external_airflow):
    assert not external_airflow["workspace_home"].exists()


def test_parsing_imports_neither_the_store_nor_a_heavy_library(external_airflow):
    heavy_modules = {"torch", "openvino", "av", "cv2", "tokenizers", "polars", "understanding.store"}
    assert heavy_modules.intersection(external_airflow["imported_modules"]) == set()


def test_profiles_dag_runs_the_passes_in_order(external_airflow):
    assert external_airflow["upstream_task_ids"]["understanding_profiles"] == {
        "plan_video_shards": [],
        "understand_video": ["plan_video_shards"],
        "plan_text_shards": ["understand_video"],
        "understand_text": ["plan_text_shards"],
        "finish_profiles": ["understand_text", "understand_video"],
        "continue_backlog": ["finish_profiles", "understand_text", "understand_video"],
    }


def test_shards_get_the_installed_options_without_the_settings_file(external_airflow):
    assert external_airflow["max_active_tasks"] == 40
    assert external_airflow["task_options"]["understand_video"] == ["gpus", {"gpu": 1}, 12 * 3600]
    assert external_airflow["task_options"]["understand_text"] == ["default_pool", {}, 12 * 3600]


def test_behaviour_dag_has_the_dependencies_of_its_steps(external_airflow):
    assert external_airflow["upstream_task_ids"]["understanding_behaviour"] == {
        "read_new_events": [],
        "count": ["read_new_events"],
        "train_probe": ["count"],
        "score": ["train_probe"],
        "fill_pools": ["score"],
        "train_fusion": ["count"],
        "train_ranker": ["count"],
        "remember": ["train_ranker"],
    }


def test_history_of_another_airflow_is_not_cleaned(external_airflow):
    assert "understanding_cleanup" not in external_airflow["upstream_task_ids"]


def test_plugin_is_registered(external_airflow):
    assert "understanding" in external_airflow["plugin_names"]


def test_plugin_is_not_loaded_again_from_the_plugins_directory(external_airflow):
    """Airflow reports a second plugin of the same name as an import error."""
    assert external_airflow["plugin_errors"] == {}
