"""Read RSS, Atom and JSON Feed files as feed rows."""

import hashlib
import io
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from understanding.feed.fields import MAX_FIELD_LENGTHS
from understanding.feed.file_formats import SYNDICATION_FORMATS
from understanding.feed.urls import is_url
from understanding.settings import SourceSettings
from understanding.tables.reader import read_rows
from understanding.tables.row import Row
from understanding.tables.streams import READ_ERRORS, get_file_format, open_bytes, open_text, read_into_memory

log = logging.getLogger(__name__)

DETECTION_LENGTH = 2**16
"""A JSON Feed is recognized by this many of its first characters."""

_JSON_FEED_START = re.compile(
    r"""\W*?\{(?=.*"items"\s*:\s*\[)(?=.*(?:jsonfeed\.org|"content_html"|"date_published"))""", re.DOTALL
)
_JSON_FEED_KEYS = frozenset(
    "id url external_url title content_html content_text summary image banner_image date_published date_modified "
    "author authors tags language attachments".split()
)
_XML_FEED_ROOT = re.compile(rb"<(?:\w+:)?(?:rss|feed|RDF)[\s>]")
_XML_FEED_END = re.compile(rb"</(?:\w+:)?(?:rss|feed|RDF)\s*>")
_ENTRY_END = re.compile(rb"</(?:\w+:)?(?:item|entry)\s*>")


def is_syndication_file(path: Path, encoding: str | None) -> bool:
    """Return whether `path` has the suffix of RSS or Atom, or is a JSON Feed."""
    file_format = get_file_format(path)
    if file_format == ".json":
        with suppress(*READ_ERRORS), open_text(path, encoding) as stream:
            return bool(_JSON_FEED_START.match(stream.read(DETECTION_LENGTH)))
    return file_format in SYNDICATION_FORMATS


def read_entries(path: Path, source: SourceSettings, is_requested: Callable[[str], bool]) -> Iterator[Row]:
    """Yield a row for each entry of the feed at `path`, numbered from 1.

    The format's own keys that are no field, such as `url`, are columns only if `is_requested` accepts them.
    """
    is_json = get_file_format(path) == ".json"
    for row in (_read_json_feed if is_json else _read_xml_feed)(path, source.encoding):
        if row.error:
            yield row
            continue
        format_cells = row.values.pop("format_cells")
        cells = {key: value for key, value in format_cells.items() if is_requested(key)}
        cells |= {key: value for key, value in row.values.items() if value}
        # Most feeds only link to their videos, so an entry is an article unless downloads are allowed.
        if is_url(str(cells.get("video"))) and not source.media_hosts:
            del cells["video"]
        if len(str(cells.get("id"))) > MAX_FIELD_LENGTHS["id"]:  # As a percent-encoded Chinese permalink is.
            cells["id"] = hashlib.sha256(ascii(cells["id"]).encode()).hexdigest()
        yield Row(row.line, cells)


def _read_xml_feed(path: Path, encoding: str | None) -> Iterator[Row]:
    import feedparser

    try:
        with open_bytes(path) as stream:
            content = read_into_memory(stream)
    except READ_ERRORS as error:
        yield Row(1, error=f"the file cannot be read: {error}")
        return
    ascii_content = content.replace(b"\0", b"")  # UTF-16 has a NUL beside each ASCII character.
    if not _XML_FEED_ROOT.search(ascii_content):
        if get_file_format(path) == ".xml":
            log.warning("%s is neither RSS nor Atom, so it is skipped", path)
        else:
            yield Row(1, error="the content is neither RSS, Atom nor JSON Feed")
        return
    # feedparser opens a string as a URL or a path, but not a stream. Its sanitizer would remove data-src.
    feed = feedparser.parse(
        io.BytesIO(content.lstrip()),
        response_headers={"content-type": f"application/xml; charset={encoding}"} if encoding else {},
        sanitize_html=False,
    )
    is_complete = not feed.bozo or _XML_FEED_END.search(ascii_content)
    entries = feed.entries if is_complete else feed.entries[: len(_ENTRY_END.findall(ascii_content))]
    for position, entry in enumerate(entries, start=1):
        yield Row(position, _convert_xml_entry(dict(entry), _get_author(feed.feed)))
    if not is_complete:
        yield Row(len(entries) + 1, error="the feed is cut off at this entry")


def _convert_xml_entry(entry: dict[str, Any], feed_author: str | None) -> dict[str, Any]:
    """`entry` is a plain dict, because feedparser's own class substitutes one date for another."""
    enclosures = [link for link in entry.get("links", ()) if link.get("rel") == "enclosure"]
    media = [
        (attachment.get("type") or attachment.get("medium", ""), attachment.get("href") or attachment.get("url"))
        for attachment in (*enclosures, *entry.get("media_content", ()))
    ]
    thumbnails = [thumbnail.get("url") for thumbnail in entry.get("media_thumbnail", ())]
    texts = [content.get("value", "") for content in entry.get("content", ())]
    updated_time = entry.get("updated_parsed")
    return {
        "id": entry.get("id") or entry.get("link"),
        "title": " ".join(entry.get("title", "").split()),
        "body": max(texts, key=len, default="") or entry.get("summary"),
        "author": _get_author(entry) or feed_author,
        "published_at": entry.get("published") or entry.get("updated"),
        "updated_at": updated_time
        and _has_offset(entry["updated"])
        and time.strftime("%Y-%m-%dT%H:%M:%SZ", updated_time),
        "tags": [tag.get("label") or tag.get("term") for tag in entry.get("tags", ())],
        "cover": next(filter(None, thumbnails), None) or entry.get("image", {}).get("href"),
        **_convert_attachments(media),
        "format_cells": {"url": entry.get("link"), "summary": entry.get("summary")},
    }


def _has_offset(time_text: str) -> bool:
    """feedparser takes a time with no offset for UTC."""
    return bool(re.search(r"(?:Z|GMT|UTC|:\d\d(?:\.\d+)?\s*[+-]\d\d:?\d\d)$", time_text.strip()))


def _get_author(element: dict[str, Any]) -> str | None:
    name: str | None = element.get("author_detail", {}).get("name") or element.get("author")
    credits = [credit.get("content") for credit in element.get("media_credit", ())]
    return name or next(filter(None, credits), None)


def _read_json_feed(path: Path, encoding: str | None) -> Iterator[Row]:
    # If every key is a header, the table reader yields the whole object as one row.
    for envelope in read_rows(path, lambda key: True, encoding=encoding):
        feed = envelope.values
        if not isinstance(feed.get("items"), list):
            yield Row(envelope.line, error=envelope.error or "the JSON Feed has no list of items")
            continue
        for position, entry in enumerate(feed["items"], start=1):
            if isinstance(entry, dict):
                yield Row(position, _convert_json_entry(entry, _get_json_author(feed)))
            else:
                yield Row(position, error="expected a JSON object")


def _convert_json_entry(entry: dict[str, Any], feed_author: Any) -> dict[str, Any]:
    attachments = _list_objects(entry.get("attachments"))
    cells = {
        "id": str(entry["id"]) if entry.get("id") == 0 else entry.get("id") or entry.get("url"),
        "title": entry.get("title"),
        "body": entry.get("content_html") or entry.get("content_text") or entry.get("summary"),
        "author": _get_json_author(entry) or feed_author,
        "published_at": entry.get("date_published"),
        "updated_at": entry.get("date_modified"),
        "tags": entry.get("tags"),
        "cover": entry.get("image") or entry.get("banner_image"),
        **_convert_attachments([(str(media.get("mime_type")), media.get("url")) for media in attachments]),
        "format_cells": entry,
    }
    # A key that starts with an underscore is an extension of the format.
    return cells | {key: value for key, value in entry.items() if not (key in _JSON_FEED_KEYS or key.startswith("_"))}


def _get_json_author(element: dict[str, Any]) -> Any:
    authors = [*_list_objects(element.get("authors")), element.get("author")]
    return next(filter(None, (author.get("name") if isinstance(author, dict) else author for author in authors)), None)


def _list_objects(value: Any) -> list[dict[str, Any]]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _convert_attachments(media: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the `images` and `video` cells for `media`, which pairs each media type with its address."""
    videos = (address for media_type, address in media if media_type.startswith("video") and address)
    images = [address for media_type, address in media if media_type.startswith("image") and address]
    return {"images": images, "video": next(videos, None)}
