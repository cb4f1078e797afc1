"""Markdown front matter, and RSS, Atom and JSON Feed as files and as sources."""

import gzip
import json
from datetime import UTC, datetime

import pytest
from PIL import Image

from scripted_server import Response, ScriptedServer
from understanding.feed import downloads
from understanding.services import ingest

PUBLISHED_AT = datetime(2026, 12, 19, 22, tzinfo=UTC)
RSS = """<?xml version="1.0" encoding="utf-8"?>
<rss version="2.0" xmlns:content="http://purl.org/rss/1.0/modules/content/" xmlns:dc="http://purl.org/dc/elements/1.1/">
<channel><title>青禾网</title><item><guid isPermaLink="false">007</guid><title>梅花 &amp; 雪</title>
<link>https://news.test/1</link><dc:creator>林小满</dc:creator><category>植物</category>
<pubDate>Sun, 20 Dec 2026 06:00:00 +0800</pubDate><description>摘要</description>
<enclosure url="https://cdn.test/a.mp4" type="video/mp4"/>
<content:encoded><![CDATA[<p>梅花开了。</p><img data-src="a.png">]]></content:encoded></item></channel></rss>"""
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom"><author><name>林小满</name></author><entry><id>007</id>
<title type="html">梅花 &amp;amp; 雪</title><link href="https://news.test/1"/><updated>2026-12-20T06:00:00+08:00</updated>
<category term="植物"/><content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml"><p>梅花开了。</p>
<img src="a.png"/></div></content></entry></feed>"""
JSON_ENTRY = {
    "id": "007",
    "url": "https://news.test/1",
    "title": "梅花 & 雪",
    "content_html": '<p>梅花开了。</p><img src="a.png">',
    "date_published": "2026-12-20T06:00:00+08:00",
    "tags": ["植物"],
}
JSON_FEED = json.dumps({"title": "青禾网", "authors": [{"name": "林小满"}], "items": [JSON_ENTRY]})
CONTENT_BY_FILE_NAME = {
    "clean.rss": RSS,
    "gbk.xml": RSS.replace("utf-8", "gb2312").encode("gbk"),
    "saved-as-gbk.xml": RSS.encode("gbk"),
    "saved-as-utf16.xml": RSS.encode("utf-16"),
    "bare-ampersand.xml": "\n" + RSS.replace("&amp;", "&"),
    "zipped.atom.gz": gzip.compress(ATOM.encode()),
    "feed.json": JSON_FEED,
}


@pytest.mark.parametrize("file_name", CONTENT_BY_FILE_NAME)
def test_feed_file_gives_its_entry(harness, file_name):
    harness.write_settings('publish_columns = ["url"]')
    Image.new("RGB", (8, 8)).save(harness.feed_directory / "a.png")
    harness.write_file(file_name, CONTENT_BY_FILE_NAME[file_name])
    report = harness.ingest_paths(harness.feed_directory)
    [item] = harness.store.revisions("007")
    assert report.counts == {"new": 1}
    assert report.warnings == []
    assert item.title == "梅花 & 雪"
    assert item.body == "梅花开了。"
    assert item.author == "林小满"
    assert item.published_at == PUBLISHED_AT
    assert item.tags == ["植物"]
    assert item.extra == {"url": "https://news.test/1"}
    assert len(item.body_images) == 1


def test_truncated_feed_gives_only_its_complete_entries(harness):
    content = RSS.replace("</channel></rss>", "<item><guid>2</guid><title>二</title><description>半")
    [error] = harness.ingest_content(content, "feed.rss").errors
    assert error.line == 2
    assert list(harness.get_titles()) == ["007"]


def test_long_permalink_gives_a_stable_id(harness):
    content = RSS.replace("007", "https://news.test/" + "%E6%A2%85" * 30)
    assert harness.ingest_content(content, "a.rss").counts == {"new": 1}
    assert harness.ingest_content(content.replace("开了", "谢了"), "b.rss").counts == {"edited": 1}


def test_other_xml_is_skipped_with_a_warning(harness, caplog):
    assert harness.ingest_content("<urlset></urlset>", "sitemap.xml").errors == []
    assert "neither RSS nor Atom" in caplog.text


@pytest.mark.parametrize("content", [ATOM, JSON_FEED])
def test_web_feed_is_polled_conditionally(harness, monkeypatch, content):
    monkeypatch.setattr(downloads, "RETRY_BACKOFF_S", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    picture_path = harness.feed_directory / "a.png"
    Image.new("RGB", (8, 8)).save(picture_path)
    with ScriptedServer() as server:
        harness.write_settings(
            f'[sources.news]\nfeed_url = "http://{server.host}/feed?token=SECRET"\nmedia_hosts = ["{server.host}"]'
        )
        server.responses["/a.png"] = [Response(200, body=picture_path.read_bytes())]
        server.responses["/feed"] = [
            *[Response(200, {"ETag": "1"}, content.encode())] * 2,
            Response(200, {"ETag": "2"}, content.replace("007", "008").encode()),
            Response(404),
        ]
        reports = [ingest.ingest_watched(harness.create_plan()) for _ in range(4)]
    assert [report.counts for report in reports] == [{"new": 1}, {}, {"new": 1}, {}]
    assert [status for path, status in server.request_log if path == "/feed"][:3] == [200, 304, 200]
    assert reports[-1].outages == [f"Source news: cannot fetch http://{server.host}/feed: the server answers 404"]
    assert len(harness.store.revisions("news:007")[0].body_images) == 1
    assert b"SECRET" not in b"".join(path.read_bytes() for path in harness.home.glob("store.db*"))


@pytest.mark.parametrize(
    ("front_matter", "warning_count"),
    [
        (
            "---\r\ntitle: >\r\n  Python:\r\n  1984\r\ndate: 2026-12-20 06:00:00\r\nauthors: [林小满, 周晓岚]\r\n"
            "tags:\r\n- 3.10\r\n- no\r\ncategories: [科技, 编程]\r\n---",
            0,
        ),
        (
            '+++\ntitle = "Python: 1984"\ndate = 2026-12-19T22:00:00Z\nauthor = "林小满"\ndraft = false\n'
            '[taxonomies]\ntags = ["3.10", "no"]\ncategories = ["科技", "编程"]\n+++',
            0,
        ),
        ("---\ntitle: Python: 1984\ndate: 2026-12-20 06:00\n作者: 林小满\ntags: [3.10, no]\n分类: 科技/编程\n---", 1),
    ],
    ids=["yaml", "toml", "invalid yaml"],
)
def test_front_matter_gives_the_fields(harness, front_matter, warning_count):
    harness.write_settings('timezone = "Asia/Shanghai"')
    report = harness.ingest_content(f"{front_matter}\n\n正文。", "post.md")
    [item] = harness.store.revisions(*harness.get_titles())
    assert len(report.warnings) == warning_count
    assert item.title == "Python: 1984"
    assert item.body == "正文。"
    assert item.published_at == PUBLISHED_AT
    assert item.author == "林小满"
    assert item.tags == ["3.10", "no"]
    assert item.category == "科技/编程"


def test_text_between_horizontal_rules_is_not_front_matter(harness):
    harness.ingest_content("---\n\n引言。\n\n---\n\n正文。", "post.md")
    [profile] = harness.store.scan()
    assert profile.body == "引言。\n正文。"
