"""The HTTP API, its authentication and its permissions, in a real Airflow."""

import re
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import ANY
from urllib.parse import quote

import pytest

from servers import STARTUP_TIMEOUT_S, wait_until
from support import SAMPLE_DIRECTORY
from understanding import Store
from understanding.pipeline.filters import RESERVED_NAMES, FilterArguments
from understanding.web.app import ROUTERS

ROLES = ["viewer", "editor", "op"]
"""In order of increasing rights."""
MIN_ROLE_BY_RIGHT = {"read": "viewer", "submit": "editor", "correct": "editor", "delete": "op", "promote": "op"}
SUBMITTED_ID = "app:2027/01 #1?"
SUBMITTED_PATH = quote(SUBMITTED_ID, safe=":/")


class Route(NamedTuple):
    method: str
    url: str
    right: str | None


@pytest.fixture(scope="module")
def video_key(airflow):
    return Store(airflow.home).revisions("v-cat")[0].video


@pytest.fixture(scope="module")
def routes(airflow, video_key):
    """Every route with values in its path, and some paths that are no route."""
    path_values = {"key": video_key, "name": "pages.css", "number": "99999", "version": "99", "task": "category"}
    root_url = f"{airflow.url}/understanding"
    all_routes = [Route("GET", root_url + path, None) for path in ("/api/openapi.json", "/nothing", "/api/nothing")]
    for route in (route for router in ROUTERS for route in router.routes):
        path = re.sub(r"{(\w+)(:path)?}", lambda match: path_values.get(match[1], "missing"), route.path)
        right = (route.openapi_extra or {}).get("x-right")
        all_routes += [Route(method, root_url + path, right) for method in route.methods]
    return all_routes


@contextmanager
def append_settings(airflow, text):
    settings_path = airflow.home / "settings.toml"
    original_text = settings_path.read_text()
    settings_path.write_text(original_text + text)
    try:
        yield
    finally:
        settings_path.write_text(original_text)


def list_ids(records):
    return [record["id"] for record in records]


def test_every_described_operation_requires_a_right(routes, call_api):
    operation_count = sum(map(len, call_api("viewer", "GET", "~/openapi.json")["paths"].values()))
    assert operation_count > 10
    assert operation_count == sum("/api/" in route.url for route in routes if route.right)


def test_no_route_answers_without_a_valid_token(airflow, routes):
    invalid_token = airflow.create_session("viewer").token[:-4] + "AAAA"
    credentials = [
        {},
        {"headers": {"authorization": f"Bearer {invalid_token}"}},
        {"cookies": {"_token": invalid_token}},
    ]
    for method, url, _ in routes:
        for options in credentials:
            response = airflow.create_session().request(method, url, data="{", allow_redirects=False, **options)
            is_login_redirect = response.status_code == 303 and response.headers["location"].startswith("/auth/login")
            assert response.status_code == 401 or is_login_redirect, (method, url)


def test_every_write_requires_more_than_the_right_to_read(routes):
    reading_posts = re.compile("/api/(lookup|recommend|rank|features)")
    write_rights = {route.right for route in routes if route.method != "GET" and not reading_posts.search(route.url)}
    assert write_rights == {"submit", "correct", "delete", "promote"}


@pytest.mark.parametrize("role", ROLES)
def test_role_has_exactly_its_rights(airflow, routes, role):
    session = airflow.create_session(role)
    for method, url, right in routes:
        is_forbidden = session.request(method, url, json=0).status_code == 403
        lacks_right = ROLES.index(role) < ROLES.index(MIN_ROLE_BY_RIGHT[right or "read"])
        assert is_forbidden == lacks_right, (method, url)


def test_rights_setting_replaces_the_airflow_roles(airflow, call_api):
    with append_settings(airflow, "rights = {delete = ['editor'], read = ['editor', 'admin']}"):
        call_api("editor", "DELETE", "~/items/missing", 404)
        call_api("admin", "DELETE", "~/items/missing", 403)
        call_api("viewer", "GET", "~/items/a01", 403)


def test_takedown_works_while_settings_are_invalid(airflow, call_api):
    call_api("editor", "POST", "~/items", json=[{"id": "urgent", "title": "紧急"}])
    with append_settings(airflow, "max_tgas = 3"):
        call_api("viewer", "DELETE", "~/items/urgent", 403)
        call_api("op", "DELETE", "~/items/urgent", 204)
    call_api("viewer", "GET", "~/items/urgent", 404)


@pytest.mark.parametrize(
    ("setting", "expected_detail"), [("max_tgas = 3", "max_tgas"), ("vocabulary = 'no.csv'", "no.csv")]
)
def test_invalid_settings_are_the_servers_error(airflow, call_api, setting, expected_detail):
    with append_settings(airflow, setting):
        error = call_api("editor", "POST", "~/items", 503, json=[{"id": "refused", "title": "拒"}])
    assert expected_detail in error["detail"]


def test_hidden_item_and_its_media_are_unavailable_until_restored(airflow, call_api):
    cover_url = call_api("viewer", "GET", "~/items/v-galaxies")["video"]["covers"][0]["uri"]
    assert call_api("op", "PUT", "~/hidden/v-galaxies") == {"remaining_duplicates": []}
    call_api("viewer", "GET", "~/items/v-galaxies", 404)
    assert airflow.create_session("viewer").get(cover_url).status_code == 404
    assert "v-galaxies" in airflow.create_session("op").get(f"{airflow.url}/understanding/hidden").text
    call_api("op", "DELETE", "~/hidden/v-galaxies", 204)
    assert airflow.create_session("viewer").get(cover_url).status_code == 200


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 403),
        ({"x-understanding": "1", "sec-fetch-site": "cross-site"}, 403),
        ({"x-understanding": "1", "sec-fetch-site": "same-site"}, 403),
        ({"x-understanding": "1", "sec-fetch-site": "same-origin"}, 200),
    ],
)
def test_cookie_authorises_a_write_only_from_our_pages(airflow, headers, expected_status):
    cookies = {"_token": airflow.create_session("admin").token}
    url = f"{airflow.url}/understanding/api/retry"
    assert airflow.create_session().post(url, json=[], headers=headers, cookies=cookies).status_code == expected_status


@pytest.mark.parametrize("path", ["items", "changes", "search", "similar/{id}", "recommend/{user}", "review"])
def test_route_describes_every_filter(call_api, path):
    parameters = call_api("viewer", "GET", "~/openapi.json")["paths"][f"/api/{path}"]["get"]["parameters"]
    filter_names = [parameter["name"] for parameter in parameters if parameter["name"] not in RESERVED_NAMES]
    assert filter_names == [*FilterArguments.__annotations__, "clickbait", "clickbait_score"]


def test_filter_takes_a_list_and_a_range(call_api):
    page = call_api("viewer", "GET", "~/items?category=篮球&category=足球&arrived_at=2020-01-01..")
    assert list_ids(page["items"]) == ["a02", "a25"]


@pytest.mark.parametrize("name", ["categroy", "text"])
def test_unknown_filter_is_a_bad_request(call_api, name):
    error = call_api("viewer", "GET", f"~/search?q=cat&{name}=1", 400)
    assert error["detail"].startswith(f"There is no filter '{name}'; the filters are category, tag")


@pytest.fixture(scope="module")
def receipts(airflow, call_api, trigger_dag):
    """The receipts of one valid and two invalid rows, after the valid one has been processed."""
    rows = [
        {"id": SUBMITTED_ID.removeprefix("app:"), "标题": "小威赢得温网冠军"},
        {"id": "2"},
        {"id": "3", "video": "../store.db"},
    ]
    row_receipts = call_api("editor", "POST", "~/items?source=app", json=rows)
    trigger_dag("ingest")
    wait_until(lambda: call_api("viewer", "GET", f"~/items/{SUBMITTED_PATH}")["state"] == "done", airflow.process)
    return row_receipts


def test_submit_returns_a_receipt_for_each_row(receipts):
    assert list_ids(receipts) == [SUBMITTED_ID, "app:2", "app:3"]
    assert [receipt["outcome"] for receipt in receipts] == ["new", "failed", "failed"]


def test_submit_rejects_a_path_on_the_server(receipts):
    assert "is not a URL" in receipts[2]["error"]


@pytest.mark.usefixtures("receipts")
def test_lookup_keeps_the_order_and_skips_missing_ids(call_api):
    page = call_api("viewer", "POST", "~/lookup", json=["a02", "missing", SUBMITTED_ID])
    assert list_ids(page["items"]) == ["a02", SUBMITTED_ID]


@pytest.mark.usefixtures("receipts")
def test_query_continues_after_the_next_id(call_api):
    assert call_api("viewer", "GET", "~/items?category=网球&limit=1")["next"] == "a01"
    assert list_ids(call_api("viewer", "GET", "~/items?category=网球&after=a01")["items"]) == [SUBMITTED_ID]


@pytest.mark.usefixtures("receipts")
def test_similar_finds_the_item_on_the_same_subject(call_api):
    assert call_api("viewer", "GET", f"~/similar/{SUBMITTED_PATH}")[0]["id"] == "a01"


def test_search_applies_a_filter(call_api):
    assert call_api("viewer", "GET", "~/search?q=a cat&kind=video")[0]["id"] == "v-cat"


@pytest.mark.usefixtures("receipts")
def test_recommend_applies_a_filter(call_api):
    assert list_ids(call_api("viewer", "GET", "~/recommend/new?source=app")) == [SUBMITTED_ID]


@pytest.mark.usefixtures("receipts")
def test_correction_and_its_undo_record_their_users(call_api):
    [correction] = call_api("editor", "POST", "~/corrections", 201, json={"id": SUBMITTED_ID, "category": "时尚"})
    assert correction["made_by"] == "editor"
    assert call_api("viewer", "GET", f"~/items/{SUBMITTED_PATH}")["category"]["path"] == ["时尚"]
    assert call_api("op", "DELETE", f"~/corrections/{correction['id']}")["undone_by"] == "op"


def test_correction_of_another_revision_is_a_conflict(call_api):
    call_api("editor", "POST", "~/corrections", 409, json={"id": "a01", "revision": 7, "add_tags": ["a"]})


def test_deleted_item_is_not_found_and_appears_in_changes(call_api):
    item_id = "deleted:2027/01 #1?"
    item_path = f"~/items/{quote(item_id, safe=':/')}"
    call_api("editor", "POST", "~/items?source=deleted", json=[{"id": "2027/01 #1?", "title": "撤"}])
    cursor = call_api("viewer", "GET", "~/changes?limit=1000")["cursor"]
    call_api("op", "DELETE", item_path, 204)
    assert call_api("viewer", "GET", item_path, 404) == {"detail": f"Item {item_id!r} was taken down"}
    changes = call_api("viewer", "GET", f"~/changes?since={cursor}")["changes"]
    assert {"id": item_id, "profile": None, "changed_at": ANY} in changes


def test_cover_url_serves_a_jpeg(airflow, call_api):
    cover_url = call_api("viewer", "GET", "~/items/v-cat")["video"]["covers"][0]["uri"]
    response = airflow.create_session("viewer").get(cover_url)
    assert response.headers["content-type"] == "image/jpeg"
    assert response.content.startswith(b"\xff\xd8")


@pytest.mark.parametrize(
    ("byte_range", "expected_slice"),
    [("10-2009", slice(10, 2010)), ("100-", slice(100, None)), ("-7", slice(-7, None))],
)
def test_media_is_served_in_ranges(airflow, video_key, byte_range, expected_slice):
    url = f"{airflow.url}/understanding/media/{video_key}"
    response = airflow.create_session("viewer").get(url, headers={"range": f"bytes={byte_range}"})
    assert response.status_code == 206
    assert response.content == (SAMPLE_DIRECTORY / "videos" / "cat.mp4").read_bytes()[expected_slice]


def test_range_after_the_end_of_the_file_is_rejected(airflow, video_key):
    file_size = (SAMPLE_DIRECTORY / "videos" / "cat.mp4").stat().st_size
    url = f"{airflow.url}/understanding/media/{video_key}"
    assert airflow.create_session("viewer").get(url, headers={"range": f"bytes={file_size}-"}).status_code == 416


def test_media_route_serves_no_other_file(call_api):
    call_api("viewer", "GET", "/understanding/media/..%2Fsettings.toml", 404)


def test_retraining_dag_generates_labels_waits_for_approval_and_backfills(
    airflow, call_api, trigger_dag, run_with_example_installed
):
    def get_category(item_id):
        return call_api("viewer", "GET", f"~/items/{item_id}")["category"]

    rows = [{"id": str(number), "title": f"第{number}届英雄联盟电竞总决赛开战"} for number in range(41)]
    call_api("editor", "POST", "~/items?source=esports", json=rows)
    run_with_example_installed("run")
    assert get_category("esports:40")["path"][0] == "游戏"
    for number in range(40):
        call_api("editor", "POST", "~/corrections", 201, json={"id": f"esports:{number}", "category": "体育"})

    run_path = trigger_dag("retraining")
    [approval] = wait_until(
        lambda: call_api("admin", "GET", f"{run_path}/hitlDetails")["hitl_details"], airflow.process
    )
    assert approval["body"].startswith("- category@2 is better than category@1: accuracy 1.000 against 0.000")
    assert re.search(r"it would change [1-9]\d* of \d+ uncorrected items", approval["body"])
    assert "](/plugin/content/understanding/item?id=esports%3A40)" in approval["body"]
    assert get_category("a05")["source"] == "category@1"
    profiles = call_api("viewer", "GET", "~/items?source=esports")["items"]
    assert sum("model-labelled by mock" in profile["provenance"]["entities"] for profile in profiles) == 2

    answer = {"chosen_options": ["Approve"]}
    approval_path = f"{run_path}/taskInstances/approve"
    rejection = call_api("editor", "PATCH", f"{approval_path}/-1/hitlDetails", 403, json=answer)
    assert rejection["detail"] == "editor lacks the right to promote"
    call_api("editor", "POST", f"{approval_path}/xcomEntries", 403, json={"key": "return_value", "value": answer})

    call_api("op", "PATCH", f"{approval_path}/-1/hitlDetails", json=answer)
    wait_until(lambda: get_category("esports:40")["path"][0] == "体育", airflow.process)
    assert get_category("a05")["source"] == "category@2"
    assert "Promoted by op" in airflow.create_session("viewer").get(f"{airflow.url}/understanding/models").text


def test_every_component_on_airflows_home_page_is_healthy(airflow, call_api):
    def get_statuses():
        return {name: health["status"] for name, health in call_api(None, "GET", "/api/v2/monitor/health").items()}

    wait_until(lambda: set(get_statuses().values()) == {"healthy"}, airflow.process, timeout_s=STARTUP_TIMEOUT_S)
    assert get_statuses()["triggerer"] == "healthy"


def test_recorded_event_and_session_change_the_next_recommendations(call_api):
    first_id, second_id, third_id = list_ids(call_api("viewer", "GET", "~/recommend/reader?limit=3"))
    events = [{"user_id": "reader", "item_id": first_id, "action": "impression"}, {"user_id": "reader"}]
    receipts = call_api("editor", "POST", "~/events", json=events)
    assert [receipt["outcome"] for receipt in receipts] == ["recorded", "failed"]
    get_ids = list_ids(call_api("viewer", "GET", f"~/recommend/reader?limit=100&exclude_ids={second_id}"))
    post_ids = list_ids(call_api("viewer", "POST", "~/recommend/reader?limit=100", json={"exclude_ids": [second_id]}))
    assert {first_id, second_id, third_id}.intersection(get_ids) == {third_id}
    assert post_ids == get_ids


@pytest.mark.parametrize("route", ["rank", "features"])
def test_candidate_route_skips_unknown_ids(call_api, route):
    rows = call_api("viewer", "POST", f"~/{route}/someone", json=["missing", "a01"])
    assert [row.get("id") or row["item_id"] for row in rows] == ["a01"]


def test_probe_queue_spends_its_budget_within_a_filter(call_api):
    turns = call_api("viewer", "GET", "~/probe-queue?budget=60&kind=video")
    assert {turn["kind"] for turn in turns} == {"video"}
    assert sum(turn["exposures"] for turn in turns) == 60


@pytest.mark.parametrize(("path", "expected_detail"), [("pools/x", "no pool 'x'"), ("topics/x", "no topic")])
def test_unknown_list_is_a_bad_request(call_api, path, expected_detail):
    assert expected_detail in call_api("viewer", "GET", f"~/{path}", 400)["detail"]
