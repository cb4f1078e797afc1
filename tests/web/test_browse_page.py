"""Browse, navigation, bulk actions and the log, in a frame like Airflow's."""

import html
import re

import pytest
from playwright.sync_api import expect

from understanding.services.takedowns import take_down_items
from understanding.store.workspace import Workspace

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>\'"&amp;'


def submit_titles(site, source, count):
    """Add `count` unprocessed items, and return their titles as Browse lists them."""
    rows = [{"id": f"{number:02} x", "title": f"{source} {number}"} for number in range(count)]
    site.store.submit(rows, source)
    return [row["title"] for row in reversed(rows)]


def list_card_titles(site, path):
    response = site.send_request("viewer", "GET", path)
    assert response.status_code == 200
    return re.findall(r"<h3>(.*?)</h3>\s*<footer>", response.text)


def test_back_works_after_a_reload_and_shows_the_applied_filters(site, page):
    frame = site.open_page(page, "viewer")
    frame.get_by_label("Kind", exact=True).select_option("video")
    expect(frame.locator(".card")).to_have_count(4)
    expect(page).to_have_url(re.compile(r"/plugin/content/understanding/\?kind=video$"))
    site.wait_for_page(page)
    frame.get_by_label("Category", exact=True).fill("宠物 / 猫")
    frame.get_by_role("button", name="Search").click()
    expect(frame.locator(".card")).to_have_count(1)
    page.reload()
    expect(frame.locator(".card")).to_have_count(1)
    page.go_back()
    expect(frame.locator(".card")).to_have_count(4)
    expect(frame.get_by_label("Category", exact=True)).to_have_value("")
    page.go_back()
    expect(frame.get_by_label("Kind", exact=True)).to_have_value("")


def test_mistyped_filter_keeps_the_form_and_a_filter_takes_a_second_value(site, page):
    frame = site.open_page(page, "viewer", "/?category=体育/兰球&q=")
    expect(frame.get_by_role("status")).to_contain_text("the nearest are 体育/足球, 体育/篮球")
    frame.get_by_label("Category", exact=True).fill("网球")
    frame.get_by_label("Or another category").fill("足球")
    frame.get_by_role("button", name="Search").click()
    expect(page).to_have_url(re.compile(r"\?category=[^&]+&category=[^&]+$"))
    expect(frame.locator("#item-a01, #item-a25")).to_have_count(2)


@pytest.mark.parametrize("text", ["lookup:00 x", "00 x", "%23独家专访", "%23独家专访%23"])
def test_search_finds_an_id_or_a_hashtag_first(site, text):
    site.store.submit([{"id": "00 x", "title": "别处没有的标题"}], "lookup")
    site.store.correct("lookup:00 x", by="li", add_tags=["独家专访"])
    assert list_card_titles(site, f"/?source=lookup&q={text}")[0] == "别处没有的标题"


def test_search_box_takes_an_id_and_turns_a_hashtag_into_the_tag_filter(site, page):
    site.store.correct("a06", by="li", add_tags=["幕后花絮"])
    frame = site.open_page(page, "viewer")
    for text, expected_id, expected_tag in [("a07", "a07", ""), ("#幕后花絮", "a06", "幕后花絮")]:
        frame.get_by_label("Search").fill(text)
        frame.get_by_label("Search").press("Enter")
        expect(frame.locator(".selectable").first).to_have_id(f"item-{expected_id}")
        expect(frame.get_by_label("Tag", exact=True)).to_have_value(expected_tag)
        site.wait_for_page(page)


def test_search_with_too_many_matches_refuses_to_select_all(site, page):
    submit_titles(site, "capped", 193)
    frame = site.open_page(page, "op", "/?source=capped&q=capped")
    expect(frame.locator(".count")).to_contain_text("48+ matches")
    frame.get_by_role("button", name="Select all that match").click()
    expect(frame.get_by_role("alert")).to_contain_text("over 192 matches")
    site.store.hide("capped:00 x")
    assert len(site.send_request("op", "GET", "/api/selection?source=capped&q=capped").json()) == 192
    take_down_items(Workspace(site.home), [f"capped:{number:02} x" for number in range(193)], purge=True)


def test_search_with_no_words_keeps_the_search_box(site):
    assert 'value="###"' in site.send_request("viewer", "GET", "/?q=%23%23%23").text


def test_paging_and_neighbours_reach_every_item_and_a_takedown_returns_to_its_page(site, page):
    titles = submit_titles(site, "many", 50)
    frame = site.open_page(page, "op", "/?source=many")
    expect(frame.locator(".count")).to_contain_text("50 items")
    expect(frame.locator(".card h3")).to_have_text(titles[:48])
    frame.get_by_role("link", name="Next").click()
    expect(frame.locator(".card h3")).to_have_text(titles[48:])
    expect(frame.get_by_role("link", name="Next")).to_have_count(0)
    second_page_url = page.url
    frame.locator(".card").first.click()
    for key, index in [("k", 48), ("j", 47), ("j", 48)]:
        expect(frame.locator("h1")).to_have_text(titles[index])
        site.wait_for_page(page)
        page.keyboard.press(key)
    expect(frame.locator("h1")).to_have_text(titles[49])
    expect(frame.get_by_role("link", name="Next")).to_have_count(0)
    site.wait_for_page(page)
    frame.get_by_text("Take this item down").click()
    frame.get_by_role("button", name="Take down").click()
    expect(frame.get_by_role("alert")).to_contain_text("Items taken down: 1")
    expect(page).to_have_url(second_page_url)
    expect(frame.locator(".card h3")).to_have_text([titles[48]])
    frame.get_by_role("button", name="Undo").click()
    expect(frame.locator(".card h3")).to_have_text(titles[48:])
    frame.get_by_role("link", name="Previous").click()
    expect(frame.locator(".card h3")).to_have_text(titles[:48])


def test_bulk_actions_on_a_selection_have_one_undo_and_are_logged(site, page):
    def apply_action(label, text=None):
        frame.locator(".selectable > input").nth(0).check()
        frame.locator(".selectable > input").nth(2).click(modifiers=["Shift"])
        frame.locator("#bulk-actions").get_by_role("button", name=label).click()
        if text:
            frame.locator("dialog[open] input").fill(text)
        frame.get_by_role("dialog").get_by_role("button", name=label).click()
        expect(frame.get_by_role("alert")).to_contain_text(": 3")

    submit_titles(site, "bulk", 5)
    frame = site.open_page(page, "admin", "/?source=bulk")
    apply_action("Set the class", "书法")
    expect(frame.locator(".card .chip.class")).to_have_count(3)
    apply_action("Add tags", "绝杀，#三分球")
    assert len(site.store.query(source="bulk", tag="三分球")) == 3
    apply_action("Quarantine")
    expect(frame.locator(".card").get_by_text("quarantined")).to_have_count(3)
    page.keyboard.press("u")
    expect(frame.locator(".card").get_by_text("quarantined")).to_have_count(0)

    frame = site.open_page(page, "li", "/log?editor=admin")
    entries = frame.locator(".log-entry")
    expect(entries.nth(0)).to_contain_text(re.compile(r"Quarantine\s+3 items.*undone by admin", re.DOTALL))
    expect(entries.nth(1)).to_contain_text("Add the tag 绝杀; Add the tag 三分球")
    entries.nth(1).get_by_role("button", name="Undo").click()
    expect(entries.nth(1)).to_contain_text("undone by li")
    assert site.store.query(source="bulk", tag="三分球") == []


def test_takedown_of_a_filter_covers_every_page(site, page):
    submit_titles(site, "junk", 60)
    frame = site.open_page(page, "op", "/?source=junk")
    frame.get_by_role("button", name="Select all that match").click()
    frame.locator("#bulk-actions").get_by_role("button", name="Take down").click()
    expect(frame.get_by_role("dialog")).to_contain_text("Selected items: 60")
    frame.get_by_role("dialog").get_by_role("button", name="Take down").click()
    expect(frame.get_by_text("No item matches")).to_be_visible()
    assert site.store.query(source="junk") == []
    frame.get_by_role("button", name="Undo").click()
    expect(frame.locator(".count")).to_contain_text("60 items")

    site.store.hide("junk:00 x")
    frame = site.open_page(page, "op", "/hidden")
    frame.locator(".entry", has_text="junk 0").get_by_role("button", name="Restore").click()
    expect(frame.get_by_role("alert")).to_contain_text("Restored")
    assert site.store.get("junk:00 x")


def test_markup_is_shown_as_text_and_a_viewer_gets_no_controls(site, page):
    tag = MARKUP.removesuffix(";")  # a semicolon separates tags
    site.store.submit([{"id": MARKUP, "title": MARKUP, "author": MARKUP}], "markup")
    site.store.correct(f"markup:{MARKUP}", by=MARKUP, add_tags=[tag])
    frame = site.open_page(page, "viewer", "/log")
    expect(frame.locator(".log-entry").first).to_contain_text(f"Add the tag {tag}")
    expect(frame.locator("main img, main script, main form.action")).to_have_count(0)
    frame = site.open_page(page, "viewer", "/?source=markup")
    expected_title = html.unescape(MARKUP)  # ingestion decodes the character references in a title
    expect(frame.locator(".card h3")).to_have_text([expected_title])
    frame.locator(".card").click()
    expect(frame.locator("h1")).to_have_text(expected_title)
    expect(frame.locator("main img, main script, main form")).to_have_count(0)
    frame.locator("#tags .chip a").first.click()
    expect(frame.get_by_label("Tag", exact=True)).to_have_value(tag)
    expect(frame.locator(".card")).to_have_count(1)


def test_pages_and_errors_follow_the_browsers_language_and_the_switch(site, create_page):
    page = create_page(locale="zh-CN")
    frame = site.open_page(page, "editor", "/item?id=a03")
    frame.get_by_label("分类").fill("蓝球")
    frame.get_by_label("分类").press("Enter")
    expect(frame.get_by_role("alert")).to_contain_text("你是不是要找：体育/足球, 体育/篮球")
    frame.get_by_role("button", name="隔离").click()
    expect(frame.locator(".facts .chip")).to_have_text("已隔离")
    frame.get_by_role("button", name="English").click()
    expect(frame.locator(".facts .chip")).to_have_text("quarantined")
    expect(frame.get_by_role("link", name="Browse")).to_be_visible()


def test_no_page_is_wider_than_a_phone_in_chinese_and_dark_mode(site, create_page):
    site.store.submit([{"id": "x" * 100, "title": "W" * 100}], "wide")
    site.send_request("op", "PUT", f"/api/hidden/wide:{'x' * 100}").raise_for_status()
    page = create_page(viewport={"width": 375, "height": 700}, locale="zh-CN", color_scheme="dark")
    for path in ("/", "/item?id=v-cat", "/review", "/log", "/hidden"):
        frame = site.open_page(page, "op", path)
        assert frame.locator("main .panel, main .card").count(), path
        assert frame.locator("html").evaluate("root => root.scrollWidth") <= 375, path
