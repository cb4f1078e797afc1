"""Join a picture's text lines into paragraphs in reading order, and select the lines that tell its subject.

`aspect_ratio` is the picture's width over its height. All lengths here are fractions of its width.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from understanding.components.ocr.stage import TextDetection
from understanding.components.screen_text.watermark import normalise_ocr_text
from understanding.profile import ImageRole

VERTICAL_ASPECT_RATIO = 1.5
"""A box that is this much taller than it is wide holds a column of text."""
# These are multiples of a line's thickness.
MAX_LINE_GAP = 1.0
MAX_INDENT = 2.5
MAX_RAGGED_WIDTH = 1.2
"""How far short of the margin a wrapped line of Chinese may end."""
MAX_RAGGED_WORD_WIDTH = 5.0
"""The same for a line that breaks between words."""
MIN_WRAPPED_WIDTH = 8.0
MAX_THICKNESS_RATIO = 1.3
"""Lines that differ by more than this have different font sizes."""
MIN_HEADLINE_RATIO = 1.15
"""The thickness of a headline, relative to the median line."""
HEADLINE_SEARCH_COUNT = 6
"""A headline is among this many first paragraphs."""
MAX_HEADLINE_LENGTH = 80
MIN_CAPTION_WIDTH = 0.25
"""Narrower text in a photo is a sign in the scene, or a watermark."""

_CREDIT_PATTERN = re.compile(
    r"^.{0,6}@|©|^.{1,5}号:|^id:|^(?:图片?|摄影|来源)[:/|]|^.?(?:视觉中国|新华网|小红书|抖音|快手)$"
)
_LIST_ITEM_PATTERN = re.compile(r"\d{1,2}(?:[、 ]|[.)](?!\d))|[•·●■-]")


class _Line(NamedTuple):
    """A line with equal units on both axes. A column is rotated, so that it reads like a row."""

    text: str
    left: float
    top: float
    right: float
    bottom: float

    @property
    def thickness(self) -> float:
        return self.bottom - self.top


@dataclass
class _Paragraph:
    text: str
    first_line: _Line
    last_line: _Line


def _is_column(line: TextDetection, aspect_ratio: float) -> bool:
    return len(line.text) > 1 and line.height / aspect_ratio > VERTICAL_ASPECT_RATIO * line.width


def _sort_by_rows(lines: Sequence[_Line]) -> list[_Line]:
    """Sort from the top, and from the left among the lines that share a row."""
    rows: list[list[_Line]] = []
    for line in sorted(lines, key=lambda line: line.top + line.bottom):
        if rows and line.top < (rows[-1][0].top + rows[-1][0].bottom) / 2:
            rows[-1].append(line)
        else:
            rows.append([line])
    return [line for row in rows for line in sorted(row, key=lambda line: line.left)]


def _is_continuation(previous: _Line, line: _Line, margin: float) -> bool:
    """Return whether `line` is directly below `previous`, which was wrapped at the right `margin`."""
    thickness = previous.thickness
    ragged_width = MAX_RAGGED_WORD_WIDTH if previous.text.isascii() else MAX_RAGGED_WIDTH
    return (
        thickness / 2 < line.top - previous.top < (1 + MAX_LINE_GAP) * thickness
        and -MAX_INDENT * thickness < line.left - previous.left < thickness
        and 1 / MAX_THICKNESS_RATIO < line.thickness / thickness < MAX_THICKNESS_RATIO
        and previous.right - previous.left > MIN_WRAPPED_WIDTH * thickness
        and previous.right > margin - ragged_width * thickness
        and not _LIST_ITEM_PATTERN.match(line.text)
    )


def _group_lines(lines: Sequence[_Line]) -> list[_Paragraph]:
    paragraphs: list[_Paragraph] = []
    for line in _sort_by_rows(lines):
        margin = max(other.right for other in lines if abs(other.left - line.left) <= MAX_INDENT * line.thickness)
        for paragraph in reversed(paragraphs):
            if _is_continuation(paragraph.last_line, line, margin):
                separator = " " if paragraph.last_line.text.isascii() and line.text[0].isascii() else ""
                paragraph.text += separator + line.text
                paragraph.last_line = line
                break
        else:
            paragraphs.append(_Paragraph(line.text, line, line))
    return paragraphs


def _find_paragraphs(lines: Sequence[TextDetection], aspect_ratio: float) -> list[_Paragraph]:
    """Return the paragraphs of the rows, and then those of the columns, which are read from the right."""
    rows = []
    columns = []
    for line in lines:
        top = line.top / aspect_ratio
        bottom = line.bottom / aspect_ratio
        if _is_column(line, aspect_ratio):
            columns.append(_Line(line.text, top, -line.right, bottom, -line.left))
        else:
            rows.append(_Line(line.text, line.left, top, line.right, bottom))
    return _group_lines(rows) + _group_lines(columns)


def join_lines(lines: Sequence[TextDetection], aspect_ratio: float) -> str:
    """Return the text of `lines` with a line for each paragraph, so that a word at a line break stays whole."""
    return "\n".join(paragraph.text for paragraph in _find_paragraphs(lines, aspect_ratio))


def find_headline(lines: Sequence[TextDetection], aspect_ratio: float) -> str:
    """Return the early paragraph with the largest font, or the first if none stands out. Empty if it is too long."""
    paragraphs = [paragraph for paragraph in _find_paragraphs(lines, aspect_ratio) if len(paragraph.text) > 1]
    if not paragraphs:
        return ""
    headline = max(paragraphs[:HEADLINE_SEARCH_COUNT], key=lambda paragraph: paragraph.first_line.thickness)
    median_thickness = median(paragraph.first_line.thickness for paragraph in paragraphs)
    if headline.first_line.thickness < MIN_HEADLINE_RATIO * median_thickness:
        headline = paragraphs[0]
    return headline.text if len(headline.text) <= MAX_HEADLINE_LENGTH else ""


def _is_caption(line: TextDetection, aspect_ratio: float) -> bool:
    """A single Latin word in a photo is a brand or a web address, which must not make the item English."""
    is_single_word = line.text.isascii() and " " not in line.text
    return max(line.width, line.height / aspect_ratio) >= MIN_CAPTION_WIDTH and not is_single_word


def select_subject_lines(lines: Sequence[TextDetection], aspect_ratio: float, role: ImageRole) -> list[TextDetection]:
    """Return `lines` without account names and credits and, for a photo, only its captions."""
    return [
        line
        for line in lines
        if not _CREDIT_PATTERN.search(normalise_ocr_text(line.text))
        and (role == "document" or _is_caption(line, aspect_ratio))
    ]
