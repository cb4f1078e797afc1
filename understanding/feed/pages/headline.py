"""Find the line that is the article's headline, which a page's <title> mixes with the names of the site."""

import re
from collections.abc import Sequence
from itertools import accumulate, islice

from rapidfuzz import fuzz

from understanding.feed.markup import HEADING_TAGS
from understanding.feed.pages.blocks import Block
from understanding.feed.pages.boilerplate import is_boilerplate

MAX_HEADLINE_LENGTH = 200
MAX_HEADLINE_LINES = 3
MIN_MATCH_SHARE = 0.25
"""A line matches a declared title of which it is at least this share."""
MIN_SIMILARITY = 65
"""From 0 to 100, for a heading that was reworded in the declared title."""
PARTIAL_MATCH_SCORE = 0.7
OTHER_PART_SCORE = 0.2
"""For a part of a declared title that was taken for the name of a site or a channel. An exact match scores 1."""
MAX_HEADLINE_OFFSET = 3
"""A headline may follow this many lines of the text, such as a kicker."""
MIN_HEADLINE_LENGTH = 6
"""A shorter heading, or a shorter later part of a title, is usually the name of a site or a column."""
MAX_SITE_NAME_LENGTH = 12
"""In characters for Chinese, and twice that otherwise."""

_SEPARATOR = re.compile(r"\s*[_|｜丨]+\s*|\s+[-–—·»:]+\s+|\s*--+\s*|(?<=[^\x00-\x7f])\s*[-–](?!\d)|-(?=[一-鿿])")
_SITE_NAME = re.compile(
    r"\w{1,10}(?:网|網|报|報|社|台|频道|中心|门户|在线|新闻|资讯|财经|博客|客户端|大学|学院)|"
    r"\w{1,20}(?:官网|网站|政府|委员会|管理局|保障局)"
)
_BADGE = re.compile(r"(?:\W|原创|转载|独家|置顶|推荐|精华|热|原|荐|编辑|收藏)*")
_BYLINE = re.compile(r"\W*(?:(?:19|20)\d\d[-/.年]|(?:来源|作者|(?:发布)?(?:时间|日期))[:：])")
_TITLE_ELEMENT = re.compile(r"tit|head(?:line|ing)|biaoti|\bbt\b", re.IGNORECASE)


def find_declared_headline(blocks: Sequence[Block], titles: Sequence[str], site_name: str) -> Block | None:
    """Return the block that best matches one of the declared `titles`. Of equal ones, it is the first heading."""
    normalized_titles = list(filter(None, map(_normalize_title, titles)))
    raw_headlines = list(map(remove_site_names, titles))
    headlines = list(map(_normalize_title, raw_headlines))
    normalized_site_name = _normalize_title(site_name)

    def score_block(block: Block) -> float:
        text = _normalize_title(block.text) if block.length <= MAX_HEADLINE_LENGTH else ""
        if not text or text == normalized_site_name:
            return 0
        is_part = any(text in title and len(text) >= MIN_MATCH_SHARE * len(title) for title in normalized_titles)
        is_overlapping = is_part and any(text in headline or headline in text for headline in headlines)
        is_heading = _score_heading(block) > 1
        if text in headlines:
            score = 1.0
        elif is_overlapping or (is_heading and any(_is_variant(block, headline) for headline in raw_headlines)):
            score = PARTIAL_MATCH_SCORE
        elif is_part and is_heading and not _is_site_name(block.text):
            score = OTHER_PART_SCORE
        else:
            return 0
        return score * _score_heading(block)

    best_block = max(blocks, key=score_block, default=None)
    return best_block if best_block and score_block(best_block) else None


def select_headline(
    blocks: Sequence[Block], declared_headline: Block | None, titles: Sequence[str], text_start: int
) -> Block | None:
    """Return `declared_headline`, or a heading before the index `text_start` if the `titles` only name the site."""
    if declared_headline and declared_headline.index > text_start + MAX_HEADLINE_OFFSET:  # It is in the footer.
        declared_headline = None
    search_start = declared_headline.index + 1 if declared_headline else 0
    headings = [
        block
        for block in blocks[search_start:text_start]
        if 0 < block.length <= MAX_HEADLINE_LENGTH
        and (_score_heading(block) > 1 or _precedes_byline(block, blocks))
        and not is_boilerplate(block)
    ]
    heading = max(reversed(headings), key=_rank_heading, default=None)
    title = get_title(declared_headline, titles)
    if heading is None:
        has_no_title = declared_headline is None and _is_site_name(title)
        return _find_line_above(blocks, text_start) if has_no_title else declared_headline
    may_be_site_name = _is_site_name(title) or (_is_short(title) and len(title) < heading.length)
    if declared_headline is None:
        is_main_heading = heading.element.tag == "h1" and not (heading.is_link or _is_site_name(heading.text))
        return heading if may_be_site_name or is_main_heading else None
    has_menu_between = sum(block.is_link for block in blocks[search_start : heading.index]) > 1
    return heading if may_be_site_name and (has_menu_between or declared_headline.is_link) else declared_headline


def get_title(headline: Block | None, titles: Sequence[str]) -> str:
    """Return the text of `headline` without what the declared `titles` show to be a badge, or else the first title."""
    declared_headlines = list(map(remove_site_names, titles))
    if headline is None:
        return declared_headlines[0] if titles else ""
    if any(_normalize_title(headline.text) in _normalize_title(title) for title in titles):
        return headline.text
    return next((text for text in declared_headlines if _has_badges(headline.text, text)), headline.text)


def join_headline_lines(blocks: Sequence[Block], headline: Block, titles: Sequence[str]) -> str | None:
    """Return the declared headline that `headline` spells together with the lines after it, if there is one."""
    lines = [_normalize_title(block.text) for block in blocks[headline.index : headline.index + MAX_HEADLINE_LINES]]
    joined_texts = set(accumulate(lines)) - {lines[0]}
    return next((text for text in map(remove_site_names, titles) if _normalize_title(text) in joined_texts), None)


def remove_site_names(title: str) -> str:
    """Return `title` without the short parts at its ends that name the site and the channel."""
    bounds = [0, *(bound for separator in _SEPARATOR.finditer(title) for bound in separator.span()), len(title)]
    spans = [(start, end) for start, end in zip(bounds[::2], bounds[1::2], strict=True) if start < end]
    if not spans:
        return title.strip()
    parts = [title[start:end] for start, end in spans]
    # Most sites put the headline first.
    candidates = [
        index
        for index, part in enumerate(parts)
        if not _is_site_name(part) and (index == 0 or len(part) >= MIN_HEADLINE_LENGTH)
    ]
    main_index = max(candidates, key=lambda index: len(parts[index]), default=0)
    indices = [
        index for index, part in enumerate(parts) if index == main_index or not (_is_short(part) or _is_site_name(part))
    ]
    # A short part before the headline is as often a column's name, which belongs to it.
    has_label = indices[0] == 1 and len(parts) > 2 and not _is_site_name(parts[0])
    return title[spans[0 if has_label else indices[0]][0] : spans[indices[-1]][1]].strip()


def _is_variant(heading: Block, headline: str) -> bool:
    """Return whether `heading` is the declared `headline` with badges, or is an <h1> that rewords it."""
    similarity = fuzz.ratio(_normalize_title(heading.text), _normalize_title(headline))
    return _has_badges(heading.text, headline) or (heading.element.tag == "h1" and similarity >= MIN_SIMILARITY)


def _has_badges(text: str, headline: str) -> bool:
    """Return whether `text` is `headline` with a badge before it, or with a byline or a badge after it."""
    prefix, _, suffix = text.partition(headline) if headline else (text, "", "")
    return bool(prefix != text and _BADGE.fullmatch(prefix) and (_BADGE.fullmatch(suffix) or _BYLINE.match(suffix)))


def _find_line_above(blocks: Sequence[Block], text_start: int) -> Block | None:
    """Return the block before the index `text_start`, unless it is too short, a link, a salutation or boilerplate."""
    if not 0 < text_start < len(blocks):
        return None
    block = blocks[text_start - 1]
    is_excluded = block.is_link or block.text.endswith(("：", ":")) or is_boilerplate(block)
    return block if MIN_HEADLINE_LENGTH <= block.length <= MAX_HEADLINE_LENGTH and not is_excluded else None


def _precedes_byline(block: Block, blocks: Sequence[Block]) -> bool:
    """Return whether a byline follows `block`, which identifies a headline that has no heading markup."""
    next_blocks = blocks[block.index + 1 : block.index + 2]
    return not block.is_link and any(_BYLINE.match(next_block.text) for next_block in next_blocks)


def _is_short(part: str) -> bool:
    return len(part) <= MAX_SITE_NAME_LENGTH * (2 if part.isascii() else 1)


def _is_site_name(part: str) -> bool:
    return bool(_SITE_NAME.fullmatch(part))


def _rank_heading(block: Block) -> tuple[bool, float, bool]:
    is_plausible = block.length >= MIN_HEADLINE_LENGTH and not _is_site_name(block.text)
    return is_plausible, _score_heading(block), block.element.tag in HEADING_TAGS


def _score_heading(block: Block) -> float:
    """Return a factor that is above 1 if `block` is marked up as a heading."""
    elements = list(islice(block.element.walk_up(), 2))
    if any(element.tag == "h1" for element in elements):
        score = 2.0
    elif any(element.tag in HEADING_TAGS or _TITLE_ELEMENT.search(element.name) for element in elements):
        score = 1.5
    else:
        score = 1.0
    return score * (0.6 if block.is_link else 1)


def _normalize_title(title: str) -> str:
    return re.sub(r"[\W_]", "", title).casefold()
