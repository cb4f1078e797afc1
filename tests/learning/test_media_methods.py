"""Trains every video, audio and image method on a small dataset, and checks its results for other files."""

import json
import random
from itertools import product

import cv2
import numpy as np
import pytest
from PIL import Image

from content_models.model_directory import ModelDirectory
from content_models.model_names import RESNET_18
from support import (
    DATA_DIRECTORY,
    draw_captions,
    load_sample_image,
    make_panning_frames,
    mark_slow,
    parse_json_lines,
    run_cli,
    write_video,
)
from understanding.errors import UserError
from understanding.learning import promotion, training
from understanding.learning.tasks.video_embedding import VideoEmbeddingTask
from understanding.learning.tasks.videos import VideoTagsTask
from understanding.store.workspace import Workspace
from understanding.video.decoder_client import Decoder

pytestmark = pytest.mark.usefixtures("reuse_network_outputs")

LABELS_BY_IMAGE = {"cat": ["活物", "毛孩"], "coffee": ["静物", "杯子"], "space": ["静物", "火箭"]}
SAMPLE_RATE = 16_000
AUDIO_SAMPLE_COUNT = 20_000
# The positions of two modalities in the default video embedding.
FACE_SLICE = slice(-256, -128)
AUDIO_SLICE = slice(-128, None)


@pytest.fixture(scope="module")
def video_rows(tmp_path_factory):
    """Training rows with a video of each sample image in each of four rotations."""
    directory = tmp_path_factory.mktemp("videos")
    rows = []
    for (name, label), rotation in product(LABELS_BY_IMAGE.items(), range(4)):
        image = np.rot90(load_sample_image(name, (160, 160)), rotation)
        path = write_video(directory / f"{name}{rotation}.mp4", make_panning_frames(image, 4))
        rows.append({"path": str(path), "label": label})
    return rows


def process_mirrored_videos(harness, *names):
    """Ingest a video of each named sample image, mirrored unlike any training video, and return the profiles."""
    for name in names:
        write_video(harness.feed_directory / f"{name}.mp4", make_panning_frames(load_sample_image(name)[:, ::-1], 5))
    harness.ingest_content([{"id": name, "video": f"{name}.mp4"} for name in names])
    harness.process_pending()
    return harness.store.get_many(names)


def test_video_classifier_is_backfilled_without_decoding(harness, video_rows, monkeypatch):
    process_mirrored_videos(harness, "cat", "coffee")
    harness.train_and_promote("video-category", video_rows)
    monkeypatch.setattr(Decoder, "scan_video", None)
    harness.process_pending()
    categories = [profile.category for profile in harness.store.scan()]
    assert [category.path for category in categories] == [LABELS_BY_IMAGE["cat"], LABELS_BY_IMAGE["coffee"]]
    assert {category.source for category in categories} == {"video-category@2"}

    # The file renames one class, and lacks the other.
    (harness.home / "classes.csv").write_text("id,path,aliases\n1,宠物/猫,活物/毛孩\n2,饮食/咖啡,\n3,静物/火箭,\n")
    harness.write_settings("taxonomy = 'classes.csv'")
    harness.process_pending()
    assert harness.store.get("cat").category.path == ["宠物", "猫"]
    assert harness.store.get("coffee").category.path != LABELS_BY_IMAGE["coffee"]
    comparison = training.compare("video-category@2", harness.write_file("cats.jsonl", video_rows[:4])).comparison
    assert comparison.metrics["accuracy"] == 1


def test_unreadable_video_fails_only_its_row(harness, video_rows, tmp_path):
    training.train("video-category", harness.write_file("labels.jsonl", video_rows), tmp_path / "model")
    harness.write_file("corrupt.mp4", "not a video")
    write_video(harness.feed_directory / "cat.mp4", make_panning_frames(load_sample_image("cat")[:, ::-1], 5))
    data_path = harness.write_file("new.csv", "path\ncorrupt.mp4\nmissing.mp4\ncat.mp4\n")
    output = run_cli("predict", tmp_path / "model", data_path, expected_status=3).stdout
    corrupt, missing, valid = parse_json_lines(output)
    assert "line 2" in corrupt["error"]
    assert "no file" in missing["error"]
    assert valid["label"] == LABELS_BY_IMAGE["cat"]


def test_unreadable_video_stops_training_with_its_name(harness, video_rows):
    harness.write_file("corrupt.mp4", "not a video")
    rows = [{"path": "corrupt.mp4", "label": "x"}, *video_rows]
    with pytest.raises(UserError, match=r"corrupt.mp4: the file is not a video"):
        harness.train_and_promote("video-category", rows, method="tsn", encoder=RESNET_18)


@pytest.mark.parametrize("encoder", mark_slow([None, RESNET_18], RESNET_18))
def test_tsn_classifies_new_videos(harness, video_rows, encoder):
    harness.train_and_promote("video-category", video_rows, method="tsn", encoder=encoder, epochs=2)
    profiles = process_mirrored_videos(harness, *LABELS_BY_IMAGE)
    assert [profile.category.path for profile in profiles] == list(LABELS_BY_IMAGE.values())


def write_falling_ball_rows(directory, clip_count, seed):
    """Write clips of a ball that falls over a sample image. Every second one is played backwards."""
    rng = np.random.default_rng(seed)
    rows = []
    for clip_index in range(clip_count):
        background = np.rot90(load_sample_image(rng.choice(list(LABELS_BY_IMAGE)), (128, 128)), rng.integers(4))
        column = int(rng.integers(20, 108))
        colour = rng.integers(256, size=3).tolist()
        ball_rows = np.linspace(rng.integers(30), rng.integers(98, 128), 30).astype(int).tolist()
        frames = [cv2.circle(background.copy(), (column, row), 16, colour, cv2.FILLED) for row in ball_rows]
        label, step = ("backwards", -1) if clip_index % 2 else ("forwards", 1)
        path = write_video(directory / f"{seed}-{clip_index}.mp4", frames[::step])
        rows.append({"path": str(path), "label": label})
    return rows


@pytest.mark.slow
def test_tsn_tells_whether_a_video_file_plays_backwards(harness, tmp_path):
    train_path = harness.write_file("train.jsonl", write_falling_ball_rows(tmp_path, 40, seed=0))
    training.train("video-category", train_path, tmp_path / "model", method="tsn")
    held_out_path = harness.write_file("held_out.jsonl", write_falling_ball_rows(tmp_path, 20, seed=1))
    assert training.evaluate(tmp_path / "model", held_out_path)["accuracy"] >= 0.9


@pytest.mark.parametrize("method", mark_slow(VideoTagsTask.methods, "tsn"))
def test_video_tag_is_predicted_with_its_parent(harness, video_rows, method):
    rows = [{"path": row["path"], "tags": [">".join(row["label"])]} for row in video_rows]
    options = {"encoder": RESNET_18, "epochs": 2} if method == "tsn" else {}
    harness.train_and_promote("video-tags", rows, method=method, **options)
    [profile] = process_mirrored_videos(harness, "coffee")
    scores = {tag.name: tag.score for tag in profile.tags}
    assert scores["杯子"] > 0.5
    assert scores["静物"] >= scores["杯子"]
    assert scores.keys().isdisjoint(LABELS_BY_IMAGE["cat"])


@pytest.mark.parametrize("method", VideoEmbeddingTask.methods)
def test_video_embedding_groups_videos_by_label_after_the_backfill(harness, video_rows, method):
    process_mirrored_videos(harness, *LABELS_BY_IMAGE)
    starter_version = harness.store.embeddings(space="video").version
    rows = [row | {"label": "b" if "coffee" in row["path"] else "a"} for row in video_rows]
    harness.train_and_promote("video-embedding", rows, method=method)
    assert harness.store.embeddings(space="video").version == starter_version
    harness.process_pending()
    assert harness.store.embeddings(space="video").version != starter_version
    same_label, other_label = harness.store.similar("cat", space="video")
    assert same_label.id == "space"
    assert same_label.score > 0.8
    assert other_label.score < 0.6


def generate_audio(label, seed):
    rng = np.random.default_rng(seed)
    if label == "noise":
        return 0.2 * rng.normal(size=AUDIO_SAMPLE_COUNT)
    times_s = np.arange(AUDIO_SAMPLE_COUNT) / SAMPLE_RATE
    return 0.2 * np.sin(2 * np.pi * rng.uniform(300, 900) * times_s)


def test_vggish_classifies_audio_tracks_and_skips_a_silent_video(harness):
    rows = [{"path": f"{label}{index}.mp4", "label": label} for label, index in product(("tone", "noise"), range(6))]
    frames = [load_sample_image("cat", (32, 32))]
    for seed, row in enumerate(rows):
        write_video(harness.feed_directory / row["path"], frames, audio=generate_audio(row["label"], seed))
    held_out_tone, *training_rows, held_out_noise = rows
    harness.train_and_promote("audio-category", training_rows, epochs=15)
    harness.ingest_content([{"id": row["label"], "video": row["path"]} for row in (held_out_tone, held_out_noise)])
    process_mirrored_videos(harness, "cat")
    silent, noise, tone = harness.store.scan()
    assert silent.video.sound is None
    assert noise.video.sound.path == ["noise"]
    assert tone.video.sound.path == ["tone"]
    vectors = harness.store.embeddings(space="video").vectors
    assert vectors[:, AUDIO_SLICE].any(axis=1).tolist() == [False, True, True]


def test_face_is_identified_only_while_a_gallery_is_active(harness):
    def has_face_vector():
        return harness.store.embeddings(space="video").vectors[0, FACE_SLICE].any()

    portrait = np.array(Image.open(DATA_DIRECTORY / "portrait.jpg"))
    Image.fromarray(portrait[:, ::-1]).save(harness.feed_directory / "mirrored.jpg")
    write_video(harness.feed_directory / "a.mp4", [load_sample_image("cat", (256, 256))] * 20 + [portrait] * 20)
    harness.ingest_content([{"id": "1", "video": "a.mp4"}])
    harness.process_pending()
    assert harness.store.get("1").video.people is None
    assert not has_face_vector()

    harness.train_and_promote("faces", [{"path": "mirrored.jpg", "label": "柯林斯"}])
    harness.process_pending()
    [person] = harness.store.get("1").video.people
    assert person.name == "柯林斯"
    assert min(person.times_s) > 2
    assert has_face_vector()
    assert [profile.id for profile in harness.store.query(tag="柯林斯")] == ["1"]

    promotion.roll_back_tasks(Workspace(), "faces")
    harness.process_pending()
    assert harness.store.get("1").video.people is None
    assert not has_face_vector()


def test_person_with_no_detectable_face_is_rejected(harness):
    Image.fromarray(load_sample_image("coffee")).save(harness.feed_directory / "cup.jpg")
    with pytest.raises(UserError, match=r"cup.jpg: no face was found"):
        harness.train_and_promote("faces", [{"path": "cup.jpg", "label": "杯子"}])


@pytest.mark.parametrize("label_format", mark_slow(["mean", "votes"], "votes"))
def test_aesthetics_model_predicts_ratings_and_penalises_blur(harness, tmp_path, label_format):
    def write_rated_frames(file_name, frame_indices):
        rows = []
        for name, votes in {"cat": [5, 4, 1, 0, 0], "coffee": [0, 0, 1, 4, 5]}.items():
            frames = make_panning_frames(load_sample_image(name), 50)
            label = votes if label_format == "votes" else np.average(range(1, 6), weights=votes)
            for frame_index in frame_indices:
                Image.fromarray(frames[frame_index]).save(harness.feed_directory / f"{name}{frame_index}.png")
                rows.append({"path": f"{name}{frame_index}.png", "Liked": label})
        return harness.write_file(file_name, rows)

    model_path = tmp_path / "model"
    data_path = write_rated_frames("rated.jsonl", [0, 10, 20, 30, 40])
    run_cli("train", "aesthetics", "--data", data_path, "--out", model_path, "--target", "Liked")
    held_out_path = write_rated_frames("held_out.jsonl", [5, 25, 45])
    assert json.loads(run_cli("evaluate", model_path, held_out_path, "--json").stdout)["rmse"] < 0.3

    sharp_image = np.array(Image.open(harness.feed_directory / "coffee5.png"))
    Image.fromarray(cv2.blur(sharp_image, (13, 13))).save(harness.feed_directory / "blurred.png")
    sharp, blurred = training.predict(model_path, harness.write_file("new.csv", "path\ncoffee5.png\nblurred.png"))
    assert sharp["score"] > blurred["score"] + 0.3


@pytest.mark.slow
def test_ocr_models_trained_on_rendered_text_read_a_video(harness, monkeypatch):
    monkeypatch.setattr("content_models.ocr.psenet.training.CROPS_PER_EPOCH", 480)
    rng = random.Random(0)
    rows = [{"text": "".join(rng.choices("AHOT", k=rng.randint(4, 9)))} for _ in range(60)]
    held_out_path = harness.write_file("held_out.jsonl", rows[:20])
    detector_path = harness.train_and_promote("text-detection", rows[20:], epochs=1)
    assert training.evaluate(detector_path, held_out_path)["f1"] >= 0.7
    recogniser_path = harness.train_and_promote(
        "text-recognition", rows[20:], method="attention-efficientnet", epochs=1
    )
    assert training.evaluate(recogniser_path, held_out_path)["accuracy"] >= 0.7
    assert ModelDirectory(recogniser_path).config["alphabet"] == "AHOT"

    frame = draw_captions(cv2.blur(load_sample_image("cat"), (25, 25)), ("TOOTHHAT", 0.5, 0.2, 34))
    write_video(harness.feed_directory / "a.mp4", [frame] * 10)
    harness.ingest_content([{"id": "1", "video": "a.mp4"}])
    harness.process_pending()
    assert harness.store.get("1").video.ocr.topic == "TOOTHHAT"


def test_text_with_missing_glyphs_is_rejected(harness):
    with pytest.raises(UserError, match="'字幕' cannot be drawn"):
        harness.train_and_promote("text-recognition", [{"text": "TV 字幕"}])
