"""What the `images` stage stores about each picture, and the text that it supplies to the text stages."""

import numpy as np
from pydantic import Field

from understanding.components.images.layout import find_headline, join_lines, select_subject_lines
from understanding.components.ocr.stage import TextDetection
from understanding.pipeline.arrays import StoredVector
from understanding.profile import CONTENT_IMAGE_ROLES, ImageRole, Record
from understanding.text.fields import TextField, TextSupplier

HEADLINE_FIELD = TextField("images.headline", source="ocr", max_weight=0.5, is_headline=True, is_illustration=True)
DOCUMENT_FIELD = TextField("images.documents", source="ocr", max_weight=1.0, is_illustration=True)
CAPTIONS_FIELD = TextField("images.captions", source="ocr", max_weight=0.3, is_spoken=True, is_illustration=True)


class ImageAnalysis(Record):
    """One picture that could be decoded. Its size and all positions are those after the EXIF rotation."""

    source_key: str
    """The media key that the item has."""
    key: str
    """The media key of a file that browsers show correctly: `source_key`, or a JPEG copy of it."""
    width: int
    height: int
    role: ImageRole
    lines: list[TextDetection] = []
    """Every legible line, from the top."""
    has_qr_code: bool = False
    qr_payloads: list[str] = []
    """The content of each QR code that could be decoded."""
    vector: StoredVector | None = None
    """Its SigLIP embedding, if it `is_content`."""
    is_pictorial: bool = False
    """Whether it shows something besides text: it is a photo, or a document such as a product's poster."""
    corrected_text: str | None = Field(None, exclude_if=lambda text: text is None)
    """An editor's text, which replaces that of `lines`."""

    @property
    def is_content(self) -> bool:
        """Whether it is a photo or a document. Other pictures are no evidence of the subject, and are never covers."""
        return self.role in CONTENT_IMAGE_ROLES

    @property
    def text(self) -> str:
        """All of `lines` in reading order, with a line for each paragraph."""
        if self.corrected_text is not None:
            return self.corrected_text
        return join_lines(self.lines, self.width / self.height)


class ImagesOutput(TextSupplier):
    """An item's pictures, in the order of `list_image_keys`. A picture that cannot be decoded is left out."""

    images: list[ImageAnalysis]

    def list_vectors(self) -> list[np.ndarray]:
        """Return the embeddings of the pictorial images. Those of plain text all look alike."""
        pictorial_images = [image for image in self.images if image.is_pictorial and image.is_content]
        return [image.vector for image in pictorial_images if image.vector is not None]

    def get_texts(self) -> dict[TextField, str]:
        """Return the text of the documents, the first one's headline, and the prominent text of the photos."""
        paragraphs: dict[ImageRole, list[str]] = {"photo": [], "document": []}
        headline = ""
        for image in self.images:
            if not image.is_content:
                continue
            if image.corrected_text is not None:
                paragraphs[image.role] += image.corrected_text.splitlines()
                continue
            aspect_ratio = image.width / image.height
            lines = select_subject_lines(image.lines, aspect_ratio, image.role)
            if image.role == "document" and not paragraphs["document"]:
                headline = find_headline(lines, aspect_ratio)
            paragraphs[image.role] += join_lines(lines, aspect_ratio).splitlines()
        return {
            HEADLINE_FIELD: headline,
            DOCUMENT_FIELD: "\n".join(text for text in dict.fromkeys(paragraphs["document"]) if text != headline),
            CAPTIONS_FIELD: "\n".join(dict.fromkeys(paragraphs["photo"])),
        }
