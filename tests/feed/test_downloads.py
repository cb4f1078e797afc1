"""Downloading media by URL, from loopback servers that the tests start."""

import gzip
import io
import logging
import time
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripted_server import Response, ScriptedServer
from support import SAMPLE_DIRECTORY
from understanding.errors import UserError
from understanding.feed import downloads
from understanding.feed.urls import redact_url, strip_url_signatures
from understanding.services import ingest
from understanding.services.maintenance.redaction import redact_settings
from understanding.settings import SourceSettings

CAT_VIDEO = (SAMPLE_DIRECTORY / "videos" / "cat.mp4").read_bytes()


@pytest.fixture
def disallowed_server():
    with ScriptedServer() as server:
        yield server


def ingest_video_url(harness, server, path, signature="SECRET"):
    url = f"http://{server.host}{path}?v=2&X-Amz-Signature={signature}&Expires={time.time()}"
    return harness.ingest_content([{"id": "1", "video": url, "play": url}], source="partner")


def read_stored_video(harness):
    return (harness.home / "media" / harness.store.revisions("partner:1")[-1].video).read_bytes()


def serve_behind_signed_redirect(server, etag, video):
    server.responses["/a"] = [Response(302, {"Location": "/b?token=SECRET"})]
    server.responses["/b"] = [Response(200, {"ETag": etag}, video)]


def test_new_signature_is_not_an_edit_and_is_not_stored(harness, cdn, caplog):
    caplog.set_level(logging.INFO)
    serve_behind_signed_redirect(cdn, '"1"', CAT_VIDEO)
    assert ingest_video_url(harness, cdn, "/a").counts == {"new": 1}
    harness.process_pending()

    assert ingest_video_url(harness, cdn, "/a", "SECRET2").counts == {"unchanged": 1}
    assert harness.process_pending() == {}
    assert [status for path, status in cdn.request_log if path == "/b"] == [200, 304]

    assert "answers 404" in ingest_video_url(harness, cdn, "/missing").errors[0].message
    export_output = io.BytesIO()
    harness.store.export(export_output)
    database_bytes = b"".join(path.read_bytes() for path in harness.home.glob("store.db*"))
    assert harness.store.get("partner:1").extra == {"play": f"http://{cdn.host}/a?v=2"}
    assert b"SECRET" not in database_bytes
    assert b"SECRET" not in export_output.getvalue()
    assert "SECRET" not in caplog.text


def test_new_content_at_the_same_url_is_an_edit(harness, cdn):
    serve_behind_signed_redirect(cdn, '"1"', b"first video")
    ingest_video_url(harness, cdn, "/a")
    serve_behind_signed_redirect(cdn, '"2"', b"second video")
    assert ingest_video_url(harness, cdn, "/a").counts == {"edited": 1}
    assert read_stored_video(harness) == b"second video"


def test_redirect_to_a_disallowed_host_is_not_followed(harness, cdn, disallowed_server):
    cdn.responses["/a"] = [Response(302, {"Location": f"http://{disallowed_server.host}/b"})]
    [error] = ingest_video_url(harness, cdn, "/a").errors
    assert f"redirects, and {disallowed_server.host} is not among" in error.message
    assert disallowed_server.request_log == []


def test_url_on_a_disallowed_host_is_not_requested(harness, cdn, disallowed_server):
    [error] = ingest_video_url(harness, disallowed_server, "/b").errors
    assert "is not among" in error.message
    assert disallowed_server.request_log == []


@pytest.fixture
def downloader():
    return downloads.MediaDownloader(SourceSettings(media_hosts=["one.test", "*.cdn.test"]))


@pytest.mark.parametrize(
    ("url", "expected_host"),
    [
        ("https://A.CDN.test/x", "a.cdn.test"),
        ("http://one.test:80/x", "one.test"),
        ("https://a.b.cdn.test", "a.b.cdn.test"),
    ],
)
def test_validate_url_accepts_a_listed_host(downloader, url, expected_host):
    assert downloader.validate_url(url) == expected_host


@pytest.mark.parametrize(
    "url",
    [
        "https://one.test:8443/x",
        "https://one.test.other.test/",
        "https://xcdn.test/",
        "https://one.test@other.test/",
        "https://other.test\\@one.test/",
        "ftp://one.test/",
        "https://other.test/#.cdn.test",
    ],
)
def test_validate_url_rejects_any_other_host_port_or_scheme(downloader, url):
    with pytest.raises(UserError):
        downloader.validate_url(url)


def generate_slow_body():
    while True:
        time.sleep(0.05)
        yield b"x"


def generate_stalled_body():
    time.sleep(1)
    yield b"x"


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        pytest.param(Response(200, {"Content-Length": str(2**30)}), "is over 1 MB", id="large Content-Length"),
        pytest.param(Response(200, body=bytes(2**21)), "is over 1 MB", id="large body"),
        pytest.param(
            Response(200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(2**24))), "is over 1 MB", id="large gzip"
        ),
        pytest.param(Response(200, {"Content-Length": "100"}, b"truncated"), "the connection failed", id="truncated"),
        pytest.param(Response(200, body=generate_slow_body), "is slower than", id="slow"),
        pytest.param(Response(200, body=generate_stalled_body), "timed out", id="stalled"),
        pytest.param(Response(302, {"Location": "/a"}), "redirects more than 5 times", id="redirect loop"),
    ],
)
def test_failed_download_fails_its_row(harness, cdn, response, expected_message):
    cdn.responses["/a"] = [response]
    [error] = ingest_video_url(harness, cdn, "/a").errors
    assert error.line == 1
    assert expected_message in error.message
    assert harness.get_titles() == {}


def test_transient_status_is_retried(harness, cdn):
    cdn.responses["/a"] = [Response(503), Response(429), Response(200, body=CAT_VIDEO)]
    assert ingest_video_url(harness, cdn, "/a").errors == []
    assert read_stored_video(harness) == CAT_VIDEO


def test_later_run_retries_only_the_failed_download(harness, cdn):
    cdn.responses["/early"] = [Response(200, body=b"early")]
    harness.write_file("feed.csv", f"id,video\n0,http://{cdn.host}/early\n1,http://{cdn.host}/late\n")
    assert "it will be tried again" in ingest.ingest_watched(harness.create_plan()).errors[0].message

    cdn.responses["/late"] = [Response(200, body=CAT_VIDEO)]
    assert ingest.ingest_watched(harness.create_plan()).counts == {"new": 1}
    assert read_stored_video(harness) == CAT_VIDEO

    ingest.ingest_watched(harness.create_plan())
    assert sorted(cdn.request_log) == [("/early", 200), ("/late", 200), ("/late", 404)]


def test_media_of_a_deleted_item_is_not_downloaded(harness, cdn):
    harness.ingest_content([{"id": "1", "deleted": True}], source="partner")
    report = ingest_video_url(harness, cdn, "/a")
    assert report.counts == {"taken down": 1}
    assert report.errors == []
    assert cdn.request_log == []


@given(
    st.sampled_from(["Signature", "X-Amz-Credential", "q-ak", "auth_key", "OSSAccessKeyId", "sig", "access_token"]),
    st.permutations(["id=7", "w=300", "{}=SECRET"]),
)
def test_secrets_are_removed_from_a_url(signing_parameter, parameters):
    url = "https://me:SECRET@cdn.test/a.mp4?" + "&".join(parameters).format(signing_parameter)
    expected_query = "&".join(parameter for parameter in parameters if "SECRET" not in parameter)
    assert strip_url_signatures(f"see {url} now") == f"see https://cdn.test/a.mp4?{expected_query} now"
    assert redact_url(url) == "https://cdn.test/a.mp4"


def create_downloader(server, **options):
    return downloads.MediaDownloader(SourceSettings(media_hosts=[server.host], **options))


def download_path(downloader, server, path, output_path):
    downloader.download_file(f"http://{server.host}{path}", output_path, max_bytes=100)
    return output_path.read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_redirect_to_a_chinese_file_name_keeps_its_bytes(cdn, tmp_path, encoding):
    raw_location = "/猫.mp4".encode(encoding)
    cdn.responses["/a"] = [Response(302, {"Location": raw_location.decode("latin-1")})]
    cdn.responses[quote(raw_location)] = [Response(200, body=b"video")]
    assert download_path(create_downloader(cdn), cdn, "/a", tmp_path / "file") == b"video"


def test_retry_waits_as_long_as_the_server_asks(cdn, tmp_path, monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    cdn.responses["/a"] = [Response(429, {"Retry-After": "20"}), Response(200, body=b"video")]
    assert download_path(create_downloader(cdn), cdn, "/a", tmp_path / "file") == b"video"
    assert 10 < max(pauses) <= 20


def test_host_that_asks_for_a_long_pause_gets_no_further_request(cdn, tmp_path):
    cdn.responses["/a"] = [Response(503, {"Retry-After": "3600"})]
    downloader = create_downloader(cdn)
    for path in ("/a", "/b"):
        with pytest.raises(UserError, match="asks to wait"):
            download_path(downloader, cdn, path, tmp_path / "file")
    assert cdn.request_log == [("/a", 503)]


def test_host_that_is_always_busy_is_given_up(cdn, tmp_path):
    cdn.responses["/a"] = [Response(500)]
    downloader = create_downloader(cdn)
    for _ in range(10):
        with pytest.raises(UserError):
            download_path(downloader, cdn, "/a", tmp_path / "file")
    assert len(cdn.request_log) == downloads.MAX_HOST_FAILURES


def test_source_headers_are_sent_and_credentials_stay_on_their_host(cdn, disallowed_server, tmp_path):
    other_server = disallowed_server
    cdn.responses["/a"] = [Response(302, {"Location": f"http://{other_server.host}/b"})]
    other_server.responses["/b"] = [Response(200, body=b"video")]
    headers = {"Referer": "https://app.example.com/", "cookie": "token=1"}
    source = SourceSettings(media_hosts=[cdn.host, other_server.host], media_headers=headers)
    download_path(downloads.MediaDownloader(source), cdn, "/a", tmp_path / "file")
    assert cdn.requests[0].headers["Cookie"] == "token=1"
    assert other_server.requests[0].headers["Referer"] == "https://app.example.com/"
    assert other_server.requests[0].headers["Cookie"] is None


@pytest.mark.parametrize(
    "setting",
    [
        'media_headers = {Referer = "https://app.example.com/", X-Auth = "SECRET"}',
        'feed_url = "https://example.com/rss?page=1&key=SECRET"',
    ],
)
def test_backup_redacts_the_secrets_of_downloads(setting):
    settings_text = f"[sources.app]\n{setting}"
    assert redact_settings(settings_text) == settings_text.replace("SECRET", "REDACTED")
