"""Our DAGs and pages in a team's own Airflow: the FAB auth manager, Connections, and workers that share no disk.

Only the API server can import this project. The other components use the thin install.
"""

import json
import os
import re
import shutil
from itertools import product
from urllib.parse import urlsplit

import pytest

from celery_cluster import FAB_DIRECTORY, QUEUES_BY_WORKER, CeleryCluster
from support import (
    SAMPLE_DIRECTORY,
    export_comparable_profiles,
    load_sample_image,
    parse_json_lines,
    run_cli,
    write_video,
)
from understanding import Store
from understanding.errors import Outage
from understanding.learning import training
from understanding.orchestration import operations
from understanding.orchestration.binding import get_store_id
from understanding.store.workspace import Workspace

SETTINGS = """
schedule = "0 0 29 2 *"
knowledge_schedule = "0 0 29 2 *"
retraining_schedule = "0 0 29 2 *"
redis_prefix = "cluster"
storage_url = "{bucket_url}/storage"
sources.partner.path = "{bucket_url}/feed"

[airflow]
dag_prefix = "feed"
queues = {{ text = "text", video = "video", gpu = "gpu", other = "other" }}
connections = {{ store_url = "content_store", redis_url = "content_redis", s3 = "content_s3" }}
"""
CLICKED_IDS = ("a01", "v-cat")


def train_category_model(directory):
    """Return the directory of a model with arbitrary labels, which the workers can only get through the store."""
    sample_rows = parse_json_lines((SAMPLE_DIRECTORY / "feed.jsonl").read_text())
    titles = [row["title"] for row in sample_rows if row.get("title")]
    training_rows = [{"title": title, "label": "甲乙"[len(title) % 2]} for title in titles]
    training_path = directory / "rows.jsonl"
    training_path.write_text("".join(json.dumps(row) + "\n" for row in training_rows))
    training.train("category", training_path, directory / "model", method="head")
    return directory / "model"


def write_feed(directory):
    """Write the sample's articles and its cat video, with four tiny videos so that the video pass needs two shards."""
    (directory / "videos").mkdir(parents=True)
    shutil.copy(SAMPLE_DIRECTORY / "videos" / "cat.mp4", directory / "videos")
    sample_rows = parse_json_lines((SAMPLE_DIRECTORY / "feed.jsonl").read_text())
    rows = [row for row in sample_rows if row.get("video") in (None, "videos/cat.mp4")]
    write_video(directory / "videos" / "tiny.mp4", [load_sample_image("coffee")] * 5)
    rows += [{"id": f"tiny{index}", "video": "videos/tiny.mp4"} for index in range(4)]
    (directory / "feed.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def format_events():
    """Every day, three viewers in four click only on the article, and the others only on the video."""
    lines = ["user_id,item_id,time,click"]
    for day, user_index, item_id in product(range(10), range(60), CLICKED_IDS):
        clicked_id = CLICKED_IDS[user_index % 4 == 0]
        lines.append(f"u{user_index},{item_id},{1700000000 + 86400 * day},{int(item_id == clicked_id)}")
    return "\n".join(lines) + "\n"


def install_cluster(cluster, s3_server, model_directory):
    """Upload the feed, and give each machine the settings. Return the bucket's URL and a client of the store."""
    bucket_url = s3_server.create_prefix()
    s3_server.file_system.put(f"{cluster.directory}/feed/", f"{bucket_url}/feed/", recursive=True)
    for workspace_home in cluster.workspace_homes.values():
        workspace_home.mkdir()
        (workspace_home / "settings.toml").write_text(SETTINGS.format(bucket_url=bucket_url))
    admin_home = cluster.workspace_homes["admin"]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("UNDERSTANDING_STORE_URL", cluster.store_url)
        monkeypatch.setenv("UNDERSTANDING_S3", json.dumps(s3_server.storage_options))
        run_cli("models", "add", model_directory, "--promote", home=admin_home)
        run_cli("install-dags", cluster.dags_directory, "--thin", home=admin_home)
        return bucket_url, Store(admin_home)


@pytest.fixture(scope="module")
def cluster(isolated_environment, postgres, redis_server, s3_server, tmp_path_factory):
    """The running cluster, after it has processed a feed and then events from a bucket."""
    if not (FAB_DIRECTORY.exists() or os.environ.get("SERVERS_REQUIRED")):
        pytest.skip(f"{FAB_DIRECTORY} does not exist; `make test` installs it")
    directory = tmp_path_factory.mktemp("cluster")
    write_feed(directory / "feed")
    model_directory = train_category_model(directory)
    run_cli("models", "add", model_directory, "--promote", home=directory / "reference")
    run_cli("run", directory / "feed", "--source", "partner", home=directory / "reference")
    cluster = CeleryCluster(directory, postgres, redis_server, s3_server)
    bucket_url, store = install_cluster(cluster, s3_server, model_directory)
    with cluster.exit_stack:
        cluster.start()
        for dag_id in ("feed_source_partner", "feed_profiles", "feed_behaviour"):
            cluster.set_paused(dag_id, False)
        cluster.call_airflow("POST", "dags/feed_source_partner/dagRuns", json={"logical_date": None})
        cluster.wait_for_run("feed_profiles")
        cluster.profiles = export_comparable_profiles(store)
        s3_server.file_system.pipe(f"{bucket_url}/storage/events/partner/events.csv", format_events().encode())
        cluster.set_paused("feed_watch", False)
        cluster.wait_for_run("feed_watch")
        cluster.set_paused("feed_watch", True)
        cluster.task_instances = cluster.wait_for_run("feed_behaviour")
        yield cluster


def call_api(cluster, path):
    response = cluster.send_request("viewer", "GET", f"/understanding/api/{path}")
    assert response.ok, response.text
    return response.json()


def test_shards_run_on_the_queue_of_their_pass(cluster):
    tasks = cluster.task_instances
    shards = sorted((task["task_id"], task["queue"]) for task in tasks if "understand" in task["task_id"])
    assert shards == [("understand_text", "text"), ("understand_video", "video"), ("understand_video", "video")]
    for worker_name in QUEUES_BY_WORKER:
        assert "understand_video" in cluster.read_log(worker_name)


def test_two_workers_give_the_same_profiles_as_one_process(cluster):
    assert cluster.profiles == export_comparable_profiles(Store(cluster.directory / "reference"))
    assert cluster.profiles["partner:a01"]["category"]["source"] == "category@2"


def test_profiles_are_published_through_the_redis_connection(cluster, redis_server):
    assert json.loads(redis_server.client.hget("cluster:item:partner:v-cat", "profile"))["state"] == "done"


def test_no_machine_has_a_store_or_media_of_its_own(cluster):
    for workspace_home in cluster.workspace_homes.values():
        assert not (workspace_home / "store.db").exists()
        assert not (workspace_home / "media").exists()


def test_task_logs_have_counts_and_no_password(cluster, postgres, redis_server, s3_server):
    task_logs = cluster.read_task_logs()
    assert "Rows: 35 new" in task_logs
    assert "Events: 1,200 new" in task_logs
    for server in (postgres, redis_server, s3_server):
        assert server.password not in task_logs


def test_behaviour_dag_computes_click_rates(cluster):
    assert call_api(cluster, "items/partner:a01")["behaviour"]["rates"]["click"]["raw"] == 0.75


def test_api_server_serves_the_ranker_that_a_worker_trained(cluster):
    items = call_api(cluster, "recommend/new?limit=100")
    clicked_items = [item for item in items if item["id"].removeprefix("partner:") in CLICKED_IDS]
    assert [item["id"] for item in clicked_items] == ["partner:a01", "partner:v-cat"]
    assert {item["model"] for item in clicked_items} == {"clicks@2"}


def test_visitor_is_sent_to_the_login_form(cluster):
    response = cluster.send_request(None, "GET", "/understanding/", headers={"accept": "text/html"})
    assert urlsplit(response.headers["location"]).path.rstrip("/") == "/auth/login"


def test_item_page_shows_a_cover_from_the_bucket(cluster):
    page = cluster.send_request("viewer", "GET", "/understanding/item?id=partner:v-cat")
    cover_path = re.search(r'/understanding/media/[^"]+\.jpg', page.text)[0]
    assert cluster.send_request("viewer", "GET", cover_path).content.startswith(b"\xff\xd8")


@pytest.mark.parametrize(
    ("user", "method", "path", "body", "expected_status"),
    [
        ("guest", "GET", "/", None, 403),
        ("viewer", "GET", "/", None, 200),
        ("viewer", "GET", "/health", None, 200),
        ("viewer", "POST", "/api/items", [{"id": "new", "title": "降息"}], 403),
        ("editor", "POST", "/api/items", [{"id": "new", "title": "降息"}], 200),
        ("editor", "PUT", "/api/hidden/partner:a02", None, 403),
        ("admin", "PUT", "/api/hidden/partner:a02", None, 200),
        ("editor", "POST", "/api/models/category/1/promote", None, 403),
    ],
)
def test_roles_of_the_fab_auth_manager_give_their_rights(cluster, user, method, path, body, expected_status):
    response = cluster.send_request(user, method, f"/understanding{path}", json=body)
    assert response.status_code == expected_status, response.text


@pytest.mark.both_databases
def test_task_fails_on_a_missing_store_and_does_not_create_it(harness):
    for _ in range(2):  # The second call would find a store that the first one had created.
        with pytest.raises(Outage, match="There is no store at"):
            operations.count_shards({"home": str(harness.home), "store_id": "any"}, "text")
    assert list(harness.home.iterdir()) == []


@pytest.mark.both_databases
def test_task_runs_only_on_the_store_that_the_dags_were_installed_for(harness):
    store_id = get_store_id(Workspace())
    assert operations.count_shards({"home": str(harness.home), "store_id": store_id}, "text") == 0
    with pytest.raises(Outage, match="these DAGs were installed for another"):
        operations.count_shards({"home": str(harness.home), "store_id": "another"}, "text")
