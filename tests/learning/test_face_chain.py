"""Overfits each network of the face chain to a few photos, and serves it in the `faces` stage."""

import cv2
import numpy as np
import pytest
from PIL import Image

from content_models.model_names import RESNET_18
from content_models.vision.faces.geometry import compute_iou_matrix
from support import DATA_DIRECTORY, load_sample_image, write_video
from understanding.errors import UserError
from understanding.learning import promotion, training
from understanding.learning.tasks.face_location import FaceLandmarksTask
from understanding.store.models import get_starter_model
from understanding.store.workspace import Workspace

GALLERY_ROWS = [{"path": "portrait.jpg", "label": "柯林斯"}]


@pytest.fixture
def portrait(harness):
    """The pixels of portrait.jpg, which the feed directory also has as a photo and as the video a.mp4."""
    pixels = np.array(Image.open(DATA_DIRECTORY / "portrait.jpg"))
    Image.fromarray(pixels).save(harness.feed_directory / "portrait.jpg", quality=95)
    write_video(harness.feed_directory / "a.mp4", [pixels] * 10)
    return pixels


@pytest.fixture
def identity_rows(harness, portrait):
    """Three photos of each of six synthetic people, who differ in the position of a dark mark on one face."""
    rows = []
    for person_index in range(6):
        marked_image = portrait.copy()
        mark_centre = (112 + 16 * (person_index % 3), 105 + 45 * (person_index // 3))
        cv2.circle(marked_image, mark_centre, 7, (0, 0, 90), cv2.FILLED)
        for photo_index in range(3):
            path = f"{person_index}-{photo_index}.jpg"
            Image.fromarray(np.roll(marked_image, 3 * photo_index, axis=1)).save(harness.feed_directory / path)
            rows.append({"path": path, "label": f"person {person_index}"})
    return rows


def list_people(harness):
    harness.process_pending()
    return [person.name for person in harness.store.get("1").video.people]


def test_landmarks_are_in_pixels_of_the_full_size_photo(harness, portrait):
    Image.fromarray(cv2.resize(portrait, None, fx=5, fy=5)).save(harness.feed_directory / "large.jpg")
    path = harness.write_file("photos.jsonl", [{"path": "portrait.jpg"}, {"path": "large.jpg"}])
    small, large = FaceLandmarksTask().predict_file(get_starter_model("face-landmarks"), path)
    assert np.array(large["faces"][0]["landmarks"]) / 5 == pytest.approx(
        np.array(small["faces"][0]["landmarks"]), abs=4
    )


def test_embedding_needs_several_people(harness, portrait):
    with pytest.raises(UserError, match="1 people have 2 or more photos"):
        harness.train_and_promote("face-embedding", GALLERY_ROWS * 8)


@pytest.mark.slow
def test_detector_and_refiner_learn_from_dlib_and_serve_the_stage(harness, portrait):
    Image.fromarray(load_sample_image("coffee")).save(harness.feed_directory / "cup.jpg")
    rows = [{"path": "a.mp4"}, {"path": "cup.jpg", "faces": []}]
    harness.train_and_promote("faces", GALLERY_ROWS)
    harness.ingest_content([{"id": "1", "video": "a.mp4"}])
    assert list_people(harness) == ["柯林斯"]

    refiner_directory = harness.train_and_promote("face-landmarks", rows, epochs=2)
    detector_directory = harness.train_and_promote("face-detection", rows, epochs=2)
    photos_path = harness.write_file("photos.jsonl", [*GALLERY_ROWS, {"path": "cup.jpg"}])
    assert training.evaluate(refiner_directory, photos_path)["landmark_mae"] < 0.03
    assert training.evaluate(detector_directory, photos_path)["f1"] == 1
    assert harness.process_pending()["faces"] == 1
    assert list_people(harness) == ["柯林斯"]

    Image.fromarray(cv2.resize(portrait, None, fx=5, fy=5)).save(harness.feed_directory / "large.jpg")
    sizes_path = harness.write_file("sizes.jsonl", [*GALLERY_ROWS, {"path": "large.jpg"}])
    small_face, large_face = (row["faces"][0] for row in training.predict(detector_directory, sizes_path))
    assert compute_iou_matrix(np.array([small_face["box"]]), np.array([large_face["box"]]) / 5) > 0.5


@pytest.mark.slow
def test_gallery_keeps_the_embedder_that_enrolled_it(harness, identity_rows):
    embedder_directory = harness.train_and_promote("face-embedding", identity_rows, encoder=RESNET_18, epochs=6)
    metrics = training.evaluate(embedder_directory, harness.feed_directory / "face-embedding.jsonl")
    assert metrics["precision@1"] > 0.9

    harness.train_and_promote("face-quality", identity_rows, epochs=5)
    write_video(harness.feed_directory / "a.mp4", [np.array(Image.open(harness.feed_directory / "0-0.jpg"))] * 10)
    gallery_directory = harness.train_and_promote("faces", identity_rows)
    assert (gallery_directory / "embedder" / "weights.safetensors").is_file()
    promotion.roll_back_tasks(Workspace(), "face-embedding")
    harness.ingest_content([{"id": "1", "video": "a.mp4"}])
    assert list_people(harness) == ["person 0"]
