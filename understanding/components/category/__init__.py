"""The category component: the class of an item in the taxonomy."""

from collections.abc import Iterator
from pathlib import Path

from understanding.pipeline.component import Component, DisplayRow, NumberFilter, TaskReference, TextFilter
from understanding.profile import Profile
from understanding.store import schema


def _list_category_names(profile: Profile) -> Iterator[str]:
    """Yield every name that the `category` filter matches."""
    if category := profile.category:
        for path in (category.path, category.path_en):
            yield from path
            yield "/".join(path)
        if category.id:
            yield category.id


class CategoryComponent(Component):
    """Fills `category`."""

    stage = "understanding.components.category.stage:Categorise"
    tasks = (TaskReference("category", "understanding.learning.tasks.category:CategoryTask"),)
    field = "category"
    filters = (
        TextFilter(
            "category",
            "A class's id, its name at either level and in either language, or its path with a slash.",
            extract=_list_category_names,
        ),
        NumberFilter(
            "category_score",
            "The probability of the category's first level.",
            path="category.score",
            column=schema.profiles.c.confidence,
        ),
    )
    correction = "understanding.components.category.correction:parse_corrections"
    template = Path(__file__).with_name("panel.html")

    def format_rows(self, profile: Profile) -> Iterator[DisplayRow]:
        if category := profile.category:
            scores = " / ".join(f"{score:.2f}" for score in (category.score, category.leaf_score) if score is not None)
            yield "category", f"{' / '.join(category.path)}  ({' / '.join(category.path_en)}, {scores})"
