"""Normalise text for the models, and map offsets between the normalised text and the original."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
import opencc

from content_models.text.foreign_names import unify_name_separators
from content_models.text.passage import HAN_RANGE

_HAN_PATTERN = re.compile(f"[{HAN_RANGE}]")
_COMBINING_SEQUENCE_PATTERN = re.compile(r"\w[\u0300-\u036f]+")
_REDUNDANT_WHITESPACE_PATTERN = re.compile(r"\s{2,}|^\s|\s$")
_SHARP_NAME_PATTERN = re.compile("[A-Za-z]#")
_CHARACTER_REPLACEMENTS = {
    "’": "'",
    "‘": "'",
    "「": "“",
    "」": "”",
    "•": "·",
    "・": "·",
    "‧": "·",
    "\r": "\n",
    "\n": "\n",
}
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)

# Words that ask a platform or its users for attention.
_PROMOTION_WORDS = (
    "上热门|热门(?![\u3400-\u9fff])|上推荐|求推荐|小助手|官方大大|感谢官方|感谢快手|感谢抖音|快手平台|抖音|快手|小红书|快影|创作灵感|创作者|优创计划|扶持计划|同城热点|涨粉|互粉|互关|"
    "主播中心|推广助力|智能推广|感谢(?:支持|关注|老铁|家人)|热门(?:置顶|路过|冲)|"
    "求关注|求赞|双击|流量扶持|给点流量|作品推广|dou\\+|fyp|foryou|viral|trending|explorepage|tiktok|shorts|reels|follow4|like4"
)
# The heading of a list of links to other posts. In a text's first 60 characters, these words are its subject instead.
_RELATED_POSTS_HEADING = (
    rf"(?=[往推相延精热猜更历])(?<=(?s:.){{60}})(?<![{HAN_RANGE}])"
    "(?:往期(?:精彩|精选|热门)?(?:推荐|回顾|文章|内容|好文|精彩|精选)|(?:推荐|相关|延伸)阅读|(?:精彩|热文|相关)(?:回顾|推荐)|"
    rf"(?:热门|历史|相关)文章|猜你(?:喜欢|想看)|更多精彩(?:内容|文章|推荐)?)(?![{HAN_RANGE},。])"
)
_NOISE_PATTERN = re.compile(
    "|".join(
        [
            # URLs, email addresses, promotional hashtags and user mentions.
            r"(?:https?://|www\.)[!-~]+",
            r"(?<![\w.+-])[a-z0-9][a-z0-9.+_-]{0,63}@[a-z0-9-]+\.[a-z0-9.-]+",
            rf"#[^\s#@,。!?]{{0,12}}?(?:{_PROMOTION_WORDS})[^\s#@,。!?]{{0,12}}(?:#(?=\s|$))?",
            r"@[\w.-]{1,20}(?=[\s@#:]|$)",
            # Requests to scan a code, follow or share.
            r"(?:点击|长按|扫描|识别|戳)[^\n。!?,]{0,12}(?:蓝字|二维码|阅读原文)[^\n。!?,]{0,12}",
            r"(?:欢迎|记得|请|求|别忘了)(?:大家)?(?:点赞|关注|转发|收藏|双击|订阅)(?:[、+和加]?(?:点赞|关注|转发|收藏|评论|分享|我们|我))*(?![\w])",
            # Lists of other posts: a short line for each, or, where the line breaks were lost, the end of the text.
            rf"{_RELATED_POSTS_HEADING}(?:[^\w\n]*(?:\n+[^\n。]{{1,60}}(?=\n|\Z)){{1,30}}|[^。]{{0,600}}\Z)",
            # Editorial credits, copyright notices, news agency prefixes and bylines.
            r"(?:责任编辑|责编|编辑|校对|审核|排版|图片来源|来源) ?[:|/] ?[^\s。,()]{1,12}(?=[\s。()]|$)",
            r"(?:版权所有|未经(?:授权|许可|允许)|如有侵权)[^\n。]{0,30}(?:转载|删除|必究)",
            r"(?:新浪|网易|搜狐|腾讯|凤凰网?)(?:体育|娱乐|财经|科技|游戏|教育|房产|家居|时尚|数码)?讯|本报讯",
            r"\((?:本报)?(?:记者|实习生|通讯员|作者)[ :/][^()\n]{1,30}\)",
            # Emoji codes, requests to be featured, media markers, and English boilerplate.
            rf"\[(?:[{HAN_RANGE}]{{1,3}}|[{HAN_RANGE}]{{1,6}}[RH]|[{HAN_RANGE}a-z]{{1,8}}_[{HAN_RANGE}]{{1,6}})\]",
            r"\[(?:doge|ok|good|smile|facepalm|sob|grin|chuckle|rose|heart|thumbsup|lol|emoji)\]",
            r"(?:感谢|求|请)?官方[\u3400-\u9fff]{0,4}送我?上热门",
            r"\((?:微博|组图|图|视频|资料图|博客)\)",
            r"\ball rights reserved\b|\b(?:like and subscribe|link in bio|click here to \w+)\b",
        ]
    ),
    re.IGNORECASE,
)


@dataclass(frozen=True)
class NormalisedText:
    """A normalised text. Its character `i` comes from `original[starts[i] : ends[i]]`."""

    text: str
    starts: np.ndarray
    ends: np.ndarray

    def to_original_span(self, start: int, end: int) -> tuple[int, int]:
        """Return the offsets in the original of the non-empty span `text[start:end]`."""
        return int(self.starts[start]), int(self.ends[end - 1])

    def to_normalised_span(self, start: int, end: int) -> tuple[int, int]:
        """Return the offsets in `text` of `original[start:end]`."""
        return int(np.searchsorted(self.ends, start, side="right")), int(np.searchsorted(self.starts, end))


@cache
def _normalise_character(character: str) -> str:
    """Return "" for an invisible character, a space for a separator, control or pictograph, and else the NFKC form."""
    if character in _CHARACTER_REPLACEMENTS:
        return _CHARACTER_REPLACEMENTS[character]
    category = unicodedata.category(character)
    if category in ("Cf", "Me") or ord(character) in _VARIATION_SELECTORS:
        return ""
    is_pictograph = category in ("So", "Sk") and character not in "°℃"
    if category[0] in "CZ" or is_pictograph:
        return " "
    return unicodedata.normalize("NFKC", character)


@cache
def _load_converter() -> opencc.OpenCC:
    return opencc.OpenCC("t2s")


def to_simplified_chinese(text: str) -> str:
    """Convert traditional Chinese in `text` to simplified. OpenCC's tables preserve the length, and so all offsets."""
    return _load_converter().convert(text) if _HAN_PATTERN.search(text) else text


def normalise_text(original: str) -> NormalisedText:
    """Convert `original` to half-width, simplified text with single spaces, and no emoji, links or boilerplate."""
    # The replacement for each character of `original`, and the end of the range that the replacement covers.
    replacements = list(map(_normalise_character, original))
    replacement_ends = np.arange(1, len(original) + 1)
    for match in _COMBINING_SEQUENCE_PATTERN.finditer(original):
        replacements[match.start() : match.end()] = [""] * len(match[0])
        replacements[match.start()] = unicodedata.normalize("NFKC", match[0])
        replacement_ends[match.start()] = match.end()
    replacement_lengths = np.fromiter(map(len, replacements), np.int64, len(replacements))
    starts = np.repeat(np.arange(len(original)), replacement_lengths)

    text = unify_name_separators(to_simplified_chinese("".join(replacements)))
    # Noise is replaced by as many spaces, so that `starts` stays aligned.
    text = _NOISE_PATTERN.sub(lambda match: " " * len(match[0]), text)
    collapsed_text, is_retained = _collapse_whitespace(text)
    starts = starts[is_retained]
    return NormalisedText(collapsed_text, starts, replacement_ends[starts])


def _collapse_whitespace(text: str) -> tuple[str, np.ndarray]:
    """Strip `text`, and reduce each run of whitespace to a space or newline. Also return which characters remain."""
    is_retained = np.ones(len(text), bool)
    characters = list(text)
    for match in _REDUNDANT_WHITESPACE_PATTERN.finditer(text):
        start, end = match.span()
        is_retained[start:end] = False
        characters[start:end] = [""] * (end - start)
        if start > 0 and end < len(text):
            is_retained[start] = True
            characters[start] = "\n" if "\n" in match[0] else " "
    return "".join(characters), is_retained


def _strip_hashes(text: str) -> str:
    """Remove the `#` signs and spaces around `text`, except the sign in a name such as C#."""
    name = text.lstrip("# ")
    return name if _SHARP_NAME_PATTERN.fullmatch(name) else name.rstrip("# ")


def fold_text(text: str) -> str:
    """Return the form of a tag or name in which its spellings are equal: normalised, lower-case and without `#`."""
    return _strip_hashes(normalise_text(text).text.lower())


@lru_cache(maxsize=4096)
def to_name_key(text: str) -> str:
    """Return the lookup key of a name in the team's own files. Unlike `fold_text`, it removes nothing as noise."""
    folded_text = unify_name_separators(to_simplified_chinese(unicodedata.normalize("NFKC", text))).casefold()
    return " ".join(folded_text.strip().lstrip("#").split())


def remove_promotional_tags(tags: Iterable[str]) -> list[str]:
    """Normalise a source's `tags`, and drop those that are empty or only ask for attention."""
    descriptive_tags = (tag for tag in tags if tag and not _NOISE_PATTERN.fullmatch(f"#{fold_text(tag)}"))
    normalised_tags = (_strip_hashes(normalise_text(tag).text) for tag in descriptive_tags)
    return [tag for tag in normalised_tags if tag]
