"""Pictures and subtitles in rows, in documents and as files of their own."""

import base64
import io
import random
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pillow_heif import register_heif_opener

from scripted_server import Response
from support import run_cli
from understanding.feed.image_addresses import parse_image_cell
from understanding.feed.markup import parse_body
from understanding.feed.media import MAX_IMAGE_COUNT
from understanding.feed.sidecars import get_sidecar_name, index_sidecars
from understanding.services import ingest
from understanding.services.maintenance.references import find_referenced_media
from understanding.store import schema
from understanding.store.workspace import Workspace

SUBTITLES = "1\n00:00:00,200 --> 00:00:02,000\n今天教大家做红烧肉，五花肉先焯水再炒糖色\n"


def make_picture(seed, image_format="PNG"):
    output = io.BytesIO()
    Image.frombytes("RGB", (32, 24), random.Random(seed).randbytes(32 * 24 * 3)).save(output, image_format)
    return output.getvalue()


A, B, C = map(make_picture, range(3))


def write_pictures(harness):
    for name, content in {"img/a.png": A, "img/b.png": B, "img/图 c.png": C}.items():
        harness.write_file(name, content)


def load_item(harness, item_id=None):
    if item_id is None:
        [item_id] = harness.get_titles()
    return harness.store.revisions(item_id)[-1]


def read_media(harness, keys):
    return [(harness.home / "media" / key).read_bytes() for key in keys]


def list_messages(row_errors):
    return [row_error.message for row_error in row_errors]


@pytest.mark.parametrize(
    ("cell", "expected_addresses"),
    [
        ("a.jpg, b 1.PNG；c.webp|a.jpg", ["a.jpg", "b 1.PNG", "c.webp"]),
        ("http://a.test/1?x=resize,w_9,http://a.test/2", ["http://a.test/1?x=resize,w_9", "http://a.test/2"]),
        ("['a.jpg', '//a.test/b']", ["a.jpg", "https://a.test/b"]),
        ([{"url": "a.jpg", "width": 3}, {"url_list": ["b.jpg", "mirror.jpg"]}, None], ["a.jpg", "b.jpg"]),
        (r"['img\a.png', 'img\\b.png']", ["img/a.png", "img/b.png"]),
        (r'["img\new.png", "img\/\u56fe.png"]', ["img/new.png", "img/图.png"]),
        ("[a.jpg, b.jpg]", ["a.jpg", "b.jpg"]),
        ('"a.jpg","b.jpg"', ["a.jpg", "b.jpg"]),
        ("[1] a.jpg", ["[1] a.jpg"]),
        ("nan", []),
        (None, []),
        ([], []),
        (3, None),
        ("有", None),
        ([{"width": 3}], None),
    ],
)
def test_image_cell_is_split_into_addresses(cell, expected_addresses):
    assert parse_image_cell(cell) == expected_addresses


@given(
    st.lists(st.from_regex(r"[a-c图]([a-c ,]{0,4}[a-c])?\.(jpg|PNG)", fullmatch=True), min_size=1, unique=True),
    st.sampled_from([",", ", ", "；", "|", "\n", " "]),
)
def test_file_names_round_trip_through_a_cell(file_names, separator):
    assert parse_image_cell(separator.join(file_names)) == file_names


@pytest.mark.parametrize(
    ("body", "expected_text", "expected_addresses"),
    [
        ('<p>文<img src="a%20b.jpg?v=1"></p>', "文", ["a b.jpg"]),
        ('<img src="loading.gif" data-src="//a.test/1?a=1&amp;b=2">', "", ["https://a.test/1?a=1&b=2"]),
        ('<img src="./页_files/640" data-src="https://a.test/640">', "", ["./页_files/640"]),
        ('<img src="./页_files/blank.gif" data-original="https://a.test/1">', "", ["https://a.test/1"]),
        ('<img srcset="s.jpg 1x, l.jpg 2x">', "", ["l.jpg"]),
        ('<p>文<img src="t.gif" width="1"><img src="i.svg"><img src="data:image/gif;base64,R0lG"><img></p>', "文", []),
        ('<p>文</p><nav><img src="logo.png"></nav>', "文", []),
        ("&lt;p&gt;文&lt;img src=&quot;a.jpg&quot;&gt;&lt;/p&gt;", "文", ["a.jpg"]),
        ('文\n![说明](a.jpg "题")![](<b c.png>)', "文", ["a.jpg", "b c.png"]),
    ],
)
def test_body_gives_its_pictures(body, expected_text, expected_addresses):
    document = parse_body(body)
    assert document.body == expected_text
    assert list(document.body_images) == expected_addresses


@pytest.mark.both_databases
def test_pictures_are_stored_in_order_and_are_not_items(harness):
    write_pictures(harness)
    harness.write_file("img/avatar.png", make_picture(4))
    embedded_uri = "data:image/png;base64," + base64.b64encode(make_picture(5)).decode()
    body = f'<p><img src="img/%E5%9B%BE%20c.png"><img data-src="img/a.png"><img src="{embedded_uri}"></p>'
    harness.write_file(
        "feed.jsonl", [{"id": "1", "配图": "img/b.png,img/a.png", "body": body, "face": "img/avatar.png"}]
    )

    report = harness.ingest_paths(harness.feed_directory)

    item = load_item(harness)
    assert report.counts == {"new": 1}
    assert read_media(harness, item.images) == [B, A]
    assert read_media(harness, item.image_keys) == [B, A, C, make_picture(5)]
    with Workspace(harness.home).begin_read() as connection:
        assert find_referenced_media(connection) == set(item.image_keys)
    assert harness.ingest_paths(harness.feed_directory).counts == {}
    harness.ingest_content([{"id": "1", "deleted": True}])
    assert list((harness.home / "media").rglob("*.png")) == []


def test_unusable_pictures_are_warnings(harness):
    write_pictures(harness)
    harness.write_file("broken.jpg", "text")
    (harness.feed_directory.parent / "outside.png").write_bytes(A)
    images = ["broken.jpg", "../outside.png", "img/b.png", "https://cdn.test/1", "https://cdn.test/2"]
    report = harness.ingest_content([{"id": "1", "images": images}, {"id": "2", "images": ["absent.png"]}])
    assert read_media(harness, load_item(harness, "1").images) == [B]
    assert [warning.line for warning in report.warnings] == [1, 1, 1, 2]
    assert "images: cdn.test is not among the source's media_hosts; the picture is ignored" in list_messages(
        report.warnings
    )
    assert [error.line for error in report.errors] == [2]


def test_late_picture_takes_its_position_after_the_others_were_removed(harness):
    paths = [harness.write_file("a.png", A), harness.write_file("c.png", C)]
    feed_path = harness.write_file("feed.jsonl", [{"id": "1", "title": "一", "images": ["a.png", "b.png", "c.png"]}])
    harness.ingest_paths(feed_path)
    for path in paths:
        path.unlink()
    harness.write_file("b.png", B)
    assert harness.ingest_paths(harness.feed_directory).counts == {"edited": 1}
    assert read_media(harness, load_item(harness).images) == [A, B, C]

    harness.ingest_content([{"id": "1", "title": "二", "images": ["c.png", "a.png"]}], "feed.jsonl")
    assert read_media(harness, load_item(harness).images) == [C, A]


@pytest.mark.parametrize(
    "row",
    [
        {"id": "1", "body": '文<img src="a.png"><img src="b.png">'},
        {"id": "1", "images": ["a.png", "b.png"]},
        {"images": ["a.png", "b.png"]},
    ],
)
def test_forced_ingestion_keeps_the_stored_copy_of_a_removed_picture(harness, row):
    picture_path = harness.write_file("a.png", A)
    harness.write_file("b.png", B)
    harness.ingest_content([row], "feed.jsonl")
    picture_path.unlink()
    for _ in range(2):
        assert harness.ingest_paths(harness.feed_directory / "feed.jsonl", force=True).counts == {"unchanged": 1}
    assert read_media(harness, load_item(harness).image_keys) == [A, B]


def test_row_in_another_file_keeps_the_stored_copy_of_a_removed_picture(harness):
    picture_path = harness.write_file("a.png", A)
    harness.ingest_content([{"id": "1", "body": '旧<img src="a.png">'}], "first.jsonl")
    picture_path.unlink()
    assert harness.ingest_content([{"id": "1", "body": '新<img src="a.png">'}], "second.jsonl").counts == {"edited": 1}
    assert read_media(harness, load_item(harness).body_images) == [A]


def test_numbered_columns_are_pictures(harness):
    write_pictures(harness)
    report = harness.ingest_content("id,图片1,图片2,图片3,图片4\n1,img/b.png,,img/a.png,\n", "feed.csv")
    assert report.warnings == []
    assert read_media(harness, load_item(harness).images) == [B, A]


def test_dry_run_counts_the_files_of_a_directory_with_no_table(harness):
    write_pictures(harness)
    assert "3 document, picture or video file(s)" in run_cli("run", harness.feed_directory, "--dry-run").stdout


@pytest.mark.parametrize("step", [1, -1])
def test_body_pictures_follow_the_newest_body(harness, step):
    write_pictures(harness)
    rows = [
        {"id": "1", "updated_at": "2026-01-01", "body": '旧<img src="img/a.png">', "images": ["img/b.png"]},
        {"id": "1", "updated_at": "2026-01-02", "body": "新"},
    ]
    harness.ingest_content(rows[::step])
    assert read_media(harness, load_item(harness).image_keys) == [B]


def test_rows_with_no_id_are_told_apart_by_their_pictures(harness):
    write_pictures(harness)
    rows = [{**text, "images": [name]} for text in ({}, {"title": "今日"}) for name in ("img/a.png", "img/b.png")]
    for row in [*rows, *rows]:
        harness.ingest_content([row | {"views": len(harness.get_titles())}])
    assert sorted(harness.get_titles().values()) == ["", "", "今日", "今日"]


def test_pictures_past_the_limit_are_neither_read_nor_items(harness):
    names = [harness.write_file(f"{index}.png", make_picture(index)).name for index in range(MAX_IMAGE_COUNT + 1)]
    harness.write_file("feed.jsonl", [{"id": "1", "images": names}])
    report = harness.ingest_paths(harness.feed_directory)
    assert len(load_item(harness).images) == MAX_IMAGE_COUNT
    assert list_messages(report.warnings) == ["only the first 100 of 101 pictures are read"]


def test_published_and_non_file_cells_stay_extra_columns(harness):
    harness.write_settings('publish_columns = ["images", "字幕"]')
    write_pictures(harness)
    harness.ingest_content([{"id": "1", "images": ["img/a.png"], "字幕": "大家好"}])
    assert harness.store.get("1").extra == {"images": ["img/a.png"], "字幕": "大家好"}
    assert read_media(harness, load_item(harness).images) == [A]


def test_only_a_picture_that_belongs_to_no_other_file_is_an_item(harness):
    harness.write_file("photo.png", A)
    harness.write_file("page.html", '<p>正文</p><img src="page_files/1"><img src="page.html">')
    harness.write_file("page_files/1", B)
    harness.write_file("page_files/logo.png", C)
    harness.write_file("clip.mp4", b"video")
    harness.write_file("clip.jpg", C)
    harness.write_file("assets/late.gif", make_picture(4, "GIF"))
    assert harness.ingest_paths(harness.feed_directory).counts == {"new": 4}

    harness.write_file("post.md", "# 题\n![](assets/late.gif)")
    harness.ingest_paths(harness.feed_directory.parent)  # The workspace's media is under this directory too.

    items = [load_item(harness, item_id) for item_id in harness.get_titles()]
    assert {item.file: read_media(harness, item.image_keys) for item in items} == {
        "photo.png": [A],
        "page.html": [B],
        "clip.mp4": [],
        "post.md": [make_picture(4, "GIF")],
    }


def test_markdown_picture_path_may_have_spaces_and_parentheses(harness):
    harness.write_file("img/图 (1).png", A)
    harness.write_file("post.md", "# 题\n\n正文![截图](img/图 (1).png)")
    harness.ingest_paths(harness.feed_directory)
    item = load_item(harness)
    assert item.body == "正文"
    assert read_media(harness, item.body_images) == [A]
    assert parse_body("正文![](a b.png)![](c.png)").body_images == ["a b.png", "c.png"]


def test_synology_thumbnails_are_not_items(harness):
    harness.write_file("photo.png", A)
    harness.write_file("@eaDir/photo.png/SYNOPHOTO_THUMB_M.png", B)
    assert harness.ingest_paths(harness.feed_directory).counts == {"new": 1}


def test_files_that_an_earlier_release_read_claim_their_pictures(harness):
    harness.write_file("feed.jsonl", [{"id": "1", "title": "一", "images": ["img/a.png"]}])
    harness.write_file("post.md", "# 二\n![](img/b.png)")
    harness.ingest_paths(harness.feed_directory)
    with Workspace(harness.home).begin_write() as connection:
        connection.execute(schema.file_links.delete())
        connection.execute(schema.file_rows.delete())
    harness.write_file("img/a.png", A)
    harness.write_file("img/b.png", B)
    assert harness.ingest_paths(harness.feed_directory).counts == {"edited": 2}


def test_heic_cover_is_published_as_jpeg(harness):
    register_heif_opener()
    harness.write_file("cover.heic", make_picture(0, "HEIF"))
    harness.ingest_content([{"id": "1", "cover": "cover.heic"}])
    [content] = read_media(harness, [load_item(harness).cover])
    assert Image.open(io.BytesIO(content)).format == "JPEG"


def test_pictures_are_downloaded_concurrently_and_survive_an_outage(harness, cdn):
    barrier = threading.Barrier(3, timeout=10)

    def create_response(content):
        def generate_body():
            barrier.wait()
            yield content

        return Response(200, {"ETag": '"1"'}, generate_body)

    cdn.responses |= {f"/{index}": [create_response(content)] for index, content in enumerate([A, B, C])}
    row = {"note_id": "1", "image_list": ",".join(f"http://{cdn.host}/{index}" for index in range(3))}
    assert harness.ingest_content([row], source="partner").warnings == []

    cdn.responses["/1"] = [Response(404)]
    assert harness.ingest_content([row | {"title": "题"}], source="partner").counts == {"edited": 1}
    assert read_media(harness, load_item(harness).images) == [A, B, C]
    assert sorted(cdn.request_log[3:]) == [("/0", 304), ("/1", 404), ("/2", 304)]


@pytest.mark.parametrize("title", ["", "今日"])
def test_failed_download_does_not_change_a_derived_id(harness, cdn, title):
    row = {"title": title, "images": [f"http://{cdn.host}/1", f"http://{cdn.host}/2"]}
    cdn.responses |= {"/1": [Response(200, body=A)], "/2": [Response(503)]}
    harness.ingest_content([row], "feed.jsonl", source="partner")

    cdn.responses |= {"/1": [Response(503)], "/2": [Response(200, body=B)]}
    assert harness.ingest_paths(harness.feed_directory, source="partner").counts == {"edited": 1}
    assert read_media(harness, load_item(harness).images) == [A, B]

    cdn.responses["/2"] = [Response(503)]
    signed_row = row | {"images": [f"{url}?signature=1" for url in row["images"]]}
    assert harness.ingest_content([signed_row], source="partner").counts == {"unchanged": 1}


def test_refused_pictures_are_downloaded_once_their_host_is_allowed(harness, cdn):
    settings = (harness.home / "settings.toml").read_text()
    cdn.responses |= {"/1": [Response(200, body=A)], "/2": [Response(200, body=B)]}
    harness.write_file("feed.jsonl", [{"id": n, "body": f'文<img src="http://{cdn.host}/{n}">'} for n in "12"])
    harness.write_settings(settings.replace(f'"{cdn.host}"', ""))
    assert len(ingest.ingest_watched(harness.create_plan()).warnings) == 2
    assert cdn.request_log == []

    harness.write_settings(settings)
    ingest.ingest_watched(harness.create_plan())
    assert read_media(harness, load_item(harness, "partner:2").body_images) == [B]


@pytest.mark.parametrize(
    ("file_names", "expected_name"),
    [
        (["a.en.srt", "a.zh-Hans.vtt", "a.ASS"], "a.ASS"),
        (["a.en.srt", "a.zh-Hans.vtt", "ab.srt"], "a.zh-Hans.vtt"),
        (["a.en.forced.srt"], "a.en.forced.srt"),
        (["a.mp4.简体.srt"], "a.mp4.简体.srt"),
        (["a.part2.srt", "a.2.srt", "a.mkv.srt", "a.txt"], None),
    ],
)
def test_sidecar_is_selected_by_name(file_names, expected_name):
    assert get_sidecar_name(index_sidecars(file_names), "a.mp4") == expected_name


def test_subtitles_come_from_a_cell_or_a_late_sidecar_as_utf8(harness):
    for name in "abc":
        harness.write_file(f"{name}.mp4", name)
    harness.write_file("words.srt", SUBTITLES.encode("gbk"))
    harness.write_file("feed.csv", "id,video,字幕\n1,a.mp4,words.srt\n2,b.mp4,\n")
    harness.ingest_paths(harness.feed_directory)
    harness.write_file("a.srt", "overridden by the cell")
    harness.write_file("b.zh.srt", SUBTITLES.encode("utf-16"))
    harness.write_file("c.vtt", SUBTITLES)

    assert harness.ingest_paths(harness.feed_directory).counts == {"edited": 2}

    keys = [load_item(harness, item_id).subtitles for item_id in harness.get_titles()]
    assert read_media(harness, keys) == [SUBTITLES.encode()] * 3
    assert harness.ingest_paths(harness.feed_directory).counts == {}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("video_content", "has_subtitles"), [("a", True), ("b", False)])
def test_only_a_different_video_drops_the_subtitles(harness, step, video_content, has_subtitles):
    harness.write_file("a.mp4", "a")
    harness.write_file("a.srt", SUBTITLES)
    harness.write_file("b.mp4", video_content)
    rows = [
        {"id": "1", "updated_at": "2026-01-01", "video": "a.mp4"},
        {"id": "1", "updated_at": "2026-01-02", "video": "b.mp4"},
    ]
    harness.ingest_content(rows[::step])
    assert bool(load_item(harness).subtitles) == has_subtitles


def test_overwritten_video_keeps_the_subtitles_that_its_row_names(harness):
    harness.write_file("a.mp4", "a")
    harness.write_file("a.srt", SUBTITLES)
    harness.ingest_content([{"id": "1", "video": "a.mp4"}])
    harness.write_file("a.mp4", "new content")
    assert harness.ingest_paths(harness.feed_directory).counts == {"edited": 1}
    assert read_media(harness, [load_item(harness).subtitles]) == [SUBTITLES.encode()]


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("오늘은 김치찌개를 맛있게 끓이는 방법을 알려 드리겠습니다", "cp949"),
        ("Сегодня мы приготовим вкусный борщ", "cp1251"),
    ],
)
def test_encoding_of_foreign_subtitles_is_detected(harness, line, encoding):
    subtitles = f"1\n00:00:00,200 --> 00:00:02,000\n{line}\n"
    harness.write_file("a.srt", subtitles.encode(encoding))
    harness.ingest_content(b"video", "a.mp4")
    assert read_media(harness, [load_item(harness).subtitles]) == [subtitles.encode()]
