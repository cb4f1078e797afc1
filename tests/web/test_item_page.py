"""The item page, in a frame like Airflow's."""

import base64
import io

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from support import SAMPLE_DIRECTORY, load_sample_image, open_image

THUMBNAIL_SIZE = (32, 32)
COPY_FRAME_SCRIPT = """video => {
    const canvas = document.createElement("canvas");
    Object.assign(canvas, {width: video.videoWidth, height: video.videoHeight});
    canvas.getContext("2d").drawImage(video, 0, 0);
    return canvas.toDataURL().split(",")[1];
}"""


def to_thumbnail(image):
    return np.array(image.convert("L").resize(THUMBNAIL_SIZE), float)


def shift_timestamps(input_path, output_path, offset_s):
    """Copy a video's packets to `output_path`, so that it starts at `offset_s`."""
    options = {"output_ts_offset": str(offset_s)}
    with av.open(input_path) as source, av.open(output_path, "w", options=options) as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.dts is not None:
                packet.stream = stream
                output.mux(packet)
    return output_path


def test_correction_keeps_the_player_the_focus_and_other_typing(site, page):
    frame = site.open_page(page, "editor", "/item?id=v-coffee")
    frame.locator("video").evaluate("video => video.currentTime = 1.5")
    frame.get_by_label("Category").fill("健")
    frame.get_by_label("Tag", exact=True).fill("拿铁，#早起")
    frame.get_by_label("Tag", exact=True).press("Enter")
    expect(frame.locator("#history .entry")).to_have_count(2)
    assert sorted(frame.locator("#tags .chip.good a").all_inner_texts()) == ["拿铁", "早起"]
    expect(frame.locator("video")).to_have_js_property("currentTime", 1.5)
    expect(frame.get_by_label("Category")).to_have_value("健")
    expect(frame.get_by_label("Tag", exact=True)).to_be_focused()
    frame.locator("#undo").click()
    expect(frame.locator("#tags .chip.good")).to_have_count(0)


def test_stale_correction_shows_the_other_answer_and_an_expired_login_has_a_link(site, page):
    frame = site.open_page(page, "editor", "/item?id=a04")
    site.store.correct("a04", by="li", category="书法")
    frame.locator("#category-suggestions button").first.click()
    expect(frame.get_by_role("alert")).to_contain_text("li has already answered")
    expect(frame.locator("#category .chip")).to_contain_text("书法")
    page.context.clear_cookies()
    frame.locator("#category-suggestions button").first.click()
    expect(frame.get_by_role("alert")).to_contain_text("Your login has expired")
    frame.get_by_role("link", name="Log in").click()
    expect(frame.locator("h1")).to_have_text("Log in")


@pytest.mark.parametrize("start_time_s", [0, 5])
def test_cover_is_the_frame_that_the_player_shows(site, page, tmp_path, start_time_s):
    if start_time_s:
        video_path = shift_timestamps(SAMPLE_DIRECTORY / "videos" / "space.mp4", tmp_path / "late.mkv", start_time_s)
        video_url = f"**/media/{site.store.revisions('v-space')[0].video}"
        page.route(video_url, lambda route: route.fulfill(path=video_path, headers={"accept-ranges": "bytes"}))
    frame = site.open_page(page, "editor", "/item?id=v-space")
    video = frame.locator("video")
    expect(video).to_have_js_property("readyState", 4)
    expect(frame.get_by_role("button", name="Use the frame")).to_be_disabled()
    frame.locator(".track .shot").last.click()
    frame.get_by_role("button", name="Use the frame").click()
    expect(frame.get_by_role("alert")).to_contain_text("Saved")
    expect(frame.locator(".covers .chosen")).to_contain_text("0:03 · 1.00 chosen", use_inner_text=True)
    video_profile = site.store.get("v-space").video
    assert video_profile.covers[0].time_s == video_profile.shots[-1].start_s
    assert "1:1" in video_profile.covers[0].crops
    shown_frame = Image.open(io.BytesIO(base64.b64decode(video.evaluate(COPY_FRAME_SCRIPT))))
    difference = to_thumbnail(shown_frame) - to_thumbnail(open_image(video_profile.covers[0].uri))
    assert np.median(np.abs(difference)) < 4


def test_supplied_cover_with_a_low_score_can_be_chosen(site, page, tmp_path):
    Image.new("RGB", (320, 180), "black").save(tmp_path / "black.jpg")
    (tmp_path / "feed.csv").write_text("id,cover\nv-galaxies,black.jpg\n")
    site.store.run(tmp_path / "feed.csv")
    frame = site.open_page(page, "editor", "/item?id=v-galaxies")
    expect(frame.locator("#covers .crops svg").first).to_be_visible()
    frame.locator(".covers figure", has_text="supplied").get_by_role("button", name="Use").click()
    expect(frame.locator(".covers .chosen")).to_contain_text("supplied")
    profile = site.store.get("v-galaxies")
    assert profile.covers[0].uri == profile.cover


def test_pictures_and_crops_are_shown_and_corrected(site, page, tmp_path):
    Image.fromarray(load_sample_image("cat", (480, 270))).save(tmp_path / "wide.jpg")
    Image.fromarray(load_sample_image("coffee", (300, 400))).save(tmp_path / "tall.jpg")
    (tmp_path / "feed.jsonl").write_text('{"id": "post", "title": "周末", "images": ["wide.jpg", "tall.jpg"]}')
    site.store.run(tmp_path / "feed.jsonl")
    site.store.correct("post", by="li", cover=site.store.get("post").images[0].uri)
    frame = site.open_page(page, "editor", "/item?id=post")
    expect(frame.locator("#images figcaption .faint")).to_have_text(["480×270", "300×400"])

    crop = frame.locator(".crops [data-ratio='1:1']")
    crop.locator("summary").click()
    expect(crop.get_by_label("Size")).to_have_value("100")
    crop.get_by_label("Size").fill("50")
    crop.get_by_label("Horizontal").press("End")
    crop.get_by_label("Vertical").press("Home")
    crop.get_by_role("button").click()
    expect(frame.locator("#history .entry")).to_have_count(2)
    assert site.store.get("post").covers[0].crops["1:1"] == [345, 0, 135, 135]

    figure = frame.locator("#images figure").last
    figure.locator("summary").click()
    figure.get_by_label("Text in the picture").fill("<b>拿铁</b>\n半价")
    figure.get_by_role("button", name="Save").click()
    expect(frame.locator("#history .entry")).to_have_count(3)
    expect(figure.get_by_label("Text in the picture")).to_have_value("<b>拿铁</b>\n半价")
    figure.get_by_role("button", name="banner").click()
    expect(figure.locator(".chip")).to_have_text("banner")
    assert site.store.get("post").images[1].text == "<b>拿铁</b>\n半价"

    frame.get_by_alt_text("Picture 2").last.click()
    expect(frame.locator("#lightbox img")).to_have_js_property("naturalHeight", 400)


@pytest.mark.parametrize(
    ("values", "expected_detail"),
    [
        ({"keep": True}, "内容 'a05' 没有重复内容"),
        ({"entities": [{"text": "无此词", "type": "person"}]}, "标题和正文中没有 '无此词'"),
        ({"cover_at_s": 1}, "内容 'a05' 没有已处理的视频"),
    ],
)
def test_refused_correction_is_explained_in_chinese(site, values, expected_detail):
    response = site.send_request(
        "editor", "POST", "/api/corrections", {"accept-language": "zh"}, json={"id": "a05"} | values
    )
    assert response.json() == {"detail": expected_detail}


def test_entity_correction_changes_every_mention_unless_one_is_asked_for(editing_site, page, select_body_text):
    frame = editing_site.open_page(page, "editor", "/item?id=daily:flour")
    select_body_text(frame, 5, 10)
    frame.get_by_label("Entity type").select_option("food")
    frame.get_by_role("button", name="Mark").click()
    expect(frame.locator("mark[data-corrected]")).to_have_text(["青禾牌面粉"] * 3)
    expect(frame.locator("#history .entry")).to_have_count(1)
    frame.locator("mark[data-corrected]").last.click()
    frame.get_by_label("Only this mention").check()
    frame.get_by_label("Entity type").select_option("none")
    frame.get_by_role("button", name="Mark").click()
    expect(frame.locator("mark[data-corrected]")).to_have_count(2)
    entities = editing_site.store.get("daily:flour").entities
    assert [(entity.field, entity.start) for entity in entities if entity.corrected] == [("title", 0), ("body", 4)]


def test_repost_names_its_original_and_an_editor_decides_on_the_group(editing_site, page):
    store = editing_site.store
    frame = editing_site.open_page(page, "editor", "/item?id=mirror:orange")
    expect(frame.locator("#repost")).to_contain_text("Repost of 青禾县柑橘提前上市")
    rows = frame.locator(".comparison tr")
    for text in ("original", "2026-11-02", "daily", "陈晓", "characters"):
        expect(rows.nth(1)).to_contain_text(text)
    expect(rows.nth(2)).to_contain_text("2026-11-05")
    kept_id, unkept_id = store.copies("mirror:orange")
    store.correct(kept_id, by="li", keep=True)
    frame.get_by_role("button", name="Keep this copy").click()
    expect(frame.get_by_role("alert")).to_contain_text("li has already answered")
    expect(frame.locator("form[aria-busy]")).to_have_count(0)
    frame.get_by_role("button", name="Keep this copy").click()
    expect(frame.get_by_role("alert")).to_contain_text("Saved")
    assert store.copies("mirror:orange")[0] == unkept_id
    frame.get_by_role("button", name="Not a copy").click()
    expect(frame.locator("#repost, #duplicates")).to_have_count(0)
    assert store.copies("mirror:orange") == ["mirror:orange"]


def test_quality_moderation_timeliness_and_regions_are_corrected_in_place(editing_site, page):
    frame = editing_site.open_page(page, "editor", "/item?id=daily:flood")
    expect(frame.locator("#regions .chip a")).to_have_text(["浙江省 / 杭州市 / 余杭区"])
    frame.get_by_label("Region").fill("宁波")
    frame.get_by_label("Region").press("Enter")
    expect(frame.locator("#history")).to_contain_text("Regions → 余杭区, 宁波市")
    frame.get_by_role("button", name="evergreen").click()
    expect(frame.get_by_role("button", pressed=True)).to_have_text("evergreen")
    frame.locator("#quality-clickbait button").click()
    expect(frame.locator("#quality-clickbait")).to_contain_text("corrected")
    frame.get_by_role("button", name="Quarantine").click()
    expect(frame.locator("#moderation .chip")).to_have_text("quarantined")
    profile = editing_site.store.get("daily:flood")
    assert profile.corrected == ["moderation", "quality", "regions", "timeliness"]
    assert profile.quality.clickbait == 1
