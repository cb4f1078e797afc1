"""Train the shared encoder and the entity starter for one round: `python recipes/encoder.py DATA --round N`.

Round 1 starts from the pruned base. A later round starts from the shipped encoder and entity starter, on new samples.
Afterwards, put the logged digest into `REVISIONS`, and rebuild the other starters that read the encoder.
"""

import hashlib
import logging
import random
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import torch

import entity_augmentation
from content_models.encoder_difference import compute_difference
from content_models.model_directory import STARTERS_DIRECTORY, ModelDirectory, extract_weights, serialize_arrays
from content_models.model_names import SENTENCE_ENCODER, SHARED_ENCODER
from content_models.pretrained import DIFFERENCE_FILE, RANGES_FILE, download_model
from content_models.runtime.int8 import is_transformer_block_layer, measure_ranges
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.network import Transformer
from content_models.text.encoder.tokenization import WindowTokenizer
from content_models.text.entities.training import TaggerObjective
from corpora import create_parser
from encoder_corpus import Corpus, build_corpora
from encoder_pruning import TokenBatch, prune_encoder
from encoder_training import MultiTaskModel, train_encoder
from entities import ResumedObjective
from entity_corpus import load_datasets, sample_sentences

log = logging.getLogger("content_models")

LAYER_INDICES = (0, 3, 5, 7, 10, 11)
"""The base encoder's layers that remain. They include the three whose states the heads read."""
ENTITY_PASS_COUNTS = {
    "cluener": 0.5,
    "peoples_daily_ner": 1.1,
    "msra_ner": 0.8,
    "youku_ner": 0.4,
    "ecommerce_ner": 0.1,
    "multiconer2_en": 0.2,
    "crossner": 1,
    "english news": 1,
    "headlines": 0.2,
    "templates": 0.3,
    "model-labelled": 1.3,
    "informal": 1.2,
}
CALIBRATION_TEXTS_PER_CORPUS = 90
CALIBRATION_BATCH_SIZE = 16


def build_tagger_objective(data_directory: Path, work_directory: Path, round_number: int) -> TaggerObjective:
    """Return the entity task, whose head has the form of the entity starter, and after round 1 also its weights."""
    sentences, _ = sample_sentences(load_datasets(data_directory, work_directory), ENTITY_PASS_COUNTS)
    encoder_config = EncoderConfig(SENTENCE_ENCODER, is_trainable=True)
    if round_number > 1:
        return ResumedObjective(sentences, [], encoder_config, ModelDirectory(STARTERS_DIRECTORY / "entities"))
    return TaggerObjective(sentences, [], encoder_config, {"task": "entities", "method": "head", "context": "dilated"})


def build_calibration_batches(corpora: Sequence[Corpus]) -> list[TokenBatch]:
    """Return a sample of every corpus, in batches of similar length."""
    rng = random.Random(0)
    tokenizer = WindowTokenizer(EncoderConfig(SENTENCE_ENCODER))
    examples = [example for corpus in corpora for example in rng.sample(corpus.examples, CALIBRATION_TEXTS_PER_CORPUS)]
    passages = tokenizer.tokenize_texts([example.text for example in examples])
    windows = sorted((passage.ids[: EncoderConfig.window_token_count] for passage in passages), key=len)
    padded_batches = map(tokenizer.pad_windows, batched(windows, CALIBRATION_BATCH_SIZE, strict=False))
    return [(torch.from_numpy(token_ids), torch.from_numpy(mask)) for token_ids, mask in padded_batches]


@torch.no_grad()
def save_encoder(model: MultiTaskModel, batches: Sequence[TokenBatch], output_directory: Path) -> None:
    """Write the difference of `model`'s encoder from the base, and its int8 ranges on `batches`."""
    network = Transformer(SENTENCE_ENCODER).eval()
    network.encoder = model.merge_word_updates().cpu()
    difference = compute_difference(download_model(SENTENCE_ENCODER), extract_weights(network.encoder), LAYER_INDICES)
    content = serialize_arrays(difference)
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / DIFFERENCE_FILE).write_bytes(content)
    log.info("The digest of the difference is %s", hashlib.sha256(content).hexdigest())
    ranges = measure_ranges(network, lambda: [network(*batch) for batch in batches[::2]])
    block_ranges = {name: magnitudes for name, magnitudes in ranges.items() if is_transformer_block_layer(name)}
    (output_directory / RANGES_FILE).write_bytes(serialize_arrays(block_ranges))


def main() -> None:
    parser = create_parser("encoder", __doc__)
    parser.add_argument("--round", dest="round_number", type=int, default=1)
    options = parser.parse_args()
    entity_augmentation.rng.seed(options.round_number)
    corpora = build_corpora(options.data_directory, random.Random(options.round_number))
    entity_objective = build_tagger_objective(options.data_directory, options.work_directory, options.round_number)
    batches = build_calibration_batches(corpora)
    if options.round_number > 1:
        student = Transformer(SHARED_ENCODER).encoder
    else:
        student = prune_encoder(Transformer(SENTENCE_ENCODER).eval().encoder, LAYER_INDICES, batches)
    model = train_encoder(student, corpora, entity_objective)
    save_encoder(model, batches, options.output_directory)
    entity_config = entity_objective.config | {"encoder": SHARED_ENCODER}
    ModelDirectory.write(options.output_directory.with_name("entities"), entity_config, extract_weights(model.entities))


if __name__ == "__main__":
    main()
