"""Tag vocabularies, the team's and the built-in one: each tag's stable id, aliases, class and broader tag."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from content_models.text.inflection import singularize_phrase
from understanding.errors import InvalidSettingsError, UserError
from understanding.tables.cells import BOOLEAN_VALUES, parse_id, parse_tags, parse_text
from understanding.taxonomy.derived_cache import get_or_compute_json
from understanding.taxonomy.files import compute_file_digest, read_schema_table
from understanding.text.normalise import to_name_key

BUILT_IN_VOCABULARY_PATH = Path(__file__).with_name("vocabulary.tsv")
MAX_TAGS = 200_000
MAX_ANCESTORS = 10
_HEADERS_BY_COLUMN = {
    "id": "id 编号",
    "name": "name tag 名称 标签",
    "name_en": "name_en",
    "aliases": "aliases alias 别名",
    "replaces": "replaces 合并",
    "blocked": "blocked 屏蔽",
    "class": "class 分类",
    "broader": "broader 上位词",
    "related": "related 相关词",
}


class VocabularyEntry(NamedTuple):
    """One row of the vocabulary file."""

    id: str
    name: str
    name_en: str
    aliases: tuple[str, ...]
    replaces: tuple[str, ...]
    """The ids of the tags that were merged into this one."""
    blocked: bool
    class_name: str = ""
    """The id, path or alias of the taxonomy class in which the tag is usual."""
    broader: str = ""
    """The id or name of the tag that every item with this one also gets."""
    related_keys: tuple[str, ...] = ()
    """The lookup keys of the terms that suggest the tag without naming it."""
    name_keys: tuple[str, ...] = ()
    """The distinct lookup keys of the names and aliases."""


def to_loose_key(name: str) -> str:
    """Return a key for `name` that ignores case, English plurals, spaces and hyphens."""
    return singularize_phrase(name).replace(" ", "").replace("-", "")


class Vocabulary:
    """An index of `entries` by id and by name."""

    def __init__(self, entries: Sequence[VocabularyEntry] = ()) -> None:
        self.entries = entries
        self.by_id = {tag_id: entry for entry in entries for tag_id in (entry.id, *entry.replaces)}
        self._by_name_key = {name_key: entry for entry in entries for name_key in entry.name_keys}

    @cached_property
    def _by_loose_key(self) -> dict[str, VocabularyEntry]:
        return {to_loose_key(name_key): entry for name_key, entry in self._by_name_key.items()}

    def find_entry(self, name: str) -> VocabularyEntry | None:
        """Find a tag by a name or alias, in any case or script, singular or plural, and with or without spaces."""
        if not self._by_name_key:
            return None
        name_key = to_name_key(name)
        return self._by_name_key.get(name_key) or self._by_loose_key.get(to_loose_key(name_key))

    @cached_property
    def has_english_names(self) -> bool:
        """Whether a name or an alias is in ASCII."""
        return any(name_key.isascii() for name_key in self._by_name_key)

    @cached_property
    def spellings(self) -> dict[str, VocabularyEntry]:
        """The entries that are not blocked, by each of their name keys."""
        return {name_key: entry for name_key, entry in self._by_name_key.items() if not entry.blocked}

    def find_broader_entry(self, entry: VocabularyEntry) -> VocabularyEntry | None:
        """Find the tag that `entry.broader` refers to, by id or else by name."""
        return self.by_id.get(entry.broader) or self.find_entry(entry.broader) if entry.broader else None

    def iter_ancestors(self, entry: VocabularyEntry) -> Iterator[VocabularyEntry]:
        """Yield the broader tag of `entry`, then the broader tag of that one, and so on."""
        while broader_entry := self.find_broader_entry(entry):
            yield broader_entry
            entry = broader_entry

    @cached_property
    def _narrower_name_keys(self) -> dict[str, list[str]]:
        """The name keys of the tags that are directly under each tag, by its id."""
        name_keys_by_id: dict[str, list[str]] = {}
        for name_key, entry in self.spellings.items():
            if broader_entry := self.find_broader_entry(entry):
                name_keys_by_id.setdefault(broader_entry.id, []).append(name_key)
        return name_keys_by_id

    def list_evidence_terms(self, entry: VocabularyEntry) -> list[str]:
        """Return the keys of the terms that suggest `entry`: its related terms, and the names of its narrower tags."""
        return [*entry.related_keys, *self._narrower_name_keys.get(entry.id, ())]


_EMPTY_VOCABULARY = Vocabulary()
"""One object, so that what is cached by vocabulary is found again."""


def load_vocabulary(path: Path | None) -> Vocabulary:
    """Return the vocabulary in `path`, cached until the file's content changes, or an empty one for None."""
    return _read_vocabulary(path, compute_file_digest(path)) if path else _EMPTY_VOCABULARY


@cache
def load_built_in_vocabulary() -> Vocabulary:
    """Return the interest tags that ship with the package."""
    return load_vocabulary(BUILT_IN_VOCABULARY_PATH)


@lru_cache(maxsize=2)
def _read_vocabulary(path: Path, file_digest: str) -> Vocabulary:
    """Return the vocabulary in `path`, whose content has `file_digest`. A machine parses each content only once."""
    rows = get_or_compute_json(f"vocabulary {path.name} {file_digest}", lambda: _parse_entries(path))
    return Vocabulary(
        [VocabularyEntry._make([tuple(cell) if isinstance(cell, list) else cell for cell in row]) for row in rows]
    )


def _parse_entries(path: Path) -> list[VocabularyEntry]:
    """Parse and validate the vocabulary file at `path`."""
    entries: list[VocabularyEntry] = []
    entries_by_identifier: dict[tuple[str, str], VocabularyEntry] = {}

    def add_row(cells: dict[str, Any]) -> None:
        entry = _parse_entry(cells)
        entries.append(entry)
        identifiers = [("id", tag_id) for tag_id in (entry.id, *entry.replaces)]
        identifiers += [("name", name_key) for name_key in entry.name_keys]
        for column, value in identifiers:
            first_entry = entries_by_identifier.setdefault((column, value), entry)
            if first_entry != entry:
                raise UserError(f"the {column} {value!r} belongs to the tag {first_entry.name} already")
        if len(entries) > MAX_TAGS:
            raise UserError(f"a vocabulary may have at most {MAX_TAGS:,} tags")

    read_schema_table(path, _HEADERS_BY_COLUMN, add_row)
    _validate_hierarchy(Vocabulary(entries), path)
    return entries


def _validate_hierarchy(vocabulary: Vocabulary, path: Path) -> None:
    """Reject a `broader` value that is no tag, and a cycle or too long a chain of them."""
    for entry in vocabulary.entries:
        if entry.broader and not vocabulary.find_broader_entry(entry):
            raise InvalidSettingsError(f"{path}: the broader tag {entry.broader!r} of {entry.name} has no row")
        ancestors = list(islice(vocabulary.iter_ancestors(entry), MAX_ANCESTORS + 1))
        if len(ancestors) > MAX_ANCESTORS:
            names = " > ".join(dict.fromkeys(ancestor.name for ancestor in ancestors))
            raise InvalidSettingsError(
                f"{path}: the broader tags of {entry.name} form a cycle or exceed {MAX_ANCESTORS} levels: {names}"
            )


def _parse_entry(cells: dict[str, Any]) -> VocabularyEntry:
    name = parse_text(cells.get("name"))
    if not name:
        raise UserError("the tag has no `name`")
    blocked_text = parse_text(cells.get("blocked")).lower()
    if blocked_text not in BOOLEAN_VALUES:
        raise UserError(f"blocked: {blocked_text[:40]!r} is neither true nor false")
    name_en = parse_text(cells.get("name_en")) or name
    aliases = tuple(parse_tags(cells.get("aliases")))
    return VocabularyEntry(
        id=parse_id(cells.get("id")) or name,
        name=name,
        name_en=name_en,
        aliases=aliases,
        replaces=tuple(parse_tags(cells.get("replaces"))),
        blocked=BOOLEAN_VALUES[blocked_text],
        class_name=parse_text(cells.get("class")),
        broader=parse_text(cells.get("broader")),
        related_keys=tuple(filter(None, map(to_name_key, parse_tags(cells.get("related"))))),
        name_keys=tuple(dict.fromkeys(filter(None, map(to_name_key, (name, name_en, *aliases))))),
    )
