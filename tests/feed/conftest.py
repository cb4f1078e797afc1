"""The fixtures that the ingestion tests share."""

import pytest

from scripted_server import ScriptedServer
from understanding.feed import downloads


@pytest.fixture
def cdn(harness, monkeypatch):
    """A server that is the only one of `media_hosts` for the source `partner`."""
    monkeypatch.setattr(downloads, "RETRY_BACKOFF_S", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ScriptedServer() as server:
        harness.write_settings(
            f"""
            settle_s = 0
            publish_columns = ["play"]
            [sources.partner]
            path = "../feeds"
            media_hosts = ["{server.host}"]
            max_video_mb = 1
            media_timeout_s = 0.5
            """
        )
        yield server
