"""Extract WeChat's layouts: articles, and the picture, text and video posts whose content is only in a script."""

import html
import re
from itertools import islice

from selectolax.lexbor import LexborHTMLParser

from understanding.errors import UserError
from understanding.feed.image_addresses import convert_link, list_html_images
from understanding.feed.markup import extract_inline_text, normalize_spaces, parse_body, parse_html
from understanding.feed.pages.article import Article
from understanding.feed.pages.blocks import list_blocks
from understanding.feed.pages.boilerplate import trim_blocks
from understanding.feed.pages.headline import remove_site_names
from understanding.feed.pages.scripts import STRING_LITERAL, decode_escapes, decode_literal

MAX_REASON_LENGTH = 80
MAX_PICTURE_LIST_COUNT = 8
"""A page assigns its list of pictures several times, and some of the lists are empty."""

_PAGE_SELECTOR = "#js_content, #js_article:empty, .wx_wap_page #js_article, #js_image_desc, #js_text_desc"
_ERROR_SELECTOR = ".weui-msg__title, .weui-msg__desc, .global_error_msg, .mesg-block, .page_msg .title, .page_msg .tips"
_POST_TEXT_SELECTOR = "#js_image_desc, #js_text_desc, #js_common_share_desc"
_POST_IMAGE_SELECTOR = "#img_list img, #img_swiper_content img, .swiper_item img"
_WIDGET_SELECTOR = (
    "#js_top_profile, .wx_follow_context, .wx_profile_card, mp-common-profile, .rich_media_meta_list, "
    ".rich_media_title, .weui-hidden_abs, .code-snippet__line-index, #js_share_source"
)
_PICTURE_LIST_START = re.compile(r"picture_page_info_list[\"']?\s*[:=]\s*\[")
_PICTURE_LIST_TOKEN = re.compile(
    rf"cdn_url[\"']?\s*:\s*(?:JsDecode\()?({STRING_LITERAL})|{STRING_LITERAL}|([\[\]{{}}])"
)
_PICTURE_DEPTH = 2
"""A picture is an object in the list. The objects nested in it are its watermarked and cropped variants."""


def is_wechat_page(page: LexborHTMLParser) -> bool:
    """Return whether `page` has one of WeChat's layouts, or is its error page."""
    has_error = page.css_first(_ERROR_SELECTOR) and page.css_first(".wx_wap_page, body.zh_CN, #activity-detail")
    return bool(page.css_first(_PAGE_SELECTOR) or has_error)


def extract_wechat_article(page: LexborHTMLParser, metadata: dict[str, str]) -> Article:
    """Return the article or post of `page`. Raise UserError with WeChat's reason if it shows none."""
    script = "\n".join(node.text() for node in page.css("script"))
    title = (
        _get_text(page, "#activity-name, #js_text_title, .rich_media_title")
        or decode_escapes(metadata.get("og:title", ""))
        or _find_variable(script, "msg_title")
        or _get_text(page, "h1")
        or remove_site_names(_get_text(page, "title"))
    )
    article = Article(
        title=extract_inline_text(title),
        cover=convert_link(metadata.get("og:image") or _find_variable(script, "msg_cdn_url")) or None,
        author=_get_text(page, "#js_name, .wx_follow_nickname")
        or html.unescape(_find_variable(script, "nick_name|nickname"))
        or metadata.get("author"),
        published_at=_find_variable(script, "ori_create_time|ct", r"\d{10}")
        or _get_text(page, "#publish_time")
        or _find_variable(script, "create_time")
        or None,
    )
    article.images = _list_script_pictures(script) if _is_post(page) else []
    _read_body(article, page, script, metadata)
    reason = _get_text(page, _ERROR_SELECTOR)
    if reason and not (article.body or article.body_images or article.images):
        raise UserError(f"the page has no article, and says: {reason[:MAX_REASON_LENGTH]}")
    if article.title.split() == article.body.split() or "\n" in article.title:  # A text post repeats its text there.
        article.title = ""
    return article


def _is_post(page: LexborHTMLParser) -> bool:
    content = page.css_first("#js_content")
    if content is None or page.css_first(f"{_POST_TEXT_SELECTOR}, .share_content_page"):
        return True
    return not (content.text(strip=True) or content.css_first("img"))


def _read_body(article: Article, page: LexborHTMLParser, script: str, metadata: dict[str, str]) -> None:
    is_post = _is_post(page)
    content = page.css_first(_POST_TEXT_SELECTOR) or page.css_first("#js_content")
    # A browser's copy of the page has local files for the pictures that it displayed.
    displayed_images = list_html_images(image.attributes for image in page.css(_POST_IMAGE_SELECTOR))
    if len(displayed_images) >= len(article.images):
        article.images = displayed_images
    if content:
        for widget in reversed(content.css(_WIDGET_SELECTOR)):
            if widget != content:
                widget.decompose()
        article.set_body(trim_blocks(list_blocks(content), article.title))
    if not is_post:
        return
    text = _find_variable(script, "content_noencode|ContentNoEncode|window.desc")
    if not (text or article.body):
        text = decode_escapes(metadata.get("description") or metadata.get("og:description", ""))
        if not text and "\n" in article.title:
            text = article.title
    if re.search(r"</(?:p|section)>", text) and (article_root := parse_html(text).body):
        article.set_body(trim_blocks(list_blocks(article_root), article.title))
    elif text:
        _, body, body_images = parse_body(text)
        article.body_images = article.body_images or body_images
        article.body = "\n".join(filter(None, map(normalize_spaces, body.split("\n"))))


def _get_text(page: LexborHTMLParser, selector: str) -> str:
    return next(filter(None, (" ".join(node.text().split()) for node in page.css(selector))), "")


def _find_variable(script: str, names: str, value_pattern: str = r"(?s).+") -> str:
    """Return the first string that `script` gives to one of `names`, which are separated by | in order of priority."""
    for name in names.split("|"):
        assignment = rf"\b{name}\s*[:=]\s*(?:[\w.]+\s*\|\|\s*)?(?:JsDecode\(|htmlDecode\()?({STRING_LITERAL})"
        for literal in re.findall(assignment, script):
            if re.fullmatch(value_pattern, value := decode_literal(literal)):
                return value
    return ""


def _list_script_pictures(script: str) -> list[str]:
    for list_start in islice(_PICTURE_LIST_START.finditer(script), MAX_PICTURE_LIST_COUNT):
        urls = []
        depth = 1
        for token in _PICTURE_LIST_TOKEN.finditer(script, list_start.end()):
            if token[1] and depth == _PICTURE_DEPTH:
                urls.append(convert_link(html.unescape(decode_literal(token[1]))))
            elif token[2]:
                depth += 1 if token[2] in "[{" else -1
            if not depth:
                break
        if any(urls):
            return list(filter(None, urls))
    return []
