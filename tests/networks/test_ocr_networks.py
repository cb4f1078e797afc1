"""Tests the targets, losses and layers of PSENet and the attention recogniser on inputs whose result is known."""

import cv2
import numpy as np
import pytest
import torch

from content_models.errors import ModelUnavailableError
from content_models.model_directory import ModelDirectory
from content_models.ocr.attention.decoder import AttentionSeq2Seq
from content_models.ocr.attention.transfer_training import build_initial_network
from content_models.ocr.loading import load_detector, load_recogniser
from content_models.ocr.ppocr_backbones import PPOCR_BACKBONE, RecognitionBackbone, read_ctc_projection
from content_models.ocr.psenet.crops import CropSampler, LabelledImage
from content_models.ocr.psenet.model import expand_kernels
from content_models.ocr.psenet.targets import build_kernel_masks
from content_models.ocr.rendering import TextRenderer
from support import draw_captions
from understanding.learning.tasks.ocr_teacher import trim_box


def create_box(left, top, right, bottom):
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], np.float32)


def test_scale_expansion_recovers_two_touching_lines_from_their_targets():
    kernels = build_kernel_masks([create_box(2, 2, 38, 8), create_box(2, 8, 38, 14)], [], (16, 40))[:-1] > 0
    component_count, _ = cv2.connectedComponents(kernels[-1].astype(np.uint8))
    assert component_count - 1 == 1

    expected_labels = np.zeros((16, 40))
    expected_labels[2:8, 2:38] = 1
    expected_labels[8:14, 2:38] = 2
    assert np.array_equal(expand_kernels(kernels), expected_labels)


@pytest.mark.parametrize("top", [2, 2.25, 2.5, 2.75])
def test_small_print_has_a_kernel_at_any_offset(top):
    masks = build_kernel_masks([create_box(2, top, 30, top + 3)], [], (8, 32))
    assert masks[0, :, 16].sum() >= 1


@pytest.mark.parametrize("seed", range(5))
def test_the_largest_kernel_is_the_interior_of_a_concave_polygon(seed):
    rng = np.random.default_rng(seed)
    angles = np.sort(rng.uniform(0, 2 * np.pi, 9))
    polygon = (10 + rng.uniform(3, 14, (9, 1)) * np.stack([np.cos(angles), np.sin(angles)], axis=1)).astype(np.float32)
    expected_mask = [
        [cv2.pointPolygonTest(polygon, (x + 0.5, y + 0.5), False) > 0 for x in range(20)] for y in range(20)
    ]
    assert np.array_equal(build_kernel_masks([polygon], [], (20, 20))[-2], expected_mask)


@pytest.mark.parametrize("seed", range(5))
def test_the_targets_of_a_crop_cover_its_text(seed, monkeypatch):
    monkeypatch.setattr("content_models.ocr.psenet.crops.distort_pixels", lambda pixels, *_: pixels)
    monkeypatch.setattr("content_models.ocr.psenet.crops.TEXT_CROP_PROBABILITY", 1)
    pixels = np.zeros((900, 1600, 3), np.uint8)
    pixels[300:400, 500:900] = 255
    sampler = CropSampler([LabelledImage(pixels, [create_box(500, 300, 900, 400)])], [], TextRenderer([]))
    crop = sampler.sample_crop(np.random.default_rng(seed))
    is_bright = cv2.resize(crop.pixels[..., 0], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) > 127
    is_text = crop.masks[-2] > 0
    assert (is_bright & is_text).sum() / (is_bright | is_text).sum() > 0.95


def test_a_teacher_box_is_trimmed_by_a_fraction_of_its_thickness():
    assert trim_box(create_box(0, 0, 100, 20)) == pytest.approx(create_box(3, 3, 97, 17))


def test_the_decoder_attends_to_a_step_that_is_no_character():
    """Each character's label is planted only in the step after it, which the decoder's LSTM does not read."""
    torch.manual_seed(0)
    network = AttentionSeq2Seq(width=16)
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    character_steps = torch.tensor([[0, 4, 8]]).expand(32, -1)
    for _ in range(60):
        labels = torch.randint(4, (32, 3))
        states = torch.zeros(32, 12, 16)
        states[:, 1::4, :4] = torch.eye(4)[labels]
        logits = network.decode_states(states, character_steps)[..., :4]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels).backward()
        optimizer.step()
    assert torch.equal(logits.argmax(2), labels)


def test_the_untrained_recogniser_reads_with_the_alphabet_of_ppocr():
    projection = read_ctc_projection("")
    alphabet = [*projection.alphabet, "\ue000"]
    network = build_initial_network({"alphabet": alphabet, "new_character_count": 1}, projection).eval()
    crop = draw_captions(np.full((48, 256, 3), 90, np.uint8), ("Coffee 2048", 0.5, 0.5, 36))
    [logits], [character_count] = network(torch.tensor(RecognitionBackbone("")(crop))[None])
    assert "".join(alphabet[label - 1] for label in logits[:character_count].argmax(1)) == "Coffee 2048"


@pytest.mark.parametrize(("load_model", "method"), [(load_detector, "psenet"), (load_recogniser, "attention")])
def test_a_model_that_was_trained_on_other_ppocr_weights_is_rejected(tmp_path, load_model, method):
    config = {"method": method, "backbone": PPOCR_BACKBONE, "backbone_digest": "0" * 16}
    with pytest.raises(ModelUnavailableError, match="trained on other PP-OCR weights"):
        load_model(ModelDirectory.write(tmp_path, config))
