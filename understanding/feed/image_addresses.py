"""Find the addresses of pictures in a cell, in HTML and in Markdown."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote, urljoin

from understanding.feed.file_formats import PICTURE_FORMATS
from understanding.feed.urls import is_url
from understanding.tables.cells import decode_list_literal, is_null_marker, normalize_header, parse_text

MAX_ICON_SIDE = 32
"""An <img> whose declared width or height is at most this many pixels is an icon, a spacer or a tracker."""
MIN_DATA_URI_LENGTH = 1500
"""A shorter data: URI is a placeholder for a lazily loaded picture."""

_SUFFIX = "|".join(f"(?<={re.escape(suffix)})" for suffix in PICTURE_FORMATS)
_SEPARATOR = re.compile(rf"\n|[\s,，;；|、]+(?=https?://)|(?:{_SUFFIX})\s*[\s,，;；|、]", re.IGNORECASE)
"""A URL or a file name may contain commas and spaces, so they separate only after a suffix or before a scheme."""
_PATH_BACKSLASH = re.compile(r"""\\\\|\\(?![/"']|u[0-9a-fA-F]{4})""")
"""An escaped backslash, or one that does not start an escape that a JSON writer puts in an address."""
_ADDRESS_KEYS = ("url", "src", "path", "uri", "file", "imageurl", "urldefault", "urllist", "large", "original")
"""The normalized keys that hold the address in an object that describes a picture."""
_LAZY_ATTRIBUTES = (
    *"data-src data-original data-original-src data-actualsrc data-lazy-src data-lazyload data-lazy data-echo".split(),
    *"data-url zoomfile file _src lazy-src".split(),
)
_PLACEHOLDER_NAME = re.compile(
    r"(?:loading|blank|placeholder|lazy|default|gr[ae]y|spacer|empty|pixel|transparent|none|1x1)[^/]*$", re.IGNORECASE
)
_MARKDOWN_IMAGE = re.compile(r"""!\[[^\[\]\n]*+\]\(\s*+(?:<([^<>\n]++)>|([^\s()]++))(?:\s+"[^"\n]*+")?\s*+\)""")
_SPACED_MARKDOWN_IMAGE = re.compile(
    rf"""(!\[[^\[\]\n]*+\]\()([^\s<>"()]++(?=[ (])[^\n<>"\[\]]{{1,255}}?(?:{_SUFFIX}))\)""", re.IGNORECASE
)


def parse_image_cell(value: Any) -> list[str] | None:
    """Return the addresses in `value`: a list of strings or objects, or one delimited cell.

    Return None if `value` is something else, such as a count.
    """
    entries = decode_list_literal(_replace_path_separators(value))
    if isinstance(entries, dict):
        entries = [entries]
    elif not isinstance(entries, list):
        entries = _split_cell(parse_text(entries))
    texts = (parse_text(_get_address(entry)) for entry in entries if entry is not None)
    addresses = [_add_scheme(text) for text in texts if text and not is_null_marker(text)]
    is_blank = not addresses and not any(isinstance(entry, dict) for entry in entries)
    return list(dict.fromkeys(addresses)) if is_blank or any("." in text or "/" in text for text in addresses) else None


def list_html_images(image_attributes: Iterable[Mapping[str, str | None]], base_url: str = "") -> list[str]:
    """Return the distinct addresses of the <img> elements with `image_attributes`, except icons and placeholders.

    `base_url` resolves the addresses that start with a slash.
    """
    links = (_select_link(attributes) for attributes in image_attributes if not _is_icon(attributes))
    return list(dict.fromkeys(filter(None, (convert_link(link, base_url) for link in links))))


def list_possible_links(attributes: Mapping[str, str | None]) -> list[str]:
    """Return every link that an <img> with `attributes` may load, those of lazy loading first."""
    links = [attributes.get(name) or "" for name in (*_LAZY_ATTRIBUTES, "src")]
    for name in ("data-srcset", "srcset"):
        # The last candidate is usually the largest.
        links += [
            candidate.split()[0]
            for candidate in re.split(r",\s+", attributes.get(name) or "")[::-1]
            if candidate.strip()
        ]
    return [link.strip() for link in links if link.strip()]


def convert_link(link: str, base_url: str = "") -> str:
    """Return the URL or the file path that `link` in a document refers to, or "" if it cannot be a picture."""
    if link.startswith("data:"):
        return link if len(link) >= MIN_DATA_URI_LENGTH and not link.startswith("data:image/svg") else ""
    path = re.split(r"[?#]", link, maxsplit=1)[0]
    if path.lower().endswith((".svg", ".ico")) or link.startswith(("about:", "blob:", "javascript:")):
        return ""
    link = _add_scheme(link)
    if base_url and link.startswith("/"):
        return urljoin(base_url, link)
    return link if is_url(link) else unquote(path)


def quote_markdown_images(text: str) -> str:
    """Enclose in <> the picture paths that have spaces or parentheses. Typora writes them bare; CommonMark does not."""
    return _SPACED_MARKDOWN_IMAGE.sub(r"\1<\2>)", text)


def split_markdown_images(text: str) -> tuple[str, list[str]]:
    """Return `text` without its Markdown pictures, and their addresses."""
    if "![" not in text:
        return text, []
    text = quote_markdown_images(text)
    addresses = [convert_link(image[1] or image[2]) for image in _MARKDOWN_IMAGE.finditer(text)]
    return _MARKDOWN_IMAGE.sub("", text).strip(), list(filter(None, addresses))


def _replace_path_separators(value: Any) -> Any:
    """Replace the backslashes of Windows paths in a list literal, where they would be decoded as escapes."""
    is_list_literal = isinstance(value, str) and value.lstrip().startswith(("[", "{", '"', "'"))
    return _PATH_BACKSLASH.sub("/", value) if is_list_literal else value


def _split_cell(text: str) -> list[str]:
    """Split a delimited cell, which may have quotes around each address, or brackets around all, as Spark writes."""
    if text.startswith(('"', "'")) and isinstance(entries := decode_list_literal(f"[{text}]"), list):
        return entries
    return _SEPARATOR.split(text[1:-1] if text.startswith("[") and text.endswith("]") else text)


def _get_address(entry: Any, depth: int = 0) -> Any:
    """Return the address in an entry such as {"url": …} or {"url_list": […]}, or None if it has none."""
    if isinstance(entry, dict):
        value_by_key = {normalize_header(str(key)): value for key, value in entry.items() if value}
        entry = next((value_by_key[key] for key in _ADDRESS_KEYS if key in value_by_key), None)
    elif isinstance(entry, list):
        entry = entry[0] if entry else None
    else:
        return entry
    return _get_address(entry, depth + 1) if depth < len(_ADDRESS_KEYS) else None


def _add_scheme(address: str) -> str:
    return f"https:{address}" if address.startswith("//") else address


def _is_icon(attributes: Mapping[str, str | None]) -> bool:
    sides = (re.fullmatch(r"(\d{1,5})(?:px)?", attributes.get(name) or "") for name in ("width", "height"))
    is_lazy = any(map(attributes.get, _LAZY_ATTRIBUTES))  # Its size may be the placeholder's.
    return not is_lazy and any(side and int(side[1]) <= MAX_ICON_SIDE for side in sides)


def _select_link(attributes: Mapping[str, str | None]) -> str:
    """Return the link of lazy loading, unless `src` is the copy that a browser saved with the page."""
    source = (attributes.get("src") or "").strip()
    is_saved_copy = source.startswith("data:") or (re.search(r"[_.]files/", source) and not is_url(source))
    if is_saved_copy and convert_link(source) and (source.startswith("data:") or not _PLACEHOLDER_NAME.search(source)):
        return source
    return next(filter(convert_link, list_possible_links(attributes)), "")
