"""Trains the OCR networks on PP-OCR's backbone, from labels and with PP-OCR as the teacher."""

import random

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory
from content_models.ocr.attention.transfer_network import TransferRecogniser
from content_models.ocr.ppocr_backbones import RecognitionBackbone
from support import draw_captions, load_sample_image, write_video
from understanding.errors import UserError
from understanding.learning import training
from understanding.learning.tasks.ocr import RecognitionTask
from understanding.learning.tasks.ocr_teacher import iter_teacher_crops

PRIVATE_SYMBOL = "\ue000"


def draw_frame(text, image_name="cat"):
    return draw_captions(cv2.blur(load_sample_image(image_name), (25, 25)), (text, 0.5, 0.2, 34))


def write_image(harness, name, pixels):
    Image.fromarray(pixels).save(harness.feed_directory / name)
    return name


def test_ppocr_labels_each_text_of_an_unlabelled_video_once(harness):
    write_video(harness.feed_directory / "a.mp4", [draw_frame("Why cats love boxes")] * 20)
    examples = RecognitionTask().read_dataset(harness.write_file("rows.csv", "path,text\na.mp4,\n"))
    assert [crop.text for crop in iter_teacher_crops(examples)] == ["Why cats love boxes"]


@pytest.mark.parametrize("task", ["text-detection", "text-recognition"])
def test_unlabelled_pictures_without_text_are_rejected(harness, task):
    path = write_image(harness, "blank.png", np.full((64, 64, 3), 128, np.uint8))
    with pytest.raises(UserError, match=r"no row .*, and PP-OCR (detected|read) no"):
        harness.train_and_promote(task, [{"path": path}])


def test_only_labelled_rows_are_scored(harness):
    path = write_image(harness, "blank.png", np.full((64, 64, 3), 128, np.uint8))
    data_path = harness.write_file("rows.jsonl", [{"path": path}, {"path": path, "boxes": []}])
    assert training.evaluate(STARTERS_DIRECTORY / "text-detection", data_path)["rows"] == 1


def write_symbol_crop(harness, index):
    """Return the row of a crop with a word and a symbol of three concentric squares."""
    rng = random.Random(index)
    word = "".join(rng.choices("AHKT", k=3))
    pixels = draw_captions(np.full((48, 128, 3), rng.randrange(120), np.uint8), (word, 0.32, 0.5, 30))
    centre = np.array([rng.randrange(98, 110), 24])
    for radius in (3, 9, 15):
        cv2.rectangle(pixels, centre - radius, centre + radius, (255, 255, 255), 2)
    return {"path": write_image(harness, f"{index}.png", pixels), "text": word + PRIVATE_SYMBOL}


def test_the_recogniser_overfits_two_crops_with_a_new_symbol(harness, monkeypatch, tmp_path):
    monkeypatch.setattr("content_models.ocr.attention.transfer_training.MIN_LINE_COUNT", 2)
    rows = [write_symbol_crop(harness, index) for index in range(2)]
    training.train("text-recognition", harness.write_file("rows.jsonl", rows), tmp_path / "model", epochs=15)
    model = ModelDirectory(tmp_path / "model")
    network = model.load_weights(TransferRecogniser(model.config))
    for row in rows:
        features = RecognitionBackbone("")(cv2.imread(harness.feed_directory / row["path"]))
        [logits], [character_count] = network(torch.tensor(features)[None])
        text = "".join(model.config["alphabet"][label - 1] for label in logits[:character_count].argmax(1))
        assert text == row["text"]


@pytest.mark.slow
def test_the_pipeline_serves_a_detector_that_ppocr_taught(harness, monkeypatch):
    monkeypatch.setattr("content_models.ocr.psenet.training.CROPS_PER_EPOCH", 320)
    frames = [draw_frame("Morning coffee", "coffee"), draw_frame("Launch day is here", "space")]
    rows = [{"path": write_image(harness, f"frame{index}.png", frame)} for index, frame in enumerate(frames)]
    harness.train_and_promote("text-detection", [*rows, {"text": "A quiet street at night"}], epochs=1)
    write_video(harness.feed_directory / "a.mp4", [draw_frame("Why cats love boxes")] * 10)
    harness.ingest_content([{"id": "1", "video": "a.mp4"}])
    harness.process_pending()
    assert harness.store.get("1").video.ocr.topic == "Why cats love boxes"


@pytest.mark.slow
def test_the_recogniser_reads_a_new_symbol_in_held_out_crops(harness, monkeypatch):
    monkeypatch.setattr("content_models.ocr.attention.transfer_training.MIN_LINE_COUNT", 80)
    rows = [write_symbol_crop(harness, index) for index in range(25)]
    recogniser_path = harness.train_and_promote("text-recognition", rows[5:])
    assert ModelDirectory(recogniser_path).config["new_character_count"] == 1
    predictions = training.predict(recogniser_path, harness.write_file("held_out.jsonl", rows[:5]))
    assert [prediction["text"] for prediction in predictions] == [row["text"] for row in rows[:5]]
