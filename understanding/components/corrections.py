"""The request to correct an item, and the contract of the parser that each correctable component declares."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, StringConstraints, ValidationError

from understanding.errors import UserError
from understanding.item import Item
from understanding.profile import (
    CorrectedField,
    CropRatio,
    ImageRole,
    ModerationStatus,
    Profile,
    QualityLabel,
    Record,
    TtlClass,
)
from understanding.store.media import MediaStore
from understanding.tables.cells import MAX_TAG_LENGTH
from understanding.taxonomy.label_schema import LabelSchema

MAX_VALUES_PER_FIELD = 100
MAX_IMAGE_TEXT_LENGTH = 50_000
GENERATED_LABEL_SCORE = 0.85
"""The score of a generated label in a profile. It is nominal, and below the 1 of a correction."""

ValidatedName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TAG_LENGTH, pattern=r"^[^\x00-\x1f]*$")
]


class EntityCorrectionRequest(Record):
    """Gives a text in the item an entity type."""

    model_config = ConfigDict(extra="forbid")

    text: ValidatedName
    type: ValidatedName = Field(description="Such as `person`, or `none` if the text is not an entity.")
    field: Literal["title", "body"] | None = None
    start: int | None = Field(None, ge=0, description="The offset in `field`. By default, every occurrence.")


class ModerationRequest(Record):
    """Quarantines or allows the item, whatever the rules say."""

    model_config = ConfigDict(extra="forbid")

    status: ModerationStatus
    reasons: list[ValidatedName] = Field(
        [], max_length=MAX_VALUES_PER_FIELD, description="By default, a confirmed quarantine keeps its reasons."
    )


class ImageCorrectionRequest(Record):
    """Gives a picture another role, another text, or both."""

    model_config = ConfigDict(extra="forbid")

    role: ImageRole | None = None
    text: str | None = Field(None, max_length=MAX_IMAGE_TEXT_LENGTH, pattern=r"^[^\x00]*$")


class CorrectionRequest(Record):
    """An editor's values for one item."""

    model_config = ConfigDict(extra="forbid")

    id: str
    revision: int | None = Field(
        None, description="The revision that the editor saw. If it is outdated, nothing changes."
    )
    last_correction: int | None = Field(
        None,
        description="The id of the item's newest correction that the editor saw, or 0; with `keep`, the newest among "
        "its duplicates too. If the same value has been corrected since, nothing changes.",
    )
    category: str | list[str] | None = Field(None, description="A class's id, path or alias.")
    add_tags: list[ValidatedName] = Field([], max_length=MAX_VALUES_PER_FIELD)
    remove_tags: list[ValidatedName] = Field([], max_length=MAX_VALUES_PER_FIELD)
    entities: list[EntityCorrectionRequest] = Field([], max_length=MAX_VALUES_PER_FIELD)
    quality: dict[QualityLabel, bool] = Field({}, description="Whether each of these quality labels applies.")
    moderation: ModerationRequest | None = None
    ttl_class: TtlClass | None = Field(None, description="How long the item stays current.")
    regions: list[ValidatedName] | None = Field(
        None, max_length=MAX_VALUES_PER_FIELD, description="The codes or names of all of the item's regions."
    )
    local: bool | None = Field(None, description="Whether to recommend the item only to users in its regions.")
    cover: str | int | None = Field(
        None, description="A cover's number from 1, the URL of a cover or a picture, or `supplied`."
    )
    cover_at_s: float | None = Field(None, ge=0, description="The time of any frame, to make a cover of.")
    crops: dict[CropRatio, tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt]] = Field(
        {}, description="The left, top, width and height of crops of `cover`, or else of the first cover."
    )
    images: dict[Annotated[str, Field(coerce_numbers_to_str=True)], ImageCorrectionRequest] = Field(
        {}, max_length=MAX_VALUES_PER_FIELD, description="By a picture's number from 1, or by its URL."
    )
    keep: bool = Field(False, description="Whether to make the item the canonical one among its duplicates.")
    not_copy_of: list[str] = Field(
        [], max_length=MAX_VALUES_PER_FIELD, description="The ids of the item's duplicates that it is not a copy of."
    )


def parse_correction_request(item_id: str, values: Mapping[str, Any]) -> CorrectionRequest:
    """Return the request to give `item_id` the `values`, or raise `UserError` that names the first invalid one."""
    try:
        return CorrectionRequest(id=item_id, **values)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise UserError(f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}") from None


class CorrectionContext(NamedTuple):
    """The state that a request is validated against."""

    item: Item
    stored_profile: Profile
    label_schema: LabelSchema
    load_group_members: Callable[[], list[str]]
    """Returns the ids of the item and its visible duplicates."""
    load_output: Callable[[str], str | None]
    """Returns the JSON of the item's stored output for a stage name, or None if there is none."""
    media: MediaStore


type CorrectionValue = tuple[CorrectedField, dict[str, Any]]
"""The `field` and `value` of a correction to store."""

type CorrectionParser = Callable[[CorrectionRequest, CorrectionContext], Iterator[CorrectionValue]]
"""Yields the corrections that a request makes to one component's field, or raises `UserError`."""
