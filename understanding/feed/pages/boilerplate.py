"""Recognize the lines that surround an article, and remove them from its start and its end."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from understanding.feed.pages.blocks import Block, Element

MAX_LABEL_LENGTH = 60
"""Of a byline, a credit or a heading."""
MAX_NOTICE_LENGTH = 400
MAX_HEADLINE_LENGTH = 45
"""Of an entry in a list of other articles."""
MAX_TEASER_BLOCKS = 8
MAX_LIST_OFFSET = 3
"""The first link of a list is among this many blocks after its heading."""
MAX_TAIL_SHARE = 0.5
"""An end marker ends the article if the prose after it is at most this share of the prose before it."""

_DECORATION = r"[\W_]*"
_LIST_HEADING = re.compile(
    rf"{_DECORATION}(?:"
    r"(?:往期|相关|推荐|延伸|扩展|热门|热点|精彩|更多|最新|近期|历史|热文|精选|好文|相關|推薦|熱門){1,3}"
    r"(?:阅读|推荐|回顾|文章|新闻|报道|链接|内容|资讯|稿件|视频|搜索|专题|精彩|精选|好文|热文|閱讀|新聞|推薦)|"
    r"猜你(?:喜欢|想看)|为[你您]推荐|大家都在[看搜]|"
    r"[你您]?(?:可能|或许)还?[会也]?(?:喜欢|想看|感兴趣)的?(?:文章|内容)?|"
    r"编辑推荐|作者最新文章|(?:新闻|点击|阅读|热门|热点|热文|本周|\d+小时)排行榜?|"
    r"(?:网友|全部|热门|最新|精彩|发表|我要)?(?:评论|留言|跟[贴帖])区?[\s(（]*\d*|"
    r"related(?: \w+)?|read (?:more|next)|more (?:stories|(?:[\w-]+ )?from .{1,30}|on this \w+)|"
    r"you (?:may|might) also like|recommended(?: for you)?|most (?:read|popular)|trending(?: now)?|"
    r"\d* ?comments|leave a (?:reply|comment)"
    rf"){_DECORATION}",
    re.IGNORECASE,
)
_END_MARK = re.compile(
    rf"{_DECORATION}(?:(?:the\s+)?end{_DECORATION}$|"
    r"(?:纠错\W*)?(?:责任编辑|責任編輯|责编|[上下]一[篇条]|previous (?:post|article))\b)",
    re.IGNORECASE,
)
_CREDIT = re.compile(
    rf"{_DECORATION}(?:本文|文章|信息|图文|图片|内容|稿件|资料|本期|值班|执行|责任|文字|原文)?"
    r"(?:来\s*源|來源|作\s*者|编\s*辑|編輯|责编|校对|审核|[初一二三复终]审|监制|排版|美编|撰文|供稿|记者|通讯员|出品|原标题|"
    r"(?:发布|更新|发表)(?:时间|日期)|浏览(?:次数|量)?|点击(?:次数|量|数)?|阅读(?:次数|量|数)?|字[号体]|"
    r"标签|关键[词字]|分享[到至]?|"
    r"(?:[您你]?(?:现在|所在)的|当前)位置|tags|source|posted|published|updated)\s*(?:[:：|｜丨/]|$)|"
    rf"{_DECORATION}(?:文\s*[|｜丨/]|(?-i:By [A-Z]\w+ [A-Z][\w' ,&-]{{1,40}}$)|首页\s*[>›»/])",
    re.IGNORECASE,
)
_DATE_LINE = re.compile(
    r"\W*(?:(?:时间|日期)[:：]\s*(?=\d+-))?(?:19|20)\d\d\s*[-/.年]\s*\d\d?\s*[-/.月]\s*\d\d?日?"
    r"(?:\s*\d\d?:\d\d|\s+\S*[:：·])[^，。]*"
)
"""A date alone is not a byline, because it is also how a notice is signed."""
_CONTROL = re.compile(
    r"(?:[\W\d_]|打印|关闭|本页|窗口|返回|顶部|首页|收藏|分享|点赞|赞|举报|纠错|反馈|评论|[大中小]|字[体号]|[上下]一页|展开|全文|收起|广告|"
    r"正文|advertisement|share|print|tweet)++",
    re.IGNORECASE,
)
_NOTICE = re.compile(
    rf"^{_DECORATION}(?:免责|版权|特别|郑重|平台)?(?:声明|聲明)\s*[:：】\]]|"
    r"^disclaimer:|^notice: the content|"
    r"版权所有(?![人者方权])|版權所有|ICP[备证]|©|all rights reserved|"
    r"未经.{0,12}(?:授权|许可|允许).{0,12}转载|转载请|(?:违者|转载|侵权)必究|不代表本?.{0,8}(?:观点|立场)|"
    r"仅代表.{0,6}观点|如有侵权|不构成.{0,6}投资建议",
    re.IGNORECASE,
)
_PROMPT = re.compile(
    r"(?:点击?|长按|扫描|识别|戳)[^。]{0,16}(?:蓝字|蓝色字|二维码|阅读原文|名片|关注)|扫码关注|扫一扫|设为.?星标|"
    r"点(?:个|亮|一?下|击).{0,4}(?:在看|赞)|商务合作|(?:下载|打开).{0,10}(?:APP|客户端)\W*(?:$|[，,]?(?:查看|阅读))",
    re.IGNORECASE,
)


def is_end_marker(block: Block) -> bool:
    """Return whether `block` usually follows an article: an editor's credit, or a list's or comments' heading."""
    return block.length <= MAX_LABEL_LENGTH and bool(_END_MARK.match(block.text) or _LIST_HEADING.fullmatch(block.text))


def is_boilerplate(block: Block) -> bool:
    """Return whether `block` is a byline, a credit, a button, a legal notice or a request to follow."""
    text = block.text
    if not text or block.element.tag == "pre":
        return False
    if block.length <= MAX_LABEL_LENGTH:
        first_sentence = text.partition("。")[0]
        is_label = text == first_sentence and (_CREDIT.match(text) or _DATE_LINE.fullmatch(text))
        is_control = block.element.tag != "tr" and _CONTROL.fullmatch(text)
        if is_label or is_control or _PROMPT.search(first_sentence) or is_end_marker(block):
            return True
    return is_legal_notice(block)


def is_legal_notice(block: Block) -> bool:
    """Return whether `block` starts with a disclaimer or a copyright notice. A paragraph may end with one."""
    return block.length <= MAX_NOTICE_LENGTH and bool(_NOTICE.search(block.text.partition("。")[0]))


def find_teasers(blocks: Sequence[Block]) -> set[Block]:
    """Return the summaries of other articles: each follows a link, in a list of several such pairs.

    A pair is one small element, or else two siblings that are marked up differently and are not paragraphs.
    """
    teasers_by_list: defaultdict[Element | None, list[Block]] = defaultdict(list)
    for link, block in pairwise(block for block in blocks if block.text):
        if link.is_link and block.is_prose:
            entry = next(element for element in block.element.walk_up() if element.start <= link.index)
            if entry.end - entry.start <= MAX_TEASER_BLOCKS:
                teasers_by_list[entry.parent].append(block)
            elif _is_flat_entry(link.element, block.element):
                teasers_by_list[entry].append(block)
    return {block for teasers in teasers_by_list.values() if len(teasers) > 1 for block in teasers}


def _is_flat_entry(link: Element, summary: Element) -> bool:
    """Return whether the siblings `link` and `summary` are an entry of a list that has no element for each entry."""
    is_definition = (link.tag, summary.tag) == ("dt", "dd")
    return link.parent is summary.parent and (is_definition or (summary.tag == "div" and link.name != summary.name))


def trim_blocks(blocks: Sequence[Block], title: str) -> list[Block]:
    """Return an article's `blocks` without lists of other articles, and without links and boilerplate at either end.

    Pictures stay, except those in or after the boilerplate at the end.
    """
    blocks = _remove_lists(blocks)
    content_positions = [
        position
        for position, block in enumerate(blocks)
        if block.text and block.text != title and not (block.is_link or is_boilerplate(block))
    ]
    # The blocks of a picture post have no content, so its last picture stands for the end of its text.
    first_position = content_positions[0] if content_positions else len(blocks)
    end_position = content_positions[-1] + 1 if content_positions else len(blocks)
    while end_position < len(blocks) and not blocks[end_position].text:
        end_position += 1
    leading_pictures = [block for block in blocks[:first_position] if not block.text]
    return leading_pictures + blocks[first_position:end_position]


def _remove_lists(blocks: Sequence[Block]) -> list[Block]:
    """Cut `blocks` at an end marker that little prose follows. Elsewhere, remove a list's heading and its links."""
    teasers = find_teasers(blocks)
    sentence_lengths = [0 if block in teasers else _count_sentence_characters(block) for block in blocks]
    last_position_by_parent = {
        block.element.parent: position for position, block in enumerate(blocks) if sentence_lengths[position]
    }
    remaining_length = sum(sentence_lengths)
    resume_position = 0
    kept_length = 0
    kept_blocks: list[Block] = []
    is_in_list = False
    for position, block in enumerate(blocks):
        remaining_length -= sentence_lengths[position]
        if block.element.tag != "pre" and is_end_marker(block):
            next_blocks = blocks[position + 1 : position + 1 + MAX_LIST_OFFSET]
            is_in_list = next((next_block.is_link for next_block in next_blocks if next_block.text), False)
            # A list is an insert if a paragraph follows it in an element that had paragraphs before it.
            is_list_at_end = resume_position < position and (is_in_list or not remaining_length)
            is_short_tail = kept_length and remaining_length <= MAX_TAIL_SHARE * kept_length
            if is_short_tail and (is_list_at_end or _END_MARK.match(block.text)):
                break
        elif block.text and not block.is_link:
            is_in_list = False
        if not is_in_list:
            kept_blocks.append(block)
        if block.text and not (block.is_link or is_boilerplate(block)):
            kept_length += block.length
            resume_position = max(resume_position, last_position_by_parent.get(block.element.parent, 0))
    return kept_blocks


def _count_sentence_characters(block: Block) -> int:
    """Return the length of `block` if it is prose that is neither another article's headline nor boilerplate."""
    is_headline = block.length <= MAX_HEADLINE_LENGTH and not block.text.rstrip('”"）)').endswith(("。", "."))
    return block.length if block.is_prose and not is_headline and not is_boilerplate(block) else 0
