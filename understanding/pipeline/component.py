"""The component contract: one declaration of a stage, its training tasks, and all that follows from its field."""

import pkgutil
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from understanding.profile import Profile, get_values_at_path
from understanding.store.filter_fields import FilterField, NumberFilter, TextFilter, TimeFilter

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from understanding.pipeline.stage import Stage
    from understanding.pipeline.task import Task

__all__ = ["Component", "DisplayRow", "NumberFilter", "TaskReference", "TextFilter", "TimeFilter"]

EXTENSIONS_PREFIX = "extensions."

_resolve_reference = cache(pkgutil.resolve_name)

type DisplayRow = tuple[str, str]
"""A label and its text. A row whose text is empty is not shown."""


class TaskReference(NamedTuple):
    """Names a training task without importing it."""

    name: str
    reference: str
    """The task's class, as "module:Class"."""


class Component:
    """Declares one capability: its stage, its training tasks, and its field's filters, correction and display.

    Every attribute is optional. `show` imports all built-in declarations, so they name their stage, tasks and
    correction by "module:name" references. A declaration in another package may give the classes themselves.
    """

    stage: ClassVar[type[Stage] | str | None] = None
    tasks: ClassVar[tuple[type[Task] | TaskReference, ...]] = ()
    field: ClassVar[str | None] = None
    """The dotted path of its value in `Profile`. If `stage` is a class, the default is `extensions.<stage name>`."""
    filters: ClassVar[tuple[FilterField, ...]] = ()
    supplies_text: ClassVar[bool] = False
    """Whether its stage's output is a `TextSupplier`, which every text stage then reads. Only for built-in ones."""
    correction: ClassVar[str | None] = None
    """Refers to its `CorrectionParser`. Only built-in components have one, and their stage sets `corrects`."""
    template: ClassVar[Path | str | None] = None
    """Its fragment of the item page, as a Jinja file or as Jinja source, which can read `profile`.

    An extension with no fragment gets a panel with the rows of `format_rows`.
    """
    template_region: ClassVar[Literal["sidebar", "main"]] = "sidebar"

    @property
    def field_path(self) -> str | None:
        if self.field is None and isinstance(self.stage, type):
            return EXTENSIONS_PREFIX + self.stage.name
        return self.field

    @property
    def extension_name(self) -> str | None:
        """The component's key in `Profile.extensions`, if its field is there."""
        field_path = self.field_path or ""
        return field_path.removeprefix(EXTENSIONS_PREFIX) if field_path.startswith(EXTENSIONS_PREFIX) else None

    def load_stage_type(self) -> type[Stage] | None:
        """Import and return the stage's class, if there is a stage."""
        return _resolve_reference(self.stage) if isinstance(self.stage, str) else self.stage

    def format_rows(self, profile: Profile) -> Iterable[DisplayRow]:
        """Return the rows that `show` prints for `profile`. By default, an extension's keys and values in one row."""
        if self.extension_name:
            for output in get_values_at_path(profile, EXTENSIONS_PREFIX + self.extension_name):
                yield self.extension_name, _format_output(output)

    def remove_relations(self, db: Connection, item_ids: Collection[str]) -> None:
        """Undo `Stage.relate` for `item_ids`, which were just purged. It is called only for built-in components."""


def _format_output(output: object) -> str:
    if not isinstance(output, dict):
        return str(output)
    return ", ".join(f"{key} {value}" for key, value in output.items() if value is not None)
