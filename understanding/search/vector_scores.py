"""Embeds a text query in the text and picture spaces, and compares it with the items' stored vectors."""

import heapq
import logging
import math
from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from content_models.text.encoder.model import load_text_encoder
from content_models.vision.image_text import siglip
from understanding.components.embedding.encoders import find_text_encoder
from understanding.components.frames.stage import Frames, FramesOutput
from understanding.components.images.output import ImagesOutput
from understanding.components.images.stage import Images
from understanding.settings import Settings
from understanding.store import changes, key_values, results, vectors
from understanding.store.workspace import Workspace

log = logging.getLogger(__name__)

PICTURE_SHORTLIST_SIZE = 200
"""The minimum number of candidates from the picture index, and the number that are rescored image by image."""

# A logistic curve turns a picture's margin into a probability. It is 0.5 at the midpoint; the scale sets its width.
PICTURE_MARGIN_MIDPOINT = 0.075
PICTURE_MARGIN_SCALE = 0.014

PRIOR_BASELINE_MARGIN = -0.02
"""The margin of an unrelated picture, which smooths the baseline of a catalogue with few pictures."""
PRIOR_BASELINE_COUNT = 3
"""The weight of `PRIOR_BASELINE_MARGIN`, in pictures."""
MAX_BASELINE_MARGIN = 0.02
"""Caps the baseline, so that a catalogue of nothing but cats still matches "cat"."""

CACHED_QUERY_COUNT = 1024
"""The number of recent queries whose picture vectors are kept, for later rounds and pages."""
CACHED_ITEM_COUNT = 512
"""The number of items whose parsed key frames or photos are kept, at about 40 KB each."""
_PICTURE_SAMPLE_NAME = "picture sample"
"""The key in `Workspace.loaded_indexes`."""

# Prompts that describe no picture in particular.
_GENERIC_CHINESE_PROMPTS = "新闻,生活,问题,时间,经济,世界,一个视频,一张图片,今天,东西,分享,中国".split(",")
_GENERIC_ENGLISH_PROMPTS = "news,life,problem,time,economy,world,a video,a picture,today,thing,share,something".split(
    ","
)


def embed_text_query(db: Connection, settings: Settings, version: str | None, query: str) -> np.ndarray | None:
    """Return the vector of `query` in the serving `version` of the text space, or None if that cannot be searched."""
    if not (version and vectors.has_vectors(db, "text")):
        return None
    encoder_name = find_text_encoder(db, version, settings.embedding_encoder)
    if not encoder_name:
        log.warning("The embedding encoder has changed, so text vectors are not searched until `understanding run`")
        return None
    return load_text_encoder(encoder_name).embed_texts([query])[0]


def can_search_pictures(db: Connection, version: str | None) -> bool:
    """Return whether the picture space, whose serving version is `version`, has vectors that a query can match."""
    if not (version and vectors.has_vectors(db, "picture")):
        return False
    if version != siglip.VERSION:
        log.warning("The picture model has changed, so pictures are not searched until `understanding run`")
    return version == siglip.VERSION


@lru_cache(maxsize=CACHED_QUERY_COUNT)
def embed_picture_query(query: str) -> np.ndarray:
    """Return the vector whose dot product with a picture is its margin for `query`.

    The margin is how much nearer the picture is to `query` than to generic text, since some are near every text.
    """
    return siglip.embed_query(query) - _compute_generic_vector(is_english=query.isascii())


@cache
def _compute_generic_vector(*, is_english: bool) -> np.ndarray:
    return siglip.embed_prompts(_GENERIC_ENGLISH_PROMPTS if is_english else _GENERIC_CHINESE_PROMPTS).mean(axis=0)


def compute_cosines(
    db: Connection, space: str, query_vector: np.ndarray, item_ids: Collection[str]
) -> dict[str, float]:
    """Return the dot product of `query_vector` with the unit vector of each of `item_ids` that has one in `space`."""
    return _compute_dot_products(*vectors.load_matrix(db, space, list(item_ids)), query_vector)


def _compute_dot_products(item_ids: Sequence[str], matrix: np.ndarray, query_vector: np.ndarray) -> dict[str, float]:
    if not item_ids:
        return {}
    # Unlike a matrix product, this gives equal rows exactly equal results, so that duplicates tie.
    return dict(zip(item_ids, (matrix * query_vector).sum(axis=1).tolist(), strict=True))


def score_pictures(db: Connection, workspace: Workspace, query: str, item_ids: Collection[str]) -> dict[str, float]:
    """Return the match probability of each of `item_ids` that has a picture vector.

    The `PICTURE_SHORTLIST_SIZE` nearest items are scored by their best key frame or photo, the others by their mean.
    """
    picture_ids, matrix = vectors.load_matrix(db, "picture", list(item_ids))
    if not picture_ids:
        return {}
    query_vector = embed_picture_query(query)
    margins_by_id = _compute_dot_products(picture_ids, matrix, query_vector)
    nearest_ids = heapq.nlargest(PICTURE_SHORTLIST_SIZE, margins_by_id, key=lambda item_id: margins_by_id[item_id])
    for stage_name in (Images.name, Frames.name):
        for item_id, output_json in results.load_outputs(db, stage_name, nearest_ids):
            if len(image_vectors := _parse_image_vectors(stage_name, output_json)):
                margins_by_id[item_id] = float((image_vectors @ query_vector).max())
    midpoint = _compute_baseline_margin(_load_picture_sample(db, workspace), query_vector) + PICTURE_MARGIN_MIDPOINT
    return {
        item_id: 1 / (1 + math.exp((midpoint - margin) / PICTURE_MARGIN_SCALE))
        for item_id, margin in margins_by_id.items()
    }


@lru_cache(maxsize=CACHED_ITEM_COUNT)
def _parse_image_vectors(stage_name: str, output_json: str) -> np.ndarray:
    if stage_name == Images.name:
        return np.array(ImagesOutput.model_validate_json(output_json).list_vectors())
    return FramesOutput.model_validate_json(output_json).frame_vectors


class _PictureSample(NamedTuple):
    """The sum and the count of the first page of the store's picture vectors."""

    change_token: object
    vector_sum: np.ndarray
    vector_count: int


def _load_picture_sample(db: Connection, workspace: Workspace) -> _PictureSample:
    """Return the sample, which is read again only after a change."""
    change_token = (key_values.get_value(db, "epoch"), changes.get_last_sequence(db))
    sample = workspace.loaded_indexes.get(_PICTURE_SAMPLE_NAME)
    if sample is None or sample.change_token != change_token:
        # An item can expire between two statements, so there may be no page.
        _, matrix = next(vectors.stream_vectors(db, "picture"), ([], np.zeros((0, 1))))
        sample = _PictureSample(change_token, matrix.sum(axis=0, dtype=np.float64), len(matrix))
        workspace.loaded_indexes[_PICTURE_SAMPLE_NAME] = sample
    return sample


def _compute_baseline_margin(sample: _PictureSample, query_vector: np.ndarray) -> float:
    """Return the smoothed mean margin of `sample`. An abstract query is near every picture."""
    margin_sum = PRIOR_BASELINE_MARGIN * PRIOR_BASELINE_COUNT + float((sample.vector_sum * query_vector).sum())
    return min(MAX_BASELINE_MARGIN, margin_sum / (PRIOR_BASELINE_COUNT + sample.vector_count))
