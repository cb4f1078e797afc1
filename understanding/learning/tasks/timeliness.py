"""The `timeliness` task, which learns a team's own judgement of how long items stay current."""

from typing import Any

from content_models.model_directory import ModelDirectory
from understanding.components.timeliness.stage import TimelinessStage
from understanding.errors import UserError
from understanding.item import Item
from understanding.learning.classification import Label
from understanding.learning.text_classifier import TextClassifierTask
from understanding.pipeline.stage import Job
from understanding.pipeline.task import Row
from understanding.profile import TTL_CLASSES


class TimelinessTask(TextClassifierTask):
    """A row has a `title` or a `body`, and a `ttl_class` as its `label`."""

    name = "timeliness"
    stages = (TimelinessStage,)

    def read_label(self, value: Any, item: Item) -> Label:
        label = super().read_label(value, item)
        if not isinstance(label, str):
            return label
        if label.lower() not in TTL_CLASSES:
            raise UserError(f"its label {label!r} is not one of {', '.join(TTL_CLASSES)}")
        return label.lower()

    def format_prediction(self, job: Job, model: ModelDirectory) -> Row:
        output = job[TimelinessStage]
        return {"label": output.ttl_class, "score": output.score}
