"""Serves text encoders. A text's result does not depend on the other texts in its batch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import batched
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from content_models.file_backed_array import FileBackedArray
from content_models.runtime import ExportSpec, load_network
from content_models.runtime.batches import batch_by_width
from content_models.runtime.cache import cache_loader, get_or_create_array
from content_models.runtime.machine import get_device
from content_models.runtime.worker_threads import map_batches
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.tokenization import (
    Window,
    WindowTokenizer,
    compute_window_weights,
    split_passage_windows,
)
from content_models.text.passage import Passage
from content_models.vectors import l2_normalize

if TYPE_CHECKING:
    from content_models.text.encoder.network import SumPooledTransformer

BATCH_TOKENS_BY_DEVICE = {"cpu": 1024, "cuda": 32_768}
PADDING_MULTIPLE = 4
"""A smaller multiple saves less on padding than it costs to generate kernels for more shapes."""
STATELESS_BATCH_SIZE = 512
"""The texts whose states `encode_without_states` holds in memory at once."""
MAX_IN_MEMORY_TOKENS = 32_768
"""The states of a longer text go to a temporary file. A token of the default encoder takes 2.3 kB."""
WINDOWS_PER_WRITE = 64


class EncodedWindow(NamedTuple):
    """A transformer's output for one window."""

    states: np.ndarray
    """[tokens, state_width], without the prefix and the separator."""
    vector: np.ndarray
    """The L2-normalised mean of the last layer [width]."""
    prefix_states: np.ndarray
    """The states of the start token and the prompt [prefix tokens, state_width]."""


def _join_states(windows: Sequence[Window], outputs: Sequence[EncodedWindow]) -> np.ndarray:
    """Return the states of consecutive `windows`, without those of their context."""
    states = [
        output.states[window.start - window.context_start : window.end - window.context_start]
        for window, output in zip(windows, outputs, strict=True)
    ]
    return np.concatenate(states)


def _pool_vectors(windows: Sequence[Window], window_vectors: Sequence[np.ndarray]) -> np.ndarray:
    return l2_normalize(np.dot(compute_window_weights(windows), window_vectors)).astype(np.float32)


class Encoder(ABC):
    """Converts texts to passages with token states and an embedding."""

    def __init__(self, name: str, prompt: str = "") -> None:
        self.config = EncoderConfig(name, prompt=prompt)
        self.tokenizer = WindowTokenizer(self.config)

    @abstractmethod
    def encode_texts(self, texts: Sequence[str]) -> list[Passage]:
        """Return a passage for each of `texts`, with `states` and `vector`."""

    def encode_without_states(self, texts: Sequence[str]) -> list[Passage]:
        """Return a passage for each of `texts` without `states`, which are nearly all of its memory."""
        return [
            replace(passage, states=np.empty(0))
            for batch in batched(texts, STATELESS_BATCH_SIZE, strict=False)
            for passage in self.encode_texts(batch)
        ]

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return the L2-normalised embeddings of `texts` [texts, width]."""
        return np.stack([passage.vector for passage in self.encode_without_states(texts)])


class TextEncoder(Encoder):
    """A transformer that reads a long text window by window, each after `prompt`.

    If the model has no int8 ranges of its own, they are measured on `calibration_texts`. With neither, it runs in
    floating point.
    """

    def __init__(self, name: str, prompt: str = "", calibration_texts: Sequence[str] = ()) -> None:
        super().__init__(name, prompt)

        @cache
        def load_module() -> SumPooledTransformer:
            from content_models.text.encoder.network import SumPooledTransformer

            return SumPooledTransformer(name)

        def build_export() -> ExportSpec:
            mask = np.ones((2, 8), np.int64)
            ranges = self.config.load_int8_ranges()
            if calibration_texts and not ranges:
                windows = [passage.ids for passage in self.tokenizer.tokenize_texts(calibration_texts)]
                ranges = load_module().measure_block_ranges(self.tokenizer.pad_windows([window]) for window in windows)
            return ExportSpec(load_module(), (self._embedding_table[mask], mask), ranges)

        self._embedding_table = get_or_create_array(
            f"embeddings {self.config.cache_key}", lambda: load_module().build_embedding_table()
        )
        calibration_key = f" {prompt} {calibration_texts}" if calibration_texts else ""
        self._network = load_network(f"transformer layers {self.config.cache_key}{calibration_key}", build_export)

    def encode_texts(self, texts: Sequence[str]) -> list[Passage]:
        passages = self.tokenizer.tokenize_texts(texts)
        short_passages = [passage for passage in passages if len(passage.ids) <= MAX_IN_MEMORY_TOKENS]
        encoded_passages = self._encode_in_memory(short_passages)
        return [
            next(encoded_passages) if len(passage.ids) <= MAX_IN_MEMORY_TOKENS else self._encode_to_file(passage)
            for passage in passages
        ]

    def _encode_in_memory(self, passages: Sequence[Passage]) -> Iterator[Passage]:
        windowed_passages = [(passage, split_passage_windows(passage)) for passage in passages]
        window_ids = [window.get_token_ids(passage) for passage, windows in windowed_passages for window in windows]
        remaining_outputs = iter(self.encode_windows(window_ids))
        for passage, windows in windowed_passages:
            outputs = [next(remaining_outputs) for _ in windows]
            vector = _pool_vectors(windows, [output.vector for output in outputs])
            yield replace(passage, states=_join_states(windows, outputs), vector=vector)

    def _encode_to_file(self, passage: Passage) -> Passage:
        windows = split_passage_windows(passage)
        states = FileBackedArray(np.float16)
        window_vectors = []
        for batch in batched(windows, WINDOWS_PER_WRITE, strict=False):
            outputs = self.encode_windows([window.get_token_ids(passage) for window in batch])
            states.append_rows(_join_states(batch, outputs))
            window_vectors += [output.vector for output in outputs]
        return replace(passage, states=states, vector=_pool_vectors(windows, window_vectors))

    def encode_windows(self, windows: Sequence[np.ndarray]) -> list[EncodedWindow]:
        """Encode `windows`, each an array of token ids."""
        prefix_length = len(self.tokenizer.prefix_ids)

        def encode_batch(indices: Sequence[int]) -> dict[int, EncodedWindow]:
            token_ids, mask = self.tokenizer.pad_windows([windows[index] for index in indices], PADDING_MULTIPLE)
            batch_states, sums = self._network(self._embedding_table[token_ids], mask)
            rows = zip(indices, batch_states.astype(np.float16, copy=False), l2_normalize(sums), strict=True)
            return {
                index: EncodedWindow(states[prefix_length:][: len(windows[index])], vector, states[:prefix_length])
                for index, states, vector in rows
            }

        lengths = (self.tokenizer.compute_padded_length(window, PADDING_MULTIPLE) for window in windows)
        outputs_by_index: dict[int, EncodedWindow] = {}
        for outputs in map_batches(encode_batch, batch_by_width(lengths, BATCH_TOKENS_BY_DEVICE[get_device()])):
            outputs_by_index |= outputs
        return [outputs_by_index[index] for index in range(len(windows))]


class WordVectors(Encoder):
    """A transformer's input embeddings, used as static word vectors. Encoding is a table look-up."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.table = get_or_create_array(self.config.cache_key, self._build_table)
        """The vector of each token [vocabulary, width]."""

    def _build_table(self) -> np.ndarray:
        """Centre the input embeddings, and scale each to a mean square of 1."""
        from content_models.text.encoder.network import Transformer

        embeddings = Transformer(self.config.model_name).encoder.get_input_embeddings().weight.detach().numpy()
        return (l2_normalize(embeddings - embeddings.mean(axis=0)) * embeddings.shape[1] ** 0.5).astype(np.float16)

    def encode_texts(self, texts: Sequence[str]) -> list[Passage]:
        passages = []
        for passage in self.tokenizer.tokenize_texts(texts):
            states = self.table[passage.ids]
            passages.append(replace(passage, states=states, vector=l2_normalize(states.sum(axis=0, dtype=np.float32))))
        return passages


def load_text_encoder(name: str) -> Encoder:
    """Return the process's one instance of the encoder whose `EncoderConfig.name` is `name`.

    A directory whose weights have been replaced is loaded again.
    """
    return _load_encoder_version(name, EncoderConfig(name).cache_key)


@cache_loader
def _load_encoder_version(name: str, _cache_key: str) -> Encoder:
    return WordVectors(name) if EncoderConfig(name).is_word_vectors else TextEncoder(name)


def prepare_passages(config: EncoderConfig, texts: Sequence[str], *, with_states: bool = True) -> list[Passage]:
    """Convert `texts` to passages for training.

    A frozen encoder encodes them now. For a trainable one they are only tokenized, as it encodes them in every step.
    """
    if config.is_trainable:
        return WindowTokenizer(config).tokenize_texts(texts)
    encoder = load_text_encoder(config.name)
    return encoder.encode_texts(texts) if with_states else encoder.encode_without_states(texts)
