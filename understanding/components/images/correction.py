"""Parses the corrections of a picture's role and text."""

from collections.abc import Iterator

from understanding.components.corrections import CorrectionContext, CorrectionRequest, CorrectionValue
from understanding.components.images.output import ImageAnalysis, ImagesOutput
from understanding.components.images.stage import Images
from understanding.errors import Message, UserError
from understanding.store.cover_selection import get_cover_name


def load_images(context: CorrectionContext) -> list[ImageAnalysis]:
    """Return the stored analyses of the item's pictures, without corrections."""
    output_json = context.load_output(Images.name)
    return ImagesOutput.model_validate_json(output_json).images if output_json else []


def parse_corrections(request: CorrectionRequest, context: CorrectionContext) -> Iterator[CorrectionValue]:
    """Yield a value for each role and each text in `request.images`. Its `of` is the media key that the item has."""
    images = load_images(context) if request.images else []
    images_by_name = {get_cover_name(image.key): image for image in images}
    images_by_name |= {str(number): image for number, image in enumerate(images, start=1)}
    for name, values in request.images.items():
        image = images_by_name.get(get_cover_name(name))
        if image is None:
            raise UserError(Message("%(name)r is none of the item's %(count)d pictures", name=name, count=len(images)))
        for attribute, value in values.model_dump(exclude_none=True).items():
            yield "images", {"of": image.source_key, attribute: value}
