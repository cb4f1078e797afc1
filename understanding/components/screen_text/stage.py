"""Turn raw OCR output into timed lines and the topic text, following T-OCR.

The steps are: remove watermarks and tickers, link detections into tracks, drop noise, and join the persistent lines as
the topic.
"""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from itertools import groupby, pairwise
from typing import Literal

from understanding.components.ocr.stage import FrameOcr, RawOcr
from understanding.components.screen_text.roles import (
    is_caption,
    is_corner_logo,
    is_legible,
    select_topic_tracks,
    sort_in_reading_order,
)
from understanding.components.screen_text.tickers import extract_tickers
from understanding.components.screen_text.tracks import TextTrack, build_tracks
from understanding.components.screen_text.variants import join_typed_lines, split_similar_captions
from understanding.components.screen_text.watermark import (
    find_end_card_index,
    find_platform,
    locate_watermarks,
    remove_watermark_text,
)
from understanding.components.shots.stage import Shots
from understanding.pipeline.stage import Job, Stage
from understanding.profile import Ocr, OcrLine, Profile, Video, Watermark
from understanding.text.fields import TextField, TextSupplier
from understanding.video.decoder.messages import WatermarkRegion

TOPIC_FIELD = TextField("video.ocr.topic", source="ocr", max_weight=0.5, is_headline=True)
CAPTIONS_FIELD = TextField("captions", source="ocr", max_weight=0.3, is_spoken=True)
UNREAD_TEXT_NOTE = (
    "Some on-screen text was not read. If it is in another script, name a recogniser in the ocr_recognisers setting."
)


class ScreenTextOutput(TextSupplier):
    """A video's screen text and watermark. It supplies the topic and the captions to the text stages."""

    ocr: Ocr
    watermark: Watermark | None
    marks: list[WatermarkRegion]
    """The regions to inpaint in covers and the GIF."""
    has_unread_text: bool = False

    @property
    def captions(self) -> list[str]:
        """The distinct subtitles and overlaid labels, without the topic text and the text that is in the scene."""
        return list(dict.fromkeys(line.text for line in self.ocr.lines if line.role == "caption"))

    def get_texts(self) -> dict[TextField, str]:
        return {TOPIC_FIELD: self.ocr.topic, CAPTIONS_FIELD: "\n".join(self.captions)}


def _compute_frame_boundaries(frames: Sequence[FrameOcr], video: Video) -> list[float]:
    """Return the start time of each frame's text, and then the end time of the last one's.

    The boundary between two frames is the last cut between them, or else their midpoint.
    """
    shot_starts_s = [shot.start_s for shot in video.shots]
    boundaries_s = []
    for previous_s, next_s in pairwise(frame.time_s for frame in frames):
        last_cut_s = shot_starts_s[bisect_right(shot_starts_s, next_s) - 1]
        boundaries_s.append(last_cut_s if last_cut_s > previous_s else round((previous_s + next_s) / 2, 3))
    return [0, *boundaries_s, video.duration_s]


def _build_legible_tracks(frames: Sequence[FrameOcr]) -> list[TextTrack]:
    tracks = join_typed_lines([caption for track in build_tracks(frames) for caption in split_similar_captions(track)])
    return [track for track in tracks if is_legible(track) and not is_corner_logo(track, len(frames))]


def _sort_tracks(tracks: Sequence[TextTrack], aspect_ratio: float) -> list[TextTrack]:
    """Sort `tracks` by their first frame, and then in reading order."""

    def get_first_frame(track: TextTrack) -> int:
        return track.frame_indices[0]

    groups = groupby(sorted(tracks, key=get_first_frame), get_first_frame)
    return [track for _, group in groups for track in sort_in_reading_order(list(group), aspect_ratio)]


def _assign_role(track: TextTrack, topic_lines: Collection[str]) -> Literal["topic", "caption", "scene"]:
    if track.text in topic_lines:
        return "topic"
    return "caption" if is_caption(track) else "scene"


def extract_screen_text(
    frames: Sequence[FrameOcr], video: Video, blank_indices: Collection[int] = ()
) -> ScreenTextOutput:
    """Extract the topic, the timed lines and the watermark of `video` from the OCR results of its `frames`.

    The frames at `blank_indices` do not count towards the video's duration, unless they show text.
    """
    boundaries_s = _compute_frame_boundaries(frames, video)
    end_card_index = find_end_card_index(frames)
    platform = find_platform(frames[:end_card_index], frames[end_card_index:] if end_card_index else [])
    end_card_s = None
    if platform and end_card_index:
        # An end card fades in, so it includes a preceding frame that starts a shot and has no legible text.
        previous_index = end_card_index - 1
        starts_shot = any(shot.start_s == boundaries_s[previous_index] for shot in video.shots)
        if previous_index > 0 and starts_shot and not frames[previous_index].lines:
            end_card_index = previous_index
        frames = frames[:end_card_index]
        end_card_s = boundaries_s[end_card_index]

    aspect_ratio = video.width / video.height
    tickers, content_frames = extract_tickers(remove_watermark_text(frames, has_platform=bool(platform)))
    tracks = _sort_tracks(_build_legible_tracks(content_frames), aspect_ratio)
    empty_indices = set(blank_indices).difference(*(track.frame_indices for track in tracks))
    content_indices = [index for index in range(len(frames)) if index not in empty_indices]
    content_duration_s = sum(boundaries_s[index + 1] - boundaries_s[index] for index in content_indices)
    topic_lines = [track.text for track in select_topic_tracks(tracks, boundaries_s, content_duration_s, aspect_ratio)]
    lines = []
    for track in [*tracks, *filter(is_legible, tickers)]:
        start_s, end_s = track.get_interval(boundaries_s)
        role = "scene" if track in tickers else _assign_role(track, topic_lines)
        lines.append(OcrLine(text=track.text, start_s=start_s, end_s=end_s, role=role))
    lines.sort(key=lambda line: line.start_s)
    return ScreenTextOutput(
        ocr=Ocr(topic=" ".join(topic_lines), lines=lines),
        marks=locate_watermarks(frames, video.duration_s, aspect_ratio) if platform else [],
        watermark=Watermark(platform=platform, end_card_s=end_card_s) if platform else None,
    )


class ScreenText(Stage[ScreenTextOutput]):
    """Apply `extract_screen_text` to the stored OCR output. It runs no model and decodes nothing."""

    name = "screen_text"
    version = 3
    pass_name = "video"
    kinds = ("video",)
    needs = (Shots, RawOcr)
    output = ScreenTextOutput

    def run(self, jobs: Sequence[Job]) -> list[ScreenTextOutput]:
        outputs = []
        for job in jobs:
            raw_ocr = job[RawOcr]
            output = extract_screen_text(raw_ocr.frames, job[Shots], raw_ocr.blank_indices)
            # A line that is not recognised in just one frame is more often texture than text.
            output.has_unread_text = any(second == first + 1 for first, second in pairwise(raw_ocr.unread_indices))
            outputs.append(output)
        return outputs

    def publish(self, output: ScreenTextOutput, profile: Profile) -> None:
        if profile.video:
            profile.video.ocr = output.ocr
            profile.video.watermark = output.watermark
            if output.has_unread_text:
                profile.video.notes.append(UNREAD_TEXT_NOTE)
