"""Read the strings in a page's scripts, where sites that render in the browser keep their text."""

import html
import re
from collections.abc import Iterator

from understanding.tables.cells import clean_text

MIN_ARTICLE_LITERAL_LENGTH = 60

STRING_LITERAL = r"""(?:"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
_KEYED_LITERAL = re.compile(rf"""(?<![\w$])([\w$]++)["']?\s*+[:=(]\s*+({STRING_LITERAL})""")
_TEXT_KEY = re.compile(r"(?:article|news|post)?_?(?:body|content|text)(?:_?html)?", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(?:x([\da-fA-F]{2})|u([\da-fA-F]{4})|(.))", re.DOTALL)
_CONTROL_CHARACTERS = {"n": "\n", "r": "\r", "t": "\t"}
_CLOSING_PARAGRAPH = re.compile(r"(?:<|&lt;)/p(?:>|&gt;)")


def decode_literal(literal: str) -> str:
    """Return the value of the quoted JavaScript string `literal`."""
    return decode_escapes(literal[1:-1])


def decode_escapes(text: str) -> str:
    r"""Return `text` with JavaScript's escapes, such as \x0a and \u003c, decoded."""
    decoded_text = _ESCAPE.sub(_decode_escape, text)
    # A character outside the basic plane is escaped as two surrogates.
    return clean_text(decoded_text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def list_article_texts(script: str, *, is_nested: bool = False) -> Iterator[str]:
    """Yield the strings in `script` that may be an article: those with paragraphs, or under a key such as `content`."""
    for key, literal in _KEYED_LITERAL.findall(script):
        if len(literal) < MIN_ARTICLE_LITERAL_LENGTH:
            continue
        text = decode_literal(literal)
        if text.startswith(('{"', '[{"')) and not is_nested:
            yield from list_article_texts(text, is_nested=True)
        elif text.startswith(('"', "&quot;")) and text.endswith(('"', "&quot;")):  # It was encoded twice.
            yield decode_literal(html.unescape(text))
        elif _TEXT_KEY.fullmatch(key) or _CLOSING_PARAGRAPH.search(text):
            yield text


def _decode_escape(escape: re.Match[str]) -> str:
    digits = escape[1] or escape[2]
    return chr(int(digits, 16)) if digits else _CONTROL_CHARACTERS.get(escape[3], escape[3])
