"""Decide the role of a picture: content, or a QR code, a banner, a divider, an icon or a placeholder."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from content_models.vision.image_text import siglip
from understanding.components.ocr.stage import TextDetection
from understanding.components.screen_text.watermark import normalise_ocr_text
from understanding.image.background import Background, find_background
from understanding.image.zero_shot import compute_probabilities
from understanding.profile import ImageRole
from understanding.text.normalise import to_simplified_chinese

MAX_ICON_SIDE = 128
MAX_RULE_THICKNESS = 16
"""In pixels. A thinner picture has no room for text."""
MIN_DIVIDER_ASPECT_RATIO = 5
MIN_BANNER_ASPECT_RATIO = 2
MIN_BLANK_CONTRAST = 2.5
"""The standard deviation of the grey levels, below which a picture shows nothing."""

MIN_DOCUMENT_COVERAGE = 0.25
"""The fraction of a picture that its text lines cover, at which it is a document on any background."""
MIN_PLAIN_DOCUMENT_BACKGROUND = 0.8
"""A picture with text is also a document if this fraction of the rest of it is plain background."""

# Lengths of text count a Chinese character as two letters.
MAX_ORNAMENT_LENGTH = 6
"""The text of a divider, such as END or a section's number."""
MAX_BANNER_LENGTH = 60
"""The text of a banner or a QR code card besides its requests, such as an account's name and slogan."""
MIN_REQUEST_WIDTH = 0.3
"""A request that spans less of a photo is its watermark."""
MIN_QR_CODE_AREA = 0.2
"""A code that covers this fraction of a picture is its subject, even if the rest is a photo."""
MIN_CARD_QR_CODE_AREA = 0.02
"""The same for a graphic or a banner. A smaller code is a watermark."""
MIN_PROMPT_PROBABILITY = 0.5

_REQUEST_PATTERN = re.compile(
    "(?:点击?|戳|长按|扫码?|扫描|扫一扫|识别|欢迎|记得|别忘了?|求|敬请|请|一键|喜欢就?|感谢您?的?).{0,8}(?:关注|订阅|星标|点赞|在看|三连)|"
    "关注(?:我们?(?![国省市])|公众号|不迷路|一下)|设为星标|蓝字|阅读原文|点个(?:赞|在看)|点亮在看|分享到?朋友圈|"
    "(?:点赞|在看|分享|转发|收藏).{0,3}(?:点赞|在看|分享|转发|收藏)|(?:长按|扫描|识别).{0,6}(?:二维|小程序)码|^(?:微信)?(?:扫码|扫一扫)|"
    "往期(?:精彩|推荐|回顾|精选)|(?:感谢|谢谢)您?的?(?:阅读|观看)|"
    r"^(?:please)?(?:follow(?:us|me)|subscribe(?!r)|scan(?:me|to))|like(?:and|&|,)(?:share|subscribe)|"
    "thanksfor(?:watching|reading)"
)
_PLACEHOLDER_PATTERN = re.compile(
    "此图片来自|未经允许不可引用|图片?(?:加载(?:失败|中)|已?(?:失效|过期|被?删除)|不存在|无法显示)|暂无(?:图片|封面|图像)|防盗链|^加载中|"
    r"no(?:image|photo|picture)|(?:image|photo|picture)(?:is)?(?:not(?:found|available)|unavailable|comingsoon)|"
    r"^404|^loading\W*$|^placeholder$|^\d{2,4}[x×]\d{2,4}$"
)
_ROLES_BY_PROMPT: dict[str, ImageRole] = {
    "a qr code.": "qr_code",
    "a round wechat mini program code.": "qr_code",
    "a grey placeholder image icon.": "placeholder",
    "a broken image icon.": "placeholder",
    "a loading spinner icon.": "placeholder",
    "a decorative divider line.": "divider",
    "a simple flat arrow icon.": "icon",
    "a photo.": "photo",
    "a product photo on a plain background.": "photo",
    "a chart.": "photo",
    "a diagram.": "photo",
    "a drawing.": "photo",
    "a screenshot of text.": "photo",
}
"""For graphics that neither their text nor their shape identifies. The `photo` prompts stand for all content."""


class ImageFeatures(NamedTuple):
    """The evidence of a picture's role."""

    aspect_ratio: float
    grey_thumbnail: np.ndarray
    lines: Sequence[TextDetection]
    qr_code_area: float
    """The fraction of the picture that QR codes cover."""
    get_vector: Callable[[], np.ndarray]
    """Returns its SigLIP embedding, which costs more than all other evidence."""


def find_role_by_size(width: int, height: int) -> ImageRole | None:
    """Return the role of a picture that is too small to be content, and so needs no model, or else None."""
    if max(width, height) <= MAX_ICON_SIDE:
        return "icon"
    return "divider" if min(width, height) <= MAX_RULE_THICKNESS else None


def _measure_text(texts: Sequence[str]) -> int:
    return sum(1 if character.isascii() else 2 for text in texts for character in text if character.isalnum())


def _find_background_outside(grey_thumbnail: np.ndarray, ignored_lines: Sequence[TextDetection]) -> Background:
    height, width = grey_thumbnail.shape
    mask = np.ones((height, width), bool)
    for line in ignored_lines:
        rows = slice(int(line.top * height), int(line.bottom * height) + 1)
        mask[rows, int(line.left * width) : int(line.right * width) + 1] = False
    return find_background(grey_thumbnail[mask])


@cache
def _embed_role_prompts() -> np.ndarray:
    return siglip.embed_prompts(list(_ROLES_BY_PROMPT))


def _classify_graphic(vector: np.ndarray) -> ImageRole:
    [probabilities] = compute_probabilities(vector[None], _embed_role_prompts())
    roles = np.array(list(_ROLES_BY_PROMPT.values()))
    best_role = list(_ROLES_BY_PROMPT.values())[probabilities.argmax()]
    return best_role if probabilities[roles == best_role].sum() >= MIN_PROMPT_PROBABILITY else "photo"


def is_plain_outside_text(features: ImageFeatures) -> bool:
    """Return whether the picture shows nearly nothing but its text."""
    return _find_background_outside(features.grey_thumbnail, features.lines).fraction >= MIN_PLAIN_DOCUMENT_BACKGROUND


def _is_document(features: ImageFeatures) -> bool:
    coverage = sum(line.width * line.height for line in features.lines)
    return coverage >= MIN_DOCUMENT_COVERAGE or is_plain_outside_text(features)


def assign_role(features: ImageFeatures) -> ImageRole:
    """Return the role of a picture that `find_role_by_size` leaves undecided."""
    lines = features.lines
    texts = [to_simplified_chinese(normalise_ocr_text(line.text)) for line in lines]
    requests = [line for line, text in zip(lines, texts, strict=True) if _REQUEST_PATTERN.search(text)]
    text_length = _measure_text([line.text for line in lines if line not in requests])
    has_message = text_length > MAX_ORNAMENT_LENGTH
    background = _find_background_outside(features.grey_thumbnail, lines)
    is_document = has_message and _is_document(features)
    if features.qr_code_area >= MIN_QR_CODE_AREA:
        return "qr_code"
    if text_length > MAX_BANNER_LENGTH:
        return "document" if is_document else "photo"

    is_wide = features.aspect_ratio >= MIN_BANNER_ASPECT_RATIO
    is_strip = features.aspect_ratio >= MIN_DIVIDER_ASPECT_RATIO
    if features.qr_code_area >= MIN_CARD_QR_CODE_AREA and (background.is_plain or is_wide or requests):
        return "qr_code"
    if background.is_plain and any(map(_PLACEHOLDER_PATTERN.search, texts)):
        return "placeholder"
    if requests and (is_strip or sum(line.width for line in requests) >= MIN_REQUEST_WIDTH):
        return "banner"
    if is_document:
        return "document"
    if not background.is_plain:
        return "photo"
    if is_strip and not has_message:
        return "divider"
    if not lines and features.grey_thumbnail.std() < MIN_BLANK_CONTRAST:
        return "placeholder"
    graphic_role = _classify_graphic(features.get_vector())
    return graphic_role if graphic_role == "qr_code" or not has_message else "photo"
