"""On-screen text in a script that the main recogniser does not know."""

import json
import shutil

import cv2
import numpy as np
import pytest

from content_models.errors import ModelUnavailableError
from content_models.ocr.ppocr import locate_onnx_file, read_embedded_characters
from content_models.ocr.scripts import MultiScriptRecogniser, load_script_recogniser
from support import write_video
from understanding.components.screen_text.stage import UNREAD_TEXT_NOTE

CROP = np.zeros((48, 400, 3), np.uint8)


def draw_text(text):
    """OpenCV's built-in font has Cyrillic letters, which Pillow's lacks."""
    frame = np.full((180, 480, 3), 70, np.uint8)
    cv2.putText(frame, text, (20, 100), (255, 255, 255), cv2.FontFace("sans"), 32, 600)
    return frame


def test_unread_text_is_noted_and_a_black_opening_does_not_hide_the_topic(harness):
    topic_frame = draw_text("How to cook rice")
    write_video(harness.feed_directory / "ru.mp4", [draw_text("Готовим плов для друзей")] * 10)
    write_video(harness.feed_directory / "en.mp4", [0 * topic_frame] * 50 + [topic_frame] * 20)
    harness.ingest_content([{"id": name, "video": f"{name}.mp4"} for name in ("ru", "en")])
    harness.process_pending()
    assert harness.store.get("ru").video.notes == [UNREAD_TEXT_NOTE]
    assert harness.store.get("en").video.notes == []
    assert harness.store.get("en").video.ocr.topic == "How to cook rice"


def test_a_recogniser_takes_its_characters_from_paddles_config(tmp_path):
    onnx_path = shutil.copy(locate_onnx_file("", "rec"), tmp_path / "inference.onnx")
    to_cyrillic = str.maketrans("borsh", "борсщ")
    characters = [character.translate(to_cyrillic) for character in read_embedded_characters(onnx_path)]
    config = json.dumps({"PostProcess": {"character_dict": characters}}, ensure_ascii=False)
    (tmp_path / "inference.yml").write_text(config, encoding="utf-8")
    text, _ = load_script_recogniser(str(tmp_path))(draw_text("borh")[64:112, :128])
    assert text == "борщ"


def test_a_directory_without_a_network_is_named(tmp_path):
    with pytest.raises(ModelUnavailableError, match=rf"{tmp_path} must have one \.onnx file, and has 0"):
        load_script_recogniser(str(tmp_path))


@pytest.mark.parametrize(
    ("main_reading", "other_reading", "expected_text"),
    [
        (("", 0.0), ("오늘 날씨가 좋아요", 0.95), "오늘 날씨가 좋아요"),
        (("TOP 10", 0.99), ("서울 맛집 TOP 10 추천", 0.95), "서울 맛집 TOP 10 추천"),
        (("今天天气很好", 0.94), ("CTAKHBOPEEX", 0.6), "今天天气很好"),
    ],
)
def test_the_best_reading_of_all_recognisers_is_taken(main_reading, other_reading, expected_text):
    recogniser = MultiScriptRecogniser(lambda _: main_reading, [lambda _: other_reading])
    assert recogniser(CROP)[0] == expected_text
