"""What the pages show of a failed item, and of a takedown during an outage."""

import time

import pytest
from playwright.sync_api import expect

from understanding.services.failures import list_item_failures
from understanding.store.takedown_log import LOG_NAME
from understanding.store.workspace import Workspace


@pytest.fixture
def unwritable_takedown_log(site, tmp_path):
    """Put a file at the path of the takedown log's directory, so that every takedown raises Outage."""
    log_directory = site.home / LOG_NAME
    log_directory.mkdir(exist_ok=True)
    moved_directory = log_directory.move_into(tmp_path)
    log_directory.touch()
    yield
    log_directory.unlink()
    moved_directory.move(log_directory)


def test_health_page_retries_a_failed_item(site, page, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"no video")
    site.store.run(tmp_path / "broken.mp4", source="retried")
    [failed_profile] = site.store.query(state="failed")
    frame = site.open_page(page, "admin")
    frame.get_by_role("link", name="Health").click()
    expect(frame.locator("#failures")).to_contain_text(failed_profile.id)
    site.wait_for_page(page)
    frame.get_by_role("button", name="Retry", exact=True).click()
    expect(frame.locator("#failures")).to_contain_text("No item and no row has failed")
    assert site.store.get(failed_profile.id).state == "pending"
    site.store.delete(failed_profile.id)


def test_health_names_a_failures_origin_and_says_how_to_replace_the_video(site, page, tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"no video")
    site.store.run(tmp_path / "broken.mp4", source="uploads")
    with Workspace(site.home).begin_read() as db:
        [failure] = list_item_failures(db, 1)
    entry = site.open_page(page, "viewer", "/health").locator(".failure").first
    site.store.hide(failure.item.id)
    expect(entry).to_contain_text(f"broken.mp4 · uploads · {time.strftime('%Y-%m-%d')}")
    assert entry.locator(".faint").first.inner_text().endswith(f" · {failure.run_id}")
    expect(entry).to_contain_text("replace its file in the inbox")


@pytest.mark.usefixtures("unwritable_takedown_log")
@pytest.mark.parametrize(
    ("method", "path", "expected_kind"),
    [
        ("PUT", "/hidden/{}", "take down"),
        ("POST", "/actions/takedowns", "take down"),
        ("DELETE", "/items/{}", "purge"),
    ],
)
def test_takedown_during_an_outage_is_logged_and_leaves_the_proposals(site, method, path, expected_kind):
    name = f"{method}牌跑鞋"
    [receipt] = site.store.submit([{"id": method, "title": f"{name}上市"}], "outage")
    correction = {"id": receipt.id, "entities": [{"text": name, "type": "product"}]}
    site.send_request("editor", "POST", "/api/corrections", json=correction).raise_for_status()
    assert name in site.send_request("op", "GET", "/review/names").text
    response = site.send_request("op", method, f"/api{path.format(receipt.id)}", json={"ids": [receipt.id]})
    assert response.status_code == 503
    [action] = site.send_request("op", "GET", "/api/actions?limit=1").json()
    assert (action["made_by"], action["kind"]) == ("op", expected_kind)
    assert name not in site.send_request("op", "GET", "/review/names").text
