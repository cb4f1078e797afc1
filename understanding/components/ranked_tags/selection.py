"""The steps that turn scored candidates into an item's final tags."""

from collections.abc import Iterable, Iterator, Sequence
from unicodedata import normalize

from understanding.components.language.stage import get_language_code
from understanding.pipeline.stage import Job
from understanding.profile import Tag
from understanding.taxonomy.label_schema import LabelSchema
from understanding.taxonomy.vocabulary import load_built_in_vocabulary, to_loose_key
from understanding.text.normalise import normalise_text, to_name_key
from understanding.text.parts import get_text_parts

LEADING_TAG_COUNT = 5
"""This many tags need only `MIN_LEADING_SCORE`. The rest need `MIN_SCORE`."""
MIN_LEADING_SCORE = 0.05
MIN_SCORE = 0.2

BROADER_SOURCE = "broader"
BROADER_WEIGHT = 0.7
"""A broader tag's score is that of its narrower tag times this."""


def merge_vocabulary_tags(tags: Sequence[Tag], vocabulary_tags: Sequence[Tag], label_schema: LabelSchema) -> list[Tag]:
    """Add `vocabulary_tags` to `tags`. Each replaces its other spellings, and gets their sources and best score."""
    if not vocabulary_tags:
        return list(tags)
    merged_by_key = {
        _get_synonym_key(tag, label_schema): tag.model_copy(update={"sources": []}) for tag in vocabulary_tags
    }
    other_tags = []
    for tag in (*tags, *vocabulary_tags):
        if merged_tag := merged_by_key.get(_get_synonym_key(tag, label_schema)):
            merged_tag.score = max(merged_tag.score, tag.score)
            merged_tag.sources = list(dict.fromkeys([*merged_tag.sources, *tag.sources]))
        else:
            other_tags.append(tag)
    return [*other_tags, *merged_by_key.values()]


def _get_synonym_key(tag: Tag, label_schema: LabelSchema) -> str:
    """Return a key that the spellings of a tag share, by the team's vocabulary or else by the built-in one."""
    built_in_entry = None if tag.id else load_built_in_vocabulary().find_entry(tag.name)
    return label_schema.get_tag_key(built_in_entry.name if built_in_entry else tag.name, tag.id)


def iter_broader_tags(
    tags: Iterable[Tag], vocabulary_tags: Sequence[Tag], label_schema: LabelSchema, *, english: bool
) -> Iterator[Tag]:
    """Yield every ancestor of `tags`, by the team's vocabulary or else by the built-in one.

    The built-in one applies only to `vocabulary_tags`, since a phrase with the same name may have another meaning.
    """
    matched_names = {tag.name for tag in vocabulary_tags}
    built_in_vocabulary = load_built_in_vocabulary()
    for tag in tags:
        names = []
        if tag.id:
            vocabulary = label_schema.vocabulary
            names = [entry.name for entry in vocabulary.iter_ancestors(vocabulary.by_id[tag.id])]
        elif tag.name in matched_names and (entry := built_in_vocabulary.find_entry(tag.name)):
            ancestors = built_in_vocabulary.iter_ancestors(entry)
            names = [label_schema.get_built_in_name(ancestor, english=english) for ancestor in ancestors]
        for depth, name in enumerate(names, start=1):
            yield Tag(name=name, score=round(tag.score * BROADER_WEIGHT**depth, 3), sources=[BROADER_SOURCE])


def select_best_tags(tags: Iterable[Tag], max_count: int) -> list[Tag]:
    """Return at most `max_count` of `tags`, best first, each with the minimum score for its rank.

    Of several tags with one name, only the first of `tags` counts.
    """
    tags_by_key: dict[str, Tag] = {}
    for tag in tags:
        tags_by_key.setdefault(to_loose_key(to_name_key(tag.name)), tag)
    best_tags = sorted(tags_by_key.values(), key=lambda tag: -tag.score)[:max_count]
    leading_tags = [tag for tag in best_tags[:LEADING_TAG_COUNT] if tag.score >= MIN_LEADING_SCORE]
    return leading_tags + [tag for tag in best_tags[LEADING_TAG_COUNT:] if tag.score >= MIN_SCORE]


def restore_japanese_spelling(job: Job, tag: Tag) -> Tag:
    """Return `tag` as a Japanese item spells it. Normalisation has converted its kanji to simplified Chinese."""
    if tag.id or get_language_code(job) != "ja":
        return tag
    texts = [(part.original, part.normalised) for part in get_text_parts(job)]
    texts += [(source_tag, normalise_text(source_tag)) for source_tag in job.item.tags]
    for original, normalised in texts:
        start = normalised.text.find(tag.name)
        if start >= 0:
            original_start, original_end = normalised.to_original_span(start, start + len(tag.name))
            return tag.model_copy(update={"name": normalize("NFKC", original[original_start:original_end])})
    return tag
