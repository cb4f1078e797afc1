"""Tokenizes texts of any length, and splits the tokens into windows that fit the encoder."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from content_models.pretrained import get_tokenizer_path
from content_models.text.encoder.config import EncoderConfig
from content_models.text.encoder.subword_tokenizer import load_subword_tokenizer
from content_models.text.passage import Passage

_SENTENCE_DELIMITERS = "。!?\n"
_DELIMITERS_BY_PRIORITY = (_SENTENCE_DELIMITERS, ".;", ",、: ")


class Window(NamedTuple):
    """Token indices. The encoder reads `context_start:context_end`, and the states of `start:end` are kept."""

    context_start: int
    start: int
    end: int
    context_end: int

    def get_token_ids(self, passage: Passage) -> np.ndarray:
        """Return the ids in `passage` that the encoder reads for this window."""
        return passage.ids[self.context_start : self.context_end]


def split_windows(text: str, token_ends: Sequence[int]) -> list[Window]:
    """Split the tokens of `text`, whose end offsets are `token_ends`, into windows.

    A window ends at the end of a sentence if possible. Otherwise both windows extend over the split, for context.
    """
    windows = []
    context_start = 0
    start = 0
    while len(token_ends) - context_start > EncoderConfig.window_token_count:
        end, is_sentence_end = _find_window_end(text, token_ends, context_start)
        overlap = 0 if is_sentence_end else EncoderConfig.context_token_count
        windows.append(Window(context_start, start, end, end + overlap))
        context_start = end - overlap
        start = end
    return [*windows, Window(context_start, start, len(token_ends), len(token_ends))]


def _find_window_end(text: str, token_ends: Sequence[int], context_start: int) -> tuple[int, bool]:
    """Return the last token index that follows a delimiter of the best priority, and whether it ends a sentence."""
    max_end = context_start + EncoderConfig.window_token_count - EncoderConfig.context_token_count
    min_end = context_start + EncoderConfig.window_token_count // 3
    for delimiters in _DELIMITERS_BY_PRIORITY:
        for end in range(max_end, min_end, -1):
            offset = token_ends[end - 1]
            if text[offset - 1] in delimiters or text[offset : offset + 1] == "\n":
                return end, delimiters == _SENTENCE_DELIMITERS
    return max_end, False


def split_passage_windows(passage: Passage) -> list[Window]:
    """Split the tokens of `passage` into windows."""
    return split_windows(passage.text, passage.offsets[:, 1].tolist())


def compute_window_weights(windows: Sequence[Window]) -> list[float]:
    """Return each window's pooling weight: its length, discounted by its position, since a text's start says most."""
    return [(window.end - window.start + 1) / position**0.5 for position, window in enumerate(windows, start=1)]


class WindowTokenizer:
    """Tokenizes texts for one encoder, and pads their windows into batches."""

    def __init__(self, config: EncoderConfig) -> None:
        self._tokenizer = load_subword_tokenizer(get_tokenizer_path(config.model_name))
        self.prompt = config.resolve_prompt()
        [(prompt_ids, _)] = self._tokenizer.tokenize_texts([self.prompt])
        self.prefix_ids: list[int] = self._tokenizer.special_ids[:-1] + prompt_ids.tolist()
        """The tokens before every window: the start token and the prompt."""
        self.separator_id = self._tokenizer.special_ids[-1]
        """The token after every window."""

    def tokenize_texts(self, texts: Sequence[str]) -> list[Passage]:
        """Return a passage for each of `texts`, with no states and no vector."""
        tokenized_texts = self._tokenizer.tokenize_texts(texts)
        return [Passage(text, ids, offsets) for text, (ids, offsets) in zip(texts, tokenized_texts, strict=True)]

    def pad_windows(self, windows: Sequence[np.ndarray], multiple_of: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids of `windows` between the prefix and the separator, and the mask, each [windows, tokens]."""
        padded_length = max(self.compute_padded_length(window, multiple_of) for window in windows)
        token_ids = np.zeros((len(windows), padded_length), np.int64)
        mask = np.zeros_like(token_ids)
        for row_index, window in enumerate(windows):
            length = self.compute_padded_length(window)
            token_ids[row_index, :length] = [*self.prefix_ids, *window, self.separator_id]
            mask[row_index, :length] = 1
        return token_ids, mask

    def compute_padded_length(self, window: np.ndarray, multiple_of: int = 1) -> int:
        """Return the length of `window` with the prefix and the separator, rounded up to `multiple_of`."""
        return math.ceil((len(self.prefix_ids) + len(window) + 1) / multiple_of) * multiple_of
