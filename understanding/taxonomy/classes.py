"""The two-level taxonomy, built-in or the team's, with the tags and visual concepts of each class."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from content_models.text.category.model import Leaf
from content_models.text.lexicon import Lexicon
from understanding.errors import InvalidSettingsError, UserError
from understanding.tables.cells import decode_list_literal, parse_id, parse_tags, parse_text
from understanding.taxonomy.derived_cache import get_or_compute_json
from understanding.taxonomy.files import compute_digest, compute_file_digest, read_schema_table
from understanding.text.normalise import normalise_text, to_name_key

BUILT_IN_TAXONOMY_PATH = Path(__file__).with_name("taxonomy.tsv")
PHOTO_SUBJECTS_PATH = Path(__file__).with_name("photo_subjects.tsv")
MIN_CLASSES = 2
MAX_CLASSES = 5000
_HEADERS_BY_COLUMN = {
    "id": "id 编号",
    "path": "path name 路径 分类 类目 名称",
    "path_en": "path_en",
    "level1": "level1 一级 一级分类 一级类目",
    "level2": "level2 二级 二级分类 二级类目",
    "aliases": "aliases alias 别名",
    "replaces": "replaces 合并",
    "tags": "tags keywords 标签 关键词",
    "pictures": "pictures",
}

type ClassPath = tuple[str, ...]


class Term(NamedTuple):
    """A tag or visual concept, in the team's language and in English. The names are equal if only one is given.

    Its `repr` is hashed by `get_taxonomy_version`, so renaming the class or a field changes stored fingerprints.
    """

    name: str
    name_en: str
    looks: str = ""
    """The description of a visual concept that goes into the zero-shot prompt."""


@dataclass(frozen=True)
class TaxonomyClass:
    """A first-level class, whose path has one name, or a second-level class, whose path has two."""

    id: str
    path: ClassPath
    path_en: ClassPath
    tags: tuple[Term, ...] = ()
    pictures: tuple[Term, ...] = ()
    """The visual concepts that indicate this class in a frame."""
    aliases: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()
    """The ids of the classes that were merged into this one."""

    @property
    def all_ids(self) -> tuple[str, ...]:
        return (self.id, *self.replaces)

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.tags + self.pictures


@dataclass(frozen=True)
class Taxonomy:
    """A tree of classes with one or two levels, and lookups in it."""

    classes: tuple[TaxonomyClass, ...]
    """The leaves: the classes that have no children."""
    listed_parents: tuple[TaxonomyClass, ...] = ()
    """The first-level classes that have both children and a row of their own."""

    @classmethod
    def from_paths(cls, paths: Iterable[Sequence[str]]) -> Self:
        """Build a taxonomy from the labels of a trained model. The id of a class is its path, joined by slashes."""
        return cls(tuple(TaxonomyClass("/".join(path), tuple(path), tuple(path)) for path in paths))

    @cached_property
    def first_levels(self) -> list[str]:
        """The names of the first-level classes, in order of first appearance."""
        return list(dict.fromkeys(leaf_class.path[0] for leaf_class in self.classes))

    @cached_property
    def all_classes(self) -> list[TaxonomyClass]:
        """The classes of both levels, each parent directly before its children."""
        listed_by_path = {parent.path: parent for parent in self.listed_parents}
        classes_by_path: dict[ClassPath, TaxonomyClass] = {}
        for leaf_class in sorted(self.classes, key=lambda leaf_class: self.first_levels.index(leaf_class.path[0])):
            parent_path = leaf_class.path[:1]
            if len(leaf_class.path) == 2 and parent_path not in classes_by_path:
                implicit_parent = TaxonomyClass(parent_path[0], parent_path, leaf_class.path_en[:1])
                classes_by_path[parent_path] = listed_by_path.get(parent_path, implicit_parent)
            classes_by_path[leaf_class.path] = leaf_class
        return list(classes_by_path.values())

    @cached_property
    def by_id(self) -> dict[str, TaxonomyClass]:
        """Each class by its id, and by the ids that it replaces."""
        return {class_id: taxonomy_class for taxonomy_class in self.all_classes for class_id in taxonomy_class.all_ids}

    @cached_property
    def _by_name_key(self) -> dict[str, TaxonomyClass]:
        """Each class by, in rising precedence: its last name if that is unique, its aliases, `path_en` and `path`."""
        last_names = [
            (name_key, taxonomy_class)
            for taxonomy_class in self.all_classes
            for name_key in {to_name_key(taxonomy_class.path[-1]), to_name_key(taxonomy_class.path_en[-1])}
        ]
        name_counts = Counter(name_key for name_key, _ in last_names)
        index = {name_key: taxonomy_class for name_key, taxonomy_class in last_names if name_counts[name_key] == 1}
        for taxonomy_class in self.all_classes:
            index |= {to_name_key(alias): taxonomy_class for alias in taxonomy_class.aliases}
        index |= {to_name_key("/".join(taxonomy_class.path_en)): taxonomy_class for taxonomy_class in self.all_classes}
        index |= {to_name_key("/".join(taxonomy_class.path)): taxonomy_class for taxonomy_class in self.all_classes}
        return index

    def find_class(self, name: str | Sequence[str]) -> TaxonomyClass | None:
        """Find a class by its id, an id that it replaces, its path, an alias, or its last name if that is unique."""
        text = name.strip() if isinstance(name, str) else "/".join(name)
        return self.by_id.get(text) or self._by_name_key.get(to_name_key("/".join(_parse_path(text))))

    @cached_property
    def leaves(self) -> list[Leaf]:
        """`classes` in the form that the starter category model takes."""
        return [Leaf(**fields) for fields in get_or_compute_json(f"leaves {self.classes}", self._build_leaves)]

    def _build_leaves(self) -> list[Leaf]:
        leaves = []
        for leaf_class in self.classes:
            path_names = [_normalise_name(" ".join(path)) for path in (leaf_class.path, leaf_class.path_en)]
            names = [leaf_class.path[-1], leaf_class.path_en[-1], *leaf_class.aliases]
            names += [name for term in leaf_class.terms for name in (term.name, term.name_en)]
            keywords = [keyword for name in names if (keyword := _normalise_name(name))]
            parent_index = self.first_levels.index(leaf_class.path[0])
            leaves.append(Leaf(parent_index, list(dict.fromkeys(path_names)), list(dict.fromkeys(keywords))))
        return leaves

    @cached_property
    def lexicon(self) -> Lexicon:
        """The keywords of all leaves."""
        return Lexicon(keyword for leaf in self.leaves for keyword in leaf.keywords)


def _normalise_name(name: str) -> str:
    return normalise_text(name.replace("_", " ")).text


def get_taxonomy_version(path: Path | None) -> str:
    """Return a version that changes when a class or term is added or removed, but not renamed, moved or merged.

    `term_moves` detects a term that moved to another class.
    """
    if not path:
        return f"taxonomy-{compute_file_digest(BUILT_IN_TAXONOMY_PATH)}"
    leaf_classes = load_taxonomy(path).classes
    class_ids = {class_id for leaf_class in leaf_classes for class_id in leaf_class.all_ids}
    terms = {term for leaf_class in leaf_classes for term in leaf_class.terms}
    return f"taxonomy-{compute_digest(sorted(class_ids), sorted(terms))}"


def load_taxonomy(path: Path | None) -> Taxonomy:
    """Return the taxonomy in `path`, cached until the file's content changes, or the built-in one for None."""
    path = path or BUILT_IN_TAXONOMY_PATH
    return _read_taxonomy(path, compute_file_digest(path))


def load_photo_subjects() -> dict[ClassPath, tuple[Term, ...]]:
    """Return the visual concepts that are recognised in photos besides `pictures`, by their built-in class."""
    return {leaf_class.path: leaf_class.pictures for leaf_class in load_taxonomy(PHOTO_SUBJECTS_PATH).classes}


@lru_cache(maxsize=4)
def _read_taxonomy(path: Path, _file_digest: str) -> Taxonomy:
    """Parse and validate `path`. `_file_digest` is only a part of the cache key."""
    classes_by_path: dict[ClassPath, TaxonomyClass] = {}
    paths_by_id: dict[str, ClassPath] = {}

    def add_row(cells: dict[str, Any]) -> None:
        row_class, is_deep_row = _parse_class(cells)
        if existing_class := classes_by_path.get(row_class.path):
            row_class = _merge_rows(existing_class, row_class, is_deep_row=is_deep_row)
        for class_id in row_class.all_ids:
            if paths_by_id.setdefault(class_id, row_class.path) != row_class.path:
                raise UserError(f"the id {class_id!r} belongs to {'/'.join(paths_by_id[class_id])} already")
        classes_by_path[row_class.path] = row_class

    read_schema_table(path, _HEADERS_BY_COLUMN, add_row)
    # A first-level class that has children is not a leaf, and its children inherit its terms.
    parent_paths = [class_path[:1] for class_path in classes_by_path if len(class_path) == 2]
    parents_by_path: dict[ClassPath, TaxonomyClass] = {
        parent_path: classes_by_path[parent_path] for parent_path in parent_paths if parent_path in classes_by_path
    }
    leaf_classes = [
        _inherit_terms(taxonomy_class, parents_by_path.get(class_path[:1]))
        for class_path, taxonomy_class in classes_by_path.items()
        if class_path not in parents_by_path
    ]
    if not MIN_CLASSES <= len(leaf_classes) <= MAX_CLASSES:
        raise InvalidSettingsError(
            f"{path} has {len(leaf_classes)} classes; a taxonomy needs from {MIN_CLASSES} to {MAX_CLASSES}"
        )
    return Taxonomy(tuple(leaf_classes), tuple(parents_by_path.values()))


def _merge_rows(existing_class: TaxonomyClass, row_class: TaxonomyClass, *, is_deep_row: bool) -> TaxonomyClass:
    """Merge two rows for one path. The id and `path_en` come from `row_class`, unless `is_deep_row`."""
    path_text = "/".join(row_class.path)
    if not is_deep_row and existing_class.id not in (row_class.id, path_text):
        raise UserError(f"{path_text} has two ids; to merge classes, list one id under `replaces`")
    return replace(
        existing_class if is_deep_row else row_class,
        tags=existing_class.tags + row_class.tags,
        pictures=existing_class.pictures + row_class.pictures,
        aliases=existing_class.aliases + row_class.aliases,
        replaces=existing_class.replaces + row_class.replaces,
    )


def _inherit_terms(leaf_class: TaxonomyClass, parent: TaxonomyClass | None) -> TaxonomyClass:
    if parent is None:
        return leaf_class
    return replace(leaf_class, tags=leaf_class.tags + parent.tags, pictures=leaf_class.pictures + parent.pictures)


def _parse_class(cells: dict[str, Any]) -> tuple[TaxonomyClass, bool]:
    """Parse one row, and return whether it is a deep row: one whose path has more than two levels.

    A deep row stands for its second-level class. Its deeper names become tags, and its id becomes a replaced id.
    """
    path = _parse_path(cells.get("path") or [cells.get("level1"), cells.get("level2")])
    if not path:
        raise UserError("the class has no name; give a `path` such as 体育/网球, or `level1` and `level2`")
    path_en = _parse_path(cells.get("path_en")) or path
    if len(path_en) != len(path):
        raise UserError(f"path_en has {len(path_en)} levels and path has {len(path)}")
    class_id = parse_id(cells.get("id")) or "/".join(path)
    replaced_ids = tuple(parse_tags(cells.get("replaces")))
    deep_terms = tuple(Term(name, name_en) for name, name_en in zip(path[2:], path_en[2:], strict=True))
    if deep_terms:
        replaced_ids = (class_id, *replaced_ids)
        class_id = "/".join(path[:2])
    taxonomy_class = TaxonomyClass(
        id=class_id,
        path=path[:2],
        path_en=path_en[:2],
        tags=_parse_terms(cells.get("tags")) + deep_terms,
        pictures=_parse_terms(cells.get("pictures")),
        aliases=tuple(parse_tags(cells.get("aliases"))),
        replaces=replaced_ids,
    )
    return taxonomy_class, bool(deep_terms)


def _parse_path(cell: Any) -> ClassPath:
    """Parse a list of names, or a text in which they are separated by `/` or `>`. Empty names are dropped."""
    value = decode_list_literal(cell)
    raw_names = value if isinstance(value, list) else re.split(r"[/>]", parse_text(value))
    names = (parse_text(raw_name) for raw_name in raw_names)
    return tuple(name for name in names if name)


def _parse_terms(cell: Any) -> tuple[Term, ...]:
    """Parse a list of `name`, `name=name_en` or `name=name_en=description`. A missing part repeats the one before."""
    terms = []
    for entry in parse_tags(cell):
        parts = [part.strip() for part in entry.split("=", 2) if part.strip()]
        if parts:
            name_en = parts[1] if len(parts) > 1 else parts[0]
            terms.append(Term(name=parts[0], name_en=name_en, looks=parts[-1]))
    return tuple(terms)
