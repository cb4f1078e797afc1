"""Transcribe audio: detect its speech, run Whisper on that alone, and drop the phrases that Whisper made up."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from content_models.audio.voice_activity import FRAME_DURATION_S, FRAME_SAMPLES, PADDING_FRAMES, find_speech_frames
from content_models.audio.whisper.decoding import Phrase
from content_models.audio.whisper.model import MAX_WINDOW_S, Whisper, WindowTranscript
from content_models.runtime.cache import cache_loader

WINDOW_FRAMES = int(MAX_WINDOW_S / FRAME_DURATION_S)
MIN_REMAINDER_FRAMES = int(4 / FRAME_DURATION_S)
"""Whisper may stop early. What follows the last phrase of the last window is read again if it is this long."""
MIN_LANGUAGE_PROBABILITY = 0.5
MIN_LOG_PROBABILITY = -1.0
MAX_NO_SPEECH_PROBABILITY = 0.6
MIN_DOUBTED_LOG_PROBABILITY = -0.5
"""Replaces MIN_LOG_PROBABILITY in a window that exceeds MAX_NO_SPEECH_PROBABILITY."""
# Whisper was trained on subtitles, and it writes their credits where it hears no words.
_CREDIT_PATTERN = re.compile(
    r"amara\.org|subtitles by|字幕(?:由|by|提供|志[愿願]|[制製]作)|[请請]不吝[点點]", re.IGNORECASE
)

_load_whisper = cache_loader(Whisper)


class SpokenLine(NamedTuple):
    """A phrase, with its times in the whole audio."""

    text: str
    start_s: float
    end_s: float
    language: str


def _select_reliable_phrases(transcript: WindowTranscript) -> Iterator[Phrase]:
    if transcript.language_probability < MIN_LANGUAGE_PROBABILITY:
        return
    is_doubted = transcript.no_speech_probability > MAX_NO_SPEECH_PROBABILITY
    min_log_probability = MIN_DOUBTED_LOG_PROBABILITY if is_doubted else MIN_LOG_PROBABILITY
    previous_text = ""
    for phrase in transcript.phrases:
        is_probable = phrase.log_probability >= min_log_probability and not _CREDIT_PATTERN.search(phrase.text)
        if is_probable and phrase.text != previous_text and any(map(str.isalnum, phrase.text)):
            yield phrase
        previous_text = phrase.text


def locate_phrase(phrase: Phrase, frame_indices: np.ndarray) -> tuple[float, float]:
    """Return the start and end of `phrase` in the whole audio. Its own times are within the frames `frame_indices`.

    Each end is located from a frame inside the phrase, so that a time that is slightly off skips no removed pause.
    """
    first_index = min(round(phrase.start_s / FRAME_DURATION_S), len(frame_indices) - 1)
    last_index = max(first_index, min(round(phrase.end_s / FRAME_DURATION_S), len(frame_indices)) - 1)
    margin = min(PADDING_FRAMES, (last_index - first_index) // 2)
    start_frame = int(frame_indices[first_index + margin]) - margin
    end_frame = int(frame_indices[last_index - margin]) + margin + 1
    return start_frame * FRAME_DURATION_S, end_frame * FRAME_DURATION_S


def transcribe_audio(samples: np.ndarray, model_name: str) -> Iterator[SpokenLine]:
    """Yield the lines in mono `samples`. The Whisper model `model_name` is loaded only if they have speech."""
    frames = samples[: len(samples) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    pending_indices = find_speech_frames(samples)
    while len(pending_indices) > 2 * PADDING_FRAMES:
        window_indices = pending_indices[:WINDOW_FRAMES]
        transcript = _load_whisper(model_name).transcribe_window(frames[window_indices].ravel())
        for phrase in _select_reliable_phrases(transcript):
            yield SpokenLine(phrase.text, *locate_phrase(phrase, window_indices), transcript.language)
        transcribed_count = round(transcript.phrases[-1].end_s / FRAME_DURATION_S) if transcript.phrases else 0
        is_last_window = len(window_indices) == len(pending_indices)
        if is_last_window and len(window_indices) - transcribed_count < MIN_REMAINDER_FRAMES:
            return
        # A window that gave little is not read again, which bounds the cost.
        has_progressed = transcribed_count > len(window_indices) / 3
        pending_indices = pending_indices[transcribed_count if has_progressed else WINDOW_FRAMES :]
