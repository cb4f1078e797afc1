"""Estimate how long an item stays current, and derive the time at which it goes stale."""

from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta
from functools import cached_property

import numpy as np

from content_models.text.classifier.model import TextClassifier
from understanding.components.category.stage import Categorise
from understanding.components.text_stage import LabelSchemaStage, TextStage
from understanding.components.timeliness.dates import MentionedDate, find_dates, find_last_upcoming_date
from understanding.errors import UserError
from understanding.item import Item
from understanding.pipeline.model_stage import ModelStage
from understanding.pipeline.stage import Job
from understanding.profile import Category, Profile, Record, Timeliness, TtlClass
from understanding.text.parts import encode_text_parts, to_weighted_document

DATE_SEARCH_CHARACTERS = 300
"""A date later in a text is seldom that of its subject."""
MAX_HOURS_CLASS_LIFETIME = timedelta(days=2)
"""An item of the class `hours` keeps it if it mentions the next day, as a forecast does."""
MAX_DAYS_CLASS_LIFETIME = timedelta(weeks=1)


class TimelinessOutput(Record):
    """What an item's text says of its lifetime. The publication time and the settings apply when it is published."""

    ttl_class: TtlClass
    score: float = 1
    """The model's probability of `ttl_class`."""
    dates: list[MentionedDate] = []
    is_corrected: bool = False


class TimelinessStage(ModelStage[TimelinessOutput], LabelSchemaStage[TimelinessOutput]):
    """Classify each item's text with the `timeliness` model. An item with no text is evergreen."""

    name = "timeliness"
    task = "timeliness"
    uses = (*TextStage.uses, Categorise)
    output = TimelinessOutput
    corrects = "timeliness"

    def watches(self) -> str:
        settings = self.setup.settings
        return f"{settings.timeliness.model_dump_json()} {sorted(self._ttl_classes_by_path)} {settings.timezone}"

    @cached_property
    def _ttl_classes_by_path(self) -> dict[tuple[str, ...], TtlClass]:
        ttl_classes_by_path = {}
        for class_name, ttl_class in self.setup.settings.timeliness.categories.items():
            taxonomy_class = self.label_schema.taxonomy.find_class(class_name)
            if not taxonomy_class:
                raise UserError(f"Setting timeliness.categories names {class_name!r}, which is not one class")
            ttl_classes_by_path[taxonomy_class.path] = ttl_class
        return ttl_classes_by_path

    def load(self) -> None:
        self._classifier = TextClassifier(self.active_version.directory)

    def run(self, jobs: Sequence[Job]) -> list[TimelinessOutput]:
        model = self.active_version.directory
        documents = [to_weighted_document(parts) for parts in encode_text_parts(jobs, model.encoder)]
        log_probabilities = self._classifier.predict_log_probabilities(list(filter(None, documents)))
        class_indices = log_probabilities.argmax(axis=1).tolist()
        scores = np.exp(log_probabilities.max(axis=1)).round(3).tolist()
        predictions = zip(class_indices, scores, strict=True)
        outputs = []
        for document in documents:
            if not document:
                outputs.append(TimelinessOutput(ttl_class="evergreen"))
                continue
            class_index, score = next(predictions)
            [ttl_class] = model.config["classes"][class_index]
            dates = find_dates("\n".join(passage.text[:DATE_SEARCH_CHARACTERS] for passage, _ in document))
            outputs.append(TimelinessOutput(ttl_class=ttl_class, score=score, dates=dates))
        return outputs

    def corrected(self, output: TimelinessOutput | None, item: Item) -> TimelinessOutput:
        """Replace `output` with the class of the latest correction."""
        return TimelinessOutput(**item.corrections_of(self.corrects)[-1].value, is_corrected=True)

    def publish(self, output: TimelinessOutput, profile: Profile) -> None:
        """Set `timeliness`. A correction overrides the category's configured class, which overrides the text."""
        if not output.is_corrected and (ttl_class := self._find_configured_class(profile.category)):
            output = TimelinessOutput(ttl_class=ttl_class)
        profile.timeliness = self._build_timeliness(output, profile.published_at)

    def _find_configured_class(self, category: Category | None) -> TtlClass | None:
        path = tuple(category.path) if category else ()
        return self._ttl_classes_by_path.get(path) or self._ttl_classes_by_path.get(path[:1])

    def _build_timeliness(self, output: TimelinessOutput, published_at: datetime | None) -> Timeliness:
        """Return the class and its end. An item lasts at least until the end of the last upcoming day that it names."""
        settings = self.setup.settings
        ttl_class = output.ttl_class
        if published_at is None or ttl_class == "evergreen":
            return Timeliness(ttl_class=ttl_class)
        # A date with no time is parsed as midnight, and the item may have appeared at any time of that day.
        has_only_date = published_at.astimezone(settings.timezone).time() == time()
        min_lifetime = timedelta(days=1 if has_only_date else 0)
        if last_date := find_last_upcoming_date(output.dates, published_at.astimezone(settings.timezone).date()):
            min_lifetime = datetime.combine(last_date + timedelta(days=1), time(), settings.timezone) - published_at
        if ttl_class == "hours" and min_lifetime > MAX_HOURS_CLASS_LIFETIME:
            ttl_class = "days"
        if ttl_class == "days" and min_lifetime > MAX_DAYS_CLASS_LIFETIME:
            ttl_class = "weeks"
        lifetime = settings.timeliness.get_lifetime(ttl_class)
        stale_at = (published_at + max(lifetime, min_lifetime)).astimezone(UTC) if lifetime else None
        return Timeliness(ttl_class=ttl_class, stale_at=stale_at)
