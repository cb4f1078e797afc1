"""Select the blocks of a page's article.

Trafilatura finds most articles, but on Chinese portals it adds rankings and related stories, and drops short lines.
So its result only weighs the blocks. The article is the element with the most weight, extended up to the boilerplate.
"""

import re
import warnings
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, islice, takewhile

from understanding.errors import UserError
from understanding.feed.markup import HEADING_TAGS
from understanding.feed.pages.blocks import Block, Element, render_blocks
from understanding.feed.pages.boilerplate import find_teasers, is_boilerplate, is_end_marker, is_legal_notice

UNEXTRACTED_WEIGHT = 0.4
"""The factor for text that trafilatura omits."""
FRAGMENT_WEIGHT = 0.3
"""The factor for a line that is neither a sentence nor a <p> of the <article>, as a line of verse is."""
OUTLYING_WEIGHT = 0.15
"""The factor for text before the headline, text after an end marker or </article>, and teasers."""
LEVEL_DECAY = 0.7
"""The share of a block's weight that passes from one enclosing element to the next larger one."""
MAX_LEVEL_COUNT = 5
LINK_PENALTY = 0.3
"""For each character of the links in an element."""
MIN_ARTICLE_PARAGRAPHS = 3
"""An <article> with fewer may be a summary or a teaser."""
MAX_BLOCK_COUNT = 20_000
MAX_GAP_BLOCKS = 3
"""The article is not extended past more links and boilerplate lines than this."""

_PARAGRAPH_TAGS = frozenset(["p", "li", "pre", "tr", "dd", "dt", "figcaption", *HEADING_TAGS])
_CHROME_TAGS = ("nav", "aside", "footer")
_CHROME_NAME = re.compile(
    r"comment|relate|recomm?end|share|sharing|footer|sidebar|crumb|copyright|disclaim|newsletter|subscri|advert|popup|"
    r"login|cookie|promo|qrcode|toolbar|pinglun|tuijian|xiangguan|fenxiang|byline|"
    r"(?<![a-z])(?:foot|nav|navbar|navigation|menu|side|aside|ads?|hot|rank|tags|reply|cmt|modal|statement|bio|"
    r"author|links|qr|cta)(?![a-z])"
)
_SUMMARY_NAME = re.compile(r"abstract|summary|intro|desc|zhaiyao|daodu|(?<![a-z])(?:lead|dek)", re.IGNORECASE)
_SUMMARY_LABEL = re.compile(r"\W*(?:内容)?(?:摘要|导读|导语|核心提示|提要)")
_READ_MORE = re.compile(r"(?:展开|阅读|查看)(?:剩余|余下)?全[文部]|展开剩余")
_FIGURE_NAME = re.compile(r"figure|photo|gallery|picture|(?<![a-z])(?:pic|img|image)s?(?![a-z])", re.IGNORECASE)


def select_article_blocks(blocks: Sequence[Block], headline: Block | None) -> list[Block]:
    """Return the article among a page's `blocks`, with the boilerplate at its ends."""
    if not any(block.is_link or _is_chrome(block.element) for block in blocks) and _has_one_parent(blocks):
        return list(blocks)
    if len(blocks) > MAX_BLOCK_COUNT:
        raise UserError(f"the page has {len(blocks):,} lines, and the limit is {MAX_BLOCK_COUNT:,}")
    return _ArticleSelector(blocks, headline, _extract_text(blocks)).select_blocks()


def _has_one_parent(blocks: Sequence[Block]) -> bool:
    """Return whether `blocks` are a plain document, whose paragraphs are not divided among named elements."""
    return len({block.element.parent for block in blocks if block.element.parent and block.element.parent.name}) <= 1


def _extract_text(blocks: Sequence[Block]) -> str:
    """Return trafilatura's main text, without whitespace. Omitting the links saves most of its time."""
    with warnings.catch_warnings(action="ignore"):  # It imports urllib3's optional SOCKS support.
        import trafilatura

    markup = render_blocks(block for block in blocks if block.text and not block.is_link)
    return "".join((trafilatura.extract(markup, fast=True, include_comments=False) or "").split())


def _is_chrome(element: Element) -> bool:
    """Return whether the markup of `element` says that it is not content."""
    return element.is_hidden or element.tag in _CHROME_TAGS or _is_chrome_name(element.name)


def _is_chrome_name(name: str) -> bool:
    return bool(name and _CHROME_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower()))


def _is_link_card(block: Block) -> bool:
    """Return whether `block` is a link in a <figure>, which is how other articles are inserted between paragraphs."""
    return block.is_link and not block.images and block.element.find_enclosing("figure") is not None


class _ArticleSelector:
    def __init__(self, blocks: Sequence[Block], headline: Block | None, extracted_text: str) -> None:
        self._blocks = blocks
        self._start = headline.index + 1 if headline else 0
        self._candidates = {
            block
            for block in blocks
            if block.text and not (block is headline or block.is_link or is_boilerplate(block))
        }
        self._extracted = {block for block in self._candidates if "".join(block.text.split()) in extracted_text}
        self._teasers = find_teasers(blocks)
        self._chrome = self._find_chrome(self._find_wrappers(headline))

    def select_blocks(self) -> list[Block]:
        # A page whose only prose is in elements that are named like chrome has named them badly.
        if not any(block.is_prose for block in self._candidates - self._chrome):
            self._chrome = {block for block in self._chrome if block not in self._extracted or not block.is_prose}
        container = self._select_container()
        if container is None:
            return self._list_gallery()
        start = self._start if container.start < self._start < container.end else container.start
        core = [block for block in self._blocks[start : container.end] if block not in self._chrome]
        signatures = {_get_signature(block) for block in core if block.is_prose}
        before = self._extend_backwards(start, signatures)
        has_ended = any(map(is_end_marker, core[-MAX_GAP_BLOCKS:]))
        return [*before, *core, *([] if has_ended else self._extend_forwards(container, signatures))]

    def _list_gallery(self) -> list[Block]:
        """Return the pictures of a page that has no text."""
        blocks = takewhile(lambda block: not is_end_marker(block), self._blocks[self._start :])
        return [block for block in blocks if not (block.text or block in self._chrome)]

    def _find_wrappers(self, headline: Block | None) -> set[Element]:
        """Return the elements that hold the article whatever their markup says, such as <div class="has-sidebar">."""
        prose = [block for block in self._blocks[self._start :] if block in self._extracted and block.is_prose]
        is_collapsed = any(_READ_MORE.search(block.text) for block in self._blocks if not block.is_prose)
        wrappers = set(headline.element.walk_up()) if headline else set()
        offsets = list(accumulate(block.length for block in prose))
        if prose:
            # The article starts with the first extracted prose, and has at least half of it.
            median_block = prose[bisect_right(offsets, offsets[-1] / 2)]
            wrappers.update(element for element in prose[0].element.walk_up() if median_block.index < element.end)
        if is_collapsed:  # The rest of the article is hidden beside its first paragraphs.
            parents = {block.element.parent for block in prose}
            ancestors = (
                element for block in self._blocks if block.is_prose for element in islice(block.element.walk_up(), 2)
            )
            wrappers.update(element for element in ancestors if element.is_hidden and element.parent in parents)
        return wrappers

    def _find_chrome(self, wrappers: set[Element]) -> set[Block]:
        """Return the blocks that are inside a chrome element other than `wrappers`, and the link cards."""
        is_chrome_by_element: dict[Element | None, bool] = {None: False}
        for block in self._blocks:
            new_elements = []
            for element in block.element.walk_up():
                if element in is_chrome_by_element:
                    break
                new_elements.append(element)
            for element in reversed(new_elements):
                is_chrome = element not in wrappers and _is_chrome(element)
                is_chrome_by_element[element] = is_chrome or is_chrome_by_element[element.parent]
        return {block for block in self._blocks if is_chrome_by_element[block.element] or _is_link_card(block)}

    def _select_container(self) -> Element | None:
        scores: dict[Element, float] = {}
        article = self._find_article_element()
        end = min(self._find_end_marker(), article.end if article else len(self._blocks))
        for block in self._blocks:
            if block not in self._candidates or block in self._chrome:
                continue
            weight = float(block.length - block.link_length)
            weight *= 1 if block in self._extracted else UNEXTRACTED_WEIGHT
            is_paragraph = article and block.element.parent is article and block.element.tag == "p"
            weight *= 1 if block.is_prose or is_paragraph else FRAGMENT_WEIGHT
            weight *= 1 if self._start <= block.index < end and block not in self._teasers else OUTLYING_WEIGHT
            for element in _list_containers(block):
                scores[element] = scores.get(element, 0) + weight
                weight *= LEVEL_DECAY
        link_lengths = (block.length if block.is_link and block not in self._chrome else 0 for block in self._blocks)
        offsets = list(accumulate(link_lengths, initial=0))

        def score_element(element: Element) -> float:
            link_length = offsets[element.end] - offsets[element.start]
            return scores[element] ** 2 / (scores[element] + LINK_PENALTY * link_length + 1)

        return max(scores, key=score_element, default=None)

    def _find_article_element(self) -> Element | None:
        """Return the <article> whose own <p> elements start the text after the headline, if there are several."""
        blocks = [
            block
            for block in self._blocks[self._start :]
            if block in self._candidates and block not in self._chrome and (block.is_prose or block.element.tag == "p")
        ]
        parents = [block.element.parent for block in blocks[:MIN_ARTICLE_PARAGRAPHS] if block.element.tag == "p"]
        parent = parents[0] if self._start and len(parents) == MIN_ARTICLE_PARAGRAPHS else None
        return parent if parent and parent.tag == "article" and set(parents) == {parent} else None

    def _find_end_marker(self) -> int:
        """Return the index of the first end marker after the headline that follows prose other than a summary.

        A marker in chrome is ignored if a later paragraph has the signature of an earlier one.
        """
        signature_by_block = {
            block: _get_signature(block)
            for block in self._blocks[self._start :]
            if block.is_prose and block in self._candidates and block not in self._chrome and not _is_summary(block)
        }
        last_index_by_signature = {signature: block.index for block, signature in signature_by_block.items()}
        last_prose_index = -1
        for block in self._blocks[self._start :]:
            is_inserted = block in self._chrome and block.index < last_prose_index
            if block in signature_by_block:
                last_prose_index = max(last_prose_index, last_index_by_signature[signature_by_block[block]])
            elif last_prose_index >= 0 and not is_inserted and is_end_marker(block):
                return block.index
        return len(self._blocks)

    def _extend_backwards(self, start: int, signatures: set[object]) -> list[Block]:
        """Return the lead, the pictures and the paragraphs of the article that precede the block at `start`."""
        has_headline = 0 < self._start <= start
        blocks = []
        gap_count = 0
        for block in reversed(self._blocks[self._start if has_headline else 0 : start]):
            if block in self._chrome:
                continue
            if is_end_marker(block) or gap_count > MAX_GAP_BLOCKS:
                break
            if not block.text:
                is_accepted = has_headline and _matches_name(block, _FIGURE_NAME)
            elif block in self._candidates:
                is_lead = has_headline and block.is_prose and block.text.endswith(("。", "."))
                is_accepted = is_lead or self._continues_article(block, signatures)
            else:
                is_accepted = False
                gap_count += 1
            if is_accepted:
                blocks.append(block)
        return blocks[::-1]

    def _extend_forwards(self, container: Element, signatures: set[object]) -> list[Block]:
        """Return the blocks after `container` up to the last one that continues the article."""
        blocks: list[Block] = []
        pending_blocks: list[Block] = []
        link_count = 0
        article = container.find_enclosing("article")
        is_interrupted = is_boilerplate(self._blocks[container.end - 1])
        for block in self._blocks[container.end :]:
            is_interrupted |= article is not None and block.index >= article.end
            if block in self._chrome:
                is_interrupted |= is_end_marker(block) or is_legal_notice(block)
                continue
            if is_end_marker(block) or block.element.tag == "h1" or (is_legal_notice(block) and block.is_prose):
                break
            # Past a list, a credit or </article>, only extracted paragraphs with the article's markup count.
            is_resumed = block.is_prose and block in self._extracted and _get_signature(block) in signatures
            if is_resumed or (not is_interrupted and self._continues_article(block, signatures)):
                blocks += [block] if is_interrupted else [*pending_blocks, block]
                pending_blocks = []
                link_count = 0
                is_interrupted = False
            elif block.is_link:
                link_count += 1
                is_interrupted |= link_count > MAX_GAP_BLOCKS
            elif is_boilerplate(block):
                is_interrupted = True
            else:
                pending_blocks.append(block)
        return blocks

    def _continues_article(self, block: Block, signatures: set[object]) -> bool:
        is_extracted_prose = block.is_prose and block in self._extracted and block not in self._teasers
        return block in self._candidates and (is_extracted_prose or _get_signature(block) in signatures)


def _list_containers(block: Block) -> list[Element]:
    """Return the innermost elements around `block`, each of which has more blocks than the one before."""
    containers: list[Element] = []
    for element in block.element.walk_up():
        if element is block.element and element.tag in _PARAGRAPH_TAGS:
            continue
        if not containers or element.end - element.start > containers[-1].end - containers[-1].start:
            containers.append(element)
            if len(containers) == MAX_LEVEL_COUNT:
                break
    return containers


def _get_signature(block: Block) -> object:
    """Return a value that is equal for paragraphs of one article, even where it is divided among several elements."""
    element = block.element
    parent = element.parent or element
    return element.tag, element.name, parent.name or parent.parent, parent.tag


def _is_summary(block: Block) -> bool:
    return _matches_name(block, _SUMMARY_NAME) or bool(_SUMMARY_LABEL.match(block.text))


def _matches_name(block: Block, pattern: re.Pattern[str]) -> bool:
    """Return whether `pattern` matches the tag or the name of the element of `block`, or of that element's parent."""
    return any(pattern.search(f"{element.tag} {element.name}") for element in islice(block.element.walk_up(), 2))
