"""An item's content as the feed gave it, and the edit that one feed row makes."""

import hashlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import Field

from understanding.profile import Correction, Kind, LabelTask, Record

IMAGE_LIST_FIELDS = ("images", "body_images")
MEDIA_FIELDS = ("video", "cover", "subtitles", *IMAGE_LIST_FIELDS)


class GeneratedLabel(Record):
    """A language model's label for an item. It overrides the stage's output, and corrections override it."""

    task: LabelTask
    content_digest: str
    """The result of `Item.compute_content_digest` for the revision that was labelled."""
    model: str
    value: dict[str, Any]


class Item(Record):
    """One revision of an article or a video, which is the input of every stage."""

    id: str
    source: str | None = None
    file: str | None = None
    revision: int = 0
    updated_at: datetime
    stamps: dict[str, datetime] = Field(default_factory=dict)
    """The `updated_at` of the row that last set each field, so that edits may arrive in any order."""
    withdrawn_at: datetime | None = None
    """The time at which the source withdrew an item that it later restored. Older rows are ignored."""
    arrived_at: datetime | None = None
    fetched: dict[str, str] = Field(default_factory=dict)
    """For each media field that came by URL, the token that tells whether the remote file has changed.

    A list of images has one line for each image.
    """

    title: str = ""
    body: str = ""
    video: str | None = None
    cover: str | None = None
    """Like `video`, a key in the media store, which is derived from the file's content."""
    images: list[str] = Field(default_factory=list)
    """The media keys of the pictures in the row's `images`."""
    body_images: list[str] = Field(default_factory=list)
    """The media keys of the pictures that the body showed. They are replaced whenever the body is."""
    subtitles: str | None = None
    """The media key of an SRT, VTT or ASS file. It is stored in UTF-8, with no suffix."""
    tags: list[str] = Field(default_factory=list)
    category: str | None = None
    author: str | None = None
    published_at: datetime | None = None
    expires_at: datetime | None = None
    comments: list[str] = Field(default_factory=list)
    joined_comment_count: int = 0
    """How many of `comments`, at its end, came as rows of their own."""
    extra: dict[str, Any] = Field(default_factory=dict)
    corrections: list[Correction] = Field(default_factory=list, exclude=True)
    """The corrections that are not undone, oldest first. They are stored apart from the content."""
    generated_labels: list[GeneratedLabel] = Field(default_factory=list, exclude=True)
    """These are also stored apart from the content, and may belong to an earlier text."""

    @property
    def has_overrides(self) -> bool:
        """Whether the item has any correction or generated label."""
        return bool(self.corrections or self.generated_labels)

    def corrections_of(self, field: str | None) -> list[Correction]:
        """Return the corrections of `field`, oldest first."""
        return [correction for correction in self.corrections if correction.field == field]

    def get_generated_label(self, task: str | None) -> GeneratedLabel | None:
        """Return the generated label for `task`, unless the title, the body or the video has changed since."""
        for label in self.generated_labels:
            if label.task == task and label.content_digest == self.compute_content_digest():
                return label
        return None

    def compute_content_digest(self) -> str:
        """Return a hash of the fields that a generated label depends on."""
        return hashlib.sha256(ascii([self.title, self.body, self.video]).encode()).hexdigest()

    @property
    def image_keys(self) -> list[str]:
        """The keys of `images` and then of `body_images`, without repeats."""
        return list(dict.fromkeys([*self.images, *self.body_images]))

    @property
    def kind(self) -> Kind:
        return "video" if self.video else "article"


class Comment(NamedTuple):
    """A comment that came as a row of its own."""

    id: str
    published_at: float
    """In Unix seconds, or 0 if it is unknown."""
    text: str
    """Empty if the comment is deleted."""


@dataclass(frozen=True)
class Edit:
    """The change that one feed row makes to the item `id`."""

    id: str
    values: dict[str, Any]
    """The item's fields that the row has a column for."""
    source: str | None = None
    file: str | None = None
    updated_at: datetime | None = None
    deleted: bool = False
    fetched: dict[str, str] = field(default_factory=dict)
    comment: Comment | None = None
    """If it is set, the row only adds this comment to the item."""
    keeps_subtitles: bool = False
    """Whether the item's subtitles also belong to the video in `values`. Otherwise a different video drops them."""
