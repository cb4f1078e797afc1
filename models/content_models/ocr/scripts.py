"""Read scripts that the main recogniser does not know, such as Hangul and Cyrillic, with further PP-OCR recognisers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from content_models.errors import ModelUnavailableError
from content_models.ocr.geometry import Recogniser
from content_models.ocr.ppocr import PpRecogniser, read_embedded_characters
from content_models.pretrained import download_model, get_model_version

PADDLE_CONFIG_FILE = "inference.yml"
MIN_UNREAD_ASPECT_RATIO = 3
"""A shorter box in which nothing is recognised is usually an icon or texture."""
MIN_GARBLED_ASPECT_RATIO = 6
MAX_GARBLED_SCORE = 0.86
"""A line of MIN_GARBLED_ASPECT_RATIO with a lower score was read as look-alike characters."""
MAX_CHARACTER_WIDTH = 2
"""In line heights. A reading with fewer characters than that allows has skipped most of its line."""
MIN_FINAL_SCORE = 0.97
"""A complete reading with this score is not compared with those of other recognisers."""
SCORE_EXPONENT = 4
"""Readings are ranked by length × score ** SCORE_EXPONENT, so that a long, unsure one loses to a short, sure one."""


def _count_characters(text: str) -> int:
    return sum(character.isalnum() for character in text)


def is_unread(crop: np.ndarray, text: str, score: float) -> bool:
    """Return whether the reading of `crop` is garbled or far too short. A recogniser skips letters that it lacks."""
    aspect_ratio = crop.shape[1] / crop.shape[0]
    is_sparse = aspect_ratio >= MIN_UNREAD_ASPECT_RATIO and MAX_CHARACTER_WIDTH * len(text.strip()) < aspect_ratio
    return is_sparse or (aspect_ratio >= MIN_GARBLED_ASPECT_RATIO and score < MAX_GARBLED_SCORE)


def _locate_onnx_file(name: str) -> Path:
    onnx_paths = list(download_model(name, ["*.onnx", PADDLE_CONFIG_FILE]).glob("*.onnx"))
    if len(onnx_paths) != 1:
        raise ModelUnavailableError(f"the recogniser {name} must have one .onnx file, and has {len(onnx_paths)}")
    return onnx_paths[0]


def _read_characters(onnx_path: Path) -> list[str]:
    import yaml

    config_path = onnx_path.with_name(PADDLE_CONFIG_FILE)
    if config_path.is_file():
        return yaml.load(config_path.read_bytes(), yaml.BaseLoader)["PostProcess"]["character_dict"]
    return read_embedded_characters(onnx_path)


def load_script_recogniser(name: str) -> Recogniser:
    """Return the PP-OCR recogniser in the directory or hub repository `name`, as PaddlePaddle or RapidOCR has it."""
    return PpRecogniser(get_model_version(name), lambda: _locate_onnx_file(name), _read_characters)


class MultiScriptRecogniser:
    """A `Recogniser` that tries `others` on the lines that `main` is unsure of, and returns the best reading."""

    def __init__(self, main: Recogniser, others: Sequence[Recogniser]) -> None:
        self._main = main
        self._others = others

    def __call__(self, crop: np.ndarray) -> tuple[str, float]:
        text, score = self._main(crop)
        # Any line that was read whole has at least one character for each line height of its width.
        if score >= MIN_FINAL_SCORE and _count_characters(text) >= crop.shape[1] // crop.shape[0]:
            return text, score
        readings = [(text, score), *(recognise_line(crop) for recognise_line in self._others)]
        return max(readings, key=lambda reading: _count_characters(reading[0]) * reading[1] ** SCORE_EXPONENT)
