"""Compute the signatures by which the pictures of a post are compared with those of its possible duplicates."""

from collections.abc import Sequence

import numpy as np

from content_models.text.minhash import compute_band_keys, compute_minhash
from understanding.components.duplicates.article_text import encode_alphanumerics
from understanding.components.duplicates.video_signature import MAX_SCREEN_TEXT_LENGTH, VisualSignature
from understanding.components.images.output import ImageAnalysis
from understanding.components.images.stage import Images, has_images
from understanding.item import Item
from understanding.pipeline.stage import Job, Stage
from understanding.profile import Record

MAX_PICTURES = 18
"""Only this many of a post's pictures are compared."""
FRAME_SIDE = 96
"""The side at which margins are detected, as in a video's frames."""
MIN_DOCUMENT_BYTES = 120
"""A document with this much UTF-8 text is compared by that text, since all pages of text look alike when small."""


class PictureSignature(VisualSignature):
    """The signature of one picture. That of a document has `words`, and no thumbnails."""

    @property
    def is_document(self) -> bool:
        return len(self.pictures) == 0

    def compute_keys(self) -> list[int]:
        """Return its hash keys. They are negative, so that a picture is looked up among pictures only."""
        from content_models.vision.video_signature import compute_signature_keys

        if self.is_document:
            keys = compute_band_keys(compute_minhash(encode_alphanumerics(self.words)))
        else:
            keys = compute_signature_keys(self.thumbnails)
        return [~key for key in keys]


class PictureSignaturesOutput(Record):
    """The signatures of the photos and documents of an article, without its supplied cover."""

    pictures: list[PictureSignature]


class PictureSignatures(Stage[PictureSignaturesOutput]):
    """Build the signature of each picture of an article. QR codes, banners, dividers and placeholders have none."""

    name = "picture_signatures"
    pass_name = "video"
    needs = (Images,)
    output = PictureSignaturesOutput
    published = False
    concurrent = True

    def applies_to(self, item: Item) -> bool:
        return item.kind == "article" and has_images(item)

    def reads(self, item: Item) -> list[str]:
        return item.image_keys

    def run(self, jobs: Sequence[Job]) -> list[PictureSignaturesOutput]:
        outputs = []
        for job in jobs:
            image_keys = job.item.image_keys
            images = [image for image in job[Images].images if image.is_content and image.source_key in image_keys]
            signatures = map(self._build_signature, images[:MAX_PICTURES])
            outputs.append(PictureSignaturesOutput(pictures=[signature for signature in signatures if signature]))
        return outputs

    def _build_signature(self, image: ImageAnalysis) -> PictureSignature | None:
        """Return None for a blank picture."""
        import cv2

        from content_models.vision.content_region import find_content_region
        from content_models.vision.video_signature import compute_signature
        from understanding.image.loading import decode_image

        words = image.text[:MAX_SCREEN_TEXT_LENGTH]
        if image.role == "document" and len(encode_alphanumerics(words)) >= MIN_DOCUMENT_BYTES:
            return PictureSignature(pictures=np.zeros(0, np.uint8), words=words)
        with self.setup.media.open_local_path(image.key) as path:
            grey_image = cv2.cvtColor(decode_image(path, min_short_side=FRAME_SIDE).pixels, cv2.COLOR_RGB2GRAY)
        frames = cv2.resize(grey_image, (FRAME_SIDE, FRAME_SIDE), interpolation=cv2.INTER_AREA)[None]
        thumbnails = compute_signature(frames, find_content_region(frames))
        return (
            PictureSignature(pictures=thumbnails, view_count=len(thumbnails), words=words) if thumbnails.size else None
        )
