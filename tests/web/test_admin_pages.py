"""Health, Models, Topics, the entity page, Vocabulary and Users, in Chromium inside a frame like Airflow's."""

import json
import shutil
import time

import pytest
from playwright.sync_api import expect

from content_models.model_directory import CONFIG_FILE, STARTERS_DIRECTORY
from understanding.behaviour.candidates import COLLABORATIVE_REASONS, WINDOW_SOURCES
from understanding.learning import promotion
from understanding.learning.evaluations import record_evaluation
from understanding.learning.gate import ModelComparison
from understanding.pipeline.plan import create_plan
from understanding.results import Topic
from understanding.services import ingest, knowledge
from understanding.store import actions, models, topics
from understanding.store.model_history import LabelChange
from understanding.store.workspace import Workspace
from understanding.web import i18n
from understanding.web.reasons import translate_reason

MARKUP = "<img src=x>&amp;"
PAGE_PATHS = [
    "/health",
    "/models",
    "/model?task=sentiment&version=2",
    "/topics",
    "/topic?id=hot-1",
    "/entity?name=林晓雨",
    "/vocabulary",
    "/vocabulary?view=unmapped",
    "/user?id=u0",
    "/docs",
]


@pytest.fixture(scope="module")
def site(sample_home, start_site, tmp_path_factory):
    """A site of its own, because these tests change all items."""
    directory = tmp_path_factory.mktemp("admin")
    workspace = Workspace(shutil.copytree(sample_home, directory / "home"))
    add_model_versions(workspace, directory)
    add_bad_rows(workspace, directory)
    add_knowledge(workspace)
    with start_site(directory / "home") as server:
        add_events(server.store, directory)
        server.store.submit([{"id": "1", "title": "只有纠正"}], "corrected")
        server.store.correct("corrected:1", by="li", category="体育")
        yield server


def add_model_versions(workspace, directory):
    """Add a winning copy of the starter as sentiment@2, and a candidate that lost."""
    model_path = shutil.copytree(STARTERS_DIRECTORY / "sentiment", directory / "model")
    config = json.loads((model_path / CONFIG_FILE).read_text())
    (model_path / CONFIG_FILE).write_text(json.dumps(config | {"note": "a copy"}))
    with workspace.begin_read() as db:
        starter = models.get_active_version(db, workspace.settings, "sentiment")
    record_evaluation(workspace, ModelComparison("accuracy", 0.6, 0.5, 0.7), starter, None)
    promotion.add_models(workspace, model_path)
    label_changes = [LabelChange(item_id, ["negative"], [MARKUP]) for item_id in ("a01", "a30")]
    comparison = ModelComparison("accuracy", 0.9, 0.5, 0.7, compared_item_count=82, label_changes=label_changes)
    record_evaluation(workspace, comparison, starter, 2)


def add_bad_rows(workspace, directory):
    """Ingest one file with one bad row, and then one with 30, which is deleted."""
    (directory / "few.csv").write_text("id,title,tags\nvalid,草地赛季开幕,草地赛\nempty,,\n")
    (directory / "many.csv").write_text("id,title\n" + "".join(f"{number},\n" for number in range(30)))
    for name in ("few.csv", "many.csv"):
        ingest.ingest_paths(create_plan(workspace), [directory / name], "partner")
    (directory / "many.csv").unlink()


def add_knowledge(workspace):
    (workspace.settings.graph_inbox / "facts.tsv").write_text("林晓雨\t别名\tLin Xiaoyu\n林晓雨\t出生地\t杭州\n")
    knowledge.ingest_triples(workspace, [workspace.settings.graph_inbox])
    knowledge.update_topics(workspace)
    knowledge.update_graph(workspace)
    with workspace.begin_write() as db:
        topics.replace_topics(db, "hot", [Topic(id="hot-1", kind="hot", title="决赛之夜", words=["决赛"], heat=40)])
        topics.replace_memberships(db, "hot", {"a01": {"hot-1": 0.5}, "a02": {"hot-1": 0.9}})


def add_events(store, directory):
    """One user clicks on a01, and the backtest expects a click on a02."""
    (directory / "later.csv").write_text(f"user_id,item_id,time,click\nu0,a02,{time.time():.0f},1\n")
    store.record_events([{"user_id": "u0", "item_id": "a01", "action": "click"}])
    store.backtest(held_out=directory / "later.csv")


def list_actions(site):
    with Workspace(site.home).begin_read() as db:
        return [(action.kind, action.made_by, *action.details.values()) for action in actions.list_actions(db, 10)]


def test_health_lists_each_file_and_dismisses_a_deleted_ones_rows(site, page):
    frame = site.open_page(page, "editor", "/health")
    expect(frame.locator(".bad-file .chip")).to_have_text(["30 bad rows", "1 bad row"])
    expect(frame.locator(".bad-file").last).to_contain_text(f"partner · {time.strftime('%Y-%m-%d')}")
    frame.get_by_role("button", name="Dismiss").first.click()
    expect(frame.locator(".bad-file .strong")).to_have_text(["few.csv"])
    assert ("dismiss bad rows", "editor", "many.csv") in list_actions(site)


def test_health_confidence_leaves_out_corrections(site, page):
    frame = site.open_page(page, "viewer", "/health")
    source_cells = frame.locator("#mix tr", has_text="corrected").locator("td")
    expect(source_cells).to_have_text(["corrected", "1", "–", ""])


def test_health_links_an_authors_quarantine_rate_to_the_items(site, page):
    site.store.submit([{"id": item_id, "author": "小王 & Co"} for item_id in ("a03", "a04")])
    site.store.moderate(["a03"], "quarantined", by="li")
    frame = site.open_page(page, "viewer", "/health")
    author_row = frame.locator("#rates-author tr").nth(1)
    expect(author_row.locator("td")).to_have_text(["小王 & Co", "2", "50.0%", "–", "–"])
    author_row.get_by_role("link", name="50.0%").click()
    expect(frame.locator(".card h3")).to_have_text([site.store.get("a03").title])


def test_models_page_says_why_a_candidate_lost(site, page):
    frame = site.open_page(page, "viewer", "/models")
    lost_row = frame.locator(".version", has_text="Lost")
    expect(lost_row).to_contain_text("It scored no better than the baseline.")
    expect(lost_row.locator("dd")).to_have_text(["0.600", "0.500", "0.700"])


def test_version_shows_its_changes_without_purged_items_and_an_editor_cannot_promote(site, page):
    site.store.delete("a30")
    frame = site.open_page(page, "editor", "/model?task=sentiment&version=2")
    expect(frame.locator("#version")).to_contain_text("It changes 2 of 82 uncorrected items.")
    expect(frame.locator("#examples a")).to_have_text([site.store.get("a01").title])
    expect(frame.locator("#examples ins")).to_have_text(MARKUP)
    expect(frame.get_by_role("button", name="Promote")).to_have_count(0)


def test_promotion_is_confirmed_with_its_item_count_and_names_its_decider(site, page):
    frame = site.open_page(page, "op", "/model?task=sentiment&version=2")
    frame.get_by_role("button", name="Promote…").click()
    expect(frame.get_by_role("dialog")).to_contain_text(f"{len(site.store.query())} items are processed again")
    assert list_actions(site)[0][0] != "promote model"
    frame.get_by_role("button", name="Promote", exact=True).click()
    expect(frame.locator("#version")).to_contain_text("Promoted by op")
    frame.get_by_role("link", name="← Models").click()
    expect(frame.locator(".version .chip")).to_have_text(["Active", "Lost", "Replaced"])
    assert list_actions(site)[0] == ("promote model", "op", "sentiment@2")


def test_hot_topic_has_a_timeline_and_its_items(site, page):
    frame = site.open_page(page, "viewer", "/topics")
    assert frame.locator(".histogram i").evaluate_all("bars => bars.reduce((sum, bar) => sum + +bar.title, 0)") == 2
    frame.get_by_role("link", name="决赛之夜").click()
    expect(frame.locator(".card h3")).to_have_text([site.store.get(item_id).title for item_id in ("a02", "a01")])


def test_topic_chips_show_titles(site, page):
    profile = site.store.get("a01")
    frame = site.open_page(page, "viewer", "/item?id=a01")
    expect(frame.locator("#topics .chip")).to_have_text([topic.title for topic in profile.topics + profile.clusters])
    frame.locator("#topics").get_by_role("link", name="决赛之夜").click()
    expect(frame.locator("h1")).to_contain_text("决赛之夜")


def test_entity_page_is_reached_from_an_item_and_links_its_facts(site, page):
    frame = site.open_page(page, "viewer", "/item?id=a01")
    frame.locator("#nodes").get_by_role("link", name="林晓雨", exact=True).click()
    expect(frame.locator(".card h3")).to_have_text([site.store.get("a01").title])
    frame.locator("#facts").get_by_role("link", name="杭州").click()
    expect(frame.locator("h1")).to_have_text("杭州")


def test_second_editor_of_a_tag_is_told_who_changed_it_and_the_rule_is_undone(site, create_page):
    frames = [site.open_page(create_page(), user, "/vocabulary?q=网球") for user in ("editor", "li")]
    first_row, stale_row = (
        frame.locator(".vocabulary-row", has=frame.get_by_text("网球", exact=True)) for frame in frames
    )
    first_row.get_by_label("Other tag or new name").fill(MARKUP)
    first_row.get_by_role("button", name="Rename").click()
    expect(first_row).to_have_count(0)
    stale_row.get_by_role("button", name="Block").click()
    expect(frames[1].get_by_role("alert")).to_contain_text(f"editor has changed '网球' to '{MARKUP}'")
    assert "a01" in [profile.id for profile in site.store.query(tag=MARKUP)]

    frames[1].get_by_role("link", name="Rules").click()
    frames[1].locator("#rows").get_by_role("button", name="Undo").click()
    expect(frames[1].locator("#rows .entry")).to_have_count(0)
    assert "a01" in [profile.id for profile in site.store.query(tag="网球")]
    assert [action[:2] for action in list_actions(site)[:2]] == [("undo tag rule", "li"), ("rename tag", "editor")]


@pytest.mark.parametrize(("button_name", "expected_ids"), [("Merge", ["a01"]), ("Block", [])])
def test_tag_is_merged_or_blocked_and_one_key_undoes_it(site, page, button_name, expected_ids):
    frame = site.open_page(page, "editor", "/vocabulary?q=网球")
    row = frame.locator(".vocabulary-row", has=frame.get_by_text("网球", exact=True))
    row.get_by_label("Other tag or new name").fill("合并目标")
    row.get_by_role("button", name=button_name).click()
    expect(frame.get_by_role("alert")).to_contain_text("Saved")
    assert "a01" not in [profile.id for profile in site.store.query(tag="网球")]
    assert [profile.id for profile in site.store.query(tag="合并目标", limit=1)] == expected_ids
    page.keyboard.press("u")
    expect(row).to_have_count(1)
    assert "a01" in [profile.id for profile in site.store.query(tag="网球")]


def test_unmapped_source_tag_is_mapped(site, page):
    frame = site.open_page(page, "editor", "/vocabulary?view=unmapped")
    row = frame.locator(".vocabulary-row").first
    source_tag = row.locator(".strong").inner_text()
    row.get_by_label("Our tag").fill("映射目标")
    row.get_by_label("Our tag").press("Enter")
    expect(frame.locator(".vocabulary-row").get_by_text(source_tag, exact=True)).to_have_count(0)
    assert source_tag in site.store.query(tag="映射目标")[0].source_tags


def test_vocabulary_leads_to_the_proposed_names(site, page):
    site.store.correct("a01", by="li", entities=[{"text": "林晓雨", "type": "person"}])
    frame = site.open_page(page, "editor", "/vocabulary")
    frame.get_by_role("link", name="Proposals").click()
    expect(frame.locator("#proposals")).to_contain_text("林晓雨")


def test_user_page_gives_reasons_in_chinese_and_charts_the_backtest(site, create_page):
    frame = site.open_page(create_page(locale="zh-CN"), "viewer", "/user")
    frame.get_by_label("用户 ID").fill("u0")
    frame.get_by_label("用户 ID").press("Enter")
    expect(frame.locator(".recommendation")).to_have_count(20)
    expect(frame.locator(".recommendation a[href$='=a01']")).to_have_count(0)
    assert not any(reason.isascii() for reason in frame.locator(".reason").all_inner_texts())
    expect(frame.locator("#chart-hit_rate .bar span")).to_have_text(["当前推荐", "热门", "近期热门", "item-kNN"])


@pytest.mark.parametrize(
    "reason",
    [
        *COLLABORATIVE_REASONS.values(),
        *(reason for _, reason in WINDOW_SOURCES.values()),
        "tagged C++, like 2 that you chose",
        "like “100%”, which you chose",
    ],
)
def test_reason_is_translated(monkeypatch, reason):
    assert translate_reason(reason) == reason
    monkeypatch.setattr(i18n, "get_language", lambda: "zh")
    assert not translate_reason(reason).replace("“", "").replace("”", "").isascii()


def test_no_page_is_wider_than_a_phone(site, create_page):
    page = create_page(viewport={"width": 375, "height": 700})
    for path in PAGE_PATHS:
        frame = site.open_page(page, "op", path)
        assert frame.locator("main .panel").count(), path
        assert frame.locator("html").evaluate("root => root.scrollWidth") <= 375, path
