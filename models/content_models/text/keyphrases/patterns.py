"""Finds the spans of a normalised text whose boundaries follow from its spelling, and not from word segmentation."""

import re
from collections.abc import Iterator

from content_models.text.passage import HAN_RANGE

type Offsets = tuple[int, int]
"""The start and the end of a span."""

_SHARP_LANGUAGE = r"(?<![A-Za-z0-9])[CFcf]#"
_MARKUP_PATTERN = re.compile(
    rf"{_SHARP_LANGUAGE}|#(?P<hashtag>[^\s#@,。!?:;、]{{2,20}})|《(?P<title>[^《》\n]{{2,20}})》"
)
"""The first alternative has no group. It consumes the `#` of C#, which starts no hashtag."""

_MODEL_NUMBER = r" \d{1,3}[A-Za-z]?(?![\d.:%年月日号万亿元个天岁分名人次])"
_MODEL_SUFFIX = r" (?:Pro|Max|Plus|Ultra|[Mm]ini|Air|Lite|SE)"
_TECHNICAL_NAME_PATTERN = re.compile(
    "|".join(
        [
            rf"(?<![A-Za-z0-9])(?:[A-Za-z]+\+\+|[A-Za-z]*\.NET)|{_SHARP_LANGUAGE}",
            # Products: Mate 70 Pro, iPhone 16, and in Chinese text also Wi-Fi 7 and Model Y.
            rf"(?<![A-Za-z0-9])[a-z]?[A-Z][A-Za-z0-9]*(?:{_MODEL_NUMBER})?(?:{_MODEL_SUFFIX})+(?![A-Za-z])",
            rf"(?<![A-Za-z0-9])[A-Z]?[a-z]+[A-Z][a-z]+{_MODEL_NUMBER}(?![A-Za-z])",
            rf"(?<=[{HAN_RANGE}])[A-Z][a-z][A-Za-z-]*(?:{_MODEL_NUMBER}| [A-Z])(?![A-Za-z0-9])",
            # Aircraft and missiles: 歼-20.
            r"(?:东风|红旗|鹰击|霹雳|巨浪|[歼轰运直苏米图安])-\d{1,3}[A-Z]?(?![\d.])",
        ]
    )
)
_DATELINE_PATTERN = re.compile(
    rf"(?:中新[网社]|新华[网社]|人民网|央视网|环球网)[{HAN_RANGE}]{{0,6}}\d{{1,2}}月\d{{1,2}}日电"
)
_COLUMN_NAME_PATTERN = re.compile(
    rf"(?<=.{{8}}[|丨]) ?([{HAN_RANGE}]{{2,4}})$|^([{HAN_RANGE}]{{2,4}}) ?[|丨](?=.{{8}})"
)

_JAPANESE_PHRASE_PATTERN = re.compile(
    rf"[\u30a1-\u30fa\u30fc]{{2,}}|(?P<kanji>[{HAN_RANGE}々]{{2,}})|[A-Za-z][A-Za-z0-9]+"
)
_OKURIGANA_PATTERN = re.compile("(?![のをにはがでともやへかなだすしさ])[\u3041-\u3096]")
"""A hiragana that starts no particle and no auxiliary, and so inflects the kanji before it."""


def find_hashtag_spans(text: str) -> set[Offsets]:
    """Return the span of each hashtag in `text`, without its `#`."""
    return {match.span("hashtag") for match in _MARKUP_PATTERN.finditer(text) if match["hashtag"]}


def find_whole_name_spans(text: str) -> set[Offsets]:
    """Return the spans of which no part is a phrase: titles of works, and names such as C++ or iPhone 16 Pro."""
    title_spans = {match.span("title") for match in _MARKUP_PATTERN.finditer(text) if match["title"]}
    return title_spans | {match.span() for match in _TECHNICAL_NAME_PATTERN.finditer(text)}


def find_dateline_offsets(text: str) -> set[int]:
    """Return the character offsets in `text` of news datelines, which give a story's origin and not its subject."""
    return {offset for match in _DATELINE_PATTERN.finditer(text) for offset in range(*match.span())}


def find_column_names(headline: str) -> set[str]:
    """Return the names of the publisher's columns, which a vertical bar separates from the rest of `headline`."""
    return {match[1] or match[2] for match in _COLUMN_NAME_PATTERN.finditer(headline)}


def find_japanese_phrase_spans(text: str) -> Iterator[Offsets]:
    """Yield the runs of kanji, of katakana and of Latin letters in `text`, which are nearly always nouns."""
    for match in _JAPANESE_PHRASE_PATTERN.finditer(text):
        start, end = match.span()
        if match["kanji"] and _OKURIGANA_PATTERN.match(text, end):
            end -= 1
        if end - start > 1:
            yield start, end
