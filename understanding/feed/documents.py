"""Read a text, Markdown or HTML file as the fields of one item."""

from dataclasses import asdict
from datetime import tzinfo
from pathlib import Path
from typing import Any

from understanding.errors import UserError
from understanding.feed.fields import check_field_length, parse_fields
from understanding.feed.file_formats import HTML_FORMATS
from understanding.feed.front_matter import split_front_matter
from understanding.feed.image_addresses import convert_link, list_possible_links, quote_markdown_images
from understanding.feed.markup import extract_inline_text, parse_body, parse_fragment, parse_html
from understanding.feed.media_cells import MENTIONED_IMAGES
from understanding.tables.cells import clean_text
from understanding.tables.streams import get_file_format, read_text

MAX_TITLE_LINE_LENGTH = 100
MAX_PAGE_ENCODING_ERRORS = 20
"""Sites cut summaries in the middle of a character, so a page may have this many bytes that do not decode."""

_SENTENCE_PUNCTUATION = tuple("。.，,；;")


def read_document(path: Path, encoding: str | None, timezone: tzinfo, warnings: list[str]) -> dict[str, Any]:
    """Return the fields of the document at `path`, with addresses for its pictures. `encoding` is detected if None.

    A time with no offset is in `timezone`. An invalid author, date or the like is omitted, and added to `warnings`.
    """
    file_format = get_file_format(path)
    if file_format in HTML_FORMATS:
        cells = _read_page(clean_text(read_text(path, encoding, max_error_count=MAX_PAGE_ENCODING_ERRORS)))
    elif file_format == ".txt":
        cells = _read_plain_text(clean_text(read_text(path, encoding)))
    else:
        cells = _read_markdown(clean_text(read_text(path, encoding)), warnings)
    # These are plain already. Parsing them as cells would remove the tags in a code sample.
    fields = {name: cells.pop(name, ()) for name in ("title", "body", "body_images", MENTIONED_IMAGES)}
    for field_name in ("title", "body"):
        check_field_length(field_name, fields[field_name])
    for field_name, value in cells.items():
        try:
            fields |= parse_fields({field_name: value}, timezone, warnings) if value else {}
        except UserError as error:
            warnings.append(f"{error}; the field is ignored")
    return fields


def _read_page(markup: str) -> dict[str, Any]:
    from understanding.feed.pages.extraction import extract_article

    page = parse_html(markup)
    links = [link for image in page.css("img") for link in list_possible_links(image.attributes)]
    links += [node.attributes["href"] or "" for node in page.css("link[rel*=icon][href]")]
    links += [node.attributes["content"] or "" for node in page.css("meta[property$=image][content]")]
    cells = asdict(extract_article(page))
    other_images = set(map(convert_link, links)) - {"", *cells["body_images"]}
    return cells | {MENTIONED_IMAGES: sorted(other_images)}


def _read_plain_text(text: str) -> dict[str, Any]:
    """Use the first line as the title, if it is short and does not end like a sentence."""
    first_line, _, remaining_lines = text.partition("\n")
    is_sentence = first_line.rstrip().endswith(_SENTENCE_PUNCTUATION)
    if remaining_lines and len(first_line) <= MAX_TITLE_LINE_LENGTH and not is_sentence:
        return parse_body(remaining_lines.strip())._asdict() | {"title": extract_inline_text(first_line)}
    return parse_body(text)._asdict()


def _read_markdown(text: str, warnings: list[str]) -> dict[str, Any]:
    """The title is the front matter's, or else the first top-level heading."""
    from markdown_it import MarkdownIt

    cells, markdown = split_front_matter(text, warnings)
    heading, body, body_images = parse_fragment(MarkdownIt().enable("table").render(quote_markdown_images(markdown)))
    title = " ".join(str(cells.get("title", heading)).split())
    first_line, _, remaining_lines = body.partition("\n")
    return cells | {
        "title": title,
        "body": remaining_lines if first_line == title else body,
        "body_images": body_images,
    }
