"""Parse a subtitle file with pysubs2, and convert the cues of a file or a track to plain lines."""

import html
import re
import warnings
from collections.abc import Iterable

import pysubs2
from pysubs2.formats import autodetect_format

from understanding.profile import TimedLine
from understanding.video.decoder.messages import SubtitleCue

MAX_REPEAT_GAP_S = 0.05
"""A line that returns within this time is one line. Rolling captions and layered styles repeat their lines."""
MAX_CUE_LENGTH = 2000
"""The number of characters that are read of one cue, with its markup."""
SUPPORTED_FORMATS = ("srt", "vtt", "ass", "ssa")
"""pysubs2 also detects JSON and TTML, whose parsers raise arbitrary exceptions for invalid content."""
DETECTION_LENGTH = 10_000
"""The number of leading characters from which the format is detected, as in pysubs2."""

# pysubs2 reads WebVTT as SubRip, so it would take comments, cue ids, readings and word timestamps for text or cues.
_VTT_CUE_PATTERN = re.compile(r"^[ \t]*[\d:.]+[ \t]*-->.*(?:\n(?!.*-->).+)*", re.MULTILINE)
_VTT_ANNOTATION_PATTERN = re.compile(r"<rt\b[^<>]*>[^<]*|<[\d:.]+>")


def parse_subtitle_file(content: str) -> list[SubtitleCue]:
    """Return the cues of the SubRip, WebVTT or ASS `content`. There are none if it is in no such format."""
    content = content.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if content.lstrip().startswith("WEBVTT"):
        cue_blocks = _VTT_CUE_PATTERN.findall(_VTT_ANNOTATION_PATTERN.sub("", content))
        content = "\n\n".join(["WEBVTT", *cue_blocks])
    try:
        subtitle_format = autodetect_format(content[:DETECTION_LENGTH])
        if subtitle_format not in SUPPORTED_FORMATS:
            return []
        with warnings.catch_warnings(action="ignore"):  # pysubs2 warns of each line that looks like a timestamp
            events = pysubs2.SSAFile.from_string(content, subtitle_format)
    except pysubs2.Pysubs2Error, ValueError:
        return []
    return [SubtitleCue(event.start / 1000, event.end / 1000, event.text) for event in events if not event.is_comment]


def convert_cues(cues: Iterable[SubtitleCue], duration_s: float) -> list[TimedLine]:
    """Return each line of text in `cues` that is shown within `duration_s`, without markup, in time order."""
    lines = []
    latest_line_by_text: dict[str, TimedLine] = {}
    for cue in sorted(cues, key=lambda cue: cue.start_s):
        start_s = round(max(0, cue.start_s), 3)
        end_s = round(min(duration_s, cue.end_s), 3)
        event = pysubs2.SSAEvent(text=cue.markup[:MAX_CUE_LENGTH])
        if start_s >= end_s or event.is_drawing:
            continue
        for raw_text in html.unescape(event.plaintext).splitlines():
            text = " ".join(raw_text.split())
            latest_line = latest_line_by_text.get(text)
            if latest_line and start_s - latest_line.end_s <= MAX_REPEAT_GAP_S:
                latest_line.end_s = max(latest_line.end_s, end_s)
            elif text:
                latest_line_by_text[text] = TimedLine(text=text, start_s=start_s, end_s=end_s)
                lines.append(latest_line_by_text[text])
    return lines
