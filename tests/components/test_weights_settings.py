"""The settings `ocr_weights` and `face_weights`."""

import hashlib
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from content_models.errors import ModelUnavailableError
from content_models.model_names import RESNET_18
from content_models.ocr.ppocr import locate_onnx_file
from content_models.pretrained import locate_weights
from content_models.vision.faces import embedder
from support import DATA_DIRECTORY, draw_captions, load_sample_image, write_video
from understanding.errors import Outage, UserError
from understanding.learning import training


@pytest.fixture
def face_weights_directory(harness):
    """A directory with a copy of the default face weights."""
    directory = harness.home / "dlib"
    directory.mkdir()
    for file_name in (embedder.LANDMARKS_FILE, embedder.RESNET_FILE):
        shutil.copy(embedder._locate_file("", file_name), directory)
    return directory


@pytest.fixture
def gallery_directory(harness):
    """A promoted gallery that was enrolled with the default weights."""
    shutil.copy(DATA_DIRECTORY / "portrait.jpg", harness.feed_directory)
    return harness.train_and_promote("faces", [{"path": "portrait.jpg", "label": "柯林斯"}])


def ingest_video(harness, frame):
    write_video(harness.feed_directory / "a.mp4", [frame] * 10)
    harness.ingest_content([{"id": "1", "video": "a.mp4"}])


@pytest.mark.parametrize(
    ("network_name", "expected_digest"), [("det", "090f04abcd9d9a74"), ("rec", "6f327246b50388f3")]
)
def test_the_packaged_ocr_weights_match_the_default_version(network_name, expected_digest):
    assert hashlib.sha256(locate_onnx_file("", network_name).read_bytes()).hexdigest()[:16] == expected_digest


def test_weights_are_located_in_a_hub_repository():
    path = locate_weights(RESNET_18, "config.json", package="unused", package_directory="unused")
    assert json.loads(path.read_bytes())["architecture"] == "resnet18"


def test_ocr_reads_with_the_weights_in_a_directory(harness):
    directory = harness.home / "ocr"
    directory.mkdir()
    shutil.copy(locate_onnx_file("", "det"), directory)
    harness.write_settings("ocr_weights = 'ocr'")
    ingest_video(harness, draw_captions(load_sample_image("cat"), ("Why cats love boxes", 0.5, 0.15, 30)))
    with pytest.raises(Outage, match=r"ocr has no file PP-OCRv6_rec_small\.onnx"):
        harness.process_pending()

    shutil.copy(locate_onnx_file("", "rec"), directory)
    harness.process_pending()
    assert harness.store.get("1").video.ocr.topic == "Why cats love boxes"


def test_a_gallery_stays_valid_with_the_same_weights_in_a_directory(harness, gallery_directory, face_weights_directory):
    harness.write_settings("face_weights = 'dlib'")
    ingest_video(harness, np.array(Image.open(DATA_DIRECTORY / "portrait.jpg")))
    harness.process_pending()
    assert [person.name for person in harness.store.get("1").video.people] == ["柯林斯"]


def test_a_gallery_is_rejected_with_other_weights(harness, gallery_directory, face_weights_directory):
    with (face_weights_directory / embedder.RESNET_FILE).open("ab") as file:
        file.write(b"\0")
    harness.write_settings("face_weights = 'dlib'")
    with pytest.raises(UserError, match="was enrolled with the weights dlib-resnet-v1"):
        list(training.predict(gallery_directory, harness.feed_directory / "faces.jsonl"))


def test_a_missing_face_weights_file_is_named(harness, gallery_directory, face_weights_directory):
    (face_weights_directory / embedder.LANDMARKS_FILE).unlink()
    harness.write_settings("face_weights = 'dlib'")
    with pytest.raises(ModelUnavailableError, match=f"dlib has no file {embedder.LANDMARKS_FILE}"):
        list(training.predict(gallery_directory, harness.feed_directory / "faces.jsonl"))
