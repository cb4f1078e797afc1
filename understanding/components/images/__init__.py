"""The images component: the text, QR codes and role of each of an item's pictures."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from understanding.pipeline.component import Component, DisplayRow, TextFilter
from understanding.profile import ImageRole, Profile

_MAX_DISPLAY_LENGTH = 100


class ImagesComponent(Component):
    """Fills `images`."""

    stage = "understanding.components.images.stage:Images"
    field = "images"
    filters = (
        TextFilter("image_role", "The role of any of its pictures.", path="images.role", choices=get_args(ImageRole)),
    )
    correction = "understanding.components.images.correction:parse_corrections"
    supplies_text = True
    template = Path(__file__).with_name("panel.html")
    template_region = "main"

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        for image in profile.images:
            yield "image", f"{image.uri}  ({image.role}, {image.width}×{image.height})"
            yield "image text", " ".join(image.text.split())[:_MAX_DISPLAY_LENGTH]
