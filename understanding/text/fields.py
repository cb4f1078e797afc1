"""The text fields that the encoder pass reads, and the hook by which a stage's output supplies more of them."""

from abc import abstractmethod
from typing import NamedTuple

from understanding.profile import Record


class TextField(NamedTuple):
    """One kind of text that an item may have, such as its title or its transcript."""

    name: str
    """The value of `Entity.field` for a mention in this text."""
    source: str
    """The entry in `Tag.sources` for a tag from this text."""
    max_weight: float
    """The weight of a full-length text when the fields of an item are pooled."""
    is_headline: bool = False
    is_spoken: bool = False
    """True for speech and subtitles, most of which is not about the subject of the video."""
    is_illustration: bool = False
    """True for the text in pictures, which counts for less beside a longer body, and has no entities."""


# A full-length body carries about twice the information of a title.
TITLE_FIELD = TextField("title", source="text", max_weight=0.5, is_headline=True)
BODY_FIELD = TextField("body", source="text", max_weight=1.0)


class TextSupplier(Record):
    """Base class of a stage output that supplies text to the encoder pass, as screen text and speech do.

    The stage's component sets `supplies_text`, which makes the output an input of every text stage.
    """

    @abstractmethod
    def get_texts(self) -> dict[TextField, str]:
        """Return the text of each field that this output supplies. Empty texts are ignored."""
