"""Measure how well the text of a video could be read."""

from understanding.components.ocr.stage import OcrOutput

MIN_LEGIBLE_SCORE = 0.9
MIN_MEASURED_LINE_LENGTH = 4
PRIOR_LEGIBLE_WIDTH = 2
"""In frame widths. It is added to the width of all text, so that a few misread signs cost little."""


def measure_illegibility(ocr_output: OcrOutput | None) -> float:
    """Return the fraction of a video's text, by width, that OCR read with doubt. It is near 1 if it is mirrored."""
    frames = ocr_output.frames if ocr_output else []
    lines = [line for frame in frames for line in frame.lines if len(line.text) >= MIN_MEASURED_LINE_LENGTH]
    illegible_width = sum(line.width for line in lines if line.score < MIN_LEGIBLE_SCORE)
    return illegible_width / (sum(line.width for line in lines) + PRIOR_LEGIBLE_WIDTH)
