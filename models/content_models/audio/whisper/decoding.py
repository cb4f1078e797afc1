"""Greedy decoding of Whisper's tokens, in which each phrase is between a start timestamp and an end timestamp."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax
from tokenizers import Tokenizer

from content_models.runtime import Network

CACHE_STEP = 64
"""The key-value cache grows by this many positions, because a new input shape costs the runtime more than padding."""
TIMESTAMP_STEP_S = 0.02
MAX_FIRST_START_S = 1
MAX_TOKEN_COUNT = 224
"""The limit of one window, as in the paper."""
MAX_COMPRESSION_RATIO = 2.4
"""A phrase that zlib compresses more than this is a decoding loop, as in the paper."""


class Phrase(NamedTuple):
    """A part of a transcript."""

    text: str
    start_s: float
    end_s: float
    log_probability: float
    """The mean over its tokens."""


class DecoderState:
    """The tokens of one window so far, as the key-value cache of `decoder`. `audio` is the encoder's output."""

    def __init__(self, decoder: Network, audio: Sequence[np.ndarray]) -> None:
        self._decoder = decoder
        self._audio = audio
        _, head_count, head_width, _ = audio[0].shape
        self._cache = np.zeros((len(audio), head_count, 0, head_width), np.float32)
        self.token_count = 0
        self.logits = np.zeros(0, np.float32)
        """The prediction of the next token."""

    def append_token(self, token: int) -> None:
        """Run the decoder on `token`, and update `logits`."""
        position = self.token_count
        if position == self._cache.shape[2]:
            self._cache = np.pad(self._cache, ((0, 0), (0, 0), (0, CACHE_STEP), (0, 0)))
        logits, cache_entry = self._decoder(np.array([[token]]), np.array([[position]]), self._cache, *self._audio)
        self._cache[:, :, position] = cache_entry[:, :, 0]
        self.logits = logits[0, 0]
        self.token_count += 1


class PhraseGenerator:
    """Generate phrases with the special tokens of the generation `config`. Text tokens precede all of those."""

    def __init__(self, tokenizer: Tokenizer, config: Mapping[str, Any]) -> None:
        self._tokenizer = tokenizer
        self._end_token = config["eos_token_id"]
        self._first_timestamp = config["no_timestamps_token_id"] + 1
        self._suppressed_tokens = [*config["suppress_tokens"], *range(self._end_token + 1, self._first_timestamp)]

    def generate_phrases(self, state: DecoderState, duration_s: float) -> Iterator[Phrase]:
        """Yield the phrases that follow the prompt in `state` and start within `duration_s`. A loop ends them."""
        start_logits = state.logits[self._first_timestamp :][: round(MAX_FIRST_START_S / TIMESTAMP_STEP_S) + 1]
        start_token = self._first_timestamp + int(start_logits.argmax())
        while start_token != self._end_token and self._to_seconds(start_token) < duration_s:
            state.append_token(start_token)
            phrase, end_token = self._generate_phrase(state, start_token, duration_s)
            if phrase:
                yield phrase
            if end_token == self._end_token:
                return
            state.append_token(end_token)
            start_token = self._select_start_token(state.logits, end_token)

    def _to_seconds(self, timestamp_token: int) -> float:
        return (timestamp_token - self._first_timestamp) * TIMESTAMP_STEP_S

    def _select_start_token(self, logits: np.ndarray, min_token: int) -> int:
        """Return the best timestamp from `min_token`, or the end token if that is more probable than all of them."""
        if logits[self._end_token] > np.logaddexp.reduce(logits[min_token:]):
            return self._end_token
        return min_token + int(logits[min_token:].argmax())

    def _generate_phrase(self, state: DecoderState, start_token: int, duration_s: float) -> tuple[Phrase | None, int]:
        """Return the phrase, or None if it is empty or never ends, and the token that ends it."""
        tokens: list[int] = []
        log_probabilities: list[float] = []
        text = ""
        while state.token_count < MAX_TOKEN_COUNT and not _is_loop(text):
            logits = state.logits
            logits[self._suppressed_tokens] = -np.inf
            logits[self._first_timestamp : start_token + 1 if tokens else None] = -np.inf
            scores = log_softmax(logits)
            token = int(scores.argmax())
            timestamp_scores = scores[self._first_timestamp :]
            # The probability of the phrase's end is spread over many timestamps.
            if np.exp(timestamp_scores).sum() > np.exp(scores[token]):
                token = self._first_timestamp + int(timestamp_scores.argmax())
            if token >= self._end_token:
                if not text:
                    return None, token
                end_s = duration_s if token == self._end_token else min(duration_s, self._to_seconds(token))
                return Phrase(text, self._to_seconds(start_token), end_s, float(np.mean(log_probabilities))), token
            tokens.append(token)
            log_probabilities.append(scores[token])
            text = self._tokenizer.decode(tokens).strip()
            state.append_token(token)
        return None, self._end_token


def _is_loop(text: str) -> bool:
    return len(text.encode()) > MAX_COMPRESSION_RATIO * len(zlib.compress(text.encode()))
