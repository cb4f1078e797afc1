"""Extract the title, text, pictures, author and date of the article in an HTML page."""

import re
from collections.abc import Sequence
from contextlib import suppress

from selectolax.lexbor import LexborHTMLParser

from understanding.errors import UserError
from understanding.feed.image_addresses import convert_link
from understanding.feed.markup import parse_body
from understanding.feed.pages import wechat
from understanding.feed.pages.article import Article
from understanding.feed.pages.blocks import Block, list_blocks
from understanding.feed.pages.boilerplate import find_teasers, trim_blocks
from understanding.feed.pages.headline import find_declared_headline, get_title, join_headline_lines, select_headline
from understanding.feed.pages.main_text import select_article_blocks
from understanding.feed.pages.metadata import find_author, find_publication_time, read_metadata
from understanding.feed.pages.scripts import list_article_texts
from understanding.feed.urls import is_url

MAX_STUB_LENGTH = 200
"""A shorter text may be an error message, or a preview of the article."""
MAX_ERROR_LINE_LENGTH = 80
BYLINE_BLOCK_COUNT = 12
"""How many blocks after the headline may be its byline."""
PREVIEW_PREFIX_LENGTH = 20

_TITLE_KEYS = ("articletitle", "og:title", "ld:headline", "twitter:title")
_ERROR_MESSAGE = re.compile(
    r"(?:页面|网页|文章|内容|帖子|笔记|新闻|稿件|頁面|內容)[^。，,]{0,6}"
    r"(?:不存在|[被已][^。，,]{0,4}(?:删除|刪除|下线|撤稿)|找不到|无法查看|未找到|走丢)|"
    r"(?:找不到|没有找到)[^。，,]{0,8}(?:页面|网页|文章)|"
    r"^\W*(?:error )?40[34]\W*(?:$|not found|forbidden|error|页面|错误)|"
    r"\b(?:page|article|post|story)\b.{0,30}"
    r"(?:not (?:be )?found|(?:been|was) (?:deleted|removed)|no longer (?:exists|available)|does(?: not|n.t) exist)",
    re.IGNORECASE,
)


def extract_article(page: LexborHTMLParser) -> Article:
    """Return the article in `page`, which may be modified. Raise UserError if the page says that it has none."""
    metadata = read_metadata(page)
    if wechat.is_wechat_page(page):
        return wechat.extract_wechat_article(page, metadata)
    title_node = page.css_first("title")
    site_title = " ".join(title_node.text().split()) if title_node else ""
    titles = list(filter(None, [*map(metadata.get, _TITLE_KEYS), site_title]))
    blocks = list_blocks(page.body) if page.body else []
    declared_headline = find_declared_headline(blocks, titles, metadata.get("og:sitename", ""))
    article_blocks = select_article_blocks(blocks, declared_headline)
    text_start = _find_text_start(article_blocks, declared_headline, default=len(blocks))
    headline = select_headline(blocks, declared_headline, titles, text_start)
    if headline is not declared_headline:
        article_blocks = select_article_blocks(blocks, headline)
        text_start = _find_text_start(article_blocks, headline, default=len(blocks))
    joined_title = join_headline_lines(blocks, headline, titles) if headline else None
    article = Article(title=joined_title or get_title(headline, titles))
    if headline and headline.index < text_start:
        article_blocks = [block for block in article_blocks if block.index > headline.index]
    base_url = _find_base_url(page, metadata)
    article.set_body(trim_blocks(article_blocks, article.title), base_url)
    if len(article.body) < MAX_STUB_LENGTH:
        _complete_from_scripts(article, page, has_prose=any(block.is_prose for block in article_blocks))

    byline_start = headline.index + 1 if headline else max(0, text_start - BYLINE_BLOCK_COUNT)
    byline_blocks = blocks[byline_start:text_start][:BYLINE_BLOCK_COUNT]
    time_node = page.css_first("article time[datetime], time[pubdate], time[itemprop=datePublished]")
    time_attribute = (time_node.attributes.get("datetime") or "") if time_node else ""
    article.author = find_author(metadata, byline_blocks, site_title)
    article.published_at = find_publication_time(metadata, byline_blocks, time_attribute)
    teaser_length = sum(len(block.text) for block in find_teasers(blocks).intersection(article_blocks))
    if len(article.body) - teaser_length < MAX_STUB_LENGTH:
        _check_error_page(article, blocks)
    # Without this card type, the picture is usually the site's logo.
    if metadata.get("twitter:card") == "summary_large_image" and not article.body_images:
        article.cover = convert_link(metadata.get("og:image", ""), base_url) or None
    return article


def _find_text_start(article_blocks: Sequence[Block], headline: Block | None, default: int) -> int:
    """Return the index of the article's first sentence, or else of its first line that is no heading."""
    blocks = [block for block in trim_blocks(article_blocks, "") if block.text and block is not headline]
    paragraphs = [block for block in blocks if block.element.tag not in ("h1", "h2")]
    return next((block.index for block in paragraphs if block.is_prose), paragraphs[0].index if paragraphs else default)


def _find_base_url(page: LexborHTMLParser, metadata: dict[str, str]) -> str:
    urls = [node.attributes["href"] or "" for node in page.css("base[href], link[rel=canonical][href]")]
    return next(filter(is_url, [*urls, metadata.get("og:url", "")]), "")


def _complete_from_scripts(article: Article, page: LexborHTMLParser, *, has_prose: bool) -> None:
    """Use the longest text that a script would render, if the page shows no article or only a preview of it."""
    texts = [text for node in page.css("script") for text in list_article_texts(node.text())]
    texts += [node.text() for node in page.css("textarea") if "</p>" in node.text()]
    preview = "".join(article.body.split())[:PREVIEW_PREFIX_LENGTH] if has_prose else ""
    for text in texts:
        with suppress(UserError):
            _, body, body_images = parse_body(text)
            has_sentences = re.search(r"[。！？]|[a-z][.!?] [A-Z]", body)
            if has_sentences and len(body) > len(article.body) and preview in "".join(body.split()):
                article.body = body
                article.body_images = body_images


def _check_error_page(article: Article, blocks: Sequence[Block]) -> None:
    """Raise UserError if the short `article` is an error message. A dated brief only quotes one."""
    if article.published_at and article.body:
        return
    messages = [
        block.text
        for block in blocks
        if _is_error_message(block.text)
        and not (block.is_link or any(element.is_hidden for element in block.element.walk_up()))
    ]
    if messages or _is_error_message(article.title):
        raise UserError(f"the page has no article, and says: {messages[0] if messages else article.title}")


def _is_error_message(line: str) -> bool:
    return len(line) <= MAX_ERROR_LINE_LENGTH and bool(_ERROR_MESSAGE.search(line))
