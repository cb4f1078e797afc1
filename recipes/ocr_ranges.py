"""Calibrate the int8 ranges of PP-OCR's detector: `python recipes/ocr_ranges.py DATA`.

Increment `EXPORT_FORMAT` afterwards, so that cached networks are compiled again.
"""

import random
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from safetensors.numpy import save

from content_models.ocr import ppocr
from content_models.ocr.geometry import resize_for_detection
from content_models.runtime.int8_graph import measure_input_statistics
from content_models.runtime.openvino_backend import import_openvino
from corpora import create_parser, load_image_rows

DETECTOR_IMAGE_COUNTS = {"mtwi-web-images": 14, "icdar2015-scenes": 5, "oasis-beauty": 3}


def sample_images(data_directory: Path) -> Iterator[np.ndarray]:
    """Yield a seeded sample of BGR images from each set in `DETECTOR_IMAGE_COUNTS`."""
    for dataset, image_count in DETECTOR_IMAGE_COUNTS.items():
        for path in random.Random(0).sample(list(load_image_rows(data_directory, dataset)), image_count):
            yield np.asarray(cv2.imread(str(path)))


def main() -> None:
    data_directory = create_parser("ranges", __doc__).parse_args().data_directory
    openvino = import_openvino()

    detector = ppocr.build_detector(openvino, "")
    images = (resize_for_detection(image)[None] for image in sample_images(data_directory))
    ppocr.DETECTOR_RANGES_PATH.write_bytes(save(measure_input_statistics(detector, images)))


if __name__ == "__main__":
    main()
