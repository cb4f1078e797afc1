"""Apply a source's settings to its tables: where the rows are, which column is which field, and how cells are read."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from understanding.errors import InvalidSettingsError, UserError
from understanding.feed.crawler_headers import is_crawler_header, match_crawler_headers
from understanding.feed.fields import FIELD_NAMES, get_field_name, match_headers, parse_extra_columns, parse_fields
from understanding.feed.file_formats import SYNDICATION_FORMATS
from understanding.feed.image_addresses import parse_image_cell
from understanding.feed.syndication import is_syndication_file, read_entries
from understanding.settings import Settings, SourceSettings
from understanding.tables.cells import decode_list_literal, is_machine_null, normalize_header, parse_tags, parse_text
from understanding.tables.reader import read_rows
from understanding.tables.row import Row
from understanding.tables.streams import get_file_format

HEADER_CACHE_SIZE = 256
ABSENT: Any = object()
"""The value at a column path that a row does not have. None is the value of an empty cell."""


class MappedCells(NamedTuple):
    """A row's cells after the `columns` setting has been applied."""

    cells: dict[str, Any]
    """By field name for the configured columns and a crawler's columns, and by their headers for the others."""
    overridden_cells: dict[str, Any]
    """Further extra columns: those whose field `columns` takes from another column, and published crawler columns."""


class ColumnMapping:
    """Read rows and parse their fields with the settings of the source `source_name`."""

    def __init__(self, settings: Settings, source_name: str | None) -> None:
        self._source = settings.get_source_settings(source_name)
        self.timezone = self._source.timezone or settings.timezone
        self.version = _compute_version(self._source)
        """Changes with the settings that can fix a row's error."""
        self.paths_by_field = {
            field_name: [path for path in ([paths] if isinstance(paths, str) else paths) if path]
            for field_name, paths in self._source.columns.items()
        }
        for field_name in self.paths_by_field:
            if field_name not in (*FIELD_NAMES, *settings.publish_columns):
                raise InvalidSettingsError(
                    f"Setting sources.{source_name}.columns: {field_name!r} is not a field; "
                    f"the fields are {', '.join(FIELD_NAMES)}, and any of publish_columns"
                )
        self._paths = [path for paths in self.paths_by_field.values() for path in paths]
        self._normalized_paths = {normalize_header(path) for path in self._paths}
        root_keys = {normalize_header(key) for path in self._paths for key in _split_path(path)[:1]}
        self._mapped_headers = self._normalized_paths | root_keys
        self._published_headers = {normalize_header(header) for header in settings.publish_columns}
        self._published_media_headers = {
            header for header in self._published_headers if get_field_name(header) in ("images", "subtitles")
        }
        # Most rows of a table have the same headers.
        self._match_crawler_headers = lru_cache(HEADER_CACHE_SIZE)(self._compute_crawler_fields)
        self._find_unused_headers = lru_cache(HEADER_CACHE_SIZE)(self._compute_unused_headers)

    def is_header(self, header: str) -> bool:
        """Return whether `header` is a standard, a crawler's or a configured column name."""
        return bool(get_field_name(header)) or is_crawler_header(header) or self.is_mapped(header)

    def is_mapped(self, header: str) -> bool:
        """Return whether the `columns` setting reads the column `header`, or a value nested in it."""
        return normalize_header(header) in self._mapped_headers

    def list_missing_paths(self, cells: dict[str, Any]) -> list[str]:
        """Return the paths in the `columns` setting that `cells` does not have."""
        return [path for path in self._paths if find_value(cells, path) is ABSENT]

    def list_unused_headers(self, raw_cells: dict[str, Any]) -> list[str]:
        """Return the headers of `raw_cells` that supply no field and are not in `columns` or `publish_columns`."""
        return list(self._find_unused_headers(tuple(raw_cells)))

    def read_rows(self, path: Path) -> Iterator[Row]:
        """Yield the rows of the table at `path`. With the `rows` setting, they are the entries of that nested list."""
        if self._source.rows and get_file_format(path) not in SYNDICATION_FORMATS:
            return _read_nested_rows(path, self._source.rows, self._source.encoding)
        if is_syndication_file(path, self._source.encoding):
            return read_entries(path, self._source, self._is_requested)
        return read_rows(path, self.is_header, encoding=self._source.encoding)

    def map_cells(self, raw_cells: dict[str, Any]) -> MappedCells:
        """Rename, extract and merge `raw_cells` according to the `columns` setting and the crawlers' headers."""
        field_by_crawler_header = self._match_crawler_headers(tuple(raw_cells))
        if not (self.paths_by_field or field_by_crawler_header):
            return MappedCells(raw_cells, {})
        cells: dict[str, Any] = {}
        overridden_cells = {}
        for header, value in raw_cells.items():
            if normalize_header(header) in self._normalized_paths:
                continue
            if name := field_by_crawler_header.get(header):
                cells[name] = self._merge_values(name, [cells[name], value]) if name in cells else value
                if normalize_header(header) in self._published_headers:
                    overridden_cells[header] = value
            elif get_field_name(header) in self.paths_by_field:
                overridden_cells[header] = value
            else:
                cells[header] = value
        for field_name, paths in self.paths_by_field.items():
            values = [value for path in paths if (value := find_value(raw_cells, path)) is not ABSENT]
            if values:
                cells[field_name] = values[0] if len(paths) == 1 else self._merge_values(field_name, values)
        return MappedCells(cells, overridden_cells)

    def parse_fields(self, raw_cells: dict[str, Any], warnings: list[str] | None = None) -> dict[str, Any]:
        """Return the fields that `raw_cells` has a column for, with the other columns under `extra`.

        A message for each cell that was ignored is appended to `warnings`.
        """
        cells, overridden_cells = self.map_cells(raw_cells)
        if self._source.tag_separator or self._source.deleted_values is not None:
            cells = {header: self._convert_cell(get_field_name(header), value) for header, value in cells.items()}
        fields = parse_fields(cells, self.timezone, warnings)
        if self._published_media_headers:
            overridden_cells |= {
                header: value
                for header, value in cells.items()
                if normalize_header(header) in self._published_media_headers
            }
        id_paths = self.paths_by_field.get("id")
        if id_paths and not fields.get("id"):
            raise UserError(f"the row has no id in {id_paths[0]!r}; {describe_headers(raw_cells)}")
        if overridden_cells:
            fields["extra"] = fields.get("extra", {}) | parse_extra_columns(overridden_cells)
        return fields

    def _is_requested(self, header: str) -> bool:
        return self.is_mapped(header) or normalize_header(header) in self._published_headers

    def _compute_crawler_fields(self, headers: tuple[str, ...]) -> dict[str, str]:
        return match_crawler_headers((header for header in headers if not self.is_mapped(header)), self.paths_by_field)

    def _compute_unused_headers(self, headers: tuple[str, ...]) -> tuple[str, ...]:
        used_headers = set(self._match_crawler_headers(headers))
        unconfigured_headers = tuple(
            header
            for header in headers
            if not (self.is_mapped(header) or get_field_name(header) in self.paths_by_field)
        )
        try:
            used_headers.update(match_headers(unconfigured_headers).values())
        except UserError:  # The row fails with this error.
            return ()
        return tuple(header for header in headers if not (header in used_headers or self._is_requested(header)))

    def _merge_values(self, field_name: str, values: list[Any]) -> Any:
        """Combine several columns as tags, pictures, category levels or paragraphs. Other fields take the first."""
        values = [value for value in values if value not in (None, "") and not is_machine_null(str(value))]
        if field_name == "tags":
            return [tag for value in values for tag in parse_tags(self._split_tags(value))]
        if field_name == "images":
            return [address for value in values for address in parse_image_cell(value) or ()]
        if field_name == "category":
            return values
        if field_name == "body":
            return "\n".join(map(parse_text, values))
        return values[0] if values else None

    def _convert_cell(self, field_name: str | None, value: Any) -> Any:
        """Apply the `deleted_values` and `tag_separator` settings."""
        deleted_values = self._source.deleted_values
        if field_name == "deleted" and deleted_values is not None:
            return parse_text(value).casefold() in {str(deleted_value).casefold() for deleted_value in deleted_values}
        if field_name == "tags":
            return self._split_tags(value)
        return value

    def _split_tags(self, value: Any) -> Any:
        if not self._source.tag_separator:
            return value
        value = decode_list_literal(value)
        return value.split(self._source.tag_separator) if isinstance(value, str) else value


def describe_headers(cells: dict[str, Any]) -> str:
    """Return the clause of an error message that lists the headers of `cells`."""
    return f"the headers seen are {', '.join(cells) or 'none'}"


def find_value(cells: dict[str, Any], path: str) -> Any:
    """Return the value of the column `path`, or at a nested path such as `meta.labels[].name`, or else ABSENT."""
    header = _find_key(cells, path)
    return _find_nested_value(cells, _split_path(path)) if header is None else cells[header]


def _split_path(path: str) -> list[str]:
    return [key for key in re.split(r"[.\[\]]", path.removeprefix("$.")) if key not in ("", "*")]


def _find_key(mapping: dict[str, Any], name: str) -> str | None:
    if name in mapping:
        return name
    return next((key for key in mapping if normalize_header(key) == normalize_header(name)), None)


def _find_nested_value(value: Any, keys: list[str]) -> Any:
    """Follow `keys` into `value`, which may be JSON text. In a list, a key that is no index applies to every entry."""
    if not keys or value is None:
        return value
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict):
        key = _find_key(value, keys[0])
        return ABSENT if key is None else _find_nested_value(value[key], keys[1:])
    if not isinstance(value, list):
        return ABSENT
    if keys[0].isdecimal():
        index = int(keys[0])
        return _find_nested_value(value[index], keys[1:]) if index < len(value) else None
    matches = []
    for entry in value:
        match = _find_nested_value(entry, keys)
        if isinstance(match, list):
            matches.extend(match)
        elif match is not ABSENT:
            matches.append(match)
    return matches


def _read_nested_rows(path: Path, list_path: str, encoding: str | None) -> Iterator[Row]:
    """Yield the entries of the list at `list_path` in each row of the file, numbered across all of those lists."""
    position = 0
    for envelope in read_rows(path, lambda header: False, encoding=encoding):
        entries = find_value(envelope.values, list_path)
        if not isinstance(entries, list):
            position += 1
            yield replace(envelope, line=position, error=envelope.error or f"the row has no list at {list_path!r}")
            continue
        for entry in entries:
            position += 1
            yield Row(position, entry) if isinstance(entry, dict) else Row(position, error="expected an object")


def _compute_version(source: SourceSettings) -> str:
    """Return a suffix for stored change tokens, or "" if `source` has the default settings for reading."""
    options = source.model_dump(exclude={"schedule", "expire_days", "category_map", "tag_map"}, exclude_defaults=True)
    return ":" + hashlib.sha256(repr(options).encode()).hexdigest()[:8] if options else ""
