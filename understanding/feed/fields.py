"""Recognize the headers of an item's fields, and parse a row's cells into those fields."""

import math
import re
from datetime import datetime, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Any

from understanding.errors import UserError
from understanding.feed.file_formats import SUBTITLE_FORMATS
from understanding.feed.image_addresses import parse_image_cell
from understanding.feed.markup import Document, decode_character_references, extract_inline_text, parse_body, parse_html
from understanding.feed.urls import is_url, strip_id_signatures, strip_url_signatures
from understanding.tables.cells import (
    BOOLEAN_VALUES,
    clean_text,
    decode_list_literal,
    is_machine_null,
    is_null_marker,
    normalize_header,
    parse_id,
    parse_tags,
    parse_text,
)
from understanding.tables.times import MAX_TIME, is_unset_time, parse_time

MAX_FIELD_LENGTHS = {"id": 200, "title": 5_000, "body": 500_000, "author": 500, "category": 500}
"""In characters."""
MAX_MEDIA_ADDRESS_LENGTH = 4096
MAX_NESTING_DEPTH = 32
"""For the JSON value of an extra column."""

_HEADER_ALIASES = {
    "id": "编号 編號 itemid 内容id 文章id",
    "title": "标题 標題 题目 headline",
    "body": "正文 内容 內容 內文 content text",
    "video": "视频 視頻 影片 视频路径 视频文件 videopath",
    "cover": "封面 封面图 封面圖 coverpath",
    "images": "图片 圖片 配图 配圖 图集 圖集 图片列表 图片路径 image imgs pictures photos imagepath imagepaths",
    "subtitles": "字幕 字幕文件 字幕路径 subtitlepath subtitlefile subtitlespath",
    "tags": "标签 標籤 关键词 關鍵詞 tag keywords",
    "category": "分类 分類 类别 類別 类目 频道",
    "author": "作者",
    "published_at": "发布时间 發布時間 发布日期 发表时间 publishtime",
    "updated_at": "更新时间 更新時間 更新日期 修改时间 updatetime",
    "expires_at": "过期时间 過期時間 到期时间 失效时间 expiretime",
    "deleted": "删除 刪除 已删除 是否删除 isdeleted",
    "comments": "评论 評論",
}
"""The normalized headers that stand for each field, besides its name."""
FIELD_NAMES = tuple(_HEADER_ALIASES)
_FIELD_NAME_BY_HEADER = {
    header: field_name
    for field_name, aliases in _HEADER_ALIASES.items()
    for header in (normalize_header(field_name), *aliases.split())
}
_PAGE_START = re.compile(r"<!doctype html|<html[\s>]", re.IGNORECASE)
_COUNT = re.compile(r"\d[\d,.]*\s*[万萬亿千kKwWmM]?\+?\s*(?:[条條则則]?(?:评论|評論)?|comments?)")
"""A number as platforms display it, such as 356, 1.2万 or 10万+."""


def get_field_name(header: str) -> str | None:
    """Return the name of the field that `header` stands for, or None for an extra column."""
    return _FIELD_NAME_BY_HEADER.get(normalize_header(header))


def parse_fields(cells: dict[str, Any], timezone: tzinfo, warnings: list[str] | None = None) -> dict[str, Any]:
    """Return the fields that `cells` has a column for, with the other columns under `extra`.

    A time with no offset is in `timezone`. The UserError for an invalid cell starts with its header.
    The addresses of the body's pictures, if it has any, are under `body_images`.
    An invalid `published_at` is omitted instead, and its message is appended to `warnings`.
    """
    fields: dict[str, Any] = {}
    extra_cells = dict(cells)
    page_title = ""
    for field_name, header in match_headers(tuple(cells)).items():
        if _is_extra_cell(field_name, cells[header]):
            continue
        try:
            if field_name == "body":
                page_title, body, body_images = _parse_body_cell(extra_cells.pop(header))
                fields |= {"body": body, "body_images": body_images} if body_images else {"body": body}
            else:
                fields[field_name] = _parse_field(field_name, extra_cells.pop(header), timezone)
        except UserError as error:
            message = f"{clean_text(header)}: {error}"
            if field_name != "published_at":
                raise UserError(message) from None
            if warnings is not None:
                warnings.append(f"{message}; the cell is ignored")
    if page_title and not fields.get("title"):
        fields["title"] = page_title[: MAX_FIELD_LENGTHS["title"]]
    if extra_cells:
        fields["extra"] = parse_extra_columns(extra_cells)
    return fields


def check_field_length(field_name: str, text: str) -> None:
    """Raise UserError if `text` is over the length limit of the field `field_name`."""
    max_length = MAX_FIELD_LENGTHS.get(field_name, MAX_MEDIA_ADDRESS_LENGTH)
    if len(text) > max_length:
        raise UserError(f"the {field_name} has {len(text):,} characters, and the limit is {max_length:,}")


def parse_extra_columns(cells: dict[str, Any]) -> dict[str, Any]:
    """Return `cells` as JSON values. URLs lose their signatures, which are secret and change with every delivery."""
    return {clean_text(str(header)): _to_json_value(value, depth=0) for header, value in cells.items()}


@lru_cache(maxsize=256)
def match_headers(headers: tuple[str, ...]) -> dict[str, str]:
    """Return each field's header. A field's name takes precedence over an alias, which is then an extra column."""
    header_by_field: dict[str, str] = {}
    for header in sorted(headers, key=_is_alias):
        if field_name := get_field_name(header):
            matched_header = header_by_field.setdefault(field_name, header)
            if matched_header != header and normalize_header(matched_header) == normalize_header(header):
                raise UserError(f"the columns {matched_header!r} and {header!r} are both the {field_name}; remove one")
    return header_by_field


def _is_alias(header: str) -> bool:
    return normalize_header(header) != normalize_header(get_field_name(header) or "")


def _is_extra_cell(field_name: str, value: Any) -> bool:
    """Return whether `value` is not what its header stands for: a count, or subtitles' text in place of their file."""
    if field_name == "comments":
        return _is_count(value)
    if field_name == "images":
        return parse_image_cell(value) is None
    if field_name == "subtitles":
        if isinstance(value, list | dict):
            return True
        address = _parse_code(value)
        return bool(address) and not (is_url(address) or address.lower().endswith(SUBTITLE_FORMATS))
    return False


def _parse_body_cell(value: Any) -> Document:
    """Return the content of `value`. It has a title only if it is a whole page, as crawlers save them."""
    text = _parse_free_text(value)
    if _PAGE_START.match(text):
        from understanding.feed.pages.extraction import extract_article

        article = extract_article(parse_html(text))
        document = Document(article.title, article.body, [*article.images, *article.body_images])
    else:
        document = parse_body(text)
    check_field_length("body", document.body)
    return document


def _parse_field(field_name: str, value: Any, timezone: tzinfo) -> Any:
    if field_name == "images":
        return parse_image_cell(value)
    if field_name == "tags":
        return parse_tags(_decode_tag_references(decode_list_literal(value)))
    if field_name == "comments":
        return _parse_comments(value)
    if field_name == "deleted":
        return _parse_boolean(_parse_code(value))
    if field_name.endswith("_at"):
        return _parse_time_field(field_name, _parse_code(value), timezone)
    text = _parse_text_field(field_name, value)
    check_field_length(field_name, text)
    if field_name == "title":
        return text
    return text or None


def _parse_text_field(field_name: str, value: Any) -> str:
    if field_name == "id":
        return _parse_item_id(value)
    if field_name == "title":
        return extract_inline_text(_parse_free_text(value))
    if field_name == "author":
        return extract_inline_text(_parse_free_text(_get_name(value)))
    if field_name == "category":
        return _parse_category(value)
    return _parse_code(value)


def _get_name(value: Any) -> Any:
    """Return the name of an object such as {"id": 7, "name": "a"}, and any other `value` unchanged."""
    return value.get("nickname", value.get("name", value)) if isinstance(value, dict) else value


def _parse_category(value: Any) -> str:
    """Return the category in `value`, with the levels of a list joined by slashes."""
    levels = decode_list_literal(value)
    if not isinstance(levels, list):
        levels = [levels]
    names = (_parse_code(_get_name(level)) for level in levels)
    return decode_character_references("/".join(name for name in names if name))


def _parse_item_id(value: Any) -> str:
    if value == "None":
        raise UserError("'None' marks a missing value, and rows that share it would overwrite each other")
    item_id = strip_id_signatures(parse_id(value))
    return item_id if len(item_id) <= MAX_FIELD_LENGTHS["id"] else strip_url_signatures(item_id)


def _parse_free_text(value: Any) -> str:
    text = parse_text(value)
    return "" if is_machine_null(text) else text


def _parse_code(value: Any) -> str:
    """Return the text of a cell that is not prose, in which every null marker is a missing value."""
    text = parse_text(value)
    return "" if is_null_marker(text) else text


def _parse_boolean(text: str) -> bool:
    if text.lower() not in BOOLEAN_VALUES:
        raise UserError(f"{text[:40]!r} is neither true nor false")
    return BOOLEAN_VALUES[text.lower()]


def _parse_time_field(field_name: str, text: str, timezone: tzinfo) -> datetime | None:
    """Return the time in `text`, or None if it is empty or a placeholder for "unset" or "never"."""
    if not text:
        return None
    if not is_unset_time(text) and (parsed_time := parse_time(text, timezone)) != MAX_TIME:
        return parsed_time
    if field_name == "published_at":
        raise UserError(f"{text[:40]!r} is a placeholder, not a date")
    return None


def _decode_tag_references(value: Any) -> Any:
    """Decode the character references in a cell of tags, whose `;` and `#` would otherwise separate tags."""
    if isinstance(value, list):
        return [decode_character_references(entry) if isinstance(entry, str) else entry for entry in value]
    return decode_character_references(value) if isinstance(value, str) else value


def _is_count(value: Any) -> bool:
    return isinstance(value, str | int | float | Decimal) and bool(_COUNT.fullmatch(parse_text(value)))


def _parse_comments(value: Any) -> list[str]:
    """Return the comments in `value`: a list of strings or of objects with a body, or one comment on each line."""
    entries = decode_list_literal(value)
    if not isinstance(entries, list):
        entries = _parse_code(entries).split("\n")
    comments = (extract_inline_text(_parse_free_text(_get_comment_body(entry))) for entry in entries)
    return [comment for comment in comments if comment]


def _get_comment_body(entry: Any) -> Any:
    if isinstance(entry, dict):
        for key, value in entry.items():
            if get_field_name(key) == "body":
                return value
    return entry


def _to_json_value(value: Any, depth: int) -> Any:
    if depth > MAX_NESTING_DEPTH:
        raise UserError(f"a column is nested more than {MAX_NESTING_DEPTH} levels deep")
    if isinstance(value, dict):
        return {clean_text(str(key)): _to_json_value(child, depth + 1) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(child, depth + 1) for child in value]
    if isinstance(value, float | Decimal):
        if not math.isfinite(value):
            return None
        return int(value) if value == int(value) else float(value)
    if value is None or isinstance(value, int):
        return value
    text = parse_text(value)
    # In a column of unknown meaning, "None" and "N/A" can be answers.
    if is_machine_null(text) and text not in ("None", "N/A"):
        return None
    return strip_url_signatures(text)
