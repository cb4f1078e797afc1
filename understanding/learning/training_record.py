"""Reads and writes the record of a model's training: its data, date, release, parameters and scores.

The record is not part of the model's digest, so the same weights keep their version when they are trained again.
"""

from collections.abc import Iterable
from datetime import datetime
from itertools import batched

from pydantic import BaseModel, ValidationError

from content_models.model_directory import RECORD_FILE, ROW_DIGESTS_FILE, ModelDirectory

ROW_DIGEST_BYTES = 8


class _JsonModel(BaseModel, ser_json_inf_nan="constants"):
    """Stores an undefined metric as NaN, since null could not be read back."""


class ReferenceScores(_JsonModel):
    """The metrics of the active model or of a baseline."""

    name: str
    metrics: dict[str, float]


class ReferenceComparison(_JsonModel):
    """A model's metrics beside those of its references on the same rows, and whether to promote it."""

    metrics: dict[str, float]
    active: ReferenceScores | None = None
    baseline: ReferenceScores | None = None
    is_recommended: bool
    reason: str


class TrainingRecord(_JsonModel):
    """What leads from a model back to its training data."""

    trained_at: datetime
    release: str
    data_digests: dict[str, str]
    """The SHA-256 of each input file by its name, or of the state of the store's data."""
    parameters: dict[str, str | int]
    """The options that were set. The others had the defaults of `release`."""
    row_count: int
    label_counts: list[tuple[list[str], int]] = []
    """The number of training rows of each class, for a classifier that was trained from a file."""
    metrics: dict[str, float] = {}
    comparison: ReferenceComparison | None = None


def write_training_record(model: ModelDirectory, record: TrainingRecord, row_digests: Iterable[bytes]) -> None:
    """Write `record` to `model`, and the `row_digests` of its training rows if there are any."""
    (model.path / RECORD_FILE).write_text(record.model_dump_json() + "\n", encoding="utf-8")
    if digest_bytes := b"".join(sorted(set(row_digests))):
        (model.path / ROW_DIGESTS_FILE).write_bytes(digest_bytes)


def load_training_record(model: ModelDirectory) -> TrainingRecord | None:
    """Return the record of `model`. A starter and a model of release 49a7e3a have none."""
    _ = model.config  # downloads the files of a stored model
    try:
        return TrainingRecord.model_validate_json((model.path / RECORD_FILE).read_bytes())
    except FileNotFoundError, ValidationError:
        return None


def load_row_digests(model: ModelDirectory) -> set[bytes]:
    """Return the digests of the rows that `model` and its members were trained on."""
    paths = [member.path / ROW_DIGESTS_FILE for member in model.list_models()]
    digest_bytes = b"".join(path.read_bytes() for path in paths if path.exists())
    return set(map(bytes, batched(digest_bytes, ROW_DIGEST_BYTES, strict=False)))
