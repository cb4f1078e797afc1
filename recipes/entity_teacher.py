"""Label informal Chinese text with a fine-tuned `bert-base-chinese`. No labelled set that may be used has such text."""

import json
import random
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

from content_models.model_directory import CONFIG_FILE, ModelDirectory
from content_models.model_names import BERT_BY_LANGUAGE
from content_models.text.encoder.model import load_text_encoder
from content_models.text.entities.model import EntityTagger, Span
from content_models.text.entities.training import UNKNOWN_TYPE, AnnotatedSentence, train_entity_model
from content_models.text.passage import split_words
from content_models.training.options import TrainingOptions
from corpora import load_rows
from understanding.text.normalise import normalise_text

TRAINING_SENTENCE_COUNTS = {"msra_ner": 1100, "cluener": 1100, "youku_ner": 600, "model-labelled": 3400}
MAX_TEXT_LENGTH = 80
TEXT_COUNTS = {"ewect_weibo": 4200, "kuairec_captions": 800, "toutiao": 2500}
NAME_POS_TAGS = ("nr", "nrt", "nrfg", "ns", "nt", "nz")
NAMELESS_TEXT_RATE = 0.2
"""A text in which the word segmenter sees no name is sampled at this rate."""
MIN_SCORE = 0.5
"""A span with a lower score is neither an entity nor a negative example."""
BATCH_SIZE = 500


def train_teacher(datasets: dict[str, list[AnnotatedSentence]], output_directory: Path) -> ModelDirectory:
    """Fine-tune the teacher on samples of `datasets`, unless `output_directory` has it."""
    if (output_directory / CONFIG_FILE).exists():
        return ModelDirectory(output_directory)
    rng = random.Random(0)
    sentences = []
    for name, count in TRAINING_SENTENCE_COUNTS.items():
        candidates = [sentence for sentence in datasets[name] if _is_short_chinese(sentence.text)]
        sentences += rng.sample(candidates, min(count, len(candidates)))
    options = TrainingOptions("bert-crf", BERT_BY_LANGUAGE["zh"], epochs=1)
    return train_entity_model(sentences, [], options, output_directory)


def _is_short_chinese(text: str) -> bool:
    return not text.isascii() and len(text) <= MAX_TEXT_LENGTH


def sample_informal_texts(data_directory: Path) -> Iterator[str]:
    """Yield normalised posts, captions and headlines, most of which have a name."""
    rng = random.Random(0)
    for dataset, count in TEXT_COUNTS.items():
        texts = [normalise_text(row.get("text") or row["title"]).text for row in load_rows(data_directory, dataset)]
        candidates = [
            text
            for text in texts
            if _is_short_chinese(text)
            and (any(word.pos_tag in NAME_POS_TAGS for word in split_words(text)) or rng.random() < NAMELESS_TEXT_RATE)
        ]
        yield from rng.sample(candidates, min(count, len(candidates)))


def _find_entities(teacher: ModelDirectory, texts: Sequence[str]) -> Iterator[list[Span]]:
    tagger = EntityTagger(teacher)
    encoder = load_text_encoder(teacher.encoder)
    for batch in batched(texts, BATCH_SIZE, strict=False):
        yield from tagger.find_entities(encoder.encode_texts(batch))


def label_informal_texts(
    data_directory: Path, datasets: dict[str, list[AnnotatedSentence]], work_directory: Path
) -> list[AnnotatedSentence]:
    """Return informal texts with the teacher's labels. The teacher and its labels are kept in `work_directory`."""
    labels_path = work_directory / "entity-teacher-labels.json"
    if not labels_path.exists():
        teacher = train_teacher(datasets, work_directory / "entity-teacher")
        texts = list(sample_informal_texts(data_directory))
        labels_path.write_text(json.dumps(list(zip(texts, _find_entities(teacher, texts), strict=True))))
    sentences = []
    for text, span_fields in json.loads(labels_path.read_text()):
        spans = [Span(*fields) for fields in span_fields]
        spans = [span if span.score >= MIN_SCORE else span._replace(type=UNKNOWN_TYPE) for span in spans]
        sentences.append(AnnotatedSentence(text, spans))
    return sentences
