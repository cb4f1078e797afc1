"""Encode each text of the quality recipe once, and keep its segments on disk."""

import pickle
from collections.abc import Iterable
from itertools import batched
from pathlib import Path
from uuid import uuid4

from content_models.model_names import SHARED_ENCODER
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.model import STATELESS_BATCH_SIZE, load_text_encoder
from content_models.text.quality.segments import Segment, split_segments
from understanding.text.normalise import normalise_text


def load_segments(texts: Iterable[str], work_directory: Path) -> dict[str, list[Segment]]:
    """Return the segments of each of `texts`. Only texts that are not yet in `work_directory` are encoded."""
    cache_directory = work_directory / f"quality-segments-{EncoderConfig(SHARED_ENCODER).fingerprint}"
    cache_directory.mkdir(parents=True, exist_ok=True)
    segments_by_text = {}
    for path in cache_directory.iterdir():
        segments_by_text |= pickle.loads(path.read_bytes())
    new_texts = sorted(set(texts) - segments_by_text.keys(), key=len)
    for batch in batched(new_texts, STATELESS_BATCH_SIZE, strict=False):
        passages = load_text_encoder(SHARED_ENCODER).encode_texts([normalise_text(text).text for text in batch])
        new_segments = {
            text: split_segments(passage) if len(passage.ids) else []
            for text, passage in zip(batch, passages, strict=True)
        }
        (cache_directory / uuid4().hex).write_bytes(pickle.dumps(new_segments))
        segments_by_text |= new_segments
    return segments_by_text
