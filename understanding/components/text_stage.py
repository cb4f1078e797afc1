"""Base classes of the stages that read an item's texts."""

from functools import cached_property
from typing import ClassVar

from pydantic import BaseModel

from understanding.pipeline.registry import load_text_supplier_types
from understanding.pipeline.stage import Stage
from understanding.taxonomy.label_schema import LabelSchema


class TextStage[Output: BaseModel](Stage[Output]):
    """A stage that reads the title, the body, and the texts that other stages supply, through `get_text_parts`."""

    fields: ClassVar[tuple[str, ...]] = ("title", "body")
    uses: ClassVar[tuple[type[Stage], ...]] = load_text_supplier_types()


class LabelSchemaStage[Output: BaseModel](TextStage[Output]):
    """A text stage that expresses its output in the team's taxonomy or vocabulary."""

    @cached_property
    def label_schema(self) -> LabelSchema:
        return LabelSchema(self.setup)
