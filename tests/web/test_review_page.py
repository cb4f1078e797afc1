"""The Review page, by keyboard, in a frame like Airflow's."""

from playwright.sync_api import expect

from servers import wait_until


def get_shown_id(frame):
    return frame.locator(".review-card:visible .facts code").inner_text()


def list_card_ids(frame):
    return frame.locator(".review-card .facts code").all_text_contents()


def list_corrected_ids(site, source):
    return [profile.id for profile in site.store.query(source=source) if profile.corrected]


def test_thirty_items_take_thirty_keys(editing_site, page):
    store = editing_site.store
    frame = editing_site.open_page(page, "admin", "/review?source=queue")
    expect(frame.locator("#left-count")).to_have_text("30")
    initial_done_count = int(frame.locator("#done-count").inner_text())
    expected_paths = {}
    for index in range(30):
        digit = 1 + index % 3
        choice = frame.locator(".review-card:visible .choices button").nth(digit - 1)
        expected_paths[get_shown_id(frame)] = choice.get_attribute("data-summary").split(" / ")
        page.keyboard.press("Enter" if digit == 1 else str(digit))
    expect(frame.get_by_text("Nothing to review")).to_be_visible()
    expect(frame.locator("#left-count")).to_have_text("0")
    expect(frame.locator("#done-count")).to_have_text(str(initial_done_count + 30))
    # The page counts an answer before the server has stored it.
    wait_until(lambda: len(list_corrected_ids(editing_site, "queue")) == 30)
    assert {profile.id: profile.category.path for profile in store.query(source="queue")} == expected_paths


def test_editors_get_different_items_and_a_stale_answer_is_refused(editing_site, create_page):
    first_page = create_page()
    first_frame = editing_site.open_page(first_page, "editor", "/review?source=shared")
    second_frame = editing_site.open_page(create_page(), "li", "/review?source=shared")
    assert len(list_card_ids(second_frame)) == 2
    assert set(list_card_ids(first_frame)).isdisjoint(list_card_ids(second_frame))

    item_id = get_shown_id(first_frame)
    editing_site.store.correct(item_id, by="li", category="书法")
    first_page.keyboard.press("Enter")
    expect(first_frame.get_by_role("alert")).to_contain_text("li has already answered")
    expect(first_frame.locator("#undo-answer")).to_be_disabled()
    assert [correction.made_by for correction in editing_site.store.corrections(item_id)] == ["li"]


def test_typed_class_skip_undo_and_input_methods(editing_site, page):
    frame = editing_site.open_page(page, "op", "/review?source=keys")
    first_id, second_id, third_id, _ = list_card_ids(frame)
    for options in ({"key": "1", "isComposing": True}, {"key": "Enter", "keyCode": 229}, {"key": "1", "repeat": True}):
        frame.locator("body").dispatch_event("keydown", options)
    page.keyboard.press("/")
    input_method = page.context.new_cdp_session(page)
    input_method.send("Input.imeSetComposition", {"text": "lan'qiu", "selectionStart": 7, "selectionEnd": 7})
    input_method.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "1", "windowsVirtualKeyCode": 229})
    input_method.send("Input.insertText", {"text": "蓝球"})
    page.keyboard.press("Enter")
    expect(frame.get_by_role("alert")).to_contain_text("'蓝球' is not the id")
    assert list_corrected_ids(editing_site, "keys") == []

    frame.locator(".review-card:visible input").fill("书法")
    frame.get_by_role("button", name="Confirm").click()
    expect(frame.locator(".review-card:visible code")).to_have_text(second_id)
    assert editing_site.store.get(first_id).category.path[-1] == "书法"

    page.keyboard.press("s")
    page.keyboard.press("Enter")
    page.keyboard.press("u")
    assert get_shown_id(frame) == third_id
    wait_until(lambda: [correction.undone_by for correction in editing_site.store.corrections(third_id)] == ["op"])
    assert list_corrected_ids(editing_site, "keys") == [first_id]
    page.reload()
    expect(frame.locator("#left-count")).to_have_text("2")
    assert second_id not in list_card_ids(frame)

    editing_site.wait_for_page(page)
    page.context.set_offline(True)
    page.keyboard.press("Enter")
    expect(frame.get_by_role("alert")).to_contain_text("The server cannot be reached")
    expect(frame.locator("#left-count")).to_have_text("2")
    assert third_id in list_card_ids(frame)


def test_quarantined_items_come_first_with_evidence_and_take_one_key(editing_site, page):
    store = editing_site.store
    frame = editing_site.open_page(page, "editor", "/review?source=spam")
    assert list_card_ids(frame) == ["spam:loan", "spam:prize", "spam:news"]
    expect(frame.locator(".review-card:visible aside")).to_contain_text("dk88231")
    page.keyboard.press("Enter")
    page.keyboard.press("a")
    wait_until(lambda: not store.get("spam:prize").is_quarantined)
    assert store.get("spam:loan").is_quarantined
    assert store.get("spam:loan").corrected == ["moderation"]


def test_proposed_name_is_shown_whole_and_can_be_accepted(editing_site, create_page):
    name = "凭身份证五分钟到账二十万"
    body = {"id": "spam:loan", "entities": [{"text": name, "type": "product"}]}
    editing_site.send_request("editor", "POST", "/api/corrections", json=body).raise_for_status()
    frame = editing_site.open_page(create_page(viewport={"width": 375, "height": 700}), "editor", "/review/names")
    proposal = frame.locator("#proposals .entry", has_text=name)
    assert proposal.locator(".grows").evaluate("element => element.scrollWidth <= element.clientWidth")
    proposal.get_by_role("button", name="Accept").click()
    expect(frame.locator("#decisions")).to_contain_text(name)
    frame.locator("#undo").click()
    expect(frame.locator("#decisions")).to_have_count(0)

    editing_site.send_request("li", "POST", "/api/names", json={"text": name, "type": "product"}).raise_for_status()
    proposal.get_by_role("button", name="Reject").click()
    expect(frame.get_by_role("alert")).to_contain_text("li has already answered")
    expect(frame.locator("#decisions .chip")).to_have_text("product")
    frame.locator("#decisions").get_by_role("button", name="Undo").click()
    expect(frame.locator("#decisions")).to_have_count(0)
