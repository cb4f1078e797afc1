"""Detect voice with Silero VAD, whose weights are in its makers' `silero-vad` wheel."""

from importlib.metadata import version

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from content_models.audio.log_mel import SAMPLE_RATE
from content_models.pretrained import locate_weights
from content_models.runtime import Network, load_onnx
from content_models.runtime.cache import cache_loader

FRAME_SAMPLES = 512
FRAME_DURATION_S = FRAME_SAMPLES / SAMPLE_RATE
CONTEXT_SAMPLES = 64
"""The network reads each frame after this many samples of the previous one."""
STATE_SHAPE = (1, 1, 128)
"""The hidden state of the network's LSTM, and its cell state."""
MIN_VOICE_PROBABILITY = 0.35
CERTAIN_PROBABILITY = 0.9
MIN_CERTAIN_FRACTION = 1 / 3
"""In an utterance of speech, this fraction of the voice frames is certain. In a song, few are."""
MIN_CERTAIN_DURATION_S = 0.75
"""Audio with less certain voice than this has at most a sneeze, a cry or one word."""
PADDING_FRAMES = 12
"""The frames that are kept on each side of voice, so that no syllable is cut and short pauses stay."""


@cache_loader
def _load_network() -> Network:
    path = locate_weights("", "silero_vad_16k_sequence.onnx", package="silero-vad", package_directory="silero_vad/data")
    key = f"voice detector {version('silero-vad')}"
    return load_onnx(key, lambda openvino: openvino.Core().read_model(path), exact=True)


def compute_voice_probabilities(samples: np.ndarray) -> np.ndarray:
    """Return the probability of voice in each whole frame of mono `samples`, of which there must be at least one."""
    padded_samples = np.pad(samples, (CONTEXT_SAMPLES, 0))
    frames = sliding_window_view(padded_samples, CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES]
    state = np.zeros(STATE_SHAPE, np.float32)
    return _load_network()(np.ascontiguousarray(frames, np.float32), state, state)[0].ravel()


def find_speech_frames(samples: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the frames of mono `samples` that belong to an utterance of speech."""
    no_frames = np.zeros(0, int)
    if len(samples) < MIN_CERTAIN_DURATION_S * SAMPLE_RATE:
        return no_frames
    probabilities = compute_voice_probabilities(samples)
    is_voice = probabilities > MIN_VOICE_PROBABILITY
    is_certain = probabilities > CERTAIN_PROBABILITY
    is_speech = sliding_window_view(np.pad(is_voice, PADDING_FRAMES), 2 * PADDING_FRAMES + 1).any(axis=1)
    for start, end in np.flatnonzero(np.diff(is_speech, prepend=False, append=False)).reshape(-1, 2):
        is_speech[start:end] = is_certain[start:end].sum() >= MIN_CERTAIN_FRACTION * is_voice[start:end].sum()
    certain_duration_s = np.count_nonzero(is_certain & is_speech) * FRAME_DURATION_S
    return np.flatnonzero(is_speech) if certain_duration_s >= MIN_CERTAIN_DURATION_S else no_frames
