"""Recognize the headers that crawlers and platform exports use for an item's fields."""

from collections.abc import Collection, Iterable
from string import digits

from understanding.feed.fields import get_field_name
from understanding.tables.cells import normalize_header

CRAWLER_ID_HEADERS = tuple(
    "noteid awemeid bvid articleid contentid postid tweetid weiboid videoid 笔记id 作品id 微博id 帖子id 视频id".split()
)
COMMENT_ID_HEADERS = ("commentid", "rpid", "评论id", "評論id")
"""A row with one of these is a comment, in which a crawler's id names the item that was commented on."""

_HEADERS_BY_FIELD = {
    "id": " ".join(CRAWLER_ID_HEADERS),
    "title": "notetitle videotitle articletitle displaytitle 笔记标题 作品标题 视频标题 文章标题",
    "body": "contenttext fulltext 笔记内容 笔记正文 文章内容 微博正文 desc description 作品描述 视频描述 视频简介 文案",
    "images": "imagelist imageurls imageurl imgurls imglist picurls pics 图片链接 图片地址 图片url 原始图片url",
    "subtitles": "subtitleurl 字幕链接",
    "tags": "taglist hashtags 笔记标签 视频标签 话题标签",
    "author": "authorname 作者昵称 作者名称",
    "published_at": "pubdate pubtime publishdate publishedtime",
}
"""Normalized headers, in order of priority."""
_GENERIC_HEADERS_BY_FIELD = {
    "author": "nickname usernickname screenname 用户昵称 昵称",
    "published_at": "createtime createdtime createdat time 上传时间",
}
"""These have other meanings in other tables, so they count only beside a crawler's id."""
_SPECIFIC_HEADERS = frozenset(header for headers in _HEADERS_BY_FIELD.values() for header in headers.split())


def is_crawler_header(header: str) -> bool:
    """Return whether `header` is a crawler's name for a field."""
    return normalize_header(header) in _SPECIFIC_HEADERS or _is_numbered_image_header(header)


def _is_numbered_image_header(header: str) -> bool:
    """Return whether `header` is a header of `images` with a number, such as 图片2 or image_2."""
    normalized_header = normalize_header(header)
    return normalized_header[-1:].isdigit() and get_field_name(normalized_header.rstrip(digits)) == "images"


def match_crawler_headers(headers: Iterable[str], configured_fields: Collection[str]) -> dict[str, str]:
    """Return the field name for each of `headers` that supplies a field.

    A crawler's header supplies only a field that has no standard header and is not among `configured_fields`.
    """
    header_by_normalized = {normalize_header(header): header for header in headers}
    if not header_by_normalized.keys().isdisjoint(COMMENT_ID_HEADERS):
        return {}
    has_crawler_id = not header_by_normalized.keys().isdisjoint(CRAWLER_ID_HEADERS)
    supplied_fields = {*configured_fields, *map(get_field_name, header_by_normalized)}
    field_by_header = {}
    for field_name, specific_headers in _HEADERS_BY_FIELD.items():
        candidates = specific_headers.split()
        if has_crawler_id:
            candidates += _GENERIC_HEADERS_BY_FIELD.get(field_name, "").split()
        matches = [header_by_normalized[candidate] for candidate in candidates if candidate in header_by_normalized]
        if matches and field_name not in supplied_fields:
            field_by_header[matches[0]] = field_name
    if "images" not in (*supplied_fields, *field_by_header.values()):
        field_by_header |= dict.fromkeys(filter(_is_numbered_image_header, header_by_normalized.values()), "images")
    return field_by_header
