"""Decode the audio of a video or of an audio file."""

from collections.abc import Iterator

import av
import numpy as np
from av.container import InputContainer

from content_models.audio.log_mel import SAMPLE_RATE
from understanding.video.decoder.messages import AudioChunk, AudioRequest
from understanding.video.decoder.reader import get_start_time, open_container


def decode_audio(request: AudioRequest) -> Iterator[AudioChunk]:
    """Yield the first audio stream of `request.path` in chunks. A file with no decodable audio has none."""
    with open_container(request.path, allow_audio=True) as container:
        audio_streams = container.streams.audio
        if not audio_streams or not audio_streams[0].codec_context:
            return
        chunk_start_s = 0.0
        if container.streams.video:
            chunk_start_s = get_start_time(audio_streams[0]) - get_start_time(container.streams.video[0])
        pending_samples = []
        sample_count = 0
        for frame in _decode_mono_frames(container):
            pending_samples.append(frame.to_ndarray()[0])
            sample_count += frame.samples
            if sample_count >= request.chunk_duration_s * SAMPLE_RATE:
                yield AudioChunk(chunk_start_s, np.concatenate(pending_samples))
                chunk_start_s += sample_count / SAMPLE_RATE
                pending_samples = []
                sample_count = 0
                if chunk_start_s >= request.until_s:
                    return
        if pending_samples:
            yield AudioChunk(chunk_start_s, np.concatenate(pending_samples))


def _create_resampler() -> av.AudioResampler:
    return av.AudioResampler("flt", "mono", SAMPLE_RATE)


def _decode_mono_frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Yield the frames of the first audio stream as mono float32 at `SAMPLE_RATE`."""
    resampler = _create_resampler()
    resampler_format = None
    for packet in container.demux(container.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            continue  # skipped, as a player does
        for frame in frames:
            # The format may change within a stream, and a resampler accepts only one.
            frame_format = (frame.format.name, frame.layout.name, frame.rate)
            if frame_format != resampler_format:
                resampler = _create_resampler()
                resampler_format = frame_format
            yield from resampler.resample(frame)
    yield from resampler.resample(None)
