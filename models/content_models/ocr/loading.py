"""Load the text detector or recogniser that a model directory describes: PP-OCR's, or a trained one."""

from content_models.model_directory import ModelDirectory
from content_models.ocr.attention.model import AttentionReader
from content_models.ocr.geometry import Detector, Recogniser
from content_models.ocr.ppocr import PpDetector, load_pp_recogniser
from content_models.ocr.psenet.model import PseDetector

PPOCR_METHOD = "pp-ocr"


def load_detector(directory: ModelDirectory, ppocr_weights: str = "") -> Detector:
    """Return the detector of `directory`. `ppocr_weights` applies if it is PP-OCR or has its backbone."""
    if directory.config["method"] == PPOCR_METHOD:
        return PpDetector(ppocr_weights)
    return PseDetector(directory, ppocr_weights)


def load_recogniser(directory: ModelDirectory, ppocr_weights: str = "") -> Recogniser:
    """Return the recogniser of `directory`. `ppocr_weights` applies if it is PP-OCR or has its backbone."""
    if directory.config["method"] == PPOCR_METHOD:
        return load_pp_recogniser(ppocr_weights)
    return AttentionReader(directory, ppocr_weights)
