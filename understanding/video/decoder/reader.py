"""Open an untrusted video within fixed limits, and decode its frames with their presentation times."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from understanding.errors import ItemError
from understanding.video.decoder.colour_matrices import clear_invalid_matrix
from understanding.video.decoder.messages import CoreBudget

MAX_PIXELS = 8192 * 4352
MAX_DURATION_S = 6 * 3600
DEFAULT_FRAME_RATE = 25
REORDER_MARGIN_S = 0.7
"""Packets are decoded this far past an interval, because frames are stored out of order and refer to later ones."""
MAX_TIMESTAMP_GAP_S = 10
"""In a format that allows timestamp jumps, a longer gap between packets is one. The `ffmpeg` program uses this too."""
# Only plain containers: FFmpeg would follow a playlist to other files and hosts.
_VIDEO_FORMATS = "mov,matroska,avi,flv,mpegts,mpeg,asf,ogg,gif"
_AUDIO_FORMATS = "wav,mp3,flac,aac,aiff"

type TimePredicate = Callable[[float], bool]


class VideoReader:
    """Decode the default video stream of `container`. Times are in seconds from the start of the stream."""

    def __init__(self, container: InputContainer, core_budget: CoreBudget) -> None:
        streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
        if not streams or streams[0].codec_context is None:
            raise ItemError("the file has no video stream that can be decoded")
        self._container = container
        self.stream = max(streams, key=lambda stream: bool(stream.disposition & Disposition.default))
        self._time_base_s = float(self.stream.time_base or 0)
        self._start_timestamp = self.stream.start_time or 0
        self.frame_duration_s = 1 / float(self.stream.guessed_rate or self.stream.average_rate or DEFAULT_FRAME_RATE)
        self.declared_duration_s = (self.stream.duration or 0) * self._time_base_s
        """The duration in the stream's header, or 0 if it has none."""
        self.allows_timestamp_jumps = bool(container.format.flags & av.format.Flags.ts_discont.value)
        """True for MPEG-TS and the like. Their `declared_duration_s` is an estimate that includes any jumps."""
        self.end_s = 0.0
        """The end time of the packets that have been read."""
        self.packet_count = 0
        self.damaged_packet_count = 0
        self.byte_count = 0

        codec = self.stream.codec_context
        pixel_count = codec.width * codec.height
        if pixel_count > MAX_PIXELS:
            raise ItemError(f"the frame size is {codec.width}×{codec.height}, and the limit is 8K")
        if not self.allows_timestamp_jumps:
            _check_duration(self.declared_duration_s)
        codec.thread_type = "AUTO"
        codec.thread_count = core_budget.compute_thread_count(pixel_count)
        codec.options["max_pixels"] = str(MAX_PIXELS)

    def read_keyframe_times(self) -> list[float]:
        """Return the sorted times of the codec's keyframes. This consumes the stream without decoding it."""
        packets = self._read_packets()
        return sorted(
            self._to_seconds(packet.pts) for packet in packets if packet.is_keyframe and packet.pts is not None
        )

    def decode_frames(
        self, *, is_needed: TimePredicate | None = None, needs_every_frame: TimePredicate | None = None
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        """Yield (time, frame) for the packets whose time `is_needed`, which by default is all of them.

        Non-reference frames are skipped, except at the times for which `needs_every_frame` is true.
        """
        frame_time_s = -self.frame_duration_s
        for packet in self._read_packets():
            if packet.pts is not None and not packet.is_discard:
                packet_time_s = self._to_seconds(packet.pts)
                packet_duration_s = (packet.duration or 0) * self._time_base_s or self.frame_duration_s
                self.end_s = max(self.end_s, packet_time_s + packet_duration_s)
                _check_duration(self.end_s)
                if is_needed and not is_needed(packet_time_s):
                    continue
                decodes_all = needs_every_frame is not None and needs_every_frame(packet_time_s)
                self.stream.codec_context.skip_frame = "DEFAULT" if decodes_all else "NONREF"
            self.packet_count += 1
            self.byte_count += packet.size
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                self.damaged_packet_count += 1  # skipped, as a player does
                continue
            for frame in frames:
                # A missing or non-increasing timestamp is replaced, so that times always increase.
                if frame.pts is None or self._to_seconds(frame.pts) <= frame_time_s:
                    frame_time_s += self.frame_duration_s
                else:
                    frame_time_s = self._to_seconds(frame.pts)
                self.end_s = max(self.end_s, frame_time_s + 1e-3)
                clear_invalid_matrix(frame)
                yield max(0.0, frame_time_s), frame

    def _read_packets(self) -> Iterator[av.Packet]:
        """Yield the stream's packets. After a timestamp jump, they are shifted to continue from the previous one."""
        offset = 0
        previous_dts = None
        previous_duration = 0
        for packet in self._container.demux(self.stream):
            if self.allows_timestamp_jumps and packet.dts is not None:
                if previous_dts is not None:
                    expected_dts = previous_dts + previous_duration
                    gap = packet.dts + offset - expected_dts
                    if gap < -previous_duration or gap * self._time_base_s > MAX_TIMESTAMP_GAP_S:
                        offset -= gap
                previous_dts = packet.dts + offset
                previous_duration = packet.duration or round(self.frame_duration_s / self._time_base_s)
                packet.dts = previous_dts
            if offset and packet.pts is not None:
                packet.pts += offset
            yield packet

    def _to_seconds(self, timestamp: int) -> float:
        return (timestamp - self._start_timestamp) * self._time_base_s


def get_start_time(stream: Stream) -> float:
    """Return the time of the first frame of `stream` in its container, in seconds."""
    return float((stream.start_time or 0) * (stream.time_base or 0))


def _check_duration(duration_s: float) -> None:
    if duration_s > MAX_DURATION_S:
        raise ItemError(f"the video is longer than the limit of {MAX_DURATION_S // 3600} hours")


@contextmanager
def open_container(path: Path, *, allow_audio: bool = False) -> Iterator[InputContainer]:
    """Open the video at `path`, or an audio file if `allow_audio`. An FFmpeg error in the block becomes ItemError."""
    formats = f"{_VIDEO_FORMATS},{_AUDIO_FORMATS}" if allow_audio else _VIDEO_FORMATS
    options = {"format_whitelist": formats, "protocol_whitelist": "none"}
    try:
        with path.open("rb") as file, av.open(file, "r", options=options) as container:
            yield container
    except av.FFmpegError as error:
        expected_content = "audio or video" if allow_audio else "a video"
        raise ItemError(f"the file is not {expected_content}, or is damaged (FFmpeg: {error.strerror})") from None


@contextmanager
def open_video(path: Path, core_budget: CoreBudget) -> Iterator[VideoReader]:
    """Open the video at `path` for one sequential read."""
    with open_container(path) as container:
        yield VideoReader(container, core_budget)


def build_packet_filter(keyframe_times: Sequence[float], intervals: Sequence[tuple[float, float]]) -> TimePredicate:
    """Return a predicate for the times of the packets that must be decoded to get the frames in `intervals`.

    Skipping the other packets replaces seeking, which not every container supports.
    """
    packet_intervals = []
    for start_s, end_s in intervals:
        earlier_keyframe_count = bisect_right(keyframe_times, start_s)
        keyframe_s = keyframe_times[earlier_keyframe_count - 1] if earlier_keyframe_count else -math.inf
        packet_intervals.append((keyframe_s, end_s + REORDER_MARGIN_S))
    return lambda time_s: any(start_s <= time_s <= end_s for start_s, end_s in packet_intervals)
