"""Format a video's subtitles, captions or transcript as SubRip, or as an excerpt."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise

from understanding.errors import UserError
from understanding.profile import Profile, TimedLine

MAX_EXCERPT_LENGTH = 100
# Players parse these characters as markup and SubRip has no escapes, so they are replaced by their full-width forms.
_MARKUP_TRANSLATION = str.maketrans("<>{}", "＜＞｛｝")


def format_excerpt(lines: Sequence[TimedLine]) -> str:
    """Return the start of the text of `lines`, on one line."""
    return " ".join(line.text for line in lines)[:MAX_EXCERPT_LENGTH]


def format_subtitles(profile: Profile, *, speech: bool = False) -> str:
    """Return as SubRip the subtitles of `profile` or else its OCR captions, or its transcript if `speech` is true."""
    video = profile.video
    if not video:
        raise UserError(f"Item {profile.id!r} has no video that has been processed")
    if not speech:
        captions = [line for line in video.ocr.lines if line.role == "caption"] if video.ocr else []
        return _format_cues(video.subtitles or captions)
    if video.speech is None:
        raise UserError(f"Item {profile.id!r} has no transcript; set speech_scope = 'all', and run `understanding run`")
    return _format_cues(video.speech)


def _format_cues(lines: Sequence[TimedLine]) -> str:
    """Emit one cue for each interval in which the set of visible `lines` is constant and not empty."""
    change_times_s = sorted({time_s for line in lines for time_s in (line.start_s, line.end_s)})
    pending_lines = deque(sorted(lines, key=lambda line: line.start_s))
    visible_lines: list[TimedLine] = []
    cues: list[str] = []
    for start_s, end_s in pairwise(change_times_s):
        while pending_lines and pending_lines[0].start_s <= start_s:
            visible_lines.append(pending_lines.popleft())
        visible_lines = [line for line in visible_lines if line.end_s > start_s]
        if visible_lines:
            text = "\n".join(_escape_text(line.text) for line in visible_lines)
            cues.append(f"{len(cues) + 1}\n{_format_timestamp(start_s)} --> {_format_timestamp(end_s)}\n{text}\n\n")
    return "".join(cues)


def _escape_text(text: str) -> str:
    """Disable markup in `text`, and put it on one line, because a blank line would end the cue."""
    return " ".join(text.translate(_MARKUP_TRANSLATION).split())


def _format_timestamp(time_s: float) -> str:
    total_seconds, milliseconds = divmod(round(1000 * time_s), 1000)
    total_minutes, seconds = divmod(total_seconds, 60)
    hours, minutes = divmod(total_minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02},{milliseconds:03}"
