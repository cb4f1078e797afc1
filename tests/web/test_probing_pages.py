"""The probing queue's routes and the probing panel of Health, on a store with given rates and no model."""

import pytest
from playwright.sync_api import expect

from support import WorkspaceHarness
from understanding.profile import Behaviour, ProbeScores, Rate
from understanding.services import events
from understanding.store import engagement, probe_scores
from understanding.store.workspace import Workspace

PREDICTIONS_BY_ID = {f"item{index}": index / 100 for index in range(20)}


@pytest.fixture(scope="module")
def site(start_site, tmp_path_factory):
    """Twenty probed items exceed their predictions by 0.02. Two more await their events, and one is new."""
    directory = tmp_path_factory.mktemp("probing")
    (directory / "home").mkdir()
    harness = WorkspaceHarness(directory / "home", directory / "feeds")
    harness.stages = {}
    harness.write_settings("pools.best = {rank_by = 'click', size = 1}")
    harness.ingest_content([{"id": item_id, "title": item_id} for item_id in [*PREDICTIONS_BY_ID, "new0", "new1"]])
    harness.process_pending()
    workspace = Workspace(harness.home)
    scores = {}
    behaviours = {}
    for item_id, prediction in PREDICTIONS_BY_ID.items():
        scores[item_id] = ProbeScores(scores={"click": prediction}, source="probe@2")
        rate = Rate(value=prediction + 0.02, raw=prediction + 0.02, confidence=0.9)
        behaviours[item_id] = Behaviour(exposures=200, rates={"click": rate})
    with workspace.begin_write() as db:
        probe_scores.save_probe_scores(db, scores, "probe@2", {})
    harness.store.probe_queue(1100, seed=0)
    with workspace.begin_write() as db:
        engagement.save_rates(db, behaviours, {})
        probe_scores.mark_realised(db, scores, 200)
    harness.ingest_content([{"id": "newest", "title": "newest"}])
    harness.process_pending()
    events.update_pools(workspace)
    with start_site(harness.home) as server:
        yield server


def test_get_previews_the_queue_and_post_records_it(site):
    path = "/api/probe-queue?budget=80&scene=probe&kind=article"
    preview = site.send_request("viewer", "GET", path)
    assert [turn["id"] for turn in preview.json()] == ["newest"]
    assert preview.headers["Unspent-Budget"] == "30"
    assert site.send_request("viewer", "POST", path).status_code == 403
    assert site.send_request("editor", "POST", path).json() == preview.json()
    assert site.send_request("editor", "POST", path).headers["Unspent-Budget"] == "80"
    assert site.send_request("viewer", "GET", "/api/probe-queue?budget=80&target=share").status_code == 400


def test_pool_and_report_routes_agree_with_python(site):
    [member] = site.send_request("viewer", "GET", "/api/pools/best").json()
    assert member == site.store.pool("best")[0].model_dump(mode="json")
    assert member["exposures"] == 200
    assert site.send_request("viewer", "GET", "/api/probe-report").json() == site.store.probe_report().model_dump()


def test_health_compares_the_first_predictions_with_a_random_order(site, page):
    frame = site.open_page(page, "viewer", "/health")
    cells = frame.locator("#probing table").first.locator("td")
    expect(cells).to_have_text(["click", "20", "0.02 (0.05)", "100% (5%)", "100% (20%)"])
    expect(frame.locator("#probing table").last).to_contain_text("Drawn at random")
