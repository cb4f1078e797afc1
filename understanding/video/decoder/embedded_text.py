"""Read the title and the text subtitles that a video's container holds."""

from collections.abc import Iterator
from itertools import islice

import av
from av.container import InputContainer
from av.stream import Disposition
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle

from understanding.video.decoder.messages import EmbeddedText, EmbeddedTextRequest, SubtitleCue
from understanding.video.decoder.reader import get_start_time, open_container

MAX_CUE_COUNT = 50_000
"""Later cues are not read. Six hours of dialogue have about a fifth of this."""
_ASS_FIELD_COUNT = 8
"""The fields that precede the text of an event, as FFmpeg decodes it."""


def read_embedded_text(request: EmbeddedTextRequest) -> EmbeddedText:
    """Return the title of the video at `request.path`, and its cues if `request.needs_cues`."""
    with open_container(request.path) as container:
        title = next((value for key, value in container.metadata.items() if key.lower() == "title"), "")
        stream = _select_stream(container) if request.needs_cues else None
        cues = list(islice(_decode_cues(container, stream), MAX_CUE_COUNT)) if stream else []
        return EmbeddedText(title.encode(errors="surrogateescape"), cues)


def _select_stream(container: InputContainer) -> SubtitleStream | None:
    """Return the default text track, or the first. A forced track has only signs and foreign phrases, so it is last."""
    streams = [
        stream for stream in container.streams.subtitles if stream.codec_context and stream.codec_context.codec.text_sub
    ]

    def rank_stream(stream: SubtitleStream) -> tuple[bool, bool]:
        return not stream.disposition & Disposition.forced, bool(stream.disposition & Disposition.default)

    return max(streams, key=rank_stream, default=None)


def _decode_cues(container: InputContainer, stream: SubtitleStream) -> Iterator[SubtitleCue]:
    video_start_s = get_start_time(container.streams.video[0])
    for packet in container.demux(stream):
        if packet.pts is None or packet.time_base is None:
            continue
        try:
            subtitles = stream.decode(packet)
        except av.InvalidDataError:
            continue  # skipped, as a player does
        start_s = float(packet.pts * packet.time_base) - video_start_s
        end_s = start_s + float((packet.duration or 0) * packet.time_base)
        for subtitle in subtitles:
            if isinstance(subtitle, AssSubtitle):
                markup = subtitle.ass.decode(errors="replace").split(",", _ASS_FIELD_COUNT)[-1]
                yield SubtitleCue(start_s, end_s, markup)
