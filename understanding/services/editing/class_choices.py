"""The classes that an editor is offered beside an item's own."""

from collections.abc import Collection

from sqlalchemy import Connection

from understanding.components.category.stage import Categorise, CategoryOutput
from understanding.profile import Profile
from understanding.store import results
from understanding.taxonomy.classes import TaxonomyClass
from understanding.taxonomy.label_schema import LabelSchema


def load_alternative_classes(
    db: Connection, label_schema: LabelSchema, profiles: Collection[Profile]
) -> dict[str, list[TaxonomyClass]]:
    """Return the most probable classes of each item other than its current one, best first, by item id."""
    results_by_item = results.load_results(db, [profile.id for profile in profiles])
    classes_by_item = {}
    for profile in profiles:
        result = results_by_item[profile.id].get(Categorise.name)
        labels = []
        if result and result.output:
            output = CategoryOutput.model_validate_json(result.output)
            labels = [output.category.path, *output.alternatives] if output.category else []
        current_path = tuple(profile.category.path) if profile.category else ()
        # Two labels have the same class after a merge.
        classes = dict.fromkeys(filter(None, map(label_schema.find_class_by_label, labels)))
        classes_by_item[profile.id] = [choice for choice in classes if choice.path != current_path]
    return classes_by_item
