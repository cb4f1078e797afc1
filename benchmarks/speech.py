"""Compare our transcription with transformers' and faster-whisper's, on the same Whisper weights and the same audio.

A clip's reference is its subtitle track or its burnt-in captions, as the pipeline reads them. Times are CPU seconds,
without model loading.
"""

import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from rapidfuzz.distance import LCSseq

from content_models.audio.log_mel import SAMPLE_RATE
from content_models.audio.speech import transcribe_audio
from content_models.audio.whisper.model import MAX_WINDOW_S
from content_models.model_names import WHISPER
from content_models.pretrained import download_model
from content_models.runtime.machine import get_thread_count
from harness import Row, compute_profiles, create_parser, load_media_rows
from understanding.text.normalise import to_simplified_chinese
from understanding.video.decoder.audio import decode_audio
from understanding.video.decoder.messages import AudioRequest

type Transcriber = Callable[[np.ndarray], str]

# Model-labelled. Each value tells whether the clip's speech is English, since one clip has captions in two languages.
CAPTIONED_CLIPS = {
    "bilingual_film_corridor.mp4": True,
    "nasa_telescope.mp4": True,
    "youku_cartoon.mp4": False,
    "zh_cartoon_subtitles.mp4": False,
    "zh_interior_design_talk.mp4": False,
}
MUSIC_CLIPS = (
    "concert_stage.mp4",
    "douyin_actress_montage.mp4",
    "douyin_basketball.mp4",
    "douyin_triple_split.mp4",
    "en_filter_selfie.mp4",
    "zh_street_dance.mp4",
)
"""Model-labelled: their sound is a song or other music."""
MAX_DURATION_S = 600


def load_ours(model_name: str) -> Transcriber:
    return lambda samples: " ".join(line.text for line in transcribe_audio(samples, model_name))


def load_transformers(model_name: str) -> Transcriber:
    """Return transformers' long-form generation, with the paper's thresholds for silence."""
    from transformers import AutoProcessor, WhisperForConditionalGeneration

    processor = AutoProcessor.from_pretrained(download_model(model_name))
    model = WhisperForConditionalGeneration.from_pretrained(download_model(model_name))
    thresholds = {"temperature": (0.0,), "logprob_threshold": -1.0, "no_speech_threshold": 0.6}

    def transcribe_samples(samples: np.ndarray) -> str:
        padded_samples = np.pad(samples, (0, max(0, MAX_WINDOW_S * SAMPLE_RATE - len(samples))))
        inputs = processor(
            padded_samples, sampling_rate=SAMPLE_RATE, truncation=False, padding="longest", return_tensors="pt"
        )
        [tokens] = model.generate(inputs.input_features, return_timestamps=True, **thresholds)
        return processor.decode(tokens, skip_special_tokens=True)

    return transcribe_samples


def load_faster_whisper(model_name: str) -> Transcriber:
    """Return faster-whisper at its fastest: int8, greedy with no retries, and with its voice filter."""
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import WhisperModel

    with tempfile.TemporaryDirectory() as directory:
        converter = TransformersConverter(str(download_model(model_name)), copy_files=["tokenizer.json"])
        converter.convert(directory, force=True)
        model = WhisperModel(directory, "cpu", compute_type="int8", cpu_threads=get_thread_count())

    def transcribe_samples(samples: np.ndarray) -> str:
        segments, _ = model.transcribe(samples, beam_size=1, temperature=0, vad_filter=True)
        return " ".join(segment.text for segment in segments)

    return transcribe_samples


SYSTEMS = {"ours": load_ours, "faster-whisper": load_faster_whisper, "transformers": load_transformers}


def load_audio(rows: list[Row]) -> dict[str, np.ndarray]:
    """Return the samples of each of `rows` that has an audio stream, by id."""
    requests = {row["id"]: AudioRequest(row["video"], MAX_DURATION_S, MAX_DURATION_S) for row in rows}
    return {clip_id: chunk.samples for clip_id, request in requests.items() for chunk in decode_audio(request)}


def _extract_letters(text: str) -> str:
    return re.sub(r"\W", "", to_simplified_chinese(text).lower())


def _read_references(rows: list[Row]) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as directory:
        profiles = compute_profiles(Path(directory), [row for row in rows if row["id"] in CAPTIONED_CLIPS])
    references = {}
    for profile in profiles:
        lines = profile.video.subtitles or [line for line in profile.video.ocr.lines if line.role == "caption"]
        texts = [line.text for line in lines if bool(re.match("[A-Za-z]", line.text)) == CAPTIONED_CLIPS[profile.id]]
        references[profile.id] = _extract_letters("".join(texts))
    return references


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--model", default=WHISPER)
    parser.add_argument("--system", action="append", choices=SYSTEMS)
    parser.add_argument("--noise-step", type=int, default=1, help="use every Nth clip of esc-10")
    options = parser.parse_args()
    rows = load_media_rows(options.data_directory, "short-video-feed")
    clips = load_audio(rows)
    noises = load_audio(load_media_rows(options.data_directory, "esc-10")[:: options.noise_step])
    references = _read_references(rows)
    print(f"{len(clips)} clips with {sum(map(len, clips.values())) / SAMPLE_RATE:.0f} s of audio")
    print(f"References: {', '.join(references)}\n")
    print(
        "| System | CPU time | Reference characters found | Music with words | Noises with words |"
        + "\n"
        + "|---" * 5
        + "|"
    )
    for name in options.system or SYSTEMS:
        transcribe_samples = SYSTEMS[name](options.model)
        transcribe_samples(clips["nasa_telescope.mp4"])  # loads the networks
        start_time = time.process_time()
        texts = {clip_id: _extract_letters(transcribe_samples(samples)) for clip_id, samples in clips.items()}
        cpu_seconds = time.process_time() - start_time
        recalls = [LCSseq.similarity(text, texts[clip_id]) / len(text) for clip_id, text in references.items()]
        music_count = sum(bool(texts[clip_id]) for clip_id in MUSIC_CLIPS)
        noise_count = sum(bool(_extract_letters(transcribe_samples(samples))) for samples in noises.values())
        print(
            f"| {name} | {cpu_seconds:.1f} s | {', '.join(f'{recall:.2f}' for recall in recalls)} "
            f"| {music_count} of {len(MUSIC_CLIPS)} | {noise_count} of {len(noises)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
