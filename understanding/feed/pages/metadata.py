"""Read a page's declared metadata, and find the author and the time of publication."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from selectolax.lexbor import LexborHTMLParser

from understanding.feed.markup import decode_character_references
from understanding.feed.pages.blocks import Block
from understanding.tables.cells import normalize_header

MAX_AUTHOR_LENGTH = 50
MAX_BYLINE_LENGTH = 120

_ARTICLE_TYPE = re.compile(r"Article|Posting|Report")
_AUTHOR_KEYS = ("author", "article:author", "og:article:author", "dc.creator", "byl")
_TIME_KEYS = "ld:datepublished article:publishedtime datepublished pubdate publishdate publishtime dc.date date".split()
_TIME_KEY = re.compile(r"(?:pub|release|creat|post).*(?:time|date)|^date")
_DATE = re.compile(
    r"(?<!\d)(?:19|20)\d\d\s?[-/.年]\s?\d\d?\s?[-/.月]\s?\d\d?(?!\d(?!\d?:))日?"
    r"(?P<clock>[T\s]*\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?|"
    r"\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.? \d\d?, \d{4}"
)
_NAME_DELIMITERS = r"\s|｜丨/()（）【】\[\]"
_NEXT_LABEL = r"(?:来源|(?:责任)?编辑|责编|作者|(?:发布)?(?:时间|日期))[:：]"
_NAME = rf"([^:：{_NAME_DELIMITERS}]+?)(?=$|[{_NAME_DELIMITERS}]|{_NEXT_LABEL})"
_WRITER = re.compile(
    rf"(?:作者\s*[:：|｜丨/]|(?<!\w)文\s*[|｜丨/]|记者\s*[:：])\s*{_NAME}|(?:^|\d )[Bb]y ((?:[A-Z][\w.'-]* ?){{2,4}})"
)
_PUBLISHER = re.compile(rf"[来來]源\s*[:：|｜丨]\s*{_NAME}")
_PLACEHOLDER_AUTHOR = re.compile(
    r"\d+|.*://.*|admin|佚名|未知|不详|本站\w*|本网\w*|网络|互联网|原创|小编", re.IGNORECASE
)
_AUTHOR_ELEMENT = re.compile(r"author[-_ ]?name|\bauthor\b(?![-_])", re.IGNORECASE)


def read_metadata(page: LexborHTMLParser) -> dict[str, str]:
    """Return the values of `page`'s <meta> elements by normalized name, and of its JSON-LD article as "ld:KEY"."""
    metadata: dict[str, str] = {}
    for node in page.css("meta[content]"):
        attributes = node.attributes
        if content := (attributes["content"] or "").strip():
            for name in filter(None, map(attributes.get, ("property", "name", "itemprop"))):
                metadata.setdefault(normalize_header(name), decode_character_references(content))
    for script in page.css('script[type="application/ld+json"]'):
        with suppress(ValueError, RecursionError):
            for article in _find_articles(json.loads(script.text(), strict=False)):
                for key in ("headline", "author", "datePublished"):
                    if text := _get_name(article.get(key)):
                        metadata.setdefault(f"ld:{key.lower()}", decode_character_references(text))
    return metadata


def find_author(metadata: dict[str, str], byline_blocks: Sequence[Block], site_title: str) -> str | None:
    """Return the writer, or else the publisher that the byline credits. A name in `site_title` is the site's."""
    lines = [block.text for block in byline_blocks if block.length <= MAX_BYLINE_LENGTH]
    declared_names = [metadata[key].removeprefix("By ") for key in _AUTHOR_KEYS if key in metadata]
    candidates = [
        metadata.get("ld:author", ""),
        *(match[1] or match[2] for match in map(_WRITER.search, lines) if match),
        *(name for name in declared_names if name not in site_title or f"by {name}" in site_title),
        *(block.text for block in byline_blocks if _AUTHOR_ELEMENT.search(block.element.name) and not block.is_prose),
        *(match[1] for match in map(_PUBLISHER.search, lines) if match),
    ]
    names = (candidate.strip() for candidate in candidates)
    return next((name for name in names if _is_name(name)), None)


def find_publication_time(metadata: dict[str, str], byline_blocks: Sequence[Block], time_attribute: str) -> str | None:
    """Return the text of the declared or displayed date, with the time of day if any of them has it."""
    texts = [
        *(metadata[key] for key in _TIME_KEYS if key in metadata),
        *(block.text for block in byline_blocks if block.length <= MAX_BYLINE_LENGTH and "。" not in block.text),
        time_attribute,
        *(value for key, value in metadata.items() if _TIME_KEY.search(key)),
    ]
    dates = list(filter(None, map(_DATE.search, texts)))
    if not dates:
        return None
    same_dates = (date for date in dates if date["clock"] and _get_day(date[0]) == _get_day(dates[0][0]))
    return next(same_dates, dates[0])[0]


def _get_day(date: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", date)[:3]]


def _is_name(text: str) -> bool:
    is_label = re.search(r"[:：]", text) or _DATE.search(text)
    return 0 < len(text) <= MAX_AUTHOR_LENGTH and not (is_label or _PLACEHOLDER_AUTHOR.fullmatch(text))


def _find_articles(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        for entry in value:
            yield from _find_articles(entry)
    elif isinstance(value, dict):
        if _ARTICLE_TYPE.search(str(value.get("@type"))):
            yield value
        yield from _find_articles(value.get("@graph"))


def _get_name(value: Any) -> str:
    if isinstance(value, list) and value:
        return _get_name(value[0])
    if isinstance(value, dict):
        return _get_name(value.get("name"))
    return value.strip() if isinstance(value, str) else ""
