"""Parses the choice of a cover. `services.editing.frame_cover` makes a cover of any other frame of a video."""

from collections.abc import Iterator

from understanding.components.corrections import CorrectionContext, CorrectionRequest, CorrectionValue
from understanding.components.images.correction import load_images
from understanding.errors import ItemError, Message, UserError
from understanding.profile import Cover
from understanding.store.cover_selection import get_cover_name, list_covers, order_covers

SUPPLIED_COVER_NAME = "supplied"
CROP_TOLERANCE = 2
"""The number of pixels by which a crop's width may differ from the one that its aspect ratio gives."""


def _find_source_key(key: str, context: CorrectionContext) -> str:
    """Return the item's own key for the picture `key`, which may be a copy that was converted for browsers."""
    return next((image.source_key for image in load_images(context) if image.key == key), key)


def _validate_crops(request: CorrectionRequest, cover: Cover, context: CorrectionContext) -> None:
    """Raise `UserError` unless each of `request.crops` lies within `cover` and has its aspect ratio."""
    from understanding.components.covers.crops import ASPECT_RATIOS
    from understanding.image.loading import decode_image

    try:
        with context.media.open_local_path(cover.uri) as path:
            image = decode_image(path, max_side=1)
    except ItemError:
        raise UserError(Message("The cover cannot be decoded, so it cannot be cropped")) from None
    for ratio, (left, top, width, height) in request.crops.items():
        if left + width > image.width or top + height > image.height:
            raise UserError(
                Message(
                    "The %(ratio)s crop extends beyond the cover's %(width)d×%(height)d pixels",
                    ratio=ratio,
                    width=image.width,
                    height=image.height,
                )
            )
        if abs(width - height * ASPECT_RATIOS[ratio]) > CROP_TOLERANCE:
            raise UserError(
                Message(
                    "A crop of %(width)d×%(height)d pixels is not %(ratio)s", width=width, height=height, ratio=ratio
                )
            )


def parse_corrections(request: CorrectionRequest, context: CorrectionContext) -> Iterator[CorrectionValue]:
    """Yield the cover that `request.cover` names, by its number in the published profile or by its URL.

    The URL may also be that of one of the item's pictures, or of its supplied cover. Crops with no cover are of
    the first one, which they choose.
    """
    if request.crops and request.cover_at_s is not None:
        raise UserError(Message("Choose the frame first, and then correct its crops"))
    if request.cover is None and not request.crops:
        return
    item = context.item
    profile = context.stored_profile
    covers = order_covers(list_covers(profile), profile.behaviour)
    picture_keys = [key for key in (item.cover, *(image.uri for image in profile.images)) if key]
    covers_by_name = {get_cover_name(key): Cover(uri=key, time_s=None, score=0) for key in picture_keys}
    for number, cover in enumerate(covers, start=1):
        covers_by_name |= {get_cover_name(cover.uri): cover, str(number): cover}
    requested_cover = "1" if request.cover is None else str(request.cover)
    requested_name = item.cover if requested_cover == SUPPLIED_COVER_NAME else requested_cover
    chosen_cover = covers_by_name.get(get_cover_name(requested_name or ""))
    if chosen_cover is None:
        raise UserError(
            Message(
                "%(name)r is none of the item's %(count)d covers, and none of its pictures",
                name=requested_cover,
                count=len(covers),
            )
        )
    # `of` is the media key that the cover comes from. The correction is lost when the item no longer has that file.
    source_key = item.video if chosen_cover.time_s is not None else _find_source_key(chosen_cover.uri, context)
    # The profile's cover includes the crops of earlier corrections. A copy of those would remain after their undo.
    earlier_covers = (correction.value["cover"] for correction in item.corrections_of("cover"))
    uncorrected_cover = next((cover for cover in earlier_covers if cover["uri"] == chosen_cover.uri), None)
    value = {"cover": uncorrected_cover or chosen_cover.model_dump(exclude={"corrected"}), "of": source_key}
    if request.crops:
        _validate_crops(request, chosen_cover, context)
        value["crops"] = {ratio: list(box) for ratio, box in request.crops.items()}
    yield "cover", value
