"""What an item shows, for the stages that classify it: a video's key frames, or else a post's photos."""

from typing import NamedTuple

import numpy as np

from understanding.components.frames.stage import Frames
from understanding.components.images.stage import Images
from understanding.pipeline.stage import Job
from understanding.text.parts import get_text_parts

HALF_RELEVANCE_BYTES = 400
"""The UTF-8 length of text at which photos count half. Those of a long article only illustrate it."""
MIN_RELEVANCE = 0.1


class VisualEvidence(NamedTuple):
    """The SigLIP embeddings of an item's key frames or photos."""

    vectors: np.ndarray
    """[images, width]"""
    weights: np.ndarray
    """The share of each image, which sum to 1."""
    relevance: float
    """How much of the item's subject they can tell, up to 1."""
    is_video: bool


def get_visual_evidence(job: Job) -> VisualEvidence | None:
    """Return the evidence of the job's item, or None if it shows nothing or its text is far longer."""
    key_frames = job.get(Frames)
    if key_frames and not key_frames.blank:
        weights = key_frames.average_over_frames(np.eye(len(key_frames.frames)))
        return VisualEvidence(key_frames.frame_vectors, weights, 1, is_video=True)
    images_output = job.get(Images)
    if not images_output or not (vectors := images_output.list_vectors()):
        return None
    text_bytes = sum(part.byte_count for part in get_text_parts(job))
    relevance = 1 / (1 + (text_bytes / HALF_RELEVANCE_BYTES) ** 2)
    if relevance < MIN_RELEVANCE:
        return None
    return VisualEvidence(np.array(vectors), np.full(len(vectors), 1 / len(vectors)), relevance, is_video=False)
