"""Voice detection and Whisper as the runtime serves them."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor

from content_models.audio.log_mel import SAMPLE_RATE
from content_models.audio.speech import locate_phrase, transcribe_audio
from content_models.audio.voice_activity import FRAME_DURATION_S
from content_models.audio.whisper.decoding import CACHE_STEP, Phrase
from content_models.audio.whisper.model import MAX_WINDOW_S, MIN_CONTEXT_S, Whisper
from content_models.audio.whisper.network import load_pretrained
from content_models.pretrained import download_model
from support import DATA_DIRECTORY
from understanding.video.decoder.audio import decode_audio
from understanding.video.decoder.messages import AudioRequest

MODEL_NAME = "openai/whisper-tiny"
[(_, SPEECH)] = decode_audio(AudioRequest(DATA_DIRECTORY / "spoken.ogg", chunk_duration_s=60, until_s=60))
TIMES_S = np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE
NOISE = np.random.default_rng(0).normal(0, 0.1, len(TIMES_S)).astype(np.float32)
_NOTES_HZ = 220 * 2 ** (np.array([0, 4, 7, 12, 9, 5])[(3 * TIMES_S).astype(int) % 6] / 12)
MUSIC = sum(0.2 / harmonic * np.sin(2 * np.pi * harmonic * _NOTES_HZ * TIMES_S) for harmonic in range(1, 6))


def test_spectra_and_cached_decoding_match_transformers():
    whisper = Whisper(MODEL_NAME)
    directory = download_model(MODEL_NAME)
    expected_spectra = WhisperFeatureExtractor.from_pretrained(directory)(SPEECH, sampling_rate=SAMPLE_RATE)
    np.testing.assert_allclose(
        whisper.compute_spectra(SPEECH, MAX_WINDOW_S), expected_spectra.input_features, atol=1e-3
    )

    pretrained = load_pretrained(directory)
    spectra = torch.tensor(whisper.compute_spectra(SPEECH, MIN_CONTEXT_S))
    position_count = spectra.shape[2] // 2
    pretrained.config.max_source_positions = position_count
    encoder = pretrained.model.encoder
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:position_count])
    tokens = list(range(1000, 1000 + CACHE_STEP + 3))
    state = whisper.start_decoding(SPEECH)
    for token in tokens:
        state.append_token(token)
    with torch.no_grad():
        output = pretrained(
            spectra, decoder_input_ids=torch.tensor([[pretrained.config.decoder_start_token_id, *tokens]])
        )
    assert np.corrcoef(state.logits, output.logits[0, -1])[0, 1] > 0.995


@pytest.mark.parametrize("samples", [0 * NOISE, NOISE, MUSIC, SPEECH[:100]], ids=["silence", "noise", "music", "short"])
def test_audio_without_speech_loads_no_model(samples):
    assert list(transcribe_audio(samples, "no such model")) == []


def test_speech_after_music_is_timed_in_the_whole_audio():
    samples = np.concatenate([MUSIC] * 4 + [SPEECH, 0 * NOISE])
    [line] = transcribe_audio(samples, MODEL_NAME)
    assert "final match in London" in line.text
    assert line.language == "en"
    assert line.start_s == pytest.approx(40, abs=0.6)
    assert line.end_s == pytest.approx(40 + len(SPEECH) / SAMPLE_RATE, abs=0.6)


def test_a_phrase_that_starts_slightly_early_does_not_span_a_removed_pause():
    frame_indices = np.r_[0:100, 500:600]
    phrase = Phrase("a", 97 * FRAME_DURATION_S, 200 * FRAME_DURATION_S, 0)
    assert locate_phrase(phrase, frame_indices) == pytest.approx((497 * FRAME_DURATION_S, 600 * FRAME_DURATION_S))


def test_a_warm_run_imports_neither_torch_nor_transformers(tmp_path):
    list(transcribe_audio(SPEECH, MODEL_NAME))
    np.save(tmp_path / "speech.npy", SPEECH)
    script = f"""
import sys, numpy
from content_models.audio.speech import transcribe_audio
lines = list(transcribe_audio(numpy.load(sys.argv[1]), {MODEL_NAME!r}))
print(len(lines), {{"torch", "transformers"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "speech.npy"], text=True) == "1 set()\n"
