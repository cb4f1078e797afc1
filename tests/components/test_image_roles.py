"""The rules that give a picture its role and its reading order. No model runs."""

import numpy as np
import pytest

from understanding.components.images.layout import find_headline, join_lines, select_subject_lines
from understanding.components.images.roles import ImageFeatures, assign_role, find_role_by_size
from understanding.components.ocr.stage import TextDetection

PLAIN = np.full((60, 90), 250, np.uint8)
SCENE = np.random.default_rng(0).integers(0, 256, (60, 90), np.uint8)
LONG_TEXT = "五花肉切块冷水下锅焯水，捞出沥干后小火炒糖色，再加生抽老抽和热水炖一小时"


def create_line(text, left=0.1, top=0.4, width=0.8, height=0.05):
    return TextDetection(text, 0.99, left, top, left + width, top + height)


@pytest.mark.parametrize(
    ("texts", "thumbnail", "aspect_ratio", "qr_code_area", "expected_role"),
    [
        (["点击上方蓝字关注我们"], SCENE, 3, 0, "banner"),
        (["小鹿烘焙", "歡迎關注"], PLAIN, 1, 0, "banner"),
        (["Like and subscribe!"], PLAIN, 2, 0, "banner"),
        (["今年最受关注的十件大事"], SCENE, 2.35, 0, "photo"),
        (["上海地铁开通扫码乘车"], SCENE, 2.35, 0, "photo"),
        (["长按识别二维码"], PLAIN, 1, 0.1, "qr_code"),
        ([], SCENE, 1, 0.3, "qr_code"),
        ([], SCENE, 1, 0.03, "photo"),
        ([LONG_TEXT, "扫码关注"], PLAIN, 0.2, 0.03, "document"),
        (["END"], PLAIN, 10, 0, "divider"),
        ([], SCENE, 6, 0, "photo"),
        (["暂无图片"], PLAIN, 1.5, 0, "placeholder"),
        ([], PLAIN, 1.5, 0, "placeholder"),
    ],
)
def test_role_follows_from_text_shape_and_codes(texts, thumbnail, aspect_ratio, qr_code_area, expected_role):
    lines = [create_line(text, top=0.2 * index) for index, text in enumerate(texts, 1)]
    features = ImageFeatures(aspect_ratio, thumbnail, lines, qr_code_area, get_vector=pytest.fail)
    assert assign_role(features) == expected_role


def test_a_small_request_on_a_photo_is_a_watermark():
    lines = [create_line("欢迎关注 @小鹿", left=0.8, width=0.18)]
    assert assign_role(ImageFeatures(1.5, SCENE, lines, 0, get_vector=pytest.fail)) == "photo"
    assert select_subject_lines(lines, 1.5, "photo") == []


def test_only_phrases_in_a_photo_are_captions():
    lines = [create_line("BodyRock.Tv"), create_line("Morning workout"), create_line("晨练")]
    assert select_subject_lines(lines, 1.5, "photo") == lines[1:]


@pytest.mark.parametrize(("size", "expected_role"), [((64, 64), "icon"), ((900, 4), "divider"), ((320, 240), None)])
def test_tiny_pictures_need_no_model(size, expected_role):
    assert find_role_by_size(*size) == expected_role


def test_wrapped_lines_are_joined_but_list_items_are_not():
    lines = [
        create_line("周末甜点", top=0.02, width=0.3, height=0.08),
        create_line("今天做一道不用烤箱的意大利甜点提拉", top=0.15),
        create_line("米苏。", top=0.22, width=0.15),
        create_line("1. 蛋黄加糖隔水打发再拌入马斯卡彭", top=0.29),
        create_line("2. 冷藏", top=0.36, width=0.2),
    ]
    expected_text = "周末甜点\n今天做一道不用烤箱的意大利甜点提拉米苏。\n1. 蛋黄加糖隔水打发再拌入马斯卡彭\n2. 冷藏"
    assert join_lines(lines[::-1], 1) == expected_text
    assert find_headline(lines, 1) == "周末甜点"


def test_two_text_columns_are_not_interleaved():
    lines = [
        create_line(f"{side} line {row}", left=left, top=0.04 * row, width=0.4, height=0.03)
        for row in (1, 2)
        for side, left in (("left", 0.05), ("right", 0.55))
    ]
    assert join_lines(lines, 1) == "left line 1 left line 2\nright line 1 right line 2"


def test_vertical_text_is_read_from_the_right():
    lines = [create_line("疑是地上霜", 0.3, 0.1, 0.1, 0.5), create_line("床前明月光", 0.6, 0.1, 0.1, 0.5)]
    assert join_lines(lines, 1) == "床前明月光\n疑是地上霜"
