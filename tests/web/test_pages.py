"""The pages in headless Chromium, served by a real Airflow.

The docs' example component is tested here through every interface, because another module could start another Airflow.
"""

import csv
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product

import pyarrow.parquet
import pytest
from playwright.sync_api import expect

from servers import wait_until
from support import parse_json_lines
from understanding import Store

# Model-labelled rows for the example component, and two items whose subjects and wording are not among them.
CLICKBAIT_TEMPLATES = {
    "yes": ["震惊！{}的真相竟然是这样", "不看后悔！{}的惊天秘密", "太可怕了，{}背后的内幕曝光"],
    "no": ["{}年度统计报告发布", "有关部门公布{}管理办法", "{}行业第三季度数据公布"],
}
CLICKBAIT_ROWS = [
    {"title": template.format(subject), "label": label}
    for label, templates in CLICKBAIT_TEMPLATES.items()
    for template, subject in product(templates, ["大米", "手机", "地铁", "茶叶"])
]
CLICKBAIT_ITEMS = [
    {"id": "bait", "title": "震惊！牛奶的惊天内幕竟然是这样"},
    {"id": "plain", "title": "有关部门发布牛奶行业统计数据"},
]
CORRECTED_ROW = {"id": "7301234567890123456", "title": "松软馒头的做法", "body": "😀她说，青禾牌面粉最适合做馒头。"}


def log_in(page, airflow, user):
    """Log in through Airflow's form, open our pages from its navigation, and return their frame."""
    page.goto(airflow.url)
    page.locator("[name=username]").fill(user)
    page.locator("[name=password]").fill(airflow.passwords[user])
    page.locator("[type=submit]").click()
    page.get_by_role("link", name="Content", exact=True).click()
    return page.frame_locator("iframe")


def open_path(page, airflow, user, path):
    """Open `path` as `user`, without Airflow's login form and home page, which take seconds to load."""
    page.context.add_cookies([{"name": "_token", "value": airflow.create_session(user).token, "url": airflow.url}])
    page.goto(airflow.url + path)


@pytest.fixture(scope="module")
def run_with_example(run_with_example_installed, call_api, tmp_path_factory):
    """Train, promote and backfill the example component, and return `run_with_example_installed`.

    The backfill's run also processes CORRECTED_ROW.
    """
    directory = tmp_path_factory.mktemp("example")
    (directory / "labels.jsonl").write_text("\n".join(map(json.dumps, CLICKBAIT_ROWS)))
    call_api("editor", "POST", "~/items?source=example", json=CLICKBAIT_ITEMS)
    call_api("editor", "POST", "~/items", json=[CORRECTED_ROW])
    run_with_example_installed("train", "clickbait", "--data", directory / "labels.jsonl", "--out", directory / "model")
    run_with_example_installed("models", "add", directory / "model", "--promote")
    run_with_example_installed("run")
    return run_with_example_installed


def test_example_field_is_in_show(run_with_example):
    assert "\nclickbait    label yes, score " in run_with_example("show", "example:bait")


def test_example_field_is_in_query(run_with_example):
    header, row = run_with_example("query", "--source", "example", "--clickbait", "yes").splitlines()
    assert header.split() == ["id", "kind", "category", "clickbait", "title"]
    assert row.startswith("example:bait")
    assert "label yes" in row


@pytest.mark.parametrize(
    ("format_name", "read_rows"),
    [
        ("jsonl", lambda path: parse_json_lines(path.read_text("utf-8"))),
        ("csv", lambda path: list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))),
        ("parquet", lambda path: pyarrow.parquet.read_table(path).to_pylist()),
    ],
)
def test_example_field_is_in_export(run_with_example, tmp_path, format_name, read_rows):
    output_path = tmp_path / f"profiles.{format_name}"
    run_with_example("export", "--out", output_path, "--source", "example", "--clickbait", "no")
    [row] = read_rows(output_path)
    extensions = row["extensions"] if format_name == "jsonl" else json.loads(row["extensions"])
    assert row["id"] == "example:plain"
    assert extensions["clickbait"]["label"] == "no"


@pytest.mark.usefixtures("run_with_example")
def test_example_field_filters_http_by_label_and_by_score_range(call_api):
    path = "~/items?source=example&clickbait=yes"
    [profile] = call_api("viewer", "GET", path)["items"]
    score = profile["extensions"]["clickbait"]["score"]
    assert profile["id"] == "example:bait"
    assert call_api("viewer", "GET", f"{path}&clickbait_score={score}..")["items"] == [profile]
    assert call_api("viewer", "GET", f"{path}&clickbait_score=..{score - 0.001}")["items"] == []


@pytest.mark.usefixtures("run_with_example")
def test_example_field_is_backfilled_for_existing_items(call_api):
    page = call_api("viewer", "GET", "~/items?tag=tennis&clickbait=yes&clickbait=no&limit=1")
    assert page["items"][0]["id"] == "a01"


@pytest.mark.usefixtures("run_with_example")
def test_example_field_filters_browse_and_is_on_the_item_page(airflow, page):
    open_path(page, airflow, "viewer", "/understanding/")
    page.get_by_label("Source", exact=True).select_option("example")
    expect(page.locator(".card")).to_have_count(2)
    page.get_by_text("More filters").click()
    page.get_by_label("Clickbait", exact=True).fill("yes")
    page.get_by_role("button", name="Search").click()
    expect(page.locator(".card h3")).to_have_text([CLICKBAIT_ITEMS[0]["title"]])
    page.locator(".card").click()
    expect(page.locator("#extension-clickbait")).to_contain_text("label yes, score ")


def test_api_page_lists_the_filters(airflow):
    response = airflow.create_session("viewer").get(f"{airflow.url}/understanding/docs")
    assert "<code>published_at</code></dt><dd>list of FROM..UNTIL" in response.text


@pytest.mark.usefixtures("run_with_example")
def test_editor_corrects_an_item_and_the_corrections_survive_an_edit(
    airflow, page, call_api, trigger_dag, select_body_text
):
    frame = log_in(page, airflow, "editor")
    expect(page).to_have_url(re.compile("/understanding/$"))
    frame.get_by_label("Search").fill("怎么蒸馒头")
    frame.get_by_label("Search").press("Enter")
    expect(frame.locator(".count")).to_contain_text("best first")
    page.frames[1].wait_for_load_state()
    frame.locator(".card").first.click()
    expect(frame.locator("h1")).to_have_text("松软馒头的做法")
    page.frames[1].wait_for_load_state()

    frame.get_by_label("Category").fill("没有这类")
    frame.get_by_role("button", name="Correct").click()
    expect(frame.get_by_role("alert")).to_contain_text("is not the id, the path or an alias")
    frame.get_by_label("Category").fill("健康")
    frame.get_by_role("button", name="Correct").click()
    expect(frame.locator("#history .entry")).to_have_count(1)
    frame.get_by_label("Tag", exact=True).fill("面食")
    frame.locator("#tags").get_by_role("button", name="Add").click()
    expect(frame.locator("#history .entry")).to_have_count(2)
    page.frames[1].wait_for_load_state()
    select_body_text(frame, 5, 10)
    frame.get_by_label("Entity type").select_option("food")
    frame.get_by_role("button", name="Mark").click()
    expect(frame.locator("mark[data-corrected]")).to_have_text("青禾牌面粉")

    item_id = CORRECTED_ROW["id"]
    call_api("editor", "POST", "~/items", json=[{"id": item_id, "body": f"今天蒸馒头。{CORRECTED_ROW['body']}"}])
    trigger_dag("ingest")
    store = Store(airflow.home)
    wait_until(lambda: store.get(item_id).state == "done", airflow.process)
    page.reload()
    expect(frame.locator(".facts")).to_contain_text("revision 2")
    expect(frame.locator("#category .chip")).to_have_text("健康")
    expect(frame.locator("#tags .chip.good a")).to_have_text("面食")
    expect(frame.locator("mark[data-corrected]")).to_have_text("青禾牌面粉")
    expect(frame.locator("#history")).to_contain_text("editor, ")

    page.go_back()
    expect(frame.get_by_label("Search")).to_have_value("怎么蒸馒头")
    page.go_back()
    expect(frame.get_by_label("Search")).to_have_value("")
    page.go_forward()
    expect(frame.get_by_label("Search")).to_have_value("怎么蒸馒头")
    page.go_forward()

    frame.get_by_text("How it was made").click()
    frame.locator("#made-category a").click()
    expect(page.locator("iframe")).to_have_count(0)
    expect(page.get_by_text("understand_text").first).to_be_visible()


def test_run_with_bad_rows_has_a_note_that_links_to_health_and_back(airflow, page, call_api, trigger_dag):
    (airflow.home / "inbox" / "noted.csv").write_text("id,title\nnoted,\n")
    run_path = trigger_dag("ingest")
    note = wait_until(lambda: call_api("admin", "GET", run_path)["note"], airflow.process)
    assert "**1**" in note
    open_path(page, airflow, "admin", re.search(r"\]\((.+?)\)", note)[1])
    frame = page.frame_locator("iframe")
    run_link = frame.locator(".bad-file").get_by_role("link", name="Airflow run")
    expect(run_link).to_have_attribute("title", run_path.rpartition("/")[2])
    frame.get_by_role("button", name="Dismiss").click()
    expect(frame.locator(".bad-file")).to_have_count(0)


def test_another_site_cannot_make_a_logged_in_browser_write(airflow, page):
    """The other site is on the same host, so the browser sends Airflow's cookie with its requests."""
    target_url = f"{airflow.url}/understanding/api/models/category/1/promote"

    class FormHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            html = f"<!doctype html><form method=post action='{target_url}'><button>Go</button></form>"
            self.wfile.write(html.encode())

    log_in(page, airflow, "admin")
    with ThreadingHTTPServer(("127.0.0.1", 0), FormHandler) as other_server:
        threading.Thread(target=other_server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other_server.server_port}/")
        script = "url => fetch(url, {method: 'POST', credentials: 'include', headers: {'X-Understanding': '1'}})"
        assert page.evaluate(f"{script}.then(() => 'sent', () => 'blocked')", target_url) == "blocked"
        with page.expect_response(target_url) as response_info:
            page.get_by_role("button").click()
        other_server.shutdown()
    assert "_token" in response_info.value.request.all_headers()["cookie"]
    assert response_info.value.status == 403
