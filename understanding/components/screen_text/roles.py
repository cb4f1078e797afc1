"""Rules that classify text tracks as OCR noise, a corner logo, topic text or a caption.

Lengths and positions are fractions of the frame's width and height.
"""

from collections import Counter
from collections.abc import Sequence

from understanding.components.ocr.stage import TextDetection
from understanding.components.screen_text.tracks import CERTAIN_SCORE, TextTrack

PERSISTENT_FRACTION = 0.55
"""The fraction of a video for which its topic text, or a corner logo, is shown."""
PROBABLE_SCORE = 0.85
"""A track with this score is legible if it is long, or was read in several frames. At CERTAIN_SCORE, any is."""
CENTRE_TOLERANCE = 0.2

MIN_TOPIC_WIDTH = 0.3
"""Topic text that is not centred is wider than this, or taller than `MIN_VERTICAL_TOPIC_HEIGHT`."""
MIN_VERTICAL_TOPIC_HEIGHT = 0.2
MIN_RELATIVE_TOPIC_DURATION = 0.8
"""Relative to the text that is shown longest."""
MIN_RELATIVE_TOPIC_FONT_SIZE = 0.55
"""Relative to the largest topic line."""
MAX_STRAY_WORD_LETTERS = 4
"""A line with at most this many letters is part of the topic only if no line is longer."""

MIN_CAPTION_WIDTH = 0.5
"""A caption that is not centred is wider than this, or is a column that is taller than this."""
MIN_CAPTION_HEIGHT = 0.018
MIN_COLUMN_ASPECT_RATIO = 1.5
"""Text whose height in pixels exceeds its width by this factor is a column."""


def _count_letters(text: str) -> int:
    """Count the letters of `text`. A non-ASCII letter, such as a Chinese character, counts as two."""
    return sum(1 if character.isascii() else 2 for character in text if character.isalpha())


def _is_wide_or_centred(box: TextDetection, min_width: float) -> bool:
    return box.width > min_width or box.is_centred(CENTRE_TOLERANCE)


def is_legible(track: TextTrack) -> bool:
    """Return whether `track` is real text. OCR misreads texture as a few low-scoring letters that seldom recur."""
    text = track.text
    letter_count = _count_letters(text)
    character_count = letter_count + sum(character.isdigit() for character in text)
    if letter_count <= 1 or character_count <= 2:
        return False
    is_long_or_recurring = character_count > 5 or len(track.frame_indices) > 2
    return track.best_score >= CERTAIN_SCORE or (track.best_score >= PROBABLE_SCORE and is_long_or_recurring)


def is_corner_logo(track: TextTrack, frame_count: int) -> bool:
    """Return whether `track` is an uploader's name or a channel's logo: in a corner for most of `frame_count`."""
    box = track.box
    is_at_side = box.right < 0.35 or box.left > 0.65
    is_at_top_or_bottom = box.bottom < 0.15 or box.top > 0.85
    is_persistent = len(track.frame_indices) >= max(3, PERSISTENT_FRACTION * frame_count)
    return is_at_side and is_at_top_or_bottom and is_persistent


def is_caption(track: TextTrack) -> bool:
    """Return whether `track` is overlaid text: long or centred, stationary, and not a single ASCII word."""
    box = track.box
    is_long_or_centred = _is_wide_or_centred(box, MIN_CAPTION_WIDTH) or box.height > MIN_CAPTION_WIDTH
    return track.may_be_overlaid and is_long_or_centred and box.height > MIN_CAPTION_HEIGHT


def _estimate_font_size(box: TextDetection, aspect_ratio: float) -> float:
    """Return the shorter side of `box` as a fraction of the frame's height, so that a column is measured correctly."""
    return min(box.height, aspect_ratio * box.width)


def sort_in_reading_order(tracks: Sequence[TextTrack], aspect_ratio: float) -> list[TextTrack]:
    """Sort rows from the top and then from the left. Columns are read together, from the right."""
    boxes = {track: track.box for track in tracks}
    columns = [track for track, box in boxes.items() if box.height > MIN_COLUMN_ASPECT_RATIO * aspect_ratio * box.width]
    columns_top = min((boxes[column].top for column in columns), default=0)
    row_pitch = max((_estimate_font_size(box, aspect_ratio) for box in boxes.values()), default=0) / 2 or 1

    def locate_track(track: TextTrack) -> tuple[int, float]:
        if track in columns:
            return round(columns_top / row_pitch), -boxes[track].right
        return round(boxes[track].top / row_pitch), boxes[track].left

    return sorted(tracks, key=locate_track)


def select_topic_tracks(
    tracks: Sequence[TextTrack], boundaries_s: Sequence[float], duration_s: float, aspect_ratio: float
) -> list[TextTrack]:
    """Return the tracks of the topic text in reading order: the persistent ones, except small print and stray words.

    Frame `i` lasts from `boundaries_s[i]` to `boundaries_s[i + 1]`. `duration_s` is that of the content, and
    `aspect_ratio` is width over height.
    """
    durations_ms: Counter[str] = Counter()
    for track in tracks:
        start_s, end_s = track.get_interval(boundaries_s)
        durations_ms[track.text] += round(1000 * (end_s - start_s))
    min_duration_ms = max(
        1000 * PERSISTENT_FRACTION * duration_s, MIN_RELATIVE_TOPIC_DURATION * max(durations_ms.values(), default=0)
    )
    # Reversed, so that the earliest track of each text is the one that stays.
    persistent_tracks = {track.text: track for track in reversed(tracks) if durations_ms[track.text] >= min_duration_ms}
    # A label at the side of the scene is as persistent as a title, but a title is centred or spans the frame.
    candidates = [
        track
        for track in persistent_tracks.values()
        if _is_wide_or_centred(track.box, MIN_TOPIC_WIDTH) or track.box.height > MIN_VERTICAL_TOPIC_HEIGHT
    ]
    candidates = [track for track in candidates if _count_letters(track.text) > MAX_STRAY_WORD_LETTERS] or candidates
    font_sizes = {track: _estimate_font_size(track.box, aspect_ratio) for track in candidates}
    min_font_size = MIN_RELATIVE_TOPIC_FONT_SIZE * max(font_sizes.values(), default=0)
    return sort_in_reading_order([track for track in candidates if font_sizes[track] >= min_font_size], aspect_ratio)
