"""Build the matcher of the team's vocabulary and the built-in one, once in a process."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from content_models.text.tag_selection.matcher import TagDefinition, TagMatcher
from content_models.text.tag_selection.model import load_selection_model
from understanding.taxonomy.classes import Taxonomy
from understanding.taxonomy.vocabulary import Vocabulary, VocabularyEntry, load_built_in_vocabulary


class TagIndex(NamedTuple):
    """A matcher, and the entry of each of its tag indices. The first `custom_count` entries are the team's."""

    entries: list[VocabularyEntry]
    custom_count: int
    matcher: TagMatcher


@lru_cache(maxsize=2)
def build_tag_index(taxonomy: Taxonomy, vocabulary: Vocabulary, *, is_closed: bool) -> TagIndex:
    """Return the index of `vocabulary`, and of the built-in tags, which only serve as a reference if `is_closed`."""
    built_in_vocabulary = load_built_in_vocabulary()

    @cache
    def find_first_level(class_name: str) -> str:
        """A class that the taxonomy does not have is ignored."""
        taxonomy_class = taxonomy.find_class(class_name) if class_name else None
        return taxonomy_class.path[0] if taxonomy_class else ""

    def define_tag(entry: VocabularyEntry, related_terms: Sequence[str]) -> TagDefinition:
        return TagDefinition(entry.name, entry.name_keys, related_terms, find_first_level(entry.class_name))

    def define_custom_tag(entry: VocabularyEntry) -> TagDefinition:
        """Add the terms and the class of the built-in tag of the same name."""
        related_terms = vocabulary.list_evidence_terms(entry)
        if built_in_entry := built_in_vocabulary.find_entry(entry.name):
            related_terms += [*built_in_entry.name_keys, *built_in_vocabulary.list_evidence_terms(built_in_entry)]
            entry = entry._replace(class_name=entry.class_name or built_in_entry.class_name)
        return define_tag(entry, [term for term in related_terms if term not in entry.name_keys])

    custom_entries = list(dict.fromkeys(vocabulary.spellings.values()))
    matcher = TagMatcher(
        load_selection_model(),
        [define_custom_tag(entry) for entry in custom_entries],
        [define_tag(entry, built_in_vocabulary.list_evidence_terms(entry)) for entry in built_in_vocabulary.entries],
        include_reference=not is_closed,
    )
    return TagIndex([*custom_entries, *built_in_vocabulary.entries], len(custom_entries), matcher)
