"""The video stages, with the real models. Generated videos have 10 frames per second."""

import shutil

import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence

from support import DATA_DIRECTORY, SAMPLE_DIRECTORY, draw_captions, load_sample_image, open_image, run_cli, write_video
from understanding.video.decoder.messages import AudioRequest
from understanding.video.decoder_client import Decoder, get_decoder

pytestmark = pytest.mark.usefixtures("reuse_network_outputs")

CAT = load_sample_image("cat")
BLACK = np.zeros_like(CAT)
SPACE_VIDEO_TOPIC = "航天员出征火箭即将发射"


def process_video(harness, frames, **fields):
    """Ingest a video of `frames` as item "1" with `fields`, run all stages, and return its profile."""
    write_video(harness.feed_directory / "a.mp4", frames)
    harness.ingest_content([{"id": "1", "video": "a.mp4", **fields}])
    harness.process_pending()
    return harness.store.get("1")


@pytest.fixture
def space_profile(sample_store):
    """The profile of a sample video that has screen text and no title."""
    return sample_store.get("v-space")


def test_shots_give_the_size_duration_and_cuts(space_profile):
    video = space_profile.video
    assert (video.width, video.height) == (768, 432)
    assert video.duration_s == 6
    assert [shot.start_s for shot in video.shots] == pytest.approx([0, 3], abs=0.1)


def test_screen_text_gives_the_topic_and_timed_captions(space_profile):
    ocr = space_profile.video.ocr
    assert ocr.topic.replace(" ", "") == SPACE_VIDEO_TOPIC
    assert [(line.text, round(line.start_s), round(line.end_s)) for line in ocr.lines[1:]] == [
        ("火箭已经竖立在发射台", 0, 3),
        ("她将在空间站工作半年", 3, 6),
    ]
    assert space_profile.video.watermark is None


def test_an_untitled_video_is_labelled_from_its_screen_text_and_frames(space_profile):
    sources_by_tag = {tag.name: tag.sources for tag in space_profile.tags}
    assert space_profile.language == "zh"
    assert space_profile.category.path == ["科学", "航天"]
    assert sources_by_tag["航天员"] == ["ocr"]
    assert sources_by_tag["火箭发射"] == ["picture"]


def test_a_video_gets_a_full_size_cover_and_an_animated_gif(space_profile):
    assert open_image(space_profile.video.covers[0].uri).size == (768, 432)
    assert open_image(space_profile.video.gif).is_animated


def test_the_topic_text_becomes_the_generated_title(space_profile):
    assert space_profile.generated_title.text.replace(" ", "") == SPACE_VIDEO_TOPIC


def test_subtitles_contain_the_captions_and_not_the_topic(sample_home):
    cues = run_cli("subtitles", "v-space", home=sample_home).stdout.split("\n\n")
    cue_number, interval, text = cues[1].splitlines()
    assert cue_number == "2"
    assert interval.endswith(" --> 00:00:06,000")
    assert text == "她将在空间站工作半年"


def test_a_video_without_text_gets_a_category_and_tags_from_its_frames(harness):
    profile = process_video(harness, [CAT] * 20, title="#我要上热门")
    assert profile.category.path == ["宠物", "猫"]
    assert profile.tags[0].name == "猫"
    assert profile.language is None


def test_the_cover_is_not_black_blurred_or_the_end_card(harness):
    watermark = ("TikTok", 0.1, 0.08, 22)
    blurred_frame = draw_captions(cv2.blur(CAT, (15, 15)), watermark)
    sharp_frame = draw_captions(CAT, watermark)
    end_card = draw_captions(CAT // 8 + 30, ("TikTok", 0.5, 0.4, 48), ("@catfan", 0.5, 0.6, 26))
    video = process_video(harness, [BLACK] * 20 + [blurred_frame] * 30 + [sharp_frame] * 20 + [end_card] * 30).video
    assert video.watermark.platform == "tiktok"
    assert video.watermark.end_card_s == pytest.approx(7, abs=0.15)
    assert video.ocr.lines == []
    [cover] = video.covers
    assert 5 <= cover.time_s < 7


def test_a_moving_watermark_is_inpainted_in_the_cover_and_the_gif(harness):
    scene = CAT // 2  # no pixel exceeds 127, whereas the watermark is white
    positions = [(0.14, 0.1)] * 15 + [(0.86, 0.85)] * 15
    frames = [draw_captions(scene, ("TikTok", x, y, 22), ("@catfan", x, y + 0.08, 16)) for x, y in positions]
    video = process_video(harness, frames).video
    cover_image = open_image(video.covers[0].uri)
    gif_frames = ImageSequence.all_frames(open_image(video.gif))
    assert max(np.array(image.convert("L")).max() for image in [cover_image, *gif_frames]) < 140
    middle_row_errors = np.abs(np.array(cover_image).astype(int) - scene)[90:180]
    assert middle_row_errors.mean() < 3


def test_dark_and_dissolving_frames_are_not_covers(harness):
    coffee = load_sample_image("coffee")
    segments = {"dark": CAT // 5, "cat": CAT, "dissolve": CAT // 2 + coffee // 2, "coffee": coffee}
    profile = process_video(harness, [image for image in segments.values() for _ in range(20)])
    cover_segments = {list(segments)[int(cover.time_s // 2)] for cover in profile.video.covers}
    assert cover_segments <= {"cat", "coffee"}


@pytest.mark.parametrize(
    ("supplied_image", "is_expected_first"),
    [(CAT, True), (cv2.blur(CAT, (31, 31)), False), (np.full_like(CAT, 200), False)],
    ids=["sharp", "blurred", "blank"],
)
def test_a_supplied_cover_is_first_only_if_it_is_better_than_the_frames(harness, supplied_image, is_expected_first):
    Image.fromarray(supplied_image).save(harness.feed_directory / "cover.png")
    profile = process_video(harness, [cv2.blur(CAT, (7, 7))] * 20, cover="cover.png")
    first_cover = profile.video.covers[0]
    assert (first_cover.uri == profile.cover) == is_expected_first
    assert (first_cover.time_s is None) == is_expected_first
    assert open_image(profile.video.gif).size == (320, 180)


def test_a_title_describes_the_frames_until_the_video_has_a_real_title(harness):
    profile = process_video(harness, [CAT] * 20, title="VID_0001.mp4")
    assert profile.title == "VID_0001.mp4"
    assert profile.generated_title.text == "猫咪的日常"
    assert profile.generated_title.source == "tags"

    harness.ingest_content([{"id": "1", "title": "我家的猫"}])
    harness.process_pending()
    assert harness.store.get("1").generated_title is None


def test_the_transcript_reaches_the_text_stages_unless_speech_scope_excludes_the_video(harness):
    harness.write_settings("speech_scope = 'none'")
    [chunk] = get_decoder().decode_audio(AudioRequest(DATA_DIRECTORY / "spoken.ogg", chunk_duration_s=60, until_s=60))
    write_video(harness.feed_directory / "speech.mp4", [BLACK] * 45, audio=chunk.samples)
    write_video(harness.feed_directory / "silent.mp4", [BLACK] * 5)
    captioned_frame = draw_captions(
        BLACK, ("A long rally in the final", 0.5, 0.4, 30), ("decided the whole tournament", 0.5, 0.6, 30)
    )
    write_video(harness.feed_directory / "captioned.mp4", [captioned_frame] * 45, audio=chunk.samples)
    harness.ingest_content([{"id": name, "video": f"{name}.mp4"} for name in ("speech", "silent", "captioned")])
    harness.process_pending()
    assert harness.store.get("speech").video.speech is None
    assert "speech_scope" in run_cli("status").stdout

    harness.write_settings("speech_model = 'openai/whisper-tiny'\nspeech_scope = 'without_text'")
    assert "shots" not in harness.process_pending()
    speech_profile = harness.store.get("speech")
    assert speech_profile.category.path[0] == "体育"
    assert speech_profile.generated_title is None  # The tiny model mishears the subject, so the line names no tag.
    assert "final match" in harness.store.subtitles("speech", speech=True).lower()
    assert harness.store.get("silent").video.speech == []
    assert harness.store.get("captioned").video.speech is None

    harness.write_settings("speech_model = 'openai/whisper-tiny'")
    harness.process_pending()
    assert "final match" in harness.store.subtitles("captioned", speech=True).lower()


def test_the_title_model_generates_the_title_if_it_is_set(harness):
    harness.write_settings("title_model = 'HuggingFaceTB/SmolLM2-135M-Instruct'")
    frame = draw_captions(CAT, ("Why cats love boxes", 0.5, 0.15, 30))
    generated_title = process_video(harness, [frame] * 10).generated_title
    assert generated_title.source == "model"
    assert "cat" in generated_title.text.lower()


def test_a_black_video_gets_a_cover_and_no_labels(harness):
    profile = process_video(harness, [BLACK] * 20)
    assert profile.state == "done"
    assert profile.category is None
    assert profile.tags == []
    assert len(profile.video.covers) == 1


def test_ocr_detects_one_changed_character_over_a_moving_scene(harness):
    captions = ["Gate 41 is open"] * 20 + ["Gate 47 is open"] * 20
    frames = [
        draw_captions(np.roll(CAT, 2 * index, axis=1), (caption, 0.5, 0.85, 26))
        for index, caption in enumerate(captions)
    ]
    lines = process_video(harness, frames).video.ocr.lines
    assert [line.text for line in lines] == ["Gate 41 is open", "Gate 47 is open"]


def test_a_corrupt_video_affects_neither_its_text_stages_nor_other_items(harness):
    harness.write_file("corrupt.mp4", b"\0\0\0\x18ftypmp42" + bytes(range(256)) * 20)
    shutil.copy(SAMPLE_DIRECTORY / "videos" / "cat.mp4", harness.feed_directory)
    harness.ingest_content(
        [{"id": "corrupt", "title": "小威赢得网球大满贯", "video": "corrupt.mp4"}, {"id": "valid", "video": "cat.mp4"}]
    )
    harness.process_pending()
    corrupt_profile = harness.store.get("corrupt")
    assert corrupt_profile.state == "failed"
    assert corrupt_profile.video is None
    assert corrupt_profile.category.path == ["体育", "网球"]
    [error] = corrupt_profile.errors
    assert error.stage == "shots"
    assert "not a video" in error.message
    assert harness.store.get("valid").state == "done"


def test_a_video_is_scanned_once_for_all_stages_and_later_edits(harness, monkeypatch):
    scanned_paths = []
    original_scan_video = Decoder.scan_video

    def record_scan(decoder, path):
        scanned_paths.append(path)
        return original_scan_video(decoder, path)

    monkeypatch.setattr(Decoder, "scan_video", record_scan)
    initial_profile = process_video(harness, [CAT] * 20, title="猫")
    harness.ingest_content([{"id": "1", "title": "我家的猫"}])
    stages = harness.create_plan().stages
    assert {stages[stage_name].pass_name for stage_name in harness.process_pending()} == {"text"}
    harness.write_settings("max_covers = 1")
    assert harness.process_pending() == {"covers": 1}
    assert len(scanned_paths) == 1
    assert harness.store.get("1").video == initial_profile.video


def test_removing_the_video_removes_the_results_from_it(harness):
    process_video(harness, [CAT] * 20, title="央行宣布降息")
    harness.ingest_content([{"id": "1", "video": None}])
    harness.process_pending()
    profile = harness.store.get("1")
    assert profile.kind == "article"
    assert profile.video is None
    assert "猫" not in [tag.name for tag in profile.tags]
    assert harness.store.embeddings(space="picture").ids == []
