"""Render the screenshots and the decorations that `pictures.py` reads."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zxingcpp
from PIL import Image, ImageDraw, ImageFilter, ImageFont


class ScreenStyle(NamedTuple):
    """The look of a screenshot. Sizes are in pixels."""

    width: int
    font_size: int
    line_spacing: float
    background: str = "white"
    foreground: str = "#222222"


SCREEN_STYLES = (
    ScreenStyle(1080, 44, 1.7),
    ScreenStyle(750, 30, 1.5, "#191919", "#d0d0d0"),
    ScreenStyle(440, 16, 1.6, "#fff6e0"),
    ScreenStyle(1170, 36, 1.35),
    ScreenStyle(1440, 20, 1.7),
    ScreenStyle(640, 32, 2.2, "#eef4ff"),
)


def wrap_text(text: str, font: ImageFont.FreeTypeFont, width: float) -> list[str]:
    """Break `text` into lines of at most `width` pixels: at spaces if it is ASCII, and otherwise anywhere."""
    lines = [""]
    for unit in [f"{word} " for word in text.split()] if text.isascii() else text:
        if font.getlength(lines[-1] + unit) > width:
            lines.append("")
        lines[-1] += unit
    return [line.strip() for line in lines if line.strip()]


def render_screenshot(title: str, body: str, style: ScreenStyle, font_path: Path) -> tuple[Image.Image, list[str]]:
    """Return an article as one tall picture, and its lines."""
    margin = style.width // 18
    rows = []
    top = float(margin)
    for text, font_size in ((title, style.font_size * 1.4), *((text, style.font_size) for text in body.splitlines())):
        font = ImageFont.truetype(font_path, font_size)
        for line in wrap_text(text, font, style.width - 2 * margin):
            rows.append((line, font, top))
            top += font_size * style.line_spacing
        top += font_size / 2
    image = Image.new("RGB", (style.width, int(top) + margin), style.background)
    for line, font, line_top in rows:
        ImageDraw.Draw(image).text((margin, line_top), line, style.foreground, font)
    return image, [line for line, _, _ in rows]


def render_qr_code(payload: str, side: int) -> Image.Image:
    """Return a QR code of `side` pixels."""
    barcode = zxingcpp.create_barcode(payload, zxingcpp.BarcodeFormat.QRCode)
    return Image.fromarray(np.array(barcode.to_image(scale=8))).resize((side, side)).convert("RGB")


def render_role_samples(photos: list[Path], font_path: Path, seed: str) -> Iterator[tuple[str, Image.Image]]:
    """Yield decorations, and content that resembles them, each with its role."""
    rng = random.Random(seed)

    def create_canvas(width: int, height: int) -> Image.Image:
        return Image.new("RGB", (width, height), tuple(rng.randrange(215, 256) for _ in range(3)))

    def load_photo(width: int, height: int) -> Image.Image:
        return Image.open(rng.choice(photos)).resize((width, height))

    def add_text(image: Image.Image, text: str, font_size: int, x: float = 0.5, y: float = 0.5) -> Image.Image:
        font = ImageFont.truetype(font_path, font_size)
        centre = (x * image.width, y * image.height)
        ImageDraw.Draw(image).text(centre, text, "#303030", font, "mm", stroke_width=2, stroke_fill="white")
        return image

    def add_qr_code(image: Image.Image, side: int, left: int, top: int) -> Image.Image:
        image.paste(render_qr_code(f"https://example.com/r/{rng.getrandbits(64):x}", side), (left, top))
        return image

    for text in ("点击上方蓝字 关注我们", "喜欢就点个在看吧", "分享 收藏 点赞 在看", "FOLLOW US", "歡迎關注 每日更新"):
        yield "banner", add_text(create_canvas(900, rng.randrange(110, 380)), text, 56)
        yield "banner", add_text(load_photo(900, 300), text, 64)
    for text in ("长按识别二维码关注", "Scan to join", "小鹿烘焙"):
        yield "qr_code", add_text(add_qr_code(create_canvas(600, 700), 300, 150, 120), text, 40, y=0.8)
        yield "qr_code", add_text(add_qr_code(load_photo(900, 400), 240, 60, 80), text, 50, x=0.65)
    yield "qr_code", render_qr_code("https://example.com/a", 100)
    yield "qr_code", render_qr_code("https://example.com/b", 430).rotate(20, fillcolor="white", expand=True)
    yield "qr_code", render_qr_code("https://example.com/c", 300).filter(ImageFilter.GaussianBlur(5))
    for text in ("—— END ——", "· · · ✦ · · ·", "01", "~~~~~~~~~~~~~~~~~~~~"):
        yield "divider", add_text(create_canvas(rng.randrange(600, 1080), rng.randrange(50, 110)), text, 36)
    yield "divider", load_photo(900, 6)
    yield "icon", load_photo(48, 48)
    yield "placeholder", create_canvas(600, 400)
    for text in ("暂无图片", "此图片来自微信公众平台", "Image not available", "600 × 400"):
        yield "placeholder", add_text(create_canvas(600, 400), text, 36)
    for text in ("今年最受关注的十件大事", "上海地铁开通扫码乘车", "How to subscribe to a bond issue"):
        yield "photo", add_text(load_photo(900, 383), text, 52)
    yield "photo", add_text(load_photo(900, 700), "欢迎关注 @小鹿", 22, x=0.85, y=0.95)
    yield "photo", add_qr_code(load_photo(900, 700), 130, 750, 550)
    yield "photo", load_photo(1500, 280)
    yield "document", add_text(create_canvas(900, 1200), "秋冬护肤的五个误区", 80)
