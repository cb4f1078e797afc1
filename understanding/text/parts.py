"""The encoder pass: each text of an item is normalised and encoded once, however many stages read it."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from content_models.text.passage import Passage
from understanding.pipeline.stage import Job
from understanding.text.fields import BODY_FIELD, TITLE_FIELD, TextField, TextSupplier
from understanding.text.normalise import NormalisedText, normalise_text

FULL_HEADLINE_BYTES = 45
"""The UTF-8 length at which a headline reaches the `max_weight` of its field."""
FULL_TEXT_BYTES = 300
"""The UTF-8 length at which any other text does."""
BODY_BYTE_WEIGHT = 2
"""In the share that pictures have of an item's text, a byte of the body counts this many times."""
MIN_ILLUSTRATION_SHARE = 0.1
"""Pictures with a smaller share only decorate the body, and their text is not read."""
MIN_MAIN_TEXT_SHARE = 0.5
"""Pictures with a smaller share give no headline and, like speech, only tags that recur or are known terms."""

# Default titles, and the file names that cameras and messengers generate.
_PLACEHOLDER_PATTERN = re.compile(
    r"无标题|暂无(?:标题|内容|简介|描述)?|未命名|无|作品|分享(?:视频|图片)|untitled|no title|null|none|n/a|"
    r"(?:vid|img|mov|dsc|wx_camera|mmexport)?[\d_ -]+(?:\.\w{3,4})?",
    re.IGNORECASE,
)


class TextPart(NamedTuple):
    """The text of one field of an item."""

    field: TextField
    original: str
    normalised: NormalisedText

    @property
    def byte_count(self) -> int:
        """The UTF-8 length, which measures Chinese and English text about equally."""
        return len(self.normalised.text.encode())

    @property
    def weight(self) -> float:
        """The pooling weight, which grows with the square root of the length up to `field.max_weight`."""
        full_length = FULL_HEADLINE_BYTES if self.field.is_headline else FULL_TEXT_BYTES
        length_factor = min(1.0, (self.byte_count / full_length) ** 0.5)
        return length_factor * self.field.max_weight


type EncodedPart = tuple[TextPart, Passage]


def get_text_parts(job: Job) -> list[TextPart]:
    """Return the title, the body and then the supplied texts of the job's item, cached in `job.shared`.

    A text is omitted if normalisation leaves no letter of it, or only a placeholder.
    """
    if TextPart not in job.shared:
        parts = [TextPart(field, text, normalise_text(text)) for field, text in collect_texts(job).items() if text]
        job.shared[TextPart] = _discount_illustrations([part for part in parts if _has_content(part.normalised.text)])
    return job.shared[TextPart]


def collect_texts(job: Job) -> dict[TextField, str]:
    """Return the title, the body and then the supplied texts of the job's item, as they are written."""
    texts = {TITLE_FIELD: job.item.title, BODY_FIELD: job.item.body}
    # The order of `job.outputs` depends on which stages ran, and the order of the parts must not.
    for stage_name in sorted(job.outputs):
        output = job.outputs[stage_name]
        if isinstance(output, TextSupplier):
            texts |= output.get_texts()
    return texts


def _discount_illustrations(parts: list[TextPart]) -> list[TextPart]:
    """Weigh the text of pictures by its share of the item's text, so that it cannot outweigh a long body."""
    illustration_bytes = sum(part.byte_count for part in parts if part.field.is_illustration)
    if not illustration_bytes:
        return parts
    body_bytes = sum(part.byte_count for part in parts if part.field == BODY_FIELD)
    share = illustration_bytes / (illustration_bytes + BODY_BYTE_WEIGHT * body_bytes)
    if share < MIN_ILLUSTRATION_SHARE:
        return [part for part in parts if not part.field.is_illustration]

    def discount_part(part: TextPart) -> TextPart:
        field = part.field._replace(max_weight=share * part.field.max_weight)
        if share < MIN_MAIN_TEXT_SHARE:
            field = field._replace(is_headline=False, is_spoken=True)
        return part._replace(field=field)

    return [discount_part(part) if part.field.is_illustration else part for part in parts]


def _has_content(text: str) -> bool:
    return any(character.isalpha() for character in text) and not _PLACEHOLDER_PATTERN.fullmatch(text)


def encode_text_parts(jobs: Sequence[Job], encoder: str) -> list[list[EncodedPart]]:
    """Return the parts of each job, each with its passage from the model named `encoder`.

    The passages are cached in `job.shared`, so stages that name the same encoder share one pass.
    """
    from content_models.text.encoder.model import load_text_encoder

    cache_key = (Passage, encoder)
    uncached_jobs = [job for job in jobs if cache_key not in job.shared]
    texts = [part.normalised.text for job in uncached_jobs for part in get_text_parts(job)]
    passages = iter(load_text_encoder(encoder).encode_texts(texts) if texts else ())
    for job in uncached_jobs:
        job.shared[cache_key] = [(part, next(passages)) for part in get_text_parts(job)]
    return [job.shared[cache_key] for job in jobs]


def to_weighted_document(parts: Iterable[EncodedPart]) -> list[tuple[Passage, float]]:
    """Convert `parts` to the (passage, weight) pairs that the classifiers and `compute_document_vector` take."""
    return [(passage, part.weight) for part, passage in parts]
