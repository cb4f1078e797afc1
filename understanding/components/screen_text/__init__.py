"""The screen text component: a video's topic text, captions and watermark, from its raw OCR output."""

from collections.abc import Iterator

from understanding.pipeline.component import Component, DisplayRow
from understanding.profile import Profile


class ScreenTextComponent(Component):
    """Fills `video.ocr` and `video.watermark`."""

    stage = "understanding.components.screen_text.stage:ScreenText"
    field = "video.ocr"
    supplies_text = True

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        video = profile.video
        if video and video.ocr:
            yield "topic text", video.ocr.topic
        if video and (watermark := video.watermark):
            end_card = f", end card at {watermark.end_card_s:.1f} s" if watermark.end_card_s else ""
            yield "watermark", watermark.platform + end_card
