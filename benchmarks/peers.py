"""The peer libraries, with their default options and this project's pretrained models.

Each is imported on first use, so that a selection of rows needs only its own peers.
"""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from content_models.model_names import SENTENCE_ENCODER, SIGLIP
from content_models.pretrained import download_model
from content_models.ranking.recall.collaborative import FACTOR_COUNT
from content_models.vision.image_text.siglip import TOKEN_COUNT
from harness import Row
from search import RESULT_COUNT, list_character_terms

WINDOW_LENGTH = 190
"""The number of Chinese characters that fill the sentence encoder's 128 tokens."""
FUSED_HIT_COUNT = 50
RANK_CONSTANT = 60
"""The constant of reciprocal rank fusion (Cormack et al., 2009)."""


@cache
def _load_sentence_encoder() -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(download_model(SENTENCE_ENCODER)))


@cache
def load_ocr_engine() -> Any:
    """Return the process's one instance of RapidOCR."""
    from rapidocr import RapidOCR

    return RapidOCR(params={"Global.log_level": "error"})


def join_text(row: Row) -> str:
    """Return the row's title followed by its body."""
    return row["title"] + row.get("body", "")


def embed_texts(texts: Sequence[str]) -> list[np.ndarray]:
    """Return the mean vector over each text's windows. sentence-transformers would otherwise truncate a long text."""
    windows_by_text = [
        [text[start : start + WINDOW_LENGTH] for start in range(0, len(text), WINDOW_LENGTH)] for text in texts
    ]
    vectors = iter(_load_sentence_encoder().encode([window for windows in windows_by_text for window in windows]))
    return [np.mean([next(vectors) for _ in windows], axis=0) for windows in windows_by_text]


def tag_parts_of_speech(text: str) -> list:
    """Return jieba's words with their parts of speech."""
    import jieba.posseg

    return jieba.posseg.lcut(text)


def extract_tfidf_keywords(text: str) -> list[str]:
    """Return jieba's TF-IDF keywords."""
    import jieba.analyse

    return jieba.analyse.extract_tags(text)


def detect_scenes(video_path: Path) -> list:
    """Return the scenes that PySceneDetect finds in a video."""
    import scenedetect

    return scenedetect.detect(str(video_path), scenedetect.AdaptiveDetector())


def run_ocr_per_second(video_path: Path) -> None:
    """Decode a video with OpenCV, and run RapidOCR on one frame of each second."""
    import cv2

    capture = cv2.VideoCapture(str(video_path))
    frame_rate = max(1, round(capture.get(cv2.CAP_PROP_FPS)))
    frame_index = 0
    while capture.grab():
        if frame_index % frame_rate == 0:
            _, frame = capture.retrieve()
            load_ocr_engine()(frame)
        frame_index += 1


def build_bm25_index(rows: Sequence[Row]) -> Any:
    """Return a bm25s index of the characters and character pairs of `rows`."""
    import bm25s

    index = bm25s.BM25()
    index.index([list_character_terms(join_text(row)) for row in rows], show_progress=False)
    return index


def _load_picture_query_encoder() -> Callable[[str], np.ndarray]:
    import torch
    from transformers import AutoTokenizer, SiglipTextModel

    tokenizer = AutoTokenizer.from_pretrained(download_model(SIGLIP))
    tower = SiglipTextModel.from_pretrained(download_model(SIGLIP))

    @torch.inference_mode()
    def embed_query(text: str) -> np.ndarray:
        inputs = tokenizer(text, padding="max_length", max_length=TOKEN_COUNT, truncation=True, return_tensors="pt")
        return tower(input_ids=inputs.input_ids).pooler_output[0].numpy()

    return embed_query


def create_hybrid_search(
    rows: Sequence[Row], text_vectors: np.ndarray, picture_vectors: np.ndarray
) -> Callable[[str], list[Row]]:
    """Return a search that fuses the ranks of bm25s, sentence-transformers and, if there are pictures, SigLIP.

    All of it is in memory, with no filters, takedowns, duplicate groups or snippets. The vectors are those that our
    store holds for `rows`, since their values do not affect the time.
    """
    index = build_bm25_index(rows)
    spaces = [(text_vectors, _load_sentence_encoder().encode)]
    if len(picture_vectors):
        spaces.append((picture_vectors, _load_picture_query_encoder()))

    def search_rows(text: str) -> list[Row]:
        hits, _ = index.retrieve([list_character_terms(text)], k=FUSED_HIT_COUNT, show_progress=False)
        rankings = [hits[0], *(np.argsort(matrix @ -embed(text))[:FUSED_HIT_COUNT] for matrix, embed in spaces)]
        scores = np.zeros(len(rows))
        for ranking in rankings:
            scores[ranking] += 1 / (RANK_CONSTANT + np.arange(len(ranking)))
        return [rows[row_index] for row_index in np.argsort(-scores)[:RESULT_COUNT]]

    return search_rows


def create_implicit_recommender(events: pl.DataFrame) -> Callable[[str], object]:
    """Return a function from a user id to implicit's recommendations, which come from the clicks in `events` alone."""
    from implicit.als import AlternatingLeastSquares

    clicks = events.filter(pl.col("click").cast(bool))
    user_ids, user_indices = np.unique(clicks["user_id"].to_numpy(), return_inverse=True)
    _, item_indices = np.unique(clicks["item_id"].to_numpy(), return_inverse=True)
    matrix = sparse.csr_matrix((np.ones(len(clicks)), (user_indices, item_indices)))
    model = AlternatingLeastSquares(FACTOR_COUNT)
    model.fit(matrix, show_progress=False)
    indices_by_user = {user_id: user_index for user_index, user_id in enumerate(user_ids)}
    return lambda user_id: model.recommend(indices_by_user[user_id], matrix[indices_by_user[user_id]], RESULT_COUNT)
