"""Splits an encoded text into segments of a few sentences, so that one paragraph of a long body can be scored."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from content_models.text.passage import Passage

MIN_SEGMENT_TOKENS = 24
MAX_SEGMENT_TOKENS = 72
"""A text of at most this many tokens is one segment."""
STATE_LAYER_INDEX = 1
"""Of the layers in a token's state. The middle one scores as well as all three, at a third of the cost."""
_SENTENCE_END_PATTERN = re.compile(r"[。!?]+”?|\n|\.(?= )")


class Segment(NamedTuple):
    """Consecutive sentences of a text."""

    text: str
    token_count: int
    embedding: np.ndarray
    """The mean of its tokens' states in the layer STATE_LAYER_INDEX [width]."""


type SegmentedDocument = Sequence[Segment]
"""The segments of all texts of an item. There is at least one, and the first is the headline."""


def find_segment_starts(passage: Passage) -> list[int]:
    """Return the first token index of each segment, which is the start of a sentence if one is in range.

    The text is split from its end, so that a short closing advertisement is not diluted by the text before it.
    """
    end = len(passage.ids)
    if end <= MAX_SEGMENT_TOKENS:
        return [0]
    sentence_offsets = [match.end() for match in _SENTENCE_END_PATTERN.finditer(passage.text)]
    sentence_starts = np.searchsorted(passage.offsets[:, 1], sentence_offsets, side="right").tolist()
    starts = []
    while end > MAX_SEGMENT_TOKENS:
        min_start = max(MIN_SEGMENT_TOKENS, end - MAX_SEGMENT_TOKENS)
        max_start = end - MIN_SEGMENT_TOKENS
        candidates = sentence_starts[bisect_left(sentence_starts, min_start) : bisect_right(sentence_starts, max_start)]
        end = candidates[-1] if candidates else (min_start + max_start) // 2
        starts.append(end)
    return [0, *reversed(starts)]


def split_segments(passage: Passage) -> list[Segment]:
    """Return the segments of `passage`, which must have `states` and at least one token."""
    starts = find_segment_starts(passage)
    ends = [*starts[1:], len(passage.ids)]
    width = len(passage.vector)
    columns = slice(STATE_LAYER_INDEX * width, (STATE_LAYER_INDEX + 1) * width)
    return [
        Segment(
            passage.text[passage.offsets[start, 0] : passage.offsets[end - 1, 1]],
            end - start,
            np.add.reduce(passage.states[start:end, columns], dtype=np.float32) / (end - start),
        )
        for start, end in zip(starts, ends, strict=True)
    ]
