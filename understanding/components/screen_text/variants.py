"""Tell the variants of a line apart: a misreading, another caption that is nearly the same, or a line being typed."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from understanding.components.screen_text.tracks import CERTAIN_SCORE, MAX_FRAME_STEP, TextTrack
from understanding.components.screen_text.watermark import normalise_ocr_text

UNDOUBTED_SCORE = 0.98
"""The score that a variant needs to be its own caption if it is in one frame only, or if it interrupts another."""
MAX_FRAGMENT_SHIFT = 0.3
"""The end of a partly read line is this near to that of the whole line, in character widths."""
_ONE_WORD_PATTERN = re.compile(r"[a-z0-9']+|\w{1,2}")
"""A word in Latin script, or one of two Chinese characters."""


def _extract_letters(text: str) -> str:
    """Return the letters and digits of `text`. OCR is unreliable on spaces and punctuation."""
    return re.sub(r"\W", "", normalise_ocr_text(text))


def _split_runs(track: TextTrack) -> list[TextTrack]:
    """Split `track` wherever its letters change."""
    runs = []
    pairs = zip(track.frame_indices, track.detections, strict=True)
    for _, run_pairs in groupby(pairs, key=lambda pair: _extract_letters(pair[1].text)):
        frame_indices, detections = zip(*run_pairs, strict=True)
        runs.append(TextTrack(list(frame_indices), list(detections)))
    return runs


def _is_reliable(runs: Sequence[TextTrack], index: int) -> bool:
    """Return whether `runs[index]` is what the screen showed, and not a misreading of its neighbours."""
    run = runs[index]
    is_brief = len(run.detections) == 1
    neighbour_letters = {_extract_letters(neighbour.text) for neighbour in runs[max(0, index - 1) : index + 2]}
    is_interruption = 0 < index < len(runs) - 1 and len(neighbour_letters) == 2
    if is_brief and is_interruption:
        return False
    # In English, the spaces lower the score of a right reading.
    is_doubted = is_interruption or (is_brief and not run.text.isascii())
    return run.best_score >= (UNDOUBTED_SCORE if is_doubted else CERTAIN_SCORE)


def _is_same_line(earlier: TextTrack, later: TextTrack) -> bool:
    """Return whether the runs have the same letters, apart from an end that one of them has covered or cut off."""
    earlier_letters = _extract_letters(earlier.text)
    later_letters = _extract_letters(later.text)
    shorter, longer = sorted((earlier_letters, later_letters), key=len)
    max_shift = MAX_FRAGMENT_SHIFT * earlier.box.width / len(earlier.text)
    lacks_start = longer.endswith(shorter) and abs(earlier.box.right - later.box.right) < max_shift
    loses_end = earlier_letters.startswith(later_letters) and abs(earlier.box.left - later.box.left) < max_shift
    return shorter == longer or lacks_start or loses_end


def split_similar_captions(track: TextTrack) -> Iterator[TextTrack]:
    """Yield each caption in `track`, whose readings were linked because they are similar.

    A caption starts at a reliable reading that differs from the previous reliable one. Text in the scene is not
    split, because its readings vary although it does not.
    """
    if not track.may_be_overlaid:
        yield track
        return
    runs = _split_runs(track)
    caption = TextTrack()
    reliable_run = None
    for index, run in enumerate(runs):
        if _is_reliable(runs, index):
            if reliable_run and not _is_same_line(reliable_run, run):
                yield caption
                caption = TextTrack()
                reliable_run = None
            reliable_run = reliable_run or run
        caption.frame_indices += run.frame_indices
        caption.detections += run.detections
    yield caption


def _is_typed_prefix(earlier: TextTrack, later: TextTrack) -> bool:
    """Return whether `earlier` is `later` before all of it was typed.

    A caption that stays for several frames, and then gains just one word, is followed by another caption.
    """
    earlier_letters = _extract_letters(earlier.text)
    later_letters = _extract_letters(later.text)
    if earlier.best_score < CERTAIN_SCORE:
        earlier_letters = earlier_letters[:-1]  # the last character may be half drawn
    if not earlier_letters or not later_letters.startswith(earlier_letters) or later_letters == earlier_letters:
        return False
    added_text = later.text[len(earlier.text) :].strip(" ,，.。!！?？").lower()
    is_held = len(earlier.detections) > 1 or added_text.isdigit()
    adds_one_word = bool(_ONE_WORD_PATTERN.fullmatch(added_text))
    is_in_same_row = abs(earlier.box.top - later.box.top) < min(earlier.box.height, later.box.height)
    return is_in_same_row and not (is_held and adds_one_word)


def join_typed_lines(tracks: Sequence[TextTrack]) -> list[TextTrack]:
    """Return `tracks` without the prefixes of typed lines. Each whole line starts when its first prefix did."""
    tracks_by_last_frame: dict[int, list[TextTrack]] = {}
    for track in sorted(tracks, key=lambda track: track.frame_indices[0]):
        first_index = track.frame_indices[0]
        for last_index in range(first_index - MAX_FRAME_STEP, first_index):
            ended_tracks = tracks_by_last_frame.get(last_index, [])
            if prefix := next((ended for ended in ended_tracks if _is_typed_prefix(ended, track)), None):
                ended_tracks.remove(prefix)
                track.frame_indices = prefix.frame_indices + track.frame_indices
        tracks_by_last_frame.setdefault(track.frame_indices[-1], []).append(track)
    return [track for ended_tracks in tracks_by_last_frame.values() for track in ended_tracks]
