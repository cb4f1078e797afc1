"""Run the larger models that the shared encoder learns from. Their outputs are cached, since they are slow."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from content_models.model_names import SENTENCE_ENCODER
from content_models.runtime.cache import get_or_create_array, get_or_create_directory
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.tokenization import WindowTokenizer
from corpora import Row, load_rows

SENTENCE_TEACHER = "sentence-transformers/paraphrase-multilingual-mpnet-base-v2"
ENGLISH_ENTITY_TEACHER = "dslim/bert-base-NER"
SENTENCES_PER_STORY = 7
SENTENCE_LENGTHS = range(21, 260)


def embed_with_teacher(texts: Sequence[str]) -> np.ndarray:
    """Return the embeddings of `texts` from SENTENCE_TEACHER [texts, 768], less their mean."""
    from content_models.text.encoder.model import load_text_encoder

    vectors = get_or_create_array(
        f"teacher {SENTENCE_TEACHER} {texts}", lambda: load_text_encoder(SENTENCE_TEACHER).embed_texts(texts)
    )
    return vectors - vectors.mean(axis=0)


def split_story(row: Row) -> list[str]:
    """Return the title and the sentences of an English news story."""
    sentences = re.split(r"\n|(?<=[a-z][.!?]) (?=[A-Z])", f"{row['title']}\n{row['body']}")
    return [sentence for sentence in sentences if len(sentence) in SENTENCE_LENGTHS]


def _convert_entity(entity: Row) -> Row:
    # A MISC span of several words is often the title of a work.
    is_title = entity["entity_group"] == "MISC" and " " in entity["word"]
    return {"start": entity["start"], "end": entity["end"], "type": "TITLE" if is_title else entity["entity_group"]}


def label_english_news(data_directory: Path) -> list[Row]:
    """Return English news sentences with the pseudo-labels of ENGLISH_ENTITY_TEACHER."""
    stories = load_rows(data_directory, "kpcrowd")
    sentences = {sentence for story in stories for sentence in split_story(story)[:SENTENCES_PER_STORY]}
    texts = sorted(sentences, key=lambda text: (len(text), text))

    def write_rows(directory: Path) -> None:
        from transformers import pipeline

        teacher = pipeline("ner", ENGLISH_ENTITY_TEACHER, aggregation_strategy="first")
        rows = [
            {"text": text, "entities": [_convert_entity(entity) for entity in entities]}
            for text, entities in zip(texts, teacher(texts, batch_size=16), strict=True)
        ]
        (directory / "rows.json").write_text(json.dumps(rows), encoding="utf-8")

    directory = get_or_create_directory(f"teacher {ENGLISH_ENTITY_TEACHER} {texts}", write_rows)
    return json.loads((directory / "rows.json").read_text(encoding="utf-8"))


def encode_with_base(texts: Sequence[str]) -> list[np.ndarray]:
    """Return the token states of each of `texts` from the unpruned base encoder [tokens, state_width]."""
    from content_models.text.encoder.model import load_text_encoder

    def compute_states() -> np.ndarray:
        return np.concatenate(
            [passage.states[:] for passage in load_text_encoder(SENTENCE_ENCODER).encode_texts(texts)]
        )

    passages = WindowTokenizer(EncoderConfig(SENTENCE_ENCODER)).tokenize_texts(texts)
    states = get_or_create_array(f"teacher {SENTENCE_ENCODER} {texts}", compute_states)
    return np.split(states, np.cumsum([len(passage.ids) for passage in passages])[:-1])
