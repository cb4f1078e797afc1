"""Compares each source's recent items with those of the category model's training period."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from content_models.durations import SECONDS_PER_DAY
from content_models.model_directory import ModelDirectory
from understanding.learning.training_record import load_training_record
from understanding.pipeline.plan import load_setup
from understanding.store import browsing, models
from understanding.store.correction_counts import count_corrected_items
from understanding.store.models import ModelVersion
from understanding.store.workspace import Workspace
from understanding.taxonomy.label_schema import LabelSchema

RECENT_DAY_COUNT = 7
REFERENCE_DAY_COUNT = 14
MIN_ITEM_COUNT = 30
"""A smaller sample is no reference, and raises no alert."""
MIN_CLASS_DISTANCE = 0.15
"""The smallest `class_distance` that raises an alert, beyond the distance that is expected from sampling alone."""
MIN_CONFIDENCE_DROP = 0.1
MIN_CORRECTED_SHARE_RISE = 0.05
CORRECTED_FIELDS = ("category", "tags", "entities")

type ReferenceKind = Literal["source", "training_rows", "all_sources"]
type DriftAlert = Literal["classes", "confidence", "corrections"]


@dataclass
class Sample:
    """The first-level classes, confidences and corrections of a set of items."""

    class_counts: Counter[str] = field(default_factory=Counter)
    predicted_count: int = 0
    confidence_sum: float = 0
    corrected_counts: Counter[str] | None = field(default_factory=Counter)
    """By field. It is None for training rows, which editors cannot correct."""

    @property
    def item_count(self) -> int:
        return self.class_counts.total()

    @property
    def confidence(self) -> float | None:
        """The mean probability of the classes that the model chose."""
        return self.confidence_sum / self.predicted_count if self.predicted_count else None

    def get_class_share(self, name: str) -> float:
        """Return the share of the items that are in the first-level class `name`."""
        return self.class_counts[name] / self.item_count

    def get_corrected_share(self, field_name: str) -> float | None:
        """Return the share of the items with a correction of `field_name`."""
        return None if self.corrected_counts is None else self.corrected_counts[field_name] / self.item_count


class SourceDrift(NamedTuple):
    """One source's recent items, and the sample that they are compared with."""

    source: str
    recent: Sample
    reference: Sample
    reference_kind: ReferenceKind

    def list_shifted_classes(self) -> list[str]:
        """Return the classes of both samples, by descending change of their share."""
        names = sorted({*self.recent.class_counts, *self.reference.class_counts})
        return sorted(names, key=lambda name: -abs(self._compute_share_change(name)))

    @property
    def class_distance(self) -> float:
        """The total variation distance: the share of items that must change class for the two mixes to be equal."""
        return sum(abs(self._compute_share_change(name)) for name in self.list_shifted_classes()) / 2

    def list_alerts(self) -> list[DriftAlert]:
        """Return the measures that have changed by more than their thresholds."""
        if self.recent.item_count < MIN_ITEM_COUNT:
            return []
        alerts: list[DriftAlert] = []
        if self.class_distance - self._estimate_sampling_distance() >= MIN_CLASS_DISTANCE:
            alerts.append("classes")
        if _subtract_optional(self.reference.confidence, self.recent.confidence) >= MIN_CONFIDENCE_DROP:
            alerts.append("confidence")
        rises = [
            _subtract_optional(self.recent.get_corrected_share(name), self.reference.get_corrected_share(name))
            for name in CORRECTED_FIELDS
        ]
        if max(rises) >= MIN_CORRECTED_SHARE_RISE:
            alerts.append("corrections")
        return alerts

    def _compute_share_change(self, name: str) -> float:
        return self.recent.get_class_share(name) - self.reference.get_class_share(name)

    def _estimate_sampling_distance(self) -> float:
        """Return the expected `class_distance` of two samples of these sizes from one distribution."""
        pooled_counts = self.recent.class_counts + self.reference.class_counts
        pooled_shares = [count / pooled_counts.total() for count in pooled_counts.values()]
        variance_factor = 1 / self.recent.item_count + 1 / self.reference.item_count
        # The mean absolute value of a normal variable is sqrt(2 * variance / pi).
        return sum(math.sqrt(2 * share * (1 - share) * variance_factor / math.pi) for share in pooled_shares) / 2


class DriftReport(NamedTuple):
    """The drift of each source that has recent items and a reference, largest source first."""

    model: str
    reference_end: float
    """The reference period is the `REFERENCE_DAY_COUNT` days before this Unix time."""
    sources: list[SourceDrift]
    removed_labels: list[str]
    """The model's classes that the taxonomy lacks."""
    untrained_labels: list[str]
    """The taxonomy's leaves that the model lacks."""


def _subtract_optional(minuend: float | None, subtrahend: float | None) -> float:
    return 0 if minuend is None or subtrahend is None else minuend - subtrahend


def compute_drift(workspace: Workspace) -> DriftReport:
    """Compare the items of the last `RECENT_DAY_COUNT` days that arrived after training with those before it.

    A source with too few items in the training period is compared with the training rows, or else with all sources.
    The starter has no training period, so its reference is the period before the recent days.
    """
    now = time.time()
    recent_start = now - RECENT_DAY_COUNT * SECONDS_PER_DAY
    with workspace.begin_read() as db:
        setup = load_setup(workspace, db)
        version = setup.models["category"]
        reference_end = _get_training_time(db, version) or recent_start
        period_samples = _load_samples(db, reference_end - REFERENCE_DAY_COUNT * SECONDS_PER_DAY, reference_end)
        recent_samples = _load_samples(db, max(recent_start, reference_end), now)
    label_schema = LabelSchema(setup)
    training_sample = _build_training_sample(version.directory, label_schema)
    source_drifts = []
    for source, recent in recent_samples.items():
        references: dict[ReferenceKind, Sample] = {
            "source": period_samples[source],
            "training_rows": training_sample,
            "all_sources": period_samples[None],
        }
        usable_kinds = [kind for kind, reference in references.items() if reference.item_count >= MIN_ITEM_COUNT]
        if source is not None and usable_kinds:
            source_drifts.append(SourceDrift(source, recent, references[usable_kinds[0]], usable_kinds[0]))
    model_classes = label_schema.match_model_classes(version.directory)
    return DriftReport(
        model=str(version),
        reference_end=reference_end,
        sources=sorted(source_drifts, key=lambda drift: (-drift.recent.item_count, drift.source)),
        removed_labels=list(model_classes.removed_labels) if model_classes else [],
        untrained_labels=model_classes.untrained_labels if model_classes else [],
    )


def _get_training_time(db: Connection, version: ModelVersion) -> float | None:
    """Return when `version` was trained, or else added. Return None for the starter."""
    if record := load_training_record(version.directory):
        return record.trained_at.timestamp()
    return models.load_addition_times(db, version.task).get(version.version)


def _load_samples(db: Connection, start: float, end: float) -> defaultdict[str | None, Sample]:
    """Return the items that arrived from `start` until `end` by source. "" is no source, and None is all of them."""
    samples: defaultdict[str | None, Sample] = defaultdict(Sample)
    for count in browsing.count_by_source_and_category(db, start, end):
        for sample in (samples[count.source or ""], samples[None]):
            sample.class_counts[count.first_level] += count.item_count
            sample.predicted_count += count.predicted_count
            sample.confidence_sum += count.confidence_sum
    for source, field_name, item_count in count_corrected_items(db, start, end):
        for sample in (samples[source or ""], samples[None]):
            sample.corrected_counts = Counter(sample.corrected_counts) + Counter({field_name: item_count})
    return samples


def _build_training_sample(model: ModelDirectory, label_schema: LabelSchema) -> Sample:
    """Return the training rows of `model`, or of its base, with the confidence on its held-out rows."""
    sample = Sample(corrected_counts=None)
    records = (load_training_record(member) for member in model.list_models())
    if record := next((record for record in records if record and record.label_counts), None):
        for label, row_count in record.label_counts:
            taxonomy_class = label_schema.find_model_class(model, label)
            sample.class_counts[taxonomy_class.path[0] if taxonomy_class else label[0]] += row_count
        if "mean_confidence" in record.metrics:
            sample.predicted_count = int(record.metrics["rows"])
            sample.confidence_sum = record.metrics["mean_confidence"] * sample.predicted_count
    return sample
