"""Find text that scrolls to the left, as a news ticker does, and join the parts of it that each frame shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from understanding.components.ocr.stage import FrameOcr, TextDetection
from understanding.components.screen_text.tracks import MAX_VERTICAL_DRIFT, TextTrack

MIN_OVERLAP_BYTES = 9
"""The UTF-8 length of the text that two consecutive frames of a ticker share. A Chinese character has three bytes."""
MIN_TICKER_FRAME_COUNT = 3


@dataclass
class _Ticker:
    track: TextTrack
    text: str
    """All that has scrolled into view."""


def _locate_character(line: TextDetection, index: int) -> float:
    return line.left + line.width * index / len(line.text)


def _find_scrolled_overlap(earlier: TextDetection, later: TextDetection) -> tuple[int, int] | None:
    """If `later` is `earlier` scrolled by a character or more, return where their shared text starts in each."""
    if earlier == later or abs(earlier.top - later.top) > MAX_VERTICAL_DRIFT * earlier.height:
        return None
    earlier_index, later_index, length = SequenceMatcher(None, earlier.text, later.text, False).find_longest_match()
    if len(later.text[later_index : later_index + length].encode()) < MIN_OVERLAP_BYTES:
        return None
    shift = _locate_character(earlier, earlier_index) - _locate_character(later, later_index)
    # A centred line that is being typed also moves left, but it grows as much to the right.
    is_scrolled = shift > earlier.width / len(earlier.text) and later.right - earlier.right < shift / 2
    return (earlier_index, later_index) if is_scrolled else None


def _extend_ticker(tickers: list[_Ticker], line: TextDetection) -> _Ticker:
    """Remove and return the one of `tickers` that `line` continues, with its new text, or else return a new one."""
    for ticker in tickers:
        latest = ticker.track.detections[-1]
        if overlap := _find_scrolled_overlap(latest, line):
            ticker.text = ticker.text[: overlap[0] - len(latest.text)] + line.text[overlap[1] :]
            tickers.remove(ticker)
            return ticker
    return _Ticker(TextTrack(), line.text)


def extract_tickers(frames: Sequence[FrameOcr]) -> tuple[list[TextTrack], list[FrameOcr]]:
    """Return a track for each ticker in `frames`, with its whole text, and `frames` without the tickers."""
    tickers = []
    previous_candidates: list[_Ticker] = []
    for frame_index, frame in enumerate(frames):
        candidates = [_extend_ticker(previous_candidates, line) for line in frame.lines]
        for candidate, line in zip(candidates, frame.lines, strict=True):
            candidate.track.frame_indices.append(frame_index)
            candidate.track.detections.append(line)
            if len(candidate.track.detections) == MIN_TICKER_FRAME_COUNT:
                tickers.append(candidate)
        previous_candidates = candidates

    other_frames = [frame._replace(lines=list(frame.lines)) for frame in frames]
    for ticker in tickers:
        for frame_index, line in zip(ticker.track.frame_indices, ticker.track.detections, strict=True):
            other_frames[frame_index].lines.remove(line)
        ticker.track.detections = [ticker.track.box._replace(text=ticker.text)]
    return [ticker.track for ticker in tickers], other_frames
