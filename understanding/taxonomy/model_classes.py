"""Matches the labels of a trained category model with the classes of a taxonomy that may have changed since."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from understanding.taxonomy.classes import Taxonomy, TaxonomyClass

CLASS_IDS_KEY = "class_ids"
"""The config key of the taxonomy's ids at training time, by path. A model of release 49a7e3a does not have it."""
MAX_LISTED_NAMES = 8


def format_name_list(names: Sequence[str]) -> str:
    """Join the first `MAX_LISTED_NAMES` of `names` with commas, and add the count of the others."""
    name_list = ", ".join(names[:MAX_LISTED_NAMES])
    return f"{name_list} and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else name_list


def index_class_ids(classes: Iterable[TaxonomyClass]) -> dict[str, str]:
    """Return the id of each of `classes`, by its path joined with slashes."""
    return {"/".join(taxonomy_class.path): taxonomy_class.id for taxonomy_class in classes}


def find_recorded_class(taxonomy: Taxonomy, class_ids: Mapping[str, str], label: Sequence[str]) -> TaxonomyClass | None:
    """Return the class of `taxonomy` that had the path `label` when `class_ids` was recorded.

    A first level with no row of its own has its name as its id. After a rename it is found through its children.
    """
    label_text = "/".join(label)
    if label_text not in class_ids:
        return None
    if recorded_class := taxonomy.by_id.get(class_ids[label_text]):
        return recorded_class
    child_ids = [class_id for path, class_id in class_ids.items() if path.startswith(f"{label_text}/")]
    children = [taxonomy.by_id[class_id] for class_id in child_ids if class_id in taxonomy.by_id]
    parent_paths = {child.path[:1] for child in children}
    return taxonomy.find_class(parent_paths.pop()) if len(parent_paths) == 1 else None


@dataclass(frozen=True)
class ModelClasses:
    """The class of `taxonomy` that each output of a trained model stands for."""

    taxonomy: Taxonomy
    output_classes: Sequence[TaxonomyClass | None]
    """For a removed class, its first level if that still exists, and otherwise None."""
    removed_labels: Sequence[str] = ()

    @cached_property
    def trained_ids(self) -> set[str]:
        """The ids of the classes that have an output."""
        return {output_class.id for output_class in self.output_classes if output_class}

    @cached_property
    def untrained_labels(self) -> list[str]:
        """The paths of the leaves that have no output."""
        return ["/".join(leaf.path) for leaf in self.taxonomy.classes if leaf.id not in self.trained_ids]

    def describe_differences(self) -> str:
        """Return how the taxonomy differs from the model's classes, or "" if it does not."""
        differences = []
        if self.removed_labels:
            differences.append(f"never assigns {format_name_list(self.removed_labels)}, which the taxonomy lacks")
        if self.untrained_labels:
            differences.append(
                f"was not trained on {format_name_list(self.untrained_labels)}, which the starter assigns by name"
            )
        return ", and ".join(differences)
