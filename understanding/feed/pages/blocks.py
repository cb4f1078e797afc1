"""Flatten a page to its lines of text and its pictures, each with the element that contains it."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from selectolax.lexbor import LexborNode

from understanding.feed.markup import BLOCK_TAGS, HEADING_TAGS, normalize_spaces

MIN_LINK_SHARE = 0.7
"""A line is a link if at least this share of its characters is inside links."""
MIN_SENTENCE_LENGTH = 10

_SKIPPED_TAGS = frozenset(
    "script style noscript template svg iframe button select textarea head rt rp video audio object canvas".split()
)
_NAME_ATTRIBUTES = ("id", "class", "role", "itemprop", "data-component", "data-testid")
"""Where class names are generated hashes, only the data attributes are descriptive."""
_SENTENCE_PUNCTUATION = re.compile(r"[，。！？；…]|[^\W\d][,.!?;](?:\s|$|[”\"'’])|[一-鿿],")
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_INVISIBLE_CHARACTERS = " \u3000\u200b\u200d\ufeff\u2003\u2002"


@dataclass(eq=False)
class Element:
    """A block-level element, which contains the blocks from index `start` up to, but excluding, `end`."""

    tag: str
    name: str
    """The values of its `_NAME_ATTRIBUTES`."""
    parent: Element | None
    start: int
    end: int = 0
    is_hidden: bool = False

    def walk_up(self) -> Iterator[Element]:
        """Yield this element and then its ancestors."""
        element: Element | None = self
        while element:
            yield element
            element = element.parent

    def find_enclosing(self, tag: str) -> Element | None:
        """Return the innermost element with `tag` among this one and its ancestors."""
        return next((element for element in self.walk_up() if element.tag == tag), None)


@dataclass(eq=False)
class Block:
    """One line of a page. It has text, pictures, or both."""

    index: int
    element: Element
    text: str
    link_length: int
    images: list[Mapping[str, str | None]] = field(default_factory=list)
    """The attributes of each <img>."""

    @cached_property
    def length(self) -> int:
        """The number of characters, without spaces."""
        return _count_characters(self.text)

    @cached_property
    def is_link(self) -> bool:
        return self.link_length > 0 and self.link_length >= MIN_LINK_SHARE * self.length

    @cached_property
    def is_prose(self) -> bool:
        """Whether the line reads like a sentence of an article."""
        has_sentence = self.length >= MIN_SENTENCE_LENGTH and _SENTENCE_PUNCTUATION.search(self.text)
        return bool(has_sentence) and not self.is_link


def list_blocks(root: LexborNode) -> list[Block]:
    """Return the blocks under `root`, in document order."""
    return _BlockCollector(root).collect_blocks()


def render_blocks(blocks: Iterable[Block]) -> str:
    """Return an HTML page with the text of `blocks` in their elements. An element's name becomes its class."""
    parts = ["<html><body>"]
    open_elements: dict[Element, None] = {}
    for block in blocks:
        while open_elements and next(reversed(open_elements)).end <= block.index:
            parts.append(f"</{open_elements.popitem()[0].tag}>")
        ancestors = takewhile(lambda element: element.parent and element not in open_elements, block.element.walk_up())
        new_elements = list(ancestors)[::-1]
        open_elements.update(dict.fromkeys(new_elements))
        parts += [f'<{element.tag} class="{html.escape(element.name)}">' for element in new_elements] or ["<br>"]
        parts.append(html.escape(block.text))
    return "".join(parts)


def _count_characters(text: str) -> int:
    return sum(map(len, text.split()))


class _BlockCollector:
    """Walk the tree without recursion, because a page can be nested deeper than Python's stack."""

    def __init__(self, root: LexborNode) -> None:
        self._root = root
        self._blocks: list[Block] = []
        self._element = Element("", "", None, 0)
        self._texts: list[str] = []
        self._images: list[Mapping[str, str | None]] = []
        self._link_length = 0

    def collect_blocks(self) -> list[Block]:
        # An entry is a node and whether it is inside a link, or an element to close.
        stack: list[tuple[LexborNode, bool] | Element] = []
        self._push_children(stack, self._root, is_in_link=False)
        while stack:
            entry = stack.pop()
            if isinstance(entry, Element):
                self._end_line()
                entry.end = len(self._blocks)
                self._element = entry.parent or entry
            else:
                self._visit_node(stack, *entry)
        self._end_line()
        self._element.end = len(self._blocks)
        return self._blocks

    def _visit_node(self, stack: list[tuple[LexborNode, bool] | Element], node: LexborNode, is_in_link: bool) -> None:
        if node.is_text_node:
            text = node.text_content or ""
            self._texts.append(text)
            if is_in_link:
                self._link_length += _count_characters(text)
            return
        tag = node.tag or ""
        if tag in _SKIPPED_TAGS or not node.is_element_node:
            return
        attributes = node.attributes
        is_hidden = "hidden" in attributes or bool(_HIDDEN_STYLE.search(attributes.get("style") or ""))
        if tag in ("br", "hr"):
            if self._element.tag in HEADING_TAGS:
                self._texts.append(" ")
            else:
                self._end_line()
        elif tag in BLOCK_TAGS or (tag == "td" and node.css_first("p,div,br,table")):
            self._end_line()
            name = " ".join(filter(None, map(attributes.get, _NAME_ATTRIBUTES)))
            self._element = Element(tag, name, self._element, len(self._blocks), is_hidden=is_hidden)
            stack.append(self._element)
            if tag == "pre":
                self._add_preformatted_lines(node)
            else:
                self._push_children(stack, node, is_in_link=is_in_link)
        elif tag == "img":
            if not is_hidden:
                self._images.append(attributes)
        elif not is_hidden:
            if tag in ("td", "th"):
                self._texts.append(" ")
            # An <a> with only a name or an id is a target, not a link.
            is_link = tag == "a" and ("href" in attributes or "name" not in attributes)
            self._push_children(stack, node, is_in_link=is_in_link or is_link)

    def _push_children(
        self, stack: list[tuple[LexborNode, bool] | Element], node: LexborNode, *, is_in_link: bool
    ) -> None:
        child = node.last_child
        while child is not None:
            stack.append((child, is_in_link))
            child = child.prev

    def _add_preformatted_lines(self, node: LexborNode) -> None:
        # WeChat's editor writes each line of a code block as one <code> element.
        for line_start in node.css("br, code + code"):
            if line_start.tag == "br" or line_start.parent == node:
                line_start.insert_before("\n")
        lines = (line.replace("\xa0", " ").rstrip() for line in node.text().split("\n"))
        for line in filter(None, lines):
            self._blocks.append(Block(len(self._blocks), self._element, line, 0))

    def _end_line(self) -> None:
        text = normalize_spaces("".join(self._texts)).strip(_INVISIBLE_CHARACTERS)
        if text or self._images:
            self._blocks.append(Block(len(self._blocks), self._element, text, self._link_length, self._images))
            self._images = []
        self._texts.clear()
        self._link_length = 0
