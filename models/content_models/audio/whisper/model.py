"""Serve Whisper: transcribe one window of audio."""

import json
import math
import shutil
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import softmax
from tokenizers import Tokenizer

from content_models.audio.log_mel import HOP_SAMPLES, SAMPLE_RATE, WINDOW_SAMPLES
from content_models.audio.whisper.decoding import CACHE_STEP, DecoderState, Phrase, PhraseGenerator
from content_models.pretrained import download_model, get_model_version, get_tokenizer_path
from content_models.runtime import ExportSpec, load_network
from content_models.runtime.cache import get_or_create_directory

MAX_WINDOW_S = 30
MIN_CONTEXT_S = 8
"""The encoder reads at least this much audio, padded with silence. With less, the language is detected less well."""
MIN_PADDING_S = 2
"""The silence after the audio, without which the decoder does not stop."""
LOG_MEL_RANGE = 8
"""The range of the spectra below their maximum, in powers of ten."""

_FILTERS_FILE = "mel_filters.npy"
_GENERATION_FILE = "generation_config.json"


class WindowTranscript(NamedTuple):
    """The result for one window."""

    phrases: list[Phrase]
    language: str
    language_probability: float
    no_speech_probability: float


def _load_assets(name: str) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the mel filters [FFT bins, bands] and the generation config, cached so that serving needs no hub."""

    def save_assets(directory: Path) -> None:
        from transformers import WhisperFeatureExtractor

        model_directory = download_model(name)
        np.save(directory / _FILTERS_FILE, WhisperFeatureExtractor.from_pretrained(model_directory).mel_filters)
        shutil.copyfile(model_directory / _GENERATION_FILE, directory / _GENERATION_FILE)

    directory = get_or_create_directory(f"speech assets {get_model_version(name)}", save_assets)
    return np.load(directory / _FILTERS_FILE), json.loads((directory / _GENERATION_FILE).read_bytes())


class Whisper:
    """The Whisper model with the hub name or directory `name`. Thread-safe."""

    def __init__(self, name: str) -> None:
        self._mel_filters, self._config = _load_assets(name)
        self._generator = PhraseGenerator(Tokenizer.from_file(str(get_tokenizer_path(name))), self._config)

        @cache
        def load_weights() -> Any:
            from content_models.audio.whisper.network import load_pretrained

            return load_pretrained(download_model(name))

        version = get_model_version(name)
        self._encoder = load_network(f"speech encoder {version}", lambda: _build_encoder_spec(load_weights()))
        self._decoder = load_network(f"speech decoder {version}", lambda: _build_decoder_spec(load_weights()))

    def compute_spectra(self, samples: np.ndarray, context_s: int) -> np.ndarray:
        """Return the log-mel spectra [1, bands, steps] of `samples`, padded with silence to `context_s`."""
        padded_samples = np.pad(samples, (0, context_s * SAMPLE_RATE - len(samples)))
        centred_samples = np.pad(padded_samples, WINDOW_SAMPLES // 2, mode="reflect")
        frames = sliding_window_view(centred_samples, WINDOW_SAMPLES)[::HOP_SAMPLES][:-1]
        powers = np.abs(np.fft.rfft(frames * np.hanning(WINDOW_SAMPLES + 1)[:-1])) ** 2
        levels = np.log10(np.maximum(powers @ self._mel_filters, 1e-10))
        levels = np.maximum(levels, levels.max() - LOG_MEL_RANGE)
        return np.ascontiguousarray((levels.T[None] + 4) / 4, np.float32)

    def start_decoding(self, samples: np.ndarray) -> DecoderState:
        """Encode at most MAX_WINDOW_S of mono `samples`, and return the decoder's state after its start token."""
        padded_duration_s = math.ceil(len(samples) / SAMPLE_RATE + MIN_PADDING_S)
        context_s = min(MAX_WINDOW_S, max(MIN_CONTEXT_S, padded_duration_s))
        state = DecoderState(self._decoder, self._encoder(self.compute_spectra(samples, context_s)))
        state.append_token(self._config["decoder_start_token_id"])
        return state

    def transcribe_window(self, samples: np.ndarray) -> WindowTranscript:
        """Transcribe at most MAX_WINDOW_S of mono `samples`, in the language that is detected in them."""
        state = self.start_decoding(samples)
        no_speech_token = self._config["no_timestamps_token_id"] - 1
        no_speech_probability = float(softmax(state.logits)[no_speech_token])
        language, language_probability = self._append_language(state)
        phrases = list(self._generator.generate_phrases(state, len(samples) / SAMPLE_RATE))
        return WindowTranscript(phrases, language, language_probability, no_speech_probability)

    def _append_language(self, state: DecoderState) -> tuple[str, float]:
        """Append the most probable language and the task to `state`. Return the language and its probability."""
        if not self._config.get("is_multilingual"):
            return "en", 1.0
        names, tokens = zip(*self._config["lang_to_id"].items(), strict=True)
        probabilities = softmax(state.logits[list(tokens)])
        best_index = int(probabilities.argmax())
        state.append_token(tokens[best_index])
        state.append_token(self._config["task_to_id"]["transcribe"])
        return names[best_index].strip("<|>"), float(probabilities[best_index])


def _build_encoder_spec(pretrained: Any) -> ExportSpec:
    from content_models.audio.whisper.network import AudioEncoder

    return ExportSpec(AudioEncoder(pretrained), (np.zeros((1, pretrained.config.num_mel_bins, 100), np.float32),))


def _build_decoder_spec(pretrained: Any) -> ExportSpec:
    from content_models.audio.whisper.network import DecoderStep

    config = pretrained.config
    tensor_count = 2 * config.decoder_layers
    head_count = config.decoder_attention_heads
    head_width = config.d_model // head_count
    indices = [np.zeros((1, 1), np.int64) for _ in range(2)]
    key_value_cache = np.zeros((tensor_count, head_count, CACHE_STEP, head_width), np.float32)
    values = np.zeros((1, head_count, 50, head_width), np.float32)
    audio = [values.swapaxes(2, 3).copy(), values] * config.decoder_layers
    return ExportSpec(DecoderStep(pretrained), (*indices, key_value_cache, *audio))
