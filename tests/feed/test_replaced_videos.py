"""A video that failed, and whose file is then replaced."""

import pytest
from pydantic import BaseModel

from understanding.errors import ItemError
from understanding.pipeline.stage import Stage


class Decoded(BaseModel):
    pass


class Decode(Stage[Decoded]):
    """Fails a video whose content starts with `corrupt`."""

    name = "decode"
    fields = ("video",)
    output = Decoded

    def run(self, jobs):
        for job in jobs:
            with self.setup.media.open_local_path(job.item.video) as path:
                if path.read_bytes().startswith(b"corrupt"):
                    raise ItemError("cannot decode")
        return [Decoded() for _ in jobs]


@pytest.fixture
def deliver_video(harness):
    """A function that writes a video, processes the feed directory, and returns each item's state by id."""
    harness.stages = [Decode]

    def deliver(content, name="clip.mp4"):
        harness.write_file(name, content)
        harness.ingest_paths(harness.feed_directory)
        harness.process_pending()
        return {profile.id: profile.state for profile in harness.store.scan()}

    return deliver


def test_standalone_video_replaces_its_failed_item(deliver_video):
    assert list(deliver_video(b"corrupt").values()) == ["failed"]
    assert list(deliver_video(b"a whole video").values()) == ["done"]


def test_standalone_video_keeps_the_item_of_its_earlier_valid_content(deliver_video):
    deliver_video(b"one video")
    assert list(deliver_video(b"another video").values()) == ["done", "done"]


@pytest.mark.both_databases
def test_video_of_a_deleted_table_is_loaded_again_until_it_decodes(harness, deliver_video):
    table_path = harness.write_file("feed.csv", "id,title,video\n1,猫,clip.mp4\n")
    assert deliver_video(b"corrupt") == {"1": "failed"}
    table_path.unlink()
    assert deliver_video(b"corrupt again") == {"1": "failed"}
    assert deliver_video(b"a whole video") == {"1": "done"}
    assert harness.get_titles() == {"1": "猫"}


def test_video_is_not_given_to_an_item_whose_other_file_had_the_same_content(harness, deliver_video):
    table_path = harness.write_file("feed.csv", "id,video\n1,clip.mp4\n2,other.mp4\n")
    harness.write_file("other.mp4", b"corrupt")
    deliver_video(b"corrupt")
    table_path.unlink()
    assert deliver_video(b"a whole video")["2"] == "failed"
