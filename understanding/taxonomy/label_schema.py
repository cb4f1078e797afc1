"""The label schema: the team's taxonomy and vocabulary, and each source's explicit mappings onto them."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from content_models.model_directory import ModelDirectory
from understanding.errors import UserError
from understanding.item import Item
from understanding.pipeline.stage import Setup
from understanding.profile import Category, Tag
from understanding.taxonomy.classes import Taxonomy, TaxonomyClass, load_taxonomy
from understanding.taxonomy.files import compute_digest, compute_file_digest
from understanding.taxonomy.mappings import MappingKind, load_mapping, to_mapping_key
from understanding.taxonomy.model_classes import CLASS_IDS_KEY, ModelClasses, find_recorded_class
from understanding.taxonomy.vocabulary import Vocabulary, VocabularyEntry, load_vocabulary, to_loose_key
from understanding.text.normalise import to_name_key

DROP_TARGET = "-"
"""The target in a `tag_map` that drops a tag."""
CATEGORY_TASKS = ("category", "video-category")
"""The tasks whose labels are classes of the taxonomy."""
TAG_TASKS = ("video-tags", "tag-mapping")
"""The tasks whose labels must be in a closed vocabulary."""


def list_model_labels(model: ModelDirectory) -> list[list[str]]:
    """Return the paths of the classes or tags that `model` can output. A starter has none."""
    return model.config.get("classes") or [[name] for name in model.config.get("tags", {}).values()]


class LabelSchema:
    """Resolve classes and tags under the settings and active models of `setup`. Each file is read on first use."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._settings = setup.settings
        self._mappings: dict[tuple[str | None, MappingKind], dict[str, str]] = {}

    @cached_property
    def taxonomy(self) -> Taxonomy:
        """The `taxonomy` file. Without one, the category model's classes, plus those only the video model has."""
        text_labels = list_model_labels(self._setup.models["category"].directory)
        video_labels = list_model_labels(self._setup.models["video-category"].directory)
        if self._settings.taxonomy or not (text_labels or video_labels):
            return load_taxonomy(self._settings.taxonomy)
        text_taxonomy = Taxonomy.from_paths(text_labels) if text_labels else load_taxonomy(None)
        video_only_labels = [label for label in video_labels if not text_taxonomy.find_class(label)]
        return Taxonomy(text_taxonomy.classes + Taxonomy.from_paths(video_only_labels).classes)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The `vocabulary` file, or an empty vocabulary."""
        return load_vocabulary(self._settings.vocabulary)

    def get_mappings_version(self, kind: MappingKind, *other_paths: Path | None) -> str:
        """Return a digest of every source's mapping of this `kind`, and of the files at `other_paths`."""
        source_versions = []
        for source_name, source in sorted(self._settings.sources.items()):
            if mapping := getattr(source, kind):
                version = compute_file_digest(mapping) if isinstance(mapping, Path) else mapping
                source_versions.append((source_name, version))
        return compute_digest(source_versions, [compute_file_digest(path) for path in other_paths if path])

    def get_vocabulary_version(self) -> str:
        """Return a version that covers the vocabulary file and `closed_tags`, or "" if there is no vocabulary."""
        if not self._settings.vocabulary:
            return ""
        mode = "closed" if self._settings.closed_tags else "open"
        version = f"{mode}-{compute_file_digest(self._settings.vocabulary)}"
        # The rules for matching English inflections have a version, which matters only if there are such names.
        return f"{version}-2" if self.vocabulary.has_english_names else version

    def find_class_by_label(self, label: Sequence[str]) -> TaxonomyClass | None:
        """Find the class that `label` names, or else that it named when a model was promoted."""
        return self.taxonomy.find_class(label) or find_recorded_class(self.taxonomy, self._setup.class_ids, label)

    def find_model_class(self, model: ModelDirectory, label: Sequence[str]) -> TaxonomyClass | None:
        """Find the class for a `label` of `model`: by the id that the model recorded, or else by name."""
        class_ids = model.config.get(CLASS_IDS_KEY, {}) if self._settings.taxonomy else {}
        return find_recorded_class(self.taxonomy, class_ids, label) or self.find_class_by_label(label)

    def match_model_classes(self, model: ModelDirectory) -> ModelClasses | None:
        """Match the labels of `model` with the taxonomy file, or else with themselves. Return None for a starter."""
        labels = list_model_labels(model)
        if not labels:
            return None
        if not self._settings.taxonomy:
            taxonomy = Taxonomy.from_paths(labels)
            return ModelClasses(taxonomy, taxonomy.classes)
        output_classes = []
        removed_labels = []
        for label in labels:
            output_class = self.find_model_class(model, label)
            if not output_class:
                removed_labels.append("/".join(label))
                output_class = self.find_model_class(model, label[:1])
            output_classes.append(output_class)
        return ModelClasses(self.taxonomy, output_classes, removed_labels)

    def find_class_by_id_or_path(self, class_id: str | None, path: Sequence[str]) -> TaxonomyClass | None:
        """Find the class for a stored category: by `class_id`, or else by `path`."""
        return self.taxonomy.by_id.get(class_id or "") or self.find_class_by_label(path)

    def resolve_category(self, category: Category) -> Category:
        """Update a stored `category` after its class was renamed or merged. If it was removed, clear the id."""
        if not self._settings.taxonomy:
            return category
        current_class = self.find_class_by_id_or_path(category.id, category.path)
        if not current_class:
            return category.model_copy(update={"id": None})
        return category.model_copy(
            update={"id": current_class.id, "path": list(current_class.path), "path_en": list(current_class.path_en)}
        )

    def map_category(self, source: str | None, category: str | None) -> TaxonomyClass | None:
        """Return the class that the `category_map` of `source` gives `category`, or its nearest mapped ancestor."""
        mapping = self._get_mapping(source, "category_map")
        if not mapping:
            return None
        levels = to_mapping_key(category or "").split("/")
        for depth in range(len(levels), 0, -1):
            mapping_key = "/".join(levels[:depth])
            if mapping_key in mapping:
                return self.taxonomy.find_class(mapping[mapping_key])
        return None

    def map_tags(self, source: str | None, tags: Iterable[str]) -> dict[str, str]:
        """Return the target name for each of `tags` that is in the `tag_map` of `source`: "" for a dropped tag."""
        mapping = self._get_mapping(source, "tag_map")
        if not mapping:
            return {}
        keys_by_tag = {tag: to_mapping_key(tag) for tag in tags}
        return {tag: mapping[mapping_key] for tag, mapping_key in keys_by_tag.items() if mapping_key in mapping}

    def is_tag_allowed(self, entry: VocabularyEntry | None) -> bool:
        """Return whether a tag may be published. `entry` is None for a tag that is not in the vocabulary."""
        if entry is None:
            return not self._settings.closed_tags
        return not entry.blocked

    def canonicalise_tags(self, tags: Iterable[Tag], *, english: bool = False) -> list[Tag]:
        """Return the allowed `tags`, with the vocabulary's id and name, or its `name_en` if `english`."""
        canonical_tags = []
        for tag in tags:
            entry = self._find_entry(tag.name, tag.id)
            if not self.is_tag_allowed(entry):
                continue
            if entry:
                tag = tag.model_copy(update={"id": entry.id, "name": entry.name_en if english else entry.name})
            canonical_tags.append(tag)
        return canonical_tags

    def get_built_in_name(self, built_in_entry: VocabularyEntry, *, english: bool) -> str:
        """Return the name of a built-in tag: the team's if its vocabulary has one of the tag's spellings."""
        for name in (built_in_entry.name, built_in_entry.name_en, *built_in_entry.aliases):
            if entry := self.vocabulary.find_entry(name):
                return entry.name
        return built_in_entry.name_en if english else built_in_entry.name

    def get_tag_key(self, name: str, tag_id: str | None = None) -> str:
        """Return a key that is the same for all spellings and aliases of a tag."""
        entry = self._find_entry(name, tag_id)
        return f"id {entry.id}" if entry else to_loose_key(to_name_key(name))

    def get_tag_corrections(self, item: Item) -> dict[str, dict[str, Any]]:
        """Return the value of the latest correction for each tag of `item`, by `get_tag_key`."""
        values = [correction.value for correction in item.corrections_of("tags")]
        return {self.get_tag_key(value["name"], value["id"]): value for value in values}

    def get_vocabulary_name(self, name: str) -> str:
        """Return the vocabulary's name for the tag `name`, or `name` itself if it is not in the vocabulary."""
        entry = self.vocabulary.find_entry(name)
        return entry.name if entry else name

    def find_unknown_tags(self, names: Iterable[str]) -> list[str]:
        """Return the sorted `names` that are not in the vocabulary, if that is closed."""
        if not self._settings.closed_tags:
            return []
        return sorted(name for name in set(names) if not self.vocabulary.find_entry(name))

    def validate_category_maps(self) -> None:
        """Raise UserError if the `category_map` of a source has a target that is not in the taxonomy."""
        for source in self._settings.sources:
            self._get_mapping(source, "category_map")

    def _find_entry(self, name: str, tag_id: str | None) -> VocabularyEntry | None:
        return self.vocabulary.by_id.get(tag_id or "") or self.vocabulary.find_entry(name)

    def _get_mapping(self, source: str | None, kind: MappingKind) -> dict[str, str]:
        if (source, kind) not in self._mappings:
            setting_value = getattr(self._settings.get_source_settings(source), kind)
            resolve_target = self._resolve_class_id if kind == "category_map" else self._resolve_tag_name
            self._mappings[source, kind] = load_mapping(f"sources.{source}.{kind}", setting_value, resolve_target)
        return self._mappings[source, kind]

    def _resolve_class_id(self, target: str) -> str:
        taxonomy_class = self.taxonomy.find_class(target)
        if not taxonomy_class:
            raise UserError(f"{target!r} is not the id, the path or an alias of one class of the taxonomy")
        return taxonomy_class.id

    def _resolve_tag_name(self, target: str) -> str:
        """Return the vocabulary's name for `target`, which is an id or a name, or "" for `DROP_TARGET`."""
        if target == DROP_TARGET:
            return ""
        entry = self._find_entry(target, tag_id=target)
        if not self.is_tag_allowed(entry):
            reason = "blocked" if entry else "not in the vocabulary"
            raise UserError(f"{target!r} is {reason}; to drop a tag, map it to {DROP_TARGET!r}")
        return entry.name if entry else target
