"""Convert HTML fragments and text with character references to plain paragraphs."""

import html
import re
from collections.abc import Sequence
from html.entities import html5
from itertools import accumulate
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

from understanding.errors import UserError
from understanding.feed.image_addresses import list_html_images, split_markdown_images

MAX_HTML_DEPTH = 5000
"""Parsing time is quadratic in the nesting depth."""
HEADING_TAGS = frozenset(["h1", "h2", "h3", "h4", "h5", "h6"])
BLOCK_TAGS = HEADING_TAGS.union(
    "p div br hr li tr section article blockquote pre figure figcaption dl dt dd table ul ol".split(),
    "header footer nav aside main center form address".split(),
)

_SPACES = re.compile(r"[ \t\r\n\xa0]+")
_NESTING_TAG = re.compile(
    r"<(/?)(?!(?:p|br|hr|img|li|td|th|tr|dt|dd|option|meta|link|input|path)\b)[a-z]", re.IGNORECASE
)
"""An opening or closing tag, except those whose closing tag is optional. Group 1 is the slash."""
_BLOCK_SELECTOR = ",".join(sorted(BLOCK_TAGS))
_NON_CONTENT_SELECTOR = "script,style,noscript,template,svg,iframe,button,select,head,nav,aside,footer,[hidden],rt,rp"
"""`rt` and `rp` hold the readings of ruby text."""
_PREFORMATTED_MARK = "\ufdd0"
"""A noncharacter that temporarily marks each line of a <pre> element, whose spaces are kept."""
_HTML_EVIDENCE = re.compile(
    r"</(?:p|div|span|a|b|i|u|em|strong|h[1-6]|li|td|section|article|font|body|script|style|blockquote|pre"
    r"|code|ruby|mark|su[bp]|[ou]l|table)\s*>|<(?:p|br|hr)\s*/?>|<(?:img|p|div)\s+[\w-]+=",
    re.IGNORECASE,
)
"""A closing tag, or a tag that needs none. "a<b and c>d" and "List<String>" do not match."""
_ESCAPED_HTML_EVIDENCE = re.compile(r"&(?:lt|#0*60|#x3c);(?:/\w|br\b|img\s)", re.IGNORECASE)
_LINE_BREAK_TAG = re.compile(r"<(?:p|br|div|li|tr|section|h[1-6]|body)[\s/>]", re.IGNORECASE)
_CHARACTER_REFERENCE = re.compile(r"&(?:amp;)?(#\d{1,7};|#[xX][\da-fA-F]{1,6};|[A-Za-z]\w{1,31};)")
"""A reference, which may be escaped twice. The semicolon is required, so that ?a=1&copy=2 stays as it is."""
_RUBY_READING = re.compile(r"<(r[tp])>[^<]*(?:</\1>)?", re.IGNORECASE)
_FORMATTING_TAG = re.compile(
    r"<(em|strong|b|i|u|font|span|mark|su[bp]|ruby|rb|a|p|h[1-6])(?:\s+[\w-]+\s*=[^<>]*)?>", re.IGNORECASE
)

_ELEMENT_NAMES = frozenset(
    """a abbr address area article aside audio b base big blockquote body br button caption center code col colgroup dd
    del div dl dt em embed figcaption figure font footer form h1 h2 h3 h4 h5 h6 head header hr html i iframe img input
    ins li link main meta nav nobr ol optgroup option p param pre rb rp rt rtc ruby script section select small source
    span strong style sub sup svg table tbody td tfoot th thead title tr track u ul video wbr""".split()
)
"""The elements that are recognized without a closing tag."""
_CLOSING_TAG_NAME = re.compile(r"</([A-Za-z][\w:-]*)")
_POSSIBLE_TAG_START = re.compile(
    r"""<(?!(?:p|div|span|section|br|li|td|tr|a|img|strong)(?:\s+[\w-]+="[^"]*+")*+\s*/?>)(?=[A-Za-z])"""
    r"""(?=(?:(?P<name>[A-Za-z][A-Za-z\d:-]*+)"""
    r"""(?P<attributes>[\s/](?:=\s*"[^"]*+"|=\s*'[^']*+'|[^<>=]++|=){0,200}+)?>)?)"""
)
"""A `<` that a parser takes for a tag, except the most common tags. `name` is None if the tag is malformed."""
_ATTRIBUTE_EVIDENCE = re.compile(r"""\w\s*=\s*["']|/$""")
_UNQUOTED_ATTRIBUTES = re.compile(r"\s*(?:$|[a-z]{2,}=|[a-z]+-[a-z]|(?:hidden|href|class|style)\b)", re.IGNORECASE)


class Document(NamedTuple):
    """The plain text of a document, with one paragraph of the body on each line."""

    title: str
    body: str
    body_images: Sequence[str] = ()
    """The addresses of the body's pictures."""


def decode_character_references(text: str) -> str:
    """Return `text` with references such as &amp; and &#8217; decoded."""
    return _CHARACTER_REFERENCE.sub(_decode_reference, text) if "&" in text else text


def extract_inline_text(text: str) -> str:
    """Return a title or a comment without character references and paired formatting tags such as <em>.

    Other tags stay, because they are what the text is about, as in "The <em> tag".
    """
    text = decode_character_references(text)
    if "</" in text:
        closed_names = {name.lower() for name in _CLOSING_TAG_NAME.findall(text)}
        paired_names = closed_names & {name.lower() for name in _FORMATTING_TAG.findall(text)}
        if "ruby" in paired_names:
            text = _RUBY_READING.sub("", text)
        text = _FORMATTING_TAG.sub(lambda tag: "" if tag[1].lower() in paired_names else tag[0], text)
        text = re.sub(r"</(\w+)\s*>", lambda tag: "" if tag[1].lower() in paired_names else tag[0], text)
    return text.strip()


def parse_body(body: str) -> Document:
    """Return `body` as plain paragraphs if it is HTML or escaped HTML, and otherwise only decode its references.

    Pictures in HTML or Markdown syntax are taken out of the text.
    """
    body, markdown_images = split_markdown_images(body)
    if not _HTML_EVIDENCE.search(body):
        if "&" not in body:
            return Document("", body, markdown_images)
        unescaped_body = _CHARACTER_REFERENCE.sub(lambda reference: html.unescape(reference[0]), body)
        if not (_ESCAPED_HTML_EVIDENCE.search(body) and _HTML_EVIDENCE.search(unescaped_body)):
            return Document("", decode_character_references(body).strip(), markdown_images)
        body = unescaped_body
    if not _LINE_BREAK_TAG.search(body):  # Plain paragraphs with inline tags, such as a search engine's highlights.
        body = body.replace("\n", "<br>")
    document = parse_fragment(body)
    return Document("", document.body, [*document.body_images, *markdown_images])


def parse_html(markup: str) -> LexborHTMLParser:
    """Return the tree of `markup`. Raise UserError if it is nested more than MAX_HTML_DEPTH levels deep."""
    markup = _escape_literal_brackets(markup)
    depths = accumulate(-1 if slash else 1 for slash in _NESTING_TAG.findall(markup))
    if max(depths, default=0) > MAX_HTML_DEPTH:
        raise UserError(f"the HTML is nested more than {MAX_HTML_DEPTH:,} levels deep")
    return LexborHTMLParser(markup)


def parse_fragment(markup: str) -> Document:
    """Return the first <h1>, the text and the pictures of `markup`. #js_content is the body of a WeChat article."""
    fragment = parse_html(_remove_source_line_breaks(markup))
    heading = fragment.css_first("h1")
    if heading:
        heading.strip_tags(["rt", "rp"])
    title = " ".join(heading.text().split()) if heading else ""
    articles = fragment.css("article")
    only_article = articles[0] if len(articles) == 1 else None
    content = fragment.css_first("#js_content") or only_article or fragment.css_first("main") or fragment.body
    if content is None:
        return Document(title, "")
    body = _extract_paragraphs(content)
    return Document(title, body, list_html_images(image.attributes for image in content.css("img")))


def normalize_spaces(line: str) -> str:
    """Return `line` stripped, with one space for each run of the whitespace that a browser collapses."""
    return _SPACES.sub(" ", line).strip()


def _decode_reference(reference: re.Match[str]) -> str:
    name = reference[1]
    if name.startswith("#") or name in html5:
        return html.unescape(f"&{name}").replace("\xa0", " ")
    return reference[0].replace("&amp;", "&")


def _escape_literal_brackets(markup: str) -> str:
    """Escape each `<` that starts no tag, as in x<y or List<String>. A parser would drop the text that follows it."""
    element_names = _ELEMENT_NAMES | {name.lower() for name in set(_CLOSING_TAG_NAME.findall(markup))}
    return _POSSIBLE_TAG_START.sub(lambda start: "<" if _is_tag(start, element_names) else "&lt;", markup)


def _is_tag(tag_start: re.Match[str], element_names: frozenset[str]) -> bool:
    name = tag_start["name"]
    attributes = tag_start["attributes"] or ""
    if name is None:
        return False
    if _ATTRIBUTE_EVIDENCE.search(attributes):
        return True
    # A one-letter name is as often a variable: a<b and c>d.
    return name.lower() in element_names and (len(name) > 1 or bool(_UNQUOTED_ATTRIBUTES.match(attributes)))


def _remove_source_line_breaks(markup: str) -> str:
    """Replace newlines with spaces, as a browser does, except inside <pre>."""
    # With one capturing group, re.split puts the <pre> elements at the odd indices.
    segments = re.split(r"(<pre\b.*?(?:</pre>|\Z))", markup, flags=re.IGNORECASE | re.DOTALL)
    segments[::2] = [segment.replace("\n", " ") for segment in segments[::2]]
    return "".join(segments)


def _extract_paragraphs(content: LexborNode) -> str:
    for node in reversed(content.css(_NON_CONTENT_SELECTOR)):
        if node != content:
            node.decompose()
    for node in content.css(_BLOCK_SELECTOR):
        node.insert_before("\n")
        node.insert_after("\n")
    for node in content.css("td,th"):
        node.insert_after(" ")
    # WeChat's editor writes each line of a code block as one <code> element.
    for node in content.css("pre > code + code"):
        node.insert_before("\n")
    for node in reversed(content.css("pre")):
        node.replace_with(_PREFORMATTED_MARK + node.text().replace("\n", "\n" + _PREFORMATTED_MARK))
    lines = map(_clean_line, content.text().split("\n"))
    return "\n".join(line for line in lines if line)


def _clean_line(line: str) -> str:
    if line.startswith(_PREFORMATTED_MARK):
        return line.replace(_PREFORMATTED_MARK, "").replace("\xa0", " ").rstrip()
    return normalize_spaces(line)
