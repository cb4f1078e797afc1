"""Sample PSENet's training crops from labelled images, and from text that is rendered on them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from content_models.ocr.geometry import compute_detection_scale, get_image_size
from content_models.ocr.psenet.targets import build_kernel_masks
from content_models.ocr.rendering import TextRenderer, render_background
from content_models.vision.faces.augmentation import CompressedImage, distort_pixels

CROP_HEIGHT = 160
CROP_WIDTH = 256
CROP_SIZE = np.array([CROP_WIDTH, CROP_HEIGHT])
MIN_SCALE = 0.7
MAX_SCALE = 1.4
"""The range of a crop's scale, relative to the one at which its image would be served."""
RENDERED_FRACTION = 0.25
"""The fraction of crops that are rendered text, if there are both images and texts."""
TEXT_CROP_PROBABILITY = 0.7
"""The probability that the crop of a labelled image is placed near one of its boxes."""
ROTATION_PROBABILITY = 0.3
ROTATION_DEVIATION_DEGREES = 6
DISTORTION_STRENGTH = 0.4


class LabelledImage(NamedTuple):
    """A BGR image, and the outlines [corners, 2] of its text lines."""

    pixels: np.ndarray
    boxes: Sequence[np.ndarray]
    ignored_boxes: Sequence[np.ndarray] = ()
    """The outlines of illegible text, which the loss excludes."""


class TrainingCrop(NamedTuple):
    """A BGR image of CROP_SIZE, and the result of `build_kernel_masks` at half of that size."""

    pixels: np.ndarray
    masks: np.ndarray


class _StoredImage:
    """A labelled image that is compressed, at no more than the resolution that its crops need."""

    def __init__(self, image: LabelledImage) -> None:
        original_size = get_image_size(image.pixels)
        detection_scale = compute_detection_scale(image.pixels)
        storage_scale = min(1, MAX_SCALE * detection_scale)
        size = np.ceil(original_size * storage_scale).astype(int)
        self.detection_scale = detection_scale / storage_scale
        self._pixels = CompressedImage(cv2.resize(image.pixels, size.tolist(), interpolation=cv2.INTER_AREA))
        self.boxes = [box * size / original_size for box in image.boxes]
        self._ignored_boxes = [box * size / original_size for box in image.ignored_boxes]

    def decode_image(self) -> LabelledImage:
        return LabelledImage(self._pixels.decode_pixels(), self.boxes, self._ignored_boxes)


class CropSampler:
    """Samples augmented crops of `images`, and of `texts` as `renderer` draws them. One of the two may be empty."""

    def __init__(self, images: Iterable[LabelledImage], texts: Sequence[str], renderer: TextRenderer) -> None:
        self._images = list(map(_StoredImage, images))
        self.box_count = sum(len(image.boxes) for image in self._images)
        self._texts = texts
        self._renderer = renderer

    def sample_crop(self, rng: np.random.Generator) -> TrainingCrop:
        """Return a random crop with its targets."""
        is_rendered = not self._images or (self._texts and rng.random() < RENDERED_FRACTION)
        pixels, masks = self._sample_rendered_crop(rng) if is_rendered else self._sample_image_crop(rng)
        return TrainingCrop(distort_pixels(pixels[..., rng.permutation(3)], rng, DISTORTION_STRENGTH), masks)

    def _sample_image_crop(self, rng: np.random.Generator, near_text: bool = True) -> TrainingCrop:
        stored_image = self._images[int(rng.integers(len(self._images)))]
        image = stored_image.decode_image()
        scale = stored_image.detection_scale * rng.uniform(MIN_SCALE, MAX_SCALE)
        centre = get_image_size(image.pixels) * rng.random(2)
        if near_text and image.boxes and rng.random() < TEXT_CROP_PROBABILITY:
            box_centre = image.boxes[int(rng.integers(len(image.boxes)))].mean(axis=0)
            centre = box_centre + rng.uniform(-0.45, 0.45, 2) * CROP_SIZE / scale
        return _extract_crop(image, centre, scale, rng)

    def _sample_background(self, rng: np.random.Generator) -> np.ndarray:
        """Return a random crop of an image if that crop has no text, and otherwise a synthetic background."""
        if self._images:
            pixels, (*_, text_mask, loss_mask) = self._sample_image_crop(rng, near_text=False)
            if loss_mask.all() and not text_mask.any():
                return pixels
        return render_background(CROP_HEIGHT, CROP_WIDTH, rng)

    def _sample_rendered_crop(self, rng: np.random.Generator) -> TrainingCrop:
        """Render up to four texts on a background that is larger than the crop, so that the crop cuts some of them."""
        text_indices = rng.integers(len(self._texts), size=rng.integers(1, 5))
        texts = [self._texts[index][: rng.integers(2, 24)].strip() for index in text_indices]
        scale = rng.uniform(MIN_SCALE, 1.1)
        size = (1.2 * CROP_SIZE / scale).astype(int)
        pixels, lines = self._renderer.render_frame(cv2.resize(self._sample_background(rng), size.tolist()), texts, rng)
        return _extract_crop(LabelledImage(pixels, [corners for corners, _ in lines]), size * rng.random(2), scale, rng)


def _extract_crop(image: LabelledImage, centre: np.ndarray, scale: float, rng: np.random.Generator) -> TrainingCrop:
    """Crop `image` at `scale`, as near to `centre` as its edges allow, and sometimes with a small rotation."""
    image_size = get_image_size(image.pixels)
    margins = np.minimum(CROP_SIZE / scale, image_size) / 2
    centre = centre.clip(margins, image_size - margins)
    angle = rng.normal(0, ROTATION_DEVIATION_DEGREES) if rng.random() < ROTATION_PROBABILITY else 0
    transform = cv2.getRotationMatrix2D(centre.tolist(), angle, scale)
    transform[:, 2] += CROP_SIZE / 2 - centre

    def transform_boxes(boxes: Sequence[np.ndarray]) -> list[np.ndarray]:
        # OpenCV puts a pixel's centre at an integer, and a box puts its corner there.
        return [(cv2.transform(box[None] - 0.5, transform)[0] + 0.5) / 2 for box in boxes]

    mask_shape = (CROP_HEIGHT // 2, CROP_WIDTH // 2)
    masks = build_kernel_masks(transform_boxes(image.boxes), transform_boxes(image.ignored_boxes), mask_shape)
    return TrainingCrop(cv2.warpAffine(image.pixels, transform, (CROP_WIDTH, CROP_HEIGHT)), masks)
