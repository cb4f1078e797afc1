"""Tests the geometry, losses and layers of the face networks on inputs whose correct result is known."""

import numpy as np
import pytest
import torch

from content_models.training.options import TrainingOptions
from content_models.vision.faces.cfan.network import aggregate_vectors
from content_models.vision.faces.cfan.training import fit_quality_head
from content_models.vision.faces.embedder import VECTOR_WIDTH
from content_models.vision.faces.gallery import MATCH_DISTANCE
from content_models.vision.faces.geometry import (
    FaceLabels,
    build_transform,
    compute_iou_matrix,
    draw_image,
    get_box_centres,
    transform_points,
)
from content_models.vision.faces.retinaface import anchors, training
from content_models.vision.faces.se_resnet.training import compute_vector_scale
from content_models.vision.faces.squeeze_excitation import SqueezeExcitation
from understanding.errors import UserError
from understanding.learning.tasks.face_location import FaceDetectionTask, FaceLandmarksTask
from understanding.pipeline.task import create_item

UNIT_LANDMARKS = np.array([[0.8, 0.3], [0.6, 0.3], [0.2, 0.3], [0.4, 0.3], [0.5, 0.6]])


def create_face(left, top, side):
    corner = np.array([left, top], float)
    return FaceLabels(np.array([[*corner, *corner + side]]), (corner + side * UNIT_LANDMARKS)[None])


def test_mirroring_a_symmetric_face_preserves_its_landmark_order():
    face = create_face(10, 20, 100)
    centre = get_box_centres(face.boxes[0])
    mirrored_face = face.apply_transform(build_transform(centre, centre, 1, mirror=True))
    assert mirrored_face.landmarks == pytest.approx(face.landmarks)


@pytest.mark.parametrize("scale", [0.1, 0.4, 2])
def test_drawn_pixels_follow_the_transformed_points(scale):
    image = np.zeros((300, 400, 3), np.uint8)
    image[140:161, 240:261] = 255
    transform = build_transform(np.array([230, 140]), np.array([100, 100]), scale, 30, mirror=True)
    weights = draw_image(np.zeros((200, 200, 3), np.uint8), image, transform)[..., 0]
    centroid = [np.average(indices, weights=weights) for indices in np.indices(weights.shape)[::-1]]
    assert centroid == pytest.approx(transform_points(np.array([250, 150]), transform), abs=0.2)


def test_every_face_size_has_positive_anchors_that_decode_to_the_face():
    rng = np.random.default_rng(0)
    anchor_boxes = anchors.build_anchors(384, 320)
    for side in np.geomspace(anchors.MIN_FACE_SIZE, anchors.MAX_FACE_SIZE, 40):
        face = create_face(*rng.uniform(0, 120, 2), side)
        classes, targets = training.assign_anchors(face, anchor_boxes)
        is_positive = classes == training.POSITIVE
        assert is_positive.any()
        decoded_faces = anchors.decode_faces(targets[is_positive], anchor_boxes[is_positive])
        assert np.abs(decoded_faces.boxes - face.boxes).max() < 0.01
        assert np.abs(decoded_faces.landmarks - face.landmarks).max() < 0.01


def test_face_without_landmarks_trains_only_the_class_and_box_outputs():
    face = create_face(20, 20, 50)._replace(landmarks=np.full((1, 5, 2), np.nan))
    classes, targets = map(torch.tensor, training.assign_anchors(face, anchors.build_anchors(96, 96)))
    outputs = torch.ones(len(classes), anchors.OUTPUT_WIDTH, requires_grad=True)
    training.compute_detection_loss(outputs, classes, targets).backward()
    assert outputs.grad.any(0).tolist() == [True] * 5 + [False] * 10


def test_iou_of_boxes():
    boxes = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 6, 6]])
    assert compute_iou_matrix(boxes[:1], boxes)[0] == pytest.approx([1, 1 / 3, 0])


def test_untrained_squeeze_excitation_is_the_identity():
    feature_maps = torch.arange(128.0).view(1, 32, 2, 2)
    assert torch.equal(SqueezeExcitation(32)(feature_maps), feature_maps)


def test_calibration_puts_the_nearest_different_people_at_the_match_distance():
    vectors = np.array([[1, 0], [1, 0], [0, 1], [-1, 0]])
    assert compute_vector_scale(vectors, np.array(list("aabc"))) * 2**0.5 == pytest.approx(MATCH_DISTANCE)


def test_cfan_aggregates_each_component_separately():
    vectors = torch.tensor([[[3.0, 9], [9, 4]]])
    logits = torch.tensor([[[50.0, 0], [0, 50]]])
    assert aggregate_vectors(vectors, logits)[0].tolist() == pytest.approx([0.6, 0.8])


def test_cfan_learns_a_planted_quality_feature_from_identities_alone():
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(16), 8)
    features = rng.normal(size=(len(people), 6)).astype(np.float32)
    noise = 4 * (features[:, :1] > 0) * rng.normal(size=(len(people), VECTOR_WIDTH))
    vectors = (rng.normal(size=(16, VECTOR_WIDTH))[people] + noise).astype(np.float32)
    head = fit_quality_head(features, vectors, people, TrainingOptions("c-fan", epochs=20))
    scores = head(torch.tensor(features)).mean(1).detach()
    assert np.corrcoef(scores.tolist(), features[:, 0])[0, 1] < -0.9


def test_detection_metrics_match_each_box_once():
    prediction = {"faces": [{"box": [0, 0, 10, 10]}, {"box": [1, 0, 11, 10]}]}
    labels = [create_face(0, 0, 10), create_face(0, 0, 10), create_face(0, 0, 10)]
    metrics = FaceDetectionTask().compute_metrics(labels, [prediction, {"faces": []}, {"faces": []}])
    assert metrics == pytest.approx({"f1": 0.4, "precision": 1 / 2, "recall": 1 / 3})


def test_landmark_error_is_relative_to_the_box():
    face = create_face(0, 0, 50)
    prediction = {"faces": [{"landmarks": (face.landmarks[0] + [3, 4]).tolist()}]}
    metrics = FaceLandmarksTask().compute_metrics([face], [prediction])
    assert metrics == pytest.approx({"landmark_mae": 0.1, "failure_rate": 1})


@pytest.mark.parametrize(
    "value",
    [
        "none",
        3,
        [[0, 0, 5, 5]],
        [{"box": [0, 0, 5]}],
        [{"box": [5, 5, 2, 9]}],
        [{"box": [0, 0, 5, None]}],
        [{"box": [0, 0, 5, 5], "landmarks": [[1, 1]]}],
    ],
)
def test_invalid_faces_cell_is_rejected(value):
    with pytest.raises(UserError, match="must be a list of objects"):
        FaceDetectionTask().read_label(value, create_item())
