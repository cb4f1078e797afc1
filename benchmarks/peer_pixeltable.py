"""Pixeltable as a peer, with the models of `peers` as computed columns.

Pixeltable requires its user-defined functions to be in an importable module.
"""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import pixeltable as pxt
import psutil
from pixeltable.func import Batch
from pixeltable.functions.video import frame_iterator, scene_detect_adaptive

from content_models.model_names import SIGLIP
from harness import Row
from peers import embed_texts, extract_tfidf_keywords, join_text, load_ocr_engine
from search import RESULT_COUNT
from timers import WallTimer
from understanding import Store

IMAGE_SIZE = (224, 224)
TEXT_VECTOR_TYPE = pxt.Array[(384,), pxt.Float]


@cache
def _load_image_encoder() -> Any:
    from transformers import SiglipVisionModel

    return SiglipVisionModel.from_pretrained(SIGLIP)


@pxt.udf(batch_size=32)
def embed_text_batch(texts: Batch[str]) -> Batch[TEXT_VECTOR_TYPE]:
    """Return the sentence vector of each text."""
    return embed_texts(texts)


@pxt.udf
def extract_keywords(text: str) -> list[str]:
    """Return jieba's TF-IDF keywords."""
    return extract_tfidf_keywords(text)


@pxt.udf
def read_screen_text(frame: PIL.Image.Image) -> list[str]:
    """Return the lines that RapidOCR reads in a frame."""
    return list(load_ocr_engine()(frame).txts or ())


@pxt.udf(batch_size=8)
def embed_frames(frames: Batch[PIL.Image.Image]) -> Batch[pxt.Array[(768,), pxt.Float]]:
    """Return the SigLIP vector of each frame."""
    import torch

    images = np.stack([frame.resize(IMAGE_SIZE) for frame in frames])
    pixels = torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1
    with torch.no_grad():
        return list(_load_image_encoder()(pixels).pooler_output.numpy())


def to_pixeltable_rows(rows: Sequence[Row]) -> list[Row]:
    """Return the id, and the video path or the text, of each row."""
    return [
        {"id": row["id"], "video": str(row["video"])} if "video" in row else {"id": row["id"], "text": join_text(row)}
        for row in rows
    ]


def start_pixeltable(timer: WallTimer) -> None:
    """Start Pixeltable's PostgreSQL server, which is a daemon, and register it with `timer`."""
    with redirect_stdout(sys.stderr):
        pxt.list_tables()  # The server starts on first use.
    pid_path = Path(os.environ["PIXELTABLE_HOME"], "pgdata", "postmaster.pid")
    timer.server_processes.add(psutil.Process(int(pid_path.read_text().split()[0])))


def create_computed_table(rows: Sequence[Row]) -> pxt.Table:
    """Return a new table of `rows`. It computes no category, entities, covers, GIF or duplicates."""
    pxt.drop_dir("peer", force=True, if_not_exists="ignore")
    pxt.create_dir("peer")
    if "video" in rows[0]:
        table = pxt.create_table("peer.items", {"id": pxt.String, "video": pxt.Video}, primary_key="id")
        table.add_computed_column(shots=scene_detect_adaptive(table.video))
        ocr_frames = pxt.create_view("peer.seconds", table, iterator=frame_iterator(table.video, fps=1))
        ocr_frames.add_computed_column(text=read_screen_text(ocr_frames.frame))
        key_frames = pxt.create_view("peer.segments", table, iterator=frame_iterator(table.video, num_frames=8))
        key_frames.add_computed_column(vector=embed_frames(key_frames.frame))
    else:
        table = pxt.create_table("peer.items", {"id": pxt.String, "text": pxt.String}, primary_key="id")
        table.add_computed_column(tags=extract_keywords(table.text))
        table.add_embedding_index("text", string_embed=embed_text_batch)
    table.insert(to_pixeltable_rows(rows))
    return table


class ProfileTable:
    """A table with the profiles and text vectors of `store`, so that both systems return the same data."""

    def __init__(self, store: Store, output_directory: Path) -> None:
        """Open the table of a store of this size, or create it. Exports go to `output_directory`."""
        embeddings = store.embeddings()
        columns = {
            "id": pxt.String,
            "category": pxt.String | None,
            "profile": pxt.Json,
            "vector": TEXT_VECTOR_TYPE,
        }
        self._output_directory = output_directory
        self._table = pxt.create_table(f"profiles{len(embeddings.ids)}", columns, primary_key="id", if_exists="ignore")
        if self._table.count():
            return
        self._table.add_embedding_index("vector", string_embed=embed_text_batch)
        self._table.insert(
            {
                "id": profile.id,
                "category": profile.category and profile.category.path[0],
                # Pixeltable cannot export an empty JSON object.
                "profile": json.loads(profile.model_dump_json().replace(":{}", ":null")),
                "vector": vector,
            }
            for profile, vector in zip(store.get_many(embeddings.ids), embeddings.vectors, strict=True)
        )

    def get_profile(self, item_id: str) -> object:
        return self._select_profiles().where(self._table.id == item_id).collect()

    def query_category(self, class_name: str) -> object:
        query = self._select_profiles().where(self._table.category == class_name)
        return query.order_by(self._table.id).limit(100).collect()

    def search_text(self, text: str) -> object:
        return self._find_nearest(string=text)

    def find_similar(self, item_id: str) -> object:
        [row] = self._table.where(self._table.id == item_id).select(self._table.vector).collect()
        return self._find_nearest(vector=row["vector"])

    def export_json_lines(self, name: str) -> None:
        pxt.io.export_json(self._select_profiles(), self._output_directory / f"peer{name}.jsonl")

    def export_csv(self, name: str) -> None:
        pxt.io.export_csv(self._select_profiles(), self._output_directory / f"peer{name}.csv")

    def export_parquet(self, name: str) -> None:
        pxt.io.export_parquet(self._select_profiles(self._table.vector), self._output_directory / f"peer{name}")

    def _select_profiles(self, *other_columns: Any) -> Any:
        return self._table.select(self._table.id, self._table.profile, *other_columns)

    def _find_nearest(self, **target: object) -> object:
        query = self._table.order_by(self._table.vector.similarity(**target), asc=False)
        return query.select(self._table.id).limit(RESULT_COUNT).collect()
