"""Read an item's pictures with the OCR models and the image encoder that read video frames."""

import logging
from collections.abc import Sequence

from content_models.vision.image_text import siglip
from understanding.components.images.output import ImageAnalysis, ImagesOutput
from understanding.components.ocr.stage import RawOcr
from understanding.errors import ItemError
from understanding.item import IMAGE_LIST_FIELDS, Item
from understanding.pipeline.stage import Job, Setup, Stage
from understanding.profile import Picture, Profile

log = logging.getLogger(__name__)

MIN_SHORT_SIDE = 1200
"""A picture is scaled down only as far as this, at which small print is still legible."""


def has_images(item: Item) -> bool:
    """Return whether `list_image_keys` is not empty, in less time."""
    return bool(item.images or item.body_images or (item.cover and item.kind == "article"))


def list_image_keys(item: Item) -> list[str]:
    """Return the keys of the item's pictures, and then that of an article's supplied cover if it is none of them."""
    keys = item.image_keys
    if item.cover and item.kind == "article" and item.cover not in keys:
        return [*keys, item.cover]
    return keys


class Images(Stage[ImagesOutput]):
    """Analyse each picture of an item. One that cannot be decoded is logged and left out, and fails nothing."""

    name = "images"
    version = 2
    pass_name = "video"
    fields = ("cover", *IMAGE_LIST_FIELDS)
    output = ImagesOutput
    concurrent = True
    corrects = "images"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._ocr_stage = RawOcr(setup)

    def applies_to(self, item: Item) -> bool:
        return has_images(item)

    def reads(self, item: Item) -> list[str]:
        return list_image_keys(item)

    def model(self) -> str:
        return f"{self._ocr_stage.model()} {siglip.VERSION}"

    def load(self) -> None:
        self._detector, self._recogniser = self._ocr_stage.get_models()
        siglip.load_image_tower()

    def run(self, jobs: Sequence[Job]) -> list[ImagesOutput]:
        return [ImagesOutput(images=self._analyse_images(job.item)) for job in jobs]

    def _analyse_images(self, item: Item) -> list[ImageAnalysis]:
        from understanding.components.images.analysis import analyse_image
        from understanding.image.loading import decode_image, encode_jpeg

        analyses = []
        for number, key in enumerate(list_image_keys(item), 1):
            with self.setup.media.open_local_path(key) as path:
                try:
                    image = decode_image(path, min_short_side=MIN_SHORT_SIDE)
                except ItemError as error:
                    log.warning("%s, item %s: picture %d %s, and is left out", item.file, item.id, number, error)
                    continue
                analysis = analyse_image(image, key, self._detector, self._recogniser)
                if not image.is_web_ready:
                    is_full_size = len(image.pixels) == image.height
                    pixels = image.pixels if is_full_size else decode_image(path).pixels
                    analysis.key = self.setup.media.put_bytes(item.id, encode_jpeg(pixels), ".jpg")
            analyses.append(analysis)
        return analyses

    def corrected(self, output: ImagesOutput | None, item: Item) -> ImagesOutput | None:
        """Give each picture the latest role and the latest text that an editor gave it."""
        if not output:
            return output
        images = [image.model_copy() for image in output.images]
        for correction in item.corrections_of(self.corrects):
            for image in images:
                if image.source_key == correction.value["of"]:
                    image.role = correction.value.get("role", image.role)
                    image.corrected_text = correction.value.get("text", image.corrected_text)
        return ImagesOutput(images=images)

    def lost(self, item: Item) -> list[int]:
        """Return the ids of the corrections of pictures that the item no longer has."""
        keys = list_image_keys(item)
        return [
            correction.id for correction in item.corrections_of(self.corrects) if correction.value["of"] not in keys
        ]

    def publish(self, output: ImagesOutput, profile: Profile) -> None:
        profile.images = [
            Picture(
                uri=image.key,
                width=image.width,
                height=image.height,
                text=image.text,
                has_qr_code=image.has_qr_code,
                role=image.role,
            )
            for image in output.images
        ]
